"""JSON Lines, and a JSON array of the same records."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from setaudit.data.columns import AXES
from setaudit.data.memory import from_memory
from setaudit.data.reading import Reading, read_text, tidy
from setaudit.data.stored import Stored
from setaudit.data.tables.long import long_form
from setaudit.data.tables.pieces import text_in_pieces
from setaudit.data.tables.sniff import is_comment
from setaudit.data.tables.table import DataColumn, DataTable

Place = Callable[[int], str]
_MAX_DEPTH_OF_SET = 2


def read_json(reading: Reading) -> Stored:
    """The sets of JSON Lines, or of one JSON value."""

    def parse(lines: list[str], above: int, own: Reading) -> Stored:
        numbers = [number for number, line in enumerate(lines) if line.strip() and not is_comment(line)]
        with own.parsing("JSON Lines"):
            records = [json.loads(lines[number].strip().removesuffix(",")) for number in numbers]
        return _sets(records, lambda row: f"line {above + numbers[row] + 1}", own)

    if stored := text_in_pieces(parse, reading):
        return stored
    records, place = _records(read_text(reading), reading)
    if len(records) == 1 and isinstance(records[0], dict):
        if _holds_arrays(records[0]):
            return from_memory(records[0], reading)
        if len(nested := [key for key, value in records[0].items() if _lists_sets(value)]) == 1:
            reading.note(f"The records are those in {nested[0]}.")
            return _sets(records[0][nested[0]], lambda row: f"record {row}", reading)
    return _sets(records, place, reading)


def _sets(records: list[Any], place: Place, reading: Reading) -> Stored:
    records = [{"points": record} if isinstance(record, list) else record for record in records]
    for row, record in enumerate(records):
        if not isinstance(record, dict):
            raise reading.error(
                f"{place(row)} is not an object or a list. Write one set or element per line."
            )
    if not records:
        raise reading.error("holds no records. Export it again.")
    return long_form(DataTable(_columns(records, place, reading), len(records), place), reading)


def _columns(records: Sequence[dict[str, Any]], place: Place, reading: Reading) -> list[DataColumn]:
    names = list(dict.fromkeys(name for record in records for name in record))
    reading.check_size(8 * len(names) * len(records), "its records", "Give every record the same keys.")
    return [_column(tidy(name), [record.get(name) for record in records], place, reading) for name in names]


def _records(text: str, reading: Reading) -> tuple[list[Any], Place]:
    lines = ["" if is_comment(line) else line.strip() for line in text.split("\n")]
    numbers = [number for number, line in enumerate(lines, 1) if line]
    records = []
    for number in numbers:
        try:
            records.append(json.loads(lines[number - 1].removesuffix(",")))
        except (ValueError, RecursionError) as error:
            if records:
                raise _invalid(number, error, reading) from error
            return _document("\n".join(lines), number, reading)
    if len(records) == 1 and isinstance(records[0], list):
        return _document("\n".join(lines).rstrip().removesuffix(","), numbers[0], reading)
    return records, lambda row: f"line {numbers[row]}"


def _document(text: str, first_line: int, reading: Reading) -> tuple[list[Any], Place]:
    """One JSON value, which may span lines."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        whole = isinstance(error, json.JSONDecodeError) and reading.path.suffix.lower() == ".json"
        raise _invalid(getattr(error, "lineno", 0) if whole else first_line, error, reading) from error
    return value if isinstance(value, list) else [value], lambda row: f"record {row}"


def _invalid(line: int, error: Exception, reading: Reading) -> Exception:
    cause = error.msg if isinstance(error, json.JSONDecodeError) else "too long or too deeply nested"
    return reading.error(f"line {line} is not valid JSON ({cause}). Correct it, or export the file again.")


def _holds_arrays(record: dict[str, Any]) -> bool:
    """Whether a lone record is a whole collection, with the arrays of an .npz."""
    return "offsets" in record or any(_depth(value) > _MAX_DEPTH_OF_SET for value in record.values())


def _lists_sets(value: Any) -> bool:
    """Whether this is a list of records that hold lists themselves, as no element of plain numbers does."""
    first = value[0] if isinstance(value, list) and value else None
    if not isinstance(first, dict) or {"x", "y"} <= {key for key, one in first.items() if not _depth(one)}:
        return False
    return any(isinstance(one, list) for one in first.values())


def _depth(value: Any) -> int:
    depth = 0
    while isinstance(value, list) and value:
        value, depth = value[0], depth + 1
    return depth


def _column(name: str, cells: Sequence[Any], place: Place, reading: Reading) -> DataColumn:
    first = next((cell[0] for cell in cells if isinstance(cell, list) and cell), "")
    if not isinstance(first, str):
        return _list_column(name, cells, first, place, reading)
    if all(isinstance(cell, float) for cell in cells):
        return DataColumn(name, np.array(cells))
    texts = ["" if cell is None else str(int(cell) if isinstance(cell, bool) else cell) for cell in cells]
    records = [cell if isinstance(cell, dict) else {} for cell in cells]
    members = partial(_columns, records, place, reading) if any(records) else None
    return DataColumn(name, np.array(texts, dtype=object), members=members)


def _list_column(name: str, cells: Sequence[Any], first: Any, place: Place, reading: Reading) -> DataColumn:
    fields: tuple[str, ...] = ()
    if isinstance(first, dict):
        numeric = [key for key, value in first.items() if isinstance(value, int | float)]
        fields = (*(axis for axis in AXES if axis in numeric), *(key for key in numeric if key not in AXES))
    shape = (len(fields or first),) if isinstance(first, list | dict) else ()
    arrays = []
    for row, cell in enumerate(cells):
        try:
            items = [[item[field] for field in fields] for item in cell] if fields else cell
            array = np.array(items, dtype=np.float64) if len(items) else np.empty((0, *shape))
        except (ValueError, TypeError, KeyError, OverflowError):
            array = np.empty(())
        if array.ndim == 0 or array.shape[1:] != shape:
            items = f"elements of {shape[0]} numbers each" if shape else "numbers"
            raise reading.error(f"{place(row)}: {name} is not a list of {items}, as elsewhere. Correct it.")
        arrays.append(array)
    return DataColumn(name, np.concatenate(arrays), np.array([len(array) for array in arrays]), fields)
