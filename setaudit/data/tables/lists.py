"""Columns whose cells are lists: of a set's elements, or of an element's features."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from setaudit.arrays import Floats, Ints
from setaudit.data.reading import Reading
from setaudit.data.tables.table import Column, Table


def list_elements(
    features: Sequence[Column], table: Table, reading: Reading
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


def vectors_of(column: Column, table: Table, reading: Reading) -> Floats:
    """A column of equally long lists, as an array with one entry per row."""
    assert column.sizes is not None
    if np.ptp(column.sizes) > 0:
        row = int(np.argmax(column.sizes != column.sizes[0]))
        raise reading.error(
            f"{table.place(row)} has {column.sizes[row]} numbers in {column.name}, and {table.place(0)} has "
            f"{column.sizes[0]}. Give every row the same number."
        )
    return column.values.reshape(table.length, column.sizes[0], *column.values.shape[1:])
