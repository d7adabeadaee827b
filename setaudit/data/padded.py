"""Sets stored as one padded array, or spread over several, with a mask or lengths."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from setaudit.arrays import Bools, Ints
from setaudit.data.axes import channels_first
from setaudit.data.lazy import LazyArray
from setaudit.data.reading import Reading
from setaudit.data.stored import Block, Stored

MASK_ROLES = {
    "mask": "mask",
    "masks": "mask",
    "attention_mask": "mask",
    "padding_mask": "padding",
    "key_padding_mask": "padding",
    "lengths": "lengths",
    "length": "lengths",
}

Parts = Mapping[str | None, LazyArray]
"""The arrays that hold the features, by name."""


def padded(parts: Parts, others: dict[str, LazyArray], reading: Reading) -> Stored:
    """The sets whose features are `parts`, side by side. A mask found in `others` is removed from it."""
    arrays = [_elements_first(array, name, reading) for name, array in parts.items()]
    count, size = arrays[0].shape[:2]
    if any(array.shape[:2] != (count, size) for array in arrays):
        shapes = ", ".join(f"`{name}` {array.shape}" for name, array in parts.items())
        raise reading.error(f"{shapes} do not hold the same sets and elements. Save them padded alike.")
    named = any(one.name in parts for one in reading.hint.having("set"))
    real = _real_rows(others, (count, size), named, reading)
    width = sum(array.shape[2] for array in arrays)

    def read(ids: Ints) -> Block:
        rows = np.concatenate([array.take(ids) for array in arrays], axis=2)
        block = Block.of(rows.reshape(len(ids) * size, width), np.full(len(ids), size))
        return block if real is None else block.keep(real(ids).ravel())

    sizes = np.broadcast_to(np.int64(size), count)
    return Stored(count=count, read=read, sizes=sizes, width=width, unpadded=real is not None)


def whole_numbers(values: NDArray[Any], what: str, reading: Reading) -> Ints:
    if values.dtype.kind not in "biuf" or not np.all(
        (np.abs(values) < 2.0**62) & (values == np.floor(values))
    ):
        raise reading.error(f"{what} must hold whole numbers. Save it as an integer array.")
    return values.astype(np.int64)


def _elements_first(array: LazyArray, name: str | None, reading: Reading) -> LazyArray:
    """The array as [sets, elements, features]."""
    if array.ndim == 4 and 1 in array.shape[1:]:
        axis = 1 + array.shape[1:].index(1)
        array = array.map(lambda values: values.squeeze(axis))
    if array.ndim == 2:
        return array.map(lambda values: values[:, :, None])
    if array.ndim != 3:
        raise reading.error(
            f"an array of shape {array.shape} is not a collection of sets. "
            "Reshape it to [sets, elements, features], or [elements, features] for one set."
        )
    if channels_first(array.shape, name, reading):
        return array.map(lambda values: values.swapaxes(1, 2))
    return array


def _real_rows(
    others: dict[str, LazyArray], shape: tuple[int, int], named: bool, reading: Reading
) -> Callable[[Ints], Bools] | None:
    """A function that says which rows of the given sets are real, if the file declares any padding."""
    hint = reading.hint
    inputs = {one.name: one.role for one in hint.having("mask", "padding", "lengths")}
    roles = {**MASK_ROLES, **inputs} if named else {**inputs, **MASK_ROLES}
    found = [name for name in {**inputs, **roles} if name in others]
    if not found:
        return None
    name, array = found[0], others.pop(found[0])
    if named and hint.size == shape[1] and not inputs and hint.pad_value is None:
        reading.note(
            f"`{name}` was not applied: the model takes exactly {hint.size} rows and has no mask, "
            "so every stored row is an element to it."
        )
        return None
    if roles[name] == "lengths":
        return _from_lengths(array, name, shape, reading)
    if roles[name] == "padding" and name == "mask":
        reading.note("`mask` was read as the model's input of that name: 1 marks padding.")
    return _from_mask(array, name, roles[name] == "mask", shape, reading)


def _from_lengths(
    array: LazyArray, name: str, shape: tuple[int, int], reading: Reading
) -> Callable[[Ints], Bools]:
    count, size = shape
    if array.shape not in ((count,), (count, 1)):
        raise reading.error(
            f"`{name}` has shape {array.shape}. Save one length for each of the {count:,} sets."
        )
    lengths = whole_numbers(array.whole, f"`{name}`", reading).ravel()
    wrong = np.flatnonzero((lengths < 0) | (lengths > size))
    if len(wrong):
        raise reading.error(
            f"`{name}` gives set {wrong[0]} {lengths[wrong[0]]} elements, and {size} rows are stored. "
            f"Lengths must lie between 1 and {size}."
        )
    return lambda ids: np.arange(size) < lengths[ids, None]


def _from_mask(
    array: LazyArray, name: str, marks_real: bool, shape: tuple[int, int], reading: Reading
) -> Callable[[Ints], Bools]:
    count, size = shape
    if len(array) != count or [n for n in array.shape[1:] if n != 1] != [n for n in (size,) if n != 1]:
        raise reading.error(
            f"`{name}` has shape {array.shape}. Save it as {shape}: one value per row. "
            "If the sets hold their features first, pass --channels first."
        )

    def real(ids: Ints) -> Bools:
        mask = array.take(ids).reshape(len(ids), size)
        if not array.numeric or not np.all((mask == 0) | (mask == 1)):
            meaning = "real rows" if marks_real else "padding"
            raise reading.error(
                f"`{name}` holds values other than 0 and 1. Save it with 1 for {meaning}. "
                "If it is a model input of weights, give it the role set with --input."
            )
        return (mask == 1) == marks_real

    return real
