"""One scan or mesh as a set: its vertices, or with --points a sample of its surface."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from setaudit.arrays import Floats, Ints
from setaudit.data.clouds.polygons import Polygons, fans, triangulate
from setaudit.data.columns import AXES, NORMALS
from setaudit.data.labels import ELEMENT_LABEL_NAMES
from setaudit.data.reading import Reading, listing
from setaudit.data.stored import LazyArray, Stored, ragged

_MAX_COORDINATE = 1e70
"""A triangle's squared area is a fourth power of lengths, which must not overflow."""


def cloud(
    fields: Mapping[str, NDArray[Any]], reading: Reading, real: NDArray[np.bool_] | None = None
) -> Stored:
    """The set with these named features. Rows that are not `real` are left out, and keep their numbers."""
    names = tuple(fields)
    keys = [name.lower() for name in names]
    if not {"x", "y"} <= set(keys) and reading.options.columns is None:
        raise reading.error(f"has no x and y among its fields ({listing(names)}). Choose with --columns.")
    if not fields:
        raise reading.error("has no numeric fields. Export it again with coordinates.")
    with np.errstate(invalid="ignore"):
        rows = np.stack(list(fields.values()), axis=1, dtype=np.float64)
    usual = tuple(keys.index(axis) for axis in AXES if axis in keys)
    stored = ragged(rows, np.array([0, len(rows)]), names, usual, unpadded=True)
    if (label := label_field(names, reading)) is not None:
        labels = rows[:, names.index(label)]
        if label == reading.options.label_column or np.all(labels == np.floor(np.clip(labels, -1, 2**32))):
            stored = stored.with_element_labels(LazyArray.of(labels))
    return stored if real is None else replace(stored, read=lambda ids: stored.read(ids).keep(real))


def label_field(names: Sequence[str], reading: Reading) -> str | None:
    """The field of a scan that holds each point's class."""
    given = reading.options.label_column if reading.options.labels is None else None
    if given is not None and given not in names:
        reading.note(f"A scan has no field {given!r} for --label-column. It has: {listing(names)}.")
    return next((name for name in (given, *ELEMENT_LABEL_NAMES, "label") if name in names), None)


def mesh(
    fields: Mapping[str, NDArray[Any]],
    polygons: Callable[[], Polygons],
    reading: Reading,
    convex: Callable[[Polygons], Ints] = fans,
) -> Stored:
    """The mesh's vertices, or with --points a sample of its surface. Only then are `polygons` needed."""
    points = reading.options.points
    faces = [] if points is None or not set(AXES) <= set(fields) else polygons()
    if points is None or not any(len(face) > 2 for face in faces):
        return cloud(fields, reading)
    with np.errstate(invalid="ignore"):
        vertices = np.stack([fields[axis] for axis in AXES], axis=1, dtype=np.float64)
    if not np.all(np.abs(vertices) < _MAX_COORDINATE):
        row = np.argmin((np.abs(vertices) < _MAX_COORDINATE).all(axis=1))
        raise reading.error(f"vertex {row} is NaN, infinite or too large for areas. Repair the mesh.")
    reading.check_size(8 * 32 * points, f"sampling {points:,} points", "Lower --points.")
    return cloud(_surface(vertices, triangulate(vertices, faces, convex, reading), points, reading), reading)


def named(rows: NDArray[Any], names: Sequence[str] = AXES) -> dict[str, NDArray[Any]]:
    return dict(zip(names, rows.T, strict=True))


def numbers_in(lines: Sequence[str], width: int, what: str, reading: Reading) -> Floats:
    """Lines of `width` numbers each. `what` is what one line holds, such as a vertex."""
    try:
        rows = (
            np.loadtxt(lines, comments=None, ndmin=2) if "".join(lines[:1]).strip() else np.empty((0, width))
        )
    except ValueError:
        rows = None
    if rows is not None and rows.shape == (len(lines), width):
        return rows
    row = next((row for row, line in enumerate(lines) if not _fits(line, width)), 0)
    raise reading.error(
        f"{what} {row} reads {lines[row].strip()[:60]!r}, which is not {width} numbers. "
        "Correct it, or export the file again."
    )


def truncated(declared: int, found: int, what: str, reading: Reading) -> Exception:
    return reading.error(f"is truncated: it declares {declared:,} {what} and holds {found:,}. Copy it again.")


def _fits(line: str, width: int) -> bool:
    try:
        return len([float(word) for word in line.split()]) == width and "_" not in line
    except ValueError:
        return False


def _surface(vertices: Floats, faces: Ints, points: int, reading: Reading) -> dict[str, NDArray[Any]]:
    import trimesh

    surface = trimesh.Trimesh(vertices, faces, process=False)
    if not surface.area > 0:
        raise reading.error("its faces have no area to sample. Drop --points to use its vertices.")
    rows, chosen = trimesh.sample.sample_surface(surface, points, seed=reading.options.seed)[:2]
    reading.tally("Meshes sampled on their surface", 1)
    if reading.hint.dim != len(AXES + NORMALS) and reading.options.columns is None:
        return named(rows)
    normals = surface.triangles_cross[chosen]
    return named(rows) | named(normals / np.linalg.norm(normals, axis=1, keepdims=True), NORMALS)
