"""Compares an audit with an approved report, and gates on what got worse."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from setaudit.commands.audit.comparable import differences
from setaudit.commands.audit.options import AuditOptions
from setaudit.commands.audit.result import Change, Comparison, Mismatch
from setaudit.commands.audit.tracked import TRACKERS, Tracked, tracked_figures
from setaudit.errors import InputError
from setaudit.figures import counted, number, percent
from setaudit.report.plain import plain
from setaudit.report.results import Gate, Result, Status, worst_status
from setaudit.report.stored import Plain, StoredReport, parts_of, read_report, trusting_layout

_SLACK = 1e-9
"""Keeps a change of exactly the limit, such as 5 sets in 100, from failing by rounding."""


def read_baseline(path: Path) -> StoredReport:
    """Read it before measuring anything, so that a wrong file is met at once."""
    report = read_report(path)
    with trusting_layout(path):
        if not [tracked_figures(name, part) for name, part in _approved(report).items()]:
            raise InputError(
                f"{path}: a report of `{report.content['command']}` has no figures to compare. "
                "Give the JSON report of an audit."
            )
    return report


def compare(baseline: StoredReport, results: Mapping[str, Result], options: AuditOptions) -> Comparison:
    changes: list[Change] = []
    mismatches = []
    with trusting_layout(baseline.path):
        for name, before in _approved(baseline).items():
            if name not in results:
                mismatches.append(Mismatch(part=name, reason="it ran then, and not now"))
                continue
            after = plain(results[name])
            if found := differences(name, before, after):
                mismatches.append(Mismatch(part=name, reason="; ".join(found)))
            else:
                changes += _changes(name, before, after, options)
        model_sha256 = baseline.content["model"]["sha256"]
    return Comparison(
        path=str(baseline.path),
        model_sha256=model_sha256,
        changes=tuple(changes),
        mismatches=tuple(mismatches),
    )


def baseline_gates(comparison: Comparison, options: AuditOptions) -> list[Gate]:
    """One gate for each part of the approved report. A part that was not compared is undecided."""
    gates = []
    for part in TRACKERS:
        changes = [change for change in comparison.changes if change.part == part]
        reasons = [one.reason for one in comparison.mismatches if one.part == part]
        if reasons:
            detail = f"Not compared: {reasons[0]}. Use the same data and settings, or approve a new report."
            gates.append(Gate(name=f"baseline:{part}", status="unknown", detail=detail))
        elif changes:
            gates.append(_gate(f"baseline:{part}", changes, options))
    return gates or [Gate(name="baseline", status="unknown", detail="The baseline has no figure to compare.")]


def written(change: Change, value: float | None) -> str:
    """The figure before or after, in words that suit its kind."""
    if value is None:
        return "unknown"
    if change.kind == "property":
        return "yes" if value else "no"
    if math.isinf(value):
        return "unbounded"
    return percent(value) if change.kind == "rate" else number(value)


def _approved(report: StoredReport) -> dict[str, Plain]:
    return {name: part for name, part in parts_of(report.content).items() if name in TRACKERS}


def _changes(part: str, before: Plain, after: Plain, options: AuditOptions) -> list[Change]:
    """A figure that the approved report lacks cannot get worse. One that is lacking now is undecided."""
    now = tracked_figures(part, after)
    changes = []
    for name, old in tracked_figures(part, before).items():
        if old.value is None or math.isinf(old.value):
            continue
        value = now[name].value if name in now else None
        worse_by = None if value is None else _worse_by(old, old.value, value)
        changes.append(
            Change(
                part=part,
                figure=name,
                kind=old.kind,
                evidence=old.evidence,
                before=float(old.value),
                after=None if value is None else float(value),
                worse_by=worse_by,
                status=_status(worse_by, _limit(old.kind, options)),
            )
        )
    return changes


def _worse_by(figure: Tracked, before: float, after: float) -> float:
    growth = float(after - before if figure.higher_is_worse else before - after)
    if figure.kind != "size" or growth == 0:
        return growth
    return growth / before if before else math.inf


def _limit(kind: str, options: AuditOptions) -> float:
    return {"size": options.max_increase, "rate": options.max_rate_change}.get(kind, 0.0)


def _status(worse_by: float | None, limit: float) -> Status:
    if worse_by is None:
        return "unknown"
    return "pass" if worse_by <= limit + _SLACK else "fail"


def _gate(name: str, changes: Sequence[Change], options: AuditOptions) -> Gate:
    status = worst_status(change.status for change in changes)
    if status == "pass":
        detail = f"None of {counted(len(changes), 'figure')} is worse by more than its limit."
        return Gate(name=name, status=status, detail=detail)
    alike = [change for change in changes if change.status == status]
    worst = max(alike, key=lambda change: (change.worse_by or 0) / (_limit(change.kind, options) or _SLACK))
    limit = _limit(worst.kind, options)
    detail = f"{worst.figure} was {written(worst, worst.before)} and is {written(worst, worst.after)}"
    if status == "fail" and worst.kind in ("size", "rate"):
        detail += (
            f" (limit: +{percent(limit)})" if worst.kind == "size" else f" (limit: {100 * limit:g} points)"
        )
    detail += f"; likewise {counted(len(alike) - 1, 'other figure')}." if len(alike) > 1 else "."
    return Gate(name=name, status=status, limit=limit, value=worst.worse_by, detail=detail)
