import random

import pytest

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
        (number(121.4, 2), "121"),
        (number(None), "-"),
        (percent(124 / 170), "72.9%"),
        (percent(0.99999), ">99.9%"),
        (percent(1e-5), "<0.1%"),
    ],
)
def test_figures_read_plainly(text, expected):
    assert text == expected
