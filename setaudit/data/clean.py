"""Turns stored rows into elements: drops padding, checks what is left, subsamples and normalises."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from setaudit.arrays import Bools, Floats, Ints
from setaudit.data.columns import choose_columns
from setaudit.data.reading import Reading
from setaudit.data.stored import RowBlock, SetSource, Stored, offsets_of

MAX_MAGNITUDE = 1e150
"""Beyond this, squared distances overflow float64."""


def clean(block: RowBlock, stored: Stored, ids: Ints, source: SetSource, reading: Reading) -> RowBlock:
    """The elements of the sets `ids` of `source`, read from its part `stored`. Token ids stay one column."""
    with np.errstate(all="ignore"):
        block = replace(block, rows=block.rows.astype(np.float64))
    if len(block.rows) == 0:
        return block
    if block.rows.shape[1] == 0:
        raise reading.error("its elements have no features. Save each set as [elements, features].")
    block = _without_declared_padding(block, reading)
    if stored.long:
        blank = np.isnan(block.rows).all(axis=1)
        block = block.keep(~(blank & np.repeat(block.sizes == 1, block.sizes)))
    if not stored.tokens:
        block = choose_columns(block, reading)
    if reading.hint.pad_value is not None:
        block = _without_masked_rows(block, reading.hint.pad_value, stored, reading)
    elif reading.options.pad_value is None and not stored.unpadded:
        _note_likely_padding(block, reading)
    if stored.tokens:
        _check_tokens(block, stored.table, ids, source, reading)
    else:
        _check_finite(block, ids, source, reading)
    if reading.options.points is not None:
        block = _subsample(block, ids, reading.options.points, reading)
    return block


def normalized(rows: Floats, offsets: Ints, how: str) -> Floats:
    """Each set centred on its mean, and scaled by one factor, so that it keeps its shape."""
    offsets = np.unique(offsets)
    sizes, starts = np.diff(offsets), offsets[:-1]
    # Measuring from a member keeps far-off coordinates precise, and makes a repeated point exactly zero.
    centred = rows - np.repeat(rows[starts], sizes, axis=0)
    centred -= np.repeat(np.add.reduceat(centred, starts) / sizes[:, None], sizes, axis=0)
    squares = np.einsum("ij,ij->i", centred, centred)
    if how == "unit-ball":
        scale = np.sqrt(np.maximum.reduceat(squares, starts))
    elif how == "standard":
        scale = np.sqrt(np.add.reduceat(squares, starts) / (sizes * rows.shape[1]))
    else:
        return centred
    return centred / np.repeat(np.where(scale > 0, scale, 1.0), sizes)[:, None]


def _without_declared_padding(block: RowBlock, reading: Reading) -> RowBlock:
    value = reading.options.pad_value
    if value is None:
        return block
    padding = _holds_only(block.rows if block.usual is None else block.rows[:, block.usual], value)
    reading.tally(f"Rows of {value:g} dropped as padding", padding.sum())
    return block.keep(~padding)


def _without_masked_rows(block: RowBlock, value: float, stored: Stored, reading: Reading) -> RowBlock:
    if stored.table is not None and not reading.hint.tokens:
        padding = np.isin(block.rows[:, 0], np.flatnonzero(_holds_only(stored.table, value)))
    else:
        padding = _holds_only(block.rows, value)
    reading.tally(f"Rows of {value:g} dropped, since the model masks them as padding", padding.sum())
    return block.keep(~padding)


def _holds_only(rows: Floats, value: float) -> Bools:
    if np.isnan(value):
        return np.asarray(np.isnan(rows).all(axis=1))
    # A value such as -999.9 was rounded when the array was saved in a shorter type.
    with np.errstate(over="ignore"):
        forms = [value, float(np.float32(value)), float(np.float16(value))]
    close = [form for form in forms if np.isclose(form, value, rtol=1e-3, atol=0)]
    return np.asarray(np.isin(rows, close).all(axis=1))


def _note_likely_padding(block: RowBlock, reading: Reading) -> None:
    """Warn of sets that end in a repeated row, as padded ones do."""
    ends = offsets_of(block.sizes)[1:][block.sizes >= 3]
    last = block.rows[ends - 1]
    twice = (last == block.rows[ends - 2]).all(axis=1)
    flat = (last == last[:, :1]).all(axis=1) & ((last.shape[1] > 1) | (last[:, 0] <= 0))
    if reading.hint.size is not None and not reading.hint.having("mask", "padding", "lengths"):
        advice = "These rows count as elements, as they do for the model, which has no mask."
    else:
        advice = "These rows count as elements; if they are padding, pass --pad-value {:g} or save a mask."
    for value, count in zip(*np.unique(last[twice & flat, 0], return_counts=True), strict=True):
        if value in (0, -1) or abs(value) >= 99 or count > 1:
            reading.tally(f"Sets that end in rows of {value:g}, like padding", count, advice.format(value))
    thrice = twice & ~flat & (last == block.rows[ends - 3]).all(axis=1) & (last.shape[1] > 1)
    reading.tally(
        "Sets that end in copies of one row, like padding",
        thrice.sum(),
        "The copies count as elements; if they are padding, save a mask or lengths.",
    )


def _place(block: RowBlock, row: int, ids: Ints, source: SetSource) -> str:
    index, number = int(ids[block.owners[row]]), int(block.numbers[row])
    line = "" if source.locate is None else f" ({source.locate(index, number)})"
    return f"{source.describe(index)}, row {number}{line}"


def _check_finite(block: RowBlock, ids: Ints, source: SetSource, reading: Reading) -> None:
    usable = np.abs(block.rows) <= MAX_MAGNITUDE
    if usable.all():
        return
    row, column = (int(index) for index in np.unravel_index(np.argmin(usable), usable.shape))
    value = block.rows[row, column]
    remedy = "Remove or fill that row."
    if np.isnan(value):
        what = "NaN or missing"
    elif np.isinf(value):
        what = "infinite"
    else:
        what = f"{value:.3g}, too large for distances in float64 (the limit is {MAX_MAGNITUDE:g})"
    if not np.isfinite(value) and _holds_only(block.rows[row : row + 1], value)[0]:
        remedy = f"If such rows are padding, pass --pad-value={value:g}; otherwise remove or fill them."
    name = block.columns[column] if block.columns else column
    raise reading.error(f"{_place(block, row, ids, source)}, column {name} is {what}. {remedy}")


def _check_tokens(
    block: RowBlock, table: Floats | None, ids: Ints, source: SetSource, reading: Reading
) -> None:
    tokens = block.rows[:, 0]
    limit = 2**53 if table is None else len(table)
    valid = (tokens >= 0) & (tokens < limit) & (tokens == np.floor(tokens))
    if not valid.all():
        row = int(np.argmin(valid))
        allowed = "from 0" if table is None else f"from 0 to {limit - 1}, the rows of `table`"
        raise reading.error(
            f"{_place(block, row, ids, source)} has the token id {tokens[row]:g}. Ids are whole numbers "
            f"{allowed}; if this one is padding, pass it as --pad-value."
        )


def drawn(size: int, points: int, index: int, reading: Reading) -> Ints:
    """The rows that --points keeps of one set, which depend only on the seed, its size and its index."""
    return np.sort(
        np.random.default_rng([reading.options.seed, int(index)]).choice(size, points, replace=False)
    )


def _subsample(block: RowBlock, ids: Ints, points: int, reading: Reading) -> RowBlock:
    """At most `points` rows of each set, drawn alike whichever other sets are selected."""
    kept = np.repeat(block.sizes <= points, block.sizes)
    offsets = offsets_of(block.sizes)
    for position in np.flatnonzero(block.sizes > points):
        kept[offsets[position] + drawn(block.sizes[position], points, ids[position], reading)] = True
    small = int(np.count_nonzero((block.sizes < points) & (block.sizes > 0)))
    reading.tally(f"Sets kept whole, having fewer than {points:,} elements", small)
    return block.keep(kept)
