"""Chooses the search that suits a model, and has its proposals measured.

Witnesses are sought anywhere and at the user's own sets. Opaque nodes and tokens get random changes.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from setaudit import progress
from setaudit.arrays import Floats
from setaudit.data.collection import SetCollection
from setaudit.distances.metric import Metric
from setaudit.network import ops
from setaudit.network.network import SetNet, make
from setaudit.network.rewrite.passes import standard
from setaudit.search.witness.arena import Arena, Displacement, Pair
from setaudit.search.witness.climber import MOST_WORK, climber_for, work
from setaudit.search.witness.evolve import evolved_moves
from setaudit.search.witness.replay import Witness, best_along, witness_of

_BLIND_STARTS, _BLIND_ROUNDS = 3, 25
_STEPS = (1e-3, 1e-4, 1e-5, 1e-6)


class WitnessSearch:
    """EMD and matching distance share their searches, as a move of one element is the worst for both."""

    def __init__(self, arena: Arena, seed: int) -> None:
        self.arena, self.seed = arena, seed
        self._searched: dict[tuple[bool, int], Sequence[Displacement | Pair]] = {}
        self._local: dict[bool, LocalStep | None] = {}

    @cached_property
    def _net(self) -> SetNet | None:
        """The network to take gradients of, if there is one and elements can move freely.

        Outputs for each element are summed, which moves by no more than their matching distance.
        """
        model, net = self.arena.model, self.arena.model.structure.net
        if not model.exact or model.table is not None:
            return None
        return standard(SetNet(net.input, make(ops.Pool("sum"), net.output)) if net.output.order else net)

    def anywhere(self, metric: str, size: int, effort: float) -> Witness | None:
        """The best witness found among sets of this size."""
        key = Metric(metric).ignores_counts, size
        if key not in self._searched:
            self._searched[key] = self._proposals(*key, effort)
        return self._best(self._searched[key], metric, _STEPS)

    def at_data(self, metric: str, effort: float) -> Witness | None:
        together, data = Metric(metric).ignores_counts, self.arena.data
        if together not in self._local:
            self._local[together] = steepest_at_data(self.arena, self._net, together, self.seed, effort)
        if data is None or (step := self._local[together]) is None:
            return None
        witness = self._best([step.proposal], metric, (1e-5,))
        return (
            None
            if witness is None
            else replace(witness, set_id=int(data.ids[step.index]), sets_tried=step.tried)
        )

    def _proposals(self, together: bool, size: int, effort: float) -> Sequence[Displacement | Pair]:
        arena = self.arena
        if (
            self._net is not None
            and arena.model.structure.only_size in (None, size)
            and work(self._net, size) < MOST_WORK
        ):
            return evolved_moves(arena, self._net, size, together, self.seed, effort)
        rng, pairs = np.random.default_rng([self.seed, together]), []
        with progress.task("Searching for a witness", _BLIND_STARTS) as advance, np.errstate(all="ignore"):
            for _ in range(_BLIND_STARTS):
                x = arena.typical(rng, size)
                rounds = max(2, round(effort * _BLIND_ROUNDS))
                pairs.append(blind_pair(arena, Pair(x, x, arena.context), together, rng, rounds)[1])
                advance(1)
        return pairs

    def _best(
        self, proposals: Iterable[Displacement | Pair], metric: str, steps: Sequence[float]
    ) -> Witness | None:
        found = [
            witness_of(self.arena, one, metric)
            if isinstance(one, Pair)
            else best_along(self.arena, one, metric, steps)
            for one in proposals
        ]
        return max(filter(None, found), key=lambda witness: witness.ratio, default=None)


_WORK = 4e8
"""Sets how many of the sets are tried, at an effort of 1."""
_FEWEST_SETS, _MOST_SETS = 2, 50
_ROUNDS = 3


@dataclass(frozen=True, eq=False)
class LocalStep:
    index: int
    """The position of the set in the data."""
    proposal: Displacement | Pair
    tried: int


def steepest_at_data(
    arena: Arena, net: SetNet | None, together: bool, seed: int, effort: float
) -> LocalStep | None:
    """Over a seeded sample of the sets that the arena admits. Without `net`, steps are tried at random."""
    rng = np.random.default_rng([seed, together])
    if arena.data is None or not (chosen := _sample(arena, arena.data, net is not None, rng, effort)):
        return None
    found: list[tuple[float, Displacement | Pair]] = []
    with progress.task("Measuring at your sets", len(chosen)) as advance, np.errstate(all="ignore"):
        for index in chosen:
            context = arena.context_of(arena.data, index)
            start = Pair(arena.data[index], arena.data[index], context)
            if net is None or work(net, len(start.x)) > MOST_WORK:
                found.append(blind_pair(arena, start, together, rng, rounds=2, anchored=True))
            else:
                found.append(_steepest(arena, net, start, together, rng))
            advance(1)
            if not progress.time_left():
                break
    best = int(np.argmax([ratio for ratio, _ in found]))
    return LocalStep(chosen[best], found[best][1], len(found))


def _sample(
    arena: Arena, data: SetCollection, exact: bool, rng: np.random.Generator, effort: float
) -> list[int]:
    cost = work(arena.model.structure.net, int(data.sizes.mean()))
    count = (
        int(np.clip(effort * _WORK / cost, _FEWEST_SETS, effort * _MOST_SETS))
        if exact
        else round(_FEWEST_SETS * effort)
    )
    chosen: list[int] = []
    for index in rng.permutation(len(data)).tolist():
        if arena.admits(data[index]) and (not exact or arena.model.covers(data.take([index]))[0]):
            chosen.append(index)
        if len(chosen) >= count:
            break
    return chosen


def _steepest(
    arena: Arena, net: SetNet, start: Pair, together: bool, rng: np.random.Generator
) -> tuple[float, Displacement]:
    climber = climber_for(arena, net, np.ones(len(start.x), np.int64), together, start.context)
    found = climber.settled(climber.start(start.x[None], rng), _ROUNDS)
    return float(found.ratios[0]), replace(climber.move(found, 0), anchored=True)


_ELEMENTS_PER_ROUND = 2048
_FEWEST, _MOST = 4, 32


def blind_pair(
    arena: Arena, start: Pair, together: bool, rng: np.random.Generator, rounds: int, anchored: bool = False
) -> tuple[float, Pair]:
    """The pair with the largest ratio that was met, and that ratio. If `anchored`, the first set stays."""
    count = int(np.clip(_ELEMENTS_PER_ROUND // len(start.x), _FEWEST, _MOST))
    best, pair = 0.0, start
    for _ in range(rounds):
        tried = [
            _resteered(arena, pair, together, rng)
            if anchored or not best or index % 2
            else _relocated(arena, pair, rng)
            for index in range(count)
        ]
        ratios = _ratios(arena, tried, together)
        if ratios.max() > best:
            best, pair = float(ratios.max()), tried[int(ratios.argmax())]
        if not progress.time_left():
            break
    return best, pair


def _step(arena: Arena) -> float:
    """Long enough to stand clear of the runtime's rounding."""
    return arena.scale * min(max(0.01, 300 * arena.model.precision), 0.3)


def _resteered(arena: Arena, pair: Pair, together: bool, rng: np.random.Generator) -> Pair:
    """The same first set, with other moves."""
    size = len(pair.x)
    moves = pair.y - pair.x
    moving = np.linalg.norm(moves, axis=1) > 0
    if together:
        changed = rng.random(size) < (rng.uniform(1 / size, 0.5) if moving.any() else 1)
    elif moving.any() and rng.random() < 0.6:
        changed = moving
    else:
        changed, moves = np.arange(size) == rng.integers(size), np.zeros_like(moves)
    y = np.where(moves.any(axis=1, keepdims=True), pair.y, pair.x)
    if arena.tokens is not None:
        y[changed] = arena.uniform(rng, int(changed.sum()))
    else:
        noise = rng.normal(size=moves.shape) / np.sqrt(moves.shape[1])
        turned = (moves / _step(arena) + rng.choice([0.2, 1, 5]) * noise)[changed]
        y[changed] = pair.x[changed] + _step(arena) * turned / np.linalg.norm(turned, axis=1, keepdims=True)
    return Pair(pair.x, arena.clip(y), pair.context)


def _relocated(arena: Arena, pair: Pair, rng: np.random.Generator) -> Pair:
    """The same moves, from other places."""
    size, moves = len(pair.x), pair.y - pair.x
    changed = (rng.random(size) < rng.choice([0, 0.2, 1])) | (np.arange(size) == rng.integers(size))
    drawn = arena.uniform(rng, size if rng.random() < 0.7 else 1)
    if arena.tokens is None:
        x = np.where(changed[:, None], pair.x + rng.choice([0.03, 0.2, 1]) * (drawn - pair.x), pair.x)
        return Pair(arena.clip(x), arena.clip(x + moves), pair.context)
    x = np.where(changed[:, None], drawn, pair.x)
    return Pair(x, np.where(moves.any(axis=1, keepdims=True), pair.y, x), pair.context)


def _ratios(arena: Arena, pairs: list[Pair], together: bool) -> Floats:
    """With the distance of moving each element in place, which is at least the true one."""
    distinct = {id(one): one for pair in pairs for one in (pair.x, pair.y)}
    sets = arena.collection(list(distinct.values()), pairs[0].context)
    outputs = arena.outputs(sets)
    by_id = dict(zip(distinct, outputs, strict=True))
    changes = np.array([np.linalg.norm(by_id[id(pair.x)] - by_id[id(pair.y)]) for pair in pairs])
    lengths = np.array([np.linalg.norm(pair.x - pair.y, axis=1) for pair in pairs])
    distances = lengths.max(axis=1) if together else lengths.sum(axis=1)
    return np.nan_to_num(changes / distances, posinf=0)
