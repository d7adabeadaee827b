"""How far a value can move per unit of distance, and the plainest way to keep track of that: one norm."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from setaudit.arrays import Floats
from setaudit.network import ops
from setaudit.network.interval import Interval, times

_NORMS: WeakKeyDictionary[ops.Affine, float] = WeakKeyDictionary()


def spectral_norm(op: ops.Affine) -> float:
    """The largest singular value, from a full eigendecomposition of the smaller Gram matrix."""
    if op not in _NORMS:
        largest = float(np.abs(op.weight).max(initial=0.0))
        if 0 < largest < math.inf:
            wide = op.weight / largest if op.weight.shape[0] <= op.weight.shape[1] else op.weight.T / largest
            largest *= math.sqrt(np.linalg.eigvalsh(wide @ wide.T)[-1])
        _NORMS[op] = largest
    return _NORMS[op]


class Reach(ABC):
    """A convex set of vectors, symmetric about 0. Each method returns a set that holds the exact result."""

    width: int

    @classmethod
    @abstractmethod
    def ball(cls, radius: float, width: int) -> Self: ...

    @classmethod
    @abstractmethod
    def box(cls, channels: Floats) -> Self:
        """The vectors with `|v[k]| <= channels[k]`."""

    @classmethod
    @abstractmethod
    def joined(cls, parts: Sequence[tuple[int, Self]], width: int) -> Self:
        """The parts side by side, each from its first channel on. Other channels are 0."""

    @property
    @abstractmethod
    def radius(self) -> float:
        """A bound on the norm."""

    @property
    @abstractmethod
    def channels(self) -> Floats:
        """A bound on each channel."""

    @abstractmethod
    def scaled(self, factor: float) -> Self: ...

    @abstractmethod
    def mapped(self, op: ops.Affine | ops.Select) -> Self:
        """The image under the linear part of `op`."""

    @abstractmethod
    def gated(self, slopes: Interval) -> Self:
        """Each channel multiplied by any number in its range."""

    @abstractmethod
    def plus(self, other: Self) -> Self:
        """The sums of a vector from each."""

    def mixed(self, sources: float) -> Self:
        """Each channel is its own average over `sources` vectors of this set.

        Then `|v[k]| <= channels[k]`, and `|v|^2 <= sources * radius^2`.
        """
        if sources == 1:
            return self
        box = self.box(self.channels)
        if sources >= self.width:
            return box
        return least(box, self.ball(math.sqrt(sources) * self.radius, self.width))


R = TypeVar("R", bound=Reach)


def least(*options: R) -> R:
    """Of several sets that each hold a vector, the one with the least radius."""
    return min(options, key=lambda option: option.radius)


@dataclass(frozen=True)
class Norm(Reach):
    """A ball. Through a network this gives the product of spectral norms."""

    size: float
    width: int

    @classmethod
    def ball(cls, radius: float, width: int) -> Self:
        return cls(radius, width)

    @classmethod
    def box(cls, channels: Floats) -> Self:
        return cls(math.hypot(*channels), len(channels))

    @classmethod
    def joined(cls, parts: Sequence[tuple[int, Self]], width: int) -> Self:
        return cls(math.hypot(*(part.size for _, part in parts)), width)

    @property
    def radius(self) -> float:
        return self.size

    @property
    def channels(self) -> Floats:
        return np.full(self.width, self.size)

    def scaled(self, factor: float) -> Self:
        return self.ball(float(times(factor, self.size)), self.width)

    def mapped(self, op: ops.Affine | ops.Select) -> Self:
        if isinstance(op, ops.Affine):
            return self.ball(self.size, len(op.bias)).scaled(spectral_norm(op))
        return self.ball(
            self.size * math.sqrt(np.unique(op.index, return_counts=True)[1].max()), len(op.index)
        )

    def gated(self, slopes: Interval) -> Self:
        return self.scaled(float(slopes.magnitude.max()))

    def plus(self, other: Self) -> Self:
        return self.ball(self.size + other.size, self.width)


class PaperNorm(Norm):
    """A ball that, as in the paper, pays the square root of the width for a max pool at every set size."""

    def mixed(self, sources: float) -> Self:
        return self.box(self.channels)
