"""The largest ratio for a small step away from the user's own sets."""

from dataclasses import dataclass, replace

import numpy as np

from setaudit import progress
from setaudit.data.collection import SetCollection
from setaudit.network.network import SetNet
from setaudit.search.witness.arena import Arena, Move, Pair
from setaudit.search.witness.ascent import climber_for
from setaudit.search.witness.blind import blind_pair
from setaudit.search.witness.gradients import MOST_WORK, work

_WORK = 4e8
"""Sets how many of the sets are tried, at an effort of 1."""
_FEWEST, _MOST = 2, 50
_ROUNDS = 3


@dataclass(frozen=True, eq=False)
class LocalStep:
    index: int
    """The position of the set in the data."""
    proposal: Move | Pair
    tried: int


def steepest_at_data(
    arena: Arena, net: SetNet | None, together: bool, seed: int, effort: float
) -> LocalStep | None:
    """Over a seeded sample of the sets that the arena admits. Without `net`, steps are tried at random."""
    rng = np.random.default_rng([seed, together])
    if arena.data is None or not (chosen := _sample(arena, arena.data, net is not None, rng, effort)):
        return None
    found: list[tuple[float, Move | Pair]] = []
    with progress.task("Measuring at your sets", len(chosen)) as advance, np.errstate(all="ignore"):
        for index in chosen:
            context = arena.context_of(arena.data, index)
            start = Pair(arena.data[index], arena.data[index], context)
            if net is None or work(net, len(start.x)) > MOST_WORK:
                found.append(blind_pair(arena, start, together, rng, rounds=2, anchored=True))
            else:
                found.append(_steepest(arena, net, start, together, rng))
            advance(1)
    best = int(np.argmax([ratio for ratio, _ in found]))
    return LocalStep(chosen[best], found[best][1], len(chosen))


def _sample(
    arena: Arena, data: SetCollection, exact: bool, rng: np.random.Generator, effort: float
) -> list[int]:
    cost = work(arena.model.structure.net, int(data.sizes.mean()))
    count = int(np.clip(effort * _WORK / cost, _FEWEST, effort * _MOST)) if exact else round(_FEWEST * effort)
    chosen: list[int] = []
    for index in rng.permutation(len(data)).tolist():
        if arena.admits(data[index]) and (not exact or arena.model.covers(data.take([index]))[0]):
            chosen.append(index)
        if len(chosen) >= count:
            break
    return chosen


def _steepest(
    arena: Arena, net: SetNet, start: Pair, together: bool, rng: np.random.Generator
) -> tuple[float, Move]:
    climber = climber_for(arena, net, np.ones(len(start.x), np.int64), together, start.context)
    found = climber.settled(climber.start(start.x[None], rng), _ROUNDS)
    return float(found.ratios[0]), replace(climber.move(found, 0), anchored=True)
