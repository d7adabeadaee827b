"""Reads facts off a finished set network: its pools, its ending, and signs of a baked size."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from setaudit.model.structure.summary import FoundPool
from setaudit.network import ops
from setaudit.network.backend import NUMPY
from setaudit.network.evaluate import Run, evaluate_nodes
from setaudit.network.functions import FUNCTIONS
from setaudit.network.interval import Interval
from setaudit.network.network import Node, SetNet, ancestry, forward, interval_of
from setaudit.network.rewrite.match import (
    CHANNELWISE,
    argument,
    close,
    linear,
    operands,
    pooled,
    scalar_of,
    uniform,
)

_LARGEST_EXPONENT = 80
"""float32 overflows at `exp(88.7)`."""


def downstream(net: SetNet, *sources: Node) -> set[Node]:
    """The sources and every node that depends on one."""
    found = set(sources)
    for node in net.nodes:
        if found.intersection(node.inputs):
            found.add(node)
    return found


def find_pools(
    net: SetNet, leaky: set[str] | None, order: Mapping[str, int], size: int | None
) -> tuple[FoundPool, ...]:
    """`leaky` names the pools that see padding (None: there is no mask). `size` is a fixed set size."""
    varying = downstream(net, net.input)
    pools = []
    for node in net.nodes:
        if node in varying and (kind := _pool_kind(node)):
            if kind == "sum" and _is_averaged(net, node, varying, size):
                kind = "mean"
            pools.append(
                FoundPool(kind, node, leaky is not None and node.name not in leaky and kind != "other")
            )
    return tuple(sorted(pools, key=lambda pool: order.get(pool.node.name, 0)))


def _pool_kind(node: Node) -> str | None:
    op = node.op
    if isinstance(op, ops.Opaque):
        return "other" if node.order == 0 and node.inputs[-1].order == 1 and not op.discontinuous else None
    if isinstance(op, ops.Pool):
        return op.kind
    return {ops.SortPool: "sort", ops.Attention: "attention"}.get(type(op))


def _is_averaged(net: SetNet, total: Node, varying: set[Node], size: int | None) -> bool:
    """Whether a sum is divided by the only size that the file takes, or by a count that is opaque."""
    for node in net.nodes:
        a, _, base = linear(node)
        if base is total and size and close(a * size, 1):
            return True
        if (pair := operands(node, "div")) and pair[0] is total and pair[1] not in varying:
            count = scalar_of(pair[1])
            if pooled(argument(count, "clip") or count, "sum"):
                return True
    return False


def joins_inputs(net: SetNet, widths: Sequence[int]) -> bool:
    """Whether inputs of these widths, which make up an element, all meet before anything is pooled."""
    owner = np.repeat(np.arange(len(widths)), widths)
    reads: dict[Node, set[int]] = {net.input: set(owner.tolist())}
    for node in net.nodes:
        if isinstance(node.op, ops.Select) and node.inputs == (net.input,) and len(widths) > 1:
            reads[node] = set(owner[node.op.index].tolist())
        elif node is not net.input:
            reads[node] = set().union(*(reads[source] for source in node.inputs if node.order))
    return any(len(reads[node]) == len(widths) for node in net.nodes if node is not net.input)


def jumping_nodes(net: SetNet) -> tuple[Node, ...]:
    """The nodes at which the output can jump as the elements move."""

    def jumps(op: ops.Op) -> bool:
        if isinstance(op, ops.Activation):
            return FUNCTIONS[op.kind].jumps
        if isinstance(op, ops.Binary):
            return op.kind in ("eq", "lt", "le")
        return isinstance(op, ops.Opaque) and op.discontinuous

    varying = downstream(net, net.input)
    found = [node for node in net.nodes if node in varying and jumps(node.op)]
    return tuple(sorted(found, key=lambda node: isinstance(node.op, ops.Binary)))  # a test may be a mere clip


def is_finite(output: Node) -> bool:
    """Whether the node is sure to be a finite number for every set, and not to overflow by an exponential."""
    nodes = ancestry([output])
    ranges = forward(nodes, lambda node, *inputs: interval_of(node, inputs))
    return all(_keeps_finite(node.op, [ranges[source] for source in node.inputs]) for node in nodes)


def _keeps_finite(op: ops.Op, inputs: Sequence[Interval]) -> bool:
    holds: Any = not isinstance(op, ops.Opaque)
    match op:
        case ops.Const() | ops.Scale() | ops.Affine():
            holds = [np.isfinite(getattr(op, one.name)).all() for one in fields(op) if one.compare]
        case ops.Binary(kind="div"):
            holds = inputs[1].clearance > 0
        case ops.Activation(kind="log"):
            holds = inputs[0].low > 0
        case ops.Activation(kind="exp"):
            holds = inputs[0].high < _LARGEST_EXPONENT
        case ops.Activation(kind="power", params=(exponent,)):
            real = (exponent % 1 == 0) | (inputs[0].low >= 0)
            holds = real & ((exponent >= 0) | (inputs[0].clearance > 0))
            holds &= (np.abs(exponent) <= 2) | (
                inputs[0].magnitude < np.exp(_LARGEST_EXPONENT / (1 + abs(exponent)))
            )
        case ops.Pool(kind="product") | ops.Grouped(kind="product"):
            holds = inputs[0].magnitude <= 1
        case ops.Grouped(kind="layer_norm" | "rms_norm" | "l2_normalize"):
            holds = op.eps > 0
    return bool(np.all(holds))


def baked_arithmetic(output: Node, size: int) -> str | None:
    """Why a network with a fixed size cannot be trusted at others: a number that looks like that size."""
    anywhere = [size, size - 1, size / (size - 1), math.sqrt(size)]
    after_pooling = [
        *anywhere,
        size + 1,
        size + 2,
        size**2,
        size**2 - size,
        math.log(size),
        math.log(size + 1),
    ]
    for node in ancestry([output]):
        op = node.op
        if isinstance(op, ops.SortPool) and max(max(op.ranks) + 1, -min(op.ranks)) > max(len(op.ranks), 2):
            return f"node {node.name} keeps a middle rank, which may have been computed from the set size"
        suspects = np.array(anywhere if node.order else after_pooling)
        for values in vars(op).values() if isinstance(op, ops.Scale | ops.Const) else ():
            number = abs(uniform(values) or 1)
            if number != 1 and np.isclose(number, [suspects, 1 / suspects], rtol=2e-4, atol=0).any():
                return f"node {node.name} uses {number:.6g}, which may stand for the set size {size}"
    return None


def squashing(output: Node) -> str | None:
    while isinstance(output.op, ops.Select) and output.width == output.inputs[0].width:
        output = output.inputs[0]
    op = output.op
    if isinstance(op, ops.Grouped | ops.Activation) and op.kind in ("softmax", "log_softmax", "sigmoid"):
        return op.kind
    return None


def least_size(net: SetNet) -> int:
    """The fewest elements for which every pool is defined."""
    least = 1
    for node in net.nodes:
        if isinstance(node.op, ops.SortPool):
            least = max(least, max(node.op.ranks) + 1, -min(node.op.ranks))
        elif isinstance(node.op, ops.Pool):
            least = max(least, node.op.ddof + 1)
    return least


def computes_distances(net: SetNet) -> bool:
    """Whether some channel holds the distances between elements or their coordinates, perhaps squared."""
    plain = (*CHANNELWISE, ops.Input, ops.Const, ops.Spread)
    pairs = [
        x
        for x in net.nodes
        if x.order == 2 and x.width == 1 and all(isinstance(y.op, plain) for y in ancestry([x]))
    ]
    if not pairs:
        return False
    points = np.random.default_rng(0).normal(size=(4, net.input.width))
    gaps = (points[:, None] - points[None]) ** 2
    squares = [gaps.sum(-1), gaps[..., :3].sum(-1), gaps[..., :2].sum(-1)]
    values = [np.abs(value[0, ..., 0]) for value in evaluate_nodes(pairs, Run(NUMPY, points[None]))]
    return any(
        np.allclose(value**power, square, atol=1e-3)
        for value in values
        for square in squares
        for power in (1, 2)
    )
