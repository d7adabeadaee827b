"""The inputs that count as valid, for proofs and attacks alike: sizes, ranges, units and tokens."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from setaudit.arrays import Bools, Floats
from setaudit.network.interval import Interval
from setaudit.threats.vocabulary import Vocabulary

RETREATS = (0.0, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 0.1, 0.5)
"""Shares by which a value is drawn back, one after another, until it is still in range after rounding."""


@dataclass(frozen=True, eq=False)
class Domain:
    """A Lipschitz bound needs only the sizes and the box. Threats also need the fields after those."""

    size: int | None = None
    """Sets have exactly this many elements."""
    max_size: int | None = None
    """Sets have at most this many elements."""
    box: Interval | None = None
    add_box: Interval | None = None
    """Where new elements lie, if that is stated apart from the box."""
    add_element: Floats | None = None
    """The element that `add` adds, if it is stated."""
    scale: Floats = field(default_factory=lambda: np.ones(1))
    """The unit of a move in each feature; 0 for a frozen one."""
    elements: Floats = field(default_factory=lambda: np.zeros((0, 1)), repr=False)
    """The data's elements."""
    cast: Callable[[Floats], Floats] = np.asarray
    """Rounds elements to the model's input type."""
    coordinates: tuple[int, ...] = ()
    """The features that rigid motions act on."""
    angle: float | None = None
    """The largest rotation, in radians."""
    categories: tuple[tuple[str, tuple[int, ...]], ...] = ()
    """The features that were frozen as an `id`, a `one-hot` code or a `flag`, each with its columns."""
    vocabulary: Vocabulary | None = None
    """If the data are tokens, new elements are tokens too."""
    discrete: bool = False
    """The model takes token ids, so that even a moved element has to be a token."""

    @property
    def confined(self) -> bool:
        """Whether moved elements may not leave the box, nor move further out of it."""
        return self.box is not None

    @cached_property
    def region(self) -> Interval:
        """Where new elements lie: `add_box` within the box, or the box, or else the range of the data."""
        if self.add_box and self.box:
            return Interval(*np.clip([self.add_box.low, self.add_box.high], self.box.low, self.box.high))
        return self.add_box or self.box or Interval(self.elements.min(axis=0), self.elements.max(axis=0))

    @cached_property
    def free(self) -> Bools:
        """The features that may change."""
        return self.scale > 0

    @cached_property
    def tolerance(self) -> float:
        """A generous relative rounding error of the model's input type."""
        probe = np.full((1, len(self.scale)), np.pi)
        return max(1e-6, 32 * float(np.abs(self.cast(probe) / probe - 1).max()))

    def lengths(self, steps: Floats) -> Floats:
        """The length of each step in units of `scale`; infinite if it changes a frozen feature."""
        scaled = steps / np.where(self.free, self.scale, 1.0)
        lengths = np.sqrt(np.einsum("...i,...i->...", scaled, scaled))
        return np.where((steps[..., ~self.free] != 0).any(axis=-1), np.inf, lengths)

    def project(self, before: Floats, after: Floats, radius: float) -> Floats:
        """`after`, drawn back until each element has made a valid move of at most `radius`."""
        if self.box:
            after = np.clip(after, np.minimum(before, self.box.low), np.maximum(before, self.box.high))
        steps = (after - before) * self.free
        lengths = self.lengths(steps)[..., None]
        return before + steps * np.divide(radius, lengths, out=np.ones_like(lengths), where=lengths > radius)

    def allows_move(self, before: Floats, after: Floats, radius: float) -> Bools:
        """Whether each element has made a valid move of at most `radius`."""
        lengths = self.lengths(after - before)
        allowed = np.isfinite(lengths) & (lengths <= radius)
        if self.box:
            low, high = np.minimum(before, self.box.low), np.maximum(before, self.box.high)
            allowed &= ((after >= low) & (after <= high)).all(axis=1)
        if self.discrete and self.vocabulary:
            allowed &= self.vocabulary.find(after)[1]
        return allowed

    def allows_new(self, rows: Floats) -> Bools:
        """Whether each row is in the box, is a token if it must be, and has real frozen values."""
        allowed = self._inside(rows)
        if self.vocabulary:
            allowed &= self.vocabulary.find(rows)[1]
        if not self.free.all():
            allowed &= np.array(
                [tuple(row) in self._frozen_values for row in rows[:, ~self.free]], dtype=bool
            )
        return allowed

    def into_box(self, rows: Floats) -> Floats:
        """The nearest rows that are in the box after rounding."""
        return np.clip(rows, *self._inner_box)

    @cached_property
    def donors(self) -> Floats:
        """The data's elements that lie in the box. If none does, the nearest points of the box."""
        inside = self._inside(self.elements)
        if inside.all():
            return self.elements
        return self.elements[inside] if inside.any() else self.into_box(self.elements)

    @cached_property
    def largest(self) -> Floats:
        """The stated element, drawn into the region, or else the donor of highest norm."""
        if self.add_element is not None:
            return self.into_box(self.cast(self.add_element[None]))[0]
        return self.donors[np.einsum("ij,ij->i", self.donors, self.donors).argmax()]

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        """Valid new elements: real ones, corners of the box, points on its faces and points inside it."""
        real = self.donors[rng.integers(len(self.donors), size=count)]
        if self.vocabulary:
            return real
        kind = rng.integers(4, size=(count, 1))
        place = rng.random(real.shape)
        place = np.where(rng.random(real.shape) < (kind - 1) / 2, place.round(), place)
        placed = self.into_box(self.region.low + place * (self.region.high - self.region.low))
        return np.where(self.free & (kind > 0), placed, real)

    def _inside(self, rows: Floats) -> Bools:
        return np.asarray(((rows >= self.region.low) & (rows <= self.region.high)).all(axis=1))

    @cached_property
    def _frozen_values(self) -> set[tuple[float, ...]]:
        stated = [] if self.add_element is None else [self.largest[~self.free]]
        return set(map(tuple, [*np.unique(self.elements[:, ~self.free], axis=0), *stated]))

    @cached_property
    def _inner_box(self) -> Floats:
        ends = np.stack([self.region.low, self.region.high])
        inner = ends
        for share in reversed(RETREATS):
            rounded = self.cast(ends + share * (ends[::-1] - ends))
            inner = np.where((rounded >= ends[0]) & (rounded <= ends[1]), rounded, inner)
        return inner
