"""Perturbations that do not look at the model. Each takes sets and proposes a changed form of every one."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from setaudit.arrays import Floats
from setaudit.data.collection import SetCollection
from setaudit.threats import motions
from setaudit.threats.space import Space

Generator: TypeAlias = np.random.Generator
Proposer: TypeAlias = Callable[[SetCollection, Any, Space, Generator], list[Floats]]


def diagonal(space: Space) -> float:
    """The length of a step of one unit in every free feature."""
    return float(np.sqrt(space.free.sum()))


def split(rows: Floats, sets: SetCollection) -> list[Floats]:
    return np.split(rows, sets.offsets[1:-1])


def noise(sets: SetCollection, eps: float, space: Space, rng: Generator) -> list[Floats]:
    """The paper's second perturbation: U(0, eps) on every feature of every element."""
    return _moved(sets, eps, space, rng, rng.random)


def jitter(sets: SetCollection, eps: float, space: Space, rng: Generator) -> list[Floats]:
    """Gaussian noise of deviation eps."""
    return _moved(sets, eps, space, rng, rng.standard_normal)


def _moved(sets: SetCollection, eps: float, space: Space, rng: Generator, draw: Any) -> list[Floats]:
    """Where only tokens are valid, each is swapped for one that is at most as far as such noise goes."""
    if space.discrete and space.vocabulary:
        return split(space.vocabulary.swap(sets.rows, eps * diagonal(space) * space.scale.max(), rng), sets)
    return split(sets.rows + eps * space.scale * draw(sets.rows.shape), sets)


def add(sets: SetCollection, count: int, space: Space, rng: Generator) -> list[Floats]:
    """The paper's first perturbation: the data's element of highest norm, `count` times."""
    extra = np.tile(space.largest, (count, 1))
    return [np.concatenate([one, extra]) for one in sets]


def duplicate(sets: SetCollection, count: int, space: Space, rng: Generator) -> list[Floats]:
    return [np.concatenate([one, one[np.resize(rng.permutation(len(one)), count)]]) for one in sets]


def drop(sets: SetCollection, count: int, space: Space, rng: Generator) -> list[Floats]:
    return [np.delete(one, rng.permutation(len(one))[: min(count, len(one) - 1)], axis=0) for one in sets]


def replace(sets: SetCollection, count: int, space: Space, rng: Generator) -> list[Floats]:
    """Random elements give way to random elements of the data."""
    changed = [one.copy() for one in sets]
    for one in changed:
        rows = rng.permutation(len(one))[:count]
        one[rows] = space.donors[rng.integers(len(space.donors), size=len(rows))]
    return changed


def rotate(sets: SetCollection, _: None, space: Space, rng: Generator) -> list[Floats]:
    return [motions.rotate(one, rng, columns=space.coordinates) for one in sets]


def reflect(sets: SetCollection, _: None, space: Space, rng: Generator) -> list[Floats]:
    return [motions.reflect(one, rng, columns=space.coordinates) for one in sets]
