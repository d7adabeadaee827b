"""Groups a table's rows into sets, whether a row holds one element or lists of them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from setaudit.arrays import Floats
from setaudit.data.columns import AXES, NORMALS
from setaudit.data.reading import Reading, listing
from setaudit.data.stored import Stored, offsets_of, ragged
from setaudit.data.tables.attributes import attributes
from setaudit.data.tables.features import feature_columns, read_numbers
from setaudit.data.tables.groups import Groups, groups_by, one_group
from setaudit.data.tables.lists import list_elements, vectors_of
from setaudit.data.tables.padding import padding_columns, real_elements
from setaudit.data.tables.table import Column, Table


def long_form(table: Table, reading: Reading, scan: bool = False) -> Stored:
    """The sets of a table. With `scan`, columns beyond x, y and z are used only on request."""
    roles = table.roles(reading)
    context = {one.name for one in reading.hint.having("context")}
    rest = [column for column in table.columns if column not in roles.values()]
    markers = padding_columns(rest, reading)
    free = [column for column in rest if column not in markers and column.name not in context]
    features = feature_columns(
        table, [column for column in free if column.sizes is not None] or free, reading
    )
    groups = groups_by(roles["set"], table, reading) if "set" in roles else None
    if _rows_are_sets(features, groups, reading):
        groups = groups or Groups(np.arange(table.length), None)
        rows, table_rows, names = list_elements(features, table, reading)
    else:
        groups = groups or one_group(table, free, reading)
        (rows, names), table_rows = _row_elements(features, table, reading), np.arange(table.length)
    markers = {column: role for column, role in markers.items() if column not in features}
    kept = np.flatnonzero(real_elements(markers, table_rows, table, reading))
    kept = kept[np.argsort(groups.owners[table_rows[kept]], kind="stable")]
    rows, table_rows = rows[kept], table_rows[kept]
    offsets = offsets_of(np.bincount(groups.owners[table_rows], minlength=groups.count))
    chosen = reading.options.columns is not None
    names, usual = (names, None) if chosen else _usual(rows, names, table.named, scan, reading)
    others = [column for column in rest if column not in features and column not in markers]
    return ragged(
        rows,
        offsets,
        names,
        usual,
        chosen,
        tokens=[column.key for column in features] in (["token_ids"], ["token_id"]),
        unpadded=bool(markers),
        per_set=attributes(roles, others, groups, table, reading),
        names=groups.names,
        locate=lambda index, row: table.place(int(table_rows[offsets[index] + row])),
    )


def _rows_are_sets(features: Sequence[Column], groups: Groups | None, reading: Reading) -> bool:
    """Whether list cells hold a set's elements, and not one element's features."""
    if any(column.sizes is None for column in features):
        return False
    first = features[0]
    assert first.sizes is not None
    if any(column.values.ndim > 1 for column in features) or np.ptp(first.sizes) > 0:
        return True
    if groups is not None:
        return groups.count == len(groups.owners)
    return len(features) > 1 or reading.hint.tokens or reading.hint.dim == 1 or first.key == "token_ids"


def _row_elements(
    features: Sequence[Column], table: Table, reading: Reading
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
        return names, (0, 1, 2) if scan and width > 3 else None
    axes = tuple(index for index, name in enumerate(names) if Column(name, rows).key in AXES)
    if len(axes) < width and scan and len(axes) == 3:
        return names, axes
    if names and len(axes) < width:
        reading.note(
            f"The features are the columns {listing(names)}, in that order. --columns chooses others."
        )
    return names, None


def _mostly_unit(vectors: Floats) -> bool:
    """Whether these are normals, of which degenerate faces leave a few at zero."""
    lengths = np.linalg.norm(np.clip(vectors, -2, 2), axis=1)
    return bool(np.mean(np.abs(lengths - 1) < 0.01) >= 0.9)
