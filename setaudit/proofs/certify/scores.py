"""The network whose largest output is the prediction."""

import numpy as np

from setaudit.network import ops
from setaudit.network.network import Node, SetNet, make


def score_net(net: SetNet, squashing: str | None) -> SetNet:
    """The net without a final step that keeps the order of classes. One output becomes two scores."""
    stripped = _keeps_order(net.output)
    output = net.output.inputs[0] if stripped else net.output
    if output.width == 1:
        threshold = 0.5 if squashing == "sigmoid" and not stripped else 0.0
        output = make(ops.Affine(np.array([[0.0], [1.0]]), np.array([0.0, -threshold])), output)
    return net if output is net.output else SetNet(net.input, output)


def _keeps_order(node: Node) -> bool:
    """Several sigmoids stay: they round to equal outputs however far apart their logits are."""
    op = node.op
    if isinstance(op, ops.Grouped):
        return op.kind in ("softmax", "log_softmax") and 1 < op.size == node.width
    return isinstance(op, ops.Activation) and op.kind == "sigmoid" and node.width == 1
