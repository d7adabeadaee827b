"""Reduces a matrix of distances to a few figures."""

import numpy as np

from setaudit.arrays import Bools, Floats
from setaudit.commands.distance.result import DistanceSummary, PairDistance
from setaudit.data.collection import SetCollection
from setaudit.distances.values import DistanceTable

_LISTED = 5


def summarise(
    metric: str, table: DistanceTable, a: SetCollection, b: SetCollection, within: bool
) -> tuple[DistanceSummary, Floats]:
    """The summary and the percentiles. `within` one collection, only the pairs `i < j` count."""
    pairs = np.ones(table.value.shape, bool)
    pairs = np.triu(pairs, 1) if within else pairs
    defined = pairs & ~np.isnan(table.value)
    values = table.value[defined]
    values.sort()

    def listed(candidates: Bools, sign: int) -> tuple[PairDistance, ...]:
        found = _extremes(table.value, defined & candidates, sign)
        found = [(j, i) if within and a.ids[i] > a.ids[j] else (i, j) for i, j in found]
        return tuple(_pair(table, a, b, i, j) for i, j in found)

    percentiles = _percentiles(values)
    summary = DistanceSummary(
        metric=metric,
        pairs=len(values),
        unequal_pairs=int(np.count_nonzero(pairs)) - len(values),
        inexact_pairs=int(np.count_nonzero(defined & ~table.exact)),
        zero_pairs=int(np.searchsorted(values, 0.0, side="right")),
        min=float(values[0]),
        lower_quartile=float(percentiles[25]),
        median=float(percentiles[50]),
        upper_quartile=float(percentiles[75]),
        max=float(values[-1]),
        mean=float(values.mean()),
        closest=listed(table.value <= values[:_LISTED][-1], 1),
        farthest=listed(table.value >= values[-_LISTED:][0], -1),
    )
    return summary, percentiles


def _pair(table: DistanceTable, a: SetCollection, b: SetCollection, i: int, j: int) -> PairDistance:
    return PairDistance(
        i=int(a.ids[i]),
        j=int(b.ids[j]),
        i_name=str(a.extras["name"][i]) if "name" in a.extras else None,
        j_name=str(b.extras["name"][j]) if "name" in b.extras else None,
        value=float(table.value[i, j]),
        exact=bool(table.exact[i, j]),
        lower=float(table.lower[i, j]),
    )


def _extremes(matrix: Floats, candidates: Bools, sign: int) -> list[tuple[int, int]]:
    flat = np.flatnonzero(candidates)
    flat = flat[np.argsort(sign * matrix.reshape(-1)[flat], kind="stable")[:_LISTED]]
    return [divmod(int(position), matrix.shape[1]) for position in flat]


def _percentiles(ordered: Floats) -> Floats:
    """NumPy's default percentiles, without another copy of the values."""
    position = np.arange(101) * (len(ordered) - 1) / 100
    below, above = ordered[np.floor(position).astype(int)], ordered[np.ceil(position).astype(int)]
    return below + (above - below) * (position % 1)
