"""Cheap stand-ins for the model that guide a search. Nothing that they say counts until it is replayed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from setaudit.arrays import Floats, Ints
from setaudit.network import ops
from setaudit.network.backend import NUMPY
from setaudit.network.evaluate import Run, evaluate, evaluate_nodes
from setaudit.network.network import Node, SetNet
from setaudit.proofs.certify.edits import element_nodes, pools_of
from setaudit.proofs.certify.lower import NoCertificate, lower, simplify

BATCH_VALUES = 1 << 20
"""Roughly how many numbers the widest layer holds for one batch."""
_SIZE = "the set's size"


@dataclass(frozen=True, eq=False)
class Split:
    """A network cut at its pools, so that adding or removing an element does not run the others again."""

    pools: Sequence[Node]
    head: SetNet
    """Takes each pool's value, and the size, as held inputs."""

    @property
    def kinds(self) -> list[str]:
        return [getattr(pool.op, "kind", "") for pool in self.pools]

    def latents(self, sets: Any, held: Mapping[str, Any], xp: Any = NUMPY) -> list[Any]:
        """What sets `[batch, n, dim]` hand to each pool."""
        return evaluate_nodes([pool.inputs[0] for pool in self.pools], Run(xp, sets, held))

    def totals(self, latents: Sequence[Any], xp: Any = NUMPY) -> list[Any]:
        """Each pool's maximum or sum. A mean is divided only by `finish`."""
        return [
            xp.amax(values, 1) if kind == "max" else values.sum(1)
            for kind, values in zip(self.kinds, latents, strict=True)
        ]

    def joined(self, old: Sequence[Any], new: Sequence[Any], xp: Any = NUMPY) -> list[Any]:
        """The totals of a union. The maximum is written with a ReLU, whose gradient a backend can soften."""
        return [
            a + (xp.relu(b - a) if kind == "max" else b)
            for kind, a, b in zip(self.kinds, old, new, strict=True)
        ]

    def finish(self, totals: Sequence[Any], sizes: Any, held: Mapping[str, Any], xp: Any = NUMPY) -> Any:
        """The output for these totals and sizes `[batch, 1]`."""
        given = {**held, _SIZE: sizes}
        for place, (kind, total) in enumerate(zip(self.kinds, totals, strict=True)):
            given[_pool_name(place)] = total / sizes if kind == "mean" else total
        return evaluate(self.head, sizes[:, None], given, xp)


@dataclass(frozen=True, eq=False)
class Surrogate:
    """The set network, giving class scores if the model classifies."""

    source: SetNet

    @cached_property
    def net(self) -> SetNet:
        return simplify(self.source)

    @cached_property
    def split(self) -> Split | None:
        """None if elements interact before the pools."""
        net = self.net
        try:
            if any(
                node.order < source.order and not _is_plain(node)
                for node in net.nodes
                for source in node.inputs
            ):
                net = lower(net)
            nodes = element_nodes(net)
        except NoCertificate:
            return None
        if not nodes or any(node.order > 1 or isinstance(node.op, ops.Count) for node in nodes):
            return None
        return Split(pools_of(net), _head_of(net))

    def batch_sizes(self, sizes: Ints) -> Ints:
        """How many sets of each size to evaluate at once."""
        widest = np.max([node.width * sizes**node.order for node in self.net.nodes], axis=0)
        return np.maximum(1, BATCH_VALUES // widest)


def rows_of_held(held: Mapping[str, Floats], which: Ints, xp: Any = NUMPY) -> dict[str, Any]:
    return {name: fresh(values[which], xp) for name, values in held.items()}


def fresh(values: Floats, xp: Any) -> Any:
    """`values` in the backend. Going through a vector keeps the backend from caching it as a weight."""
    return xp.constant(values.ravel()).reshape(values.shape)


def _is_plain(pool: Node) -> bool:
    return isinstance(pool.op, ops.Pool) and pool.op.kind in ("sum", "mean", "max")


def _pool_name(place: int) -> str:
    return f"the value of pool {place}"


def _head_of(net: SetNet) -> SetNet:
    done = {
        pool: Node(ops.Held(_pool_name(place)), (), pool.width, 0) for place, pool in enumerate(pools_of(net))
    }
    for node in net.nodes:
        if isinstance(node.op, ops.Count):
            done[node] = Node(ops.Held(_SIZE), (), 1, 0)
        elif not node.order and node not in done:
            done[node] = replace(node, inputs=tuple(done[source] for source in node.inputs))
    return SetNet(net.input, done[net.output])
