"""How far a set moves, under each metric, when each of its elements moves a given length."""

from collections.abc import Callable

import numpy as np

from setaudit.arrays import Floats
from setaudit.data.collection import SetCollection
from setaudit.distances.costs import norms

_REACH: dict[str, Callable[[Floats], float]] = {
    "emd": lambda steps: steps.mean(),
    "hausdorff": lambda steps: steps.max(),
    "matching": lambda steps: steps.sum(),
    "procrustes": lambda steps: float(np.linalg.norm(steps)),
    "procrustes-proper": lambda steps: float(np.linalg.norm(steps)),
    "hard-gw": lambda steps: 2 * (len(steps) - 1) * steps.sum(),
}


def reach(sets: SetCollection, moves: Floats, metric: str) -> Floats:
    """For each set, an upper bound on its distance from itself after `moves` is added to `sets.rows`."""
    steps = norms(moves)
    if sets.tokens is not None:
        steps = steps[sets.tokens]
    return np.array([_REACH[metric](one) for one in np.split(steps, sets.offsets[1:-1])])
