"""Finds the shape "straight run, one pool, straight run" in a set network."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile

import numpy as np

from setaudit.arrays import Floats
from setaudit.network import ops
from setaudit.network.network import Node, SetNet, make
from setaudit.network.rewrite.passes import stack_maxout
from setaudit.proofs.chain.links import Slopes, layers_of, links_of, run_ending_at


@dataclass(frozen=True, eq=False)
class Pooled:
    """The function `head(pool(element(x) for x in X))`. Either run may be empty."""

    net: SetNet
    kind: str
    """`sum`, `mean`, `max`, `min`, `attention`, or `joined` for several of the first four side by side."""
    element: tuple[Node, ...]
    pool: Node
    head: tuple[Node, ...]
    score: tuple[Node, ...] = ()
    """For attention, the run from an element to its score."""

    @property
    def joined_kinds(self) -> list[str]:
        return [_plain_kind(pool) for pool in self.pool.inputs]


@lru_cache(maxsize=4)
def extract(net: SetNet) -> Pooled | None:
    """The network's two runs and its pool, or None if it has another shape."""
    net = with_one_pool(net.rewrite(stack_maxout))
    pool, head = run_ending_at(net.output)
    if _is_joined(pool):
        start, element = run_ending_at(pool.inputs[0].inputs[0])
        return Pooled(net, "joined", element, pool, head) if start is net.input else None
    if pool.order != 0 or not isinstance(pool.op, ops.Pool | ops.Attention):
        return None
    starts, runs = zip(*map(run_ending_at, pool.inputs), strict=True)
    if any(start is not net.input for start in starts):
        return None
    if isinstance(pool.op, ops.Attention):
        one_head = pool.inputs[0].width == 1 and not np.any(pool.op.head)
        return Pooled(net, "attention", runs[1], pool, head, runs[0]) if one_head else None
    return Pooled(net, pool.op.kind, runs[0], pool, head) if _plain_kind(pool) else None


def _plain_kind(node: Node) -> str:
    """The kind of a sum, mean, max or min over the set, and empty for any other node."""
    kind = node.op.kind if isinstance(node.op, ops.Pool) and node.order == 0 else ""
    return kind if kind in ("sum", "mean", "max", "min") else ""


def _is_joined(node: Node) -> bool:
    """Whether `node` concatenates pools of one latent set."""
    if not isinstance(node.op, ops.Concat) or not all(map(_plain_kind, node.inputs)):
        return False
    return len({pool.inputs[0] for pool in node.inputs}) == 1


def with_one_pool(net: SetNet) -> SetNet:
    """The two stacked max pools of a pillar encoder as one, or `net` itself if it is not of this form.

    For g non-decreasing in each channel, and m = max_i h_i,
    `max_i g(A h_i + B m + b) = g(max_i (A h_i) + B m + b)`,
    which pools `[A h; h]` once and has the head `g([I B] z + b)`.
    """
    pool, _ = run_ending_at(net.output)
    if not _is_max(pool):
        return net
    run: list[Node] = []
    node = pool.inputs[0]
    while isinstance(node.op, ops.Activation | ops.Scale):
        run.insert(0, node)
        node = node.inputs[0]
    if not isinstance(node.op, ops.Affine) or (parts := _own_and_pooled(node.inputs[0])) is None:
        return net

    scales = list(takewhile(lambda later: isinstance(later.op, ops.Scale), run))
    run = run[len(scales) :]
    (dense,) = layers_of([node, *scales])
    assert isinstance(dense, ops.Affine)
    if not all(isinstance(link, Slopes) and np.all(link.low >= 0) for link in links_of(run)):
        return net
    output = _pooled_once(*parts, dense.weight, dense.bias, node.name)
    for later in run:
        output = make(later.op, output, name=later.name)
    return net.rewrite(swaps={pool: output})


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
