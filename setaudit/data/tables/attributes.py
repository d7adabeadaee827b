"""The columns of a table that describe a whole set: its label, split, target and the rest."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from setaudit.arrays import Floats
from setaudit.data.lazy import LazyArray
from setaudit.data.reading import Reading, listing
from setaudit.data.tables.features import is_index, read_numbers
from setaudit.data.tables.groups import Groups
from setaudit.data.tables.lists import vectors_of
from setaudit.data.tables.table import Column, Table, floats_of

_UNGROUPED = "Name the column that groups rows with --set-column, or the features of one set with --columns"


def attributes(
    roles: dict[str, Column], others: Sequence[Column], groups: Groups, table: Table, reading: Reading
) -> dict[str, LazyArray]:
    arrays: dict[str, NDArray[Any]] = {}
    unused = []
    for column in others:
        values = None if is_index(column) else _extra(column, groups, table, reading)
        if values is not None and column.name not in ("labels", "targets", "split"):
            arrays[column.name] = values
        if values is None or column.numeric:
            unused.append(column.name or "the unnamed index")
    if unused and reading.options.columns is None:
        reading.note(f"These columns were not used as features: {listing(unused)}.")
    for role, column in roles.items():
        if column.sizes is not None:
            arrays[role] = _role_vectors(column, groups, table, reading)
        elif not any(column.texts()):
            reading.note(f"The column {column.name} is empty.")
        elif groups.count == 1 and reading.options.columns and _set_values(column, groups)[1] is not None:
            reading.note(
                f"The column {column.name} differs between the rows of the one set, and was not used."
            )
        elif role != "set":
            arrays[role] = _role_values(role, column, groups, table, reading)
    return {name: LazyArray.of(array) for name, array in arrays.items()}


def _set_values(column: Column, groups: Groups) -> tuple[NDArray[Any], int | None]:
    """Each set's first filled cell, and a row that disagrees with its set's, if there is one."""
    if column.values.dtype == object:
        cells = column.texts()
        filled = np.flatnonzero(cells != "")
    else:
        cells = column.values
        filled = np.flatnonzero(cells == cells)
    source = np.unique(groups.owners, return_index=True)[1]
    owners, first = np.unique(groups.owners[filled], return_index=True)
    source[owners] = filled[first]
    differing = filled[cells[filled] != cells[source][groups.owners[filled]]]
    return cells[source], int(differing[0]) if len(differing) else None


def _role_values(role: str, column: Column, groups: Groups, table: Table, reading: Reading) -> NDArray[Any]:
    if role == "targets":
        column = Column(column.name, read_numbers([column], table, reading)[:, 0])
    values, row = _set_values(column, groups)
    if row is not None:
        remedy = "Give each set one" if groups.names else _UNGROUPED
        raise reading.error(
            f"{table.place(row)} has the {column.name} {str(column.values[row])[:60]!r}, and an earlier "
            f"row of its set has {str(values[groups.owners[row]])[:60]!r}. {remedy}."
        )
    if role == "targets":
        return values
    return Column(column.name, values).texts().astype(str)


def _role_vectors(column: Column, groups: Groups, table: Table, reading: Reading) -> Floats:
    vectors = vectors_of(column, table, reading)
    values = vectors[np.unique(groups.owners, return_index=True)[1]]
    if not np.array_equal(values[groups.owners], vectors, equal_nan=True):
        raise reading.error(
            f"column {column.name} differs between the rows of a set. Give each set one value."
        )
    return values


def _extra(column: Column, groups: Groups, table: Table, reading: Reading) -> NDArray[Any] | None:
    """The column's value for each set, if it has just one."""
    if column.sizes is not None:
        context = any(one.name == column.name for one in reading.hint.having("context"))
        return _role_vectors(column, groups, table, reading) if context else None
    values, row = _set_values(column, groups)
    if row is not None:
        return None
    numbers = floats_of(values) if values.dtype == object else values
    return values.astype(str) if numbers is None else numbers
