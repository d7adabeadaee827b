"""The model under test with its rounding noise, and the point clouds that it is given."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from setaudit.arrays import Floats
from setaudit.data.collection import SetCollection
from setaudit.errors import InputError
from setaudit.model import rounding

if TYPE_CHECKING:
    from setaudit.model.runtime.model import Model

_GENERATED = 24
_SIZES = (8, 16, 32, 64, 128, 256, 512, 1024)
_ANCHORS = 64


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
        """How far each output moves when the coordinates change only in their last digits."""
        return rounding.jitter_noise(self.run, sets, outputs, self.columns, self.precision)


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


def generate_clouds(model: Model, size: int | None, seed: int) -> SetCollection:
    """Gaussian clouds of uneven extent and about unit radius, or random tokens for a model of tokens."""
    size = size or model.fixed_size or accepted_size(model, _SIZES[0])
    if refusal := model.refusal(size):
        raise InputError(f"{model.path}: cannot be run on generated clouds. {refusal}")
    rng = np.random.default_rng([seed, 6])
    extents = rng.uniform(0.3, 0.7, (_GENERATED, 1, model.dim))
    clouds = SetCollection.from_sets(extents * rng.normal(size=(_GENERATED, size, model.dim)))
    if model.table is not None:
        return model.prepare(clouds.with_tokens(rng.integers(1, len(model.table), (_GENERATED, size))))
    return clouds


def accepted_size(model: Model, wanted: int) -> int:
    """`wanted`, or the next size on a short ladder that the model accepts."""
    ladder = [wanted, *(size for size in _SIZES if size > wanted)]
    return model.fixed_size or next((size for size in ladder if model.refusal(size) is None), wanted)


def centred(points: Floats) -> Floats:
    return points - points.mean(axis=0)


def radius(points: Floats) -> float:
    """The root mean square distance from the centroid."""
    return float(np.linalg.norm(centred(points)) / np.sqrt(len(points)))


def roundness(points: Floats) -> float:
    """The largest volume that d - 1 centred points span, in units of the radius. About 1 for a round set.

    The points are chosen greedily from each of the 64 farthest, which is exact for up to 64 points in
    space, and otherwise a lower bound.
    """
    if radius(points) == 0:
        return np.inf  # the bi-Lipschitz guarantee covers the zero cloud
    unit = centred(points) / radius(points)
    chosen = np.argsort(-np.linalg.norm(unit, axis=1))[:_ANCHORS]
    rests, volumes = np.tile(unit, (len(chosen), 1, 1)), np.ones(len(chosen))
    for _ in range(min(points.shape[1] - 1, len(points))):
        edges = rests[np.arange(len(chosen)), chosen]
        heights = np.linalg.norm(edges, axis=1)
        volumes *= heights
        directions = edges / np.maximum(heights, 1e-150)[:, None]
        rests -= (rests @ directions[:, :, None]) * directions[:, None, :]
        chosen = (rests**2).sum(axis=2).argmax(axis=1)
    return float(volumes.max())
