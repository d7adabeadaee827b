"""The worst elements to add from the box.

An element that wins no channel of a max pool has no gradient. So many candidates are screened first,
and the ascent starts from those that do something.
"""

from functools import reduce
from typing import Any

import numpy as np

from setaudit.arrays import Floats, Ints
from setaudit.search.ascent import AdaptiveSteps, Ascent, Slope, ascend
from setaudit.search.goal import ANY
from setaudit.search.guide import rows_of
from setaudit.search.moving import BLURS
from setaudit.search.search import Aim, Search
from setaudit.search.split import Split

CANDIDATES = 256
TOKEN_CANDIDATES = 2048
REPLAYED_CANDIDATES = 8
"""For each restart, where a candidate costs a run of the whole model."""
MAX_ROUNDS = 8
"""The greedy choice fills the slots in at most this many rounds."""
_FIRST_STEP = 0.2
"""As a share of the box's sides."""


def add_worst(search: Search, count: int) -> None:
    """Choose greedily where the model splits at its pools, climb, and query unless the split is faithful."""
    split = search.guide.split
    if split is not None:
        search.log.used.add("greedy choice")
        _through_split(search, split, count)
    else:
        _through_model(search, count)
    if split is None or not search.guide.smooth:
        _query(search, count, search.effort.steps if search.guide.smooth else search.effort.queries)


def _through_split(search: Search, split: Split, count: int) -> None:
    sets, gradients = search.open, split.of_some()
    parts = [
        reduce(
            split.joined, split.totals_of_pieces(search.clean[i][None], rows_of(search.held, np.array([i])))
        )
        for i in search.in_time(sets)
    ]
    old = [np.concatenate(one) for one in zip(*parts, strict=True)]
    domain, sizes = search.domain, search.clean.sizes[sets] + count
    for restart in range(search.effort.restarts):
        if not len(rows := np.flatnonzero(np.isin(sets, search.open))):
            return
        which, totals = sets[rows], [total[rows] for total in old]
        if domain.vocabulary is None:
            candidates = np.vstack([domain.largest, domain.draw(CANDIDATES - 1, search.rng)])
        else:
            candidates = domain.donors[search.rng.permutation(len(domain.donors))[:TOKEN_CANDIDATES]]
        rivals = search.rivals(which, restart)
        added: Any = [
            _greedy(search, split, index, [total[[row]] for total in totals], candidates, count, rivals[row])
            for row, index in enumerate(search.in_time(which))
        ]
        if domain.vocabulary is None and len(added) == len(which):
            held = split.held(totals, sizes[rows], rows_of(search.held, which))
            added = _climbed(Aim(search, gradients, which, held, rivals), np.stack(added), restart)
        _offer(search, which[: len(added)], added)


def _greedy(
    search: Search,
    split: Split,
    index: int,
    old: list[Floats],
    candidates: Floats,
    count: int,
    rival: int = ANY,
) -> Floats:
    """Each round tries every candidate in all the slots that are left, and keeps the best in some."""
    each = np.full(len(candidates), index)
    latents = split.latents(candidates[None], rows_of(search.held, each[:1]))
    chosen: list[int] = []
    for slots in np.array_split(np.arange(count), min(count, MAX_ROUNDS)):
        copies = [1 if kind == "max" else count - len(chosen) for kind in split.kinds]
        totals = split.joined(old, [values[0] * times for values, times in zip(latents, copies, strict=True)])
        if chosen:
            totals = split.joined(split.totals([values[:, chosen] for values in latents]), totals)
        scores = split.finish(totals, search.clean.sizes[each] + count, rows_of(search.held, each))
        chosen += [int(np.nan_to_num(search.goal.aim(scores, each, rival)[0], nan=-np.inf).argmax())] * len(
            slots
        )
    return candidates[chosen]


def _through_model(search: Search, count: int) -> None:
    """Elements interact before the pools, or the graph is opaque, so every candidate is replayed."""
    for restart in range(search.effort.restarts):
        for _, which in search.rounds(REPLAYED_CANDIDATES):
            _offer(search, which, search.domain.draw(len(which), search.rng)[:, None].repeat(count, axis=1))
        for which in search.by_size(search.open) if search.domain.vocabulary is None else ():
            if (gradients := search.guide.gradients) is not None:
                aim = Aim(
                    search, gradients, which, rows_of(search.held, which), search.rivals(which, restart)
                )
                start = np.stack([_added(search, index, count) for index in which.tolist()])
                with search.following_gradients():
                    _offer(search, which, _climbed(aim, start, restart, search.stacked(which)))


def _climbed(aim: Aim, start: Floats, restart: int, old: Floats | None = None) -> Floats:
    """The added elements after a climb. With `old`, the gradients need those elements in front.

    Copies of one element would move as one, so all but the first start a little apart.
    """
    search, domain, count = aim.search, aim.search.domain, start.shape[1]
    before = start[:, :0] if old is None else old
    units = _FIRST_STEP * (domain.region.high - domain.region.low) * domain.free
    repeated = np.zeros(start.shape[:2], dtype=bool)
    repeated[:, 1:] = (start[:, 1:] == start[:, :-1]).all(axis=2)
    start = domain.into_box(
        start + 0.05 * repeated[..., None] * units * search.rng.standard_normal(start.shape)
    )
    aim.blur = BLURS[restart % len(BLURS)]
    aim.calibrate(np.hstack([before, start]), units)

    def objective(at: Ascent, rows: Ints) -> Slope:
        slope = aim.at(at, rows, np.hstack([before[rows], at.points[rows]]))
        return slope._replace(gradients=slope.gradients[:, -count:])

    rule = AdaptiveSteps(start, units, lambda new, rows: domain.into_box(new))
    return ascend(start, objective, rule, search.effort.steps).best


def _offer(search: Search, which: Ints, added: Floats) -> None:
    search.offer(
        which, [np.vstack([search.clean[index], new]) for index, new in zip(which, added, strict=True)]
    )


def _added(search: Search, index: int, count: int) -> Floats:
    """The best addition so far, or a random one if none has replayed."""
    added = search.best[index][len(search.clean[index]) :]
    return added.copy() if len(added) else search.domain.draw(count, search.rng)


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
