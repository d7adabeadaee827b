"""For each core operation: its relaxation, and the range of its output, given the ranges of its inputs.

Every rule rounds outwards, by `Propagation.rounding` times the magnitudes that it adds up.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from setaudit.arrays import Floats
from setaudit.network import ops
from setaudit.network.backend import NUMPY
from setaudit.network.functions import FUNCTIONS, slope_range, value_range
from setaudit.network.interval import Interval
from setaudit.network.network import Node
from setaudit.proofs.certify.steps import (
    DiagonalMap,
    GatherMap,
    LinearStep,
    MatrixMap,
    Maximum,
    PlaceMap,
    Rectifier,
    Relaxation,
    RepeatMap,
    TotalMap,
)
from setaudit.proofs.certify.zonotope import UNKNOWNS

PIECES = 4
"""A smooth activation is enclosed on this many equal pieces of its input's range."""
_UNDERFLOW = 1e-300
"""Times `rounding`, it covers the error of a slope that is too small to have relative precision."""

Relaxed: TypeAlias = tuple[Relaxation, Interval]


@dataclass(frozen=True)
class Propagation:
    """What the rules need beyond a node's inputs."""

    size: int
    """The size of the set, as the network counts it."""
    elements: int
    """How many elements are being propagated."""
    rounding: float = 0.0
    """Several times the relative error of the longest sum in the proof."""
    points: bool = False
    """The elements are known exactly, so that their ranges hold nothing but rounding."""
    held: Mapping[str, Floats] = field(default_factory=dict)
    dense: dict[Node, MatrixMap] = field(default_factory=dict)
    """Weight matrices, kept from one set to the next."""
    unknowns: tuple[int, int] = UNKNOWNS
    precision: float = 0.0
    """The relative size of one rounding step of the runtime."""


def relax(node: Node, context: Propagation, *inputs: Interval) -> Relaxed:
    """The relaxation of a core operation, and the range of its output."""
    step, found = RULES[type(node.op)](node, node.op, context, *inputs)
    return step, found.outwards(context.rounding)


def is_curved(node: Node) -> bool:
    """Whether the node's relaxation improves when its inputs' ranges narrow."""
    op = node.op
    is_product = isinstance(op, ops.Contraction) or (isinstance(op, ops.Binary) and op.kind == "mul")
    return is_product or isinstance(op, ops.Activation | ops.Grouped)


def _exactly(step: LinearStep, context: Propagation, *inputs: Interval) -> Relaxed:
    spare = context.rounding * (np.abs(step.bias) + step.terms)
    low, high = step.bias - spare, step.bias + spare
    for one, x in zip(step.maps, inputs, strict=True):
        image = one.image(x.outwards(context.rounding))
        low, high = low + image.low, high + image.high
    return step, Interval(np.asarray(low), np.asarray(high))


def _constant(value: Floats) -> Relaxed:
    return LinearStep((), value), Interval.point(value)


def _affine(node: Node, op: ops.Affine, context: Propagation, x: Interval) -> Relaxed:
    terms = op.bias_size
    if op.weight_terms is not None:
        terms = terms + op.weight_terms @ x.magnitude.reshape(-1, x.low.shape[-1]).max(axis=0)
    matrix = context.dense.setdefault(node, MatrixMap(op.weight))
    return _exactly(LinearStep([matrix], op.bias, terms=terms), context, x)


def _select(node: Node, op: ops.Select, context: Propagation, x: Interval) -> Relaxed:
    gather = GatherMap(op.index, node.inputs[0].width)
    return LinearStep([gather]), gather.image(x)


def _concat(node: Node, op: ops.Concat, context: Propagation, *parts: Interval) -> Relaxed:
    ends = np.cumsum([source.width for source in node.inputs])
    places = [
        PlaceMap(slice(end - one.width, end), node.width) for end, one in zip(ends, node.inputs, strict=True)
    ]
    return _exactly(LinearStep(places), context, *parts)


def _binary(node: Node, op: ops.Binary, context: Propagation, a: Interval, b: Interval) -> Relaxed:
    """A product differs from its tangent plane at the centre by at most the product of the two radii."""
    if op.kind == "add":
        return _exactly(LinearStep([DiagonalMap(1.0), DiagonalMap(1.0)]), context, a, b)
    corners = np.stack([a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high])
    step = LinearStep(
        [DiagonalMap(b.centre), DiagonalMap(a.centre)], -a.centre * b.centre, a.radius * b.radius
    )
    return step, Interval(corners.min(axis=0), corners.max(axis=0))


def _activation(node: Node, op: ops.Activation, context: Propagation, x: Interval) -> Relaxed:
    """Two lines parallel to the chord, found from the values and the slopes on each piece."""
    if op.kind == "relu":
        return Rectifier(x), Interval(np.maximum(x.low, 0), np.maximum(x.high, 0))
    function, width = FUNCTIONS[op.kind], x.span
    least, most = value_range(op, x.low, x.high)
    image = Interval(least - function.slack, most + function.slack).outwards(context.rounding)
    if (context.points and node.order) or not width.any():
        return LinearStep([DiagonalMap(0.0)], image.centre, image.radius), image
    points = np.linspace(x.low, x.high, PIECES + 1)
    values = (function.value or function.apply)(NUMPY, points, *op.params)
    slopes = slope_range(op, points[:-1], points[1:])
    possible = Interval(slopes[0].min(axis=0), slopes[1].max(axis=0))
    chord = np.clip((values[-1] - values[0]) / width, possible.low, possible.high)
    chord = np.where((width > 0) & np.isfinite(slopes).all(axis=(0, 1)), chord, 0.0)
    rest = _enclose(values - chord * points, slopes[0] - chord, slopes[1] - chord, width / PIECES)
    spare = (
        context.rounding * (image.magnitude + (possible.magnitude + _UNDERFLOW) * x.magnitude)
        + function.slack
    )
    centre = np.where(chord == 0, image.centre, rest.centre)
    return LinearStep(
        [DiagonalMap(chord)], centre, np.where(chord == 0, image.radius, rest.radius + spare)
    ), image


def _enclose(values: Floats, least: Floats, most: Floats, length: Floats) -> Interval:
    """The range of a function with these values at the ends of pieces, and slopes in `[least, most]`."""
    return Interval(-_highest(-values, -most, -least, length), _highest(values, least, most, length))


def _highest(values: Floats, least: Floats, most: Floats, length: Floats) -> Floats:
    """On a piece, the function stays under the steepest lines from both of its ends."""
    start, end = values[:-1], values[1:]
    crossing = np.clip((end - start - least * length) / (most - least), 0, length)
    peak = np.where((least >= 0) | (most <= 0) | (length == 0), start, start + most * crossing)
    return np.maximum(peak.max(axis=0), values.max(axis=0))


def _pool(node: Node, op: ops.Pool, context: Propagation, x: Interval) -> Relaxed:
    if op.kind == "max":
        return Maximum(x), Interval(x.low.max(axis=0), x.high.max(axis=0))
    total = TotalMap(context.elements, 1 / context.size if op.kind == "mean" else 1.0)
    return _exactly(LinearStep([total]), context, x)


RULES: dict[type[ops.Op], Callable[..., Any]] = {
    ops.Const: lambda node, op, context: _constant(op.value),
    ops.Held: lambda node, op, context: _constant(context.held.get(op.name, np.zeros(node.width))),
    ops.Count: lambda node, op, context: _constant(np.array([float(context.size)])),
    ops.Affine: _affine,
    ops.Scale: lambda node, op, context, x: _exactly(
        LinearStep([DiagonalMap(op.scale)], op.shift), context, x
    ),
    ops.Select: _select,
    ops.Concat: _concat,
    ops.Spread: lambda node, op, context, x: _exactly(LinearStep([RepeatMap(context.elements)]), context, x),
    ops.Binary: _binary,
    ops.Activation: _activation,
    ops.Pool: _pool,
}
