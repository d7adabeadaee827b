"""Each row's figures with what they rest on, for the gates and for a baseline."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from setaudit import progress
from setaudit.commands.gates import Figure, Tracked, assuming, judge
from setaudit.commands.perturb.options import LIMITS, PerturbOptions
from setaudit.commands.perturb.result import AttackResult, PerturbResult
from setaudit.commands.perturb.suites import gates as suites
from setaudit.doubts import Doubt
from setaudit.figures import counted, number, percent
from setaudit.report.results import Gate

_NO_CLASSES = (
    "The output is not read as class scores. Pass --task classification, or use --max-output-change."
)
_NO_LABELS = "Accuracy needs class scores, and DATA with their labels."
_NO_SIGNAL = "It needs scores for two classes, and DATA with labels of both."
_NO_ELEMENTS = "The mIoU needs class scores for each element, and DATA with a label for each."
_NO_TARGETS = "The error needs a regression output, and DATA with its targets."
_BLIND = "No attack in this run looks at the model, so the worst case can be far worse."
_TIE = 1e-12
_WITHOUT_BOX = ("drop", "drop-worst", "duplicate", "shuffle")


def gates_of(result: PerturbResult, options: PerturbOptions) -> tuple[Gate, ...]:
    """A gate for each row and each limit on it, and an undecided one for each limit that has no row."""
    gates, limits = [], {key: options.limits(key) for key in LIMITS}
    for row in result.attacks:
        for key, stated in limits.items():
            limit = next((stated[name] for name in _names(row) if name in stated), None)
            if limit is not None:
                gates.append(gate_of(result, row, key, limit))
    measured = {name for row in result.attacks for name in _names(row)}
    for key, stated in limits.items():
        for name in (one for one in stated if one not in measured):
            why = f"Nothing measured {name or key}. Run it with --attack and its budget, or drop its limit."
            figure = Figure(missing=why, uses_output=False)
            gates.append(judge(result, f"{key}:{name}".rstrip(":"), figure, stated[name]))
    return (*gates, *suites.gates_of(result, options))


def _names(row: AttackResult) -> tuple[str, ...]:
    """What a limit on this row may be called, the most specific first."""
    return row.name, row.name.partition("@")[0], row.attack, ""


def gate_of(result: PerturbResult, row: AttackResult, key: str, limit: float) -> Gate:
    """The gate `key`, such as `max-flip-rate`, on one row. A proof can stand in for a doubtful search."""
    name = f"{key}:{row.name}" if len(result.attacks) > 1 else key
    proofs = {"min-certified": _certified, "max-certified-change": _certified_change}
    figure = proofs[key](result, row, limit) if key in proofs else _observed(result, row, key)
    if row.status == "skipped":
        figure = Figure(missing=f"{row.name} could not run. {row.reason}")
    elif row.finished_sets and figure.evidence == "observed":
        if figure.breach or _broken_already(result, row, key, limit):
            doubts = (
                replace(one, withholds="pass") if one == _late(result, row) else one for one in figure.doubts
            )
            figure = replace(figure, doubts=tuple(doubts))
    elif row.status == "partial" and figure.evidence == "observed":
        text = f"{row.name} could not be applied to {counted(row.untouched_sets, 'set')}."
        partial = Doubt(subject="coverage", text=text, remedy=row.reason or "", withholds="pass")
        figure = replace(figure, doubts=(*figure.doubts, partial))
    side: Any = "at_least" if key.startswith("min-") else "at_most"
    gate = judge(result, name, figure, limit, side)
    if gate.status == "fail" and key == "min-certified" and row.certificate_reason:
        return replace(gate, detail=f"{gate.detail} {row.certificate_reason}")
    if gate.status == "unknown" and (row.finished_sets or (row.status == "ran" and row.doubts)):
        proved = judge(result, name, _ceiling(result, row, key), limit, side)
        return proved if proved.status == "pass" else gate
    return gate


def _late(result: PerturbResult, row: AttackResult) -> Doubt:
    """A figure from a sample of the sets decides nothing about them all."""
    done = progress.unfinished(f"after {len(row.finished_sets or ()):,} of {len(result.set_ids):,} sets")
    return replace(done, withholds="both")


def _broken_already(result: PerturbResult, row: AttackResult, key: str, limit: float) -> bool:
    """Whether an unfinished row breaks the limit on all the sets, whatever happens to the others."""
    share = len(row.finished_sets or ()) / len(result.set_ids)
    if key == "max-output-change" and row.output_change:
        return row.output_change.max > limit
    if key == "max-flip-rate" and row.outcomes:
        return share * (row.flip_rate or 0.0) > limit + _TIE
    if not row.outcomes or row.accuracy is None or row.clean_accuracy is None or not result.clean_accuracy:
        return False
    # A search never puts a wrong set right, and a random change may.
    others = result.clean_accuracy - share * row.clean_accuracy if row.searched else 1 - share
    best = share * row.accuracy + others + _TIE
    breaches = {
        "max-accuracy-drop": result.clean_accuracy - best > limit,
        "min-attacked-accuracy": best < limit,
    }
    return breaches.get(key, False)


def tracked(result: PerturbResult) -> Iterator[Tracked]:
    """The figures that a baseline compares."""
    clean = Figure(value=result.clean_accuracy, doubts=_guesses(result, None, True), uses_labels=True)
    yield Tracked("clean accuracy", clean, "rate", higher_is_worse=False)
    yield from suites.tracked(result)
    for row in result.attacks:
        change = row.output_change.mean if row.output_change else None
        for name, value, kind, higher_is_worse, labelled in (
            ("accuracy", row.accuracy, "rate", False, True),
            ("flip rate", row.flip_rate, "rate", True, False),
            ("mean output change", change, "size", True, False),
            ("error", row.error, "size", True, True),
            ("non-finite share", row.non_finite_rate, "count", True, False),
            ("mIoU", row.miou, "rate", False, True),
            ("AUC", row.auc, "rate", False, True),
            ("rejection", _rejection(row), "size", False, True),
        ):
            figure = _attacked(result, row, name, value, "", labelled)
            yield Tracked(f"{row.name} {name}", figure, kind, higher_is_worse, untested=row.untouched_sets)  # type: ignore[arg-type]
        proved = _certified(result, row, 0.0)
        yield Tracked(f"{row.name} certified", proved, "rate", False, assumptions=row.conditions)
        if row.certified_change:
            proved = _certified_change(result, row, math.inf)
            yield Tracked(f"{row.name} certified change", proved, assumptions=row.conditions)


def _observed(result: PerturbResult, row: AttackResult, key: str) -> Figure:
    largest = row.output_change.max if row.output_change else None
    figures = {
        "max-flip-rate": ("flip rate", row.flip_rate, _NO_CLASSES, False),
        "max-accuracy-drop": ("accuracy drop", row.accuracy_drop, _NO_LABELS, True),
        "min-attacked-accuracy": ("accuracy", row.accuracy, _NO_LABELS, True),
        "max-output-change": ("largest output change", largest, "", False),
        "max-error": ("root-mean-square error", row.error, _NO_TARGETS, True),
        "min-miou": ("mIoU", row.miou, _NO_ELEMENTS, True),
        "min-auc": ("AUC", row.auc, f"There is no AUC. {_NO_SIGNAL}", True),
        "min-rejection": ("rejection", _rejection(row), f"There is no rejection. {_NO_SIGNAL}", True),
    }
    figure = _attacked(result, row, *figures[key])
    if row.non_finite_rate and (key == "max-output-change" or (key == "max-error" and row.targets)):
        breach = f"Under {row.name}, {percent(row.non_finite_rate)} of the outputs are not finite."
        return replace(figure, breach=breach)
    if key == "max-output-change" and row.flip_rate is not None and row.searched:
        text = f"{row.name} looked for other classes, not for large changes."
        doubt = Doubt(subject="search", text=text, remedy="Pass --task embedding.", withholds="pass")
    elif key == "min-rejection" and row.false_positive_rate == 0:
        text = "No set of class 0 passes the cut, so the rejection is only known to be at least this."
        doubt = Doubt(subject="sample", text=text, remedy="Give more sets of class 0.", withholds="fail")
    else:
        return figure
    return replace(figure, doubts=(*figure.doubts, doubt))


def _rejection(row: AttackResult) -> float | None:
    """If no set of class 0 passes, the most that so many of them can show."""
    return float(row.classes[0].sets) if row.false_positive_rate == 0 else row.rejection


def _attacked(
    result: PerturbResult, row: AttackResult, what: str, value: float | None, missing: str, labelled: bool
) -> Figure:
    weak = (Doubt(subject="search", text=text, withholds="pass") for text in row.doubts)
    return Figure(
        what=f"the {what} under {row.name}",
        value=value,
        missing=missing,
        conditions=(*[_BLIND] * result.only_blind, *result.caveats),
        doubts=(*_guesses(result, row, labelled), *weak, *[_late(result, row)] * bool(row.finished_sets)),
        uses_labels=labelled,
    )


def _proved(
    result: PerturbResult, row: AttackResult, what: str, value: float | None, labelled: bool
) -> Figure:
    covers = [f"The proof holds if {row.certificate}."] if row.certificate else []
    return Figure(
        what=f"the {what} under {row.name}",
        value=value,
        evidence="proved",
        conditions=(*covers, *assuming(row.conditions), *result.caveats),
        doubts=_guesses(result, row, labelled),
        uses_labels=labelled,
    )


def _certified(result: PerturbResult, row: AttackResult, limit: float) -> Figure:
    """Sets whose proof was not tried rule out a failure only if they could make up the difference."""
    figure = _proved(result, row, "certified accuracy", row.certified_accuracy, True)
    figure = replace(
        figure, missing=_NO_LABELS if row.clean_accuracy is None else row.certificate_reason or ""
    )
    if row.untried_rate and (row.certified_accuracy or 0.0) + row.untried_rate >= limit:
        text = f"Not every proof was tried on {percent(row.untried_rate)} of the sets."
        doubt = Doubt(subject="proof", text=text, remedy=row.certificate_reason or "", withholds="fail")
        return replace(figure, doubts=(*figure.doubts, doubt))
    return figure


def _certified_change(result: PerturbResult, row: AttackResult, limit: float) -> Figure:
    """An observed change above the limit fails it without any proof."""
    largest = _largest_certified(row)
    figure = _proved(result, row, "largest certified change", largest, False)
    figure = replace(figure, missing=f"No change is proved. {row.change_reason or ''}".strip())
    if row.output_change and row.output_change.max > limit and not result.randomness:
        seen = f"{row.name} moved an output by {number(row.output_change.max)}"
        return replace(figure, breach=f"{seen}, which is above the limit of {number(limit)}.")
    if row.untried_changes and largest is not None:
        late = progress.unfinished(f"before the proofs for {counted(row.untried_changes, 'set')}")
        return replace(figure, doubts=(*figure.doubts, replace(late, withholds="fail")))
    return figure


def _largest_certified(row: AttackResult) -> float | None:
    return row.certified_change.max if row.certified_change else None


def _ceiling(result: PerturbResult, row: AttackResult, key: str) -> Figure:
    """The most that any attack within the row's budget could reach."""
    if key == "max-flip-rate" and row.certified is not None and not (row.certified_elements and row.classes):
        return _proved(result, row, "share of the sets without a certificate", 1 - row.certified, False)
    if (
        key == "max-accuracy-drop"
        and row.certified_accuracy is not None
        and result.clean_accuracy is not None
    ):
        drop = round(result.clean_accuracy - row.certified_accuracy, 12)
        return _proved(result, row, "largest accuracy drop that the certificates allow", drop, True)
    proved = {
        "min-attacked-accuracy": ("certified accuracy", row.certified_accuracy, True),
        "max-output-change": ("certified change", _largest_certified(row), False),
        "max-error": ("certified error", row.certified_error, True),
        "min-auc": ("certified AUC", row.certified_auc, True),
    }
    return _proved(result, row, *proved[key]) if key in proved else Figure()


def _guesses(result: PerturbResult, row: AttackResult | None, labelled: bool) -> tuple[Doubt, ...]:
    bears = {"labels": labelled, "box": row is not None and row.attack not in _WITHOUT_BOX}
    return tuple(doubt for doubt in result.doubts if bears.get(doubt.subject, True))
