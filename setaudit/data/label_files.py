"""Labels and class names that are kept apart from the sets: --labels and --class-names."""

from __future__ import annotations

import csv
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from setaudit.data.columns import key_of
from setaudit.data.formats.npy import open_npy, open_npz
from setaudit.data.reading import Reading, listing, read_text, tidy
from setaudit.data.stored import LazyArray, SetSource
from setaudit.data.tables.sniff import split_rows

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
        per_set["labels"] = LazyArray.of(_read_labels(source, reading.of(Path(reading.options.labels))))
    elif class_names and source.class_names and "labels" in per_set:
        per_set["labels"] = _as_names(per_set["labels"], source.class_names, class_names)
    return replace(source, per_set=per_set, class_names=class_names or source.class_names)


def _as_names(labels: LazyArray, own: tuple[str, ...], given: tuple[str, ...]) -> LazyArray:
    """A file's numbered labels as its names, when --class-names puts those names in another order."""
    numbers = labels.whole
    if not set(own) <= set(given) or not labels.numeric or not np.isin(numbers, range(len(own))).all():
        return labels
    return LazyArray.of(np.array(own)[numbers.astype(np.int64)]) if numbers.size == len(numbers) else labels


def _read_labels(source: SetSource, reading: Reading) -> NDArray[Any]:
    if not reading.path.is_file():
        raise reading.error("is not a file. Check the path given to --labels.")
    suffix = reading.path.suffix.lower()
    if suffix in (".npy", ".npz"):
        _note_order(source, reading)
    if suffix == ".npy":
        labels = open_npy(reading).whole
    elif suffix == ".npz":
        arrays = open_npz(reading)
        labels = arrays[list(arrays)[_label_column(list(arrays), reading)]].whole
    else:
        labels = np.array(_from_text(source, reading), dtype=str)
    if len(labels) != source.count:
        raise reading.error(
            f"has {len(labels):,} labels for {source.count:,} sets. Give one for each stored set."
        )
    return labels


def _note_order(source: SetSource, reading: Reading) -> None:
    if source.names is not None:
        reading.note(f"The labels were matched by position to the sets {listing(source.names, 3)}.")


def _label_column(names: Sequence[str], reading: Reading) -> int:
    keys = [key_of(name) for name in names]
    given = reading.options.label_column
    found = [keys.index(key) for key in ((key_of(given),) if given else _LABEL_KEYS) if key in keys]
    if not found and len(names) != 1:
        raise reading.error(f"has no labels among {listing(names)}. Name them with --label-column.")
    return found[0] if found else 0


def _from_text(source: SetSource, reading: Reading) -> list[str]:
    """One label per line, or rows of a set's name and its label."""
    rows = _rows(read_text(reading).split("\n"), source, reading)
    keys = [key_of(cell) for cell in rows[0]]
    label, name = len(keys) - 1, 0 if len(keys) > 1 else None
    wanted = {*_LABEL_KEYS, key_of(reading.options.label_column or "label")}
    if wanted & set(keys) and not (len(keys) == 1 and len(rows) == source.count):
        label = _label_column(rows.pop(0), reading)
        name_keys = (key_of(reading.options.set_column or "set_id"), *_NAME_KEYS)
        name = next((keys.index(key) for key in name_keys if key in keys), None)
    if name is None:
        _note_order(source, reading)
        return [row[label] for row in rows]
    return _by_name([(row[name], row[label]) for row in rows], source, reading)


def _rows(lines: Sequence[str], source: SetSource, reading: Reading) -> list[list[str]]:
    filled = [line for line in lines if line.strip()]
    separator = next((mark for mark in "\t;," if mark in filled[0] or mark in filled[-1]), "\t")
    if separator not in filled[-1] and source.names and filled[-1].split()[0] in _aliases(source):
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


def _aliases(source: SetSource) -> dict[str, int | None]:
    """The set that each name stands for: its id, path, file name or stem. None where that is not one set."""
    names = [tidy(name) for name in source.names or map(str, range(source.count))]
    aliases: dict[str, int | None] = {}
    for index, name in enumerate(names):
        for alias in {PurePosixPath(name).name, PurePosixPath(name).stem}:
            aliases[alias] = None if alias in aliases else index
    return aliases | {name: index for index, name in enumerate(names)}


def _by_name(pairs: Sequence[tuple[str, str]], source: SetSource, reading: Reading) -> list[str]:
    aliases = _aliases(source)
    labels: dict[int, str] = {}
    for name, label in pairs:
        path = PurePosixPath(name.replace("\\", "/"))
        index = aliases.get(str(path), aliases.get(path.name))
        if index is None:
            reading.tally("Rows of the label file that name no single set", 1)
        elif labels.setdefault(index, label) != label:
            raise reading.error(f"gives {name} the labels {labels[index]!r} and {label!r}. Keep one.")
    missing = [index for index in range(source.count) if index not in labels]
    if missing:
        raise reading.error(
            f"has no label for {source.describe(missing[0])}. Give each set a row with its name and label."
        )
    return [labels[index] for index in range(source.count)]
