"""The model under test, with a measure of its rounding noise."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from setaudit.arrays import Floats
from setaudit.data.collection import SetCollection

if TYPE_CHECKING:
    from setaudit.model.runtime.model import Model

_JITTERS = 4


@dataclass(frozen=True)
class Subject:
    """`model` in its own runtime or, with `float64`, its graph in double precision."""

    model: Model
    columns: tuple[int, ...]
    float64: bool = False

    @property
    def precision(self) -> float:
        return float(np.finfo(np.float64).eps) if self.float64 else self.model.precision

    def run(self, sets: SetCollection) -> Floats:
        with np.errstate(all="ignore"):
            return self.model.run_exact(sets) if self.float64 else self.model.run(sets)

    def noise(self, sets: SetCollection, outputs: Floats) -> Floats:
        """How far each output moves when the coordinates change only in their last digits.

        A moved set is rounded again, and so is everything computed from it. This measures both effects.
        """
        rng = np.random.default_rng(0)
        columns = list(self.columns)
        changes = []
        for _ in range(_JITTERS):
            jittered = [one.copy() for one in sets]
            for one in jittered:
                step = self.precision * np.abs(one[:, columns]).max(axis=1, keepdims=True)
                one[:, columns] += step * rng.normal(size=(len(one), len(columns)))
            changes.append(gaps(self.run(sets.with_sets(jittered)), outputs))
        measured = np.nan_to_num(changes, posinf=0.0).max(axis=0)
        return measured + self.precision * np.linalg.norm(outputs, axis=1)


@dataclass(frozen=True)
class ShapeFunction:
    """An invariant model as a function of coordinates alone.

    Procrustes distances know nothing of other features or context inputs, so every point takes those of
    the first element of `template`, a collection of one set.
    """

    subject: Subject
    template: SetCollection

    def __call__(self, shapes: Sequence[Floats]) -> Floats:
        return self.subject.run(self._sets(shapes))

    def observe(self, shapes: Sequence[Floats]) -> tuple[list[Floats], Floats, Floats]:
        """The shapes as the model receives them, their outputs, and the noise in each output."""
        sets = self._sets(shapes)
        if not self.subject.float64:
            sets = self.subject.model.as_seen(sets)
        outputs = self.subject.run(sets)
        seen = [one[:, list(self.subject.columns)] for one in sets]
        return seen, outputs, self.subject.noise(sets, outputs)

    def _sets(self, shapes: Sequence[Floats]) -> SetCollection:
        filled = [np.tile(self.template[0][0], (len(shape), 1)) for shape in shapes]
        for elements, shape in zip(filled, shapes, strict=True):
            elements[:, list(self.subject.columns)] = shape
        return self.template.take([0] * len(shapes)).with_sets(filled)


def gaps(first: Floats, second: Floats) -> Floats:
    """The distance between outputs, row by row; infinite where one of them is not finite."""
    with np.errstate(all="ignore"):
        distances = np.linalg.norm(first - second, axis=-1)
    return np.where(np.isfinite(distances), distances, np.inf)
