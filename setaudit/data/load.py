"""Loads sets from a file or from memory, and selects among them: --split, then --first, then --sample."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from setaudit.arrays import Ints
from setaudit.data.collection import Origin, SetCollection
from setaudit.data.folder import Folder, find_files, is_glob, read_folder
from setaudit.data.formats.detect import named_arrays, read_file
from setaudit.data.gather import gather
from setaudit.data.hint import DataHint
from setaudit.data.label_files import given_class_names, with_given_labels
from setaudit.data.labels import texts_of
from setaudit.data.memory import fingerprint, from_memory, mapped_arrays
from setaudit.data.reading import Reading, listing
from setaudit.data.stored import SetSource
from setaudit.errors import InputError
from setaudit.files import sha256_of
from setaudit.options.data import DataOptions

MAX_SETS = 100_000_000
MAX_SELECTED = 10_000_000


def load_sets(
    data: Any,
    options: DataOptions | None = None,
    hint: DataHint | None = None,
    default_sample: int | None = None,
    keep_empty: Callable[[], bool] | None = None,
) -> SetCollection:
    """The sets of `data` that `options` select, in float64 and without padding.

    `data` is a file, folder or glob, an array, a list or dict of arrays, or a `SetCollection`. `hint` says
    what a model expects. `default_sample` applies when neither `sample` nor `first` is set. Empty sets are
    counted and left out, unless `keep_empty`, which is asked only if there is one, returns true.
    """
    path = os.path.expanduser(data) if isinstance(data, str | os.PathLike) else None
    if path == "":
        raise InputError("The data path is empty. Name a file, a folder or a glob.")
    with ExitStack() as streams:
        options = options or DataOptions()
        sample = None if options.sample == "all" else options.sample or default_sample
        in_part = any((sample, options.first, options.split, options.points))
        reading = Reading(path or "data", options, hint or DataHint(), streams, in_part=in_part)
        try:
            sets = _load(data, path is not None, reading, default_sample, keep_empty)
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


def stored_arrays(data: Any, options: DataOptions | None = None) -> dict[str, tuple[tuple[int, ...], str]]:
    """The shape and type of each array of an .npz, HDF5 file or dict. Nothing for other data, or bad data."""
    with ExitStack() as streams, suppress(InputError, OSError):
        path = os.path.expanduser(data) if isinstance(data, str | os.PathLike) else None
        reading = Reading(path or "data", options or DataOptions(), DataHint(), streams)
        if path and (folder := _folder(reading)):
            reading = reading.of(folder.root / folder.files[0])
        in_memory = mapped_arrays(data, reading) if isinstance(data, Mapping) else {}
        arrays = named_arrays(reading) if path else in_memory
        return {name: (array.shape, array.dtype.name) for name, array in arrays.items()}
    return {}


def _load(
    data: Any,
    on_disk: bool,
    reading: Reading,
    default_sample: int | None,
    keep_empty: Callable[[], bool] | None,
) -> SetCollection:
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
    ids, steps = _select(source, reading, default_sample)
    sets = gather(source, ids, reading, keep_empty)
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
        doubts=tuple(dict.fromkeys(reading.doubts)),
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
    return replace(
        earlier,
        selection=", then ".join(steps) or earlier.selection,
        notes=tuple(dict.fromkeys(earlier.notes + later.notes)),
        doubts=tuple(dict.fromkeys(earlier.doubts + later.doubts)),
        empty_sets=earlier.empty_sets + later.empty_sets,
    )


def _select(source: SetSource, reading: Reading, default_sample: int | None) -> tuple[Ints, list[str]]:
    """The increasing indices of the chosen sets, and a phrase for each step that narrowed them."""
    options = reading.options
    in_split = None if options.split is None else _in_split(source, options.split, reading)
    steps = [] if in_split is None else [f"split {options.split}"]
    count = source.count if in_split is None else len(in_split)
    if options.first is not None and options.first < count:
        steps.append(f"first {options.first:,} of {count:,}")
        count = options.first
    unset = options.sample is None and options.first is None
    sample = default_sample if unset else _sample_size(options.sample)
    if min(count, sample or count) > MAX_SELECTED:
        raise reading.error(f"more than the limit of {MAX_SELECTED:,} sets are selected. Use --sample.")
    if sample is not None and sample < count:
        steps.append(f"sample of {sample:,} from {count:,} (seed {options.seed})")
        chosen = np.sort(np.random.default_rng(options.seed).choice(count, sample, replace=False))
    else:
        chosen = np.arange(count)
    return chosen if in_split is None else in_split[chosen], steps


def _sample_size(sample: int | str | None) -> int | None:
    if sample is None or sample == "all":
        return None
    if not str(sample).isdecimal() or int(sample) < 1:
        raise InputError(f"--sample is {sample!r}. Give a positive number of sets, or all.")
    return int(sample)


def _in_split(source: SetSource, split: str, reading: Reading) -> Ints:
    if "split" not in source.per_set:
        raise reading.error(
            f"has no splits, so --split {split} selects nothing. Drop it, or add a `split` array or column."
        )
    splits = texts_of(source.per_set["split"].whole).ravel()
    ids = np.flatnonzero(splits == split)
    if len(ids) == 0 or len(splits) != source.count:
        raise reading.error(f"has no split {split!r}. Choose from: {listing(np.unique(splits))}.")
    return ids
