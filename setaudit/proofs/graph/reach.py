"""How far a value can move per unit of distance: as one norm, or as a sum of chains that give ellipsoids."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from setaudit.arrays import Floats
from setaudit.network import ops
from setaudit.network.interval import Interval, times
from setaudit.proofs.chain.closed_form import closed_forms
from setaudit.proofs.chain.links import Linear, Link, Slopes, chain_of
from setaudit.proofs.chain.shapes import Shape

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
    def multiplied(self, slopes: Interval) -> Self:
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

    def multiplied(self, slopes: Interval) -> Self:
        return self.scaled(float(slopes.magnitude.max()))

    def plus(self, other: Self) -> Self:
        return self.ball(self.size + other.size, self.width)


class PaperNorm(Norm):
    """A ball that, as in the paper, pays the square root of the width for a max pool at every set size."""

    def mixed(self, sources: float) -> Self:
        return self.box(self.channels)


class Image:
    """The image of a unit ball under some links. Equal continuations are shared, and so solved once."""

    def __init__(self, start: int, links: tuple[Link, ...] = ()) -> None:
        self.start, self.links = start, links
        self.width = links[-1].outputs if links else start
        self._derived: dict[Hashable, Image] = {}

    def derived(self, key: Hashable, build: Callable[[], Image]) -> Image:
        if key not in self._derived:
            self._derived[key] = build()
        return self._derived[key]

    def then(self, key: Hashable, link: Callable[[], Link]) -> Image:
        return self.derived(key, lambda: Image(self.start, (*self.links, link())))

    @cached_property
    def _closed(self) -> list[Shape]:
        return [fit.shape for fit in closed_forms(chain_of(self.links, self.start))]

    @cached_property
    def radius(self) -> float:
        return min(shape.radius for shape in self._closed)

    @cached_property
    def channels(self) -> Floats:
        return np.minimum.reduce([shape.extents for shape in self._closed])

    @cached_property
    def factor(self) -> Floats:
        """A matrix that maps the unit ball onto an ellipsoid around the image."""
        if self.links and isinstance(self.links[-1], Linear):
            shapes = self._closed
        else:
            shapes = [fit.shape for fit in closed_forms(chain_of(self.links, self.start, open_end=True))]
        shape = min(shapes, key=lambda one: one.radius)
        return np.hstack([shape.factor, np.diag(np.sqrt(shape.diagonal))])


@dataclass(frozen=True, eq=False)
class Chained(Reach):
    """The sums of one vector from each image, times that image's weight."""

    parts: tuple[tuple[float, Image], ...]
    width: int

    @classmethod
    def ball(cls, radius: float, width: int) -> Self:
        return cls(((radius, Image(width)),), width)

    @classmethod
    def box(cls, channels: Floats) -> Self:
        largest, ones = float(channels.max()) or 1.0, np.ones(len(channels))
        path = Image(1, (Linear.of(channels[:, None] / largest), Slopes(-ones, ones)))
        return cls(((largest, path),), len(channels))

    @classmethod
    def joined(cls, parts: Sequence[tuple[int, Self]], width: int) -> Self:
        def placed(first: int, path: Image) -> Image:
            return path.then((first, width), lambda: Linear.of(np.eye(width, path.width, -first)))

        return cls(tuple((w, placed(first, path)) for first, part in parts for w, path in part.parts), width)

    @cached_property
    def radius(self) -> float:
        apart = sum(weight * path.radius for weight, path in self.parts)
        weight, path = self._merged
        return min(apart, weight * path.radius, float(np.linalg.norm(self.channels)))

    @cached_property
    def channels(self) -> Floats:
        return np.sum([weight * path.channels for weight, path in self.parts], axis=0)

    def scaled(self, factor: float) -> Self:
        return type(self)(tuple((factor * weight, path) for weight, path in self.parts), self.width)

    def mapped(self, op: ops.Affine | ops.Select) -> Self:
        def link() -> Link:
            return (
                Linear(op.weight, op.weight_size)
                if isinstance(op, ops.Affine)
                else Linear.of(np.eye(self.width)[op.index])
            )

        parts = tuple((weight, path.then(op, link)) for weight, path in self.parts)
        return type(self)(parts, parts[0][1].width)

    def multiplied(self, slopes: Interval) -> Self:
        slopes = Interval.of(slopes.low, slopes.high, self.width)
        largest = float(slopes.magnitude.max()) or 1.0
        link = Slopes(slopes.low / largest, slopes.high / largest)
        key = link.low.tobytes(), link.high.tobytes()
        parts = self.parts if link.is_fixed else (self._merged,)
        return type(self)(tuple((largest * w, path.then(key, lambda: link)) for w, path in parts), self.width)

    def plus(self, other: Self) -> Self:
        weights: dict[Image, float] = {}
        for weight, path in self.parts + other.parts:
            weights[path] = weights.get(path, 0.0) + weight
        return type(self)(tuple((weight, path) for path, weight in weights.items()), self.width)

    def mixed(self, sources: float) -> Self:
        if len(self.parts) > 1 or sources < self.width:
            return super().mixed(sources)
        weight, path = self.parts[0]
        largest = float(path.channels.max()) or 1.0
        box = path.derived("box", lambda: self.box(path.channels).parts[0][1])
        return type(self)(((weight * largest, box),), self.width)

    @cached_property
    def _merged(self) -> tuple[float, Image]:
        """One image that holds the sum: shapes `S[g]` add up within `sum S[g] / p[g]` if `sum p = 1`."""
        live = [(weight, path) for weight, path in self.parts if weight]
        if len(live) > 1:
            live = [(weight, path) for weight, path in live if path.radius]
        if len(live) <= 1:
            return live[0] if live else self.parts[0]
        sizes = np.array([weight * path.radius for weight, path in live])
        total = float(sizes.sum())
        shares = sizes / total

        def build() -> Image:
            factors = [
                np.sqrt(share) / path.radius * path.factor
                for share, (_, path) in zip(shares, live, strict=True)
            ]
            factor = np.hstack(factors)
            return Image(factor.shape[1], (Linear.of(factor),))

        return total, live[0][1].derived((*(path for _, path in live), shares.tobytes()), build)
