"""Computes a stored `shift` again, taking only its distances on trust."""

from collections.abc import Iterator

from setaudit.commands.recheck import Recheck, differs, fields, outcome, unproved, unstated
from setaudit.commands.session import Session
from setaudit.commands.shift.options import ShiftOptions
from setaudit.commands.shift.result import ErrorBound, ShiftResult
from setaudit.commands.shift.run import measure_shift
from setaudit.commands.shift.scores import error_bound
from setaudit.data.collection import SetCollection
from setaudit.options.build import build_options
from setaudit.report.stored import Plain, result_of

_GROUP = "sets min_size max_size accuracy error non_finite"
_TERMS = "source_error shift_term known_terms vacuous target_error"
CHECKED = fields(
    source=_GROUP,
    targets=_GROUP,
    metrics="metric upper assumptions",
    shifts="metric target accuracy accuracy_drop",
    **{"shifts.error_bound": f"lipschitz {_TERMS}"},
)
_ERROR_SLACK = 1e-5
"""A mean error moves with the runtime's rounding."""


def recheck_shift(session: Session, report: Plain, *loaded: SetCollection) -> list[Recheck]:
    """Check the groups, accuracies and bounds of `report` against its source and targets."""
    stated = result_of(report)
    found = measure_shift(session, loaded, build_options(ShiftOptions, report["settings"]), stated)
    return [outcome("shift", _faults(stated, found), "The groups, accuracies and bounds are as stated.")]


def _faults(stated: ShiftResult, found: ShiftResult) -> Iterator[str]:
    for group, again in zip((stated.source, *stated.targets), (found.source, *found.targets), strict=True):
        if any(
            getattr(group, key) != getattr(again, key)
            for key in ("sets", "min_size", "max_size", "non_finite")
        ):
            yield f"The sets of {group.name} are not as stated."
        yield differs(f"The accuracy on {group.name}", group.accuracy, again.accuracy)
        yield differs(f"The error on {group.name}", group.error, again.error, _ERROR_SLACK)
    if found.doubts and not stated.doubts and stated.gates:
        yield f"{found.doubts[0].text} The report does not say so."
    for ground, proved in zip(stated.metrics, found.metrics, strict=True):
        yield unproved(f"The {ground.metric} bound", ground.upper, proved.upper)
        yield unstated(ground.assumptions, proved.assumptions if ground.upper is not None else ())
    rows = [(ground.metric, target) for ground in stated.metrics for target in stated.targets]
    for shift, same, (metric, target) in zip(stated.shifts, found.shifts, rows, strict=True):
        if (shift.metric, shift.metric, shift.target) != (metric, same.metric, target.name):
            yield "The rows are not those of the metrics and targets."
        is_exact = shift.lower == shift.wasserstein and not shift.reached_sets
        if shift.lower > shift.wasserstein or shift.exact != is_exact:
            yield f"The distance to {shift.target} contradicts its lower bound."
        yield differs(f"The accuracy on {shift.target}", shift.accuracy, same.accuracy)
        yield differs(f"The drop on {shift.target}", shift.accuracy_drop, same.accuracy_drop, 1e-12)
        if terms := shift.error_bound:
            yield unproved("The constant of the error bound", terms.lipschitz, _constant(same.error_bound))
            derived = error_bound(terms.lipschitz, shift.wasserstein, stated.source, target)
            for key in _TERMS.split():
                yield differs(f"The error bound's {key}", getattr(terms, key), getattr(derived, key))


def _constant(terms: ErrorBound | None) -> float | None:
    return None if terms is None else terms.lipschitz
