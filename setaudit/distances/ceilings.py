"""A ceiling on the ratio of every pair, from the sketches of the sets, in memory that stays bounded."""

from collections.abc import Iterator
from threading import Event

import numpy as np

from setaudit import progress
from setaudit.arrays import Floats, Ints
from setaudit.data.collection import SetCollection
from setaudit.distances.costs import cost_matrix, norms, safe_unit
from setaudit.distances.sketch import sketch
from setaudit.distances.threads import in_threads
from setaudit.options.common import RIGID_METRICS

SHORTLIST = 1 << 20
_TILE = 256
_MOST_THREADS = 16
"""Each holds several tiles, so this bounds memory on large machines."""
_MARGIN = 1 + 1e-9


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
        with progress.task(label, self.pairs) as advance:
            for _, (names, ceilings) in in_threads(self._tile, corners, self._threads):
                yield names, ceilings
                advance(len(names))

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
