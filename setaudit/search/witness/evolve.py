"""The gradient search for a witness: generations of climbs, from fresh sets and from the best so far.

A set with few distinct elements is cheap to run, and is often the worst case. So the search goes through
stages with more and more distinct elements. It then returns to the stages that did best, and ends with short
steps in double precision, which fit into thin linear regions. Step counts set the effort, not the clock.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from setaudit import progress
from setaudit.arrays import Floats, Ints
from setaudit.network.network import SetNet
from setaudit.search.witness.arena import Arena, Displacement
from setaudit.search.witness.climber import Climber, Population, climber_for, takes_multiplicities, work

_USUAL_WORK, _MOST_WORK = 3e6, 5e7
"""Of one step of a generation. Large networks get more, so that a generation still has several sets."""
_KEPT = 8


@dataclass(frozen=True)
class _Mood:
    """The share of fresh starts, and the ranges that a generation's softness and rate are drawn from."""

    fresh: float
    softness: tuple[float, float]
    rate: tuple[float, float]


@dataclass(frozen=True)
class _Schedule:
    stages: tuple[tuple[int, int], ...]
    """How many elements are distinct, and how unevenly they are repeated."""
    generations: tuple[int, int, int]
    """Exploring, refining and polishing, at an effort of 1."""
    steps: int
    several: int
    """The population that a large network keeps while it can be afforded."""
    explore: _Mood
    refine: _Mood


_ONE_MOVES = _Schedule(
    stages=((3, 0), (4, 8), (8, 6), (16, 0), (48, 0)),
    generations=(20, 20, 5),
    steps=60,
    several=12,
    explore=_Mood(0.7, (0.04, 0.25), (0.12, 0.4)),
    refine=_Mood(0.0, (0.02, 0.15), (0.005, 0.12)),
)
"""The best sets have few distinct elements and many local optima, so many short climbs do best."""
_ALL_MOVE = _Schedule(
    stages=((128, 0), (512, 0)),
    generations=(4, 6, 2),
    steps=250,
    several=3,
    explore=_Mood(0.7, (0.15, 0.5), (0.05, 0.2)),
    refine=_Mood(0.0, (0.05, 0.25), (0.01, 0.08)),
)
"""Every element counts, and they take long to settle together."""
_POLISH = _Mood(0.0, (0.004, 0.05), (0.002, 0.015))


@dataclass
class _Stage:
    climber: Climber
    population: int
    steps: int
    elite: Population


def evolved_moves(
    arena: Arena, net: SetNet, size: int, together: bool, seed: int, effort: float
) -> list[Displacement]:
    """The best moves found. `together` moves every element, where only the largest move counts."""
    schedule = _ALL_MOVE if together else _ONE_MOVES
    rng, plan = np.random.default_rng([seed, together]), _multiplicities(net, size, schedule)
    exploring, refining, polishing = (round(effort * count) for count in schedule.generations)
    exploring = max(1, round(exploring / len(plan)))
    stages: list[_Stage] = []

    def begin(counts: Ints, fine: bool = False) -> _Stage:
        climber = climber_for(arena, net, counts, together, arena.context, fine)
        return _begin(climber, _ranked(stages)[:1], schedule, min(1.0, 10 * effort), rng)

    total = exploring * len(plan) + refining + polishing
    with progress.task("Searching for a witness", total) as advance, np.errstate(all="ignore"):
        for counts in plan:
            if stages and not progress.time_left():
                break
            stages.append(begin(counts))
            for _ in range(exploring):
                _breed(stages[-1], schedule.explore, rng)
                advance(1)
        for turn in range(refining):
            _breed(_ranked(stages)[min(turn % 4 // 3, len(stages) - 1)], schedule.refine, rng)
            advance(1)
        if not (polishing and progress.time_left()):
            return [stage.climber.move(stage.elite, 0) for stage in _ranked(stages)[:1]]
        last = begin(_ranked(stages)[0].climber.net.counts, fine=True)
        for _ in range(polishing):
            _breed(last, _POLISH, rng)
            advance(1)
    return [stage.climber.move(stage.elite, 0) for stage in (last, _ranked(stages)[0])]


def _ranked(stages: list[_Stage]) -> list[_Stage]:
    return sorted(stages, key=lambda stage: -stage.elite.ratios[0])


def _multiplicities(net: SetNet, size: int, schedule: _Schedule) -> list[Ints]:
    """How often each distinct element occurs, at each stage. The first always occurs once."""
    if not takes_multiplicities(net) or size < 3:
        return [np.ones(size, np.int64)]
    plan = {}
    for distinct, skew in schedule.stages:
        count = min(distinct, size)
        shares = np.cumsum(np.arange(1, count) ** float(skew))
        copies = np.diff(np.round((size - count) * shares / shares[-1]), prepend=[0, 0])
        plan[copies.tobytes()] = 1 + copies.astype(np.int64)
    return list(plan.values())


def _begin(
    climber: Climber, parents: list[_Stage], schedule: _Schedule, patience: float, rng: np.random.Generator
) -> _Stage:
    """A stage that starts from fresh sets and from the best of `parents`. `patience` shortens its climbs."""
    counts = climber.net.counts
    cost = work(climber.net.net, len(counts)) * np.dtype(climber.net.xp.dtype).itemsize / 4
    affordable = int(np.clip(_MOST_WORK / cost, 2, schedule.several))
    population = int(np.clip(_USUAL_WORK / cost, affordable, max(96 * patience, 16)))
    steps = max(4, int(schedule.steps * patience * min(_MOST_WORK / (cost * population), 1)))
    sets = fresh_sets(climber.arena, max(population, 4), len(counts), rng)
    climber.net.calibrate(sets)
    found = climber.start(sets, rng)
    for parent in parents:
        found = found.joined(_inherited(parent, counts))
    return _Stage(climber, population, steps, _varied(climber.settled(found, 3)))


def _inherited(stage: _Stage, counts: Ints) -> Population:
    """The stage's best sets, with their repeated elements shared out as in `counts`."""
    owners = np.repeat(np.arange(len(stage.climber.net.counts)), stage.climber.net.counts)
    index = owners[np.cumsum(counts) - 1 - counts // 2]
    best = stage.elite.best(stage.population)
    return replace(best, sets=best.sets[:, index], moves=best.moves[:, index])


def _breed(stage: _Stage, mood: _Mood, rng: np.random.Generator) -> None:
    """One generation. No one softness or rate suits every model, so they are drawn anew each time."""
    if not progress.time_left():
        return
    climber, arena = stage.climber, stage.climber.arena
    softness, rate = log_uniform(rng, *mood.softness), log_uniform(rng, *mood.rate)
    newcomers = int(rng.binomial(stage.population, mood.fresh))
    places = len(stage.elite.ratios) * rng.random(stage.population - newcomers) ** 2
    parents = stage.elite.take(places.astype(int))
    found = replace(parents, sets=mutated_sets(arena, parents.sets, rate, rng))
    found = found.joined(climber.start(fresh_sets(arena, newcomers, found.sets.shape[1], rng), rng))
    cooling = np.geomspace(1, 0.1, stage.steps)
    found = climber.climbed(climber.settled(found, 1), softness * cooling, rate * cooling**1.5)
    stage.elite = _varied(stage.elite.joined(found.or_better(climber.settled(found, 2))))


def _varied(found: Population) -> Population:
    """The best few, passing over those whose ratio all but repeats a better one's."""
    ranked = found.best(len(found.ratios))
    _, first = np.unique(np.round(300 * np.log(ranked.ratios + 1e-300)), return_index=True)
    return ranked.take(np.sort(first)[:_KEPT])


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
