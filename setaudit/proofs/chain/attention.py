"""One-head attention pooling on a box.

With weight a on element x, and z' the attention average of the other elements,

    dz/dx = a J(x) + a (1 - a) (v(x) - z') g(x)^T,

where v is the value, J its Jacobian and g the gradient of the score s. z' is in the convex hull of the other
values, and each other element y caps the weight: `a <= 1 / (1 + e^(s(y) - s(x)) + (n - 2) e^(min s - s(x)))`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from setaudit import progress
from setaudit.arrays import Floats, Ints
from setaudit.network import ops
from setaudit.network.interval import Interval
from setaudit.proofs.chain.cells import Cells, free_widths
from setaudit.proofs.chain.enclosure import Enclosure, enclosure_of
from setaudit.proofs.chain.shapes import MARGIN, PRODUCT_ERROR, Shape

_ROUNDS = 100
_PATIENCE = 8
_FIRST_BOXES = 512
_MOVED_SPLITS = 256
_OTHER_SPLITS = 16


def worst_weight(slope: Floats, pull: Floats, cap: Floats) -> Floats:
    """The weight a in [0, cap] at which `a slope + a (1 - a) pull` is largest."""
    return np.minimum(cap, 0.5 + slope / np.maximum(2 * pull, np.finfo(float).tiny))


def worst_derivative(slope: Floats, pull: Floats, cap: Floats) -> Floats:
    """The largest `a slope + a (1 - a) pull` for a weight a in [0, cap]."""
    weight = worst_weight(slope, pull, cap)
    return weight * (slope + (1 - weight) * pull) * (1 + MARGIN)


def weight_cap(size: int, other_lead: Floats, least_lead: Floats) -> Floats:
    """The most weight on an element whose score one other beats by `other_lead`, and all by `least_lead`."""
    if size == 1:
        return np.ones_like(other_lead)
    return 1 / (1 + np.exp(np.minimum(other_lead, 500)) + (size - 2) * np.exp(np.minimum(least_lead, 500)))


@dataclass(frozen=True, eq=False)
class Patches:
    """What is known of an element in each of some boxes. Values are measured by the head's shape."""

    values: Floats
    """At the centres."""
    radius: Floats
    slope: Floats
    score_low: Floats
    score_high: Floats
    score_slope: Floats

    def replaced(self, kept: Ints, new: Patches) -> Patches:
        names = [field.name for field in fields(self)]
        return Patches(*(np.concatenate([getattr(self, name)[kept], getattr(new, name)]) for name in names))


@dataclass(frozen=True, eq=False)
class AttentionOnBox:
    """The value and score runs of one attention head, for `size` elements in a box."""

    value: Sequence[ops.Op]
    score: Sequence[ops.Op]
    box: Interval
    size: int
    shape: Shape
    """`|change of output|^2 <= dz^T shape dz`."""

    def enclosures(self, cells: Cells) -> tuple[Enclosure, Enclosure]:
        start = enclosure_of(cells, (), self.box)
        return start.through(self.value), start.through(self.score)

    def patches(self, cells: Cells) -> Patches:
        value, score = self.enclosures(cells)
        slope = value.norms(self.shape)
        radius = slope * np.linalg.norm(value.halves, axis=1) + value.rounding @ self.shape.extents
        radius += np.sqrt(PRODUCT_ERROR) * np.abs(value.values) @ self.shape.extents  # for `terms`
        low, high = score.ranges()
        return Patches(
            value.values, radius, slope, low[:, 0], high[:, 0], (score.lengths() + score.radii)[:, 0]
        )

    def terms(self, moved: Patches, others: Patches) -> tuple[Floats, Floats, Floats]:
        """Slope, pull and cap for each pair of a moved element and another. `others` cover the whole box."""
        form = self.shape.matrix()
        left, right = moved.values @ form, others.values @ form
        squares = np.einsum("ij,ij->i", left, moved.values)[:, None] - 2 * left @ others.values.T
        squares += np.einsum("ij,ij->i", right, others.values)
        apart = np.sqrt(np.abs(squares)) + moved.radius[:, None] + others.radius
        top = moved.score_high[:, None]
        cap = weight_cap(self.size, others.score_low - top, others.score_low.min() - top)
        return moved.slope[:, None], apart * moved.score_slope[:, None] * (self.size > 1), cap

    def constant(self) -> float:
        """Bounds the derivative over all pairs of boxes, halving the worst until that stops helping."""
        scale = free_widths(self.box)
        fresh = other_cells = Cells.grid(scale, _FIRST_BOXES)
        others = self.patches(other_cells)
        history: list[float] = []
        cells, bounds = fresh.take(np.arange(0)), np.zeros(0)
        with progress.task("Bounding attention", _ROUNDS) as advance:
            for _ in range(_ROUNDS):
                table = worst_derivative(*self.terms(self.patches(fresh), others))
                cells, bounds = Cells.join([cells, fresh]), np.concatenate([bounds, table.max(axis=1)])
                history.append(float(bounds.max()))
                if len(history) > _PATIENCE and not history[-1] < 0.998 * history[-1 - _PATIENCE]:
                    break

                worst, kept = _ranked(table.max(axis=0), _OTHER_SPLITS)
                halves = other_cells.take(worst).halved(scale)
                other_cells = Cells.join([other_cells.take(kept), halves])
                others = others.replaced(kept, self.patches(halves))

                worst, kept = _ranked(bounds, _MOVED_SPLITS)
                fresh, cells, bounds = cells.take(worst).halved(scale), cells.take(kept), bounds[kept]
                advance(1)
        return history[-1]


def _ranked(values: Floats, count: int) -> tuple[Ints, Ints]:
    """The positions of the `count` largest values, and of the rest."""
    order = np.argsort(-values, kind="stable")
    return order[:count], order[count:]
