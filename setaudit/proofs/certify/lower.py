"""TEMPORARY"""

from setaudit.network import ops
from setaudit.network.network import SetNet
from setaudit.network.rewrite import passes
from setaudit.network.rewrite.passes import cheapest as simplify  # noqa: F401


class NoCertificate(Exception):
    """Bound propagation does not apply. The message is a sentence that says why."""


def lower(net: SetNet) -> SetNet:
    if any(node.order > 1 for node in net.nodes):
        raise NoCertificate("Bound propagation does not cover models that work on pairs of elements.")
    try:
        return passes.lower(net)
    except ops.Unsupported as error:
        raise NoCertificate(f"Bound propagation stops at node {error.node.name}, which {error}.") from None
