"""Groups a table's rows into sets, and finds the columns that describe a whole set."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from setaudit.arrays import Floats, Ints
from setaudit.data.columns import AXES, NORMALS
from setaudit.data.reading import Reading, listing
from setaudit.data.stored import LazyArray, Stored, offsets_of, ragged
from setaudit.data.tables.features import (
    feature_columns,
    is_identifier,
    list_elements,
    padding_columns,
    read_numbers,
    real_elements,
    vectors_of,
)
from setaudit.data.tables.table import DataColumn, DataTable, floats_of, is_index

_GROUPING = ("set", "bag", "cloud", "event", "frame", "group", "jet", "molecule", "sample", "shape")
_UNGROUPED = "Name the column that groups rows with --set-column, or the features of one set with --columns"


@dataclass(frozen=True)
class RowGroups:
    owners: Ints
    """The set of each table row."""
    names: list[str] | None
    interleaved: bool = False

    @property
    def first_rows(self) -> Ints:
        return np.unique(self.owners, return_index=True)[1]

    @property
    def count(self) -> int:
        return int(self.owners.max()) + 1


def groups_by(column: DataColumn, table: DataTable, reading: Reading) -> RowGroups:
    """The sets that a column's ids divide the rows into."""
    if column.sizes is not None:
        raise reading.error(f"column {column.name} holds lists. Give each row one id.")
    texts = column.texts().tolist()
    if "" in texts:
        raise reading.error(f"{table.place(texts.index(''))} has no {column.name}. Fill it in on every row.")
    names = list(dict.fromkeys(texts))
    interleaved = 1 + sum(before != after for before, after in pairwise(texts)) > len(names)
    names = set_order(names, interleaved)
    numbers = {name: number for number, name in enumerate(names)}
    return RowGroups(np.array([numbers[text] for text in texts]), names, interleaved)


def set_order(names: list[str], interleaved: bool) -> list[str]:
    """Sets go in the order stored; interleaved ones in the order of their numbers, if they have numbers."""
    numbered = interleaved and all(re.fullmatch(r"-?[0-9]{1,30}", name) for name in names)
    return sorted(names, key=int) if numbered else names


def one_group(
    table: DataTable, free: Sequence[DataColumn], features: Sequence[DataColumn], reading: Reading
) -> RowGroups:
    """All rows as one set, unless a column looks as if it groups them."""
    for column in free if reading.options.columns is None else ():
        grouping = column.sizes is None and (is_identifier(column) or column.key in _GROUPING)
        if grouping and 1 < len(set(column.texts())) < table.length:
            raise reading.error(
                f"has no set_id column, and {column.name!r} looks like one. Pass it as --set-column; "
                "or, if the table is one set, name its features with --columns."
            )
    spare = [one for one in free if one.key not in AXES and not (reading.columns and one in features)]
    if table.named and (
        runs := [column.name for column in spare if column.sizes is None and _comes_in_runs(column.values)]
    ):
        reading.note(
            f"The table was read as one set. If {listing(runs, 3)} groups its rows, use --set-column."
        )
    return RowGroups(np.zeros(table.length, dtype=np.int64), None)


def _comes_in_runs(values: NDArray[Any]) -> bool:
    """Whether equal ids stand together, a few runs of them."""
    starts = values[np.r_[True, values[1:] != values[:-1]]]
    if not 1 < len(starts) <= len(values) / 2 or (
        values.dtype.kind == "f" and np.any(starts != starts.round())
    ):
        return False
    return len(set(starts.tolist())) == len(starts)


def long_form(table: DataTable, reading: Reading, scan: bool = False) -> Stored:
    """The sets of a table. With `scan`, columns beyond x, y and z are used only on request."""
    table = table.unnested(reading)
    roles = table.roles(reading)
    context = {one.name for one in reading.hint.having("context")}
    rest = [column for column in table.columns if column not in roles.values()]
    markers = padding_columns(rest, reading)
    free = [column for column in rest if column not in markers and column.name not in context]
    features = feature_columns(
        table, [column for column in free if column.sizes is not None] or free, reading
    )
    groups = groups_by(roles["set"], table, reading) if "set" in roles else None
    if _rows_are_sets(features, groups, table, reading):
        groups = groups or RowGroups(np.arange(table.length), None)
        rows, table_rows, names = list_elements(features, table, reading)
    else:
        groups = groups or one_group(table, free, features, reading)
        (rows, names), table_rows = _row_elements(features, table, reading), np.arange(table.length)
    markers = {column: role for column, role in markers.items() if column not in features}
    labels = _element_labels(roles, groups, table_rows, table, scan, reading)
    kept = np.flatnonzero(real_elements(markers, table_rows, table, reading))
    kept = kept[np.argsort(groups.owners[table_rows[kept]], kind="stable")]
    rows, table_rows = rows[kept], table_rows[kept]
    offsets = offsets_of(np.bincount(groups.owners[table_rows], minlength=groups.count))
    chosen = reading.options.columns is not None
    names, usual = (names, None) if chosen else _usual(rows, names, table.named, scan, reading)
    others = [column for column in rest if column not in features and column not in markers]
    stored = ragged(
        rows,
        offsets,
        names,
        usual,
        chosen,
        tokens=[column.key for column in features] in (["token_ids"], ["token_id"]),
        unpadded=bool(markers),
        per_set=attributes(roles, others, groups, table, reading),
        names=groups.names,
        interleaved=groups.interleaved,
        long="set" in roles and all(column.sizes is None for column in features),
        locate=lambda index, row: table.place(int(table_rows[offsets[index] + row])),
    )
    return stored if labels is None else stored.with_element_labels(LazyArray.of(labels[kept]))


def _element_labels(
    roles: dict[str, DataColumn],
    groups: RowGroups,
    table_rows: Ints,
    table: DataTable,
    scan: bool,
    reading: Reading,
) -> NDArray[Any] | None:
    """Each element's label, if a column has them. That column is removed from `roles`."""
    role = "elements" if "elements" in roles else "labels"
    if (column := roles.get(role)) is None:
        return None
    declared = role == "elements" or reading.hint.per_element
    sizes = np.bincount(table_rows, minlength=table.length)
    if column.sizes is not None:
        values = column.values
        one_hot = np.isin(values, (0, 1)).all() and values.sum() == table.length and np.ptp(sizes) == 0
        fits = (
            values.ndim == 1 and np.array_equal(column.sizes, sizes) and not np.any(np.nan_to_num(values) % 1)
        )
        found = bool(fits and (declared or not one_hot))
    elif not declared and np.array_equal(column.values, column.values[groups.first_rows[groups.owners]]):
        return None
    else:
        cells = column.texts()
        values = cells.astype(str)[table_rows]
        # A label that differs in only a few sets is a fault in the sets' labels, and is reported as one.
        pairs = {pair for pair in zip(groups.owners.tolist(), cells, strict=True) if pair[1]}
        mixed = np.count_nonzero(np.bincount([owner for owner, _ in pairs], minlength=1) > 1)
        grouped = groups.names is not None or scan or reading.options.columns is not None
        whole = not any(re.fullmatch(r"[+-]?\d*[.,]\d+", cell) for _, cell in pairs)
        several = np.count_nonzero(np.bincount(groups.owners) > 1)
        found = (
            len(table_rows) == table.length and whole and bool(declared or (grouped and 2 * mixed > several))
        )
    if role == "elements" and not found:
        raise reading.error(f"column {column.name} needs one class for each element. Correct or rename it.")
    if found:
        del roles[role]
    return values if found else None


def _rows_are_sets(
    features: Sequence[DataColumn], groups: RowGroups | None, table: DataTable, reading: Reading
) -> bool:
    """Whether list cells hold a set's elements, and not one element's features."""
    if any(column.sizes is None for column in features):
        return False
    first = features[0]
    assert first.sizes is not None
    if any(column.values.ndim > 1 for column in features) or np.ptp(first.sizes) > 0:
        return True
    if groups is not None:
        return groups.count == len(groups.owners)
    scalars = reading.hint.tokens or reading.hint.dim == 1 or first.key == "token_ids"
    if len(features) > 1 or scalars or (table.events and reading.hint.dim != first.sizes[0]):
        return True
    reading.note(f"The lists in {first.name} are equally long, and each was read as one element of one set.")
    return False


def _row_elements(
    features: Sequence[DataColumn], table: DataTable, reading: Reading
) -> tuple[Floats, tuple[str, ...]]:
    if all(column.sizes is None for column in features):
        return read_numbers(features, table, reading), tuple(column.name for column in features)
    parts = [
        read_numbers([column], table, reading) if column.sizes is None else vectors_of(column, table, reading)
        for column in features
    ]
    return np.column_stack([part.reshape(table.length, -1) for part in parts]), ()


def _usual(
    rows: Floats, names: tuple[str, ...], named: bool, scan: bool, reading: Reading
) -> tuple[tuple[str, ...], tuple[int, ...] | None]:
    """The features' names, and x, y and z if only those are to be used."""
    width = rows.shape[1]
    if not named and names:
        if width == 6 and len(rows) > 0 and _mostly_unit(rows[:, 3:]):
            return AXES + NORMALS, (0, 1, 2)
        if width > 3 and _starts_with_counter(rows):
            if scan:
                reading.note("Column 0 counts the rows, so it was taken for an id and not for x.")
                return names, (1, 2, 3)
            reading.note("Column 0 counts the rows. If it is an id, leave it out with --columns.")
        return names, (0, 1, 2) if scan and width > 3 else None
    axes = tuple(index for index, name in enumerate(names) if DataColumn(name, rows).key in AXES)
    if len(axes) < width and scan and len(axes) == 3:
        return names, axes
    if names and len(axes) < width:
        reading.note(
            f"The features are the columns {listing(names)}, in that order. --columns chooses others."
        )
    return names, None


def _starts_with_counter(rows: Floats) -> bool:
    """Whether a row number stands before three columns of fractions."""
    counts = len(rows) > 2 and rows[0, 0] in (0, 1) and np.all(np.diff(rows[:, 0]) == 1)
    return bool(counts and np.all(np.any(rows[:, 1:4] != rows[:, 1:4].round(), axis=0)))


def _mostly_unit(vectors: Floats) -> bool:
    """Whether these are normals, of which degenerate faces leave a few at zero."""
    lengths = np.linalg.norm(np.clip(vectors, -2, 2), axis=1)
    return bool(np.mean(np.abs(lengths - 1) < 0.01) >= 0.9)


def attributes(
    roles: dict[str, DataColumn],
    others: Sequence[DataColumn],
    groups: RowGroups,
    table: DataTable,
    reading: Reading,
) -> dict[str, LazyArray]:
    arrays: dict[str, NDArray[Any]] = {}
    unused = []
    for column in others:
        values = None if is_index(column.key) else _extra(column, groups, table, reading)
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


def _set_values(column: DataColumn, groups: RowGroups) -> tuple[NDArray[Any], int | None]:
    """Each set's first filled cell, and a row that disagrees with its set's, if there is one."""
    if column.values.dtype == object:
        cells = column.texts()
        filled = np.flatnonzero(cells != "")
    else:
        cells = column.values
        filled = np.flatnonzero(cells == cells)
    source = groups.first_rows
    owners, first = np.unique(groups.owners[filled], return_index=True)
    source[owners] = filled[first]
    differing = filled[cells[filled] != cells[source][groups.owners[filled]]]
    return cells[source], int(differing[0]) if len(differing) else None


def _role_values(
    role: str, column: DataColumn, groups: RowGroups, table: DataTable, reading: Reading
) -> NDArray[Any]:
    if role == "targets":
        column = DataColumn(column.name, read_numbers([column], table, reading)[:, 0])
    values, row = _set_values(column, groups)
    if row is not None:
        remedy = "Give each set one" if groups.names else _UNGROUPED
        if role == "labels":
            remedy += ". If each element has its own, call the column element_label"
        raise reading.error(
            f"{table.place(row)} has the {column.name} {str(column.values[row])[:60]!r}, and an earlier "
            f"row of its set has {str(values[groups.owners[row]])[:60]!r}. {remedy}."
        )
    if role == "targets":
        return values
    return DataColumn(column.name, values).texts().astype(str)


def _role_vectors(column: DataColumn, groups: RowGroups, table: DataTable, reading: Reading) -> Floats:
    vectors = vectors_of(column, table, reading)
    values = vectors[groups.first_rows]
    if not np.array_equal(values[groups.owners], vectors, equal_nan=True):
        raise reading.error(
            f"column {column.name} differs between the rows of a set. Give each set one value."
        )
    return values


def _extra(column: DataColumn, groups: RowGroups, table: DataTable, reading: Reading) -> NDArray[Any] | None:
    """The column's value for each set, if it has just one."""
    if column.sizes is not None:
        context = any(one.name == column.name for one in reading.hint.having("context"))
        return _role_vectors(column, groups, table, reading) if context else None
    values, row = _set_values(column, groups)
    if row is not None:
        return None
    numbers = floats_of(values) if values.dtype == object else values
    return values.astype(str) if numbers is None else numbers
