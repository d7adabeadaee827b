"""PLY, in text and in both byte orders."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from setaudit.data.clouds.cloud import mesh, numbers_in, truncated
from setaudit.data.clouds.polygons import Polygons
from setaudit.data.reading import Reading, read_bytes
from setaudit.data.stored import Stored

_ORDERS = {"ascii": "", "binary_little_endian": "<", "binary_big_endian": ">"}
_TYPE_NAMES = {
    "b": ("char", "int8"),
    "B": ("uchar", "uint8"),
    "h": ("short", "int16"),
    "H": ("ushort", "uint16"),
    "i": ("int", "int32"),
    "I": ("uint", "uint32"),
    "q": ("int64",),
    "Q": ("uint64",),
    "f": ("float", "float32"),
    "d": ("double", "float64"),
}
_CODES = {name: code for code, names in _TYPE_NAMES.items() for name in names}
_FACE_LISTS = ("vertex_indices", "vertex_index")

Values = dict[str, Any]
"""For each property, an array of numbers or a sequence of lists."""


@dataclass(frozen=True)
class PlyProperty:
    name: str
    code: str
    length_code: str | None
    """The type of the length, if the property is a list."""


@dataclass(frozen=True)
class PlyElement:
    name: str
    count: int
    properties: list[PlyProperty] = field(default_factory=list)

    @property
    def has_lists(self) -> bool:
        return any(one.length_code for one in self.properties)


def read_ply(reading: Reading) -> Stored:
    raw = read_bytes(reading).removeprefix(b"\xef\xbb\xbf")
    end = re.search(rb"[\r\n]end_header[ \t]*(\r\n|\n|\r)", raw)
    if raw[:3].lower() != b"ply" or end is None:
        raise reading.error("has no complete PLY header, from ply to end_header. Export it again.")
    order, elements = _header(raw[: end.start()], reading)
    body = raw[end.end() :]
    found = _binary(body, elements, order, reading) if order else _text(body, elements, reading)
    vertex = next((element for element in elements if element.name == "vertex"), None)
    if vertex is None or not vertex.properties:
        raise reading.error("has no vertex element. Export it again with its points.")
    values = found["vertex"]()
    fields = {one.name: np.asarray(values[one.name]) for one in vertex.properties if not one.length_code}

    def polygons() -> Polygons:
        faces = found["face"]() if "face" in found else {}
        return next((faces[name] for name in _FACE_LISTS if name in faces), [])

    return mesh(fields, polygons, reading)


def _header(header: bytes, reading: Reading) -> tuple[str, list[PlyElement]]:
    order = None
    elements: list[PlyElement] = []
    for number, line in enumerate(header.splitlines()[1:], 2):
        words = line.decode("latin-1").split()
        match words:
            case ["format", name, _] if name in _ORDERS:
                order = _ORDERS[name]
            case ["element", name, count] if re.fullmatch("[0-9]{1,18}", count):
                elements.append(PlyElement(name, int(count)))
            case ["property", kind, name] if elements and kind in _CODES:
                elements[-1].properties.append(PlyProperty(name, _CODES[kind], None))
            case ["property", "list", length, kind, name] if elements and {length, kind} <= set(_CODES):
                elements[-1].properties.append(PlyProperty(name, _CODES[kind], _CODES[length]))
            case ["format" | "element" | "property", *_]:
                raise reading.error(
                    f"header line {number} ({' '.join(words)[:60]!r}) is not PLY. Correct it."
                )
    if order is None:
        raise reading.error("its PLY header has no format line. Export it again.")
    names = [(element.name, one.name) for element in elements for one in element.properties]
    if len(set(names)) < len(names) or len({element.name for element in elements}) < len(elements):
        raise reading.error("its PLY header declares a name twice. Export it again.")
    return order, [element for element in elements if element.properties]


def _text(body: bytes, elements: list[PlyElement], reading: Reading) -> dict[str, Callable[[], Values]]:
    """A parser for each element, so that faces cost nothing unless they are used."""
    lines = [line.decode("latin-1") for line in body.splitlines() if line.strip()]
    parsers: dict[str, Callable[[], Values]] = {}
    start = 0
    for element in elements:
        own = lines[start : start + element.count]
        if len(own) < element.count:
            raise truncated(element.count, len(own), f"{element.name} rows", reading)
        parsers[element.name] = partial(_text_values, own, element, reading)
        start += element.count
    reading.tally("Rows not read, being beyond the declared count", len(lines) - start)
    return parsers


def _text_values(lines: list[str], element: PlyElement, reading: Reading) -> Values:
    if not element.has_lists:
        rows = numbers_in(lines, len(element.properties), element.name, reading)
        return {one.name: column for one, column in zip(element.properties, rows.T, strict=True)}
    values: Values = {one.name: [] for one in element.properties}
    for row, line in enumerate(lines):
        words = iter(line.split())
        try:
            for one in element.properties:
                if one.length_code:
                    values[one.name].append([float(next(words)) for _ in range(int(next(words)))])
                else:
                    values[one.name].append(float(next(words)))
        except (ValueError, StopIteration) as error:
            raise reading.error(f"{element.name} {row} does not fit the header. Export it again.") from error
    return values


def _binary(
    body: bytes, elements: list[PlyElement], order: str, reading: Reading
) -> dict[str, Callable[[], Values]]:
    parsers: dict[str, Callable[[], Values]] = {}
    offset = 0
    for element in elements:
        values, offset = _uniform(body, offset, element, order) or _varying(
            body, offset, element, order, reading
        )
        parsers[element.name] = values.copy
    reading.tally("Bytes not read, being beyond the declared rows", len(body[offset:].strip()))
    return parsers


def _uniform(body: bytes, offset: int, element: PlyElement, order: str) -> tuple[Values, int] | None:
    """The element's rows at once, if every list is as long as in the first row."""
    try:
        first, end = _binary_row(body, offset, element, order)
    except (struct.error, ValueError, OverflowError):
        return None
    if (end - offset) * element.count > len(body) - offset:
        return None
    layout: list[Any] = []
    for one, value in zip(element.properties, first, strict=True):
        if one.length_code:
            layout += [
                (f"{one.name} length", order + one.length_code),
                (one.name, order + one.code, (len(value),)),
            ]
        else:
            layout.append((one.name, order + one.code))
    rows: NDArray[Any] = np.frombuffer(body, np.dtype(layout), element.count, offset)
    for one in element.properties:
        if one.length_code and np.any(rows[f"{one.name} length"] != rows[one.name].shape[1]):
            return None
    return {one.name: rows[one.name] for one in element.properties}, offset + rows.nbytes


def _varying(
    body: bytes, offset: int, element: PlyElement, order: str, reading: Reading
) -> tuple[Values, int]:
    least = struct.calcsize(order + "".join(one.length_code or one.code for one in element.properties))
    if least * element.count > len(body) - offset:
        raise truncated(element.count, (len(body) - offset) // least, f"{element.name} rows", reading)
    rows: list[list[Any]] = []
    try:
        while len(rows) < element.count:
            row, offset = _binary_row(body, offset, element, order)
            rows.append(row)
    except (struct.error, ValueError, OverflowError) as error:
        raise truncated(element.count, len(rows), f"{element.name} rows", reading) from error
    return {one.name: [row[index] for row in rows] for index, one in enumerate(element.properties)}, offset


def _binary_row(body: bytes, offset: int, element: PlyElement, order: str) -> tuple[list[Any], int]:
    row: list[Any] = []
    for one in element.properties:
        (value,) = struct.unpack_from(order + (one.length_code or one.code), body, offset)
        offset += struct.calcsize(order + (one.length_code or one.code))
        if one.length_code:
            layout = f"{order}{int(value)}{one.code}"
            value = struct.unpack_from(layout, body, offset)
            offset += struct.calcsize(layout)
        row.append(value)
    return row, offset
