"""The Point Cloud Library's PCD, in text, binary and compressed form."""

from __future__ import annotations

import re
import struct
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from setaudit.data.clouds.cloud import cloud, numbers_in, truncated
from setaudit.data.columns import AXES
from setaudit.data.reading import Reading, read_bytes
from setaudit.data.stored import Stored

_TYPES = {f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)} | {"f2", "f4", "f8"}
_MAX_FEATURES = 1 << 16


@dataclass(frozen=True)
class PcdField:
    name: str
    dtype: np.dtype[Any]
    count: int

    @property
    def size(self) -> int:
        return self.dtype.itemsize * self.count


@dataclass(frozen=True)
class PcdHeader:
    fields: list[PcdField]
    points: int
    organised: bool

    @property
    def row_size(self) -> int:
        return sum(field.size for field in self.fields)


def read_pcd(reading: Reading) -> Stored:
    raw = read_bytes(reading).removeprefix(b"\xef\xbb\xbf")
    data = re.search(rb"[\r\n]DATA[ \t]+(ascii|binary|binary_compressed)[ \t]*(\r\n|\n|\r)", raw)
    if data is None:
        raise reading.error(
            "has no PCD header ending in DATA ascii, binary or binary_compressed. Export it again."
        )
    header = _header(raw[: data.start()], reading)
    decode = {b"ascii": _text, b"binary": _binary, b"binary_compressed": _compressed}[data[1]]
    features: dict[str, NDArray[Any]] = {}
    for field, values in zip(header.fields, decode(raw[data.end() :], header, reading), strict=True):
        features.update(_features(field, values))
    axes = [features[axis] for axis in AXES if axis in features]
    if not header.organised or not axes:
        return cloud(features, reading)
    with np.errstate(invalid="ignore"):
        missing = np.isnan(np.column_stack(axes)).any(axis=1)
    reading.tally("Missing returns (NaN) dropped from an organised scan", missing.sum())
    return cloud(features, reading, ~missing)


def _header(header: bytes, reading: Reading) -> PcdHeader:
    lines = [line.decode("latin-1").split() for line in header.splitlines()]
    entries = {words[0].upper(): words[1:] for words in lines if words}
    names = entries.get("FIELDS", entries.get("COLUMNS", []))

    def integers(key: str, default: list[int]) -> list[int]:
        words = entries.get(key, [str(value) for value in default])
        if len(words) != len(default) or not all(re.fullmatch("[0-9]{1,18}", word) for word in words):
            raise reading.error(f"its PCD header needs {len(default)} whole number(s) for {key}. Correct it.")
        return [int(word) for word in words]

    sizes, counts = integers("SIZE", [4] * len(names)), integers("COUNT", [1] * len(names))
    kinds = entries.get("TYPE", ["F"] * len(names))
    types = [f"{kind.lower()}{size}" for kind, size in zip(kinds, sizes, strict=False)]
    if not names or len(kinds) != len(names) or not set(types) <= _TYPES:
        raise reading.error(
            "the FIELDS, TYPE and SIZE of its PCD header do not fit together. Export it again."
        )
    if not 1 <= sum(counts) <= _MAX_FEATURES:
        raise reading.error(f"its COUNT must declare 1 to {_MAX_FEATURES:,} numbers per point. Correct it.")
    (width,), (height,) = integers("WIDTH", [0]), integers("HEIGHT", [1])
    (points,) = integers("POINTS", [width * height])
    if "WIDTH" in entries and points != width * height:
        raise reading.error(
            f"declares {points:,} POINTS in a scan of {width:,} by {height:,}. Correct the header."
        )
    if [word.rstrip("0.") for word in entries.get("VIEWPOINT", [])] not in (
        [],
        ["", "", "", "1", "", "", ""],
    ):
        reading.note("The points were read as stored, without the scan's VIEWPOINT.")
    remedy = "Split the scan; --points applies only after it is read."
    reading.check_size(8 * points * sum(counts), f"its {points:,} points", remedy)
    fields = [
        PcdField(*field) for field in zip(names, (np.dtype(f"<{t}") for t in types), counts, strict=True)
    ]
    return PcdHeader(fields, points, organised=height > 1)


def _text(body: bytes, header: PcdHeader, reading: Reading) -> list[NDArray[Any]]:
    lines = [line.decode("latin-1") for line in body.splitlines() if line.strip()]
    if len(lines) < header.points:
        raise truncated(header.points, len(lines), "points", reading)
    reading.tally("Rows not read, being beyond the declared count", len(lines) - header.points)
    counts = [field.count for field in header.fields]
    rows = numbers_in(lines[: header.points], sum(counts), "point", reading)
    return np.split(rows, np.cumsum(counts)[:-1], axis=1)


def _binary(body: bytes, header: PcdHeader, reading: Reading) -> list[NDArray[Any]]:
    if len(body) < header.points * header.row_size:
        raise truncated(header.points, len(body) // header.row_size, "points", reading)
    layout = [(str(index), field.dtype, (field.count,)) for index, field in enumerate(header.fields)]
    rows = np.frombuffer(body, np.dtype(layout), header.points)
    return [rows[str(index)] for index in range(len(layout))]


def _compressed(body: bytes, header: PcdHeader, reading: Reading) -> list[NDArray[Any]]:
    """Two sizes, then an LZF stream of one field after another."""
    packed, size = struct.unpack_from("<II", body.ljust(8, b"\xff"))
    if packed > len(body) - 8:
        raise reading.error("is truncated: its compressed points are incomplete. Copy it again.")
    unpacked = lzf_unpack(body[8 : 8 + packed], size) if size == header.points * header.row_size else None
    if unpacked is None:
        raise reading.error(
            f"its compressed data does not unpack to {header.points:,} points. Copy it again."
        )
    columns, offset = [], 0
    for field in header.fields:
        values = np.frombuffer(unpacked, field.dtype, header.points * field.count, offset)
        columns.append(values.reshape(header.points, field.count))
        offset += values.nbytes
    return columns


def lzf_unpack(packed: bytes, size: int) -> bytearray | None:
    """The `size` bytes that an LZF stream holds, or None if it is damaged."""
    out, at = bytearray(), 0
    while at < len(packed) and len(out) <= size:
        control = packed[at]
        if control < 32:  # a literal run
            out += packed[at + 1 : at + 2 + control]
            at += 2 + control
            continue
        long = control >> 5 == 7
        at += 3 if long else 2
        if at > len(packed):
            return None
        length = 2 + (control >> 5) + (packed[at - 2] if long else 0)
        distance = 1 + ((control & 31) << 8 | packed[at - 1])
        if distance > len(out):
            return None
        start = len(out) - distance
        # A copy that overlaps its own output repeats the bytes that it starts from.
        out += (out[start : start + length] * (length // distance + 1))[:length]
    return out if len(out) == size and at == len(packed) else None


def _features(field: PcdField, values: NDArray[Any]) -> dict[str, NDArray[Any]]:
    if field.name == "_":  # alignment bytes
        return {}
    if field.count != 1:
        return {f"{field.name}_{index}": values[:, index] for index in range(field.count)}
    if field.name in ("rgb", "rgba") and field.dtype.itemsize == 4:
        return _colours(values[:, 0], field.dtype)
    return {field.name: values[:, 0]}


def _colours(values: NDArray[Any], dtype: np.dtype[Any]) -> dict[str, NDArray[Any]]:
    """Unpacks a colour. As text, some write it as an integer even where its type says float."""
    lost = np.zeros(len(values), bool)
    with np.errstate(all="ignore"):
        if values.dtype == dtype:
            packed = np.ascontiguousarray(values).view("<u4")
        else:
            as_integer = (values == np.floor(values)) & (values >= -(2**31)) & (values < 2**32)
            packed = np.where(as_integer, values.astype(np.int64), values.astype("<f4").view("<u4"))
            lost = np.isnan(values)
    shifts = {"red": 16, "green": 8, "blue": 0}
    return {name: np.where(lost, np.nan, packed >> shift & 255) for name, shift in shifts.items()}
