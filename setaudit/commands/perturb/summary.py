"""Turns a row's tally and certificates into its reported figures."""

from dataclasses import replace
from typing import Any

import numpy as np

from setaudit.arrays import Bools, Floats
from setaudit.commands.describe import rows_of
from setaudit.commands.perturb.certificates import Certified
from setaudit.commands.perturb.constants import Constants
from setaudit.commands.perturb.plan import Row, size_obstacle
from setaudit.commands.perturb.result import (
    Allowance,
    AttackResult,
    ClassDrop,
    Counterexample,
    FragileSet,
    Interval,
    Summary,
)
from setaudit.commands.perturb.setting import Setting
from setaudit.commands.perturb.tally import Tally
from setaudit.figures import counted, number
from setaudit.model.output import NO_CLASS
from setaudit.proofs.certify.threats import Moved, Threat
from setaudit.threats.budgets import Move

FRAGILE = 10
EXAMPLE_VALUES = 20_000
"""The counterexamples of one row hold at most this many numbers, so that reports stay small."""
_Z = 1.959964
_NOT_VALID = "The changed sets were not valid inputs: they left --box, or became padding."


def skipped(setting: Setting, row: Row, method: str, reason: str | None) -> AttackResult:
    return AttackResult(
        attack=row.name,
        eps=row.amount if row.attack.takes == "eps" else None,
        count=row.amount if row.attack.takes == "count" else None,
        status="skipped",
        reason=reason,
        method=method,
        untouched_sets=len(setting.sets),
        clean_accuracy=setting.clean_accuracy,
        allowance_reason=reason,
        certificate_reason=reason,
    )


def summarise(tally: Tally, method: str, certified: Certified, constants: Constants) -> AttackResult:
    setting, row = tally.setting, tally.row
    untouched = int(np.count_nonzero(~tally.applied.all(axis=0) & setting.finite))
    reason = (size_obstacle(row.budget, setting) or _NOT_VALID) if untouched else None
    if not tally.applied.any():
        return skipped(setting, row, method, reason or "No output is finite before the attack.")
    if isinstance(row.budget, Move) and row.amount and not row.attack.search and not tally.changed.any():
        return skipped(setting, row, method, "No valid input is within this eps of any set. Raise --eps.")
    return replace(
        skipped(setting, row, method, reason),
        status="partial" if untouched else "ran",
        repeats=len(tally.applied),
        untouched_sets=untouched,
        non_finite_rate=float(np.isinf(tally.change).mean()),
        output_change=summary_of(tally.change),
        fragile=_fragile(tally),
        counterexamples=_counterexamples(tally),
        **_predictions(tally, certified),
        **_errors(tally),
        **_allowances(tally, constants),
        **_certificates(setting, row.threat, certified),
    )


def summary_of(values: Floats) -> Summary | None:
    finite = values[np.isfinite(values)]
    if not len(finite):
        return None
    return Summary(mean=float(finite.mean()), median=float(np.median(finite)), max=float(finite.max()))


def wilson(outcomes: Bools) -> Interval:
    """A 95% interval for the mean of independent trials. It is on the safe side when their chances differ."""
    share, weight = float(outcomes.mean()), _Z**2 / outcomes.size
    centre = (share + weight / 2) / (1 + weight)
    radius = float(np.sqrt(weight * share * (1 - share) + weight**2 / 4)) / (1 + weight)
    return max(0.0, min(share, centre - radius)), min(1.0, max(share, centre + radius))


def _predictions(tally: Tally, certified: Certified) -> dict[str, Any]:
    setting, random = tally.setting, tally.row.attack.random and not tally.row.attack.search
    if not setting.output.classifies:
        return {}
    flipped = setting.flipped(tally.predictions)
    figures = {"flip_rate": float(flipped.mean()), "flip_rate_interval": wilson(flipped) if random else None}
    if setting.labels is None:
        return figures
    right = tally.predictions == setting.labels
    return figures | {
        "accuracy": float(right.mean()),
        "accuracy_interval": wilson(right) if random else None,
        "accuracy_drop": float((setting.right.sum() * len(right) - right.sum()) / right.size),
        "broken_rate": float(flipped[:, setting.right].mean()) if setting.right.any() else None,
        "classes": tuple(
            _class(setting, label, right, certified) for label in np.unique(setting.labels).tolist()
        ),
    }


def _class(setting: Setting, label: int, right: Bools, certified: Certified) -> ClassDrop:
    members, names = np.asarray(setting.labels == label), setting.sets.class_names or ()
    return ClassDrop(
        label=label,
        name=names[label] if label < len(names) else str(label),
        sets=int(members.sum()),
        clean_accuracy=float(setting.right[members].mean()),
        accuracy=float(right[:, members].mean()),
        certified_accuracy=None if certified.sets is None else float(certified.sets[members].mean()),
    )


def _errors(tally: Tally) -> dict[str, Any]:
    setting = tally.setting
    if setting.reading.targets is None:
        return {}
    clean = ((setting.outputs - setting.reading.targets) ** 2).sum(axis=1)
    errors = {"clean_error": np.sqrt(clean.mean()), "error": np.sqrt(tally.squared_error.mean())}
    return {name: float(error) if np.isfinite(error) else None for name, error in errors.items()}


def _allowances(tally: Tally, constants: Constants) -> dict[str, Any]:
    """A bound on the whole row needs a bound on each set that was attacked."""
    least = np.fmin.reduce(list(tally.allowed.values()))
    missing = int(np.count_nonzero((tally.applied & ~np.isfinite(least)).any(axis=0)))
    if missing and tally.constant:
        return {"allowance_reason": f"The proofs about this model do not cover {counted(missing, 'set')}."}
    if missing:
        return {"allowance_reason": constants.reason(tally.row.budget.size_after(2) == 2)}
    allowances = []
    for metric, constant in tally.constant.items():
        distance, change = summary_of(tally.distance[metric]), summary_of(tally.allowed[metric])
        if distance and change and np.isfinite(tally.allowed[metric][tally.applied]).all():
            allowances.append(Allowance(metric=metric, constant=constant, distance=distance, change=change))
    return {"allowed_change": summary_of(least), "allowances": tuple(allowances), "allowance_reason": None}


def _certificates(setting: Setting, threat: Threat | None, certified: Certified) -> dict[str, Any]:
    if threat is None or certified.sets is None or certified.by_lipschitz is None:
        return {"certificate_reason": certified.reason}
    return {
        "certified_rate" if setting.labels is None else "certified_accuracy": float(certified.sets.mean()),
        "certified_by_lipschitz": float(certified.by_lipschitz.mean()),
        "certified_sets": tuple(setting.sets.ids[certified.sets].tolist()),
        "certificate": _in_words(threat, setting),
        "certificate_reason": certified.reason,
    }


def _in_words(threat: Threat, setting: Setting) -> str:
    if isinstance(threat, Moved):
        inside = "" if setting.box_of_proofs is None else " and stays in the box"
        return f"every element moves at most {number(threat.radius)}{inside}"
    source = "the data's tokens" if setting.space.vocabulary else "the box"
    count = max(threat.dropped, threat.added)
    subject = "any one element is" if count == 1 else f"any {count:,} elements are"
    if threat.dropped:
        return f"{subject} replaced from {source}" if threat.added else f"{subject} removed"
    return f"{subject} added from {'the set itself' if threat.copies else source}"


def _fragile(tally: Tally) -> tuple[FragileSet, ...]:
    """Broken sets, those that break most often and furthest first; or else the largest output changes."""
    setting = tally.setting
    listed = tally.broken if setting.output.classifies else setting.right & tally.changed.any(axis=0)
    often = setting.flipped(tally.predictions).mean(axis=0) * setting.output.classifies
    order = np.lexsort((-tally.damage.max(axis=0), -often))
    positions = order[listed[order]][:FRAGILE].tolist()
    return tuple(FragileSet(**_about(tally, one, int(tally.damage[:, one].argmax()))) for one in positions)


def _about(tally: Tally, position: int, draw: int) -> dict[str, Any]:
    setting, change, attacked = tally.setting, tally.change[draw, position], tally.predictions[draw, position]
    classifies = setting.output.classifies
    return {
        "set": int(setting.sets.ids[position]),
        "label": None if setting.labels is None else int(setting.labels[position]),
        "prediction": int(setting.predictions[position]) if classifies else None,
        "attacked_prediction": int(attacked) if classifies and attacked != NO_CLASS else None,
        "output_change": float(change) if np.isfinite(change) else None,
    }


def _counterexamples(tally: Tally) -> tuple[Counterexample, ...]:
    setting, found, room = tally.setting, [], EXAMPLE_VALUES
    for position, (draw, after) in tally.examples.items():
        before = setting.sets[position]
        if tally.damage[draw, position] <= 0 or before.size + after.size > room:
            continue
        room -= before.size + after.size
        tokens = None
        if vocabulary := setting.space.vocabulary:
            places, are_tokens = vocabulary.find(after)
            tokens = tuple(vocabulary.ids[places].tolist()) if are_tokens.all() else None
        about = _about(tally, position, draw)
        found.append(Counterexample(**about, before=rows_of(before), after=rows_of(after), tokens=tokens))
    return tuple(found)
