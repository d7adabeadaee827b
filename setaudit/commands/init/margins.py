"""How far a figure may lie from today's on a fresh sample of as many sets, if the model has not changed.

Each `limit` is a prediction limit: it allows for the error of today's sample and of the next one, and is
crossed with at most the given chance.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from decimal import ROUND_CEILING, ROUND_FLOOR

import numpy as np

from setaudit.arrays import Floats, Ints
from setaudit.figures import rounded

TAIL = 40
"""The largest values from which a tail is extrapolated."""
_RESAMPLES = 200
_POWER_Z = 1.645
"""A worsening counts as detected if it fails 19 of 20 audits."""


@dataclass(frozen=True)
class Variation:
    """A figure that no sample moves, such as a bound."""

    today: float

    def limit(self, chance: float) -> float:
        """The limit that a fresh sample crosses with this chance."""
        return self.today

    def detects(self, limit: float) -> float | None:
        """The worsening that crosses `limit` in 19 of 20 audits, where that is known."""
        return None

    def scaled(self, factor: float) -> Variation:
        """The spread with this many times the sets."""
        return self


@dataclass(frozen=True)
class Share(Variation):
    """A rate, as a binomial share of an effective number of sets."""

    sets: float
    falls: bool = False
    """A lower rate is worse."""

    @classmethod
    def of(cls, today: float, variance: float, sets: int, falls: bool = False) -> Share:
        """Sets that are each right or wrong count as they are. A mean that varies less counts as more sets.

        One more set is allowed to go wholly wrong, so that a sample without variance proves little.
        """
        return cls(today, (today * (1 - today) + 1 / sets) / (variance + 1 / sets**2), falls)

    def limit(self, chance: float) -> float:
        """Where Fisher's exact test would tell the two samples apart: a beta-binomial quantile."""
        from scipy.special import betaln

        n, bad = max(round(self.sets), 1), self._bad(self.today)
        if bad >= 1:
            return self._bad(1.0)
        counts, a, b = np.arange(n + 1), bad * n + 1, (1 - bad) * n
        chances = np.exp(
            betaln(counts + a, n - counts + b) - betaln(counts + 1, n - counts + 1) - betaln(a, b)
        )
        most = np.count_nonzero(np.cumsum(chances[::-1]) / (n + 1) > chance) - 1
        return round(self._bad(min(math.ceil(1000 * (most + 0.5) / n) / 1000, 1.0)), 3)

    def detects(self, limit: float) -> float:
        bad = worse = self._bad(self.today)
        for _ in range(8):
            error = math.sqrt((bad * (1 - bad) + worse * (1 - worse)) / self.sets)
            worse = min(self._bad(limit) + _POWER_Z * error, 1.0)
        return worse - bad

    def scaled(self, factor: float) -> Share:
        return replace(self, sets=self.sets * factor)

    def _bad(self, rate: float) -> float:
        return 1 - rate if self.falls else rate


@dataclass(frozen=True)
class Reciprocal(Variation):
    """One over a rate, such as the rejection."""

    rate: Share

    def limit(self, chance: float) -> float:
        return rounded(1 / self.rate.limit(chance), 3, ROUND_FLOOR)


@dataclass(frozen=True)
class Mean(Variation):
    """A figure that is about normal, with this standard error."""

    error: float

    def limit(self, chance: float) -> float:
        from scipy.special import ndtri

        return rounded(self.today - float(ndtri(chance)) * math.sqrt(2) * self.error, 3, ROUND_CEILING)


@dataclass(frozen=True)
class Largest(Variation):
    """The largest of some values."""

    values: Floats

    def limit(self, chance: float) -> float:
        return rounded(beyond(self.values, chance), 3, ROUND_CEILING)


@dataclass(frozen=True)
class RootMeanSquare(Variation):
    """An error. Its logarithm is taken as normal, and one set may be worse than any of today's."""

    squares: Floats
    factor: float = 1.0

    def limit(self, chance: float) -> float:
        from scipy.special import stdtrit

        growth = math.exp(min(-float(stdtrit(max(len(self.squares) - 1, 1), chance)) * self._error, 50))
        outlier = beyond(np.sqrt(self.squares), chance) ** 2 / (len(self.squares) * self.factor)
        return rounded(math.sqrt((self.today * growth) ** 2 + outlier), 3, ROUND_CEILING)

    def detects(self, limit: float) -> float | None:
        return limit * math.exp(_POWER_Z * self._error) / self.today - 1 if self.today else None

    def scaled(self, factor: float) -> RootMeanSquare:
        return replace(self, factor=factor)

    @property
    def _error(self) -> float:
        """Of the logarithm of the quotient of two samples' errors."""
        mean = float(self.squares.mean())
        return (
            float(self.squares.std()) / mean / math.sqrt(2 * len(self.squares) * self.factor) if mean else 0.0
        )


def beyond(values: Floats, chance: float) -> float:
    """What the largest of as many new values exceeds with this chance, if the tail is exponential.

    The mean excess of the largest values estimates the tail's scale, and the formula allows for its error.
    """
    top = np.sort(values)[-min(TAIL, max(len(values) // 2, 4)) :]
    if len(top) < 2:
        return math.inf
    k = len(top) - 1
    return float(max(top[0] + np.mean(top[1:] - top[0]) * k * (((k + 1) / chance) ** (1 / k) - 1), top[-1]))


def bootstrap_variance(figure: Callable[[Ints], float], *groups: Ints) -> float:
    """The variance of a figure of some sets, given by position, when each group of them is drawn again."""
    rng = np.random.default_rng(0)
    draws = (np.concatenate([rng.choice(one, len(one)) for one in groups]) for _ in range(_RESAMPLES))
    return float(np.var([figure(draw) for draw in draws]))
