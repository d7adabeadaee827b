"""Says which set each row of a table belongs to."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from setaudit.arrays import Ints
from setaudit.data.reading import Reading
from setaudit.data.tables.features import is_identifier
from setaudit.data.tables.table import Column, Table

_GROUPING = ("set", "bag", "cloud", "event", "frame", "group", "jet", "molecule", "sample", "shape")


@dataclass(frozen=True)
class Groups:
    owners: Ints
    """The set of each table row."""
    names: list[str] | None

    @property
    def count(self) -> int:
        return int(self.owners.max()) + 1


def groups_by(column: Column, table: Table, reading: Reading) -> Groups:
    """Sets in the order stored; interleaved ones in the order of their numbers, if they have numbers."""
    if column.sizes is not None:
        raise reading.error(f"column {column.name} holds lists. Give each row one id.")
    texts = column.texts().tolist()
    if "" in texts:
        raise reading.error(f"{table.place(texts.index(''))} has no {column.name}. Fill it in on every row.")
    names = list(dict.fromkeys(texts))
    runs = 1 + sum(before != after for before, after in pairwise(texts))
    if runs > len(names) and all(re.fullmatch(r"-?[0-9]{1,30}", name) for name in names):
        names.sort(key=int)
    numbers = {name: number for number, name in enumerate(names)}
    return Groups(np.array([numbers[text] for text in texts]), names)


def one_group(table: Table, free: Sequence[Column], reading: Reading) -> Groups:
    """All rows as one set, unless a column looks as if it groups them."""
    for column in free if reading.options.columns is None else ():
        grouping = column.sizes is None and (is_identifier(column) or column.key in _GROUPING)
        if grouping and 1 < len(set(column.texts())) < table.length:
            raise reading.error(
                f"has no set_id column, and {column.name!r} looks like one. Pass it as --set-column; "
                "or, if the table is one set, name its features with --columns."
            )
    return Groups(np.zeros(table.length, dtype=np.int64), None)
