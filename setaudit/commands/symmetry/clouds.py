"""Generated point clouds, and simple measures of a cloud's geometry."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from setaudit.arrays import Floats
from setaudit.data.collection import SetCollection
from setaudit.errors import InputError

if TYPE_CHECKING:
    from setaudit.model.runtime.model import Model

_GENERATED = 24
_SIZES = (8, 16, 32, 64, 128, 256, 512, 1024)
_ANCHORS = 64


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

    The set lies in Omega_c for c = roundness / n^((d - 1) / 2). The points are chosen greedily from each
    of the 64 farthest, which is exact for up to 64 points in space, and otherwise a lower bound.
    """
    if radius(points) == 0:
        return np.inf  # the zero cloud lies in every Omega_c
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
