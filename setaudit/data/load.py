"""Loads sets from a file or from memory."""

from __future__ import annotations

import os
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from setaudit.data.collection import Origin, SetCollection
from setaudit.data.folder import Folder, find_files, is_glob, matching_files, read_folder
from setaudit.data.formats.detect import READERS, read_file, suffix_of
from setaudit.data.gather import gather
from setaudit.data.hint import DataHint
from setaudit.data.label_files import given_class_names, with_given_labels
from setaudit.data.memory import fingerprint, from_memory
from setaudit.data.reading import Reading
from setaudit.data.select import select
from setaudit.errors import InputError
from setaudit.files import sha256_of
from setaudit.options.data import DataOptions

MAX_SETS = 100_000_000


def load_sets(
    data: Any,
    options: DataOptions | None = None,
    hint: DataHint | None = None,
    default_sample: int | None = None,
) -> SetCollection:
    """The sets of `data` that `options` select, in float64 and without padding.

    `data` is a file, folder or glob, an array, a list or dict of arrays, or a `SetCollection`. `hint` says
    what a model expects. `default_sample` applies when neither `sample` nor `first` is set.
    """
    path = os.path.expanduser(data) if isinstance(data, str | os.PathLike) else None
    if path == "":
        raise InputError("The data path is empty. Name a file, a folder or a glob.")
    with ExitStack() as streams:
        reading = Reading(path or "data", options or DataOptions(), hint or DataHint(), streams)
        try:
            sets = _load(data, path is not None, reading, default_sample)
        except OSError as error:
            raise InputError(
                f"{error.filename or reading.name}: cannot be read ({error.strerror}). "
                "Check the path and its permissions."
            ) from error
        except MemoryError as error:
            raise reading.error(
                "does not fit in memory. Use less of it, with --sample or --points."
            ) from error
    if isinstance(data, SetCollection):
        return replace(sets, ids=data.ids[sets.ids], origin=_narrowed(data.origin, sets.origin))
    return sets


def files_read(data: Any, options: DataOptions | None = None) -> list[Path]:
    """Every file that loading `data` would read, so that no output overwrites one. Bad paths are left out."""
    options = options or DataOptions()
    files = [Path(name) for name in (options.labels, options.class_names) if name]
    if isinstance(data, str | os.PathLike) and os.fspath(data):
        path = Path(os.path.expanduser(data))
        with suppress(OSError):
            root, found = matching_files(path)
            files += [path, *(root / file for file in found if suffix_of(file) in READERS)]
    return [file for file in dict.fromkeys(files) if os.path.isfile(file)]


def _load(data: Any, on_disk: bool, reading: Reading, default_sample: int | None) -> SetCollection:
    class_names = given_class_names(reading)
    folder = _folder(reading) if on_disk else None
    if folder is not None:
        source = read_folder(folder, class_names or (), reading)
    else:
        source = read_file(reading) if on_disk else from_memory(data, reading)
    if source.count == 0:
        raise reading.error("holds no sets. Save at least one.")
    if source.count > MAX_SETS:
        raise reading.error(f"declares {source.count:,} sets, above the limit of {MAX_SETS:,}. Split it.")
    source = with_given_labels(source, class_names, reading)
    ids, steps = select(source, reading, default_sample)
    sets = gather(source, ids, reading)
    if folder is not None:
        sha256 = folder.sha256()
    else:
        sha256 = sha256_of([reading.path]) if on_disk else fingerprint(sets)
    origin = replace(
        sets.origin,
        path=reading.name if on_disk else None,
        sha256=sha256,
        stored_sets=source.count,
        selection=_selection(steps, source.count, reading.options),
        notes=reading.written_notes(),
    )
    return replace(sets, origin=origin)


def _folder(reading: Reading) -> Folder | None:
    """The files of a folder or glob; None for a single file."""
    if reading.path.is_file():
        return None
    if reading.path.is_dir() or (is_glob(reading.name) and not reading.path.exists()):
        return find_files(reading)
    if reading.path.exists():
        raise reading.error("is not a regular file, and data is read more than once. Save it to a file.")
    raise reading.error("does not exist. Check the path.")


def _selection(steps: list[str], stored_sets: int, options: DataOptions) -> str:
    several = stored_sets > 1
    changes = []
    if options.points is not None:
        changes.append(f"{options.points:,} points{' of each' if several else ''} (seed {options.seed})")
    if options.normalize != "none":
        changes.append(f"normalised ({options.normalize})")
    if not steps and (several or not changes):
        steps = [Origin().selection]
    return ", ".join(steps + changes)


def _narrowed(earlier: Origin, later: Origin) -> Origin:
    """The origin of sets that were selected from an already loaded collection."""
    if not earlier.sha256:
        return later
    steps = [origin.selection for origin in (earlier, later) if origin.selection != Origin().selection]
    notes = tuple(dict.fromkeys(earlier.notes + later.notes))
    return replace(earlier, selection=", then ".join(steps) or earlier.selection, notes=notes)
