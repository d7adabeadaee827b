"""Pairs that show that this very model has no Lipschitz constant for a metric and a range of sizes."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal, TypeAlias

import numpy as np

from setaudit.arrays import Floats
from setaudit.proofs.proof import Cell
from setaudit.search.witness.arena import Arena, Pair
from setaudit.search.witness.jumps import jump_change, jump_pairs
from setaudit.search.witness.replay import (
    Movement,
    exact_movement,
    is_exact,
    native_movement,
    typical_change,
)

Kind: TypeAlias = Literal["reorder", "origin", "repeat", "resize", "multiplicity", "dilution", "jump"]
Edit: TypeAlias = Callable[[Floats], tuple[Floats, Floats]]

_ELEMENTS_PER_TRY = 512
"""Each kind of edit is tried on random sets until about this many elements have been used."""
_NOTICEABLE = 1e-3
"""Without float64, a change counts from this share of the change between unrelated sets."""


@dataclass(frozen=True, eq=False)
class Counterexample:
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


_EDITS: dict[Kind, tuple[int, Edit]] = {
    "reorder": (2, lambda x: (x, np.roll(x, len(x) // 2, axis=0))),
    "origin": (1, lambda x: (x, np.concatenate([x, np.zeros_like(x[:1])]))),
    "repeat": (1, lambda x: (x, np.concatenate([x, x]))),
    "resize": (1, lambda x: (np.tile(x[0], (len(x), 1)), np.tile(x[0], (len(x) + 1, 1)))),
    "multiplicity": (3, _multiplicities),
    "dilution": (2, _dilution),
}
"""The fewest elements that each edit needs, and the pair that it makes of a set."""

_KINDS: dict[str, tuple[Kind, ...]] = {
    "emd": ("repeat", "resize"),
    "hausdorff": ("multiplicity", "repeat", "resize"),
    "matching": ("origin",),
}


def at_distance_zero(pair: Pair, metric: str) -> bool:
    """Decided by counting, with no arithmetic to round."""
    x, y = (Counter(map(tuple, one.tolist())) for one in (pair.x, pair.y))
    if metric == "hausdorff":
        return x.keys() == y.keys()
    if metric == "emd":
        return all(Fraction(x[row], x.total()) == Fraction(y[row], y.total()) for row in x | y)
    return all(x[row] == y[row] for row in x | y if any(row))


def shown_change(arena: Arena, cell: Cell, kind: Kind, pair: Pair, ignores_counts: bool) -> Movement | None:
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
        if not (ignores_counts and cell[:2] == ("emd", "any") and is_exact(arena, pair)):
            return None
    elif not at_distance_zero(pair, cell.metric):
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

    def find(self, cell: Cell) -> Counterexample | None:
        if self.arena.is_empty:
            return None
        for kind, pair, node in itertools.chain(list(self._found), self._candidates(cell)):
            if movement := shown_change(self.arena, cell, kind, pair, self.ignores_counts):
                if all(pair is not known for _, known, _ in self._found):
                    self._found.append((kind, pair, node))
                return Counterexample(kind, pair, movement.change, node)
        return None

    def _candidates(self, cell: Cell) -> Iterator[tuple[Kind, Pair, str | None]]:
        model = self.arena.model
        kinds = _KINDS[cell.metric]
        if model.invariant is False:
            kinds = ("reorder", *kinds)
            shown = [check.sets for check in model.checks if check.name == "order" and len(check.sets) == 2]
            yield from (("reorder", Pair(x, y), None) for x, y in shown if model.table is None)
        if self.ignores_counts and cell[:2] == ("emd", "any"):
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

    def _edited(self, cell: Cell, kind: Kind, size: int) -> Iterator[Pair]:
        """A few pairs of this kind. If the caller takes none, they are not offered again."""
        rng = np.random.default_rng([self.seed, size])
        for attempt in range(min(max(_ELEMENTS_PER_TRY // size, 1), 4)):
            start = self.arena.uniform(rng, size) if attempt % 2 else self.arena.typical(rng, size)
            x, y = _EDITS[kind][1](start)
            if (kind, size) in self._fruitless or not cell.holds_sizes(len(x), len(y)):
                return
            yield Pair(x, y, self.arena.context)
        self._fruitless.add((kind, size))
