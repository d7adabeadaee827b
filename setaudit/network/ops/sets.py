"""The operations along set axes: spreading, pooling, sorting and attention."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from setaudit.arrays import Floats, Ints
from setaudit.network.backend import NUMPY
from setaudit.network.interval import Interval, Sizes, times
from setaudit.network.ops.base import (
    Array,
    BackwardStep,
    Count,
    Node,
    Op,
    Opaque,
    OverSet,
    Run,
    Unsupported,
    make,
)
from setaudit.network.ops.grouped import PARTIALS, REDUCTIONS, through_softmax, unsorted
from setaudit.network.ops.linear import Select, repeated, scaled, scattered
from setaudit.network.ops.pointwise import activated, divided, multiplied, subtracted


@dataclass(frozen=True, eq=False)
class Spread(Op):
    """Repeats a value along new set axes. The input's set axes become the output's `axes`."""

    axes: tuple[int, ...] = ()

    def compute(self, run: Run, node: Node, *inputs: Array) -> Array:
        ranked = sorted(range(len(self.axes)), key=self.axes.__getitem__)
        x = run.xp.moveaxis(inputs[0], [1 + axis for axis in ranked], list(range(1, 1 + len(ranked))))
        return x[(slice(None), *(slice(None) if axis in self.axes else None for axis in range(node.order)))]

    def gradient(self, at: BackwardStep) -> list[Array]:
        new = tuple(1 + axis for axis in range(at.gradient.ndim - 2) if axis not in self.axes)
        ranked = 1 + np.argsort(self.axes).astype(int)
        return [np.moveaxis(at.gradient.sum(new), list(range(1, 1 + len(ranked))), ranked.tolist())]

    def interval(self, sizes: Sizes, *inputs: Interval) -> Interval:
        return inputs[0]

    def expand(self, *inputs: Node) -> None:
        return None


def spread(node: Node, order: int = 1, axes: tuple[int, ...] = ()) -> Node:
    """`node` repeated along new set axes up to `order`; its own set axes become `axes`."""
    if axes == tuple(range(order)):
        return node
    return Node(Spread(axes), (node,), node.width, order, node.name)


@dataclass(frozen=True, eq=False)
class Pool(OverSet):
    """Reduces set axis `axis`, channel by channel.

    `kind` is `sum`, `mean`, `max`, `min`, `logsumexp`, `product` or `std`. The last is
    `sqrt(sum((x - mean)^2) / (n - ddof) + eps)`.
    """

    kind: str
    axis: int = 0
    ddof: int = 0
    eps: float = 0.0

    def shape(self, *inputs: Node) -> tuple[int, int]:
        return inputs[0].width, inputs[0].order - 1

    def compute(self, run: Run, node: Node, *inputs: Array) -> Array:
        if self.kind != "std":
            return REDUCTIONS[self.kind](run.xp, inputs[0], 1 + self.axis)
        x = run.xp.moveaxis(inputs[0], 1 + self.axis, 0)
        return run.xp.sqrt(((x - x.mean(0)) ** 2).sum(0) / (run.size - self.ddof) + self.eps)

    def gradient(self, at: BackwardStep) -> list[Array]:
        x, axis = at.inputs[0], 1 + self.axis
        y, gradient = np.expand_dims(at.output, axis), np.expand_dims(at.gradient, axis)
        if self.kind == "std":
            return [gradient * (x - x.mean(axis, keepdims=True)) / ((x.shape[axis] - self.ddof) * y + 1e-30)]
        return [gradient * PARTIALS[self.kind](x, y, axis, at.temperature)]

    def interval(self, sizes: Sizes, *inputs: Interval) -> Interval:
        return _INTERVALS[self.kind](self, sizes, inputs[0])

    def expand(self, *inputs: Node) -> Node | None:
        (x,) = inputs
        match self.kind:
            case "sum" | "mean" | "max":
                return None
            case "min":
                return scaled(make(Pool("max", self.axis), scaled(x, -1.0)), -1.0)
            case "logsumexp":
                return activated("log", make(Pool("sum", self.axis), activated("exp", x)))
            case "std":
                centred = subtracted(x, _spread_back(make(Pool("mean", self.axis), x), self.axis))
                divisor = spread(repeated(scaled(make(Count()), 1.0, -self.ddof), x.width), x.order - 1)
                variance = divided(make(Pool("sum", self.axis), multiplied(centred, centred)), divisor)
                return activated("power", scaled(variance, 1.0, self.eps), 0.5)
        raise Unsupported(f"is a {self.kind} pool")


def _spread_back(pooled: Node, axis: int) -> Node:
    return spread(pooled, pooled.order + 1, tuple(one for one in range(pooled.order + 1) if one != axis))


def _std_pool(op: Pool, sizes: Sizes, x: Interval) -> Interval:
    """Values in an interval have a variance of at most a quarter of its squared length."""
    least = max(sizes[0], op.ddof + 1)
    return Interval.of(math.sqrt(op.eps), np.sqrt(x.span**2 / 4 * least / (least - op.ddof) + op.eps))


def _product_pool(op: Pool, sizes: Sizes, x: Interval) -> Interval:
    most = np.maximum(x.magnitude ** sizes[0], x.magnitude ** sizes[1])
    return Interval(np.where(x.low >= 0, 0.0, -most), most)


_INTERVALS: dict[str, Callable[[Pool, Sizes, Interval], Interval]] = {
    "sum": lambda op, sizes, x: x * Interval.of(*sizes),
    "mean": lambda op, sizes, x: x,
    "max": lambda op, sizes, x: x,
    "min": lambda op, sizes, x: x,
    "logsumexp": lambda op, sizes, x: x + Interval.of(*np.log(sizes)),
    "std": _std_pool,
    "product": _product_pool,
}


def largest_weight(score_span: Floats, size: float) -> Floats:
    """The most that softmax gives to one of `size` scores that lie within `score_span` of each other."""
    return 1 / (1 + times(size - 1, np.exp(-score_span)))


@dataclass(frozen=True, eq=False)
class SortPool(OverSet):
    """Sorts each channel along set axis `axis` and keeps these ranks, as `[ranks, width]`.

    Rank 0 is the smallest value and rank -1 the largest.
    """

    ranks: tuple[int, ...]
    axis: int = 0

    refuses: ClassVar[Mapping[str, str]] = {"expand": "sorts values of elements"}

    def shape(self, *inputs: Node) -> tuple[int, int]:
        return inputs[0].width * len(self.ranks), inputs[0].order - 1

    def compute(self, run: Run, node: Node, *inputs: Array) -> Array:
        kept = run.xp.sort(run.xp.moveaxis(inputs[0], 1 + self.axis, -2), -2)[..., list(self.ranks), :]
        return kept.reshape(*kept.shape[:-2], node.width)

    def gradient(self, at: BackwardStep) -> list[Array]:
        x = np.moveaxis(at.inputs[0], 1 + self.axis, -1)
        by_rank = at.gradient.reshape(*at.gradient.shape[:-1], len(self.ranks), -1).swapaxes(-1, -2)
        gradient = scattered(by_rank, np.mod(self.ranks, x.shape[-1]), x.shape[-1])
        return [np.moveaxis(unsorted(x, gradient, -1), -1, 1 + self.axis)]

    def interval(self, sizes: Sizes, *inputs: Interval) -> Interval:
        return inputs[0][np.tile(np.arange(len(inputs[0].low)), len(self.ranks))]


@dataclass(frozen=True, eq=False)
class Attention(OverSet):
    """`sum_i softmax(scores)[i, head[c]] * values[i, c]` over a set axis, for `(scores, values)`."""

    head: Ints
    axis: int = 0

    def shape(self, *inputs: Node) -> tuple[int, int]:
        return inputs[1].width, inputs[1].order - 1

    def compute(self, run: Run, node: Node, *inputs: Array) -> Array:
        weights = run.xp.softmax(inputs[0], 1 + self.axis)
        return (weights[..., run.xp.constant(self.head)] * inputs[1]).sum(1 + self.axis)

    def gradient(self, at: BackwardStep) -> list[Array]:
        (scores, values), axis = at.inputs, 1 + self.axis
        weighted = np.expand_dims(at.gradient, axis) * NUMPY.softmax(scores, axis)[..., self.head]
        pull = weighted * (values - np.expand_dims(at.output, axis))
        return [scattered(pull, self.head, scores.shape[-1]), weighted]

    def interval(self, sizes: Sizes, *inputs: Interval) -> Interval:
        return inputs[1]

    def expand(self, *inputs: Node) -> Node:
        weights, heads, total = activated("exp", inputs[0]), Select(self.head), Pool("sum", self.axis)
        weighted = make(total, multiplied(make(heads, weights), inputs[1]))
        return multiplied(weighted, make(heads, activated("power", make(total, weights), -1.0)))


@dataclass(frozen=True, eq=False)
class SetSoftmax(OverSet):
    """Softmax of each channel along set axis `axis`, where it is not part of an `Attention`."""

    axis: int = 0

    def compute(self, run: Run, node: Node, *inputs: Array) -> Array:
        return run.xp.softmax(inputs[0], 1 + self.axis)

    def gradient(self, at: BackwardStep) -> list[Array]:
        return [through_softmax(at.output, at.gradient, 1 + self.axis)]

    def interval(self, sizes: Sizes, *inputs: Interval) -> Interval:
        return Interval.of(0.0, largest_weight(inputs[0].span, sizes[0]))

    def expand(self, *inputs: Node) -> Node:
        weights = activated("exp", inputs[0])
        inverse = activated("power", make(Pool("sum", self.axis), weights), -1.0)
        return multiplied(weights, _spread_back(inverse, self.axis))


@dataclass(frozen=True, eq=False)
class Nearest(Opaque):
    """For `(scores, values)`, the values of each element's `count` best-scoring partners: `[count, width]`.

    `scores[i, j]` has one channel. Ties are broken by position, so this is no function of the multiset, and
    it is opaque to everything but certificates, which allow for every way of breaking them.
    """

    count: int = 1
