"""Sets stored as flat rows, with offsets, lengths or a batch vector."""

from __future__ import annotations

import numpy as np

from setaudit.arrays import Ints
from setaudit.data.lazy import LazyArray, pop_first
from setaudit.data.padded import Parts, whole_numbers
from setaudit.data.reading import Reading, listing
from setaudit.data.stored import Stored, offsets_of, ragged


def flat(parts: Parts, others: dict[str, LazyArray], reading: Reading) -> Stored | None:
    """Sets given as flat rows with offsets, lengths or a batch vector, if they are."""
    total = len(next(iter(parts.values())))
    if any(len(array) != total or array.ndim > 2 for array in parts.values()):
        raise reading.error(
            f"{listing(parts)} differ in their number of rows. Save one row per element in each."
        )
    offsets = _offsets(others, total, reading)
    batch_names = (*(one.name for one in reading.hint.having("batch")), "batch", "set_id")
    batch = pop_first(others, (reading.options.set_column, *batch_names))
    if offsets is None and batch is None:
        return None
    values = next(iter(parts.values()))
    if len(parts) > 1:
        values = LazyArray.of(np.column_stack([array.whole for array in parts.values()]))
    if offsets is None:
        assert batch is not None
        owners = whole_numbers(batch.whole, "the batch vector", reading).ravel()
        if len(owners) != total:
            raise reading.error(
                f"the batch vector has {len(owners):,} entries. Save one per row ({total:,})."
            )
        offsets = offsets_of(np.unique(owners, return_counts=True)[1])
        if np.any(np.diff(owners) < 0):
            values = LazyArray.of(values.whole[np.argsort(owners, kind="stable")])
    return ragged(values, offsets, unpadded=True)


def _offsets(others: dict[str, LazyArray], total: int, reading: Reading) -> Ints | None:
    array = pop_first(others, ("offsets", "ptr"))
    if array is None:
        return _from_lengths(others, total, reading) if "lengths" in others else None
    offsets = whole_numbers(array.whole, "`offsets`", reading).ravel()
    if len(offsets) == 0 or offsets[0] != 0 or offsets[-1] != total or np.any(np.diff(offsets) < 0):
        raise reading.error(
            f"`offsets` must rise from 0 to the number of rows ({total:,}), with one entry more than there "
            "are sets. Save np.cumsum([0, *sizes])."
        )
    return offsets


def _from_lengths(others: dict[str, LazyArray], total: int, reading: Reading) -> Ints | None:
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
