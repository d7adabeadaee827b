"""The inputs that count as valid: ranges, units, frozen features and tokens."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from setaudit.arrays import Bools, Floats
from setaudit.threats.domain import Box
from setaudit.threats.vocabulary import Vocabulary

RETREATS = (0.0, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 0.1, 0.5)
"""Shares by which a value is drawn back, one after another, until it is still in range after rounding."""


@dataclass(frozen=True, eq=False)
class Space:
    box: Box
    """Where added elements lie."""
    confined: bool
    """Moved elements may not leave the box either, nor move further out of it."""
    scale: Floats
    """The unit of a move in each feature; 0 for a frozen one."""
    elements: Floats
    """The data's elements."""
    cast: Callable[[Floats], Floats]
    """Rounds elements to the model's input type."""
    coordinates: tuple[int, ...] = ()
    vocabulary: Vocabulary | None = None
    """If the data are tokens, new elements are tokens too."""
    discrete: bool = False
    """The model takes token ids, so that even a moved element has to be a token."""

    @property
    def free(self) -> Bools:
        return self.scale > 0

    @cached_property
    def tolerance(self) -> float:
        """A generous relative rounding error of the model's input type."""
        probe = np.full((1, len(self.scale)), np.pi)
        return max(1e-6, 32 * float(np.abs(self.cast(probe) / probe - 1).max()))

    def lengths(self, steps: Floats) -> Floats:
        """The length of each step in units of `scale`; infinite if it changes a frozen feature."""
        lengths = np.linalg.norm(steps[..., self.free] / self.scale[self.free], axis=-1)
        return np.where((steps[..., ~self.free] != 0).any(axis=-1), np.inf, lengths)

    def project(self, before: Floats, after: Floats, radius: float) -> Floats:
        """`after`, drawn back until each element has made a valid move of at most `radius`."""
        if self.confined:
            after = np.clip(after, np.minimum(before, self.box.low), np.maximum(before, self.box.high))
        steps = (after - before) * self.free
        lengths = self.lengths(steps)[..., None]
        return before + steps * np.divide(radius, lengths, out=np.ones_like(lengths), where=lengths > radius)

    def allows_move(self, before: Floats, after: Floats, radius: float) -> Bools:
        lengths = self.lengths(after - before)
        allowed = np.isfinite(lengths) & (lengths <= radius)
        if self.confined:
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
        """The donor of highest norm."""
        return self.donors[np.einsum("ij,ij->i", self.donors, self.donors).argmax()]

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        """Valid new elements: real ones, corners of the box, points on its faces and points inside it."""
        real = self.donors[rng.integers(len(self.donors), size=count)]
        if self.vocabulary:
            return real
        kind = rng.integers(4, size=(count, 1))
        place = rng.random(real.shape)
        place = np.where(rng.random(real.shape) < (kind - 1) / 2, place.round(), place)
        placed = self.into_box(self.box.low + place * (self.box.high - self.box.low))
        return np.where(self.free & (kind > 0), placed, real)

    def _inside(self, rows: Floats) -> Bools:
        return np.asarray(((rows >= self.box.low) & (rows <= self.box.high)).all(axis=1))

    @cached_property
    def _frozen_values(self) -> set[tuple[float, ...]]:
        return set(map(tuple, np.unique(self.elements[:, ~self.free], axis=0)))

    @cached_property
    def _inner_box(self) -> Floats:
        ends = np.stack([self.box.low, self.box.high])
        inner = ends
        for share in reversed(RETREATS):
            rounded = self.cast(ends + share * (ends[::-1] - ends))
            inner = np.where((rounded >= ends[0]) & (rounded <= ends[1]), rounded, inner)
        return inner
