"""Reads numbers as people type them: with either decimal mark, and with grouped thousands."""

import re
import unicodedata
from collections.abc import Callable, Iterable

from setaudit.data.reading import Reading

MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "null", "none", "-", "?"})

_EXPONENT = r"(?:[eE][+-]?\d+)?"
_STYLES = {
    "point": re.compile(rf"[+-]?(?:(?:[1-9]\d{{0,2}}(?:[, ']\d{{3}})+|\d+)(?:\.\d*)?|\.\d+){_EXPONENT}"),
    "comma": re.compile(rf"[+-]?(?:[1-9]\d{{0,2}}(?:[. ']\d{{3}})+|\d+)(?:,\d+)?{_EXPONENT}"),
}
_SPECIAL = re.compile(r"[+-]?(?:nan|inf|infinity)", re.IGNORECASE)
_WITH_UNIT = re.compile(r"[$€£(]?[+-]?\d[\d.,]* ?[^\d\s]{0,4}")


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
