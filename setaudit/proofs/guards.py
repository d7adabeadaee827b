"""Certificates of guards. They are about the guard's answer, and hold wherever planted elements lie.

Each takes the scores that the guard's own nodes give to subsets of a clean set. A subset counts for a class
only if it leads by more than `clearance`, since the guard meets it again in another batch.
"""

import itertools
from collections.abc import Callable

import numpy as np

from setaudit.arrays import Bools, Floats, Ints

UNSURE = -1
_UNIONS_AT_ONCE = 256


def sure_classes(scores: Floats, clearance: float) -> Ints:
    """The class of each row, or `UNSURE` if it is not finite or rounding could change it."""
    with np.errstate(invalid="ignore"):
        second, first = np.sort(scores, axis=1)[:, -2:].T
        sure = (
            np.isfinite(scores).all(axis=1)
            & (first - second > clearance)
            & (np.abs(scores).sum(axis=1) < 1e37)
        )
    return np.where(sure, scores.argmax(axis=1), UNSURE)


def survives_one(scores: Floats, label: int, clearance: float) -> bool:
    """Leave-out by elements. `scores` are those of X, and of X without each element.

    If all have class y, the guard answers y on X + z for every z. A stable dissenter a keeps its class when z
    is removed too, so that class is y. And if X + z has another class, removing z is a stable dissenter.
    """
    return bool(np.all(sure_classes(scores, clearance) == label))


def weak_union(
    scores_of: Callable[[Bools], Floats], groups: int, count: int, label: int, clearance: float
) -> Bools | None:
    """Leave-out by groups: the kept groups of a subset that spoils the certificate, or None if it holds.

    It holds if X has class y without any `count` to `2 * count` groups. Some `count` groups hold all that was
    planted, and the proof of `survives_one` applies with those in place of z.
    """
    for removed in range(2 * count, count - 1, -1):
        removals = itertools.combinations(range(groups), removed)
        while some := list(itertools.islice(removals, _UNIONS_AT_ONCE)):
            kept = np.ones((len(some), groups), dtype=bool)
            np.put_along_axis(kept, np.array(some), False, axis=1)
            if (wrong := sure_classes(scores_of(kept), clearance) != label).any():
                return kept[wrong.argmax()]
    return None


def vote_radius(scores: Floats, voting: Bools, label: int, clearance: float) -> int:
    """How many elements may be added or removed before the vote leaves `label`. Negative if it is not sure.

    One change moves at most one vote, so it narrows a lead by at most 2. Ties go to the smaller class, and a
    group that is `voting` but unsure counts for every rival.
    """
    cast, classes = sure_classes(scores[voting], clearance), np.arange(scores.shape[1])
    votes = np.count_nonzero(cast[:, None] == classes, axis=0)
    leads = votes[label] - votes - np.count_nonzero(cast == UNSURE) - (classes < label)
    return int(np.delete(leads, label).min() // 2) if votes[label] else -1
