"""The operations on runs of channels: reductions, normalisations and matrix products."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from setaudit.arrays import Floats
from setaudit.network.backend import NUMPY
from setaudit.network.interval import Interval, Sizes
from setaudit.network.ops.base import (
    Array,
    BackwardStep,
    Local,
    Node,
    Run,
    Unsupported,
    make,
)
from setaudit.network.ops.linear import Affine, Select, repeated, run_sums, scaled
from setaudit.network.ops.pointwise import Binary, activated, clipped, divided, multiplied, subtracted

MAX_PRODUCTS = 4096
"""A matrix product is written out term by term, up to this many terms."""
REDUCTIONS: dict[str, Callable[[Any, Any, int], Any]] = {
    "sum": lambda xp, x, axis: x.sum(axis),
    "mean": lambda xp, x, axis: x.mean(axis),
    "max": lambda xp, x, axis: xp.amax(x, axis),
    "min": lambda xp, x, axis: -xp.amax(-x, axis),
    "product": lambda xp, x, axis: x.prod(axis),
    "logsumexp": lambda xp, x, axis: xp.logsumexp(x, axis),
    "norm": lambda xp, x, axis: xp.sqrt((x * x).sum(axis)),
}


def _rms_norm(xp: Any, x: Any, eps: float) -> Any:
    return x / xp.sqrt((x * x).mean(-1)[..., None] + eps)


def _l2_normalize(xp: Any, x: Any, eps: float) -> Any:
    return x / xp.maximum(xp.sqrt((x * x).sum(-1))[..., None], xp.constant(np.array(eps)))


_WITHIN_GROUPS: dict[str, Callable[[Any, Any, float], Any]] = {
    "softmax": lambda xp, x, eps: xp.softmax(x, -1),
    "log_softmax": lambda xp, x, eps: x - xp.logsumexp(x, -1)[..., None],
    "sort": lambda xp, x, eps: xp.sort(x, -1),
    "layer_norm": lambda xp, x, eps: _rms_norm(xp, x - x.mean(-1)[..., None], eps),
    "rms_norm": _rms_norm,
    "l2_normalize": _l2_normalize,
}


@dataclass(frozen=True, eq=False)
class Grouped(Local):
    """A function of each run of `size` consecutive channels.

    One number per run: `max`, `min`, `product`, `logsumexp`, `norm` (Euclidean).
    One number per channel: `softmax`, `log_softmax`, `sort` (ascending),
    `layer_norm` (`(x - mean) / sqrt(variance + eps)`), `rms_norm` (`x / sqrt(mean(x^2) + eps)`) and
    `l2_normalize` (`x / max(|x|, eps)`).
    """

    kind: str
    size: int
    eps: float = 0.0

    def shape(self, *inputs: Node) -> tuple[int, int]:
        return inputs[0].width // (self.size if self.kind in REDUCTIONS else 1), inputs[0].order

    def compute(self, run: Run, node: Node, *inputs: Array) -> Array:
        (x,) = inputs
        groups = x.reshape(*x.shape[:-1], -1, self.size)
        if self.kind in REDUCTIONS:
            return REDUCTIONS[self.kind](run.xp, groups, -1)
        return _WITHIN_GROUPS[self.kind](run.xp, groups, self.eps).reshape(x.shape)

    def gradient(self, at: BackwardStep) -> list[Array]:
        shape = at.inputs[0].shape
        runs = (*shape[:-1], shape[-1] // self.size, -1)
        x, y, gradient = (one.reshape(runs) for one in (at.inputs[0], at.output, at.gradient))
        if self.kind in PARTIALS:
            return [(gradient * PARTIALS[self.kind](x, y, -1, None)).reshape(shape)]
        return [_GRADIENTS[self.kind](self, x, y, gradient).reshape(shape)]

    def interval(self, sizes: Sizes, *inputs: Interval) -> Interval:
        return _INTERVALS[self.kind](inputs[0].reshape(-1, self.size), self).reshape(-1)

    def expand(self, *inputs: Node) -> Node:
        if self.kind not in _EXPANSIONS:
            raise Unsupported(f"takes a {self.kind} over channels")
        return _EXPANSIONS[self.kind](inputs[0], self.size, self.eps)


def _largest(x: Array, axis: int, temperature: Array | None) -> Array:
    """Weights on the largest entry along `axis`, or a smooth version of them."""
    gaps = x - x.max(axis, keepdims=True)
    if temperature is None:
        weights = (gaps == 0).astype(x.dtype)
    else:
        gaps *= 0.25 / temperature
        gaps += 1
        weights = np.clip(gaps, 0.02, 1, out=gaps)  # no subnormal powers, which are slow
        for _ in range(3):  # (1 + g/8)^8 is a fast stand-in for exp(g)
            weights *= weights
    weights *= 1 / weights.sum(axis, keepdims=True)
    return weights


PARTIALS: dict[str, Callable[[Array, Array, int, Array | None], Array]] = {
    "sum": lambda x, y, axis, temperature: np.ones_like(x),
    "mean": lambda x, y, axis, temperature: np.full_like(x, 1 / x.shape[axis]),
    "max": lambda x, y, axis, temperature: _largest(x, axis, temperature),
    "min": lambda x, y, axis, temperature: _largest(-x, axis, temperature),
    "logsumexp": lambda x, y, axis, temperature: np.exp(x - y),
    "product": lambda x, y, axis, temperature: y / x,
    "norm": lambda x, y, axis, temperature: x / y,
}
"""The partial derivatives of `y`, which is `x` reduced along an axis."""


def unsorted(x: Array, gradient: Array, axis: int) -> Array:
    """The gradient of sorting `x`."""
    return np.take_along_axis(gradient, x.argsort(axis).argsort(axis), axis)


def through_softmax(weights: Array, gradient: Array, axis: int) -> Array:
    """The gradient of a softmax that gave these weights."""
    return weights * (gradient - (weights * gradient).sum(axis, keepdims=True))


def _normalised(op: Grouped, x: Array, y: Array, gradient: Array) -> Array:
    if op.kind == "layer_norm":
        x, gradient = x - x.mean(-1, keepdims=True), gradient - gradient.mean(-1, keepdims=True)
    squares, along = (x * x).sum(-1, keepdims=True), y * (y * gradient).sum(-1, keepdims=True)
    if op.kind == "l2_normalize":
        return (gradient - along * (squares > op.eps**2)) / np.maximum(np.sqrt(squares), op.eps)
    return (gradient - along / op.size) / np.sqrt(squares / op.size + op.eps)


_GRADIENTS: dict[str, Callable[[Grouped, Array, Array, Array], Array]] = {
    "softmax": lambda op, x, y, gradient: through_softmax(y, gradient, -1),
    "log_softmax": lambda op, x, y, gradient: gradient - np.exp(y) * gradient.sum(-1, keepdims=True),
    "sort": lambda op, x, y, gradient: unsorted(x, gradient, -1),
    "layer_norm": _normalised,
    "rms_norm": _normalised,
    "l2_normalize": _normalised,
}


def _monotone(function: Callable[[Floats, int], Floats]) -> Callable[[Interval, Grouped], Interval]:
    return lambda x, op: Interval(function(x.low, -1), function(x.high, -1))


def _product_range(x: Interval, op: Grouped) -> Interval:
    return math.prod((x[:, column] for column in range(1, op.size)), start=x[:, 0])


def _norm_range(x: Interval, op: Grouped) -> Interval:
    return Interval(np.linalg.norm(x.clearance, axis=-1), np.linalg.norm(x.magnitude, axis=-1))


def _log_softmax_range(x: Interval, op: Grouped) -> Interval:
    return (x - _monotone(NUMPY.logsumexp)(x, op)[:, None]).within(-np.inf, 0)


def _softmax_range(x: Interval, op: Grouped) -> Interval:
    logs = _log_softmax_range(x, op)
    return Interval(np.exp(logs.low), np.exp(logs.high))


def _layer_norm_range(x: Interval, op: Grouped) -> Interval:
    centred = x - _monotone(np.mean)(x, op)[:, None]
    return _rms_norm_range(centred, op).within(-math.sqrt(op.size - 1), math.sqrt(op.size - 1))


def _rms_norm_range(x: Interval, op: Grouped) -> Interval:
    norm = _norm_range(x, op)[:, None]
    divisor = Interval(np.sqrt(norm.low**2 / op.size + op.eps), np.sqrt(norm.high**2 / op.size + op.eps))
    return (x * divisor.reciprocal()).within(-math.sqrt(op.size), math.sqrt(op.size))


def _unit_range(x: Interval, op: Grouped) -> Interval:
    return (x * _norm_range(x, op)[:, None].within(op.eps, np.inf).reciprocal()).within(-1, 1)


_INTERVALS: dict[str, Callable[[Interval, Grouped], Interval]] = {
    "sum": _monotone(np.sum),
    "mean": _monotone(np.mean),
    "max": _monotone(np.max),
    "min": _monotone(np.min),
    "logsumexp": _monotone(NUMPY.logsumexp),
    "sort": _monotone(np.sort),
    "product": _product_range,
    "norm": _norm_range,
    "softmax": _softmax_range,
    "log_softmax": _log_softmax_range,
    "layer_norm": _layer_norm_range,
    "rms_norm": _rms_norm_range,
    "l2_normalize": _unit_range,
}


def pairwise(kind: str, x: Node, size: int) -> Node:
    """The max or min of each run of `size` channels, as a tree of binary ones."""

    def over(first: int, count: int) -> Node:
        if count == 1:
            return make(Select(np.arange(first, x.width, size)), x)
        half = (count + 1) // 2
        return make(Binary(kind), over(first, half), over(first + half, count - half))

    return over(0, size)


def _squares(x: Node, size: int) -> Node:
    return run_sums(multiplied(x, x), size)


def _over_root(x: Node, squares: Node, size: int) -> Node:
    return multiplied(x, repeated(activated("power", squares, -0.5), size))


def _expanded_rms_norm(x: Node, size: int, eps: float) -> Node:
    return _over_root(x, scaled(_squares(x, size), 1 / size, eps), size)


def _expanded_layer_norm(x: Node, size: int, eps: float) -> Node:
    centring = np.kron(np.eye(x.width // size), np.eye(size) - 1 / size).astype(np.float64)
    return _expanded_rms_norm(make(Affine(centring, np.zeros(x.width)), x), size, eps)


def _expanded_unit(x: Node, size: int, eps: float) -> Node:
    return _over_root(x, clipped(_squares(x, size), np.array(eps**2), np.array(np.inf)), size)


def _expanded_softmax(x: Node, size: int, eps: float) -> Node:
    weights = activated("exp", x)
    return divided(weights, repeated(run_sums(weights, size), size))


def _expanded_logsumexp(x: Node, size: int, eps: float) -> Node:
    return activated("log", run_sums(activated("exp", x), size))


_EXPANSIONS: dict[str, Callable[[Node, int, float], Node]] = {
    "layer_norm": _expanded_layer_norm,
    "rms_norm": _expanded_rms_norm,
    "l2_normalize": _expanded_unit,
    "softmax": _expanded_softmax,
    "logsumexp": _expanded_logsumexp,
    "log_softmax": lambda x, size, eps: subtracted(x, repeated(_expanded_logsumexp(x, size, eps), size)),
    "sum": lambda x, size, eps: run_sums(x, size),
    "mean": lambda x, size, eps: run_sums(x, size, 1 / size),
    "max": lambda x, size, eps: pairwise("max", x, size),
    "min": lambda x, size, eps: pairwise("min", x, size),
    "norm": lambda x, size, eps: activated("power", _squares(x, size), 0.5),
}


@dataclass(frozen=True, eq=False)
class MatrixProduct(Local):
    """`a @ b` for computed values that hold `[groups, rows, inner]` and `[groups, inner, cols]`."""

    groups: int
    rows: int
    inner: int
    cols: int

    def shape(self, *inputs: Node) -> tuple[int, int]:
        return self.groups * self.rows * self.cols, inputs[0].order

    def _matrices(self, a: Array, b: Array) -> tuple[Array, Array]:
        left = a.reshape(*a.shape[:-1], self.groups, self.rows, self.inner)
        return left, b.reshape(*b.shape[:-1], self.groups, self.inner, self.cols)

    def compute(self, run: Run, node: Node, *inputs: Array) -> Array:
        product = run.xp.einsum("...gri,...gic->...grc", *self._matrices(*inputs))
        return product.reshape(*product.shape[:-3], node.width)

    def gradient(self, at: BackwardStep) -> list[Array]:
        (left, right), lead = self._matrices(*at.inputs), at.gradient.shape[:-1]
        gradient = at.gradient.reshape(*lead, self.groups, self.rows, self.cols)
        products = gradient @ right.swapaxes(-1, -2), left.swapaxes(-1, -2) @ gradient
        return [product.reshape(*lead, -1) for product in products]

    def interval(self, sizes: Sizes, *inputs: Interval) -> Interval:
        left = inputs[0].reshape(self.groups, self.rows, self.inner, 1)
        terms = left * inputs[1].reshape(self.groups, 1, self.inner, self.cols)
        return Interval(terms.low.sum(2), terms.high.sum(2)).reshape(-1)

    def expand(self, *inputs: Node) -> Node:
        if self.groups * self.rows * self.cols * self.inner > MAX_PRODUCTS:
            raise Unsupported("multiplies two large computed matrices")
        group, row, col, inner = np.indices((self.groups, self.rows, self.cols, self.inner)).reshape(4, -1)
        left = make(Select((group * self.rows + row) * self.inner + inner), inputs[0])
        right = make(Select((group * self.inner + inner) * self.cols + col), inputs[1])
        return run_sums(multiplied(left, right), self.inner)
