"""A table as its readers return it: the meaning of its columns' names, and numbers as people type them."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from setaudit.arrays import Floats, Ints
from setaudit.data.columns import AXES, find_columns, key_of
from setaudit.data.labels import ELEMENT_LABEL_NAMES
from setaudit.data.reading import Reading, tidy

ROLE_NAMES = {
    "set": ("set_id", "setid"),
    "labels": ("label", "labels"),
    "elements": ELEMENT_LABEL_NAMES[:4],
    "targets": ("target", "targets"),
    "split": ("split",),
}
_INDEX = re.compile(r"|index|idx|level_\d+|unnamed:_\d+(\.\d+)?|_index_level_\d+_")
_WHOLE = re.compile(r"([+-]?\d+)[.,]0+")
MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "null", "none", "-", "?"})

_EXPONENT = r"(?:[eE][+-]?\d+)?"
_STYLES = {
    "point": re.compile(rf"[+-]?(?:(?:[1-9]\d{{0,2}}(?:[, ']\d{{3}})+|\d+)(?:\.\d*)?|\.\d+){_EXPONENT}"),
    "comma": re.compile(rf"[+-]?(?:[1-9]\d{{0,2}}(?:[. ']\d{{3}})+|\d+)(?:,\d+)?{_EXPONENT}"),
}
_SPECIAL = re.compile(r"[+-]?(?:nan|inf|infinity)", re.IGNORECASE)
_WITH_UNIT = re.compile(r"[$€£(]?[+-]?\d[\d.,]* ?[^\d\s]{0,4}")


@dataclass(frozen=True, eq=False)
class DataColumn:
    name: str
    values: NDArray[Any]
    """Numbers, or an object array of text. For a column of lists, every list's items, one row each."""
    sizes: Ints | None = None
    """For a column of lists, the number of items in each cell."""
    fields: tuple[str, ...] = ()
    """The names of an item's numbers, if items are records."""
    members: Callable[[], list[DataColumn]] | None = None
    """For a column of records, a column for each of their fields."""
    parent: str = ""
    """For such a field, the start of its name: `pulses.` in `pulses.x`."""

    @property
    def key(self) -> str:
        """The name without case, spaces or a trailing unit: `X (mm)` is `x`."""
        return key_of(re.sub(r"[(\[][^()\[\]]*[)\]]\s*$", "", self.name.removeprefix(self.parent)))

    @property
    def numeric(self) -> bool:
        """Whether this is meant as a column of numbers, whatever a few of its cells hold."""
        if self.values.dtype != object or self.key in AXES:
            return True
        sample = self.values[:: max(1, len(self.values) // 200)]
        filled = [cell for cell in sample if not is_missing(cell)]
        return bool(filled) and 2 * sum(map(meant_as_number, filled)) >= len(filled)

    def texts(self) -> NDArray[np.object_]:
        """The cells as tidy text, in which 12.0 is 12 and a missing number is empty."""
        cells = self.values.tolist()
        tidied = {cell: _as_text(cell) for cell in set(cells)}
        return np.array([tidied[cell] for cell in cells], dtype=object)


@dataclass(frozen=True)
class DataTable:
    columns: Sequence[DataColumn]
    length: int
    place: Callable[[int], str]
    """Names a row for a message: its line or record."""
    named: bool = True
    """Whether the file names its columns."""
    events: bool = False
    """The format has a row for each event, so a list holds its elements even if all are equally long."""

    def choose(self, wanted: str, reading: Reading) -> list[DataColumn]:
        """The columns that a --columns list names. A field's own name is enough, if no other has it."""
        names = [column.name for column in self.columns]
        short = [column.name.removeprefix(column.parent) for column in self.columns]
        words = [word.strip() for word in wanted.split(",")]
        full = [names[short.index(word)] if short.count(word) == 1 else word for word in words]
        return [self.columns[index] for index in find_columns(",".join(full), names, len(names), reading)]

    def unnested(self, reading: Reading) -> DataTable:
        """With records spread into their fields, where an option names one or only they can hold the sets."""
        options, keys = reading.options, {column.key for column in self.columns}
        words = [
            *reading.columns,
            options.set_column,
            options.label_column if options.labels is None else None,
        ]
        asked = any(
            word and key_of(word) not in keys and not re.fullmatch(r"[\d-]+|all", word) for word in words
        )
        if not asked and (
            reading.columns or {"x", "y"} <= keys or any(c.sizes is not None for c in self.columns)
        ):
            return self
        columns = []
        for column in self.columns:
            members, parent = column.members() if column.members else [], f"{column.name}."
            if members and (asked or any(member.sizes is not None for member in members)):
                columns += [replace(member, name=parent + member.name, parent=parent) for member in members]
            elif column.fields and asked:
                columns += [
                    DataColumn(parent + name, values, column.sizes, parent=parent)
                    for name, values in zip(column.fields, column.values.T, strict=True)
                ]
            else:
                columns.append(column)
        return replace(self, columns=columns)

    def roles(self, reading: Reading) -> dict[str, DataColumn]:
        """The columns that are not features, by role."""
        options = reading.options
        label_column = options.label_column if options.labels is None else None
        given = {"set": options.set_column, "labels": label_column}
        roles = {role: self.choose(name, reading)[0] for role, name in given.items() if name is not None}
        for role, names in ROLE_NAMES.items():
            found = [
                column for column in self.columns if column.key in names and column not in roles.values()
            ]
            if len(found) > 1 and role not in roles:
                raise reading.error(f"has two columns called {found[0].name!r}. Remove or rename one.")
            if found:
                roles.setdefault(role, found[0])
        return roles


def is_index(name: str) -> bool:
    """Whether a column of this name is a row counter, such as pandas and R write."""
    return _INDEX.fullmatch(key_of(name)) is not None


def floats_of(values: NDArray[Any]) -> Floats | None:
    """The cells as numbers, if all are plainly written ones."""
    try:
        numbers = values.astype(np.float64)
    except (ValueError, OverflowError):
        return None
    # Python reads 1_000 as a number, and nobody else does.
    return None if values.dtype == object and "_" in "".join(values) else numbers


def _as_text(cell: Any) -> str:
    if isinstance(cell, bool):
        return str(int(cell))
    text = "" if cell != cell else tidy(str(cell))
    whole = _WHOLE.fullmatch(text)
    return whole[1] if whole else text


def parse(cell: str, decimal: str) -> float | None:
    """The cell's number under this decimal mark, or None if it is not one."""
    text = cell.strip()
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-")
    if _SPECIAL.fullmatch(text):
        return float(text)
    if not _STYLES[decimal].fullmatch(text):
        return None
    text = text.replace(" ", "").replace("'", "")
    return float(text.replace(",", "") if decimal == "point" else text.replace(".", "").replace(",", "."))


def is_number(cell: str) -> bool:
    return parse(cell, "point") is not None or parse(cell, "comma") is not None


def is_missing(cell: str) -> bool:
    return cell.strip().casefold() in MISSING


def meant_as_number(cell: str) -> bool:
    """A number, or one with a unit or in brackets, which has to be refused and not taken for text."""
    return is_number(cell) or _WITH_UNIT.fullmatch(cell.strip()) is not None


def decimal_mark(cells: Iterable[tuple[int, str]], place: Callable[[int], str], reading: Reading) -> str:
    """The one decimal mark that fits every (row, cell). Asks if the cells fit both and differ."""
    if reading.options.decimal is not None:
        return reading.options.decimal
    unclear = None
    for row, cell in cells:
        point, comma = parse(cell, "point"), parse(cell, "comma")
        if (point is None) != (comma is None):
            return "point" if comma is None else "comma"
        if unclear is None and point is not None and "," in cell:
            unclear = f"{place(row)}: {cell.strip()!r} could be {comma:g} or {point:g}."
    if unclear is not None:
        raise reading.error(f"{unclear} Pass --decimal comma or --decimal point.")
    return "point"
