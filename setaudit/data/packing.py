"""How sets are packed into arrays: padded, with a mask or lengths, or as flat rows with offsets."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from setaudit.arrays import Bools, Ints
from setaudit.data.hint import NamedInput
from setaudit.data.labels import texts_of
from setaudit.data.reading import Reading, listing
from setaudit.data.stored import LazyArray, RowBlock, Stored, offsets_of, pop_first, ragged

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
_LIKELY_CHANNELS = (2, 3)
_POSSIBLE_CHANNELS = (2, 3, 4, 6, 9)
_UNLIKELY_WIDTH = 64
_SCANNED_SETS = 256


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

    def read(ids: Ints) -> RowBlock:
        rows = np.concatenate([array.take(ids) for array in arrays], axis=2)
        block = RowBlock.of(rows.reshape(len(ids) * size, width), np.full(len(ids), size))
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
    found = [name for name in {**inputs, **roles} if name in others and name != reading.options.label_column]
    if not found:
        return None
    name, array = found[0], others.pop(found[0])
    if name not in inputs and roles[name] != "lengths" and _holds_classes(array):
        reading.note(f"`{name}` holds classes and not 0 and 1, so it was not used to remove padding.")
        return None
    for other in found[1:]:
        reading.note(f"`{name}` marks the padding, and `{other}` was not used for that.")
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


def _holds_classes(mask: LazyArray) -> bool:
    """Whether a mask annotates the elements, as ScanObjectNN's does, with -1 for the background."""
    values: set[float] = set()
    for start in range(0, len(mask) if mask.numeric else 0, _SCANNED_SETS):
        values |= set(np.unique(mask.read(start, min(start + _SCANNED_SETS, len(mask)))).tolist())
        if values <= {0, 1} or not all(value >= -1 and value % 1 == 0 for value in values):
            return False
        if len(values) > 2 or (min(values) == -1 and max(values) > 1):
            return True
    return False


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
            f"Lengths must lie between 0 and {size}."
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


def flat(parts: Parts, others: dict[str, LazyArray], reading: Reading) -> Stored | None:
    """Sets given as flat rows with offsets, lengths or a batch vector, if they are."""
    values = next(iter(parts.values()))
    total, names, interleaved = len(values), None, False
    if any(
        len(array) != total or not np.array_equal(np.asarray(array.offsets), np.asarray(values.offsets))
        for array in parts.values()
    ):
        raise reading.error(
            f"{listing(parts)} differ in their number of rows. Save one row per element in each."
        )
    offsets = _offsets(others, total, reading) if values.offsets is None else values.offsets
    dim = reading.hint.dim or 1
    unshaped = values.offsets is not None and values.ndim == len(parts) == 1 and not reading.columns
    if unshaped and dim > 1 and offsets is not None and not np.any(offsets % dim):
        reading.note(
            f"Each set is one list of numbers, which was read as elements of {dim}, one after another."
        )
        return ragged(values.in_rows(dim), offsets // dim, unpadded=True)
    batch_names = (*(one.name for one in reading.hint.having("batch")), "batch", "set_id")
    column = reading.options.set_column
    named = column if column in others and len(others[column]) == total else None
    batch = pop_first(others, (named, *batch_names)) if offsets is None or "batch" in others else None
    if offsets is None and batch is None:
        offsets = _boundaries(others, total, reading)
        if offsets is None:
            return None
    if len(parts) > 1:
        width = sum(array.shape[1] if array.ndim > 1 else 1 for array in parts.values())
        values = LazyArray(
            (total, width),
            np.dtype(np.float64),
            lambda *span: np.column_stack([array.read(*span) for array in parts.values()]),
            all(array.sliceable for array in parts.values()),
        )
    if offsets is None:
        assert batch is not None
        owners: Any = batch.whole.ravel()
        owners = whole_numbers(owners, "the batch vector", reading) if batch.numeric else texts_of(owners)
        if len(owners) != total:
            raise reading.error(
                f"the batch vector has {len(owners):,} entries. Save one per row ({total:,})."
            )
        keys, sizes = np.unique(owners, return_counts=True)
        offsets, names = offsets_of(sizes), None if batch.numeric else keys.tolist()
        if interleaved := bool(np.any(owners[1:] < owners[:-1])):
            order = np.argsort(owners, kind="stable")
            values = LazyArray.of(values.whole[order])
            for name, array in others.items():
                if len(array) == total > len(keys) and name != "table" and not array.dtype.hasobject:
                    others[name] = replace(array, read=partial(_reordered, array, order), sliceable=False)
    return ragged(values, offsets, unpadded=True, names=names, interleaved=interleaved)


def _reordered(array: LazyArray, order: Ints, start: int, stop: int) -> NDArray[Any]:
    return np.asarray(array.whole[order[start:stop]])


def _boundaries(others: dict[str, LazyArray], total: int, reading: Reading) -> Ints | None:
    """The offsets given by an array of another name, whose whole numbers divide the rows exactly."""
    found = {}
    for name, array in others.items():
        if array.dtype.kind in "iu" and array.ndim == 1 and 1 < len(array) != total and "label" not in name:
            numbers = array.whole.astype(np.int64)
            if numbers[-1] == total and numbers[0] >= 0 and np.all(np.diff(numbers) >= 0):
                found[name] = "ends", numbers if numbers[0] == 0 else np.r_[0, numbers]
            elif numbers.sum() == total and numbers.min() >= 0:
                found[name] = "sizes", offsets_of(numbers)
    if not found:
        return None
    column = reading.options.set_column
    if column not in found and len({tuple(offsets) for _, offsets in found.values()}) > 1:
        raise reading.error(f"{listing(found)} divide the rows differently. Choose one with --set-column.")
    name = column if column is not None and column in found else next(iter(found))
    reading.note(f"`{name}` was read as the {found[name][0]} of the sets, since it divides the rows exactly.")
    del others[name]
    return found[name][1]


def _offsets(others: dict[str, LazyArray], total: int, reading: Reading) -> Ints | None:
    array = pop_first(others, ("offsets", "ptr"))
    if array is None:
        return _summed_lengths(others, total, reading) if "lengths" in others else None
    offsets = whole_numbers(array.whole, "`offsets`", reading).ravel()
    if len(offsets) == 0 or offsets[0] != 0 or offsets[-1] != total or np.any(np.diff(offsets) < 0):
        raise reading.error(
            f"`offsets` must rise from 0 to the number of rows ({total:,}), with one entry more than there "
            "are sets. Save np.cumsum([0, *sizes])."
        )
    return offsets


def _summed_lengths(others: dict[str, LazyArray], total: int, reading: Reading) -> Ints | None:
    """None if the lengths are those of a padded array: one per row of it, or one for its only set."""
    lengths = whole_numbers(others["lengths"].whole, "`lengths`", reading).ravel()
    scalars = reading.hint.tokens or reading.hint.dim == 1
    if len(lengths) == 1 or (len(lengths) == total and (scalars or lengths.sum() != total)):
        return None
    if lengths.sum() != total or np.any(lengths < 0):
        raise reading.error(
            f"`lengths` adds up to {lengths.sum():,}, and there are {total:,} rows. Correct it."
        )
    del others["lengths"]
    return offsets_of(lengths)


def channels_first(shape: tuple[int, ...], name: str | None, reading: Reading) -> bool:
    """Whether the last two axes are (features, elements). `name` is the array's, if it has one."""
    if reading.options.channels is not None:
        return reading.options.channels == "first"
    before, last = shape[-2:]
    inputs = reading.hint.having("set")
    named = next((one for one in inputs if one.name == name), None)
    spread = len(inputs) > 1 and reading.hint.dim not in (before, last)
    width = named.width if named and spread else reading.hint.dim
    if width is None or (reading.options.columns is not None and width not in (before, last)):
        return _without_model(shape, name, reading)
    if before == last == width and width > 1:
        return _square(shape, name, named, reading)
    if before == width and last != width and (reading.options.columns is None or last >= _UNLIKELY_WIDTH):
        if not (named and named.channels_first):
            reading.note(f"Read as channels first: the model takes {width} features per element.")
        return True
    return False


def _square(shape: tuple[int, ...], name: str | None, named: NamedInput | None, reading: Reading) -> bool:
    """Both readings fit the model, so only the array's name can tell them apart."""
    if not any(one.channels_first for one in reading.hint.having("set")):
        return False
    if named is not None and name != "points":
        return named.channels_first
    if named is None and name == "points":
        return False
    raise _ask(shape, reading)


def _without_model(shape: tuple[int, ...], name: str | None, reading: Reading) -> bool:
    before, last = shape[-2:]
    if before in _POSSIBLE_CHANNELS and last >= _UNLIKELY_WIDTH:
        likely = before in _LIKELY_CHANNELS and name != "points"
        if shape[0] > 1 and (likely or reading.options.columns is not None):
            raise _ask(shape, reading)
        reading.note(
            f"Read as {before} elements with {last:,} features. If it is the reverse, pass --channels first."
        )
    return False


def _ask(shape: tuple[int, ...], reading: Reading) -> Exception:
    return reading.error(
        f"an array of shape {shape} could hold the features on either of its last two axes. "
        "Pass --channels last for [elements, features], or --channels first for [features, elements]."
    )
