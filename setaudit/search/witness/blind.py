"""A search without gradients, for opaque nodes and for tokens: keep the best of random changes to a pair."""

import numpy as np

from setaudit.arrays import Floats
from setaudit.search.witness.arena import Arena, Pair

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
    outputs = arena.model.run(sets)
    by_id = dict(zip(distinct, outputs, strict=True))
    changes = np.array([np.linalg.norm(by_id[id(pair.x)] - by_id[id(pair.y)]) for pair in pairs])
    lengths = np.array([np.linalg.norm(pair.x - pair.y, axis=1) for pair in pairs])
    distances = lengths.max(axis=1) if together else lengths.sum(axis=1)
    return np.nan_to_num(changes / distances, posinf=0)
