"""Solves one block of pairs, wherever it runs."""

from dataclasses import dataclass
from functools import cached_property
from threading import Event

import numpy as np

from setaudit.arrays import Floats
from setaudit.data.collection import SetCollection
from setaudit.distances.blocks import PairBlock
from setaudit.distances.compiled import Packed, pack, solve_compiled
from setaudit.distances.route import HAUSDORFF_CELLS
from setaudit.distances.single import exact_distances, rigid_distance
from setaudit.options.common import RIGID_METRICS


@dataclass(frozen=True, eq=False)
class Job:
    """What all blocks of one computation share. A pair's result does not depend on its block."""

    a: SetCollection
    b: SetCollection
    metrics: tuple[str, ...]

    @cached_property
    def packed(self) -> Packed:
        """The sets of `a`, and then those of `b` if it is another collection."""
        sizes = np.concatenate([self.a.sizes, self.b.sizes])
        merge = self.a.tokens is not None or ("emd" in self.metrics and sizes.min() < sizes.max())
        return pack([self.a] if self.b is self.a else [self.a, self.b], merge)

    @property
    def cells(self) -> int:
        """The entries of the largest cost matrix that solving a pair takes."""
        cells = int(self.a.sizes.max()) * int(self.b.sizes.max())
        return min(cells, HAUSDORFF_CELLS) if set(self.metrics) == {"hausdorff"} else cells

    def solve(self, block: PairBlock, compiled: bool, stop: Event) -> Floats:
        """`[metric, (value, lower, exact), pair]`. Once `stop` is set, the result is left unfinished."""
        found = np.ones((len(self.metrics), 3, len(block.i)))
        plain = [k for k, metric in enumerate(self.metrics) if metric not in RIGID_METRICS]
        if plain:
            values = self._plain(block, [self.metrics[k] for k in plain], compiled, stop)
            found[plain, 0] = found[plain, 1] = values
        for k, metric in enumerate(self.metrics):
            if metric in RIGID_METRICS:
                found[k] = self._rigid(block, metric, stop)
        return found

    def _plain(self, block: PairBlock, metrics: list[str], compiled: bool, stop: Event) -> Floats:
        if compiled:
            j = block.j if self.b is self.a else block.j + len(self.a)
            values, solved = solve_compiled(self.packed, block.i, j, metrics, stop)
        else:
            values, solved = np.zeros((len(metrics), len(block.i))), np.zeros(len(block.i), bool)
        for pair in np.flatnonzero(~solved):
            if stop.is_set():
                break
            values[:, pair] = exact_distances(self.a[block.i[pair]], self.b[block.j[pair]], metrics)
        return values

    def _rigid(self, block: PairBlock, metric: str, stop: Event) -> Floats:
        found = np.repeat([[np.nan], [np.nan], [0.0]], len(block.i), axis=1)
        for pair in np.flatnonzero(self.a.sizes[block.i] == self.b.sizes[block.j]):
            if stop.is_set():
                break
            one = rigid_distance(self.a[block.i[pair]], self.b[block.j[pair]], metric)
            found[:, pair] = one.value, one.lower, one.exact
        return found
