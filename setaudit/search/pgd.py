"""The worst way to move every element by at most eps."""

import numpy as np

from setaudit import progress
from setaudit.arrays import Floats, Ints
from setaudit.search.ascent import Ascent, random_steps
from setaudit.search.guide import Guide
from setaudit.search.search import Search
from setaudit.threats.blind import split


def pgd(search: Search, eps: float, guide: Guide) -> None:
    if guide.surrogate is not None and guide.xp is not None:
        most = guide.surrogate.batch_sizes(search.clean.sizes)
        for restart in range(guide.effort.restarts):
            ascent = Ascent(guide.xp, search.goal, restart, guide.effort.steps)
            found: dict[int, Floats] = {}
            with progress.task(f"pgd, start {restart + 1}", len(search.open)) as advance:
                for batch in search.batches(search.open, most):
                    found.update(zip(batch.tolist(), _ascend(search, batch, eps, guide, ascent), strict=True))
                    advance(len(batch))
            search.offer(np.array(list(found), dtype=np.int64), list(found.values()))
    if guide.queries:
        _query(search, eps, guide.effort.queries)


def _ascend(search: Search, which: Ints, eps: float, guide: Guide, ascent: Ascent) -> Floats:
    domain, clean = search.domain, search.stacked(which)
    held = search.verifier.model.held(search.clean)
    return ascent.run(
        which,
        domain.project(clean, _start(search, which, eps, ascent.restart), eps),
        eps * domain.scale,
        lambda points, rows: guide.values(points, held, which[rows]),
        lambda points, rows: domain.project(clean[rows], points, eps),
    )


def _start(search: Search, which: Ints, eps: float, restart: int) -> Floats:
    """At the set itself, and then at random. An output can also be pushed the opposite way."""
    clean = search.stacked(which)
    if search.goal.task.classifies and restart == 0:
        return clean
    if not search.goal.task.classifies and restart == 1:
        return 2 * clean - np.stack([search.best[index] for index in which])
    return clean + eps * search.domain.scale * random_steps(clean.shape, search.domain.free, search.rng)


def _query(search: Search, eps: float, queries: int) -> None:
    """Send a shrinking share of the elements to the edge of their budget, and keep what does no worse."""
    domain, rng = search.domain, search.rng
    for query, which in search.rounds(queries):
        clean = search.clean.take(which)
        owner = np.repeat(np.arange(len(which)), clean.sizes)
        current = np.concatenate([search.best[index] for index in which])
        if domain.discrete and domain.vocabulary:
            tried = domain.vocabulary.swap(clean.rows, eps * domain.scale.max(), rng)
        else:
            tried = clean.rows + eps * domain.scale * _directions(search, current - clean.rows, owner, query)
        chosen = rng.random(len(owner)) < 0.05 ** (query / queries)
        chosen[clean.offsets[:-1] + rng.integers(clean.sizes)] = True
        search.offer(which, split(np.where(chosen[:, None], tried, current), clean))


def _directions(search: Search, steps: Floats, owner: Ints, query: int) -> Floats:
    """In turn: one direction for a whole set, one for each element, and a bend of each last step."""
    domain = search.domain
    if query % 3 == 0:
        return random_steps((owner[-1] + 1, len(domain.scale)), domain.free, search.rng)[owner]
    directions = random_steps(steps.shape, domain.free, search.rng)
    if query % 3 == 1:
        return directions
    lengths = np.maximum(domain.lengths(steps), 1e-300)[:, None]
    return 0.7 * directions + steps / np.where(domain.free, domain.scale, 1.0) / lengths
