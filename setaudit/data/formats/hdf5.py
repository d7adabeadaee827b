"""HDF5: the arrays of an .npz as datasets, at the top or in one group per split or set."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from setaudit.data.collection import offsets_of
from setaudit.data.joined import Member, join, split_named
from setaudit.data.labels import texts_of
from setaudit.data.layout import from_arrays
from setaudit.data.reading import Reading, listing, natural_key
from setaudit.data.stored import LazyArray, SetSource
from setaudit.errors import require

_CHUNK_CACHE_BYTES = 32 << 20
_MAX_DEPTH = 8
_SCANNED_ENTRIES = 1024
_LABEL_ATTRIBUTE = "/label"
"""Where a group's attribute `label` is kept among its arrays. No dataset can have this name."""
_PACKING = ("scale_factor", "add_offset", "scale", "offset", "_FillValue", "missing_value")


def read_hdf5(reading: Reading) -> SetSource:
    """The sets at the top of the file, or those of all its groups."""
    groups = open_hdf5(reading)
    if "" in groups:
        return from_arrays(groups[""], reading)
    members = []
    for name, arrays in groups.items():
        label = texts_of(arrays.pop(_LABEL_ATTRIBUTE).whole).item() if _LABEL_ATTRIBUTE in arrays else None
        member = Member.opened(name, from_arrays(arrays, reading), split=split_named(name.split("/")))
        members.append(member.with_default("labels", label))
    return join(members, reading)


def open_hdf5(reading: Reading) -> dict[str, dict[str, LazyArray]]:
    """The arrays of each group that holds sets, by its path. Data that has several paths is read once."""
    h5py = require("h5py", "formats", f"{reading.name}: reading HDF5")
    with reading.parsing("HDF5"):
        file = reading.streams.enter_context(h5py.File(reading.path, "r", rdcc_nbytes=_CHUNK_CACHE_BYTES))
        found = sorted(
            _walk(file, "", (), False, reading), key=lambda one: (not _names_split(one[0]), one[1])
        )
        groups, labels = {}, {}
        seen: dict[frozenset[Any], str] = {}
        for path, _, datasets in found:
            first = seen.setdefault(frozenset(one.id for one in datasets.values()), path) if path else path
            if first == path:
                arrays = {one.id: _array(one, name, reading) for name, one in reversed(datasets.items())}
                groups[path] = {name: arrays[one.id] for name, one in datasets.items()}
                if path and np.size(label := file[path].attrs.get("label", ())) == 1:
                    labels[path] = {_LABEL_ATTRIBUTE: LazyArray.of(np.asarray(label))}
            else:
                reading.note(f"`{path}` is a link to the same data as `{first}`, which was read once.")
    top = groups.pop("", {})
    paths = {f"{path}/{name}": array for path, arrays in groups.items() for name, array in arrays.items()}
    if reading.columns and all(name in paths for name in reading.columns):
        own = groups[reading.columns[0].rpartition("/")[0]]
        beside = {name: array for name, array in own.items() if array not in map(paths.get, reading.columns)}
        return {"": top | beside | {name: paths[name] for name in reading.columns}}
    holds_sets = any(array.ndim > 1 or array.offsets is not None for array in top.values())
    if not groups or holds_sets or any(name in top for name in reading.columns):
        reading.tally("Groups not read, because the top level holds the sets", len(groups))
        return {"": top}
    shared = {name: array for name, array in top.items() if name.endswith(("names", "classes"))}
    if len(groups) == 1:
        lengths = {len(array) for array in paths.values() if array.ndim > 1}
        shared |= {name: array for name, array in top.items() if len(array) in lengths}
    if unused := [name for name in top if name not in shared]:
        reading.note(
            f"The groups hold the sets, and these arrays above them were not used: {listing(unused)}."
        )
    return {name: shared | groups[name] | labels.get(name, {}) for name in sorted(groups, key=natural_key)}


def _names_split(path: str) -> bool:
    return split_named(path.split("/")) is not None


def _walk(
    group: Any, path: str, above: tuple[Any, ...], linked: bool, reading: Reading
) -> Iterator[tuple[str, bool, dict[str, Any]]]:
    """Each group that has datasets: its path, whether a soft link leads to it, and the datasets."""
    import h5py

    if path.count("/") > _MAX_DEPTH:
        raise reading.error(f"has groups nested more than {_MAX_DEPTH} deep. Save the sets near the top.")
    datasets, above = {}, (*above, group.id)
    for name in group:
        link = group.get(name, getlink=True)
        item = None if isinstance(link, h5py.ExternalLink) else group.get(name)
        if isinstance(link, h5py.ExternalLink) or (item is not None and item.file != group.file):
            raise _elsewhere(name, reading)
        soft = isinstance(link, h5py.SoftLink)
        if item is None and soft:
            reading.note(f"`{name}` is a link to `{link.path}`, which does not exist.")
        elif isinstance(item := group[name], h5py.Group) and item.id not in above:
            yield from _walk(item, f"{path}/{name}".lstrip("/"), above, linked or soft, reading)
        elif isinstance(item, h5py.Dataset) and item.shape is not None:
            datasets[name] = item
    if datasets:
        yield path, linked, datasets


def _array(dataset: Any, name: str, reading: Reading) -> LazyArray:
    import h5py

    if dataset.is_virtual or dataset.external:
        raise _elsewhere(name, reading)
    if ignored := [one for one in dataset.attrs if one in _PACKING]:
        reading.note(f"`{name}` was read as stored, without applying its attribute {listing(ignored)}.")
    text = h5py.check_string_dtype(dataset.dtype) is not None
    array = LazyArray(
        dataset.shape or (1,),
        np.dtype(str) if text else dataset.dtype,
        partial(_read, dataset, name, text, reading),
    )
    item = None if text else h5py.check_vlen_dtype(dataset.dtype)
    return array if item is None or dataset.ndim not in (1, 2) else _items(array, item, name, reading)


def _items(entries: LazyArray, dtype: Any, name: str, reading: Reading) -> LazyArray:
    """The items of variable-length entries as flat rows. A second axis lists the features."""
    sizes = np.empty(entries.shape, np.int64)
    for start in range(0, len(entries), _SCANNED_ENTRIES):
        stop = min(start + _SCANNED_ENTRIES, len(entries))
        sizes[start:stop] = np.frompyfunc(len, 1, 1)(entries.read(start, stop))
    if sizes.ndim > 1 and np.any(sizes != sizes[:, :1]):
        raise reading.error(f"the lists in a row of `{name}` differ in length. Save one value per element.")
    offsets = offsets_of(sizes[:, 0] if sizes.ndim > 1 else sizes)

    def read(start: int, stop: int) -> NDArray[Any]:
        first, last = int(offsets.searchsorted(start, "right")) - 1, int(offsets.searchsorted(stop))
        lists = entries.read(first, last) if start < stop else ()
        rows = [np.stack(one, axis=-1) if sizes.ndim > 1 else one for one in lists]
        filled = [one for one in rows if len(one)] or [np.empty((0, *entries.shape[1:]), dtype)]
        return np.concatenate(filled)[start - offsets[first] : stop - offsets[first]]

    return LazyArray((int(offsets[-1]), *entries.shape[1:]), np.dtype(dtype), read, offsets=offsets)


def _read(dataset: Any, name: str, text: bool, reading: Reading, start: int, stop: int) -> NDArray[Any]:
    values = max((stop - start) * math.prod(dataset.shape[1:]), math.prod(dataset.chunks or ()))
    remedy = "Use fewer sets (--sample), or save it in smaller sets and chunks."
    reading.check_size(values * dataset.dtype.itemsize, f"reading `{name}`", remedy)
    with reading.parsing("HDF5"), _naming_missing_filter(dataset, name, reading):
        source = dataset.asstr("utf-8", "replace") if text else dataset
        return np.atleast_1d(
            np.asarray(source[start:stop] if dataset.shape else source[()], str if text else None)
        )


@contextmanager
def _naming_missing_filter(dataset: Any, name: str, reading: Reading) -> Iterator[None]:
    import h5py

    try:
        yield
    except OSError as error:
        settings = dataset.id.get_create_plist()
        for code, _, _, title in map(settings.get_filter, range(settings.get_nfilters())):
            if not h5py.h5z.filter_avail(code):
                called = f" ({title.decode('latin-1')[:40]})" if title else ""
                raise reading.error(
                    f"`{name}` is compressed with the HDF5 filter {code}{called}, which is not "
                    "installed. Set HDF5_PLUGIN_PATH to its folder (the hdf5plugin package has the common "
                    "ones), or save the file again with gzip."
                ) from error
        raise


def _elsewhere(name: str, reading: Reading) -> Exception:
    return reading.error(
        f"`{name}` is stored in another file, which the report's hash would miss. Name that file."
    )
