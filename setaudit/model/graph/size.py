"""Integers that depend on the set size n, so that one trace speaks for every n.

Any step that is not the same for all n (a comparison, an inexact division) takes the traced value and
records that in the trace.
"""

from __future__ import annotations

from dataclasses import dataclass
from itertools import zip_longest
from typing import TypeAlias

from setaudit.model.graph.trace import current


@dataclass(frozen=True)
class Size:
    """A polynomial in n that is not constant."""

    terms: tuple[int, ...]
    """The coefficients of 1, n, n^2, ..."""
    n: int
    """The traced set size."""

    def __add__(self, other: Dim) -> Dim:
        return _polynomial([a + b for a, b in zip_longest(self.terms, _terms(other), fillvalue=0)], self.n)

    def __mul__(self, other: Dim) -> Dim:
        terms = [0] * (len(self.terms) + len(_terms(other)))
        for i, a in enumerate(self.terms):
            for j, b in enumerate(_terms(other)):
                terms[i + j] += a * b
        return _polynomial(terms, self.n)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other


Dim: TypeAlias = int | Size


def set_size(n: int) -> Size:
    """The set size itself, traced at `n`."""
    return Size((0, 1), n)


def degree(dim: Dim) -> int:
    """The highest power of the set size."""
    return len(_terms(dim)) - 1


def traced(dim: Dim) -> int:
    """The value at the traced size, for uses that cannot change what the graph computes."""
    return _at(dim, dim.n) if isinstance(dim, Size) else int(dim)


def pinned(dim: Dim) -> int:
    """The value at the traced size, recording that the graph now depends on it."""
    if isinstance(dim, Size):
        current().depend_on_size("computes differently for other set sizes")
    return traced(dim)


def exact_quotient(a: Dim, b: Dim) -> Dim | None:
    """`a / b` if that is a polynomial with whole coefficients."""
    rest, divisor = list(_terms(a)), _terms(b)
    quotient = [0] * len(rest)
    for power in reversed(range(len(rest) - len(divisor) + 1)):
        quotient[power] = rest[power + len(divisor) - 1] // divisor[-1]
        for offset, term in enumerate(divisor):
            rest[power + offset] -= quotient[power] * term
    return None if any(rest) else _polynomial(quotient, a.n if isinstance(a, Size) else 0)


def floor_divide(a: Dim, b: Dim) -> Dim:
    """`a / b`, rounded down."""
    quotient = exact_quotient(a, b)
    return pinned(a) // pinned(b) if quotient is None else quotient


def truncated_divide(a: Dim, b: Dim) -> Dim:
    """`a / b`, rounded towards 0."""
    quotient = exact_quotient(a, b)
    if quotient is not None:
        return quotient
    top, bottom = pinned(a), pinned(b)
    return top // bottom if top * bottom > 0 else -(-top // bottom)


def always_positive(dim: Dim, least: int = 1) -> bool:
    """Whether `dim > 0` for every n from `least` on."""
    return all(term >= 0 for term in _terms(dim)[1:]) and _at(dim, least) > 0


def less(a: Dim, b: Dim) -> bool:
    """`a < b`, pinning the size unless the answer is the same for every size."""
    gap = b - a
    for least in (1, 2):  # a test that only singles out n = 1 does not pin the size
        if always_positive(gap, least) or always_positive(1 - gap, least):
            current().least_size = max(current().least_size, least)
            return always_positive(gap, least)
    return pinned(gap) > 0


def equal(a: Dim, b: Dim) -> bool:
    """`a == b`, pinning the size as `less` does."""
    return not less(a, b) and not less(b, a)


def minimum(a: Dim, b: Dim) -> Dim:
    """The smaller value. `min(n, 3)` is 3, on the recorded condition that n >= 3."""
    low, high = sorted((a, b), key=traced)
    if always_positive(high - low + 1):
        return low
    if _terms(gap := high - low)[1:] == (1,):
        current().least_size = max(current().least_size, -_terms(gap)[0])
        return low
    return b if less(b, a) else a


def maximum(a: Dim, b: Dim) -> Dim:
    """The larger value, pinning the size as `less` does."""
    if always_positive(a - b + 1) or always_positive(b - a + 1):
        return a if always_positive(a - b + 1) else b
    return b if less(a, b) else a


def _terms(dim: Dim) -> tuple[int, ...]:
    return dim.terms if isinstance(dim, Size) else (int(dim),)


def _at(dim: Dim, n: int) -> int:
    return sum(term * n**power for power, term in enumerate(_terms(dim)))


def _polynomial(terms: list[int], n: int) -> Dim:
    while len(terms) > 1 and terms[-1] == 0:
        terms.pop()
    return Size(tuple(terms), n) if len(terms) > 1 else terms[0]
