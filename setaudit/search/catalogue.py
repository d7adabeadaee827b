"""The attacks by name."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from setaudit.arrays import Floats
from setaudit.data.collection import SetCollection
from setaudit.search.adding import add_worst
from setaudit.search.dropping import drop_worst
from setaudit.search.guide import Guide
from setaudit.search.pgd import pgd
from setaudit.search.search import Search
from setaudit.threats import blind
from setaudit.threats.budgets import Add, Budget, Drop, Move, Replace, Rigid
from setaudit.threats.space import Space


@dataclass(frozen=True)
class Attack:
    takes: Literal["eps", "count", None]
    budget: Callable[[Any, Space], Budget]
    propose: blind.Proposer
    """A worst-case search starts from these proposals, so it is never weaker than they are."""
    search: Callable[[Search, Any, Guide], None] | None = None
    random: bool = True
    stream: str = ""
    """The attack whose random draws this one shares."""


def _noise_within(sets: SetCollection, eps: float, space: Space, rng: np.random.Generator) -> list[Floats]:
    return blind.noise(sets, eps / blind.diagonal(space), space, rng)


def _jitter_budget(eps: float, space: Space) -> Move:
    return Move(eps * blind.diagonal(space) if space.discrete else np.inf)


CATALOGUE: dict[str, Attack] = {
    "add": Attack("count", lambda count, space: Add(count), blind.add, random=False),
    "noise": Attack("eps", lambda eps, space: Move(eps * blind.diagonal(space)), blind.noise),
    "jitter": Attack("eps", _jitter_budget, blind.jitter),
    "replace": Attack("count", lambda count, space: Replace(count), blind.replace),
    "drop": Attack("count", lambda count, space: Drop(count), blind.drop),
    "duplicate": Attack("count", lambda count, space: Add(count, copies=True), blind.duplicate),
    "rotate": Attack(None, lambda _, space: Rigid(proper=True), blind.rotate),
    "reflect": Attack(None, lambda _, space: Rigid(proper=False), blind.reflect),
    "pgd": Attack("eps", lambda eps, space: Move(eps), _noise_within, pgd, stream="noise"),
    "add-worst": Attack("count", lambda count, space: Add(count), blind.add, add_worst, random=False),
    "drop-worst": Attack("count", lambda count, space: Drop(count), blind.drop, drop_worst, stream="drop"),
}
