"""Chooses the search that suits a model, and has its proposals measured."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from setaudit import progress
from setaudit.network.network import SetNet
from setaudit.proofs.graph.simplify import simplified
from setaudit.search.witness.arena import Arena, Move, Pair
from setaudit.search.witness.blind import blind_pair
from setaudit.search.witness.evolve import evolved_moves
from setaudit.search.witness.gradients import MOST_WORK, work
from setaudit.search.witness.local import LocalStep, steepest_at_data
from setaudit.search.witness.replay import Witness, best_along, witness_of

_BLIND_STARTS, _BLIND_ROUNDS = 3, 25
_STEPS = (1e-3, 1e-4, 1e-5, 1e-6)


class WitnessSearch:
    """EMD and matching distance share their searches, as a move of one element is the worst for both."""

    def __init__(self, arena: Arena, seed: int) -> None:
        self.arena, self.seed = arena, seed
        self._searched: dict[tuple[bool, int], Sequence[Move | Pair]] = {}
        self._local: dict[bool, LocalStep | None] = {}

    @cached_property
    def _net(self) -> SetNet | None:
        """The network to take gradients of, if there is one and elements can move freely."""
        model = self.arena.model
        return simplified(model.structure.net) if model.exact and model.table is None else None

    def anywhere(self, metric: str, size: int, effort: float) -> Witness | None:
        """The best witness found among sets of this size."""
        key = metric == "hausdorff", size
        if key not in self._searched:
            self._searched[key] = self._proposals(*key, effort)
        return self._best(self._searched[key], metric, _STEPS)

    def at_data(self, metric: str, effort: float) -> Witness | None:
        together, data = metric == "hausdorff", self.arena.data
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

    def _proposals(self, together: bool, size: int, effort: float) -> Sequence[Move | Pair]:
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

    def _best(self, proposals: Iterable[Move | Pair], metric: str, steps: Sequence[float]) -> Witness | None:
        found = [
            witness_of(self.arena, one, metric)
            if isinstance(one, Pair)
            else best_along(self.arena, one, metric, steps)
            for one in proposals
        ]
        return max(filter(None, found), key=lambda witness: witness.ratio, default=None)
