"""The worst elements to remove: greedily, those whose absence does the most damage."""

import numpy as np

from setaudit.arrays import Floats, Ints
from setaudit.search.guide import rows_of
from setaudit.search.search import Aim, Search
from setaudit.search.split import Split
from setaudit.threats.threat import Edit, survivors

MAX_ROUNDS = 16
"""The greedy choice removes the elements in at most this many rounds."""


def drop_worst(search: Search, count: int) -> None:
    """Choose greedily where the model splits at its pools, and query unless the split is faithful."""
    split, effort = search.guide.split, search.effort
    if split is not None:
        search.log.used.add("greedy choice")
        for restart in range(effort.restarts if search.goal.output.classifies else 1):
            which = search.open
            aims = zip(search.in_time(which), search.rivals(which, restart).tolist(), strict=False)
            found = [_greedy(search, split, index, count, rival) for index, rival in aims]
            search.offer(which[: len(found)], found)
    else:
        _through_model(search, count)
    if split is None or not search.guide.smooth:
        _query(search, effort.steps if search.guide.smooth else effort.queries)


def _rounds(size: int, count: int) -> list[int]:
    """How many elements go in each round."""
    count = size - Edit(dropped=count).size_after(size)
    return [len(part) for part in np.array_split(np.arange(count), min(count, MAX_ROUNDS))]


def _greedy(search: Search, split: Split, index: int, count: int, rival: int) -> Floats:
    points, context = search.clean[index], rows_of(search.held, np.array([index]))
    kinds = zip(split.kinds, split.scores.pools, strict=True)
    pools = [_Pool(kind, pool.width, len(points), split.dtype) for kind, pool in kinds]
    for piece in split.pieces(len(points)):
        for pool, values in zip(pools, split.latents(points[None, piece], context), strict=True):
            pool.values[:, piece] = values[0].T
    kept = np.arange(len(points))
    for step in _rounds(len(points), count):
        for pool in pools:
            pool.update()
        tried, damage = _critical(pools, kept, step), []
        for piece in split.pieces(len(tried)):
            each, totals = np.full(len(tried[piece]), index), [pool.without(tried[piece]) for pool in pools]
            values = split.finish(totals, np.full(len(each), len(kept) - 1), rows_of(search.held, each))
            damage.append(np.nan_to_num(search.goal.aim(values, each, rival)[0], nan=-np.inf))
        gone = tried[np.argsort(-np.concatenate(damage), kind="stable")[:step]]
        kept = np.setdiff1d(kept, gone, assume_unique=True)
        for pool in pools:
            pool.values[:, gone] = -np.inf if pool.is_max else 0
    return points[kept]


class _Pool:
    """What each element hands to one pool, as `[channels, elements]`. Only one copy of that is ever held."""

    def __init__(self, kind: str, width: int, size: int, dtype: type) -> None:
        self.is_max = kind == "max"
        self.values: Floats = np.empty((width, size), dtype)

    def update(self) -> None:
        """Find the total and, for a maximum, each channel's winner and the value of its runner-up."""
        if not self.is_max:
            self.total = self.values.sum(axis=1, dtype=np.float64)
            return
        self.winners = self.values.argmax(axis=1)
        top = np.arange(len(self.values)), self.winners
        self.total, self.values[top] = self.values[top].astype(np.float64), -np.inf
        self.second, self.values[top] = self.values.max(axis=1), self.total

    def without(self, tried: Ints) -> Floats:
        """The total without each of the elements `tried`."""
        if self.is_max:
            return np.where(tried[:, None] == self.winners, self.second, self.total)
        return self.total - self.values[:, tried].T


def _critical(pools: list[_Pool], kept: Ints, least: int) -> Ints:
    """Only an element that wins a channel can change a maximum. At least `least` elements are returned."""
    if not all(pool.is_max for pool in pools):
        return kept
    winners = np.intersect1d(np.concatenate([pool.winners for pool in pools]), kept)
    return np.concatenate([winners, np.setdiff1d(kept, winners, assume_unique=True)[:least]])


def _through_model(search: Search, count: int) -> None:
    """Rank the elements once, by replaying the set without each of the likeliest ones."""
    one_less = Search(search.verifier, search.clean, search.goal, Edit(dropped=1), search.rng, search.log)
    which = search.open
    which = which[one_less.possible[which]]
    if not len(which):
        return
    orders = dict(zip(which.tolist(), _likeliest(search, which), strict=True))
    _offer(search, which, orders, count)
    most = search.effort.steps if search.guide.smooth else search.effort.queries
    damage = np.full((len(search.clean), min(most, int(search.clean.sizes[which].max()))), -np.inf)
    for place, _ in search.rounds(damage.shape[1]):
        having = which[search.clean.sizes[which] > place]
        without = [np.delete(search.clean[index], orders[index][place], axis=0) for index in having.tolist()]
        damage[having, place] = one_less.offer(having, without)
    for index, order in orders.items():
        tested = order[: damage.shape[1]]
        tested[:] = tested[np.argsort(-damage[index, : len(tested)], kind="stable")]
    _offer(search, which, orders, count)


def _offer(search: Search, which: Ints, orders: dict[int, Ints], count: int) -> None:
    sets = [(search.clean[index], orders[index]) for index in which.tolist()]
    search.offer(which, [np.delete(one, order[: min(count, len(one) - 1)], axis=0) for one, order in sets])


def _likeliest(search: Search, which: Ints) -> list[Ints]:
    """Each set's elements, first those that a move to the centre would hurt most, or else the outermost."""
    offsets = {index: search.clean[index].mean(axis=0) - search.clean[index] for index in which.tolist()}
    merits = {index: np.linalg.norm(offset, axis=1) for index, offset in offsets.items()}
    for group in search.by_size(which) if search.goal.output.classifies else ():
        if (gradients := search.guide.gradients) is not None:
            with search.following_gradients():
                aim = Aim(search, gradients, group, rows_of(search.held, group))
                slopes = aim.slope(search.stacked(group), np.arange(len(group))).gradients
                merits |= {
                    i: (one * offsets[i]).sum(axis=1) for i, one in zip(group.tolist(), slopes, strict=True)
                }
    return [np.argsort(-merits[index], kind="stable") for index in which.tolist()]


def _query(search: Search, queries: int) -> None:
    """Put one removed element back, remove another, and keep what does no worse."""
    for _, still_open in search.rounds(queries):
        which = still_open[[len(search.best[index]) < len(search.clean[index]) for index in still_open]]
        proposals = []
        for index in which.tolist():
            kept = survivors(search.clean[index], search.best[index])
            swapped = [search.rng.choice(np.flatnonzero(kept == state)) for state in (True, False)]
            kept[swapped] = False, True
            proposals.append(search.clean[index][kept])
        search.offer(which, proposals)
