"""Pairs that show that this very model has no Lipschitz constant for a metric and a range of sizes."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal, Protocol, TypeAlias

import numpy as np

from setaudit.arrays import Floats
from setaudit.data.collection import SetCollection
from setaudit.distances.metric import Metric
from setaudit.model.runtime import jumps
from setaudit.search.witness.arena import Arena, Pair
from setaudit.search.witness.replay import (
    Movement,
    exact_movement,
    is_exact,
    native_movement,
    typical_change,
)

Kind: TypeAlias = Literal["reorder", "origin", "repeat", "resize", "multiplicity", "dilution", "jump"]
_PairMaker: TypeAlias = Callable[[Floats], tuple[Floats, Floats]]

_ELEMENTS_PER_TRY = 512
"""Each kind of edit is tried on random sets until about this many elements have been used."""
_NOTICEABLE = 1e-3
"""Without float64, a change counts from this share of the change between unrelated sets."""


@dataclass(frozen=True, eq=False)
class Refutation:
    """A pair with different outputs that no constant accounts for, and how it was made."""

    kind: Kind
    pair: Pair
    change: float
    node: str | None = None


def _multiplicities(x: Floats) -> tuple[Floats, Floats]:
    """The same few elements, with the surplus spent on the first or on the second."""
    distinct = max(2, min(len(x) // 2, 3))
    first, second = (np.concatenate([x[:distinct], np.tile(x[k], (len(x) - distinct, 1))]) for k in range(2))
    return first, second


def _dilution(x: Floats) -> tuple[Floats, Floats]:
    copies = np.tile(x[0], (len(x), 1))
    return copies, np.concatenate([copies[1:], x[1:2]])


_EDITS: dict[Kind, tuple[int, _PairMaker]] = {
    "reorder": (2, lambda x: (x, np.roll(x, len(x) // 2, axis=0))),
    "origin": (1, lambda x: (x, np.concatenate([x, np.zeros_like(x[:1])]))),
    "repeat": (1, lambda x: (x, np.concatenate([x, x]))),
    "resize": (1, lambda x: (np.tile(x[0], (len(x), 1)), np.tile(x[0], (len(x) + 1, 1)))),
    "multiplicity": (3, _multiplicities),
    "dilution": (2, _dilution),
}
"""The fewest elements that each edit needs, and the pair that it makes of a set."""


class BoundRow(Protocol):
    """A row of the table of bounds: a metric and a range of sizes."""

    @property
    def metric(self) -> str:
        """Its name."""

    def size_range(self, least: int = 1) -> tuple[int, float]:
        """The smallest and the largest size."""

    def holds_sizes(self, m: int, n: int) -> bool:
        """Whether it covers a pair of these sizes."""


def _free_edits(metric: Metric) -> tuple[Kind, ...]:
    """The edits that move a set by 0."""
    if metric.pads:
        return ("origin",)
    return ("multiplicity", "repeat", "resize") if metric.ignores_counts else ("repeat", "resize")


def _dilutes(cell: BoundRow) -> bool:
    return Metric(cell.metric).averages and cell.size_range()[1] == math.inf


def shown_change(
    arena: Arena, cell: BoundRow, kind: Kind, pair: Pair, ignores_counts: bool
) -> Movement | None:
    """The change of output, if the pair is a counterexample of this kind for `cell`.

    A dilution is `n` copies of one element against `n - 1` and one other. Its EMD falls as `1 / n`, so it
    counts for sets of any size if the model is proved to ignore how often each element occurs.
    """
    if not (cell.holds_sizes(len(pair.x), len(pair.y)) and arena.admits(pair.x) and arena.admits(pair.y)):
        return None
    if kind == "jump":
        change = jump_change(arena, pair)
        return None if change is None else Movement(change, 0.0)
    if kind == "dilution":
        if not (ignores_counts and _dilutes(cell) and is_exact(arena, pair)):
            return None
    elif not Metric(cell.metric).is_zero(pair.x, pair.y):
        return None
    movement = native_movement(arena, pair)
    return movement if movement.certain and _is_real(arena, pair, movement.change) else None


def _is_real(arena: Arena, pair: Pair, change: float) -> bool:
    """Cancellation can make rounding far larger than its allowance, so a change needs a second opinion."""
    if is_exact(arena, pair):
        return exact_movement(arena, pair).certain > change / 2
    return change > _NOTICEABLE * typical_change(arena, len(pair.x))


class CounterexampleSearch:
    """Looks cell by cell, and offers each cell what earlier ones found."""

    def __init__(self, arena: Arena, seed: int, ignores_counts: bool) -> None:
        self.arena, self.seed, self.ignores_counts = arena, seed, ignores_counts
        self._found: list[tuple[Kind, Pair, str | None]] = []
        self._fruitless: set[tuple[Kind, int]] = set()

    def find(self, cell: BoundRow) -> Refutation | None:
        """The first counterexample found for `cell`."""
        if self.arena.is_empty:
            return None
        for kind, pair, node in itertools.chain(list(self._found), self._candidates(cell)):
            if movement := shown_change(self.arena, cell, kind, pair, self.ignores_counts):
                if all(pair is not known for _, known, _ in self._found):
                    self._found.append((kind, pair, node))
                return Refutation(kind, pair, movement.change, node)
        return None

    def _candidates(self, cell: BoundRow) -> Iterator[tuple[Kind, Pair, str | None]]:
        model = self.arena.model
        kinds = _free_edits(Metric(cell.metric))
        if model.invariant is False:
            kinds = ("reorder", *kinds)
            shown = [check.sets for check in model.checks if check.name == "order" and len(check.sets) == 2]
            yield from (("reorder", Pair(x, y), None) for x, y in shown if model.table is None)
        if self.ignores_counts and _dilutes(cell):
            kinds = ("dilution",)
        smallest, largest = cell.size_range(model.structure.least_size)
        usual = self.arena.usual_size(smallest, largest)
        for kind in kinds:
            fewest = max(smallest, _EDITS[kind][0])
            sizes = [max(fewest, 3), fewest] + ([usual, usual - 1, usual // 2] if usual else [])
            for size in dict.fromkeys(size for size in sizes if fewest <= size <= largest):
                yield from ((kind, pair, None) for pair in self._edited(cell, kind, size))
        if usual:
            yield from (("jump", pair, node) for pair, node in jump_pairs(self.arena, usual, self.seed))

    def _edited(self, cell: BoundRow, kind: Kind, size: int) -> Iterator[Pair]:
        """A few pairs of this kind. If the caller takes none, they are not offered again."""
        rng = np.random.default_rng([self.seed, size])
        for attempt in range(min(max(_ELEMENTS_PER_TRY // size, 1), 4)):
            start = self.arena.uniform(rng, size) if attempt % 2 else self.arena.typical(rng, size)
            x, y = _EDITS[kind][1](start)
            if (kind, size) in self._fruitless or not cell.holds_sizes(len(x), len(y)):
                return
            yield Pair(x, y, self.arena.context)
        self._fruitless.add((kind, size))


_NEAREST = 64
"""The sets of a jump differ by at most this many rounding steps of the input."""
_BISECTIONS = 24


def jump_pairs(arena: Arena, size: int, seed: int) -> Iterator[tuple[Pair, str]]:
    """The model's own jump, then the same step in a set of the arena, then one that a new bisection finds."""
    model, known = arena.model, arena.model.jump
    nodes = model.structure.net.jumps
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
    can_jump = model.structure.net.jumps or model.structure.derived_mask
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
