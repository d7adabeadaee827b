"""Jumps of the model that lie inside the box and have a given size."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from setaudit.arrays import Floats
from setaudit.data.collection import SetCollection
from setaudit.model.runtime import jumps
from setaudit.model.structure.findings import jumping_nodes
from setaudit.search.witness.arena import Arena, Pair
from setaudit.search.witness.replay import is_exact, native_movement

_NEAREST = 64
"""The sets of a jump differ by at most this many rounding steps of the input."""
_BISECTIONS = 24


def jump_pairs(arena: Arena, size: int, seed: int) -> Iterator[tuple[Pair, str]]:
    """The model's own jump, then the same step in a set of the arena, then one that a new bisection finds."""
    model, known = arena.model, arena.model.jump
    nodes = jumping_nodes(model.structure.net)
    if known is None and (arena.box is None or not nodes or model.table is not None):
        return
    start = _seen(arena, arena.typical(np.random.default_rng(seed), size))
    if known is not None:
        yield Pair(known.x, known.y), known.node
        x, y = (np.concatenate([one[:1], start[1:]]) for one in (known.x, known.y))
        yield Pair(x, y), known.node
    if nodes:
        found = jumps.find_jump(nodes[0].name, _runner(arena), start, partial(_seen, arena), model.precision)
        if found is not None:
            yield Pair(found.x, found.y), found.node


def jump_change(arena: Arena, pair: Pair) -> float | None:
    """The change of output, if the sets all but coincide and the model jumps between them."""
    model = arena.model
    can_jump = jumping_nodes(model.structure.net) or model.structure.derived_mask
    if not can_jump or model.table is not None or pair.x.shape != pair.y.shape or pair.context:
        return None
    if np.abs(pair.x - pair.y).max() > _NEAREST * model.precision * max(1.0, np.abs(pair.x).max()):
        return None
    found = jumps.confirmed("", _runner(arena), pair.x, pair.y, model.precision)
    if found is None:
        return None
    if is_exact(arena, pair):
        return found.change if _exact_jump(arena, pair) > found.change / 10 else None
    return found.change if native_movement(arena, pair).certain else None


def _exact_jump(arena: Arena, pair: Pair) -> float:
    """What is left of the change after bisection in float64, where the runtime's rounding has no steps."""
    reach = _NEAREST * (pair.y - pair.x)  # the two arithmetics place a step slightly differently
    ends = [pair.x - reach, pair.y + reach]
    for _ in range(_BISECTIONS):
        middle = (ends[0] + ends[1]) / 2
        outputs = arena.model.run_exact(SetCollection.from_sets([ends[0], middle, ends[1]]))
        halves = np.linalg.norm(np.diff(outputs, axis=0), axis=1)
        ends[int(halves.argmin())] = middle
    return float(halves.max())


def _runner(arena: Arena) -> Callable[[Floats], Floats]:
    return lambda sets: arena.model.run(SetCollection.from_sets(sets))


def _seen(arena: Arena, elements: Floats) -> Floats:
    """Rounded to the model's input type, and still inside the box."""
    if arena.box is not None:
        margin = 2 * arena.model.precision * np.maximum(-arena.box.low, arena.box.high)
        elements = np.clip(elements, arena.box.low + margin, arena.box.high - margin)
    flat = SetCollection.from_sets([elements.reshape(-1, elements.shape[-1])])
    return arena.model.as_seen(flat).rows.reshape(elements.shape)
