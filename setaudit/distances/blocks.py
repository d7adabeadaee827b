"""Cuts a job into blocks of pairs: the unit of threads, clusters, caches and progress."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from setaudit.arrays import Ints

_TILES_A_SIDE = 12
_TILE_ELEMENTS = (1 << 10, 1 << 13)
"""The least and the most elements along one side of a tile."""
_SLICE_CELLS = (1 << 22, 1 << 26)
"""The least and the most cost entries in a block of listed pairs."""
_PAIR_OVERHEAD = 16
"""A set counts as this many elements larger, for the work that each pair takes whatever its size."""
_RIGID_WEIGHT = 16
"""A set counts this many times under a rigid metric, which solves hundreds of assignments per pair."""


@dataclass(frozen=True, eq=False)
class PairBlock:
    """The pairs `(i[k], j[k])`, whose results go to the flat positions `slots[k]` of a table."""

    i: Ints
    j: Ints
    slots: Ints


def tiles(
    row_sizes: Ints, column_sizes: Ints | None, rigid: bool, rng: np.random.Generator | None = None
) -> Iterator[PairBlock]:
    """Every pair of a row and a column. Without columns, every pair `i < j` of the rows.

    The tiles fill a corner of the table that grows. With `rng` the sets come in a random order and the
    tiles are small, so that at any time the finished corner is a fair sample.
    """
    within = column_sizes is None
    column_sizes = row_sizes if column_sizes is None else column_sizes
    weights = [_weights(sizes, rigid) for sizes in (row_sizes, column_sizes)]
    side = np.sqrt(float(weights[0].sum()) * float(weights[1].sum())) / _TILES_A_SIDE
    side = np.clip(side, _TILE_ELEMENTS[0], _TILE_ELEMENTS[1] // (4 if rng else 1))

    def cut(own: Ints) -> list[Ints]:
        order = rng.permutation(len(own)) if rng else np.arange(len(own))
        return [order[run.start : run.stop] for run in runs(own[order], side)]

    rows = cut(weights[0])
    columns = rows if within else cut(weights[1])
    for edge in range(max(len(rows), len(columns))):
        corners = [(row, edge) for row in range(min(edge + 1, len(rows))) if edge < len(columns)]
        if not within and edge < len(rows):
            corners += [(edge, column) for column in range(min(edge, len(columns)))]
        for row, column in corners:
            i, j = np.repeat(rows[row], len(columns[column])), np.tile(columns[column], len(rows[row]))
            if within:
                i, j = (i[i < j], j[i < j]) if row == column else (np.minimum(i, j), np.maximum(i, j))
            if len(i):
                yield PairBlock(i, j, i * len(column_sizes) + j)


def slices(row_sizes: Ints, column_sizes: Ints, i: Ints, j: Ints, rigid: bool) -> Iterator[PairBlock]:
    """The listed pairs, in order."""
    weights = _weights(row_sizes, rigid)[i] * _weights(column_sizes, rigid)[j].astype(np.float64)
    for run in runs(weights, np.clip(weights.sum() / _TILES_A_SIDE**2, *_SLICE_CELLS)):
        slots = np.arange(run.start, run.stop)
        yield PairBlock(i[slots], j[slots], slots)


def _weights(sizes: Ints, rigid: bool) -> Ints:
    return (sizes + _PAIR_OVERHEAD) * (_RIGID_WEIGHT if rigid else 1)


def runs(weights: np.ndarray, limit: float) -> list[range]:
    """Consecutive positions, cut into runs whose weights add up to about `limit`."""
    run = (np.cumsum(weights) - weights) // limit
    edges = [*np.flatnonzero(np.diff(run, prepend=-1)), len(weights)]
    return [range(start, stop) for start, stop in pairwise(edges)]
