"""NumPy's .npy and .npz files. Nothing is unpickled, and large arrays are read in parts."""

import math
import warnings
import zipfile
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from setaudit.data.layout import OBJECT_ARRAY, from_array, from_arrays
from setaudit.data.reading import GIB, Reading
from setaudit.data.stored import LazyArray, Stored

MAX_UNPACKED_BYTES = 16 * GIB
"""A compressed array is unpacked from its start to reach any set, so its size is limited too."""


def read_npy(reading: Reading) -> Stored:
    return from_array(open_npy(reading), reading)


def read_npz(reading: Reading) -> Stored:
    return from_arrays(open_npz(reading), reading)


def open_npy(reading: Reading) -> LazyArray:
    stream = reading.streams.enter_context(reading.path.open("rb"))
    return _open_array(stream, reading.path.stat().st_size, "the array", reading)


def open_npz(reading: Reading) -> dict[str, LazyArray]:
    arrays = {}
    with reading.parsing(".npz"):
        archive = reading.streams.enter_context(zipfile.ZipFile(reading.path))
        for member in archive.infolist():
            if not member.filename.endswith(".npy"):
                continue
            name = member.filename.removesuffix(".npy")
            if member.compress_type != zipfile.ZIP_STORED:
                remedy = "Save it uncompressed, and use --sample or --points."
                reading.check_size(member.file_size, f"unpacking `{name}`", remedy, MAX_UNPACKED_BYTES)
            stream = reading.streams.enter_context(archive.open(member))
            arrays[name] = _open_array(stream, member.file_size, f"`{name}`", reading)
    return arrays


def _open_array(stream: IO[bytes], size: int, what: str, reading: Reading) -> LazyArray:
    shape, fortran, dtype = _read_header(stream, reading)
    begin = stream.tell()
    declared = math.prod(shape) * dtype.itemsize
    if min(shape) < 0 or (not dtype.hasobject and declared > size - begin):
        raise reading.error(
            f"is truncated: {what} declares shape {shape}, or {declared:,} bytes, and has {size - begin:,}. "
            "Copy or save it again."
        )

    def read_entries(start: int, stop: int) -> NDArray[Any]:
        step = math.prod(shape[1:]) * dtype.itemsize
        remedy = "Use fewer sets (--sample), or save it in C order as smaller sets."
        reading.check_size((stop - start) * step, f"reading {what}", remedy)
        with reading.parsing("NumPy"):
            stream.seek(begin + start * step)
            flat = np.frombuffer(stream.read((stop - start) * step), dtype)
            return flat.reshape((stop - start, *shape[1:]), order="F" if fortran else "C")

    def read(start: int, stop: int) -> NDArray[Any]:
        if dtype.hasobject:
            raise reading.error(f"{what} {OBJECT_ARRAY}")
        return read_entries(0, shape[0])[start:stop] if fortran else read_entries(start, stop)

    return LazyArray(shape, dtype, read, sliceable=not fortran)


def _read_header(stream: IO[bytes], reading: Reading) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    with reading.parsing("NumPy"), warnings.catch_warnings(action="ignore"):
        old = npy_format.read_magic(stream) == (1, 0)
        read = npy_format.read_array_header_1_0 if old else npy_format.read_array_header_2_0
        shape, fortran, dtype = read(stream)
    return shape or (1,), fortran, dtype
