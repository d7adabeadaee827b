"""Writes numbers for people, the same way in findings and in every report form."""

import math
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Context, Decimal

MISSING = "-"


def number(value: float | None, digits: int = 4) -> str:
    """`0.01235`, `61.2`, `12,346`, `3.1e+09`; a dash where there is no number."""
    return _written(value, digits, ROUND_HALF_EVEN)


def upper(value: float | None, digits: int = 4) -> str:
    """An upper bound, rounded up so that the printed figure is one too."""
    return _written(value, digits, ROUND_CEILING)


def lower(value: float | None, digits: int = 4) -> str:
    """A lower bound, rounded down so that the printed figure is one too."""
    return _written(value, digits, ROUND_FLOOR)


def percent(fraction: float | None) -> str:
    """`72.9%`. Only exactly none and exactly all read `0%` and `100%`."""
    if fraction is None or not math.isfinite(fraction):
        return MISSING
    if 0 < fraction < 0.0005:
        return "<0.1%"
    if 0.9995 <= fraction < 1:
        return ">99.9%"
    return f"{round(100 * fraction, 1) + 0.0:g}%"


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """`1 set`, `4,950 pairs`."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def rounded(value: float, digits: int, rounding: str) -> float:
    """`value` to `digits` significant digits, in a rounding mode of the `decimal` module."""
    return float(Context(prec=digits, rounding=rounding).plus(Decimal(repr(float(value)))))


def _written(value: float | None, digits: int, rounding: str) -> str:
    if value is None or math.isnan(value):
        return MISSING
    if math.isinf(value):
        return "inf" if value > 0 else "-inf"
    if 1 <= abs(value) < 1e6:
        digits = max(digits, len(str(int(abs(value)))))
        return f"{rounded(value, digits, rounding):,.{digits + 1}g}"
    return f"{rounded(value, digits, rounding) + 0.0:.{digits}g}"
