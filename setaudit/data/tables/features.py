"""Turns a table's columns into elements: chooses the features, reads them, and finds the padding."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from setaudit.arrays import Bools, Floats, Ints
from setaudit.data.columns import AXES
from setaudit.data.packing import MASK_ROLES
from setaudit.data.reading import Reading, listing
from setaudit.data.stored import offsets_of
from setaudit.data.tables.table import (
    DataColumn,
    DataTable,
    decimal_mark,
    floats_of,
    is_index,
    is_missing,
    parse,
)

_IDENTIFIER = re.compile(r"id|(?!(token|input)_id).+_id")
_NUMBERED = re.compile(r"(\D+)(\d{1,9})")
_TRUTH = {"1": 1.0, "true": 1.0, "0": 0.0, "false": 0.0}


def is_identifier(column: DataColumn) -> bool:
    return _IDENTIFIER.fullmatch(column.key) is not None


def feature_columns(table: DataTable, free: Sequence[DataColumn], reading: Reading) -> list[DataColumn]:
    """Those of --columns; else those named after the model's inputs; else every column of numbers.

    A model that takes as many features as the table has of x, y and z gets just those.
    """
    if reading.options.columns not in (None, "all"):
        return table.choose(str(reading.options.columns), reading)
    by_name = {column.name: column for column in free}
    inputs = [one.name for one in reading.hint.having("set")]
    if (
        inputs
        and set(inputs) <= set(by_name)
        and all(by_name[one.name].sizes is not None or one.width == 1 for one in reading.hint.having("set"))
    ):
        return [by_name[name] for name in inputs]
    numeric = [
        column for column in free if column.numeric and not is_index(column.key) and not is_identifier(column)
    ]
    if not numeric:
        names = listing(column.name for column in table.columns)
        raise reading.error(f"has no column of numbers among {names}. Save one column for each feature.")
    axes = [column for column in numeric if column.key in AXES and column.sizes is None]
    return _in_order(
        axes if len(axes) == reading.hint.dim and not reading.options.columns else numeric, reading
    )


def _in_order(columns: list[DataColumn], reading: Reading) -> list[DataColumn]:
    """File order, except that x, y, z and f0, f1, ... keep their own order wherever they stand."""
    keys = [column.key for column in columns]
    names = [column.name for column in columns]
    repeated = next((name for name in names if names.count(name) > 1), None)
    if repeated is not None:
        raise reading.error(f"has two columns called {repeated!r}. Rename one, or give --columns by number.")
    numbered = [match for key in keys if (match := _NUMBERED.fullmatch(key))]
    if len(numbered) == len(keys) and len({match[1] for match in numbered}) == 1:
        return [columns[index] for index in np.argsort([int(match[2]) for match in numbered], kind="stable")]
    axes = iter(sorted((column for column in columns if column.key in AXES), key=lambda column: column.key))
    return [next(axes) if column.key in AXES else column for column in columns]


def read_numbers(columns: Sequence[DataColumn], table: DataTable, reading: Reading) -> Floats:
    """The columns side by side. A missing value becomes NaN, and is refused if its set is used."""
    plain = [
        None
        if reading.options.decimal == "comma" and column.values.dtype == object
        else floats_of(column.values)
        for column in columns
    ]
    if any(numbers is None for numbers in plain):
        decimal = decimal_mark(_text_cells(columns), table.place, reading)
        if decimal == "comma" and reading.options.decimal is None:
            reading.note("The numbers were read with decimal commas. --decimal states the mark.")
        plain = [
            _parsed(column, decimal, table, reading)
            if numbers is None or (decimal == "comma" and column.values.dtype == object)
            else numbers
            for column, numbers in zip(columns, plain, strict=True)
        ]
    return np.column_stack([numbers for numbers in plain if numbers is not None])


def _text_cells(columns: Sequence[DataColumn]) -> Iterator[tuple[int, str]]:
    texts = [column.values for column in columns if column.values.dtype == object]
    for row, cells in enumerate(zip(*texts, strict=True)):
        for cell in cells:
            yield row, cell


def _parsed(column: DataColumn, decimal: str, table: DataTable, reading: Reading) -> Floats:
    numbers = np.empty(len(column.values))
    for row, cell in enumerate(column.values):
        number = parse(cell, decimal)
        if number is None and not is_missing(cell):
            other = parse(cell, "point" if decimal == "comma" else "comma") is not None
            cause = f"does not fit the table's decimal {decimal}" if other else "is not a number"
            raise reading.error(
                f"{table.place(row)}, column {column.name}: {cell.strip()[:40]!r} {cause}. "
                "Correct it, or leave the column out with --columns."
            )
        numbers[row] = np.nan if number is None else number
    return numbers


def list_elements(
    features: Sequence[DataColumn], table: DataTable, reading: Reading
) -> tuple[Floats, Ints, tuple[str, ...]]:
    """The elements that the rows list, the table row of each, and the features' names."""
    sizes = features[0].sizes
    assert sizes is not None
    for column in features:
        assert column.sizes is not None
        if not np.array_equal(column.sizes, sizes):
            row = int(np.argmax(column.sizes != sizes))
            raise reading.error(
                f"{table.place(row)} lists {sizes[row]} items in {features[0].name} and {column.sizes[row]} "
                f"in {column.name}. Name the columns that describe the same elements with --columns."
            )
    rows = np.column_stack([column.values for column in features])
    names = tuple(name for column in features for name in column.fields or (column.name,))
    return rows, np.repeat(np.arange(len(sizes)), sizes), names if len(names) == rows.shape[1] else ()


def vectors_of(column: DataColumn, table: DataTable, reading: Reading) -> Floats:
    """A column of equally long lists, as an array with one entry per row."""
    assert column.sizes is not None
    if np.ptp(column.sizes) > 0:
        row = int(np.argmax(column.sizes != column.sizes[0]))
        raise reading.error(
            f"{table.place(row)} has {column.sizes[row]} numbers in {column.name}, and {table.place(0)} has "
            f"{column.sizes[0]}. Give every row the same number."
        )
    return column.values.reshape(table.length, column.sizes[0], *column.values.shape[1:])


def padding_columns(columns: Sequence[DataColumn], reading: Reading) -> dict[DataColumn, str]:
    """The columns that say which elements are real, each with its role."""
    inputs = {one.name: one.role for one in reading.hint.having("mask", "padding", "lengths")}
    listed = any(column.sizes is not None for column in columns)
    # As in an .npz, `mask` has the model's polarity only beside arrays named after its inputs.
    named = {one.name for one in reading.hint.having("set")} <= {column.name for column in columns}
    known = {**MASK_ROLES, **inputs} if named else {**inputs, **MASK_ROLES}
    roles = {column: known.get(column.name, known.get(column.key)) for column in columns}
    # Beside plain columns, or as a list itself, `length` is a feature.
    return {
        column: role
        for column, role in roles.items()
        if role and (role != "lengths" or (listed and column.sizes is None and column.key != "length"))
    }


def real_elements(
    markers: Mapping[DataColumn, str], table_rows: Ints, table: DataTable, reading: Reading
) -> Bools:
    """Whether each element is real. `table_rows` gives each element's row of the table."""
    sizes = np.bincount(table_rows, minlength=table.length)
    real = np.ones(len(table_rows), dtype=bool)
    for column, role in markers.items():
        if role == "lengths":
            lengths = read_numbers([column], table, reading)[:, 0]
            fits = (lengths >= 0) & (lengths <= sizes)
            if not fits.all():
                row = int(np.argmin(fits))
                raise reading.error(
                    f"{table.place(row)} has {column.name} {lengths[row]:g}, and lists {sizes[row]} "
                    "elements. Correct it."
                )
            real &= np.arange(len(real)) - offsets_of(sizes)[table_rows] < lengths[table_rows]
        else:
            real &= _mask(column, sizes, reading) == (role == "mask")
    return real


def _mask(column: DataColumn, sizes: Ints, reading: Reading) -> Bools:
    if column.sizes is None:
        values = np.repeat([_TRUTH.get(text.casefold(), np.nan) for text in column.texts()], sizes)
    else:
        values = column.values if np.array_equal(column.sizes, sizes) else np.array([np.nan])
    if values.ndim > 1 or not np.isin(values, (0, 1)).all():
        raise reading.error(
            f"column {column.name} is a mask, and needs a 0 or 1 for every element. Correct or rename it."
        )
    return np.asarray(values == 1)
