"""The `verify` command."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from setaudit import progress
from setaudit.commands.audit.recheck import audit_faults
from setaudit.commands.describe import describe_data, describe_model
from setaudit.commands.recheck import Recheck, outcome
from setaudit.commands.session import Session, Sessions
from setaudit.commands.verify.claims import (
    as_found,
    gate_faults,
    met_in_search,
    model_faults,
    stray_faults,
    unchecked_fields,
)
from setaudit.commands.verify.files import DataFiles, check_model, find_model
from setaudit.commands.verify.options import VerifyOptions
from setaudit.commands.verify.result import VerifyResult
from setaudit.data.collection import SetCollection
from setaudit.errors import InputError, InternalError, MissingExtraError
from setaudit.options.build import build_options, declared_options
from setaudit.options.commands import COMMANDS
from setaudit.options.common import timed
from setaudit.options.engine import EngineOptions
from setaudit.report.results import Gate
from setaudit.report.stored import Plain, StoredReport, parts_of, read_report, result_of, trusting_layout

_NEVER_REPEATED = {"save", "device", *declared_options(EngineOptions)}
"""A report may come from anyone, so it never makes `verify` write a file or contact a cluster."""


@timed
def verify(report: str | os.PathLike[str], **options: Any) -> VerifyResult:
    """Check a JSON report against the files that it names, without searching again.

    The hashes come first. If they match, each stated bound is proved again, each witness and counterexample
    is replayed, and each gate is derived from the figures. Every claim is a gate of the result, and
    `unchecked` lists the fields that are left. `model` and `data` say where the files are if they have moved.
    """
    built = build_options(VerifyOptions, options)
    stored = read_report(Path(report))
    with trusting_layout(stored.path):
        command = stored.content["command"]
        if not COMMANDS[command].makes_claims:
            raise InputError(f"{report}: a report of `{command}` makes no claims. Give that of an audit.")
        parts = parts_of(stored.content)
        checks = _checks(stored, parts, built)
        left = [COMMANDS[name].needs_a_new_run for name in parts]
        left.append("the baseline's own figures" if stored.content.get("baseline") else "")
        return VerifyResult(
            report=str(report),
            report_command=command,
            report_version=stored.release,
            not_rechecked=tuple(filter(None, left)),
            unchecked=unchecked_fields(stored.content),
            gates=tuple(Gate(name=one.name, status=one.status, detail=one.detail) for one in checks),
            **Session().header(built),
        )


def _checks(stored: StoredReport, parts: dict[str, Plain], options: VerifyOptions) -> list[Recheck]:
    report, older = stored.content, stored.is_older
    model, hashes = None, []
    if any(argument.key == "model" for argument in COMMANDS[report["command"]].arguments):
        model = find_model(stored, options)
        hashes = [check_model(model, [one["model"]["sha256"] for one in (report, *parts.values())])]
        if hashes[0].status != "pass":
            return hashes
    sessions, files = Sessions(model), DataFiles(stored, options)
    opened = []  # As in an audit, all data is read first, because the model's checks use it.
    for name, part in sorted(parts.items(), key=lambda item: item[0] == "inspect"):
        part = {**part, "settings": _settings(name, part["settings"], stored)}
        used: Any = build_options(COMMANDS[name].options, part["settings"])
        session = sessions.suited_to(used) if model else Session()
        read = [files.load(data, session, used, COMMANDS[name].default_sample) for data in part["data"]]
        opened.append((name, part, used, session, [sets for sets in read if sets is not None]))

    claims: list[Recheck] = []
    faults: list[tuple[bool, str]] = []
    descriptions: list[str] = []
    results = {}
    for name, part, used, session, loaded in opened:
        stated = result_of(part)
        for check in met_in_search(stated.model) if model else ():
            with suppress(InputError):  # the sets alone do not show it for a model of tokens
                session.confront(SetCollection.from_sets(check.sets))
        if len(loaded) == len(stated.data):
            claims += _rechecks(name, session, part, loaded)
        found = describe_model(session.model) if model else None
        if found and len(loaded) == len(stated.data):
            descriptions += model_faults(stated.model, found, older)
        results[name] = as_found(stated, found, [describe_data(sets) for sets in loaded])
        faults += _gate_faults(results[name], used, older)
    faults += [(True, fault) for fault in stray_faults(report)]
    if report["command"] == "audit":
        audit, own = result_of(report), _settings("audit", report["settings"], stored)
        limits: Any = build_options(COMMANDS["audit"].options, own)
        descriptions += model_faults(audit.model, describe_model(opened[-1][3].model), older)
        faults += [(True, fault) for fault in audit_faults(report, audit, limits, older)]
        faults += _gate_faults(replace(audit, **results), limits, older)
    described = (
        [outcome("model", descriptions, "Its inputs, pools and checks are as stated.")] if model else []
    )
    return [*hashes, *files.checks.values(), *described, *claims, _gates_check(faults)]


def _settings(command: str, stated: Plain, stored: StoredReport) -> Plain:
    """The stated settings that this release knows, with the files among them found again."""
    settings = {}
    for key, option in declared_options(COMMANDS[command].options).items():
        if key in stated and key not in _NEVER_REPEATED:
            value = stated[key]
            place = stored.locate(value) if isinstance(value, str) and option.may_name_file else None
            settings[key] = str(place) if place and os.path.exists(place) else value
    return settings


def _rechecks(command: str, session: Session, report: Plain, loaded: list[SetCollection]) -> list[Recheck]:
    """The command's own rechecks. A claim that makes them stop does not hold."""
    recheck = COMMANDS[command].find("recheck", f"recheck_{command}")
    checks = [Recheck(command, "unknown", str(progress.unfinished(f"before all claims of {command}")))]
    try:
        with progress.abandoned_if_late():
            checks = recheck(session, report, *loaded) if recheck else []
    except MissingExtraError as error:
        return [Recheck(command, "unknown", str(error))]
    except (InputError, InternalError) as error:
        return [Recheck(command, "fail", str(error))]
    if report["model"] and any(
        (one.name, one.status) == ("repeatable", "fail") for one in session.model.checks
    ):
        why = "But the model is random, so no run can be repeated."
        return [
            Recheck(one.name, "unknown", f"{one.detail} {why}") if one.status == "fail" else one
            for one in checks
        ]
    return checks


def _gate_faults(result: Any, options: Any, older: bool) -> Iterator[tuple[bool, str]]:
    try:
        yield from gate_faults(result, options, older)
    except LookupError:
        yield True, "A gate is about a figure that the report does not hold."


def _gates_check(faults: list[tuple[bool, str]]) -> Recheck:
    if faults and not any(mismatch for mismatch, _ in faults):
        return Recheck("gates", "unknown", faults[0][1])
    return outcome("gates", (text for mismatch, text in faults if mismatch), "Each follows from the figures.")
