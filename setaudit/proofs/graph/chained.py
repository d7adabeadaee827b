"""A reach kept as a sum of chains, which the closed-form chain turns into ellipsoids when asked."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from setaudit.arrays import Floats
from setaudit.network import ops
from setaudit.network.interval import Interval
from setaudit.proofs.chain.links import Gate, Linear, Link, chain_of
from setaudit.proofs.chain.shapes import Shape
from setaudit.proofs.graph.reach import Reach
from setaudit.tuning.chain.multipliers import closed_forms


class Path:
    """The image of a unit ball under some links. Equal continuations are shared, and so solved once."""

    def __init__(self, start: int, links: tuple[Link, ...] = ()) -> None:
        self.start, self.links = start, links
        self.width = links[-1].outputs if links else start
        self._derived: dict[Hashable, Path] = {}

    def derived(self, key: Hashable, build: Callable[[], Path]) -> Path:
        if key not in self._derived:
            self._derived[key] = build()
        return self._derived[key]

    def then(self, key: Hashable, link: Callable[[], Link]) -> Path:
        return self.derived(key, lambda: Path(self.start, (*self.links, link())))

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
    """The sums of one vector from each path, times that path's weight."""

    parts: tuple[tuple[float, Path], ...]
    width: int

    @classmethod
    def ball(cls, radius: float, width: int) -> Self:
        return cls(((radius, Path(width)),), width)

    @classmethod
    def box(cls, channels: Floats) -> Self:
        largest, ones = float(channels.max()) or 1.0, np.ones(len(channels))
        path = Path(1, (Linear.of(channels[:, None] / largest), Gate(-ones, ones)))
        return cls(((largest, path),), len(channels))

    @classmethod
    def joined(cls, parts: Sequence[tuple[int, Self]], width: int) -> Self:
        def placed(first: int, path: Path) -> Path:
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
            return Linear.of(op.weight if isinstance(op, ops.Affine) else np.eye(self.width)[op.index])

        parts = tuple((weight, path.then(op, link)) for weight, path in self.parts)
        return type(self)(parts, parts[0][1].width)

    def gated(self, slopes: Interval) -> Self:
        slopes = Interval.of(slopes.low, slopes.high, self.width)
        largest = float(slopes.magnitude.max()) or 1.0
        gate = Gate(slopes.low / largest, slopes.high / largest)
        key = gate.low.tobytes(), gate.high.tobytes()
        parts = self.parts if gate.is_fixed else (self._merged,)
        return type(self)(tuple((largest * w, path.then(key, lambda: gate)) for w, path in parts), self.width)

    def plus(self, other: Self) -> Self:
        weights: dict[Path, float] = {}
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
    def _merged(self) -> tuple[float, Path]:
        """One path that holds the sum: shapes `S[g]` add up within `sum S[g] / p[g]` if `sum p = 1`."""
        live = [(weight, path) for weight, path in self.parts if weight]
        if len(live) > 1:
            live = [(weight, path) for weight, path in live if path.radius]
        if len(live) <= 1:
            return live[0] if live else self.parts[0]
        sizes = np.array([weight * path.radius for weight, path in live])
        total = float(sizes.sum())
        shares = sizes / total

        def build() -> Path:
            factors = [
                np.sqrt(share) / path.radius * path.factor
                for share, (_, path) in zip(shares, live, strict=True)
            ]
            factor = np.hstack(factors)
            return Path(factor.shape[1], (Linear.of(factor),))

        return total, live[0][1].derived((*(path for _, path in live), shares.tobytes()), build)
