"""Primitives that move values without changing them. Each folds when its inputs are constants."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from setaudit.model.graph import size as sizes
from setaudit.model.graph.size import Dim, Size, pinned, traced
from setaudit.model.graph.tensor import Kind, Shape, Tensor, constant, numbers
from setaudit.model.graph.trace import UnsupportedError, current

_LARGEST_FOLDED_EXPANSION = 1 << 16
_END = 2**31 - 1
"""Exporters spell "to the end" as this or more."""


def volume(shape: Sequence[Dim]) -> Dim:
    """The number of entries."""
    return math.prod(shape)


def broadcast_shapes(*shapes: Sequence[Dim]) -> Shape:
    """The common shape. A length that depends on the set size wins over an equal number."""
    rank = max(map(len, shapes))
    result: list[Dim] = []
    for column in zip(*[(1,) * (rank - len(shape)) + tuple(shape) for shape in shapes], strict=True):
        lengths = [dim for dim in column if dim != 1] or [1]
        if len({traced(dim) for dim in lengths}) > 1:
            raise UnsupportedError("has inputs whose shapes do not fit together")
        result.append(max(lengths, key=sizes.degree))
    return tuple(result)


def reshape(x: Tensor, shape: Sequence[Dim]) -> Tensor:
    """numpy's `reshape`. A shape that fits only at the traced size is recorded as baked."""
    shape = list(shape)
    if -1 in shape:
        known = volume([dim for dim in shape if dim != -1])
        rest = sizes.exact_quotient(volume(x.shape), known)
        shape[shape.index(-1)] = traced(volume(x.shape)) // traced(known) if rest is None else rest
    if traced(volume(shape)) != traced(volume(x.shape)):
        raise UnsupportedError("reshapes to a shape that does not fit")
    if volume(shape) != volume(x.shape):
        current().bake_size()
    if x.is_constant:
        return constant(x.value.reshape([pinned(dim) for dim in shape]), x.kind)
    return x if tuple(shape) == x.shape else Tensor("reshape", (x,), tuple(shape), x.kind)


def unsqueeze(x: Tensor, axes: Sequence[int]) -> Tensor:
    """`x` with axes of length 1 at these places of the result."""
    shape = list(x.shape)
    for axis in sorted(axis % (x.rank + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return reshape(x, shape)


def squeeze(x: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    """`x` without those of these axes (default: all) that have length 1."""
    chosen = range(x.rank) if axes is None else [x.axis(axis) for axis in axes]
    if any(isinstance(x.shape[axis], Size) for axis in chosen if x.rank):
        current().least_size = max(current().least_size, 2)  # a set of one would lose its axis
    return reshape(x, [dim for axis, dim in enumerate(x.shape) if dim != 1 or axis not in chosen])


def transpose(x: Tensor, order: Sequence[int]) -> Tensor:
    """`x` with its axes in this order."""
    order = [x.axis(axis) for axis in order]
    if order == list(range(x.rank)):
        return x
    if x.is_constant:
        return constant(x.value.transpose(order), x.kind)
    return Tensor("transpose", (x,), tuple(x.shape[axis] for axis in order), x.kind, {"order": order})


def swap(x: Tensor, first: int, second: int) -> Tensor:
    """`x` with two axes exchanged."""
    order = list(range(x.rank))
    order[first], order[second] = order[second], order[first]
    return transpose(x, order)


def move(x: Tensor, source: int, destination: int) -> Tensor:
    """numpy's `moveaxis`."""
    order = [axis for axis in range(x.rank) if axis != x.axis(source)]
    order.insert(x.axis(destination), x.axis(source))
    return transpose(x, order)


def expand(x: Tensor, shape: Sequence[Dim]) -> Tensor:
    """`x` broadcast against a shape."""
    shape = broadcast_shapes(x.shape, shape)
    count = volume(shape)
    if x.is_constant and isinstance(count, int) and count <= _LARGEST_FOLDED_EXPANSION:
        return constant(np.broadcast_to(x.value, [traced(dim) for dim in shape]), x.kind)
    return Tensor("expand", (x,), shape, x.kind)


def fill(shape: Sequence[Dim], value: Any, kind: Kind | None = None) -> Tensor:
    """A tensor that holds one value throughout."""
    return expand(constant(value, kind), shape)


def tile(x: Tensor, repeats: Sequence[Dim]) -> Tensor:
    """numpy's `tile`."""
    shape = (1,) * (len(repeats) - x.rank) + x.shape
    pairs = list(zip([1] * (len(shape) - len(repeats)) + list(repeats), shape, strict=True))
    spaced = reshape(x, [length for _, dim in pairs for length in (1, dim)])
    repeated = expand(spaced, [length for pair in pairs for length in pair])
    return reshape(repeated, [repeat * dim for repeat, dim in pairs])


def narrow(x: Tensor, axis: int, start: Dim | None, stop: Dim | None, step: int = 1) -> Tensor:
    """`x[start:stop:step]` along `axis`."""
    axis = x.axis(axis)
    length = x.shape[axis]
    if step != 1:
        limits = [None if limit is None else pinned(limit) for limit in (start, stop)]
        return take(x, constant(np.arange(pinned(length))[limits[0] : limits[1] : step]), axis)
    if isinstance(start, int) and 0 < start < traced(length) and stop == start + 1:
        stop = sizes.minimum(start + 1, length)  # one entry, even if it is the last at the traced size
    else:
        start, stop = _limit(start or 0, length), _limit(_END if stop is None else stop, length)
    if start == 0 and stop == length:
        return x
    if x.is_constant:
        return take(x, constant(np.arange(pinned(start), pinned(stop))), axis)
    shape = (*x.shape[:axis], stop - sizes.minimum(start, stop), *x.shape[axis + 1 :])
    return Tensor("narrow", (x,), shape, x.kind, {"axis": axis, "start": start, "stop": stop})


def _limit(limit: Dim, length: Dim) -> Dim:
    if limit == length or traced(limit) >= _END:
        return length
    if traced(limit) <= -_END:
        return 0
    if isinstance(length, Size) and limit == traced(length):
        current().bake_size()
        return length
    if traced(sizes.minimum(limit, 0)) < 0:
        return length - sizes.minimum(-limit, length)
    return sizes.minimum(limit, length)


def split(x: Tensor, axis: int, lengths: Sequence[Dim]) -> list[Tensor]:
    """Consecutive parts of these lengths."""
    parts: list[Tensor] = []
    start: Dim = 0
    for length in lengths:
        parts.append(narrow(x, axis, start, start + length))
        start += length
    return parts


def split_evenly(x: Tensor, axis: int, length: Dim) -> list[Tensor]:
    """Parts of this length; the last may be shorter."""
    total = x.shape[axis]
    count = sizes.exact_quotient(total, length)
    return split(
        x, axis, [length] * (count if isinstance(count, int) else -(-pinned(total) // pinned(length)))
    )


def take(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    """numpy's `take`."""
    axis = x.axis(axis)
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    if not indices.is_constant:
        return Tensor("lookup", (x, indices), shape, x.kind, {"axis": axis})
    if x.is_constant:
        return constant(np.take(x.value, numbers(indices), axis), x.kind)
    flat = numbers(indices).reshape(-1)
    taken = (*x.shape[:axis], len(flat), *x.shape[axis + 1 :])
    return reshape(Tensor("take", (x,), taken, x.kind, {"axis": axis, "indices": flat}), shape)


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    """numpy's `concatenate`. Empty parts are left out."""
    parts = [part for part in parts if 0 not in part.shape] or parts[:1]
    first = parts[0]
    if len(parts) == 1:
        return first
    axis = first.axis(axis)
    kind: Kind = "float" if any(part.kind == "float" for part in parts) else first.kind
    if all(part.is_constant for part in parts):
        return constant(np.concatenate([part.value for part in parts], axis), kind)
    shape = list(broadcast_shapes(*[(*p.shape[:axis], 1, *p.shape[axis + 1 :]) for p in parts]))
    shape[axis] = sum(part.shape[axis] for part in parts)
    return Tensor("concat", tuple(parts), tuple(shape), kind, {"axis": axis})


def stack(parts: Sequence[Tensor], axis: int) -> Tensor:
    """numpy's `stack`."""
    return concat([unsqueeze(part, [axis]) for part in parts], axis)


def pad(x: Tensor, axis: int, before: int, after: int, value: Any) -> Tensor:
    """Adds entries at the ends of an axis; a negative count removes them."""

    def border(length: int) -> Tensor:
        return fill([*x.shape[:axis], max(length, 0), *x.shape[axis + 1 :]], value, x.kind)

    padded = concat([border(before), x, border(after)], axis)
    return narrow(padded, axis, max(-before, 0), after if after < 0 else None)


def arange(start: Any, stop: Any, step: Any) -> Tensor:
    """numpy's `arange`, whose limits may depend on the set size."""
    if not any(isinstance(limit, Size) for limit in (start, stop, step)):
        return constant(np.arange(start, stop, step))
    if not all(isinstance(limit, Size) or limit % 1 == 0 for limit in (start, stop, step)):
        raise UnsupportedError("counts in fractions up to the set size, which has no rule")
    if start == 0 and step == 1:
        return Tensor("positions", (), (stop,), "int")
    count = sizes.exact_quotient(stop - start, step)
    if not isinstance(count, int):
        return constant(np.arange(pinned(start), pinned(stop), pinned(step)))
    return constant(np.array([start + index * step for index in range(count)], dtype=object))
