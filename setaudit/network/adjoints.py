"""The gradient rule of each operation, in numpy, so that a search needs no torch.

A ReLU or a max has no gradient towards switching. Where a step has a temperature, their gradients are
smoothed. These rules only guide searches: no reported figure depends on them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from setaudit.network import ops
from setaudit.network.backend import NUMPY
from setaudit.network.slopes import CURVES

Array = Any


@dataclass(frozen=True)
class Step:
    """One node, seen from the backward pass."""

    xp: Any
    inputs: Sequence[Array]
    output: Array
    gradient: Array
    """With respect to the output."""
    temperature: Array | None
    """For each channel of the last input."""


def _above(x: Array, temperature: Array | None) -> Array:
    """Whether `x > 0`, or a smooth version of that."""
    if temperature is None:
        return (x > 0).astype(x.dtype)
    scaled = x * (0.5 / temperature)
    gate = scaled * scaled
    gate += 1
    np.divide(scaled, np.sqrt(gate, out=gate), out=gate)  # shaped like tanh, and several times faster
    gate += 1
    gate *= 0.5
    return gate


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


_KINKED: dict[str, Callable[..., Array]] = {
    "relu": lambda above, x: above(x),
    "leaky_relu": lambda above, x, slope: slope + (1 - slope) * above(x),
    "abs": lambda above, x: 2 * above(x) - 1,
    "clip": lambda above, x, low, high: above(x - low) - above(x - high),
}


def _activation(op: ops.Activation, at: Step) -> list[Array]:
    x, params = at.inputs[0], [at.xp.constant(one) for one in op.params]
    if op.kind in _KINKED:
        return [at.gradient * _KINKED[op.kind](lambda value: _above(value, at.temperature), x, *params)]
    return [at.gradient * CURVES[op.kind].slope(x, *params)]


def _affine(op: ops.Affine, at: Step) -> list[Array]:
    rows = at.gradient.reshape(-1, at.gradient.shape[-1]) @ at.xp.constant(op.weight)
    return [rows.reshape(*at.gradient.shape[:-1], -1)]


def _select(op: ops.Select, at: Step) -> list[Array]:
    return [_scattered(at.gradient, op.index, at.inputs[0].shape[-1])]


def _scattered(gradient: Array, index: Array, width: int) -> Array:
    """Each channel added to the one that it was read from."""
    return gradient @ (index[:, None] == np.arange(width)).astype(gradient.dtype)


def _binary(op: ops.Binary, at: Step) -> list[Array]:
    a, b = at.inputs
    if op.kind in ("max", "min"):
        first = _above(a - b if op.kind == "max" else b - a, at.temperature)
        return [at.gradient * first, at.gradient * (1 - first)]
    if op.kind == "div":
        return [at.gradient / b, -at.gradient * at.output / b]
    partials = {"add": (1, 1), "sub": (1, -1), "mul": (b, a)}.get(op.kind, (0, 0))
    return [at.gradient * partial for partial in partials]


def _where(op: ops.Where, at: Step) -> list[Array]:
    taken = at.inputs[0] != 0
    return [0 * at.gradient, at.gradient * taken, at.gradient * ~taken]


def _concat(op: ops.Concat, at: Step) -> list[Array]:
    return np.split(at.gradient, np.cumsum([part.shape[-1] for part in at.inputs])[:-1], axis=-1)


_REDUCTIONS: dict[str, Callable[[Array, Array, int, Array | None], Array]] = {
    "sum": lambda x, y, axis, temperature: np.ones_like(x),
    "mean": lambda x, y, axis, temperature: np.full_like(x, 1 / x.shape[axis]),
    "max": lambda x, y, axis, temperature: _largest(x, axis, temperature),
    "min": lambda x, y, axis, temperature: _largest(-x, axis, temperature),
    "logsumexp": lambda x, y, axis, temperature: np.exp(x - y),
    "product": lambda x, y, axis, temperature: y / x,
    "norm": lambda x, y, axis, temperature: x / y,
}
"""The partial derivatives of `y`, which is `x` reduced along an axis."""


def _pool(op: ops.Pool, at: Step) -> list[Array]:
    x, axis = at.inputs[0], 1 + op.axis
    y, gradient = np.expand_dims(at.output, axis), np.expand_dims(at.gradient, axis)
    if op.kind == "std":
        return [gradient * (x - x.mean(axis, keepdims=True)) / ((x.shape[axis] - op.ddof) * y + 1e-30)]
    return [gradient * _REDUCTIONS[op.kind](x, y, axis, at.temperature)]


def _unsorted(x: Array, gradient: Array, axis: int) -> Array:
    return np.take_along_axis(gradient, x.argsort(axis).argsort(axis), axis)


def _through_softmax(weights: Array, gradient: Array, axis: int) -> Array:
    return weights * (gradient - (weights * gradient).sum(axis, keepdims=True))


def _normalised(op: ops.Grouped, x: Array, y: Array, gradient: Array) -> Array:
    if op.kind == "layer_norm":
        x, gradient = x - x.mean(-1, keepdims=True), gradient - gradient.mean(-1, keepdims=True)
    squares, along = (x * x).sum(-1, keepdims=True), y * (y * gradient).sum(-1, keepdims=True)
    if op.kind == "l2_normalize":
        return (gradient - along * (squares > op.eps**2)) / np.maximum(np.sqrt(squares), op.eps)
    return (gradient - along / op.size) / np.sqrt(squares / op.size + op.eps)


_WITHIN_GROUPS: dict[str, Callable[[ops.Grouped, Array, Array, Array], Array]] = {
    "softmax": lambda op, x, y, gradient: _through_softmax(y, gradient, -1),
    "log_softmax": lambda op, x, y, gradient: gradient - np.exp(y) * gradient.sum(-1, keepdims=True),
    "sort": lambda op, x, y, gradient: _unsorted(x, gradient, -1),
    "layer_norm": _normalised,
    "rms_norm": _normalised,
    "l2_normalize": _normalised,
}


def _grouped(op: ops.Grouped, at: Step) -> list[Array]:
    shape = at.inputs[0].shape
    x, y, gradient = (
        one.reshape(*shape[:-1], shape[-1] // op.size, -1) for one in (at.inputs[0], at.output, at.gradient)
    )
    if op.kind in _REDUCTIONS:
        return [(gradient * _REDUCTIONS[op.kind](x, y, -1, None)).reshape(shape)]
    return [_WITHIN_GROUPS[op.kind](op, x, y, gradient).reshape(shape)]


def _matrix_product(op: ops.MatrixProduct, at: Step) -> list[Array]:
    a, b = at.inputs
    left = a.reshape(*a.shape[:-1], op.groups, op.rows, op.inner)
    right = b.reshape(*b.shape[:-1], op.groups, op.inner, op.cols)
    lead = at.gradient.shape[:-1]
    gradient = at.gradient.reshape(*lead, op.groups, op.rows, op.cols)
    products = gradient @ right.swapaxes(-1, -2), left.swapaxes(-1, -2) @ gradient
    return [product.reshape(*lead, -1) for product in products]


def _spread(op: ops.Spread, at: Step) -> list[Array]:
    new = tuple(1 + axis for axis in range(at.gradient.ndim - 2) if axis not in op.axes)
    ranked = 1 + np.argsort(op.axes).astype(int)
    return [np.moveaxis(at.gradient.sum(new), list(range(1, 1 + len(ranked))), ranked.tolist())]


def _sort_pool(op: ops.SortPool, at: Step) -> list[Array]:
    x = np.moveaxis(at.inputs[0], 1 + op.axis, -1)
    by_rank = at.gradient.reshape(*at.gradient.shape[:-1], len(op.ranks), -1).swapaxes(-1, -2)
    gradient = _scattered(by_rank, np.mod(op.ranks, x.shape[-1]), x.shape[-1])
    return [np.moveaxis(_unsorted(x, gradient, -1), -1, 1 + op.axis)]


def _attention(op: ops.Attention, at: Step) -> list[Array]:
    (scores, values), axis = at.inputs, 1 + op.axis
    weighted = np.expand_dims(at.gradient, axis) * NUMPY.softmax(scores, axis)[..., op.head]
    pull = weighted * (values - np.expand_dims(at.output, axis))
    return [_scattered(pull, op.head, scores.shape[-1]), weighted]


ADJOINTS: dict[type[ops.Op], Callable[[Any, Step], list[Array]]] = {
    ops.Affine: _affine,
    ops.Scale: lambda op, at: [at.gradient * at.xp.constant(op.scale)],
    ops.Select: _select,
    ops.Activation: _activation,
    ops.Binary: _binary,
    ops.Where: _where,
    ops.Concat: _concat,
    ops.Grouped: _grouped,
    ops.MatrixProduct: _matrix_product,
    ops.Spread: _spread,
    ops.Pool: _pool,
    ops.SortPool: _sort_pool,
    ops.Attention: _attention,
    ops.SetSoftmax: lambda op, at: [_through_softmax(at.output, at.gradient, 1 + op.axis)],
}
