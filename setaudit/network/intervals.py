"""The range of every channel of every node, for elements in a box and a range of set sizes."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from setaudit.arrays import Floats
from setaudit.network import ops
from setaudit.network.backend import NUMPY
from setaudit.network.network import Node, SetNet
from setaudit.network.ranges import Range, times
from setaudit.network.slopes import value_range
from setaudit.threats.domain import Box

Sizes = tuple[int, float]
"""The least and the greatest number of elements; the greatest may be infinite."""
ANY_SIZE: Sizes = (1, math.inf)


def node_ranges(net: SetNet, box: Box | None, sizes: Sizes = ANY_SIZE) -> dict[Node, Range]:
    """A range for each node that holds at every element of every set. Held inputs may be anything."""
    elements = Range.everything(net.input.width) if box is None else Range.of(box.low, box.high)
    ranges = {net.input: elements}
    for node in net.nodes:
        if node not in ranges:
            ranges[node] = range_of(node, [ranges[source] for source in node.inputs], sizes)
    return ranges


def range_of(node: Node, inputs: Sequence[Range], sizes: Sizes = ANY_SIZE) -> Range:
    """One node's range, given those of its inputs."""
    if isinstance(node.op, ops.Input | ops.Held | ops.Opaque):
        return Range.everything(node.width)
    with np.errstate(all="ignore"):
        found = _RULES[type(node.op)](node.op, sizes, *inputs)
    return Range.of(found.low, found.high, node.width)


def largest_weight(score_span: Floats, size: float) -> Floats:
    """The most that softmax gives to one of `size` scores that lie within `score_span` of each other."""
    return 1 / (1 + times(size - 1, np.exp(-score_span)))


def _point(value: Floats) -> Range:
    return Range(value, value)


def _test(holds: Callable[[Floats, Floats], Any]) -> Callable[[Range, Range], Range]:
    """Only fixed values decide a test, since rounding could carry the end of a range across the threshold."""

    def rule(a: Range, b: Range) -> Range:
        fixed, answer = (a.span == 0) & (b.span == 0), NUMPY.indicator(holds(a.low, b.low))
        return Range(np.where(fixed, answer, 0.0), np.where(fixed, answer, 1.0))

    return rule


_BINARY: dict[str, Callable[[Range, Range], Range]] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "div": lambda a, b: a * b.reciprocal(),
    "max": lambda a, b: Range(np.maximum(a.low, b.low), np.maximum(a.high, b.high)),
    "min": lambda a, b: Range(np.minimum(a.low, b.low), np.minimum(a.high, b.high)),
    "eq": _test(np.equal),
    "lt": _test(np.less),
    "le": _test(np.less_equal),
}


def _where(op: ops.Where, sizes: Sizes, condition: Range, a: Range, b: Range) -> Range:
    cases, either = [condition.clearance > 0, condition.magnitude == 0], a.hull(b)
    low = np.select(cases, [a.low, b.low], either.low)
    return Range(low, np.select(cases, [a.high, b.high], either.high))


def _concat(op: ops.Concat, sizes: Sizes, *parts: Range) -> Range:
    return Range(np.concatenate([part.low for part in parts]), np.concatenate([part.high for part in parts]))


def _monotone(function: Callable[[Floats, int], Floats]) -> Callable[[Range, ops.Grouped], Range]:
    return lambda x, op: Range(function(x.low, -1), function(x.high, -1))


def _group_product(x: Range, op: ops.Grouped) -> Range:
    return math.prod((x[:, column] for column in range(1, op.size)), start=x[:, 0])


def _group_norm(x: Range, op: ops.Grouped) -> Range:
    return Range(np.linalg.norm(x.clearance, axis=-1), np.linalg.norm(x.magnitude, axis=-1))


def _log_softmax(x: Range, op: ops.Grouped) -> Range:
    return (x - _monotone(NUMPY.logsumexp)(x, op)[:, None]).within(-np.inf, 0)


def _softmax(x: Range, op: ops.Grouped) -> Range:
    logs = _log_softmax(x, op)
    return Range(np.exp(logs.low), np.exp(logs.high))


def _layer_norm(x: Range, op: ops.Grouped) -> Range:
    centred = x - _monotone(np.mean)(x, op)[:, None]
    return _rms_norm(centred, op).within(-math.sqrt(op.size - 1), math.sqrt(op.size - 1))


def _rms_norm(x: Range, op: ops.Grouped) -> Range:
    norm = _group_norm(x, op)[:, None]
    divisor = Range(np.sqrt(norm.low**2 / op.size + op.eps), np.sqrt(norm.high**2 / op.size + op.eps))
    return (x * divisor.reciprocal()).within(-math.sqrt(op.size), math.sqrt(op.size))


def _l2_normalize(x: Range, op: ops.Grouped) -> Range:
    return (x * _group_norm(x, op)[:, None].within(op.eps, np.inf).reciprocal()).within(-1, 1)


_GROUPED: dict[str, Callable[[Range, ops.Grouped], Range]] = {
    "sum": _monotone(np.sum),
    "mean": _monotone(np.mean),
    "max": _monotone(np.max),
    "min": _monotone(np.min),
    "logsumexp": _monotone(NUMPY.logsumexp),
    "sort": _monotone(np.sort),
    "product": _group_product,
    "norm": _group_norm,
    "softmax": _softmax,
    "log_softmax": _log_softmax,
    "layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
    "l2_normalize": _l2_normalize,
}


def _matrix_product(op: ops.MatrixProduct, sizes: Sizes, a: Range, b: Range) -> Range:
    terms = a.reshape(op.groups, op.rows, op.inner, 1) * b.reshape(op.groups, 1, op.inner, op.cols)
    return Range(terms.low.sum(2), terms.high.sum(2)).reshape(-1)


def _std_pool(op: ops.Pool, sizes: Sizes, x: Range) -> Range:
    """Values in an interval have a variance of at most a quarter of its squared length."""
    least = max(sizes[0], op.ddof + 1)
    return Range.of(math.sqrt(op.eps), np.sqrt(x.span**2 / 4 * least / (least - op.ddof) + op.eps))


def _product_pool(op: ops.Pool, sizes: Sizes, x: Range) -> Range:
    most = np.maximum(x.magnitude ** sizes[0], x.magnitude ** sizes[1])
    return Range(np.where(x.low >= 0, 0.0, -most), most)


_POOLS: dict[str, Callable[[ops.Pool, Sizes, Range], Range]] = {
    "sum": lambda op, sizes, x: x * Range.of(*sizes),
    "mean": lambda op, sizes, x: x,
    "max": lambda op, sizes, x: x,
    "min": lambda op, sizes, x: x,
    "logsumexp": lambda op, sizes, x: x + Range.of(*np.log(sizes)),
    "std": _std_pool,
    "product": _product_pool,
}

_RULES: dict[type[ops.Op], Callable[..., Range]] = {
    ops.Const: lambda op, sizes: _point(op.value),
    ops.Count: lambda op, sizes: Range.of(*sizes),
    ops.Affine: lambda op, sizes, x: x.mapped(op.weight) + _point(op.bias),
    ops.Scale: lambda op, sizes, x: x * _point(op.scale) + _point(op.shift),
    ops.Select: lambda op, sizes, x: x[op.index],
    ops.Activation: lambda op, sizes, x: Range(*value_range(op, x.low, x.high)),
    ops.Binary: lambda op, sizes, a, b: _BINARY[op.kind](a, b),
    ops.Where: _where,
    ops.Concat: _concat,
    ops.Grouped: lambda op, sizes, x: _GROUPED[op.kind](x.reshape(-1, op.size), op).reshape(-1),
    ops.MatrixProduct: _matrix_product,
    ops.Spread: lambda op, sizes, x: x,
    ops.Pool: lambda op, sizes, x: _POOLS[op.kind](op, sizes, x),
    ops.SortPool: lambda op, sizes, x: Range(np.tile(x.low, len(op.ranks)), np.tile(x.high, len(op.ranks))),
    ops.Attention: lambda op, sizes, scores, values: values,
    ops.SetSoftmax: lambda op, sizes, x: Range.of(0.0, largest_weight(x.span, sizes[0])),
}
