"""The pairs of sets with the largest ratio of output distance to set distance, without solving them all.

A lower bound on a pair's distance is a ceiling on its ratio. Pairs are taken from the highest ceiling
down, until no ceiling is above the K-th ratio found. For EMD and matching, a second and dearer bound
screens them once more if there are many. At a time limit, the highest ceiling left bounds the open pairs.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, fields, replace
from threading import Event

import numpy as np

from setaudit import progress
from setaudit.arrays import Bools, Floats, Ints
from setaudit.data.collection import SetCollection
from setaudit.distances.costs import cost_matrix, norms, safe_unit
from setaudit.distances.engine import SMALLER, check_all_sizes, make_job, plan_listed, run_listed
from setaudit.distances.limits import check_top_sets
from setaudit.distances.runner import Runner
from setaudit.distances.single import FLOORS, DistanceTable
from setaudit.distances.sketch import sketch
from setaudit.distances.threads import in_threads
from setaudit.errors import InternalError
from setaudit.options.common import RIGID_METRICS
from setaudit.options.engine import EngineOptions

SHORTLIST = 1 << 20
_TILE = 256
_MOST_THREADS = 16
"""Each holds several tiles, so this bounds memory on large machines."""
_MARGIN = 1 + 1e-9
_FIRST_ROUND, _LARGEST_ROUND = 32, 1 << 16
"""Pairs taken between two looks at the threshold."""
_WORTH_SCREENING = 256
_SCREENED, _SOLVED = 0.1, 0.02
"""The shares of all pairs that are expected to reach each stage."""


def ceiling(change: Floats, lower: Floats) -> Floats:
    """The most that a ratio can be, given the output distance and a lower bound on the set distance."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return np.where(change > 0, _MARGIN * change / lower, 0.0)


class Ceilings:
    """A pair `i < j` is named by the single number `i * len(sets) + j`."""

    def __init__(self, sets: SetCollection, outputs: Floats, metric: str, threads: int) -> None:
        self._sketch, self._threads = sketch(sets, metric), min(threads, _MOST_THREADS)
        self._unit = safe_unit(float(np.abs(outputs).max()))
        self._outputs = np.asarray(outputs, dtype=np.float64) / self._unit
        self._groups = sets.sizes * (metric in RIGID_METRICS)
        counts = np.unique(self._groups, return_counts=True)[1]
        self.pairs = int((counts * (counts - 1) // 2).sum())

    def changes(self, i: Ints, j: Ints) -> Floats:
        """The output distance of each pair."""
        changes = np.empty(len(i))
        for start in range(0, len(i), _TILE):
            some = slice(start, start + _TILE)
            changes[some] = norms(self._outputs[i[some]] - self._outputs[j[some]])
        return changes * self._unit

    def shortlist(self) -> tuple[Ints, Floats]:
        """The `SHORTLIST` pairs with the highest ceilings, highest first."""
        names, ceilings = [np.zeros(0, np.int64)], [np.zeros(0)]
        lowest, held = -np.inf, 0
        for tile_names, tile_ceilings in self.sweep("Bounding ratios"):
            high = tile_ceilings > lowest
            names.append(tile_names[high])
            ceilings.append(tile_ceilings[high])
            held += len(names[-1])
            if held > 2 * SHORTLIST:
                kept_names, kept_ceilings = _highest(names, ceilings)
                names, ceilings, lowest, held = [kept_names], [kept_ceilings], kept_ceilings[-1], SHORTLIST
        return _highest(names, ceilings)

    def sweep(self, label: str) -> Iterator[tuple[Ints, Floats]]:
        """Every pair with its ceiling, a tile at a time."""
        starts = range(0, len(self._groups), _TILE)
        corners = ((row, column) for row in starts for column in starts if column >= row)
        left = self.pairs
        with progress.task(label, self.pairs, SMALLER) as advance:
            for _, (names, ceilings) in in_threads(self._tile, corners, self._threads):
                yield names, ceilings
                advance(len(names))
                left -= len(names)
        if left:
            raise progress.OutOfTimeError

    def _tile(self, corner: tuple[int, int], stop: Event) -> tuple[Ints, Floats]:
        rows, columns = (slice(start, start + _TILE) for start in corner)
        positions = np.arange(len(self._groups))
        i, j = positions[rows, None], positions[columns]
        wanted = (i < j) & (self._groups[i] == self._groups[j])
        change = cost_matrix(self._outputs[rows], self._outputs[columns])[wanted] * self._unit
        return (i * len(positions) + j)[wanted], ceiling(change, self._sketch.lower(rows, columns)[wanted])


def _highest(names: list[Ints], ceilings: list[Floats]) -> tuple[Ints, Floats]:
    joined = np.concatenate(ceilings)
    order = np.argsort(-joined, kind="stable")[:SHORTLIST]
    return np.concatenate(names)[order], joined[order]


@dataclass(frozen=True, eq=False)
class Pairs:
    """Solved pairs, worst first. `i < j` are positions in the collection."""

    i: Ints
    j: Ints
    distance: Floats
    lower: Floats
    exact: Bools
    output_distance: Floats

    @property
    def ratio(self) -> Floats:
        with np.errstate(over="ignore"):
            return self.output_distance / self.distance

    @classmethod
    def none(cls) -> Pairs:
        """No pairs."""
        positions, values = np.zeros(0, np.int64), np.zeros(0)
        return cls(positions, positions, values, values, np.zeros(0, bool), values)

    def take(self, chosen: Ints | Bools) -> Pairs:
        if chosen.dtype == bool and chosen.all():
            return self
        return Pairs(*(getattr(self, field.name)[chosen] for field in fields(self)))

    def joined(self, other: Pairs) -> Pairs:
        return Pairs(*(np.concatenate([getattr(self, f.name), getattr(other, f.name)]) for f in fields(self)))

    def best(self, score: Floats, k: int) -> Pairs:
        return self.take(np.lexsort((self.j, self.i, -score))[:k])


@dataclass(frozen=True, eq=False)
class TopRatios:
    worst: Pairs
    """At most K pairs at a positive distance, by falling `output_distance / distance`."""
    conflicts: Pairs
    """At most K pairs at distance 0 whose outputs differ, by falling output distance."""
    conflict_count: int
    """All such pairs."""
    pairs: int
    """The pairs that have a distance: all of them, or under a rigid metric those of equal size."""
    solved: int
    """Those whose distance was computed. Lower bounds ruled the others out."""
    open_ceiling: float = 0.0
    """If the time limit ended the search: the most that the ratio of an unsolved pair can be."""


def top_ratios(
    sets: SetCollection,
    outputs: Floats,
    metric: str,
    k: int,
    options: EngineOptions | None = None,
    allowance: Floats | None = None,
) -> TopRatios:
    """The `k` largest ratios, exactly. Two outputs differ by more than the sum of their `allowance`."""
    check_top_sets(len(sets), sets.origin.path)
    job = make_job(sets, sets, [metric])
    sets = job.a
    check_all_sizes(job)
    if k < 1 or not np.isfinite(outputs).all():
        raise InternalError("The largest ratios need a positive K and finite outputs.")
    options = options or EngineOptions()
    with ExitStack() as stack:
        runner = stack.enter_context(closing(Runner(job, options)))
        ceilings = Ceilings(sets, outputs, metric, runner.threads)
        screen = None
        if metric in FLOORS:
            floors = stack.enter_context(closing(Runner(replace(job, metrics=(FLOORS[metric],)), options)))
            screen = _Stage(floors, int(_SCREENED * ceilings.pairs))
        allowance = np.zeros(len(sets)) if allowance is None else allowance
        search = _Search(ceilings, screen, _Stage(runner, int(_SOLVED * ceilings.pairs)), k, allowance)
        with suppress(progress.OutOfTimeError):
            search.run()
    counts = search.conflict_count, ceilings.pairs, search.solved
    return TopRatios(search.worst, search.conflicts, *counts, search.open_ceiling)


class _Stage:
    """Computes one metric round after round. Only more pairs than expected can change its route."""

    def __init__(self, runner: Runner, expected: int) -> None:
        self._runner, self._expected, self._planned = runner, expected, 0
        self._kernels: tuple[str, ...] = ()

    def __call__(self, i: Ints, j: Ints) -> DistanceTable:
        if not self._kernels and len(i) > self._planned:
            self._planned = max(len(i), self._expected)
            self._kernels = plan_listed(self._runner.job, i, j, self._planned)
        (table,) = run_listed(self._runner, i, j, self._kernels, lambda steps: None).values()
        return table


class _Search:
    def __init__(
        self, ceilings: Ceilings, screen: _Stage | None, solve: _Stage, k: int, allowance: Floats
    ) -> None:
        self._ceilings, self._screen, self._solve = ceilings, screen, solve
        self._k, self._allowance = k, allowance
        self.worst = self.conflicts = Pairs.none()
        self.open_ceiling = np.inf
        self.conflict_count = self.solved = 0

    @property
    def threshold(self) -> float:
        """Only a pair with a ceiling above this can change the result."""
        if len(self.worst.i) < self._k:
            return -np.inf
        return min(float(self.worst.ratio[-1]), float(np.finfo(np.float64).max))

    def run(self) -> None:
        """Work down the shortlist. If its end is still above the threshold, sweep the other pairs too."""
        names, ceilings = self._ceilings.shortlist()
        with progress.task("Largest ratios", len(names), SMALLER) as advance:
            settled = 0
            for some in self._rounds(ceilings):
                self.open_ceiling = max(float(ceilings[some.start]), np.finfo(np.float64).tiny)
                self._settle(names[some], ceilings[some])
                left = int(np.count_nonzero(ceilings[some.stop :] > self.threshold))
                advance(len(names) - left - settled)
                settled = len(names) - left
        if len(names) < self._ceilings.pairs and ceilings[-1] > self.threshold:
            done, self.open_ceiling = np.sort(names), max(float(ceilings[-1]), np.finfo(np.float64).tiny)
            for names, ceilings in self._ceilings.sweep("Remaining ratios"):
                new = done[np.minimum(np.searchsorted(done, names), len(done) - 1)] != names
                new &= ceilings > self.threshold
                self._settle(names[new], ceilings[new])
        self.open_ceiling = 0.0

    def _rounds(self, ceilings: Floats) -> Iterator[slice]:
        """Ever larger runs of pairs, listed by falling ceiling, while they are above the threshold."""
        start, step = 0, _FIRST_ROUND
        while start < (stop := int(np.count_nonzero(ceilings > self.threshold))):
            stop = min(stop, start + step)
            yield slice(start, stop)
            start, step = stop, min(2 * step, _LARGEST_ROUND)

    def _settle(self, names: Ints, ceilings: Floats) -> None:
        if self._screen is None or len(names) < _WORTH_SCREENING:
            self._record(names)
            return
        i, j = np.divmod(names, len(self._allowance))
        ceilings = np.fmin(ceilings, ceiling(self._ceilings.changes(i, j), self._screen(i, j).value))
        order = np.argsort(-ceilings, kind="stable")
        for some in self._rounds(ceilings[order]):
            self._record(names[order[some]])

    def _record(self, names: Ints) -> None:
        i, j = np.divmod(names, len(self._allowance))
        table = self._solve(i, j)
        found = Pairs(i, j, table.value, table.lower, table.exact, self._ceilings.changes(i, j))
        clash = (found.distance == 0) & (found.output_distance > self._allowance[i] + self._allowance[j])
        worst = self.worst.joined(found.take(found.distance > 0))
        conflicts = self.conflicts.joined(found.take(clash))
        self.worst = worst.best(worst.ratio, self._k)
        self.conflicts = conflicts.best(conflicts.output_distance, self._k)
        self.conflict_count += int(clash.sum())
        self.solved += len(i) if table.finished is None else int(table.finished.sum())
        if table.finished is not None:
            raise progress.OutOfTimeError
