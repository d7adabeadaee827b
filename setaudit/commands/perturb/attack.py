"""Carries out one row's attack on chunks of sets."""

import zlib
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import takewhile

import numpy as np

from setaudit import progress
from setaudit.commands.perturb.plan import Row
from setaudit.commands.perturb.setting import Chunk, Setting
from setaudit.doubts import Doubt
from setaudit.search.guarded import search_guarded
from setaudit.search.guide import Effort, Guide
from setaudit.search.search import Logbook, Search
from setaudit.search.verifier import Replay, Verifier
from setaudit.threats.threat import Edit, Move


class Attacker:
    """Runs the attacks of one run, and keeps what each search says of itself."""

    def __init__(self, setting: Setting) -> None:
        self.setting, self.options = setting, setting.options
        self._guard = setting.model.guard if setting.output.classifies else None
        self._logs: dict[Row, Logbook] = defaultdict(lambda: Logbook(self._guide))

    def draws(self, row: Row) -> int:
        """How many replays the row has for each set."""
        return self.options.repeats if row.attack.random and not row.attack.search else 1

    def method(self, row: Row) -> str:
        """How the row was attacked. Ask after its last chunk."""
        if row.attack.search and not row.obstacle:
            return self._logs[row].method
        return "random" if row.attack.random and not row.attack.search else "fixed"

    def doubts(self, row: Row) -> tuple[Doubt, ...]:
        """The checks that the row's search failed. Ask after its last chunk."""
        return self._logs[row].doubts if row in self._logs else ()

    def replays(self, row: Row, chunk: Chunk, smaller: Replay | None) -> Iterator[Replay]:
        """One replay for each draw. A search also starts from its result at a `smaller` budget."""
        verifier, attack = self.setting.verifier, row.attack
        draws = (
            attack.propose(
                chunk.sets, row.amount, verifier.domain, self._rng(attack.stream or row.name, chunk, draw)
            )
            for draw in range(self.options.repeats if attack.random else 1)
        )
        if attack.search is None:
            yield from (verifier.replay(chunk.sets, proposals, row.budget) for proposals in draws)
            return
        search = Search(
            verifier, chunk.sets, chunk.goal, row.budget, self._rng(row.name, chunk, 0), self._logs[row]
        )
        for proposals in takewhile(lambda _: progress.time_left(), draws):
            which = np.flatnonzero(search.possible)
            search.offer(which, [proposals[index] for index in which])
        if smaller is not None:
            _extend(search, smaller)
        if self._guard:
            search_guarded(search, self._guard, attack.search, row.amount)
        else:
            attack.search(search, row.amount)
        yield search.result()

    def _rng(self, stream: str, chunk: Chunk, draw: int) -> np.random.Generator:
        """The same draws at every budget, and whichever other attacks run."""
        return np.random.default_rng(
            [self.options.seed, zlib.crc32(stream.encode()), chunk.positions[0], draw]
        )

    @cached_property
    def _guide(self) -> Guide:
        setting, options = self.setting, self.options
        effort = Effort(options.restarts, options.steps, options.search == "queries", options.device)
        covered = bool(setting.covered[setting.finite].all())
        verifier = Verifier(self._guard.inner, setting.domain) if self._guard else setting.verifier
        return Guide(verifier, setting.output.classifies, covered, effort)


def _extend(search: Search, smaller: Replay) -> None:
    """What worked with a smaller eps works with this one, and added elements can be added again."""
    which, threat = np.flatnonzero(search.possible & smaller.applied), search.threat
    if isinstance(threat, Move):
        search.offer(which, [smaller.sets[index] for index in which.tolist()])
    elif isinstance(threat, Edit) and threat.added:
        pairs = [(search.clean[index], smaller.sets[index]) for index in which.tolist()]
        shape = threat.added, search.clean.dim
        search.offer(which, [np.vstack([old, np.resize(new[len(old) :], shape)]) for old, new in pairs])
