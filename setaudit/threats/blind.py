"""Perturbations that do not look at the model. Each takes sets and proposes a changed form of every one."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from setaudit.arrays import Floats
from setaudit.data.collection import SetCollection
from setaudit.threats import motions
from setaudit.threats.domain import Domain

Generator: TypeAlias = np.random.Generator
Proposer: TypeAlias = Callable[[SetCollection, Any, Domain, Generator], list[Floats]]


def diagonal(domain: Domain) -> float:
    """The length of a step of one unit in every free feature."""
    return float(np.sqrt(domain.free.sum()))


def split(rows: Floats, sets: SetCollection) -> list[Floats]:
    return np.split(rows, sets.offsets[1:-1])


def noise(sets: SetCollection, eps: float, domain: Domain, rng: Generator) -> list[Floats]:
    """The paper's second perturbation: U(0, eps) on every feature of every element."""
    return _moved(sets, eps, domain, rng, rng.random)


def jitter(sets: SetCollection, eps: float, domain: Domain, rng: Generator) -> list[Floats]:
    """Gaussian noise of deviation eps."""
    return _moved(sets, eps, domain, rng, rng.standard_normal)


def _moved(sets: SetCollection, eps: float, domain: Domain, rng: Generator, draw: Any) -> list[Floats]:
    """Where only tokens are valid, each is swapped for one that is at most as far as such noise goes."""
    if domain.discrete and domain.vocabulary:
        return split(
            domain.vocabulary.swap(sets.rows, eps * diagonal(domain) * domain.scale.max(), rng), sets
        )
    return split(sets.rows + eps * domain.scale * draw(sets.rows.shape), sets)


def add(sets: SetCollection, count: int, domain: Domain, rng: Generator) -> list[Floats]:
    """The paper's first perturbation: the data's element of highest norm, `count` times."""
    extra = np.tile(domain.largest, (count, 1))
    return [np.concatenate([one, extra]) for one in sets]


def duplicate(sets: SetCollection, count: int, domain: Domain, rng: Generator) -> list[Floats]:
    return [np.concatenate([one, one[np.resize(rng.permutation(len(one)), count)]]) for one in sets]


def drop(sets: SetCollection, count: int, domain: Domain, rng: Generator) -> list[Floats]:
    return [np.delete(one, rng.permutation(len(one))[: min(count, len(one) - 1)], axis=0) for one in sets]


def replace(sets: SetCollection, count: int, domain: Domain, rng: Generator) -> list[Floats]:
    """Random elements give way to random elements of the data."""
    changed = [one.copy() for one in sets]
    for one in changed:
        rows = rng.permutation(len(one))[:count]
        one[rows] = domain.donors[rng.integers(len(domain.donors), size=len(rows))]
    return changed


def rotate(sets: SetCollection, _: None, domain: Domain, rng: Generator) -> list[Floats]:
    """A uniformly random rotation, or with a largest angle, a uniformly random angle in a random plane."""
    angles = [None if domain.angle is None else rng.uniform(0, domain.angle) for _ in sets]
    return [motions.rotate(one, rng, by, domain.coordinates) for one, by in zip(sets, angles, strict=True)]


def shuffle(sets: SetCollection, _: None, domain: Domain, rng: Generator) -> list[Floats]:
    """The elements in a random order."""
    return [rng.permutation(one) for one in sets]


def reflect(sets: SetCollection, _: None, domain: Domain, rng: Generator) -> list[Floats]:
    return [motions.reflect(one, rng, columns=domain.coordinates) for one in sets]
