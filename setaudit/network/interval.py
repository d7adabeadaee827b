"""Interval arithmetic on arrays. An infinite limit stands for large finite values, so 0 times it is 0."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from setaudit.arrays import Floats

Sizes = tuple[int, float]
"""The least and the greatest number of elements; the greatest may be infinite."""
ANY_SIZE: Sizes = (1, math.inf)


def times(a: ArrayLike, b: ArrayLike) -> Floats:
    """`a * b`, and 0 wherever either is 0."""
    with np.errstate(invalid="ignore", over="ignore"):
        return np.where(np.equal(a, 0) | np.equal(b, 0), 0.0, np.multiply(a, b))


@dataclass(frozen=True, eq=False)
class Interval:
    """Each entry of a value lies between the entries of `low` and `high`. A box of elements is one."""

    low: Floats
    high: Floats

    @classmethod
    def of(cls, low: ArrayLike, high: ArrayLike, width: int = 1) -> Interval:
        """A range of at least `width` channels. A limit that is NaN or has overflowed says nothing."""
        start, end, _ = np.broadcast_arrays(low, high, np.empty(width))
        return cls(np.where(start < np.inf, start, -np.inf), np.where(end > -np.inf, end, np.inf))

    @classmethod
    def everything(cls, width: int) -> Interval:
        return cls.of(-np.inf, np.inf, width)

    @classmethod
    def point(cls, value: Floats) -> Interval:
        return cls(value, value)

    @cached_property
    def centre(self) -> Floats:
        return (self.low + self.high) / 2

    @cached_property
    def radius(self) -> Floats:
        """The distance from the rounded centre to the farther end."""
        return np.maximum(self.high - self.centre, self.centre - self.low)

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.low).all() and np.isfinite(self.high).all())

    @property
    def span(self) -> Floats:
        return self.high - self.low

    @property
    def magnitude(self) -> Floats:
        """The greatest absolute value."""
        return np.maximum(-self.low, self.high)

    @property
    def clearance(self) -> Floats:
        """The least absolute value."""
        return np.maximum(np.maximum(self.low, -self.high), 0)

    def contains(self, values: Floats) -> bool:
        """Whether every row of `values` is inside."""
        return bool(np.all((values >= self.low) & (values <= self.high)))

    def outwards(self, share: float) -> Interval:
        """Each end moved away by this share of its own size, to cover rounding."""
        return Interval(self.low - share * np.abs(self.low), self.high + share * np.abs(self.high))

    def __getitem__(self, index: object) -> Interval:
        return Interval(self.low[index], self.high[index])  # type: ignore[call-overload]

    def __neg__(self) -> Interval:
        return Interval(-self.high, -self.low)

    def __add__(self, other: Interval) -> Interval:
        return Interval.of(self.low + other.low, self.high + other.high)

    def __sub__(self, other: Interval) -> Interval:
        return self + -other

    def __mul__(self, other: Interval) -> Interval:
        corners = [times(a, b) for a in (self.low, self.high) for b in (other.low, other.high)]
        return Interval.of(np.minimum.reduce(corners), np.maximum.reduce(corners))

    def reciprocal(self) -> Interval:
        apart = self.clearance > 0
        with np.errstate(divide="ignore", over="ignore"):
            return Interval.of(np.where(apart, 1 / self.high, -np.inf), np.where(apart, 1 / self.low, np.inf))

    def hull(self, other: Interval) -> Interval:
        return Interval(np.minimum(self.low, other.low), np.maximum(self.high, other.high))

    def within(self, low: ArrayLike, high: ArrayLike) -> Interval:
        """The part of the range between limits that are known to hold too."""
        return Interval(np.clip(self.low, low, high), np.clip(self.high, low, high))

    def reshape(self, *shape: int) -> Interval:
        return Interval(self.low.reshape(shape), self.high.reshape(shape))

    def mapped(self, weight: Floats) -> Interval:
        """The range of `weight @ x`."""
        limits = np.stack([self.low, self.high], axis=1)
        open_ends = np.isinf(limits)
        limits = np.where(open_ends, 0.0, limits)
        rising, falling = np.maximum(weight, 0), np.minimum(weight, 0)
        result = rising @ limits + falling @ limits[:, ::-1]
        if open_ends.any():
            reached = rising @ open_ends - falling @ open_ends[:, ::-1] > 0
            result = np.where(reached, [-np.inf, np.inf], result)
        return Interval.of(result[:, 0], result[:, 1])
