"""Linear relaxations of single operations, as in CROWN, valid while each input stays in a known range.

A proof bounds `sum(coefficients * value)` from below, for several rows of coefficients at once. Some steps
have a family of relaxations, picked by their `slopes`: an array with the rows first. Any slopes in [0, 1]
give a valid bound.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from setaudit.arrays import Floats, Ints
from setaudit.network.interval import Interval

RIVALS = 3
"""How many elements share the upper relaxation of one channel's maximum."""


class Relaxation(Protocol):
    """One step of a linear bound, from a node back to its inputs."""

    def pull(self, coefficients: Floats, slopes: Floats | None, /) -> tuple[Sequence[Floats], Floats]:
        """Replaces the coefficients on the output by those on each input, and a constant for each row."""

    def size(self, *inputs: Interval) -> Floats:
        """What the rounding errors of `pull` are in proportion to, for each unit of a coefficient."""

    def start(self, rows: int, /) -> Floats | None:
        """The default slopes, or None if there are none."""

    def replay(self, *coefficients_slopes_and_inputs: Any, **unused: Any) -> tuple[Floats, Floats | None]:
        """For tuning: the relaxed output where a bound is attained, and the gradient in the slopes."""


class ChannelMap(ABC):
    """A linear map `M` between nodes. Channels are the last axis, and elements the one before."""

    @abstractmethod
    def push(self, x: Floats) -> Floats:
        """`M @ x`."""

    @abstractmethod
    def pull(self, coefficients: Floats) -> Floats:
        """`coefficients @ M`."""

    def spread(self, radius: Floats) -> Floats:
        """`|M| @ radius`. This and `image` need replacing where `M` has negative entries."""
        return self.push(radius)

    def image(self, x: Interval) -> Interval:
        """The range of `M @ x`."""
        return Interval(self.push(x.low), self.push(x.high))


def _times(x: Floats, matrix: Floats) -> Floats:
    """`x @ matrix`. If most channels are 0 throughout, as after a ReLU, a large product leaves them out."""
    flat = x.reshape(-1, x.shape[-1])
    if min(len(flat), matrix.shape[1]) > 32 and (live := flat.any(axis=0)).mean() < 0.6:
        flat, matrix = flat[:, live], matrix[live]
    return (flat @ matrix).reshape(*x.shape[:-1], matrix.shape[1])


@dataclass(frozen=True, eq=False)
class MatrixMap(ChannelMap):
    """Multiplies by a matrix."""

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

    @cached_property
    def _parts(self) -> tuple[Floats, Floats]:
        return np.maximum(self.weight, 0).T, np.minimum(self.weight, 0).T

    @cached_property
    def _is_rising(self) -> bool:
        return bool(np.all(self.weight >= 0))

    def image(self, x: Interval) -> Interval:
        """End by end, so that a huge end does not blur the other. Elements take a faster way."""
        if self._is_rising:
            return super().image(x)
        if x.low.ndim > 1:
            centre, radius = self.push(x.centre), self.spread(x.radius)
            return Interval(centre - radius, centre + radius)
        rising, falling = self._parts
        return Interval(x.low @ rising + x.high @ falling, x.high @ rising + x.low @ falling)


@dataclass(frozen=True, eq=False)
class DiagonalMap(ChannelMap):
    """Multiplies each channel by a factor of its own."""

    factors: Floats | float

    def push(self, x: Floats) -> Floats:
        return x * self.factors

    def spread(self, radius: Floats) -> Floats:
        return radius * np.abs(self.factors)

    def pull(self, coefficients: Floats) -> Floats:
        return self.push(coefficients)

    def image(self, x: Interval) -> Interval:
        ends = self.push(x.low), self.push(x.high)
        return Interval(np.minimum(*ends), np.maximum(*ends))


@dataclass(frozen=True, eq=False)
class GatherMap(ChannelMap):
    """Takes channels `index` out of `width`."""

    index: Ints
    width: int

    def push(self, x: Floats) -> Floats:
        return x[..., self.index]

    def pull(self, coefficients: Floats) -> Floats:
        order = np.argsort(self.index, kind="stable")
        taken, starts = np.unique(self.index[order], return_index=True)
        total = np.zeros((*coefficients.shape[:-1], self.width))
        total[..., taken] = np.add.reduceat(coefficients[..., order], starts, axis=-1)
        return total


@dataclass(frozen=True, eq=False)
class PlaceMap(ChannelMap):
    """Puts its input at `channels` among `width` zeros."""

    channels: slice
    width: int

    def push(self, x: Floats) -> Floats:
        placed = np.zeros((*x.shape[:-1], self.width))
        placed[..., self.channels] = x
        return placed

    def pull(self, coefficients: Floats) -> Floats:
        return coefficients[..., self.channels]


def _for_each(x: Floats, size: int) -> Floats:
    return np.broadcast_to(x[..., None, :], (*x.shape[:-1], size, x.shape[-1]))


@dataclass(frozen=True, eq=False)
class RepeatMap(ChannelMap):
    """Hands a pooled value to each of `size` elements."""

    size: int

    def push(self, x: Floats) -> Floats:
        return _for_each(x, self.size)

    def pull(self, coefficients: Floats) -> Floats:
        return coefficients.sum(axis=-2)


@dataclass(frozen=True, eq=False)
class TotalMap(ChannelMap):
    """Adds up `size` elements, each with the same positive weight."""

    size: int
    weight: float

    def push(self, x: Floats) -> Floats:
        return self.weight * x.sum(axis=-2)

    def pull(self, coefficients: Floats) -> Floats:
        return _for_each(self.weight * coefficients, self.size)


def dot(coefficients: Floats, values: Floats | float) -> Floats:
    """Each row's sum of `coefficients * values`."""
    flat = np.broadcast_to(values, coefficients.shape[1:]).reshape(-1)
    return coefficients.reshape(len(coefficients), -1) @ flat


@dataclass(frozen=True, eq=False)
class LinearStep:
    """`|output - sum(map(input)) - bias| <= error`, with one map for each input."""

    maps: Sequence[ChannelMap]
    bias: Floats | float = 0.0
    error: Floats | None = None
    terms: Floats | float = 0.0
    """What the rounding of the bias, and of weights that were merged, is in proportion to."""

    def size(self, *inputs: Interval) -> Floats:
        total = self.spread([one.magnitude for one in inputs]) + np.abs(self.bias) + self.terms
        return total if self.error is None else total + self.error

    def push(self, inputs: Sequence[Floats]) -> Floats:
        return sum((one.push(x) for one, x in zip(self.maps, inputs, strict=True)), np.asarray(self.bias))

    def spread(self, radii: Sequence[Floats]) -> Floats:
        return sum((one.spread(x) for one, x in zip(self.maps, radii, strict=True)), np.zeros(()))

    def start(self, rows: int) -> None:
        return None

    def pull(self, coefficients: Floats, slopes: Floats | None) -> tuple[Sequence[Floats], Floats]:
        constant = dot(coefficients, self.bias)
        if self.error is not None:
            constant = constant - dot(np.abs(coefficients), self.error)
        return [one.pull(coefficients) for one in self.maps], constant

    def replay(self, coefficients: Floats, slopes: Floats | None, *inputs: Floats) -> tuple[Floats, None]:
        value = np.broadcast_to(self.push(inputs), coefficients.shape)
        return value if self.error is None else value - np.sign(coefficients) * self.error, None


class Rectifier:
    """On `[l, u]` with `l < 0 < u`: `a * x <= relu(x) <= u * (x - l) / (u - l)` for every slope `a`."""

    def __init__(self, before: Interval) -> None:
        low, high = before.low, before.high
        self._top = np.maximum(high, 0)
        self.open = (low < 0) & (high > 0)
        self.chord = np.where(self.open, high / np.where(self.open, high - low, 1.0), low >= 0)
        self.gap = np.where(self.open, -self.chord * low, 0.0)
        self.floor = (high + low >= 0).astype(np.float64)

    def size(self, *inputs: Interval) -> Floats:
        return self._top

    @property
    def parallel(self) -> LinearStep:
        """The relaxation whose two lines are parallel."""
        return LinearStep([DiagonalMap(self.chord)], self.gap / 2, self.gap / 2)

    def start(self, rows: int) -> Floats:
        return np.repeat(self.floor[None], rows, axis=0)

    def pull(self, coefficients: Floats, slopes: Floats | None) -> tuple[Sequence[Floats], Floats]:
        negative = np.minimum(coefficients, 0)
        floor = self.floor if slopes is None else np.where(self.open, slopes, self.floor)
        return [(coefficients - negative) * floor + negative * self.chord], dot(negative, self.gap)

    def replay(self, coefficients: Floats, slopes: Floats, x: Floats) -> tuple[Floats, Floats]:
        from_below = (coefficients > 0) & self.open
        return np.where(from_below, slopes * x, self.chord * x + self.gap), from_below * coefficients * x


class Maximum:
    """A max pool, for elements `x_i` in `[l_i, u_i]`.

    From below, the maximum is at least any average of the two likeliest leaders; the first slope mixes them.
    From above, it is at most `t + sum(relu(x_i - t))` for any level `t`, and for `t >= max(l)` each term is
    at most its chord `relu(u_i - t) * (x_i - l_i) / (u_i - l_i)`. The second sets the level.
    """

    def __init__(self, before: Interval) -> None:
        self.elements, width = before.low.shape
        self.channels = np.arange(width)
        self._before = before
        self.rivals = _largest(before.high, RIVALS + 1)
        tops = before.high[self.rivals, self.channels]
        self.lowest = before.low.max(axis=0)
        if self.elements > RIVALS:
            self.lowest = np.maximum(self.lowest, tops[RIVALS])
        self.rivals, self.tops = self.rivals[:RIVALS], tops[:RIVALS]
        self.bottoms = before.low[self.rivals, self.channels]
        self.spans = np.where(self.tops > self.bottoms, self.tops - self.bottoms, np.inf)
        self.room = self.tops[0] - self.lowest
        self.level = np.maximum(self.lowest, self.tops[1]) if self.elements > 1 else self.lowest
        """The default level, which only the top rival exceeds."""

    @cached_property
    def leaders(self) -> Ints:
        return _largest(self._before.low + self._before.high, 2)[[0, -1]]

    def size(self, *inputs: Interval) -> Floats:
        return np.maximum(-self.lowest, self.tops[0])

    def shares(self, level: Floats) -> Floats:
        """The slopes of the rivals' chords, `[..., rivals, width]`."""
        return np.maximum(self.tops - level[..., None, :], 0) / self.spans

    def start(self, rows: int) -> Floats:
        height = (self.level - self.lowest) / np.where(self.room > 0, self.room, 1.0)
        return np.repeat(np.stack([np.zeros_like(height), height])[None], rows, axis=0)

    def pull(self, coefficients: Floats, slopes: Floats | None) -> tuple[Sequence[Floats], Floats]:
        slopes = self.start(len(coefficients)) if slopes is None else slopes
        positive, negative = np.maximum(coefficients, 0), np.minimum(coefficients, 0)
        level = self.lowest + slopes[:, 1] * self.room
        shares = self.shares(level)
        pulled = np.zeros((len(coefficients), self.elements, len(self.channels)))
        pulled[:, self.rivals, self.channels] = negative[:, None] * shares
        pulled[:, self.leaders[0], self.channels] += positive * (1 - slopes[:, 0])
        pulled[:, self.leaders[1], self.channels] += positive * slopes[:, 0]
        return [pulled], (negative * (level - (shares * self.bottoms).sum(axis=1))).sum(axis=1)

    def replay(self, coefficients: Floats, slopes: Floats, x: Floats) -> tuple[Floats, Floats]:
        first, second = x[:, self.leaders[0], self.channels], x[:, self.leaders[1], self.channels]
        level = self.lowest + slopes[:, 1] * self.room
        shares, rise = self.shares(level), x[:, self.rivals, self.channels] - self.bottoms
        below, above = first + slopes[:, 0] * (second - first), level + (shares * rise).sum(axis=1)
        by_mix = np.maximum(coefficients, 0) * (second - first)
        by_level = np.minimum(coefficients, 0) * (1 - ((shares > 0) * rise / self.spans).sum(axis=1))
        return np.where(coefficients > 0, below, above), np.stack([by_mix, by_level * self.room], axis=1)


def _largest(values: Floats, count: int) -> Ints:
    """For each channel, the elements with the largest values, in falling order."""
    rest = values.T.copy()
    found = []
    for _ in range(min(count, len(values))):
        found.append(rest.argmax(axis=1))
        rest[np.arange(len(rest)), found[-1]] = -np.inf
    return np.stack(found)
