"""Under a time limit, narrows a run to the sets on which there is time to run the model."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable

import numpy as np

from setaudit import progress
from setaudit.data.collection import SetCollection
from setaudit.doubts import Doubt
from setaudit.report.results import Finding

_TIMED_SECONDS, _ALWAYS_SECONDS = 0.05, 0.5


def within_reach(
    sets: SetCollection, run: Callable[[SetCollection], object], share: float, seed: int
) -> SetCollection:
    """All the sets if `run` takes at most this share of the time left on them, or else a fair sample."""
    allowed, count = max(share * progress.time_left(), _ALWAYS_SECONDS), 2
    while allowed < math.inf and count < len(sets):
        start = time.monotonic()
        run(sample(sets, count, seed))
        spent = time.monotonic() - start
        if spent > _TIMED_SECONDS and (count > 2 or 4 * spent > allowed):  # the first run warms up
            return sample(sets, max(2, int(count * allowed / spent)), seed)
        count *= 4
    return sets


def sample(sets: SetCollection, count: int | None, seed: int) -> SetCollection:
    """The `count` sets that `within_reach` would keep."""
    if count is None or count >= len(sets):
        return sets
    return sets.take(np.sort(np.random.default_rng(seed).permutation(len(sets))[:count]))


def doubt_findings(doubts: Iterable[Doubt]) -> list[Finding]:
    """A warning for each doubt, which a reader needs even where no gate is set."""
    return [
        Finding(severity="warning", evidence="observed", text=doubt.text, advice=doubt.remedy)
        for doubt in dict.fromkeys(doubts)
    ]
