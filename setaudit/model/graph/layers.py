"""Layers that ONNX and ATen share, written in the primitives."""

import math
from collections.abc import Sequence
from functools import reduce as fold
from typing import Any

import numpy as np

from setaudit.model.graph import arithmetic as ar
from setaudit.model.graph import shaping as sh
from setaudit.model.graph.size import Dim, Size, pinned, traced
from setaudit.model.graph.tensor import Tensor, numbers, opaque
from setaudit.model.graph.trace import UnsupportedError, current


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`x @ weight.T + bias`."""
    product = ar.matmul(x, sh.swap(weight, 0, -1))
    return product if bias is None else ar.add(product, bias)


def per_channel(values: Tensor, like: Tensor) -> Tensor:
    """`values` shaped to run along axis 1 of `like`."""
    return sh.reshape(values, [-1, *[1] * (like.rank - 2)])


def convolution(x: Tensor, weight: Tensor, bias: Tensor | None, groups: int, plain: bool) -> Tensor:
    """A convolution whose kernel is 1 wide, or as wide as its input, along each axis.

    `plain` says that it has no padding, and no stride or dilation that matters.
    """
    kernel = list(enumerate(weight.shape[2:], start=2))
    covered = [axis for axis, width in kernel if width != 1]
    if not plain or any(x.shape[axis] != weight.shape[axis] for axis in covered):
        raise UnsupportedError("is a convolution that mixes neighbouring entries")
    kept = [0, *(axis for axis, width in kernel if width == 1)]
    rows = sh.reshape(
        sh.transpose(x, [*kept, 1, *covered]), [*(x.shape[axis] for axis in kept), groups, 1, -1]
    )
    matrices = sh.swap(sh.reshape(weight, [groups, traced(weight.shape[0]) // groups, -1]), 1, 2)
    spatial = [x.shape[axis] if width == 1 else 1 for axis, width in kernel]
    y = sh.reshape(ar.matmul(rows, matrices), [x.shape[0], *spatial, weight.shape[0]])
    return sh.move(y if bias is None else ar.add(y, bias), -1, 1)


def window_pool(kind: str, x: Tensor, kernel: Sequence[Dim], strides: Sequence[Dim], padded: bool) -> Tensor:
    """A pooling whose window is 1 wide, or covers the input, along each of the last axes."""
    axes = []
    for axis, width, stride in zip(range(x.rank - len(kernel), x.rank), kernel, strides, strict=True):
        if width == 1 and (stride == 1 or x.shape[axis] == 1) and not padded:
            continue
        if traced(width) != traced(x.shape[axis]) or padded:
            current().window = traced(width)
            raise UnsupportedError(f"pools windows of {traced(width)} neighbouring entries, so order matters")
        if isinstance(x.shape[axis], Size) and width != x.shape[axis]:
            current().depend_on_size(f"pools a fixed window of {traced(width)} elements")
        axes.append(axis)
    return ar.reduce(kind, x, axes, True) if axes else x


def affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    """`x * weight + bias`; either may be missing."""
    x = x if weight is None else ar.mul(x, weight)
    return x if bias is None else ar.add(x, bias)


def standardize(x: Tensor, axes: Sequence[int], eps: float, centre: bool = True) -> Tensor:
    """`x` with variance 1 along these axes, and mean 0 if `centre`."""
    x = ar.sub(x, ar.reduce("mean", x, axes, True)) if centre else x
    return ar.div(x, ar.power(ar.add(ar.reduce("mean", ar.power(x, 2), axes, True), eps), 0.5))


def channel_affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    """`affine` along axis 1."""
    return affine(x, *(None if one is None else per_channel(one, x) for one in (weight, bias)))


def batch_norm(x: Tensor, weight: Any, bias: Any, mean: Tensor, variance: Tensor, eps: float) -> Tensor:
    """BatchNorm with stored statistics."""
    scale = affine(ar.power(ar.add(variance, eps), -0.5), weight, None)
    return channel_affine(x, scale, affine(ar.mul(ar.mul(mean, scale), -1), None, bias))


def group_norm(x: Tensor, groups: Dim, weight: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    """Standardises each group of channels, over all the later axes too."""
    grouped = sh.reshape(x, [x.shape[0], groups, -1, *x.shape[2:]])
    normal = standardize(grouped, range(2, grouped.rank), eps)
    return channel_affine(sh.reshape(normal, x.shape), weight, bias)


def in_training(x: Tensor, layer: str) -> Tensor:
    """The output of a Dropout or BatchNorm that was left in training mode."""
    current().training.append(f"{layer} node {current().node}")
    return opaque([x], x.shape, x.kind, f"is a {layer} left in training mode", known_shape=True)


def hard_sigmoid(x: Tensor, slope: float, offset: float) -> Tensor:
    """`clip(slope * x + offset, 0, 1)`."""
    return ar.unary("clip", ar.add(ar.mul(x, slope), offset), 0, 1)


def top_k(x: Tensor, k: Dim, axis: int, largest: bool, ordered: bool) -> tuple[Tensor, Tensor]:
    """The `k` largest or smallest values along an axis, and their indices."""
    values = sh.narrow(ar.sort(x, axis, largest)[0], axis, 0, k)
    indices = ar.choice(x, values.shape, (x.axis(axis), bool(largest)) if ordered else None)
    return values if ordered else ar.in_any_order(values, axis), indices


def attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float | None) -> Tensor:
    """Scaled dot-product attention. A boolean mask marks the keys that take part; a float one is added."""
    scale = 1 / math.sqrt(pinned(query.shape[-1])) if scale is None else scale
    scores = ar.mul(ar.matmul(query, sh.swap(key, -1, -2)), scale)
    if mask is not None:
        scores = ar.where(mask, scores, -math.inf) if mask.kind == "bool" else ar.add(scores, mask)
    return ar.matmul(ar.softmax(scores, -1), value)


def scatter_along(
    axis: int, kind: str, base: Tensor, index: Tensor, source: Tensor, include_base: bool = True
) -> Tensor:
    """`arithmetic.scatter` along any axis."""
    base, index, source = (sh.move(one, axis, 0) for one in (base, index, source))
    return sh.move(ar.scatter(kind, base, index, source, include_base), 0, axis)


def gather_elements(x: Tensor, index: Tensor, axis: int) -> Tensor:
    """numpy's `take_along_axis`, which has a shape but no rule."""
    reason = "picks entries by computed indices"
    return opaque([x, index], index.shape, x.kind, reason, known_shape=True, gathers=x.axis(axis))


def einsum(equation: str, operands: Sequence[Tensor]) -> Tensor:
    """numpy's `einsum`, without diagonals."""
    terms, result = _letters(equation, [x.rank for x in operands])
    if any(len(set(term)) < len(term) for term in terms):
        raise UnsupportedError("is an einsum that takes a diagonal")
    x, letters = operands[0], terms[0]
    for position in range(1, len(terms)):
        needed = result + "".join(terms[position + 1 :])
        x, letters = _contract(x, letters, operands[position], terms[position], needed)
    summed = [axis for axis, letter in enumerate(letters) if letter not in result]
    x = ar.reduce("sum", x, summed, False) if summed else x
    remaining = [letter for letter in letters if letter in result]
    return sh.transpose(x, [remaining.index(letter) for letter in result])


def _letters(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    """The operands' and the result's subscripts, with digits in place of an ellipsis."""
    left, arrow, result = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    spans = [rank - len(term) + 3 if "..." in term else 0 for term, rank in zip(terms, ranks, strict=True)]
    digits = "0123456789"[: max(spans)]
    if not arrow:
        result = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    spelled = [
        term.replace("...", digits[len(digits) - span :]) for term, span in zip(terms, spans, strict=True)
    ]
    return spelled, result.replace("...", digits)


def _contract(a: Tensor, left: str, b: Tensor, right: str, needed: str) -> tuple[Tensor, str]:
    inner = [letter for letter in left if letter in right and letter not in needed]
    outer = [letter for letter in dict.fromkeys(left + right) if letter not in inner]
    if any(traced(a.shape[left.index(letter)]) != traced(b.shape[right.index(letter)]) for letter in inner):
        raise UnsupportedError("is an einsum that broadcasts a summed axis")

    def arranged(x: Tensor, letters: str) -> Tensor:
        moved = sh.transpose(x, [letters.index(letter) for letter in outer + inner if letter in letters])
        shape = [x.shape[letters.index(letter)] if letter in letters else 1 for letter in outer]
        return sh.reshape(moved, [*shape, -1])

    product = ar.matmul(sh.unsqueeze(arranged(a, left), [-2]), sh.unsqueeze(arranged(b, right), [-1]))
    return sh.squeeze(product, [-2, -1]), "".join(outer)


def combine(kind: str, operands: Sequence[Tensor]) -> Tensor:
    """A binary operation applied to any number of operands."""
    return fold(lambda a, b: ar.binary(kind, a, b), operands)


def never(x: Tensor) -> Tensor:
    """A test for NaN or infinity. Analysis takes it for false only where it can show that `x` is finite."""
    if x.kind != "float" or (x.is_constant and np.isfinite(numbers(x)).all()):
        return sh.fill(x.shape, False)
    reason = "tests for NaN or infinity in a value that may not be finite"
    if x.is_constant:
        raise UnsupportedError(reason)
    return opaque([x], x.shape, "bool", reason, discontinuous=True, known_shape=True, false_if_finite=True)


def either_branch(first: Tensor, second: Tensor) -> Tensor:
    """The result of a branch on the data."""
    return opaque([first, second], first.shape, first.kind, "branches on the data", discontinuous=True)
