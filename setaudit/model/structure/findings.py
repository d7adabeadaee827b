"""Reads facts off a finished set network: its pools, its ending, and signs of a baked size."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from setaudit.model.graph.tensor import Tensor
from setaudit.model.structure.summary import FoundPool
from setaudit.network import ops
from setaudit.network.backend import NUMPY
from setaudit.network.evaluate import Run, evaluate_nodes
from setaudit.network.interval import Interval
from setaudit.network.network import Node, SetNet, ancestry, forward, interval_of
from setaudit.network.rewrite.match import (
    argument,
    close,
    linear,
    operands,
    pooled,
    scalar_of,
    uniform,
)

_PLAIN = (ops.Local, ops.Input, ops.Const, ops.Spread)
_LARGEST_EXPONENT = 80
"""float32 overflows at `exp(88.7)`."""


def find_pools(
    net: SetNet, output: Tensor, leaky: set[str] | None, order: Mapping[str, int], size: int | None
) -> tuple[FoundPool, ...]:
    """`leaky` names the pools that see padding (None: there is no mask). `size` is a fixed set size."""
    choosing = _only_choosing(output) if net.opaque else set()
    pools = []
    for node in net.nodes:
        if node in net.varying and node.name not in choosing and (kind := _pool_kind(node)):
            if kind == "sum" and _is_averaged(net, node, size):
                kind = "mean"
            masked = leaky is not None and node.name not in leaky and kind != "other"
            pools.append(FoundPool(kind, node, masked))
    return tuple(sorted(pools, key=lambda pool: order.get(pool.node.name, 0)))


def _only_choosing(output: Tensor) -> set[str]:
    """The names of the nodes that only work out indices, as in sampling or a neighbour search."""
    tensors, carrying = ancestry([output]), {output}
    for tensor in reversed(tensors):
        indexes = tensor.op in ("opaque", "lookup", "scatter") and any(
            x.kind == "float" for x in tensor.inputs
        )
        if tensor in carrying:
            carrying.update(x for x in tensor.inputs if x.kind == "float" or not indexes)
    return {tensor.name for tensor in tensors} - {tensor.name for tensor in carrying}


def _pool_kind(node: Node) -> str | None:
    op = node.op
    if isinstance(op, ops.Opaque):
        reduces = node.order == 0 and [source.order for source in node.inputs[-1:]] == [1]
        return "other" if reduces and not op.discontinuous and not op.reason.startswith("picks") else None
    if isinstance(op, ops.Pool):
        return op.kind
    return {ops.SortPool: "sort", ops.Attention: "attention"}.get(type(op))


def _is_averaged(net: SetNet, total: Node, size: int | None) -> bool:
    """Whether a sum is divided by the only size that the file takes, or by a count that is opaque."""
    for node in net.nodes:
        a, _, base = linear(node)
        if base is total and size and close(a * size, 1):
            return True
        if (pair := operands(node, "div")) and pair[0] is total and pair[1] not in net.varying:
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


def ranges_before(output: Node) -> dict[Node, Interval]:
    """The range, over all sets, of the node and of each one that it depends on."""
    return forward(ancestry([output]), lambda node, *inputs: interval_of(node, inputs))


def is_finite(output: Node) -> bool:
    """Whether the node is sure to be a finite number for every set, and not to overflow by an exponential."""
    ranges = ranges_before(output)
    return all(_keeps_finite(node.op, [ranges[source] for source in node.inputs]) for node in ranges)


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
    """`softmax`, `log_softmax` or `sigmoid`, if the node is one of them."""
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
        elif isinstance(node.op, ops.Nearest):
            least = max(least, node.op.count)
    return least


def reads_only_distances(net: SetNet) -> bool:
    """Whether the elements, or their first coordinates, reach the output only through their distances."""
    plain = net.forward(lambda node, *inputs: isinstance(node.op, _PLAIN) and all(inputs))
    pairs = [node for node in net.nodes if node.order == 2 and node.width == 1 and plain[node]]
    if not pairs:
        return False
    points = np.random.default_rng(0).normal(size=(4, net.input.width))
    values = [np.abs(value[0, ..., 0]) for value in evaluate_nodes(pairs, Run(NUMPY, points[None]))]
    for count in {net.input.width, 3, 2}:
        squares = ((points[:, None] - points[None])[..., :count] ** 2).sum(-1)
        distances = [
            node
            for node, value in zip(pairs, values, strict=True)
            if any(np.allclose(value**power, squares, atol=1e-3) for power in (1, 2))
        ]
        other_features = [
            node
            for node in net.nodes
            if isinstance(node.op, ops.Select)
            and node.inputs == (net.input,)
            and node.op.index.min() >= count
        ]
        if distances and net.input not in ancestry([net.output], {*distances, *other_features}):
            return True
    return False
