"""Cuts a mesh's faces into triangles that cover them exactly, concave faces too."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from setaudit.arrays import Floats, Ints
from setaudit.data.reading import Reading

Polygons = Sequence[Sequence[int]] | Ints
_MAX_CORNERS = 5000


def fans(polygons: Polygons) -> Ints:
    """Each polygon as a fan of triangles about its first corner."""
    if isinstance(polygons, np.ndarray) and polygons.shape[1:] == (3,):
        return polygons.astype(np.int64)
    triangles = [(one[0], one[at], one[at + 1]) for one in polygons for at in range(1, len(one) - 1)]
    return np.array(triangles, dtype=np.int64).reshape(-1, 3)


def triangulate(
    vertices: Floats, polygons: Polygons, convex: Callable[[Polygons], Ints], reading: Reading
) -> Ints:
    """The faces' triangles. `convex` cuts the faces that a fan covers, and ear clipping the others."""
    with reading.parsing("mesh"), np.errstate(invalid="raise"):
        triangles = fans(polygons)
    if np.any(triangles < 0) or np.any(triangles >= len(vertices)):
        raise reading.error(f"a face uses a vertex that is not among its {len(vertices):,}. Repair the mesh.")
    counts = np.array([max(len(one) - 2, 0) for one in polygons])
    if counts.max() <= 1:
        return triangles
    owners, (a, b, c) = np.repeat(np.arange(len(counts)), counts), vertices[triangles.T]
    areas, normals = np.cross(b - a, c - a), np.zeros((len(counts), 3))
    np.add.at(normals, owners, areas)
    # A fan leaves its polygon exactly where one of its triangles faces the other way.
    facing = np.einsum("ij,ij->i", areas, normals[owners])
    concave = np.unique(owners[facing < -1e-9 * np.square(normals).sum(axis=1)[owners]]).tolist()
    clipped = {face: _ears(vertices, np.array(polygons[face], np.int64), normals[face]) for face in concave}
    cut = {face: ears for face, ears in clipped.items() if ears is not None}
    reading.tally("Faces sampled as fans, being too large or crossing themselves", len(clipped) - len(cut))
    rest = [one for face, one in enumerate(polygons) if face not in cut and len(one) > 2]
    return np.concatenate([convex(rest).reshape(-1, 3), *cut.values()])


def _ears(vertices: Floats, polygon: Ints, normal: Floats) -> Ints | None:
    """Cuts off one convex corner after another whose triangle holds no other corner."""
    if len(polygon) > _MAX_CORNERS:
        return None
    axis = int(np.abs(normal).argmax())
    plane = vertices[polygon] - vertices[polygon[0]]
    points = plane[:, (axis + 1) % 3] + 1j * np.sign(normal[axis]) * plane[:, (axis + 2) % 3]
    triangles, at, failures = [], 0, 0
    while len(polygon) > 2:
        corner = np.arange(at - 1, at + 2) % len(polygon)
        ear = points[corner]
        sides = (np.conj(np.roll(ear, -1) - ear)[:, None] * (points - ear[:, None])).imag
        inside = (sides >= 0).all(axis=0) & (points != ear[:, None]).all(axis=0)
        turn = sides[0, corner[2]]
        if turn == 0 or (turn > 0 and not inside.any()):
            triangles.append(polygon[corner])
            polygon, points, failures = np.delete(polygon, corner[1]), np.delete(points, corner[1]), 0
        elif (failures := failures + 1) > len(polygon):
            return None
        at += 1
    return np.array(triangles)
