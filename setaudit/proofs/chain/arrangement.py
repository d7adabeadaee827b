"""Lists every pattern of neuron signs that occurs in a box, by cutting the box along each neuron's kink.

Every point of the box lies in a listed cell that has the point's own signs. Where a kink passes within
rounding error of a vertex, as it does for repeated rows, the cell is not cut: it is listed twice, whole,
once with each sign. So degenerate weights add patterns and never lose one.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from setaudit import progress
from setaudit.arrays import Bools, Floats, Ints
from setaudit.network.interval import Interval
from setaudit.proofs.chain.cells import Cells, Stage, free_widths, maps_after
from setaudit.proofs.chain.polytopes import ABOVE, CROSSED, MAX_DIMENSION, MAX_FACES, UNSURE, Polytopes

_MAX_DOUBTS = 12
"""Each kink in doubt doubles a cell."""
_SLAB = 2.0**-10
_PARENTS = 1024
_PAIRS = 100_000
"""Of a cell and a plane that may cross it, in one batch."""
_SAMPLE = 3000
_SAMPLE_TESTS = 200_000
"""Of a vertex against a plane, in each round of an estimate."""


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
