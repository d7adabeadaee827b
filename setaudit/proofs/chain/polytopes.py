"""Batches of convex polytopes inside the cube [-1, 1]^d, and their exact division by planes.

A polytope is cut only by a plane that clears all its vertices by more than their rounding error. So it stays
simple (each vertex lies on exactly d faces), and has the same vertices, edges and faces as in exact
arithmetic.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from setaudit.arrays import Bools, Floats, Ints

MAX_DIMENSION = 5
_FACE_BITS = 11
MAX_FACES = 2**_FACE_BITS
"""An edge is named by its polytope and d - 1 faces, all in one 64-bit key."""
_STEP_ERROR = 2.0**-48
"""How far one interpolation can move a vertex off its faces."""

BELOW, ABOVE, CROSSED, UNSURE = range(4)


@dataclass(frozen=True, eq=False)
class Vertices:
    """Vertices of polytopes, with bounds on their rounding errors."""

    points: Floats
    faces: Ints
    """The d faces that meet at each vertex, in rising order."""
    normals: Floats
    """Their unit normals."""
    slop: Floats
    """How far the point may be from each of its true faces."""
    error: Floats
    """How far it may be from the true vertex."""

    def take(self, index: Ints) -> Vertices:
        return Vertices(*(getattr(self, field.name).take(index, axis=0) for field in fields(self)))

    @staticmethod
    def join(parts: Sequence[Vertices]) -> Vertices:
        names = [field.name for field in fields(Vertices)]
        return Vertices(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))


@dataclass(frozen=True, eq=False)
class Polytopes:
    """A batch of simple polytopes."""

    vertices: Vertices
    """Those of the first polytope, then those of the second, and so on."""
    counts: Ints
    next_face: Ints

    @staticmethod
    def box(low: Floats, high: Floats) -> Polytopes:
        dimension = len(low)
        corners = np.array(list(itertools.product((0, 1), repeat=dimension)))
        normals = np.tile(np.eye(dimension), (len(corners), 1, 1))
        points, exact = np.where(corners, high, low), np.zeros(len(corners))
        vertices = Vertices(points, 2 * np.arange(dimension) + corners, normals, exact, exact)
        return Polytopes(vertices, np.array([len(corners)]), np.array([2 * dimension]))

    @staticmethod
    def join(parts: Sequence[Polytopes]) -> Polytopes:
        vertices = Vertices.join([part.vertices for part in parts])
        counts = np.concatenate([part.counts for part in parts])
        return Polytopes(vertices, counts, np.concatenate([part.next_face for part in parts]))

    def __len__(self) -> int:
        return len(self.counts)

    @cached_property
    def _starts(self) -> Ints:
        return np.cumsum(self.counts) - self.counts

    def _vertices_of(self, chosen: Ints) -> tuple[Ints, Ints]:
        """The vertices of the chosen polytopes in one list, and where each polytope starts in it."""
        counts = self.counts[chosen]
        starts = np.cumsum(counts) - counts
        return np.repeat(self._starts[chosen] - starts, counts) + np.arange(counts.sum()), starts

    def take(self, chosen: Ints) -> Polytopes:
        index, _ = self._vertices_of(chosen)
        return Polytopes(self.vertices.take(index), self.counts[chosen], self.next_face[chosen])

    def boxes(self) -> tuple[Floats, Floats]:
        """The centre and half-widths of a box around each true polytope."""
        points, error = self.vertices.points, self.vertices.error[:, None] + _STEP_ERROR
        low = np.maximum(np.minimum.reduceat(points - error, self._starts), -1)
        high = np.minimum(np.maximum.reduceat(points + error, self._starts), 1)
        return (low + high) / 2, (high - low) / 2

    def sides(self, chosen: Ints, planes: Floats, errors: Floats) -> Ints:
        """Where each chosen polytope lies against its plane `a.x + b`, given as `[a, b]`.

        `errors` bounds the error of each plane's values on the cube.
        """
        index, starts = self._vertices_of(chosen)
        counts = self.counts[chosen]
        values = _values(self.vertices.points.take(index, axis=0), np.repeat(planes, counts, axis=0))
        drift = np.maximum.reduceat(self.vertices.error, self._starts)[chosen]
        doubt = errors + drift * np.linalg.norm(planes[:, :-1], axis=1)
        clear = np.minimum.reduceat(np.abs(values), starts) > doubt
        above = np.add.reduceat(values > 0, starts)
        return np.select([~clear, above == 0, above == counts], [UNSURE, BELOW, ABOVE], CROSSED)

    def split(self, planes: Floats, errors: Floats) -> Polytopes:
        """Cuts each polytope by a plane that has `CROSSED` it: all lower parts, then all upper parts."""
        owner = np.repeat(np.arange(len(self)), self.counts)
        values = _values(self.vertices.points, planes[owner])
        start, end, kept = self._crossed_edges(owner, values > 0)
        cut = owner[start]
        lengths = np.linalg.norm(planes[:, :-1], axis=1)
        share = values[start] / (values[start] - values[end])
        old = self.vertices
        points = old.points[start] + share[:, None] * (old.points[end] - old.points[start])
        faces = np.column_stack([old.faces[start[:, None], kept], self.next_face[cut]])
        normal = (planes[:, :-1] / lengths[:, None])[cut, None]
        normals = np.concatenate([old.normals[start[:, None], kept], normal], axis=1)
        slop = np.maximum.reduce([old.slop[start], old.slop[end], (errors / lengths)[cut]]) + _STEP_ERROR
        new = Vertices(points, faces, normals, slop, _vertex_error(normals, slop))

        owners = np.concatenate([owner + len(self) * (values > 0), cut, cut + len(self)])
        vertices = Vertices.join([old, new, new]).take(np.argsort(owners, kind="stable"))
        return Polytopes(vertices, np.bincount(owners), np.tile(self.next_face + 1, 2))

    def _crossed_edges(self, owner: Ints, above: Bools) -> tuple[Ints, Ints, Ints]:
        """Both ends of each edge that changes side, and which faces of the first end the edge lies on."""
        dimension = self.vertices.points.shape[1]
        others = np.array([np.delete(np.arange(dimension), left) for left in range(dimension)])
        keys = np.repeat(owner[:, None], dimension, axis=1)
        for column in others.T:
            keys = keys << _FACE_BITS | self.vertices.faces[:, column]
        ends = np.argsort(keys, axis=None).reshape(-1, 2)  # exactly two vertices share each key
        vertex = ends // dimension
        crossed = above[vertex[:, 0]] != above[vertex[:, 1]]
        return vertex[crossed, 0], vertex[crossed, 1], others[ends[crossed, 0] % dimension]


def _values(points: Floats, planes: Floats) -> Floats:
    return np.einsum("ij,ij->i", points, planes[:, :-1]) + planes[:, -1]


def _vertex_error(normals: Floats, slop: Floats) -> Floats:
    """With unit rows, no column of the inverse is longer than 1 / |determinant|."""
    volume = np.maximum(np.abs(np.linalg.det(normals)) - _STEP_ERROR, 1e-100)
    return 2 * normals.shape[1] * slop / volume
