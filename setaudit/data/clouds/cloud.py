"""One scan or mesh as a set: its vertices, or with --points a sample of its surface."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from setaudit.arrays import Floats, Ints
from setaudit.data.columns import AXES, NORMALS
from setaudit.data.reading import Reading, listing
from setaudit.data.stored import Stored, ragged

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
    return stored if real is None else replace(stored, read=lambda ids: stored.read(ids).keep(real))


def mesh(fields: Mapping[str, NDArray[Any]], triangles: Callable[[], Ints], reading: Reading) -> Stored:
    """The mesh's vertices, or with --points a sample of its surface. Only then are `triangles` needed."""
    points = reading.options.points
    if points is None or not set(AXES) <= set(fields) or len(faces := triangles()) == 0:
        return cloud(fields, reading)
    with np.errstate(invalid="ignore"):
        vertices = np.stack([fields[axis] for axis in AXES], axis=1, dtype=np.float64)
    if not np.all(np.abs(vertices) < _MAX_COORDINATE):
        row = np.argmin((np.abs(vertices) < _MAX_COORDINATE).all(axis=1))
        raise reading.error(f"vertex {row} is NaN, infinite or too large for areas. Repair the mesh.")
    if faces.min() < 0 or faces.max() >= len(vertices):
        raise reading.error(f"a face uses a vertex that is not among its {len(vertices):,}. Repair the mesh.")
    reading.check_size(8 * 32 * points, f"sampling {points:,} points", "Lower --points.")
    return cloud(_surface(vertices, faces, points, reading), reading)


def fans(polygons: Sequence[Sequence[int]], reading: Reading) -> Ints:
    """Each polygon as a fan of triangles."""
    triangles = [
        (polygon[0], polygon[corner], polygon[corner + 1])
        for polygon in polygons
        for corner in range(1, len(polygon) - 1)
    ]
    with reading.parsing("mesh"), np.errstate(invalid="raise"):
        return np.array(triangles, dtype=np.int64).reshape(-1, 3)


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
