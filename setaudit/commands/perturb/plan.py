"""The rows of a run: each attack at each of its budgets."""

from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_HALF_EVEN
from typing import Any

import numpy as np

from setaudit.commands.perturb.setting import Setting
from setaudit.errors import InputError
from setaudit.figures import rounded
from setaudit.proofs.certify.threats import Edited, Moved, Threat
from setaudit.search.catalogue import CATALOGUE, Attack
from setaudit.threats.blind import diagonal
from setaudit.threats.budgets import Add, Budget, Drop, Move, Replace, Rigid
from setaudit.threats.space import Space

DEFAULT_SHARE = 0.1
"""The default eps, as a share of a typical feature's standard deviation."""
MAX_COUNT = 10_000


@dataclass(frozen=True)
class Row:
    name: str
    attack: Attack
    amount: Any
    budget: Budget
    obstacle: str | None
    """Why the attack cannot be applied to any set."""

    @property
    def threat(self) -> Threat | None:
        """A certificate against this covers all that the attack can do."""
        match self.budget:
            case Move(radius) if np.isfinite(radius):
                return Moved(radius)
            case Add(count, copies):
                return Edited(added=count, copies=copies)
            case Drop(count):
                return Edited(dropped=count)
            case Replace(count):
                return Edited(dropped=count, added=count)
        return None


def plan(setting: Setting) -> list[Row]:
    if max(setting.options.count) > MAX_COUNT:
        raise InputError(f"--count {max(setting.options.count)} is too large. Give at most {MAX_COUNT}.")
    rows = []
    for name in setting.options.attack:
        attack = CATALOGUE[name]
        for amount in _amounts(name, attack, setting):
            budget = attack.budget(amount, setting.space)
            rows.append(Row(name, attack, amount, budget, _obstacle(budget, setting)))
    return rows


def _amounts(name: str, attack: Attack, setting: Setting) -> list[Any]:
    if attack.takes == "eps":
        return sorted(set(setting.options.eps)) or [_default_eps(name, setting.space)]
    return sorted(set(setting.options.count)) if attack.takes else [None]


def _default_eps(name: str, space: Space) -> float:
    """A token model needs enough for half of the tokens to reach another one."""
    if space.discrete and space.vocabulary and np.isfinite(space.vocabulary.spacing):
        step = 1.001 * space.vocabulary.spacing / space.scale.max()
        return rounded(step if name == "pgd" else step / diagonal(space), 2, ROUND_CEILING)
    deviations = space.elements.std(axis=0)[space.free] / space.scale[space.free]
    varying = deviations[np.ptp(space.elements, axis=0)[space.free] > 0]
    return rounded(DEFAULT_SHARE * float(np.median(varying) if len(varying) else 1), 2, ROUND_HALF_EVEN)


def _obstacle(budget: Budget, setting: Setting) -> str | None:
    space = setting.space
    if isinstance(budget, Rigid):
        if space.discrete:
            return "The model takes token ids, which cannot be turned or mirrored. Use replace or noise."
        if len(space.coordinates) < 1 + budget.proper:
            return "Too few free features are coordinates. Name them with --coordinates."
    if not setting.verifier.can_run(setting.sets, budget).any():
        return size_obstacle(budget, setting)
    return None


def size_obstacle(budget: Budget, setting: Setting) -> str | None:
    """Why the attack does not apply to some size of set in the data."""
    for size in np.unique(setting.sets.sizes).tolist():
        if not budget.size_after(size):
            return "A set of one element has none to spare. Use replace."
        if refusal := setting.model.refusal(budget.size_after(size)):
            return refusal
    return None
