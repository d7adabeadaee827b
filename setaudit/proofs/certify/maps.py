"""Linear maps between the values of nodes. Channels are the last axis, and elements the one before."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from setaudit.arrays import Floats, Ints


class Map(Protocol):
    def push(self, x: Floats) -> Floats:
        """`M @ x`."""

    def spread(self, radius: Floats) -> Floats:
        """`|M| @ radius`: how far the image can move when each channel moves by at most `radius`."""

    def pull(self, coefficients: Floats) -> Floats:
        """`coefficients @ M`."""


def _times(x: Floats, matrix: Floats) -> Floats:
    return (x.reshape(-1, x.shape[-1]) @ matrix).reshape(*x.shape[:-1], matrix.shape[1])


@dataclass(frozen=True, eq=False)
class Dense:
    weight: Floats

    @cached_property
    def _magnitudes(self) -> Floats:
        return np.abs(self.weight)

    def push(self, x: Floats) -> Floats:
        return _times(x, self.weight.T)

    def spread(self, radius: Floats) -> Floats:
        return _times(radius, self._magnitudes.T)

    def pull(self, coefficients: Floats) -> Floats:
        return _times(coefficients, self.weight)


@dataclass(frozen=True, eq=False)
class Diagonal:
    factors: Floats | float

    def push(self, x: Floats) -> Floats:
        return x * self.factors

    def spread(self, radius: Floats) -> Floats:
        return radius * np.abs(self.factors)

    pull = push


@dataclass(frozen=True, eq=False)
class Gather:
    """Takes channels `index` out of `width`."""

    index: Ints
    width: int

    def push(self, x: Floats) -> Floats:
        return x[..., self.index]

    spread = push

    def pull(self, coefficients: Floats) -> Floats:
        order = np.argsort(self.index, kind="stable")
        taken, starts = np.unique(self.index[order], return_index=True)
        total = np.zeros((*coefficients.shape[:-1], self.width))
        total[..., taken] = np.add.reduceat(coefficients[..., order], starts, axis=-1)
        return total


@dataclass(frozen=True, eq=False)
class Place:
    """Puts its input at `channels` among `width` zeros."""

    channels: slice
    width: int

    def push(self, x: Floats) -> Floats:
        placed = np.zeros((*x.shape[:-1], self.width))
        placed[..., self.channels] = x
        return placed

    spread = push

    def pull(self, coefficients: Floats) -> Floats:
        return coefficients[..., self.channels]


def _for_each(x: Floats, size: int) -> Floats:
    return np.broadcast_to(x[..., None, :], (*x.shape[:-1], size, x.shape[-1]))


@dataclass(frozen=True, eq=False)
class Repeat:
    """Hands a pooled value to each of `size` elements."""

    size: int

    def push(self, x: Floats) -> Floats:
        return _for_each(x, self.size)

    spread = push

    def pull(self, coefficients: Floats) -> Floats:
        return coefficients.sum(axis=-2)


@dataclass(frozen=True, eq=False)
class Total:
    """Adds up `size` elements, each with the same positive weight."""

    size: int
    weight: float

    def push(self, x: Floats) -> Floats:
        return self.weight * x.sum(axis=-2)

    spread = push

    def pull(self, coefficients: Floats) -> Floats:
        return _for_each(self.weight * coefficients, self.size)
