"""Lists every pattern of neuron signs that occurs in a box, by cutting the box along each neuron's kink.

Every point of the box lies in a listed cell that has the point's own signs. Where a kink passes within
rounding error of a vertex, as it does for repeated rows, the cell is not cut: it is listed twice, whole,
once with each sign. So degenerate weights add patterns and never lose one.

So a polytope in the cube [-1, 1]^d stays simple (each vertex lies on exactly d faces), and has the same
vertices, edges and faces as in exact arithmetic.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from setaudit import progress
from setaudit.arrays import Bools, Floats, Ints
from setaudit.network.interval import Interval
from setaudit.proofs.chain.cells import Cells, Stage, free_widths, maps_after

MAX_DIMENSION = 5
_FACE_BITS = 11
MAX_FACES = 2**_FACE_BITS
"""An edge is named by its polytope and d - 1 faces, all in one 64-bit key."""
_STEP_ERROR = 2.0**-48
"""How far one interpolation can move a vertex off its faces."""
_MAX_DOUBTS = 12
"""Each kink in doubt doubles a cell."""
_SLAB = 2.0**-10
_PARENTS = 1024
_PAIRS = 100_000
"""Of a cell and a plane that may cross it, in one batch."""
_SAMPLE = 3000
_SAMPLE_TESTS = 200_000
"""Of a vertex against a plane, in each round of an estimate."""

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


class TooManyCellsError(Exception):
    """Listing the cells would cost more than is allowed."""


@dataclass(frozen=True, eq=False)
class _Work:
    """Cells part of the way through a stage."""

    shapes: Polytopes
    signs: Bools
    """Of all neurons up to and including this stage."""
    pending: Bools
    """The stage's neurons whose sign is still open."""
    parent: Ints
    """The cell of the previous stage, in which this stage's kinks are planes."""
    weight: Floats
    """How many cells each stands for, when only a sample is followed."""

    def __len__(self) -> int:
        return len(self.parent)

    def take(self, index: Ints, shapes: Polytopes | None = None) -> _Work:
        shapes = self.shapes.take(index) if shapes is None else shapes
        return _Work(shapes, self.signs[index], self.pending[index], self.parent[index], self.weight[index])

    @staticmethod
    def join(parts: Sequence[_Work]) -> _Work:
        columns = zip(*((part.signs, part.pending, part.parent, part.weight) for part in parts), strict=True)
        return _Work(Polytopes.join([part.shapes for part in parts]), *map(np.concatenate, columns))


def list_cells(stages: Sequence[Stage], box: Interval, limit: int, expected: int) -> Cells:
    """The cells of these stages. `expected` only sets the length of the progress bar."""
    parts, count = [], 0
    with progress.task("Listing linear regions", expected) as advance:
        for work in _finished(_start(stages, box), stages, box):
            advance(min(len(work), max(expected - count, 0)))
            count += len(work)
            if count > limit:
                raise TooManyCellsError
            parts.append(_cells(work, _apex(stages, box)))
    return Cells.join(parts)


def estimate_count(stages: Sequence[Stage], box: Interval, limit: int) -> int:
    """About how many cells these stages have, from following a sample of them."""
    random = np.random.default_rng(0)
    done = _start(stages, box)
    for depth in range(1, len(stages) + 1):
        work, planes = _enter(_thinned(done, random, _PARENTS), stages[:depth], box)
        parts, count = [], 0.0
        while len(work):
            finished, work = _advance(_thinned(work, random, _SAMPLE), planes, stages[depth - 1])
            parts.append(finished)
            count += finished.weight.sum()
            if count + work.weight.sum() > limit:
                raise TooManyCellsError
        done = _Work.join(parts)
    return round(done.weight.sum())


def _thinned(work: _Work, random: np.random.Generator, size: int) -> _Work:
    """An unbiased sample, which favours the cells that stand for many or have many cuts to come."""
    tests = work.pending.sum(axis=1) @ work.shapes.counts
    size = min(size, _SAMPLE_TESTS * len(work) // (tests + 1) + 1)
    if len(work) <= size:
        return work
    worth = work.weight * (1.0 + work.pending.sum(axis=1)) ** 2
    chance = np.minimum(size * worth / worth.sum(), 1)
    kept = np.flatnonzero(np.diff(np.floor(np.cumsum([random.random(), *chance]))))
    sample = work.take(kept)
    sample.weight[:] /= chance[kept]
    return sample


def _apex(stages: Sequence[Stage], box: Interval) -> Floats | None:
    """Where the origin is in the cube, if it is in the box and every kink passes through it."""
    if any(stage.has_bias for stage in stages) or not box.contains(np.zeros(len(box.low))):
        return None
    return -((box.low + box.high) / 2)[box.high > box.low] / free_widths(box)


def _start(stages: Sequence[Stage], box: Interval) -> _Work:
    """The cube. If signs are constant along rays from the origin, thin slabs where those rays leave it."""
    dimension, apex = len(free_widths(box)), _apex(stages, box)
    if not 0 < dimension <= MAX_DIMENSION:
        raise TooManyCellsError
    ones = np.ones(dimension)
    boxes = [Polytopes.box(-ones, ones)]
    if apex is not None:
        free, cuts = box.high > box.low, np.eye(dimension) * (2 - _SLAB)
        boxes = [Polytopes.box(-ones, ones - cut) for cut in cuts[box.low[free] < 0]]
        boxes += [Polytopes.box(cut - ones, ones) for cut in cuts[box.high[free] > 0]]
    nothing = np.zeros((len(boxes), 0), bool)
    return _Work(Polytopes.join(boxes), nothing, nothing, np.arange(len(boxes)), np.ones(len(boxes)))


def _cells(work: _Work, apex: Floats | None) -> Cells:
    """A cell on a slab stands for the whole cone from the origin to it."""
    centres, halves = work.shapes.boxes()
    if apex is not None:
        low, high = np.minimum(centres - halves, apex), np.maximum(centres + halves, apex)
        centres, halves = (low + high) / 2, (high - low) / 2 + 2.0**-48
    return Cells(np.packbits(work.signs, axis=1), centres, halves)


def _finished(start: _Work, stages: Sequence[Stage], box: Interval) -> Iterator[_Work]:
    """The cells of all `stages` in batches, depth first so that memory stays small."""
    if not stages:
        yield start
        return
    for earlier in _finished(start, stages[:-1], box):
        for first in range(0, len(earlier), _PARENTS):
            parents = earlier.take(np.arange(first, min(first + _PARENTS, len(earlier))))
            yield from _divided(*_enter(parents, stages, box), stages[-1])


def _divided(work: _Work, planes: Floats, stage: Stage) -> Iterator[_Work]:
    stack, parts = [work], []
    while stack:
        work = stack.pop()
        if len(work) > 1 and np.count_nonzero(work.pending) > _PAIRS:
            stack += [work.take(half) for half in np.array_split(np.arange(len(work)), 2)]
            continue
        finished, work = _advance(work, planes, stage)
        parts.append(finished)
        stack += [work] if len(work) else []
        if not stack or sum(map(len, parts)) >= 8 * _PARENTS:
            yield _Work.join(parts)
            parts = []


def _enter(cells: _Work, stages: Sequence[Stage], box: Interval) -> tuple[_Work, Floats]:
    """Starts the last of `stages`. Also gives its planes `[cells, d + 1, width]`."""
    planes = stages[-1].maps(maps_after(stages[:-1], box, cells.signs))
    centres, halves = cells.shapes.boxes()
    middle = (centres[:, None] @ planes[:, :-1])[:, 0] + planes[:, -1]
    spread = (halves[:, None] @ np.abs(planes[:, :-1]))[:, 0] + stages[-1].error.sum(axis=0)
    if not np.isfinite(spread).all():
        raise TooManyCellsError
    signs = np.hstack([cells.signs, middle > 0])
    return _Work(cells.shapes, signs, np.abs(middle) < spread, np.arange(len(cells)), cells.weight), planes


def _advance(work: _Work, planes: Floats, stage: Stage) -> tuple[_Work, _Work]:
    """Divides each cell once, and gives the cells that are finished and the parts of the others."""
    errors, first = stage.error.sum(axis=0), work.signs.shape[1] - len(stage.bias)
    cell, neuron = np.nonzero(work.pending)
    side = work.shapes.sides(cell, planes[work.parent[cell], :, neuron], errors[neuron])
    work.signs[cell, first + neuron] = side == ABOVE
    work.pending[cell, neuron] = (side == CROSSED) | (side == UNSURE)
    doubts = np.bincount(cell[side == UNSURE], minlength=len(work))
    cut, at = np.unique(cell[side == CROSSED], return_index=True)
    along = neuron[side == CROSSED][at]
    doubled = np.setdiff1d(np.flatnonzero(doubts), cut)
    if np.any(doubts[doubled] > _MAX_DOUBTS) or work.shapes.next_face.max() >= MAX_FACES:
        raise TooManyCellsError

    halves = work.shapes.take(cut).split(planes[work.parent[cut], :, along], errors[along])
    parts = _with_both_signs(work.take(np.tile(cut, 2), halves), along, first)
    if len(doubled):
        copies = _with_both_signs(work.take(np.tile(doubled, 2)), work.pending[doubled].argmax(axis=1), first)
        parts = _Work.join([parts, copies])
    return work.take(np.flatnonzero(~work.pending.any(axis=1))), parts


def _with_both_signs(pairs: _Work, neurons: Ints, first: int) -> _Work:
    """Settles one neuron for each cell: negative in the first half of `pairs` and positive in the second."""
    rows, columns = np.arange(len(pairs)), np.tile(neurons, 2)
    pairs.signs[rows, first + columns] = rows >= len(neurons)
    pairs.pending[rows, columns] = False
    return pairs
