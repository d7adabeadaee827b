"""For each core operation: its relaxation, and the range of its output, given the ranges of its inputs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from setaudit.arrays import Floats
from setaudit.network import ops
from setaudit.network.backend import NUMPY
from setaudit.network.functions import FUNCTIONS, slope_range, value_range
from setaudit.network.network import Node
from setaudit.proofs.certify.maps import Dense, Diagonal, Gather, Place, Repeat, Total
from setaudit.proofs.certify.steps import Linear, Maximum, Range, Rectifier, Step

PIECES = 4
"""A smooth activation is enclosed on this many equal pieces of its input's range."""


@dataclass(frozen=True)
class Context:
    """What the rules need beyond a node's inputs."""

    size: int
    """The size of the set, as the network counts it."""
    elements: int
    """How many elements are being propagated."""
    held: Mapping[str, Floats] = field(default_factory=dict)
    dense: dict[Node, Dense] = field(default_factory=dict)
    """Weight matrices, kept from one set to the next."""


def relax(node: Node, context: Context, *inputs: Range) -> tuple[Step, Range]:
    return _RULES[type(node.op)](node, node.op, context, *inputs)


def is_curved(node: Node) -> bool:
    """Whether the node's relaxation improves when its inputs' ranges narrow."""
    op = node.op
    return isinstance(op, ops.Activation) or (isinstance(op, ops.Binary) and op.kind == "mul")


def _exactly(step: Linear, *inputs: Range) -> tuple[Step, Range]:
    centre = step.push([one.centre for one in inputs])
    radius = step.spread([one.radius for one in inputs])
    return step, Range(centre - radius, centre + radius)


def _constant(value: Floats) -> tuple[Step, Range]:
    return Linear((), value), Range(value, value)


def _affine(node: Node, op: ops.Affine, context: Context, x: Range) -> tuple[Step, Range]:
    return _exactly(Linear([context.dense.setdefault(node, Dense(op.weight))], op.bias), x)


def _select(node: Node, op: ops.Select, context: Context, x: Range) -> tuple[Step, Range]:
    gather = Gather(op.index, node.inputs[0].width)
    return Linear([gather]), Range(gather.push(x.low), gather.push(x.high))


def _concat(node: Node, op: ops.Concat, context: Context, *parts: Range) -> tuple[Step, Range]:
    ends = np.cumsum([source.width for source in node.inputs])
    places = [
        Place(slice(end - one.width, end), node.width) for end, one in zip(ends, node.inputs, strict=True)
    ]
    return _exactly(Linear(places), *parts)


def _binary(node: Node, op: ops.Binary, context: Context, a: Range, b: Range) -> tuple[Step, Range]:
    """A product differs from its tangent plane at the centre by at most the product of the two radii."""
    if op.kind == "add":
        return _exactly(Linear([Diagonal(1.0), Diagonal(1.0)]), a, b)
    corners = np.stack([a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high])
    step = Linear([Diagonal(b.centre), Diagonal(a.centre)], -a.centre * b.centre, a.radius * b.radius)
    return step, Range(corners.min(axis=0), corners.max(axis=0))


def _activation(node: Node, op: ops.Activation, context: Context, x: Range) -> tuple[Step, Range]:
    """Two lines parallel to the chord, found from the values and the slopes on each piece."""
    if op.kind == "relu":
        return Rectifier(x), Range(np.maximum(x.low, 0), np.maximum(x.high, 0))
    if np.array_equal(x.low, x.high):
        value = FUNCTIONS[op.kind].apply(NUMPY, x.low, *op.params)
        return Linear([Diagonal(0.0)], value), Range(value, value)
    points = np.linspace(x.low, x.high, PIECES + 1)
    values = FUNCTIONS[op.kind].apply(NUMPY, points, *op.params)
    slopes = slope_range(op, points[:-1], points[1:])
    width = x.high - x.low
    chord = np.clip((values[-1] - values[0]) / width, slopes[0].min(axis=0), slopes[1].max(axis=0))
    chord = np.where((width > 0) & np.isfinite(slopes).all(axis=(0, 1)), chord, 0.0)
    rest = _enclose(values - chord * points, slopes[0] - chord, slopes[1] - chord, width / PIECES)
    image = Range(*value_range(op, x.low, x.high))
    rest = Range(*np.where(chord == 0, image, rest))
    return Linear([Diagonal(chord)], rest.centre, rest.radius), image


def _enclose(values: Floats, least: Floats, most: Floats, length: Floats) -> Range:
    """The range of a function with these values at the ends of pieces, and slopes in `[least, most]`."""
    return Range(-_highest(-values, -most, -least, length), _highest(values, least, most, length))


def _highest(values: Floats, least: Floats, most: Floats, length: Floats) -> Floats:
    """On a piece, the function stays under the steepest lines from both of its ends."""
    start, end = values[:-1], values[1:]
    crossing = np.clip((end - start - least * length) / (most - least), 0, length)
    peak = np.where((least >= 0) | (most <= 0) | (length == 0), start, start + most * crossing)
    return np.maximum(peak.max(axis=0), values.max(axis=0))


def _pool(node: Node, op: ops.Pool, context: Context, x: Range) -> tuple[Step, Range]:
    if op.kind == "max":
        return Maximum(x), Range(x.low.max(axis=0), x.high.max(axis=0))
    total = Total(context.elements, 1 / context.size if op.kind == "mean" else 1.0)
    return Linear([total]), Range(total.push(x.low), total.push(x.high))


_RULES: dict[type[ops.Op], Callable[..., Any]] = {
    ops.Const: lambda node, op, context: _constant(op.value),
    ops.Held: lambda node, op, context: _constant(context.held.get(op.name, np.zeros(node.width))),
    ops.Count: lambda node, op, context: _constant(np.array([float(context.size)])),
    ops.Affine: _affine,
    ops.Scale: lambda node, op, context, x: _exactly(Linear([Diagonal(op.scale)], op.shift), x),
    ops.Select: _select,
    ops.Concat: _concat,
    ops.Spread: lambda node, op, context, x: _exactly(Linear([Repeat(context.elements)]), x),
    ops.Binary: _binary,
    ops.Activation: _activation,
    ops.Pool: _pool,
}
