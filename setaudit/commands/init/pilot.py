"""Settles what a policy must not take from each new sample: the box, the added element and the budgets."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN
from typing import Any

import numpy as np

from setaudit import progress
from setaudit.commands.audit.plan import Step
from setaudit.commands.init.limits import FALSE_ALARMS
from setaudit.commands.init.margins import beyond
from setaudit.commands.perturb.plan import turns
from setaudit.commands.perturb.run import run_perturb, setting_for
from setaudit.commands.session import Session
from setaudit.data.collection import SetCollection
from setaudit.errors import InputError
from setaudit.figures import rounded
from setaudit.options.build import build_options

ATTACKS = ("add", "noise", "pgd", "add-worst")
"""What a policy runs, unless the user chooses."""
_SEARCHES = {"pgd": "eps", "add-worst": "count"}
_PILOT_SETS, _TRIES = 40, 4
_SURVIVORS, _TARGET = (0.55, 0.85), 0.7
"""A budget suits a gate if about this share of the sets withstands it."""


def with_options(step: Step, pins: Mapping[str, Any]) -> Step:
    """The step as if the user had given these options too."""
    built = build_options(type(step.options), pins)
    values = {name: getattr(built, name) for name in (key.replace("-", "_") for key in pins)}
    return replace(step, given={**step.given, **pins}, options=replace(step.options, **values))


def lasting_box(sets: SetCollection) -> list[list[float]]:
    """For `--box data`: the range of these sets, widened so that it holds a fresh sample too."""
    chance, ends = FALSE_ALARMS / (20 * sets.dim), []
    for sign, rounding in ((-1, ROUND_FLOOR), (1, ROUND_CEILING)):
        extremes = np.array([(sign * one).max(axis=0) for one in sets])
        widest = [beyond(column, chance) if len(sets) > 1 else column[0] for column in extremes.T]
        ends.append([rounded(sign * end, 4, rounding) for end in widest])
    return [list(pair) for pair in zip(*ends, strict=True)]


def settled(session: Session, step: Step) -> tuple[Step, dict[str, str]]:
    """The step of `perturb` with its attacks, budgets and pins, and the searches that cannot run."""
    wanted, refused = list((step.given.get("attack") and step.options.attack) or ATTACKS), {}
    step = with_options(step, dict(_from_sample(session, step, wanted)))
    for attack, share in turns(one for one in _SEARCHES if one in wanted):
        try:
            with progress.time_share(share):
                step = with_options(step, {_SEARCHES[attack]: _budgets(session, step, attack)})
        except InputError as error:
            if "attack" in step.given:
                raise
            refused[attack] = str(error)
    return with_options(step, {"attack": [one for one in wanted if one not in refused]}), refused


def _from_sample(session: Session, step: Step, attacks: list[str]) -> Iterator[tuple[str, Any]]:
    options = step.options
    domain = setting_for(session, session.sets(step.data, options), options).domain
    if options.scale == "data":
        yield "scale", _short(domain.scale)
    if categories := [feature for _, group in domain.categories for feature in group]:
        yield "freeze", sorted({*categories, *options.frozen(len(domain.scale))})
    if domain.vocabulary or not {"add", "add-worst", "replace"} & set(attacks):
        return
    if options.add_box == "data" or (options.add_box is None and options.box is None):
        yield "add-box", [_short(pair) for pair in zip(domain.region.low, domain.region.high, strict=True)]
    if options.add_element is None:
        yield "add-element", _short(domain.largest)


def _short(values: Any) -> list[float]:
    """To the digits of a 32-bit number, so that the file stays legible."""
    return [float(str(np.float32(one))) if np.float32(one) == one else float(one) for one in values]


def _budgets(session: Session, step: Step, attack: str) -> list[Any]:
    """The user's budgets, or one at which the search breaks some of a few sets and leaves most."""
    key, sets = _SEARCHES[attack], session.sets(step.data, step.options)
    stated = list(getattr(step.options, key)) if key in step.given else []
    few = {"sample": min(len(sets), 2 if stated else _PILOT_SETS), "certify": "none", "all_sets": False}
    options = replace(step.options, attack=(attack,), suite=(), slopes=None, **few)
    tried: dict[float, float] = {}
    most = max(1, int(np.median(sets.sizes)) // 4)
    while len(tried) < _TRIES:
        (row, *_) = run_perturb(session, step.data, options).attacks
        budget, broken = getattr(row, key), row.flip_rate if row.broken_rate is None else row.broken_rate
        tried[budget] = survivors = _TARGET if broken is None else 1 - broken
        if stated or _SURVIVORS[0] <= survivors <= _SURVIVORS[1] or not progress.time_left():
            break
        budget = _next_budget(tried, budget)
        budget = rounded(budget, 2, ROUND_HALF_EVEN) if key == "eps" else min(max(round(budget), 1), most)
        if budget in tried:
            break
        options = replace(options, **{key: (budget,)})
    return stated or [min(tried, key=lambda budget: abs(tried[budget] - _TARGET))]


def _next_budget(survivors: Mapping[float, float], last: float) -> float:
    """Between the tries on either side of the target. Without both, survivors are taken to decay."""
    milder, harsher = (
        [one for one in survivors if side * (survivors[one] - _TARGET) > 0] for side in (1, -1)
    )
    if not (milder and harsher):
        return last * min(math.log(_TARGET) / math.log(min(max(survivors[last], 0.01), 0.93)), 2.5)
    low, high = max(milder), min(harsher)
    return float(low * (high / low) ** ((survivors[low] - _TARGET) / (survivors[low] - survivors[high])))
