"""Picks the reader for a file: by its first bytes where the format has a mark, else by its name."""

from __future__ import annotations

import zipfile
from collections.abc import Callable
from pathlib import Path

from setaudit.data.clouds.las import read_las
from setaudit.data.clouds.meshes import read_obj, read_off, read_stl
from setaudit.data.clouds.pcd import read_pcd
from setaudit.data.clouds.ply import read_ply
from setaudit.data.clouds.scans import read_kitti, read_pts, read_xyz
from setaudit.data.formats.hdf5 import open_hdf5, read_hdf5
from setaudit.data.formats.npy import open_npz, read_npy, read_npz
from setaudit.data.formats.tensors import read_tensors
from setaudit.data.reading import Reading
from setaudit.data.stored import LazyArray, SetSource
from setaudit.data.tables.columnar import read_parquet, read_root
from setaudit.data.tables.delimited import read_delimited
from setaudit.data.tables.jsonl import read_json

Reader = Callable[[Reading], SetSource]

_SUFFIXES: dict[Reader, tuple[str, ...]] = {
    read_npy: (".npy",),
    read_npz: (".npz",),
    read_tensors: (".pt", ".pth"),
    read_hdf5: (".h5", ".hdf5", ".hdf"),
    read_parquet: (".parquet", ".pq"),
    read_root: (".root",),
    read_json: (".jsonl", ".ndjson", ".json"),
    read_delimited: (".csv", ".tsv", ".txt", ".dat", ".tab"),
    read_ply: (".ply",),
    read_pcd: (".pcd",),
    read_las: (".las", ".laz"),
    read_off: (".off",),
    read_obj: (".obj",),
    read_stl: (".stl",),
    read_xyz: (".xyz", ".xyzn", ".xyzrgb", ".extxyz", ".asc"),
    read_pts: (".pts",),
    read_kitti: (".bin",),
}
READERS = {suffix: reader for reader, suffixes in _SUFFIXES.items() for suffix in suffixes}
_MARKS: dict[bytes, Reader] = {
    b"\x93NUMPY": read_npy,
    b"\x89HDF\r\n": read_hdf5,
    b"PAR1\x15": read_parquet,
    b"root\0": read_root,
    b"ply\n": read_ply,
    b"ply\r": read_ply,
    b"# .PCD": read_pcd,
}
_MODEL = "is a model, not data. Give the model first and the data after it."
_PICKLE = "is a pickle, which could run code when loaded. Save the arrays with np.savez."
_SPREADSHEET = "is a spreadsheet. Save the sheet as CSV."
_REFUSED = {
    ".onnx": _MODEL,
    ".pt2": _MODEL,
    ".pkl": _PICKLE,
    ".pickle": _PICKLE,
    ".xls": _SPREADSHEET,
    ".xlsx": _SPREADSHEET,
    ".ods": _SPREADSHEET,
}


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_file(reading: Reading) -> SetSource:
    return _reader(reading)(reading)


def named_arrays(reading: Reading) -> dict[str, LazyArray]:
    """The arrays of an .npz file, or of the first part of an HDF5 file. Other formats have none."""
    reader = _reader(reading)
    if reader is read_hdf5:
        return next(iter(open_hdf5(reading).values()))
    return open_npz(reading) if reader is read_npz else {}


def _reader(reading: Reading) -> Reader:
    with reading.path.open("rb") as stream:
        head = stream.read(64)
    suffix = suffix_of(reading.path)
    if not head:
        raise reading.error("is empty (0 bytes). Copy or export it again.")
    if head.startswith(b"version https://git-lfs"):
        raise reading.error("is a Git LFS pointer, not the data. Run git lfs pull.")
    for mark, reader in _MARKS.items():
        if head.startswith(mark):
            return reader
    if suffix in _REFUSED:
        raise reading.error(_REFUSED[suffix])
    if head.startswith(b"PK\x03\x04"):
        return _zip_reader(reading)
    if suffix in (".npy", ".npz") and head.startswith(b"\x80"):
        raise reading.error(_PICKLE)
    if suffix not in READERS:
        known = ", ".join(suffixes[0] for suffixes in _SUFFIXES.values())
        raise reading.error(f"is not in a known data format. Give it the ending of its format: {known}.")
    return READERS[suffix]


def _zip_reader(reading: Reading) -> Reader:
    with reading.parsing("zip"), zipfile.ZipFile(reading.path) as archive:
        names = [name.rpartition("/")[2] for name in archive.namelist()]
    if "constants.pkl" in names:
        raise reading.error(_MODEL)
    if "data.pkl" in names:
        return read_tensors
    if not any(name.endswith(".npy") for name in names):
        raise reading.error(
            "is a zip archive without arrays. Unpack it, and name the folder or a file in it."
        )
    return read_npz
