"""The columns of a table that mark padding: a mask, or the length of each row's lists."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from setaudit.arrays import Bools, Ints
from setaudit.data.padded import MASK_ROLES
from setaudit.data.reading import Reading
from setaudit.data.stored import offsets_of
from setaudit.data.tables.features import read_numbers
from setaudit.data.tables.table import Column, Table

_TRUTH = {"1": 1.0, "true": 1.0, "0": 0.0, "false": 0.0}


def padding_columns(columns: Sequence[Column], reading: Reading) -> dict[Column, str]:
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


def real_elements(markers: Mapping[Column, str], table_rows: Ints, table: Table, reading: Reading) -> Bools:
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


def _mask(column: Column, sizes: Ints, reading: Reading) -> Bools:
    if column.sizes is None:
        values = np.repeat([_TRUTH.get(text.casefold(), np.nan) for text in column.texts()], sizes)
    else:
        values = column.values if np.array_equal(column.sizes, sizes) else np.array([np.nan])
    if values.ndim > 1 or not np.isin(values, (0, 1)).all():
        raise reading.error(
            f"column {column.name} is a mask, and needs a 0 or 1 for every element. Correct or rename it."
        )
    return np.asarray(values == 1)
