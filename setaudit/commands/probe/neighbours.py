"""Which distance fits the labels, by nearest neighbours, and so which aggregator suits the data."""

from collections.abc import Mapping

import numpy as np

from setaudit.arrays import Floats, Ints
from setaudit.commands.probe.result import Suggestion
from setaudit.distances.top import Pairs

AGGREGATORS = {"emd": "mean", "hausdorff": "max", "matching": "sum"}
"""The aggregator that is Lipschitz for each distance at any set size."""
_TIE = 1 + 1e-12


def neighbour_hits(pairs: Pairs, labels: Ints) -> Floats:
    """For each set that is in a pair, the share of its nearest other sets that have its label."""
    own, other = np.concatenate([pairs.i, pairs.j]), np.concatenate([pairs.j, pairs.i])
    distances = np.tile(pairs.distance, 2)
    least = np.full(len(labels), np.inf)
    np.minimum.at(least, own, distances)
    nearest = distances <= least[own] * _TIE
    own, other = own[nearest], other[nearest]
    ties = np.bincount(own, minlength=len(labels))
    alike = np.bincount(own, weights=labels[own] == labels[other], minlength=len(labels))
    return alike[ties > 0] / ties[ties > 0]


def suggest(hits: Mapping[str, Floats], labels: Ints) -> Suggestion | None:
    """The aggregators of the best distances, if at least two distances can be compared."""
    rivals = {metric: hits[metric] for metric in AGGREGATORS if metric in hits}
    if len(rivals) < 2:
        return None
    best = max(rivals.values(), key=lambda one: one.mean())
    winners = tuple(metric for metric, one in rivals.items() if one.mean() * _TIE >= best.mean())
    classes, counts = np.unique(labels, return_counts=True)
    guessed = (labels == classes[counts.argmax()]).astype(np.float64)
    losers = [one for metric, one in rivals.items() if metric not in winners]
    return Suggestion(
        aggregators=tuple(AGGREGATORS[metric] for metric in winners),
        metrics=winners,
        clear=bool(losers) and all(_beats(best, one) for one in [*losers, guessed]),
        commonest_class=float(guessed.mean()),
    )


def _beats(first: Floats, second: Floats) -> bool:
    """The mean lead on the same sets is over two standard errors."""
    lead = first - second
    return bool(lead.mean() > 2 * lead.std(ddof=1) / np.sqrt(len(lead)))
