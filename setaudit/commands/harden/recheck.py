"""Checks a stored `harden` again: each guard is built anew, and each of its certificates proved again."""

import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

from setaudit.commands.harden.measure import Candidates, best
from setaudit.commands.harden.options import HardenOptions
from setaudit.commands.harden.result import GuardResult, HardenResult
from setaudit.commands.perturb.guards import ASSUMPTIONS
from setaudit.commands.perturb.propagation import LENIENCY
from setaudit.commands.recheck import Recheck, differs, fields, outcome, unstated
from setaudit.commands.session import Session
from setaudit.data.collection import SetCollection
from setaudit.figures import counted
from setaudit.model.guards.runner import GuardRunner
from setaudit.options.build import build_options
from setaudit.report.stored import result_of

CHECKED = fields(
    top="clean_accuracy method optimistic assumptions saved.sha256 doubts.subject doubts.withholds",
    guards="guard count groups clean_accuracy certified_accuracy agreement certified_rate certified_sets "
    "finished_sets chosen",
)


def recheck_harden(session: Session, report: Mapping[str, Any], sets: SetCollection) -> list[Recheck]:
    """Check `report` against `sets`, the sets that its settings select."""
    stated: HardenResult = result_of(dict(report))
    candidates = Candidates(session, sets, build_options(HardenOptions, report["settings"]))
    guards = [(one.guard.kind, one.guard.count, one.guard.groups) for one in candidates.runners]
    if [(one.guard, one.count, one.groups) for one in stated.guards] != guards:
        return [Recheck("harden", "fail", "The guards are not those of the settings.")]
    checks = [outcome("harden", _of_run(stated, candidates), "The choice follows from the figures.")]
    for row, runner in zip(stated.guards, candidates.runners, strict=True):
        name = f"harden:{row.guard}" + f":{row.groups}" * bool(row.groups)
        done = f"{counted(len(row.certified_sets), 'certificate')} proved again."
        checks.append(outcome(name, _of_guard(row, runner, candidates), done))
        if row.chosen and stated.saved:
            if hashlib.sha256(runner.guard.written().SerializeToString()).hexdigest() == stated.saved.sha256:
                checks.append(
                    Recheck("harden:saved", "pass", "The stated SHA-256 is that of the chosen guard.")
                )
            else:
                text = "The guard has another SHA-256 when it is written here. Certify the file with perturb."
                checks.append(Recheck("harden:saved", "unknown", text))
    return checks


def _of_run(stated: HardenResult, candidates: Candidates) -> Iterator[str]:
    setting, rows = candidates.setting, stated.guards
    yield differs("The model's accuracy", stated.clean_accuracy, setting.clean_accuracy)
    yield unstated(stated.assumptions, ASSUMPTIONS)
    if [one.chosen for one in rows] != [at == best(rows) for at in range(len(rows))]:
        yield "The chosen guard is not the one that certifies most."
    if (stated.method == "pools", stated.optimistic) != (candidates.pooled, len(rows) > 1):
        yield "The method, or whether the figure is optimistic, is not as stated."
    if len({(*((one.subject, one.withholds) for one in side.doubts),) for side in (stated, setting)}) > 1:
        yield "The doubts about the output and the labels are not those that the files raise."


def _of_guard(row: GuardResult, runner: GuardRunner, candidates: Candidates) -> Iterator[str]:
    order = candidates.setting.order.tolist()
    found = candidates.measure(runner, order[: max(row.finished_sets, 0)], LENIENCY)
    if unproved := set(row.certified_sets) - set(found.certified_sets):
        yield f"Set {min(unproved)} is listed as certified, and cannot be."
    if len(set(row.certified_sets)) < len(row.certified_sets):
        yield "A set is listed twice."
    share = len(row.certified_sets) / len(order)
    for key in ("certified_accuracy", "certified_rate"):
        yield differs(f"`{key}`", getattr(row, key), None if getattr(found, key) is None else share)
    for key in ("finished_sets", "clean_accuracy", "agreement"):
        yield differs(f"`{key}`", getattr(row, key), getattr(found, key))
