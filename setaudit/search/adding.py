"""The worst elements to add from the box.

An element that wins no channel of a max pool has no gradient. So many candidates are screened first,
and the ascent starts from those that do something.
"""

from typing import Any

import numpy as np

from setaudit.arrays import Floats, Ints
from setaudit.network.backend import NUMPY
from setaudit.search.ascent import Ascent
from setaudit.search.guide import Guide
from setaudit.search.search import Search
from setaudit.search.surrogate import BATCH_VALUES, Split, Surrogate, fresh, rows_of_held

CANDIDATES = 256
TOKEN_CANDIDATES = 2048
REPLAYED_CANDIDATES = 8
"""For each restart, where a candidate costs a run of the whole model."""
MAX_ROUNDS = 8
"""The greedy choice fills the slots in at most this many rounds."""
_FIRST_STEP = 0.2
"""As a share of the box's sides."""


class _Additions:
    """The surrogate's values for the sets with more elements, without running the old elements again."""

    def __init__(self, search: Search, surrogate: Surrogate, split: Split, which: Ints) -> None:
        self.search, self.split = search, split
        self.held = search.verifier.model.held(search.clean)
        self._place = np.zeros(len(search.clean), dtype=np.int64)
        batches = list(search.batches(which, surrogate.batch_sizes(search.clean.sizes)))
        self._place[np.concatenate(batches)] = np.arange(len(which))
        parts = [
            split.totals(split.latents(search.stacked(batch), rows_of_held(self.held, batch)))
            for batch in batches
        ]
        self._totals = [np.concatenate(one) for one in zip(*parts, strict=True)]

    def values(self, added: Any, which: Ints, xp: Any = NUMPY) -> Any:
        latents = self.split.latents(added, rows_of_held(self.held, which, xp), xp)
        return self._with(self.split.totals(latents, xp), added.shape[1], which, xp)

    def _with(self, totals: list[Any], count: int, which: Ints, xp: Any = NUMPY) -> Any:
        old = [fresh(total[self._place[which]], xp) for total in self._totals]
        sizes = fresh((self.search.clean.sizes[which, None] + count).astype(np.float64), xp)
        return self.split.finish(
            self.split.joined(old, totals, xp), sizes, rows_of_held(self.held, which, xp), xp
        )

    def greedy(self, index: int, candidates: Floats, count: int, rank: int) -> Floats:
        """Each round tries every candidate in all the slots that are left, and keeps the best in some."""
        split, each = self.split, np.full(len(candidates), index)
        latents = split.latents(candidates[None], rows_of_held(self.held, each[:1]))
        chosen: list[int] = []
        for slots in np.array_split(np.arange(count), min(count, MAX_ROUNDS)):
            copies = [1 if kind == "max" else count - len(chosen) for kind in split.kinds]
            totals = [values[0] * times for values, times in zip(latents, copies, strict=True)]
            if chosen:
                totals = split.joined(split.totals([values[:, chosen] for values in latents]), totals)
            damage = self.search.goal.estimate(self._with(totals, count, each), each, np, rank)
            chosen += [int(np.nan_to_num(damage, nan=-np.inf).argmax())] * len(slots)
        return candidates[chosen]


def add_worst(search: Search, count: int, guide: Guide) -> None:
    surrogate = guide.surrogate
    if surrogate is not None and surrogate.split is not None:
        widest = count * max(node.width for node in surrogate.net.nodes)
        for which in np.array_split(search.open, 1 + len(search.open) * widest // BATCH_VALUES):
            if len(which):
                _through_split(
                    search, _Additions(search, surrogate, surrogate.split, which), which, count, guide
                )
    else:
        _through_model(search, count, guide)
    if guide.queries:
        _query(search, count, guide.effort.queries)


def _offer(search: Search, which: Ints, added: Any) -> None:
    search.offer(
        which, [np.concatenate([search.clean[index], new]) for index, new in zip(which, added, strict=True)]
    )


def _candidates(search: Search) -> Floats:
    domain = search.domain
    if domain.vocabulary is None:
        return np.vstack([domain.largest, domain.draw(CANDIDATES - 1, search.rng)])
    return domain.donors[search.rng.permutation(len(domain.donors))[:TOKEN_CANDIDATES]]


def _through_split(search: Search, additions: _Additions, which: Ints, count: int, guide: Guide) -> None:
    for restart in range(guide.effort.restarts):
        which, candidates = np.intersect1d(which, search.open), _candidates(search)
        if not len(which):
            return
        added = np.stack([additions.greedy(index, candidates, count, restart) for index in which.tolist()])
        if guide.xp is not None and search.domain.vocabulary is None:
            ascent = Ascent(guide.xp, search.goal, restart, guide.effort.steps)
            added = _ascend(search, ascent, which, added, lambda new, at: additions.values(new, at, guide.xp))
        _offer(search, which, added)


def _through_model(search: Search, count: int, guide: Guide) -> None:
    """Elements interact before the pools, or the graph is opaque, so every candidate is replayed."""
    held = search.verifier.model.held(search.clean)

    def forward(added: Any, which: Ints) -> Any:
        assert guide.xp is not None
        return guide.values(
            guide.xp.concatenate([fresh(search.stacked(which), guide.xp), added], 1), held, which
        )

    for restart in range(guide.effort.restarts):
        for _ in range(REPLAYED_CANDIDATES):
            which = search.open
            _offer(search, which, search.domain.draw(len(which), search.rng)[:, None].repeat(count, axis=1))
        if guide.surrogate is None or guide.xp is None or search.domain.vocabulary is not None:
            continue
        ascent = Ascent(guide.xp, search.goal, restart, guide.effort.steps)
        for which in search.batches(search.open, guide.surrogate.batch_sizes(search.clean.sizes + count)):
            start = np.stack([_added(search, index, count) for index in which.tolist()])
            _offer(search, which, _ascend(search, ascent, which, start, forward))


def _added(search: Search, index: int, count: int) -> Floats:
    """The best addition so far, or a random one if none has replayed."""
    added = search.best[index][len(search.clean[index]) :]
    return added.copy() if len(added) else search.domain.draw(count, search.rng)


def _ascend(search: Search, ascent: Ascent, which: Ints, start: Floats, forward: Any) -> Floats:
    """Copies of one element would move as one, so all but the first start a little apart."""
    domain = search.domain
    units = _FIRST_STEP * (domain.region.high - domain.region.low) * domain.free
    repeated = np.zeros(start.shape[:2], dtype=bool)
    repeated[:, 1:] = (start[:, 1:] == start[:, :-1]).all(axis=2)
    start = domain.into_box(
        start + 0.05 * repeated[..., None] * units * search.rng.standard_normal(start.shape)
    )
    return ascent.run(
        which,
        start,
        units,
        lambda new, rows: forward(new, which[rows]),
        lambda new, rows: domain.into_box(new),
    )


def _query(search: Search, count: int, queries: int) -> None:
    """Redraw or nudge some of the added elements, and keep what does no worse."""
    domain, rng = search.domain, search.rng
    sides = (domain.region.high - domain.region.low) * domain.free
    for query, which in search.rounds(queries):
        current = np.stack([_added(search, index, count) for index in which.tolist()])
        tried = domain.draw(len(which), rng)[:, None]
        if query % 2 and domain.vocabulary is None:
            step = _FIRST_STEP * 0.1 ** (query / queries)
            tried = domain.into_box(current + step * sides * rng.standard_normal(current.shape))
        chosen = rng.random(current.shape[:2]) < 0.5 * (1 - query / queries)
        chosen[np.arange(len(which)), rng.integers(count, size=len(which))] = True
        _offer(search, which, np.where(chosen[..., None], tried, current))
