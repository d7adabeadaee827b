"""Finds the shape "straight run, one pool, straight run" in a set network."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from setaudit.network import ops
from setaudit.network.network import Node, SetNet
from setaudit.network.rewrite.passes import stack_maxout
from setaudit.proofs.chain.links import run_ending_at
from setaudit.proofs.chain.stacked import with_one_pool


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
