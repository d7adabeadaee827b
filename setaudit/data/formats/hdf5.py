"""HDF5: the arrays of an .npz as datasets, at the top or in one group per split or set."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from setaudit.data.joined import Member, join, split_named
from setaudit.data.layout import from_arrays
from setaudit.data.reading import Reading, natural_key
from setaudit.data.stored import LazyArray, SetSource
from setaudit.errors import require

_CHUNK_CACHE_BYTES = 32 << 20
_MAX_DEPTH = 8


def read_hdf5(reading: Reading) -> SetSource:
    h5py = require("h5py", "formats", f"{reading.name}: reading HDF5")
    with reading.parsing("HDF5"):
        file = reading.streams.enter_context(h5py.File(reading.path, "r", rdcc_nbytes=_CHUNK_CACHE_BYTES))
        groups = _groups(file, "", reading)
    top = groups.pop("", {})
    if not groups or any(array.ndim > 1 for array in top.values()):
        reading.tally("Groups not read, because the top level holds the sets", len(groups))
        return from_arrays(top, reading)
    shared = {name: array for name, array in top.items() if name.endswith(("names", "classes"))}
    members = []
    for name in sorted(groups, key=natural_key):
        source = from_arrays({**shared, **groups[name]}, reading)
        members.append(Member.opened(name, source, split=split_named(name.split("/"))))
    return join(members, reading)


def _groups(group: Any, path: str, reading: Reading) -> dict[str, dict[str, LazyArray]]:
    """The datasets of each group that has some, by the group's path."""
    import h5py

    if path.count("/") > _MAX_DEPTH:
        raise reading.error(f"has groups nested more than {_MAX_DEPTH} deep. Save the sets near the top.")
    groups: dict[str, dict[str, LazyArray]] = {}
    for name in group:
        if isinstance(group.get(name, getlink=True), h5py.ExternalLink):
            raise _elsewhere(name, reading)
        item = group[name]
        if isinstance(item, h5py.Group):
            groups.update(_groups(item, f"{path}/{name}".lstrip("/"), reading))
        elif isinstance(item, h5py.Dataset) and item.shape is not None:
            groups.setdefault(path, {})[name] = _array(item, name, reading)
    return groups


def _array(dataset: Any, name: str, reading: Reading) -> LazyArray:
    import h5py

    if dataset.is_virtual or dataset.external:
        raise _elsewhere(name, reading)
    text = h5py.check_string_dtype(dataset.dtype) is not None
    return LazyArray(
        dataset.shape or (1,),
        np.dtype(str) if text else dataset.dtype,
        partial(_read, dataset, name, text, reading),
    )


def _read(dataset: Any, name: str, text: bool, reading: Reading, start: int, stop: int) -> NDArray[Any]:
    values = max((stop - start) * math.prod(dataset.shape[1:]), math.prod(dataset.chunks or ()))
    remedy = "Use fewer sets (--sample), or save it in smaller sets and chunks."
    reading.check_size(values * dataset.dtype.itemsize, f"reading `{name}`", remedy)
    with reading.parsing("HDF5"):
        source = dataset.asstr("utf-8", "replace") if text else dataset
        return np.atleast_1d(
            np.asarray(source[start:stop] if dataset.shape else source[()], str if text else None)
        )


def _elsewhere(name: str, reading: Reading) -> Exception:
    return reading.error(
        f"`{name}` is stored in another file, which the report's hash would miss. Name that file."
    )
