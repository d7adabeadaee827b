"""Turns measured pairs into figures: the ratios, and which distance fits the labels."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from setaudit.arrays import Floats, Ints
from setaudit.commands.probe.pairs import LISTED, MeasuredPairs, Observed, classify, quotients, reach
from setaudit.commands.probe.result import Probe, ProbedPair, Quantile, Suggestion
from setaudit.distances.metric import SET_DISTANCES, Metric
from setaudit.distances.top import Pairs

LEVELS = (0.05, 0.25, 0.5, 0.75, 0.95, 0.99)
_TIE = 1 + 1e-12


def summarise(metric: str, measured: MeasuredPairs, observed: Observed, top: int | None) -> Probe:
    """The largest ratios, and unless only the `top` ones were looked for, their spread."""
    pairs, count, ids = measured.pairs, top or LISTED, observed.sets.ids
    rated, conflicts = pairs.take(measured.rated), pairs.take(measured.conflict)
    ceilings = quotients(rated.output_distance, rated.lower)
    probe = Probe(
        metric=metric,
        pairs=measured.covered,
        solved=measured.solved,
        finished=not measured.open_ceiling,
        unequal_pairs=len(ids) * (len(ids) - 1) // 2 - measured.covered,
        exact=bool(pairs.exact.all()),
        max_ratio=_largest(rated.ratio),
        max_ratio_floor=_floor(rated, observed, metric),
        max_ratio_ceiling=_largest(np.append(ceilings, measured.open_ceiling)) if len(ceilings) else None,
        zero_distance_conflicts=measured.conflict_count,
        conflicts=_listed(conflicts, conflicts.output_distance, count, ids),
        rounding_ratio=_rounding_ratio(measured),
        worst=_listed(rated, rated.ratio, count, ids),
    )
    if top or (spread := measured.spread) is None:
        return probe
    if len(spread.i) == probe.pairs:
        duplicates = probe.pairs - len(rated.i) - probe.zero_distance_conflicts
        return _with_spread(replace(probe, duplicates=duplicates), pairs, rated, ids)
    rated = spread.take(classify(observed, spread, metric)[0])
    return _with_spread(replace(probe, sampled_pairs=len(spread.i)), spread, rated, ids)


def pearson(x: Floats, y: Floats) -> float | None:
    """The correlation of three or more points, unless one coordinate does not vary."""
    if len(x) < 3 or any(np.ptp(one) <= 1e-12 * np.abs(one).max() for one in (x, y)):
        return None
    return float(np.corrcoef(x / np.abs(x).max(), y / np.abs(y).max())[0, 1])


def _with_spread(probe: Probe, pairs: Pairs, rated: Pairs, ids: Ints) -> Probe:
    probe = replace(
        probe,
        pearson=pearson(pairs.distance, pairs.output_distance),
        distances=pairs.distance,
        output_distances=pairs.output_distance,
    )
    if not len(rated.i):
        return probe
    levels = np.quantile(rated.ratio, LEVELS).tolist()
    return replace(
        probe,
        min_ratio=_finite(rated.ratio.min()),
        min_ratio_ceiling=_finite(quotients(rated.output_distance, rated.lower).min()),
        closest=_listed(rated, -rated.ratio, 1, ids)[0],
        quantiles=tuple(Quantile(level=q, ratio=ratio) for q, ratio in zip(LEVELS, levels, strict=True)),
    )


def _floor(rated: Pairs, observed: Observed, metric: str) -> float | None:
    casts, slack = reach(observed.sets, observed.casts, metric), observed.slack(metric)
    changes = rated.output_distance - slack[rated.i] - slack[rated.j]
    return _largest(quotients(changes, rated.distance + casts[rated.i] + casts[rated.j]))


def _rounding_ratio(measured: MeasuredPairs) -> float | None:
    return _largest(measured.pairs.take(~measured.rated & (measured.pairs.distance > 0)).ratio)


def _listed(pairs: Pairs, scores: Floats, count: int, ids: Ints) -> tuple[ProbedPair, ...]:
    """The pairs with the highest scores, highest first."""
    least = np.partition(scores, -count)[-count] if len(scores) > count else -np.inf
    high = np.flatnonzero(scores >= least)
    return tuple(_pair(pairs, int(at), ids) for at in high[np.argsort(-scores[high], kind="stable")[:count]])


def _pair(pairs: Pairs, at: int, ids: Ints) -> ProbedPair:
    i, j = sorted((int(ids[pairs.i[at]]), int(ids[pairs.j[at]])))
    distance, change = float(pairs.distance[at]), float(pairs.output_distance[at])
    return ProbedPair(
        i=i,
        j=j,
        distance=distance,
        lower=float(pairs.lower[at]),
        exact=bool(pairs.exact[at]),
        output_distance=change,
        ratio=change / distance if distance > 0 else None,
    )


def _largest(values: Floats) -> float | None:
    return _finite(values.max()) if len(values) else None


def _finite(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


def neighbour_hits(pairs: Pairs, labels: Ints) -> Floats:
    """For each set that is in a pair, the share of its nearest other sets that have its label."""
    least = np.full(len(labels), np.inf)
    for ends in (pairs.i, pairs.j):
        np.minimum.at(least, ends, pairs.distance)
    first, second = (pairs.distance <= least[ends] * _TIE for ends in (pairs.i, pairs.j))
    own, other = np.append(pairs.i[first], pairs.j[second]), np.append(pairs.j[first], pairs.i[second])
    ties = np.bincount(own, minlength=len(labels))
    alike = np.bincount(own, weights=labels[own] == labels[other], minlength=len(labels))
    return alike[ties > 0] / ties[ties > 0]


def suggest(hits: Mapping[str, Floats], labels: Ints) -> Suggestion | None:
    """The aggregators of the best distances, if at least two distances can be compared."""
    rivals = {metric: hits[metric] for metric in map(str, SET_DISTANCES) if metric in hits}
    if len(rivals) < 2:
        return None
    best = max(rivals.values(), key=lambda one: one.mean())
    winners = tuple(metric for metric, one in rivals.items() if one.mean() * _TIE >= best.mean())
    classes, counts = np.unique(labels, return_counts=True)
    guessed = (labels == classes[counts.argmax()]).astype(np.float64)
    losers = [one for metric, one in rivals.items() if metric not in winners]
    return Suggestion(
        aggregators=tuple(Metric(metric).pool for metric in winners),
        metrics=winners,
        clear=bool(losers) and all(_beats(best, one) for one in [*losers, guessed]),
        commonest_class=float(guessed.mean()),
    )


def _beats(first: Floats, second: Floats) -> bool:
    """The mean lead on the same sets is over two standard errors."""
    lead = first - second
    return bool(lead.mean() > 2 * lead.std(ddof=1) / np.sqrt(len(lead)))
