"""The rows of a run, each attack at each of its budgets, and how they share the time."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_HALF_EVEN
from typing import Any, TypeVar

import numpy as np

from setaudit import progress
from setaudit.commands.perturb.setting import Setting
from setaudit.errors import InputError
from setaudit.figures import rounded
from setaudit.search.catalogue import CATALOGUE, Attack
from setaudit.threats.blind import diagonal
from setaudit.threats.domain import Domain
from setaudit.threats.threat import Rigid, Threat

DEFAULT_SHARE = 0.1
"""The default eps, as a share of a typical feature's standard deviation."""
MAX_COUNT = 10_000
SHORTER = "--sample N or --points N"
"""The flags that make a run shorter."""
_RUNS_PER_STEP = 3
"""What a step of a search costs, in runs of the model."""
_SAFETY = 4
"""Work is sure to end in time if its estimate fits this often."""

T = TypeVar("T")


@dataclass(frozen=True)
class Row:
    """One attack at one budget."""

    name: str
    attack: Attack
    amount: Any
    budget: Threat
    obstacle: str | None
    """Why the attack cannot be applied to any set."""


def plan(setting: Setting) -> list[Row]:
    """The rows that the options ask for."""
    if max(setting.options.count) > MAX_COUNT:
        raise InputError(f"--count {max(setting.options.count)} is too large. Give at most {MAX_COUNT}.")
    rows = []
    for name in setting.options.attack:
        attack = CATALOGUE[name]
        for amount in _amounts(name, attack, setting):
            budget = attack.budget(amount, setting.domain)
            rows.append(Row(name, attack, amount, budget, _obstacle(budget, setting)))
    return rows


def estimate(setting: Setting, rows: Iterable[Row]) -> float:
    """Roughly how many seconds these rows' attacks take."""
    options, runs = setting.options, 0
    for row in rows:
        runs += options.repeats if row.attack.random else 1
        runs += _RUNS_PER_STEP * options.steps * options.restarts if row.attack.search else 0
    return runs * setting.seconds


def is_tight(seconds: float) -> bool:
    """Whether work with this estimate might not end within the time limit."""
    return _SAFETY * seconds > progress.time_left()


def turns(jobs: Iterable[T], gated: Callable[[T], object] = lambda job: False) -> Iterator[tuple[T, float]]:
    """Each job with its share of the time that is then left. Under a limit, gated ones go first."""
    ranked = [(progress.time_left() < np.inf and bool(gated(job)), job) for job in jobs]
    for rank in (True, False):
        peers = [job for first, job in ranked if first == rank]
        yield from ((job, 1 / (len(peers) - index)) for index, job in enumerate(peers))


def _amounts(name: str, attack: Attack, setting: Setting) -> list[Any]:
    if attack.takes == "eps":
        return sorted(set(setting.options.eps)) or [_default_eps(name, setting.domain)]
    return sorted(set(setting.options.count)) if attack.takes else [None]


def _default_eps(name: str, domain: Domain) -> float:
    """A token model needs enough for half of the tokens to reach another one."""
    if domain.discrete and domain.vocabulary and np.isfinite(domain.vocabulary.spacing):
        step = 1.001 * domain.vocabulary.spacing / domain.scale.max()
        return rounded(step if name == "pgd" else step / diagonal(domain), 2, ROUND_CEILING)
    deviations = domain.elements.std(axis=0)[domain.free] / domain.scale[domain.free]
    varying = deviations[np.ptp(domain.elements, axis=0)[domain.free] > 0]
    return rounded(DEFAULT_SHARE * float(np.median(varying) if len(varying) else 1), 2, ROUND_HALF_EVEN)


def _obstacle(budget: Threat, setting: Setting) -> str | None:
    domain = setting.domain
    if isinstance(budget, Rigid):
        if domain.discrete:
            return "The model takes token ids, which cannot be turned or mirrored. Use replace or noise."
        if len(domain.coordinates) < 1 + budget.proper:
            return "Too few free features are coordinates. Name them with --coordinates."
    if not setting.verifier.can_run(setting.sets, budget).any():
        return size_obstacle(budget, setting)
    return None


def size_obstacle(budget: Threat, setting: Setting) -> str | None:
    """Why the attack does not apply to some size of set in the data."""
    for size in np.unique(setting.sets.sizes).tolist():
        if not budget.size_after(size):
            return "A set of one element has none to spare. Use replace."
        if refusal := setting.model.refusal(budget.size_after(size)):
            return refusal
    return None
