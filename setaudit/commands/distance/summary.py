"""Reduces the distances to a few figures, and to what a reader should not miss."""

from collections.abc import Iterator

import numpy as np

from setaudit import progress
from setaudit.arrays import Bools, Floats
from setaudit.commands.distance.result import DistanceResult, DistanceSummary, PairDistance
from setaudit.commands.pacing import doubt_findings
from setaudit.data.collection import SetCollection
from setaudit.distances.single import DistanceTable
from setaudit.figures import counted
from setaudit.options.common import RIGID_METRICS
from setaudit.report.results import Finding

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
    unfinished = 0 if table.finished is None else int(np.count_nonzero(pairs & ~table.finished))
    summary = DistanceSummary(
        metric=metric,
        pairs=len(values),
        unequal_pairs=int(np.count_nonzero(pairs)) - len(values) - unfinished,
        unfinished_pairs=unfinished,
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


def distance_findings(result: DistanceResult) -> tuple[Finding, ...]:
    cut = [f"before any {metric} distance" for metric in result.unfinished]
    cut += [
        f"with {counted(one.unfinished_pairs, 'pair')} unsolved, which are NaN in the matrix"
        for one in result.summaries
        if one.unfinished_pairs
    ]
    return (
        *doubt_findings(map(progress.unfinished, cut)),
        *_repeats(result),
        *_inexact(result),
        *_unequal(result.summaries),
    )


def _repeats(result: DistanceResult) -> Iterator[Finding]:
    repeated = [one for one in result.summaries if one.zero_pairs]
    if not repeated:
        return
    most = max(repeated, key=lambda one: one.zero_pairs)
    first = most.closest[0]
    meaning = "the same shape" if most.metric in RIGID_METRICS else "the same elements"
    advice = "If one DATA is for training and the other for testing, remove them from one."
    yield Finding(
        severity="note",
        evidence="observed",
        text=f"{counted(most.zero_pairs, 'pair')} at {most.metric} distance 0, such as sets {first.label}: "
        f"they have {meaning}.",
        advice=advice if len(result.data) > 1 else "Check whether the repeats are intended.",
    )


def _inexact(result: DistanceResult) -> Iterator[Finding]:
    names = [one.metric for one in result.distances if not one.exact]
    names += [
        f"{one.metric} ({counted(one.inexact_pairs, 'pair')})"
        for one in result.summaries
        if one.inexact_pairs
    ]
    if names:
        yield Finding(
            severity="note",
            evidence="estimated",
            text=f"Not exact: {', '.join(names)}. Each value is the best alignment found, "
            "and the true distance lies between it and the proved lower bound.",
        )


def _unequal(summaries: tuple[DistanceSummary, ...]) -> Iterator[Finding]:
    skipping = [one for one in summaries if one.unequal_pairs]
    if skipping:
        yield Finding(
            severity="warning",
            evidence="observed",
            text=f"{counted(skipping[0].unequal_pairs, 'pair')} of unequal size left out of "
            f"{', '.join(one.metric for one in skipping)}. The matrix has NaN there.",
            advice="Give every set the same size with --points.",
        )
