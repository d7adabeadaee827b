"""Linear relaxations of single operations, valid while each input stays in a known range.

A proof bounds `sum(coefficients * value)` from below, for several rows of coefficients at once. Each step
replaces the coefficients on its output by coefficients on its inputs and a constant. Some steps have a
family of relaxations, picked by a *knob*: an array in [0, 1] with the rows first. Every knob is sound.

Every step has three methods. `knob` gives the knob to start tuning from. `pull` gives the coefficients on
each input and a constant for each row. `replay` takes the inputs at which the bound is attained, and gives
the relaxed output there and the bound's gradient in the knob.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from setaudit.arrays import Floats, Ints
from setaudit.proofs.certify.maps import Diagonal, Map

RIVALS = 3
"""How many elements share the upper relaxation of one channel's maximum."""


class Range(NamedTuple):
    low: Floats
    high: Floats

    @property
    def centre(self) -> Floats:
        return (self.low + self.high) / 2

    @property
    def radius(self) -> Floats:
        return (self.high - self.low) / 2

    def within(self, other: "Range") -> "Range":
        """The intersection. Rounding may cross the ends of two tight ranges, and then they are swapped."""
        low, high = np.maximum(self.low, other.low), np.minimum(self.high, other.high)
        return Range(np.minimum(low, high), np.maximum(low, high))


def dot(coefficients: Floats, values: Floats | float) -> Floats:
    """Each row's sum of `coefficients * values`."""
    flat = np.broadcast_to(values, coefficients.shape[1:]).reshape(-1)
    return coefficients.reshape(len(coefficients), -1) @ flat


@dataclass(frozen=True, eq=False)
class Linear:
    """`|output - sum(map(input)) - bias| <= error`, with one map for each input."""

    maps: Sequence[Map]
    bias: Floats | float = 0.0
    error: Floats | None = None

    def push(self, inputs: Sequence[Floats]) -> Floats:
        return sum((one.push(x) for one, x in zip(self.maps, inputs, strict=True)), np.asarray(self.bias))

    def spread(self, radii: Sequence[Floats]) -> Floats:
        return sum((one.spread(x) for one, x in zip(self.maps, radii, strict=True)), np.zeros(()))

    def knob(self, rows: int) -> None:
        return None

    def pull(self, coefficients: Floats, knob: Floats | None) -> tuple[Sequence[Floats], Floats]:
        constant = dot(coefficients, self.bias)
        if self.error is not None:
            constant = constant - dot(np.abs(coefficients), self.error)
        return [one.pull(coefficients) for one in self.maps], constant

    def replay(self, coefficients: Floats, knob: Floats | None, *inputs: Floats) -> tuple[Floats, None]:
        value = np.broadcast_to(self.push(inputs), coefficients.shape)
        return value if self.error is None else value - np.sign(coefficients) * self.error, None


class Rectifier:
    """On `[l, u]` with `l < 0 < u`: `a * x <= relu(x) <= u * (x - l) / (u - l)` for every knob `a`."""

    def __init__(self, before: Range) -> None:
        low, high = before
        self.open = (low < 0) & (high > 0)
        self.chord = np.where(self.open, high / np.where(self.open, high - low, 1.0), low >= 0)
        self.gap = np.where(self.open, -self.chord * low, 0.0)
        self.floor = (high + low >= 0).astype(np.float64)

    @property
    def parallel(self) -> Linear:
        """The relaxation whose two lines are parallel."""
        return Linear([Diagonal(self.chord)], self.gap / 2, self.gap / 2)

    def knob(self, rows: int) -> Floats:
        return np.repeat(self.floor[None], rows, axis=0)

    def pull(self, coefficients: Floats, knob: Floats | None) -> tuple[Sequence[Floats], Floats]:
        negative = np.minimum(coefficients, 0)
        floor = self.floor if knob is None else np.where(self.open, knob, self.floor)
        return [(coefficients - negative) * floor + negative * self.chord], dot(negative, self.gap)

    def replay(self, coefficients: Floats, knob: Floats, x: Floats) -> tuple[Floats, Floats]:
        from_below = (coefficients > 0) & self.open
        return np.where(from_below, knob * x, self.chord * x + self.gap), from_below * coefficients * x


class Maximum:
    """A max pool, for elements `x_i` in `[l_i, u_i]`.

    From below, the maximum is at least any average of the two likeliest leaders; the first knob mixes them.
    From above, it is at most `t + sum(relu(x_i - t))` for any level `t`, and for `t >= max(l)` each term is
    at most its chord `relu(u_i - t) * (x_i - l_i) / (u_i - l_i)`. The second knob sets the level.
    """

    def __init__(self, before: Range) -> None:
        self.size, width = before.low.shape
        self.channels = np.arange(width)
        self._before = before
        self.rivals = _largest(before.high, RIVALS + 1)
        tops = before.high[self.rivals, self.channels]
        self.lowest = before.low.max(axis=0)
        if self.size > RIVALS:
            self.lowest = np.maximum(self.lowest, tops[RIVALS])
        self.rivals, self.tops = self.rivals[:RIVALS], tops[:RIVALS]
        self.bottoms = before.low[self.rivals, self.channels]
        self.spans = np.where(self.tops > self.bottoms, self.tops - self.bottoms, np.inf)
        self.room = self.tops[0] - self.lowest
        self.level = np.maximum(self.lowest, self.tops[1]) if self.size > 1 else self.lowest
        """The default level, which only the top rival exceeds."""

    @cached_property
    def leaders(self) -> Ints:
        return _largest(self._before.low + self._before.high, 2)[[0, -1]]

    def shares(self, level: Floats) -> Floats:
        """The slopes of the rivals' chords, `[..., rivals, width]`."""
        return np.maximum(self.tops - level[..., None, :], 0) / self.spans

    def knob(self, rows: int) -> Floats:
        height = (self.level - self.lowest) / np.where(self.room > 0, self.room, 1.0)
        return np.repeat(np.stack([np.zeros_like(height), height])[None], rows, axis=0)

    def pull(self, coefficients: Floats, knob: Floats | None) -> tuple[Sequence[Floats], Floats]:
        knob = self.knob(len(coefficients)) if knob is None else knob
        positive, negative = np.maximum(coefficients, 0), np.minimum(coefficients, 0)
        level = self.lowest + knob[:, 1] * self.room
        shares = self.shares(level)
        pulled = np.zeros((len(coefficients), self.size, len(self.channels)))
        pulled[:, self.rivals, self.channels] = negative[:, None] * shares
        pulled[:, self.leaders[0], self.channels] += positive * (1 - knob[:, 0])
        pulled[:, self.leaders[1], self.channels] += positive * knob[:, 0]
        return [pulled], (negative * (level - (shares * self.bottoms).sum(axis=1))).sum(axis=1)

    def replay(self, coefficients: Floats, knob: Floats, x: Floats) -> tuple[Floats, Floats]:
        first, second = x[:, self.leaders[0], self.channels], x[:, self.leaders[1], self.channels]
        level = self.lowest + knob[:, 1] * self.room
        shares, rise = self.shares(level), x[:, self.rivals, self.channels] - self.bottoms
        below, above = first + knob[:, 0] * (second - first), level + (shares * rise).sum(axis=1)
        by_mix = np.maximum(coefficients, 0) * (second - first)
        by_level = np.minimum(coefficients, 0) * (1 - ((shares > 0) * rise / self.spans).sum(axis=1))
        return np.where(coefficients > 0, below, above), np.stack([by_mix, by_level * self.room], axis=1)


Step: TypeAlias = Linear | Rectifier | Maximum


def _largest(values: Floats, count: int) -> Ints:
    """For each channel, the elements with the largest values, in falling order."""
    rest = values.T.copy()
    found = []
    for _ in range(min(count, len(values))):
        found.append(rest.argmax(axis=1))
        rest[np.arange(len(rest)), found[-1]] = -np.inf
    return np.stack(found)
