import random

import pytest

from setaudit.commands.gates import at_least, at_most
from setaudit.figures import lower, number, percent, upper


def test_printed_bounds_are_still_bounds():
    rng = random.Random(0)
    for _ in range(2000):
        value = rng.random() * 10 ** rng.uniform(-12, 12)
        low, high = (float(text.replace(",", "")) for text in (lower(value), upper(value)))
        assert value * 0.998 <= low <= value <= high <= value * 1.002


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (number(12345.6), "12,346"),
        (number(None), "-"),
        (percent(124 / 170), "72.9%"),
        (percent(0.99999), ">99.9%"),
        (percent(1e-5), "<0.1%"),
    ],
)
def test_figures_read_plainly(text, expected):
    assert text == expected


@pytest.mark.parametrize("judge", [at_most, at_least])
@pytest.mark.parametrize("value", [None, float("nan")])
def test_a_missing_figure_never_passes_a_gate(judge, value):
    assert judge("gate", value, 1.0, "the figure").status == "unknown"


def test_a_narrow_failure_shows_the_difference():
    gate = at_most("max-x", 1.00001, 1.0, "the figure")
    assert (gate.status, gate.detail) == ("fail", "The figure is 1.00001, above the limit of 1.")
    assert at_most("max-x", 1.0, 1.0, "x").status == at_least("min-x", 1.0, 1.0, "x").status == "pass"
