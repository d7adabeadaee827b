"""Finds the sets, and what describes them, among named arrays, whichever container they came from."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from setaudit.arrays import Ints
from setaudit.data.labels import texts_of
from setaudit.data.packing import MASK_ROLES, Parts, flat, padded
from setaudit.data.reading import Reading, listing, natural_key
from setaudit.data.stored import LazyArray, RowBlock, Stored, pop_first

OBJECT_ARRAY = (
    "is an object array, which only pickle can read, and setaudit never unpickles. Save ragged sets as "
    "np.savez(path, values=np.concatenate(sets), offsets=np.cumsum([0, *map(len, sets)])), "
    "and text with .astype(str)."
)
_SET_NAMES = ("points", "values", "token_ids", "data", "pos")
LABEL_NAMES = ("labels", "label", "y")
TARGET_NAMES = ("targets", "target")
_CLASS_NAMES = ("class_names", "classes", "label_names")
_NOT_SETS = (*LABEL_NAMES, *TARGET_NAMES, *MASK_ROLES, "table", "offsets", "ptr", "batch")


def from_array(array: LazyArray, reading: Reading) -> Stored:
    """The sets in one unnamed array: a 2-D array is one set, and a 3-D one is many."""
    if array.dtype.names:
        return _records(array, reading)
    return _sets({None: array}, {}, reading)


def from_arrays(arrays: Mapping[str, LazyArray], reading: Reading) -> Stored:
    """The sets among named arrays, with their labels and whatever else has one entry per set."""
    others = dict(arrays)
    context = {one.name: others.pop(one.name) for one in reading.hint.having("context") if one.name in others}
    stored = _numbered_sets(others, reading) or _sets(
        {name: others.pop(name) for name in _set_names(others, reading)}, others, reading
    )
    return annotated(stored, others, context, reading)


def _numbered_sets(others: dict[str, LazyArray], reading: Reading) -> Stored | None:
    """One set per array, as np.savez(path, *sets) writes them: arr_0, arr_1, ..."""
    names = sorted((name for name in others if name[-1:].isdigit()), key=natural_key)
    stems = {name.rstrip("0123456789") for name in names}
    named = any(name in others for name in (*_SET_NAMES, *(one.name for one in reading.hint.inputs)))
    if named or len(names) < 2 or len(stems) > 1:
        return None
    shapes = {others[name].shape[1:] for name in names}
    if len(shapes) > 1 or not all(others[name].numeric and others[name].ndim == 2 for name in names):
        return None
    arrays, width = [others.pop(name) for name in names], shapes.pop()[0]
    sizes = np.array([len(array) for array in arrays])

    def read(ids: Ints) -> RowBlock:
        return RowBlock.of(np.concatenate([arrays[index].read(0, sizes[index]) for index in ids]), sizes[ids])

    return Stored(count=len(names), read=read, sizes=sizes, width=width, names=names)


def _set_names(arrays: Mapping[str, LazyArray], reading: Reading) -> list[str]:
    inputs = [one.name for one in reading.hint.having("set")]
    if inputs and all(name in arrays for name in inputs):
        return inputs
    for name in _SET_NAMES:
        if name in arrays:
            return [name]
    absent = [name for name in inputs if name not in arrays]
    if len(absent) < len(inputs):
        raise reading.error(f"has no array for the model's input {listing(absent)}. Add it under that name.")
    taken = {*_NOT_SETS, reading.options.label_column, *(one.name for one in reading.hint.inputs)}
    fitting = [name for name, array in arrays.items() if name not in taken and array.numeric]
    for fits in (lambda shape: len(shape) >= 3, lambda shape: len(shape) == 2):
        names = [name for name in fitting if fits(arrays[name].shape)]
        if len(names) > 1:
            names = [name for name in names if reading.hint.dim in arrays[name].shape[-2:]] or names
        if len(names) == 1:
            return names
        if names:
            raise reading.error(f"several arrays could be the sets: {listing(names)}. Name one `points`.")
    if len(arrays) == 1:
        return list(arrays)
    for name, array in arrays.items():
        if array.dtype.hasobject:
            raise reading.error(f"`{name}` {OBJECT_ARRAY}")
    found = listing(f"{name} {array.shape}" for name, array in arrays.items())
    raise reading.error(
        f"has no array of sets (found: {found}). Save `points` [sets, elements, features], "
        "or `values` with `offsets`."
    )


def _sets(parts: Parts, others: dict[str, LazyArray], reading: Reading) -> Stored:
    for name, array in parts.items():
        _check_numeric(array, "the array" if name is None else f"`{name}`", reading)
    name, first = next(iter(parts.items()))
    tokens = name == "token_ids" or (reading.hint.tokens and first.dtype.kind in "iu")
    stored = flat(parts, others, reading) if first.ndim <= 2 else None
    if stored is None:
        scalars = tokens or _scalar_sets(first, name, others, reading)
        if first.ndim == 1 or (first.ndim == 2 and not scalars):
            parts = {name: array.as_one_entry() for name, array in parts.items()}
            masks = [
                name for name in (*MASK_ROLES, *(one.name for one in reading.hint.inputs)) if name in others
            ]
            others.update({name: others[name].as_one_entry() for name in masks if len(others[name]) > 1})
        stored = padded(parts, others, reading)
    table = others.pop("table", None) if tokens else None
    if table is not None and (table.ndim != 2 or not table.numeric):
        raise reading.error(f"`table` has shape {table.shape}. Save it as [tokens, features], in numbers.")
    return replace(stored, tokens=tokens and stored.width == 1, table=None if table is None else table.whole)


def _check_numeric(array: LazyArray, what: str, reading: Reading) -> None:
    if array.dtype.hasobject:
        raise reading.error(f"{what} {OBJECT_ARRAY}")
    if not array.numeric:
        raise reading.error(
            f"{what} holds {array.dtype.name}, not real numbers. Save it as float32 or float64."
        )


def _scalar_sets(
    array: LazyArray, name: str | None, others: Mapping[str, LazyArray], reading: Reading
) -> bool:
    """Whether a 2-D array is [sets, elements], with one feature."""
    if array.ndim != 2 or array.shape[1] == 1:
        return False
    if any(others[mask].shape == array.shape for mask in MASK_ROLES if mask in others):
        return True
    if "lengths" in others and len(others["lengths"]) == len(array) > 1:
        return True
    inputs = reading.hint.having("set")
    if len(inputs) > 1 and all(one.width == 1 for one in inputs) and name == inputs[0].name:
        return True
    if reading.hint.dim == 1 and reading.options.columns is None:
        reading.note(f"The model takes one feature, so each of the {len(array):,} rows was read as a set.")
        return True
    return False


def _records(array: LazyArray, reading: Reading) -> Stored:
    """A structured array, whose fields are the features."""
    names = array.dtype.names or ()
    if array.dtype.hasobject or not all(array.dtype[name].kind in "biuf" for name in names):
        raise reading.error("the array has fields that are not single numbers. Save a plain float array.")
    plain = array.map(lambda values: np.stack([values[name] for name in names], axis=-1, dtype=np.float64))
    stored = _sets({"points": plain}, {}, reading)
    return replace(stored, read=lambda ids: replace(stored.read(ids), columns=names))


def annotated(
    stored: Stored, others: dict[str, LazyArray], context: dict[str, LazyArray], reading: Reading
) -> Stored:
    """The sets with what the file's other arrays, and those of the model's context inputs, say of them."""
    names = pop_first(others, _CLASS_NAMES)
    per_set = _per_set(others, stored.count, reading)
    per_set.update({name: _one_each(array, name, stored.count, reading) for name, array in context.items()})
    class_names = None if names is None else tuple(texts_of(names.whole).ravel().tolist())
    return replace(stored, per_set=per_set, class_names=class_names)


def _per_set(others: dict[str, LazyArray], count: int, reading: Reading) -> dict[str, LazyArray]:
    column = reading.options.label_column
    if column is not None and column not in others and reading.options.labels is None:
        raise reading.error(f"has no array `{column}` for --label-column. It has: {listing(others)}.")
    known = {
        "labels": pop_first(others, (column, *LABEL_NAMES)),
        "targets": pop_first(others, TARGET_NAMES),
        "split": others.pop("split", None),
    }
    per_set = {}
    for name, array in others.items():
        if array.dtype.hasobject:
            reading.note(f"`{name}` was not read: it is an object array, which needs pickle.")
        elif array.shape == (count,) and not name.endswith("_names"):
            per_set[name] = _with_names(array, others.get(f"{name}_names"))
    for name, entries in known.items():
        if entries is not None:
            entries = _one_each(entries, name, count, reading, shared=False)
            per_set[name] = _with_names(entries, others.get("split_names")) if name == "split" else entries
    return per_set


def _one_each(array: LazyArray, name: str, count: int, reading: Reading, shared: bool = True) -> LazyArray:
    """The array with one entry per set. With `shared`, a single entry stands for every set."""
    if len(array) == count:
        return array
    if shared and count == 1:
        return array.as_one_entry()
    if shared and len(array) == 1:
        return LazyArray.of(np.broadcast_to(array.whole, (count, *array.shape[1:])))
    if array.shape == (1, count):
        return LazyArray.of(array.whole[0])
    raise reading.error(f"`{name}` has {len(array):,} entries for {count:,} sets. Save one entry per set.")


def _with_names(codes: LazyArray, names: LazyArray | None) -> LazyArray:
    """Integer codes replaced by the names that they index."""
    if names is None or names.ndim != 1 or names.dtype.hasobject or codes.dtype.kind not in "iu":
        return codes
    if np.any((codes.whole < 0) | (codes.whole >= len(names))):
        return codes
    return LazyArray.of(texts_of(names.whole)[codes.whole])
