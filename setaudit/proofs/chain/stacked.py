"""Rewrites the two stacked max pools of a pillar encoder as one.

For g non-decreasing in each channel, and m = max_i h_i,

    max_i g(A h_i + B m + b) = g(max_i (A h_i) + B m + b),

which pools `[A h; h]` once and has the head `g([I B] z + b)`.
"""

from itertools import takewhile

import numpy as np

from setaudit.arrays import Floats
from setaudit.network import ops
from setaudit.network.network import Node, SetNet, make
from setaudit.proofs.chain.layers import Dense, layers_of
from setaudit.proofs.chain.links import Gate, links_of, run_ending_at


def with_one_pool(net: SetNet) -> SetNet:
    """The same function with a single pool, or `net` itself if it is not of this form."""
    node, head = run_ending_at(net.output)
    if not _is_max(node):
        return net
    run: list[Node] = []
    node = node.inputs[0]
    while isinstance(node.op, ops.Activation | ops.Scale):
        run.insert(0, node)
        node = node.inputs[0]
    if not isinstance(node.op, ops.Affine) or (parts := _own_and_pooled(node.inputs[0])) is None:
        return net

    scales = list(takewhile(lambda later: isinstance(later.op, ops.Scale), run))
    run = run[len(scales) :]
    (dense,) = layers_of([node, *scales])
    assert isinstance(dense, Dense)
    if not all(isinstance(link, Gate) and np.all(link.low >= 0) for link in links_of(run)):
        return net
    output = _pooled_once(*parts, dense.weight, dense.bias, node.name)
    for later in (*run, *head):
        output = make(later.op, output, name=later.name)
    return SetNet(net.input, output)


def _is_max(node: Node) -> bool:
    return isinstance(node.op, ops.Pool) and node.op.kind == "max" and node.order == 0


def _own_and_pooled(node: Node) -> tuple[Node, bool] | None:
    """If `node` joins h and the spread maximum of h: h, and whether it comes first."""
    if not isinstance(node.op, ops.Concat) or len(node.inputs) != 2:
        return None
    for own, other in (node.inputs, node.inputs[::-1]):
        if isinstance(other.op, ops.Spread) and _is_max(pool := other.inputs[0]) and pool.inputs[0] is own:
            return own, own is node.inputs[0]
    return None


def _pooled_once(own: Node, own_first: bool, weight: Floats, bias: Floats, name: str) -> Node:
    halves = np.hsplit(weight, 2)
    reads_own, reads_pooled = halves if own_first else halves[::-1]
    both = np.vstack([reads_own, np.eye(own.width)])
    pooled = make(ops.Pool("max"), make(ops.Affine(both, np.zeros(len(both))), own, name=name), name=name)
    return make(ops.Affine(np.hstack([np.eye(len(bias)), reads_pooled]), bias), pooled, name=name)
