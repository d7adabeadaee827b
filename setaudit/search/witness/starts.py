"""The sets that climbs start from."""

import math

import numpy as np

from setaudit.arrays import Floats
from setaudit.search.witness.arena import Arena


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def fresh_sets(arena: Arena, count: int, size: int, rng: np.random.Generator) -> Floats:
    """Uniform clouds, samples of the data, tight clusters, and clouds pushed outwards or to the walls."""
    sets = arena.uniform(rng, count, size)
    middle = arena.region.low + arena.extent
    for index, kind in enumerate(rng.integers(4, size=count)):
        if kind == 1:
            sets[index] = arena.typical(rng, size)
        elif kind == 2:
            sets[index] += (1 - log_uniform(rng, 0.02, 0.5)) * (sets[index, 0] - sets[index])
        elif kind == 3:
            sets[index] = middle + (sets[index] - middle) * log_uniform(rng, 1, 10)
    return arena.clip(sets)


def mutated_sets(arena: Arena, sets: Floats, strength: float, rng: np.random.Generator) -> Floats:
    """Each set is shaken by its own amount, and some have a few elements drawn anew or copied."""
    count, size, _ = sets.shape
    shake = strength * rng.random((count, 1, 1)) ** 2
    sets = sets + shake * arena.extent * rng.normal(size=sets.shape)
    redrawn = rng.random((count, size, 1)) < rng.choice([0, 1 / size, strength], (count, 1, 1))
    copies = np.take_along_axis(sets, rng.integers(size, size=(count, size, 1)), axis=1)
    others = np.where(rng.random((count, 1, 1)) < 0.5, copies, arena.uniform(rng, count, size))
    return arena.clip(np.where(redrawn, others, sets))
