"""The attacks by name."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from setaudit.arrays import Floats
from setaudit.data.collection import SetCollection
from setaudit.search.adding import add_worst
from setaudit.search.dropping import drop_worst
from setaudit.search.moving import pgd
from setaudit.search.search import Search
from setaudit.search.turning import rotate_worst
from setaudit.threats import blind
from setaudit.threats.domain import Domain
from setaudit.threats.threat import Edit, Move, Reorder, Rigid, Threat


@dataclass(frozen=True)
class Attack:
    """What an attack takes, the threat that it keeps to, and how it proposes changed sets."""

    takes: Literal["eps", "count", None]
    budget: Callable[[Any, Domain], Threat]
    propose: blind.Proposer
    """A worst-case search starts from these proposals, so it is never weaker than they are."""
    search: Callable[[Search, Any], None] | None = None
    random: bool = True
    stream: str = ""
    """The attack whose random draws this one shares."""


def _noise_within(sets: SetCollection, eps: float, domain: Domain, rng: np.random.Generator) -> list[Floats]:
    return blind.noise(sets, eps / blind.diagonal(domain), domain, rng)


def _jitter_budget(eps: float, domain: Domain) -> Move:
    return Move(eps * blind.diagonal(domain) if domain.discrete else np.inf)


CATALOGUE: dict[str, Attack] = {
    "add": Attack("count", lambda count, domain: Edit(added=count), blind.add, random=False),
    "noise": Attack("eps", lambda eps, domain: Move(eps * blind.diagonal(domain)), blind.noise),
    "jitter": Attack("eps", _jitter_budget, blind.jitter),
    "replace": Attack("count", lambda count, domain: Edit(count, count), blind.replace),
    "drop": Attack("count", lambda count, domain: Edit(dropped=count), blind.drop),
    "duplicate": Attack("count", lambda count, domain: Edit(added=count, copies=True), blind.duplicate),
    "rotate": Attack(None, lambda _, domain: Rigid(True, domain.angle), blind.rotate),
    "reflect": Attack(None, lambda _, domain: Rigid(proper=False), blind.reflect),
    "shuffle": Attack(None, lambda _, domain: Reorder(), blind.shuffle),
    "pgd": Attack("eps", lambda eps, domain: Move(eps), _noise_within, pgd, stream="noise"),
    "add-worst": Attack("count", lambda count, domain: Edit(added=count), blind.add, add_worst, random=False),
    "drop-worst": Attack(
        "count", lambda count, domain: Edit(dropped=count), blind.drop, drop_worst, stream="drop"
    ),
    "rotate-worst": Attack(
        None, lambda _, domain: Rigid(True, domain.angle), blind.rotate, rotate_worst, stream="rotate"
    ),
}
