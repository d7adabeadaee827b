"""Works out a text table's separator, its header, and where its data starts."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from setaudit.data.columns import key_of
from setaudit.data.reading import Reading
from setaudit.data.tables.table import ROLE_NAMES, is_missing, is_number

COMMENTS = ("#", "//", "%", "```")
_SEPARATORS = ("\t", ";", ",", "|")
_SAMPLE_ROWS = 60

Row = tuple[int, list[str]]
"""A line number, from 1, and the cells that start on that line."""


@dataclass(frozen=True)
class TextLayout:
    separator: str
    """A space stands for any run of spaces and tabs."""
    header: list[str] | None
    first: Row
    """The first row of data."""


def is_comment(line: str) -> bool:
    # A spreadsheet's error values, such as #N/A and #DIV/0!, are data.
    return line.lstrip().startswith(COMMENTS) and not re.match(r"\s*#(N/A|[A-Z/0]+[!?])", line)


def split_rows(lines: Sequence[str], separator: str, start: int = 0) -> Iterator[Row]:
    """The rows from line index `start` on, without blank ones and comments. Raises `csv.Error`."""
    source: Iterable[str] = ("" if is_comment(line) else line for line in islice(lines, start, None))
    if separator == " ":
        source = (line.replace("\t", " ").strip() for line in source)
    reader = csv.reader((line + "\n" for line in source), delimiter=separator, skipinitialspace=True)
    number = start + 1
    for cells in reader:
        if "".join(cells).strip():
            yield number, cells
        number = start + reader.line_num + 1


def sniff(lines: Sequence[str], reading: Reading) -> TextLayout:
    declared = re.fullmatch(r'"?sep=(.)"?', lines[0], re.IGNORECASE)
    start = 1 if declared else 0
    separator = declared[1] if declared and declared[1] in _SEPARATORS else find_separator(lines)
    rows = _sample(lines, separator, start)
    if not any(_numbers(cells) for _, cells in rows):
        raise reading.error("has no rows of numbers. Save one element per row, with its features in columns.")
    header, first = _by_names(rows, reading) or _by_numbers(rows, separator)
    if first == len(rows):
        raise reading.error("has a header and no rows of data. Export it again.")
    skipped = first - (header is not None)
    reading.tally("Lines above the data skipped as titles or units", skipped)
    # Comments above the table are ordinary; one inside it may be a row whose id starts with #.
    inside = lines[rows[first if header is None else header][0] :]
    reading.tally("Comment lines skipped among the data", sum(map(is_comment, inside)))
    if header is None:
        return TextLayout(separator, _commented_header(lines, rows[first], separator), rows[first])
    return TextLayout(separator, _with_row_names(rows[header][1], rows[first:], separator), rows[first])


def find_separator(lines: Sequence[str]) -> str:
    """The separator that yields the most numbers, and then the fewest other cells."""
    scores = {}
    for separator in (*_SEPARATORS, " "):
        rows = [cells for _, cells in _sample(lines, separator, 0)[-20:]]
        numbers = sum(map(_numbers, rows))
        others = sum(len(_filled(cells)) for cells in rows) - numbers
        # Labels such as "class 1" also fall into numbers at spaces; a table of numbers alone does not.
        doubtful = separator == " " and any(len(cells) > _numbers(cells) for cells in rows[-1:])
        splits = any(len(cells) > 1 for cells in rows)
        scores[separator] = (numbers > 0 and splits and not doubtful, numbers, splits, -others)
    return max(scores, key=lambda separator: scores[separator])


def holds_numbers(lines: Sequence[str]) -> bool:
    return any(_numbers(cells) for _, cells in _sample(lines, find_separator(lines), 0))


def _sample(lines: Sequence[str], separator: str, start: int) -> list[Row]:
    try:
        return list(islice(split_rows(lines, separator, start), _SAMPLE_ROWS))
    except csv.Error:
        return []


def _numbers(cells: Sequence[str]) -> int:
    return sum(map(is_number, cells))


def _filled(cells: Sequence[str]) -> list[str]:
    return [cell.strip() for cell in cells if cell.strip()]


def _is_header(cells: Sequence[str], known: Iterable[str | None] = ()) -> bool:
    keys = {key_of(cell) for cell in cells}
    names = {*ROLE_NAMES["set"], *(key_of(name) for name in known if name and not is_number(name))}
    return bool(keys & names) or {"x", "y"} <= keys


def _by_names(rows: Sequence[Row], reading: Reading) -> tuple[int, int] | None:
    """The positions of the header and the first data row, if a row holds the usual column names."""
    known = (reading.options.set_column, reading.options.label_column)
    header = next((index for index, (_, cells) in enumerate(rows) if _is_header(cells, known)), None)
    if header is None or any(2 * _numbers(cells) > len(rows[header][1]) for _, cells in rows[:header]):
        return None
    below = rows[header + 1][1] if header + 1 < len(rows) else []
    units = below and not _numbers(below) and not any(is_missing(c) and c != "-" for c in _filled(below))
    return header, header + (2 if units else 1)


def _by_numbers(rows: Sequence[Row], separator: str) -> tuple[int | None, int]:
    """The data starts at the first row with about as many numbers as most rows have."""
    counts = [_numbers(cells) for _, cells in rows]
    usual = Counter(count for count in reversed(counts) if count).most_common(1)[0][0]
    first = next(index for index, count in enumerate(counts) if 2 * count >= usual)
    if _counts_columns(rows[first][1], rows[first + 1 :]):
        return first, first + 1
    width = 1 + max(index for index, cell in enumerate(rows[first][1]) if cell.strip())
    headers = {index: _with_row_names(rows[index][1], rows[first:], separator) for index in range(first)}
    fitting = [index for index, names in headers.items() if len(_filled(names[1:width])) == width - 1]
    return max(reversed(fitting), key=lambda index: len(set(headers[index])), default=None), first


def _with_row_names(header: list[str], data: Sequence[Row], separator: str) -> list[str]:
    """The header, with a blank for the row counter that R and pandas leave unnamed between spaces."""
    if separator != " " or len(data[0][1]) != len(header) + 1:
        return header
    counters = [cells[0] for _, cells in data]
    counts = any(counters == [str(start + step) for step in range(len(data))] for start in (0, 1))
    return ["", *header] if counts else header


def _counts_columns(cells: Sequence[str], later: Sequence[Row]) -> bool:
    """Whether a row is the header that pandas writes for unnamed columns: 0, 1, 2, ..."""
    numbers = [cell for cell in cells if is_number(cell)]
    if not later or numbers != [str(index) for index in range(len(numbers))]:
        return False
    if cells[0] == "" or any(key_of(cell) in ROLE_NAMES["labels"] for cell in cells):
        return True
    fractions = all(not cell.strip().lstrip("-").isdigit() for _, row in later for cell in row)
    return len(numbers) == len(cells) > 1 and fractions


def _commented_header(lines: Sequence[str], first: Row, separator: str) -> list[str] | None:
    """Column names in a comment above the data, where np.savetxt and CloudCompare put them."""
    number, cells = first
    if number < 2 or not is_comment(lines[number - 2]):
        return None
    for _, names in _sample([lines[number - 2].lstrip("#/% ")], separator, 0):
        if len(names) == len(cells) and _is_header(names):
            return names
    return None
