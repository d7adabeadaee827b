"""The arrays that hold one entry per set: labels, targets, splits, context inputs and columns."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from setaudit.data.labels import texts_of
from setaudit.data.lazy import LazyArray, pop_first
from setaudit.data.reading import Reading, listing
from setaudit.data.stored import Stored

LABEL_NAMES = ("labels", "label", "y")
TARGET_NAMES = ("targets", "target")
_CLASS_NAMES = ("class_names", "classes", "label_names")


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
