"""Turns a row's tally and certificates into its reported figures."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from setaudit import progress
from setaudit.arrays import Bools, Floats, Ints
from setaudit.commands.describe import rows_of
from setaudit.commands.perturb.constants import Constants
from setaudit.commands.perturb.plan import Row, size_obstacle
from setaudit.commands.perturb.propagation import Certified
from setaudit.commands.perturb.result import (
    OUTCOMES,
    Allowance,
    AttackResult,
    ClassDrop,
    Counterexample,
    FragileSet,
    Summary,
    TargetError,
)
from setaudit.commands.perturb.setting import Setting
from setaudit.commands.perturb.statistics import (
    auc,
    clopper_pearson,
    errors,
    false_positive_rate,
    finite_or_none,
    wilson,
)
from setaudit.commands.perturb.tally import Tally
from setaudit.figures import counted, number
from setaudit.model.output import NO_CLASS
from setaudit.threats.threat import Edit, Move, Rigid, Threat

FRAGILE = 10
EXAMPLE_VALUES = 20_000
"""The counterexamples of one row hold at most this many numbers, so that reports stay small."""
_NOT_VALID = "The changed sets were not valid inputs: they left --box, or became padding."


def skipped(setting: Setting, row: Row, method: str, reason: str | None) -> AttackResult:
    """The row of an attack that could not run."""
    return AttackResult(
        attack=row.name,
        eps=row.amount if row.attack.takes == "eps" else None,
        count=row.amount if row.attack.takes == "count" else None,
        angle=setting.options.angle if isinstance(row.budget, Rigid) and row.budget.proper else None,
        status="skipped",
        reason=reason,
        method=method,
        untouched_sets=len(setting.sets),
        clean_accuracy=setting.clean_accuracy,
        allowance_reason=reason,
        certificate_reason=reason,
    )


def coverage(tally: Any, method: str) -> AttackResult:
    """The row of either kind of tally, with the sets that the attack reached and their outputs' change."""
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
        shuffled=tally.shuffled,
        untouched_sets=untouched,
        non_finite_rate=float(np.isinf(tally.change).mean()),
        output_change=summary_of(tally.change),
    )


def summarise(tally: Tally, method: str, certified: Bools | None, constants: Constants) -> AttackResult:
    """The figures of a row that follow from its tally. `certified` is for the accuracy of each class."""
    if (row := coverage(tally, method)).status == "skipped":
        return row
    return replace(
        row,
        class_distances=tally.classes.compare(tally.moved),
        by_set=_by_set(tally),
        fragile=_fragile(tally),
        counterexamples=_counterexamples(tally),
        **_predictions(tally, certified),
        **grades(tally.setting, tally.outputs),
        **_allowances(tally, constants),
    )


def cut_short(result: AttackResult, setting: Setting, finished: Ints) -> AttackResult:
    """`result`, which is about the sets at the positions `finished`, as a row of the whole run."""
    if not (rest := len(setting.sets) - len(finished)):
        return result
    if result.status == "skipped":
        return replace(result, untouched_sets=len(setting.sets), clean_accuracy=setting.clean_accuracy)
    late = progress.unfinished(f"after {len(finished):,} of {len(setting.sets):,} sets")
    sample = "a random sample" if result.shuffled else "the first of the data"
    return replace(
        result,
        status="partial",
        reason=f"{late.text} The observed figures are about those, which are {sample}. {late.remedy}",
        untouched_sets=result.untouched_sets + rest,
        finished_sets=tuple(setting.sets.ids[finished].tolist()),
    )


def _by_set(tally: Tally) -> dict[str, Any]:
    setting, arrays = tally.setting, {"change": tally.change.max(axis=0)}
    with np.errstate(invalid="ignore", over="ignore"):
        if tally.outputs is not None and setting.positive is not None:
            arrays |= {"signal": setting.output.signal(tally.outputs), "positive": setting.positive}
            arrays["clean_signal"] = setting.output.signal(setting.outputs)
        if tally.outputs is not None and (targets := setting.reading.targets) is not None:
            given = np.isfinite(targets)
            squares = np.where(given, (tally.outputs - targets) ** 2, 0.0).sum(axis=2).mean(axis=0)
            arrays["squared_error"] = np.where(given.any(axis=1), squares, np.nan)
    return arrays


def summary_of(values: Floats) -> Summary | None:
    """The mean, median and largest of the finite values."""
    finite = values[np.isfinite(values)]
    if not len(finite):
        return None
    return Summary(mean=float(finite.mean()), median=float(np.median(finite)), max=float(finite.max()))


def _predictions(tally: Tally, certified: Bools | None) -> dict[str, Any]:
    setting = tally.setting
    if not setting.output.classifies:
        return {}
    flipped = setting.flipped(tally.predictions)
    right = ~flipped if setting.labels is None else tally.predictions == setting.labels
    marks = np.where(setting.right, flipped, np.where(right, 4, 2 + flipped))
    outcomes = tuple("".join(draw) for draw in np.array(list(OUTCOMES))[marks].tolist())
    return {"outcomes": outcomes, **rates(setting, tally.row, outcomes, certified)}


def rates(setting: Setting, row: Row, outcomes: Sequence[str], certified: Bools | None) -> dict[str, Any]:
    """The figures that follow from each set's outcome."""
    marks, random = np.array([list(draw) for draw in outcomes]), row.attack.random and not row.attack.search
    flipped, right = np.isin(marks, list("x~+")), np.isin(marks, list(".+"))
    figures = {"flip_rate": float(flipped.mean()), "flip_rate_interval": wilson(flipped) if random else None}
    if setting.labels is None:
        return figures
    return figures | {
        "accuracy": float(right.mean()),
        "accuracy_interval": wilson(right) if random else None,
        "population_interval": clopper_pearson(float(right.mean()), len(setting.sets)),
        "accuracy_drop": float((setting.right.sum() * len(right) - right.sum()) / right.size),
        "broken_rate": float(flipped[:, setting.right].mean()) if setting.right.any() else None,
        "classes": tuple(
            _class(setting, label, right, certified) for label in np.unique(setting.labels).tolist()
        ),
    }


def _class(setting: Setting, label: int, right: Bools, certified: Bools | None) -> ClassDrop:
    members, names = np.asarray(setting.labels == label), setting.sets.class_names or ()
    return ClassDrop(
        label=label,
        name=names[label] if label < len(names) else str(label),
        sets=int(members.sum()),
        clean_accuracy=float(setting.right[members].mean()),
        accuracy=float(right[:, members].mean()),
        certified_accuracy=None if certified is None else float(certified[members].mean()),
    )


def grades(setting: Setting, attacked: Floats | None) -> dict[str, Any]:
    """The AUC and rejection or the errors, before the attack and on the `[draws, sets, width]` outputs."""
    if attacked is None:
        return {}
    figures: dict[str, Any] = {}
    by_target = []
    for prefix, outputs in (("clean_", setting.outputs[None]), ("", attacked)):
        if (positive := setting.positive) is not None:
            with np.errstate(invalid="ignore"):
                draws = setting.output.signal(outputs)
            passing = np.mean(
                [false_positive_rate(one, positive, setting.options.efficiency) for one in draws]
            )
            figures[f"{prefix}auc"] = float(np.mean([auc(one, positive) for one in draws]))
            figures[f"{prefix}false_positive_rate"] = float(passing)
            figures[f"{prefix}rejection"] = float(1 / passing) if passing else None
        if (targets := setting.reading.targets) is not None:
            absolute, squared = errors(outputs, targets)
            given = np.isfinite(targets).any(axis=0)
            figures[f"{prefix}error"] = (
                finite_or_none(np.linalg.norm(squared[given])) if given.any() else None
            )
            by_target += [map(finite_or_none, absolute), map(finite_or_none, squared)]
    figures["targets"] = tuple(
        TargetError(target=index, clean_mae=one[0], clean_rmse=one[1], mae=one[2], rmse=one[3])
        for index, one in enumerate(zip(*by_target, strict=True))
    )
    return figures


def _allowances(tally: Tally, constants: Constants) -> dict[str, Any]:
    """A bound on the whole row needs a bound on each set that was attacked."""
    if unprovable := tally.setting.model.unprovable:
        return {"allowance_reason": f"Nothing can be proved, because {unprovable}."}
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


def certificate_figures(setting: Setting, threat: Threat, certified: Certified) -> dict[str, Any]:
    """The figures of a row that follow from its certificates."""
    figures = {"certificate_reason": certified.reason, **certified.figures}
    if certified.changes is not None and np.isfinite(certified.changes).all():
        figures["certified_change"] = summary_of(certified.changes)
    if any(one is not None for one in (certified.sets, certified.changes, certified.elements)):
        figures["certificate"] = in_words(threat, setting)
        figures["conditions"] = setting.model.structure.assumptions
    if certified.sets is None or certified.by_lipschitz is None:
        return figures
    share, labelled = float(certified.sets.mean()), setting.labels is not None
    return figures | {
        "certified_accuracy" if labelled else "certified_rate": share,
        "certified_population_interval": clopper_pearson(share, len(setting.sets)) if labelled else None,
        "certified_by_lipschitz": float(certified.by_lipschitz.mean()),
        "certified_sets": tuple(setting.sets.ids[certified.sets].tolist()),
        "untried_rate": 0.0 if certified.untried is None else float(certified.untried.mean()),
    }


def in_words(threat: Threat, setting: Setting) -> str | None:
    """The changes that a certificate against `threat` covers."""
    structure = setting.model.structure
    masks = " and the model's mask keeps every element" * bool(structure.derived_mask)
    masks += " and none is the padding token" * (structure.pad_token is not None)
    if isinstance(threat, Move):
        inside = "" if setting.box_of_proofs is None else " and stays in the box"
        return f"every element moves at most {number(threat.radius)}{inside}{masks}"
    if not isinstance(threat, Edit):
        return None
    source = "the data's tokens" if setting.domain.vocabulary else "the box"
    subject = "any one element is" if threat.count == 1 else f"any {threat.count:,} elements are"
    if setting.model.guard:
        source, masks = "anywhere", ""
    if threat.dropped:
        return f"{subject} replaced from {source}{masks}" if threat.added else f"{subject} removed{masks}"
    return f"{subject} added from {'the set itself' if threat.copies else source}{masks}"


def _fragile(tally: Tally) -> tuple[FragileSet, ...]:
    """Broken sets, those that break most often and furthest first; or else the largest output changes."""
    setting = tally.setting
    listed = tally.broken if setting.output.classifies else setting.right & tally.changed.any(axis=0)
    often = setting.flipped(tally.predictions).mean(axis=0) * setting.output.classifies
    order = np.lexsort((-tally.damage.max(axis=0), -often))
    positions = order[listed[order]][:FRAGILE].tolist()
    return tuple(FragileSet(**_about(tally, one, int(tally.damage[:, one].argmax()))) for one in positions)


def _about(tally: Tally, position: int, draw: int) -> dict[str, Any]:
    return about(tally.setting, position, tally.predictions[draw, position], tally.change[draw, position])


def about(setting: Setting, position: int, attacked: int, change: float) -> dict[str, Any]:
    """The fields of a `FragileSet`."""
    classifies = setting.output.classifies
    return {
        "set": int(setting.sets.ids[position]),
        "label": None if setting.labels is None else int(setting.labels[position]),
        "prediction": int(setting.predictions[position]) if classifies else None,
        "attacked_prediction": int(attacked) if classifies and attacked != NO_CLASS else None,
        "output_change": finite_or_none(change),
    }


def _counterexamples(tally: Tally) -> tuple[Counterexample, ...]:
    setting, found, room = tally.setting, [], EXAMPLE_VALUES
    for position, (draw, after) in tally.examples.items():
        before = setting.sets[position]
        if tally.damage[draw, position] <= 0 or before.size + after.size > room:
            continue
        room -= before.size + after.size
        tokens = None
        if vocabulary := setting.domain.vocabulary:
            places, are_tokens = vocabulary.find(after)
            tokens = tuple(vocabulary.ids[places].tolist()) if are_tokens.all() else None
        known = _about(tally, position, draw)
        found.append(Counterexample(**known, before=rows_of(before), after=rows_of(after), tokens=tokens))
    return tuple(found)
