"""The limits of `init` are crossed by fresh samples as seldom as they promise, and no more seldom by far."""

import numpy as np
import pytest
from scipy.stats import binom

from setaudit.commands.init.margins import Largest, Mean, RootMeanSquare, Share

CHANCE = 0.02


def crossing(sets, today, later, chance):
    """The exact chance that a limit set from one binomial sample is crossed by another."""
    counts = np.arange(sets + 1)
    limits = np.array([Share(count / sets, sets, falls=True).limit(chance) for count in counts])
    return binom.pmf(counts, sets, today) @ binom.cdf(np.ceil(limits * sets) - 1, sets, later)


@pytest.mark.parametrize("sets", [10, 30, 200])
@pytest.mark.parametrize("rate", [0.3, 0.7, 0.97])
def test_an_unchanged_rate_seldom_crosses_its_limit(sets, rate):
    assert crossing(sets, rate, rate, CHANCE) <= CHANCE


@pytest.mark.parametrize("rate", [0.5, 0.7, 0.95])
def test_the_stated_worsening_is_detected_and_200_sets_show_25_points(rate):
    share, chance = Share(rate, 200, falls=True), 0.01 / 8
    detects = share.detects(share.limit(chance))
    assert detects < 0.25 and 0.92 < crossing(200, rate, rate - detects, chance) < 0.98
    assert crossing(200, rate, rate - 0.25, chance) > 0.95


@pytest.mark.parametrize("law", ["normal", "exponential", "uniform"])
@pytest.mark.parametrize(
    "spread",
    [
        lambda x: Largest(np.abs(x).max(), np.abs(x)),
        lambda x: RootMeanSquare(np.sqrt(np.mean(x**2)), x**2),
        lambda x: Mean(x.mean(), x.std(ddof=1) / np.sqrt(len(x))),
    ],
)
def test_an_unchanged_size_seldom_crosses_its_limit(law, spread):
    pairs = getattr(np.random.default_rng(0), law)(size=(600, 2, 60))
    crossed = [spread(later).today > spread(today).limit(CHANCE) for today, later in pairs]
    assert np.mean(crossed) <= 2.5 * CHANCE
    assert (
        np.mean([10 + 3 * spread(later).today > spread(today).limit(CHANCE) for today, later in pairs]) > 0.95
    )
