"""Chooses a table's feature columns, and reads them as numbers."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

import numpy as np

from setaudit.arrays import Floats
from setaudit.data.columns import AXES
from setaudit.data.reading import Reading, listing
from setaudit.data.tables.numbers import decimal_mark, is_missing, parse
from setaudit.data.tables.table import Column, Table, floats_of

_INDEX = re.compile(r"|index|idx|level_\d+|unnamed:_\d+(\.\d+)?|_index_level_\d+_")
_IDENTIFIER = re.compile(r"id|(?!(token|input)_id).+_id")
_NUMBERED = re.compile(r"(\D+)(\d{1,9})")


def is_index(column: Column) -> bool:
    """A row counter, such as pandas and R write."""
    return _INDEX.fullmatch(column.key) is not None


def is_identifier(column: Column) -> bool:
    return _IDENTIFIER.fullmatch(column.key) is not None


def feature_columns(table: Table, free: Sequence[Column], reading: Reading) -> list[Column]:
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
        column for column in free if column.numeric and not is_index(column) and not is_identifier(column)
    ]
    if not numeric:
        names = listing(column.name for column in table.columns)
        raise reading.error(f"has no column of numbers among {names}. Save one column for each feature.")
    axes = [column for column in numeric if column.key in AXES and column.sizes is None]
    return _in_order(
        axes if len(axes) == reading.hint.dim and not reading.options.columns else numeric, reading
    )


def _in_order(columns: list[Column], reading: Reading) -> list[Column]:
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


def read_numbers(columns: Sequence[Column], table: Table, reading: Reading) -> Floats:
    """The columns side by side. A missing value becomes NaN, and is refused if its set is used."""
    plain = [
        None
        if reading.options.decimal == "comma" and column.values.dtype == object
        else floats_of(column.values)
        for column in columns
    ]
    if any(numbers is None for numbers in plain):
        decimal = decimal_mark(_text_cells(columns), table.place, reading)
        plain = [
            _parsed(column, decimal, table, reading)
            if numbers is None or (decimal == "comma" and column.values.dtype == object)
            else numbers
            for column, numbers in zip(columns, plain, strict=True)
        ]
    return np.column_stack([numbers for numbers in plain if numbers is not None])


def _text_cells(columns: Sequence[Column]) -> Iterator[tuple[int, str]]:
    texts = [column.values for column in columns if column.values.dtype == object]
    for row, cells in enumerate(zip(*texts, strict=True)):
        for cell in cells:
            yield row, cell


def _parsed(column: Column, decimal: str, table: Table, reading: Reading) -> Floats:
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
