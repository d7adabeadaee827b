"""The state of a worst-case search: for each set, the most damaging proposal that has replayed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from setaudit import progress
from setaudit.arrays import Floats, Ints
from setaudit.data.collection import SetCollection
from setaudit.search.goal import Goal
from setaudit.search.verifier import Replay, Verifier
from setaudit.threats.threat import Move, Threat


@dataclass(frozen=True)
class Effort:
    restarts: int
    steps: int

    @property
    def queries(self) -> int:
        """Runs of the model for each set, in a search without gradients."""
        return 2 * self.restarts * self.steps


class Search:
    def __init__(
        self, verifier: Verifier, clean: SetCollection, goal: Goal, budget: Threat, rng: np.random.Generator
    ) -> None:
        self.verifier, self.domain = verifier, verifier.domain
        self.clean, self.goal, self.budget, self.rng = clean, goal, budget, rng
        self.best = list(clean)
        self.outputs = goal.clean.copy()
        self.possible = verifier.can_run(clean, budget) & np.isfinite(goal.clean).all(axis=1)
        self.applied = np.full(len(clean), isinstance(budget, Move))
        self.damage = np.where(self.applied, goal.damage(goal.clean, np.arange(len(clean))), -np.inf)

    @property
    def open(self) -> Ints:
        """The sets on which there is still something to gain."""
        return np.flatnonzero(self.possible & ~self.goal.reached(self.damage))

    def offer(self, which: Ints, proposals: Sequence[Floats]) -> Floats:
        """Replay a proposal for each set of `which`, keep those that do no worse, and return the damage."""
        if not len(which):
            return np.zeros(0)
        replay = self.verifier.replay(self.clean.take(which), proposals, self.budget)
        damage = np.where(replay.applied, self.goal.damage(replay.outputs, which), -np.inf)
        self.applied[which] |= replay.applied
        for place in np.flatnonzero((damage >= self.damage[which]) & (damage > -np.inf)).tolist():
            index = which[place]
            self.best[index] = replay.sets[place].copy()
            self.outputs[index], self.damage[index] = replay.outputs[place], damage[place]
        return damage

    def rounds(self, total: int) -> Iterator[tuple[int, Ints]]:
        """Up to `total` numbered rounds, each with the sets that are still open."""
        with progress.task("Searching by queries", total) as advance:
            for number in range(total):
                if not len(which := self.open):
                    return
                yield number, which
                advance(1)

    def batches(self, which: Ints, most: Sequence[int] | Ints) -> Iterator[Ints]:
        """The sets `which` in groups of one size, with at most `most[index]` in the group of set `index`."""
        sizes = self.clean.sizes[which]
        for size in np.unique(sizes):
            group = which[sizes == size]
            step = max(1, int(most[group[0]]))
            yield from (group[start : start + step] for start in range(0, len(group), step))

    def stacked(self, which: Ints) -> Floats:
        return np.stack([self.clean[index] for index in which])

    def result(self) -> Replay:
        return Replay(self.clean.with_sets(self.best), self.outputs, self.applied)
