"""CSV, TSV and space-separated tables."""

from __future__ import annotations

import csv
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from setaudit.data.columns import key_of
from setaudit.data.reading import Reading, read_text, tidy
from setaudit.data.stored import Stored
from setaudit.data.tables.long import long_form
from setaudit.data.tables.pieces import text_in_pieces
from setaudit.data.tables.sniff import Row, TextLayout, is_comment, sniff, split_rows
from setaudit.data.tables.table import ROLE_NAMES, DataColumn, DataTable, is_number

_SUMMARIES = ("total", "totals", "grand_total")


def read_delimited(reading: Reading) -> Stored:
    """The sets of a text table."""
    layouts = []

    def parse(lines: list[str], above: int, own: Reading) -> Stored:
        if above == 0:
            layouts.append(layout := sniff(lines, own))
        else:
            own.tally("Comment lines skipped among the data", sum(map(is_comment, lines)))
            with own.parsing("text"):
                rows = split_rows(lines, layouts[0].separator)
                layout = replace(layouts[0], first=next(row for row in rows if row[1] != layouts[0].header))
        return long_form(parse_table(lines, own, layout, above), own)

    stored = text_in_pieces(parse, reading)
    return stored or long_form(parse_table(read_text(reading).split("\n"), reading), reading)


def parse_table(
    lines: Sequence[str], reading: Reading, shape: TextLayout | None = None, above: int = 0
) -> DataTable:
    """The table in these lines. For a piece of a file, `above` lines precede them."""
    shape = shape or sniff(lines, reading)
    names = _names(shape)
    table = _parse_plain(lines, shape, names, above, reading) or _parse_carefully(
        lines, shape, names, above, reading
    )
    columns = [column for column in table.columns if column.name or any(column.texts())]
    if shape.header is None:
        empty = len(names) - len(columns) - (names[-1] == "")
        reading.tally("Empty columns skipped", empty)
        columns = [DataColumn(str(index), column.values) for index, column in enumerate(columns)]
    return DataTable(columns, table.length, table.place, named=shape.header is not None)


def _names(shape: TextLayout) -> list[str]:
    if shape.header is None:
        return [str(index) if cell.strip() else "" for index, cell in enumerate(shape.first[1])]
    return [tidy(name) for name in shape.header]


def _parse_plain(
    lines: Sequence[str], shape: TextLayout, names: list[str], above: int, reading: Reading
) -> DataTable | None:
    """The table by numpy's parser, which is several times faster, if nothing in it is unusual."""
    start, cells = shape.first
    if len(cells) != len(names) or reading.options.decimal == "comma":
        return None
    body = lines[start - 1 :]
    if any('"' in line or is_comment(line) for line in body if '"' in line or not line[:1].isdigit()):
        return None
    options = reading.options
    exact = {*ROLE_NAMES["set"], *ROLE_NAMES["labels"]}
    exact |= {key_of(name) for name in (options.set_column, options.label_column) if name}
    kinds = [
        float if is_number(cell) and not {key_of(name), str(index)} & exact else object
        for index, (name, cell) in enumerate(zip(names, cells, strict=True))
    ]
    dtype = [(str(index), kind) for index, kind in enumerate(kinds)]
    try:
        parsed = np.loadtxt(body, dtype, comments=None, delimiter=shape.separator.strip(" ") or None, ndmin=1)
    except ValueError:
        return None
    if _is_summary([str(cell) for cell in parsed[-1]], [str(cell) for cell in parsed[max(-2, -len(parsed))]]):
        return None

    def place(row: int) -> str:
        rows = islice(split_rows(lines, shape.separator, start - 1), row, None)
        return f"line {above + next(rows, (start,))[0]}"

    return DataTable(
        [DataColumn(name, parsed[str(index)]) for index, name in enumerate(names)], len(parsed), place
    )


def _parse_carefully(
    lines: Sequence[str], shape: TextLayout, names: list[str], above: int, reading: Reading
) -> DataTable:
    try:
        rows = list(_data_rows(lines, shape, len(names), reading))
    except csv.Error as error:
        raise reading.error(f"is not a table ({error}). Look for a quote that is never closed.") from error
    if not rows:
        raise reading.error("has a header and no rows of data. Export it again.")
    if len(rows) > 1 and _is_summary(rows[-1][1], rows[-2][1]):
        reading.note(f"The row of totals on line {above + rows.pop()[0]} was skipped.")
    numbers = [number for number, _ in rows]
    cells = np.array([row for _, row in rows], dtype=object)
    columns = [DataColumn(name, cells[:, index]) for index, name in enumerate(names)]
    return DataTable(columns, len(rows), lambda row: f"line {above + numbers[row]}")


def _data_rows(lines: Sequence[str], shape: TextLayout, width: int, reading: Reading) -> Iterator[Row]:
    start = shape.first[0] - 1
    needed = 1 + max(index for index, name in enumerate(_names(shape)) if name or index == 0)
    for number, cells in split_rows(lines, shape.separator, start):
        if cells == shape.header:
            reading.tally("Repeats of the header skipped", 1)
        elif len(cells) == width:
            yield number, cells
        elif len(cells) >= needed and not "".join(cells[width:]).strip():
            yield number, (cells + [""] * width)[:width]
        else:
            commas = " Quote numbers that have decimal commas." if shape.separator == "," else ""
            raise reading.error(
                f"line {number} has {len(cells)} fields, and the table has {width}. "
                f"Complete or remove that line.{commas if len(cells) > width else ''}"
            )


def _is_summary(last: Sequence[str], before: Sequence[str]) -> bool:
    return key_of(last[0]) in _SUMMARIES and last[0] != before[0]
