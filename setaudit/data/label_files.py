"""Labels and class names that are kept apart from the sets: --labels and --class-names."""

from __future__ import annotations

import csv
import os
import posixpath
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np

from setaudit.data.columns import key_of
from setaudit.data.formats.npy import open_npy, open_npz
from setaudit.data.joined import JoinedSource
from setaudit.data.labels import are_element_labels, texts_of
from setaudit.data.reading import Reading, listing, natural_key, read_text, tidy
from setaudit.data.stored import LazyArray, SetSource, Stored
from setaudit.data.tables.sniff import is_comment, split_rows
from setaudit.data.tables.table import is_index
from setaudit.files import will_read

_LABEL_KEYS = ("label", "labels", "class", "category", "y")
_NAME_KEYS = ("set_id", "file", "filename", "file_name", "path", "name", "id")


def given_class_names(reading: Reading) -> tuple[str, ...] | None:
    given = reading.options.class_names
    if given is None:
        return None
    if os.path.isfile(given):
        names = [tidy(line) for line in read_text(reading.of(Path(given))).split("\n") if line.strip()]
    else:
        names = [tidy(name) for name in given.split(",")]
    if len(names) < 2 or len(set(names)) < len(names):
        raise reading.error(
            f"--class-names gives {listing(names)}. List two or more different names with commas, "
            "or name a file that has one per line."
        )
    return tuple(names)


def with_given_labels(source: SetSource, class_names: tuple[str, ...] | None, reading: Reading) -> SetSource:
    per_set = dict(source.per_set)
    if reading.options.labels is not None:
        reading = reading.of(Path(reading.options.labels))
        labels = _read_labels(source, reading)
        if isinstance(source, Stored) and are_element_labels(labels, source, reading.hint.per_element):
            if source.interleaved and len(labels) != source.count:
                raise reading.error(
                    "has a label for each row of data whose sets are interleaved, so their order is unclear. "
                    "Save the labels with the data, as element_labels."
                )
            source = source.with_element_labels(labels)
        elif len(labels) == source.count:
            per_set["labels"] = labels
        else:
            raise reading.error(
                f"has {len(labels):,} labels for {source.count:,} sets. Give one for each stored set, "
                "or a table with a column that names the sets (--labels-by)."
            )
    elif class_names and source.class_names and "labels" in per_set:
        per_set["labels"] = _as_names(per_set["labels"], source.class_names, class_names)
    return replace(source, per_set=per_set, class_names=class_names or source.class_names)


def _as_names(labels: LazyArray, own: tuple[str, ...], given: tuple[str, ...]) -> LazyArray:
    """A file's numbered labels as its names, when --class-names puts those names in another order."""
    numbers = labels.whole
    if not set(own) <= set(given) or not labels.numeric or not np.isin(numbers, range(len(own))).all():
        return labels
    return LazyArray.of(np.array(own)[numbers.astype(np.int64)]) if numbers.size == len(numbers) else labels


def _read_labels(source: SetSource, reading: Reading) -> LazyArray:
    if not reading.path.is_file():
        raise reading.error("is not a file. Check the path given to --labels.")
    will_read(reading.path)
    suffix = reading.path.suffix.lower()
    if suffix in (".npy", ".npz"):
        columns = open_npz(reading) if suffix == ".npz" else {"label": open_npy(reading)}
        label = list(columns)[_label_column(list(columns), reading)]
    else:
        columns, label = _text_columns(source, reading)
    labels = columns.pop(label)
    names = {
        column: [tidy(name) for name in texts_of(array.whole).tolist()]
        for column, array in columns.items()
        if array.shape == (len(labels),) and not array.dtype.hasobject
    }
    by = reading.options.labels_by
    if by != "position" and (joined := _by_name(names, labels, source, reading)) is not None:
        return joined
    if by != "position" and source.names is not None and not _in_plain_order(source):
        reading.doubt_labels(
            f"The labels were matched by position to the sets {listing(source.names, 3)}.",
            "Add a column that names the sets, or pass --labels-by position if that order is right.",
        )
    return labels


def _in_plain_order(source: SetSource) -> bool:
    """Whether the order of the sets is the only likely one. That of files depends on who lists them."""
    if isinstance(source, JoinedSource) and len(source.members) > 1:
        return False
    names = list(source.names or ())
    return names == sorted(names, key=natural_key)


def _label_column(names: Sequence[str], reading: Reading) -> int:
    keys = [key_of(name) for name in names]
    given = reading.options.label_column
    found = [keys.index(key) for key in ((key_of(given),) if given else _LABEL_KEYS) if key in keys]
    if not found and len(names) != 1:
        raise reading.error(f"has no labels among {listing(names)}. Name them with --label-column.")
    return found[0] if found else 0


def _text_columns(source: SetSource, reading: Reading) -> tuple[dict[str, LazyArray], str]:
    """The columns of a list or table, numbered if it has no header, and the one that holds the labels."""
    rows = _rows(read_text(reading).split("\n"), source, reading)
    titles = next((at for at, row in enumerate(rows[:5]) if len(row) > 1 and "label" in map(key_of, row)), 0)
    reading.tally("Lines above the label table skipped as titles", titles)
    rows = rows[titles:]
    keys = {key_of(cell) for cell in rows[0]}
    header, given = [str(index) for index in range(len(rows[0]))], reading.options.label_column
    wanted = {*_LABEL_KEYS, key_of(given) if given and given not in header else "label"}
    if wanted & keys and not (len(header) == 1 and len(rows) == source.count):
        names = rows.pop(0)
        header = [name if name not in names[:at] else f"{name}.{at}" for at, name in enumerate(names)]
        label = header[_label_column(header, reading)]
    else:
        label = given if given is not None and given in header else header[-1]
        if len(header) > 2 and label != given:
            reading.doubt_labels(
                f"The last of the {len(header)} columns of {reading.path.name} was taken for the labels.",
                "Give the column's name, or its number from 0, with --label-column.",
            )
    cells = np.array(rows, dtype=str).reshape(len(rows), len(header))
    return {name: LazyArray.of(column) for name, column in zip(header, cells.T, strict=True)}, label


def _rows(lines: Sequence[str], source: SetSource, reading: Reading) -> list[list[str]]:
    lines = ["" if is_comment(line) or line.lower().startswith(("sep=", '"sep=')) else line for line in lines]
    filled = [line for line in lines if line.strip()] or [""]
    separator = next((mark for mark in "\t;," if mark in filled[0] or mark in filled[-1]), "\t")
    spaced = [line.split()[0] for line in filled if len(line.split()) > 1]
    if separator not in filled[-1] and source.names and _sets_named(spaced, source.names):
        separator = " "
    try:
        rows = list(split_rows(lines, separator))
    except csv.Error as error:
        raise reading.error(f"is not a table of labels ({error}). Write one label per line.") from error
    if not rows:
        raise reading.error("holds no labels. Write one per line.")
    for number, cells in rows:
        if len(cells) != len(rows[0][1]):
            raise reading.error(f"line {number} has {len(cells)} fields, not {len(rows[0][1])}. Correct it.")
    return [[tidy(cell) for cell in cells] for _, cells in rows]


def _by_name(
    columns: dict[str, list[str]], labels: LazyArray, source: SetSource, reading: Reading
) -> LazyArray | None:
    """Each set's label, by the column that names the most sets. None if no column is meant to name them."""
    by, set_column = reading.options.labels_by, reading.options.set_column
    stated = [column for column in columns if key_of(column) == key_of(by or set_column or "\0")]
    if by and not stated:
        raise reading.error(f"has no column {by!r}. Give --labels-by position, or one of {listing(columns)}.")
    usual = stated or [column for key in (*_NAME_KEYS, "0") for column in columns if key_of(column) == key]
    found = {}
    for column in dict.fromkeys(stated or [*usual, *columns]):
        own = source.per_set.get(column)
        if own is not None and own.ndim == 1 and len(np.unique(own.whole)) == source.count:
            found[column] = _sets_named(columns[column], texts_of(own.whole).tolist())
        if not found.get(column) and (column in usual or (source.names and not is_index(column))):
            found[column] = _sets_named(columns[column], source.names or list(map(str, range(source.count))))
    best = max(found, key=lambda column: len(found[column]), default=None)
    if best is None or not (usual or 2 * len(found[best]) > source.count):
        return None
    missing = next((index for index in range(source.count) if index not in found[best]), None)
    if missing is not None:
        raise reading.error(
            f"has no label for {source.describe(missing)}. Give each set a row with its name and label, "
            "or say how they are matched with --labels-by."
        )
    values = labels.whole
    chosen = values[[found[best][index][0] for index in range(source.count)]]
    for index, rows in found[best].items():
        if (values[rows] != chosen[index]).any():
            both = " and ".join(map(repr, np.unique(values[rows])[:2].tolist()))
            raise reading.error(f"gives {columns[best][rows[0]]} the labels {both}. Keep one.")
    for column, sets in found.items():
        if len(sets) == source.count and any((values[at] != chosen[i]).any() for i, at in sets.items()):
            reading.doubt_labels(
                f"The columns {best} and {column} of {reading.path.name} both name the sets, and disagree.",
                "Choose one with --labels-by.",
            )
    unused = len(values) - sum(map(len, found[best].values()))
    reading.tally("Rows of the label file that name no single set", unused)
    return LazyArray.of(chosen)


def _sets_named(cells: Sequence[str], names: Sequence[str]) -> dict[int, list[int]]:
    """The rows that name each set, by its id or the end of its path, with or without the file's ending.

    A closer match comes first, so `a.svs` stands for `a.npy` only if no row reads `a.npy` or `a`.
    """
    aliases: dict[str, int | None] = {}
    for index, name in enumerate(map(tidy, names)):
        stem = posixpath.splitext(name)[0]
        for alias in {*_tails(name), *_tails(stem), *_tails(re.sub(r"(\.[a-z]\w*)+$", "", name))}:
            aliases[alias] = None if alias in aliases else index
    aliases |= {tidy(name): index for index, name in enumerate(names)}
    matches: dict[int, dict[tuple[int, int], list[int]]] = {}
    for row, cell in enumerate(cells):
        path = str(PurePosixPath(cell.replace("\\", "/")))
        forms = [path, re.sub(r"\.[A-Za-z]\w{0,4}$", "", path), re.sub(r"^(\d+)\.0+$", r"\1", path)]
        ranked = ((rank, tail) for rank, form in enumerate(forms) for tail in _tails(form))
        rank, tail = next(((rank, tail) for rank, tail in ranked if tail in aliases), (0, "\0"))
        if (owner := aliases.get(tail)) is not None:
            matches.setdefault(owner, {}).setdefault((rank, -tail.count("/")), []).append(row)
    return {index: rows[min(rows)] for index, rows in matches.items()}


def _tails(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]
