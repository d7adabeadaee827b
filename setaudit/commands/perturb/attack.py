"""Carries out one row's attack on chunks of sets."""

import zlib
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from setaudit.commands.perturb.plan import Row
from setaudit.commands.perturb.setting import Chunk, Setting
from setaudit.errors import MissingExtraError
from setaudit.model.runtime.differentiable import TorchBackend
from setaudit.model.structure.findings import jumping_nodes
from setaudit.search.guide import Guide
from setaudit.search.search import Effort, Search
from setaudit.search.surrogate import Surrogate
from setaudit.search.verifier import Replay
from setaudit.threats.threat import Edit, Move


class Attacker:
    def __init__(self, setting: Setting) -> None:
        self.setting, self.options = setting, setting.options
        self._guides: dict[str, Guide] = {}

    def draws(self, row: Row) -> int:
        return self.options.repeats if row.attack.random and not row.attack.search else 1

    def method(self, row: Row) -> str:
        if row.attack.search and not row.obstacle:
            return self._guide(row.name).method
        return "random" if row.attack.random and not row.attack.search else "fixed"

    def replays(self, row: Row, chunk: Chunk, smaller: Replay | None) -> Iterator[Replay]:
        """One replay for each draw. A search also starts from its result at a `smaller` budget."""
        setting, attack = self.setting, row.attack
        draws = (
            attack.propose(
                chunk.sets, row.amount, setting.space, self._rng(attack.stream or row.name, chunk, draw)
            )
            for draw in range(self.options.repeats if attack.random else 1)
        )
        if attack.search is None:
            yield from (setting.verifier.replay(chunk.sets, proposals, row.budget) for proposals in draws)
            return
        search = Search(setting.verifier, chunk.sets, chunk.goal, row.budget, self._rng(row.name, chunk, 0))
        for proposals in draws:
            which = np.flatnonzero(search.possible)
            search.offer(which, [proposals[index] for index in which])
        if smaller is not None:
            _extend(search, smaller)
        attack.search(search, row.amount, self._guide(row.name))
        yield search.result()

    def _rng(self, stream: str, chunk: Chunk, draw: int) -> np.random.Generator:
        """The same draws at every budget, and whichever other attacks run."""
        return np.random.default_rng(
            [self.options.seed, zlib.crc32(stream.encode()), chunk.positions[0], draw]
        )

    @cached_property
    def _surrogate(self) -> Surrogate | None:
        model, output = self.setting.model, self.setting.output
        net = model.structure.net
        if self.options.search == "queries" or net.opaque or not (model.exact or jumping_nodes(net)):
            return None
        return Surrogate(output.score_net(net) if output.classifies else net)

    def _guide(self, name: str) -> Guide:
        if name not in self._guides:
            setting, surrogate = self.setting, self._surrogate
            greedy = name != "pgd" and surrogate is not None and surrogate.split is not None
            follows_gradients = {
                "pgd": not setting.space.discrete,
                "add-worst": setting.space.vocabulary is None,
                "drop-worst": not greedy,
            }[name]
            xp = self._backend(name, greedy) if surrogate and follows_gradients else None
            faithful = not jumping_nodes(setting.model.structure.net) and setting.covered.all()
            queries = not (faithful and (xp or greedy))
            effort = Effort(self.options.restarts, self.options.steps)
            self._guides[name] = Guide(effort, surrogate, xp, greedy, queries)
        return self._guides[name]

    def _backend(self, name: str, greedy: bool) -> TorchBackend:
        """A network cut at its pools takes exponentials unshifted, and is cheap enough for float64."""
        try:
            return TorchBackend(
                dtype="float64" if greedy or self.setting.model.dtype == "float64" else "float32"
            )
        except MissingExtraError as error:
            raise MissingExtraError(
                f"{error} Or run {name} with --search queries, which is weaker."
            ) from error


def _extend(search: Search, smaller: Replay) -> None:
    """What worked with a smaller eps works with this one, and added elements can be added again."""
    which = np.flatnonzero(search.possible & smaller.applied)
    if isinstance(search.budget, Move):
        search.offer(which, [smaller.sets[index] for index in which.tolist()])
    elif isinstance(search.budget, Edit) and search.budget.added:
        pairs = [(search.clean[index], smaller.sets[index]) for index in which.tolist()]
        shape = search.budget.count, search.clean.dim
        search.offer(which, [np.vstack([old, np.resize(new[len(old) :], shape)]) for old, new in pairs])
