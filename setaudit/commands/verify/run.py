"""The `verify` command."""

import importlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from setaudit.commands.bound.recheck import recheck_bound
from setaudit.commands.perturb.recheck import recheck_perturb
from setaudit.commands.probe.recheck import recheck_probe
from setaudit.commands.recheck import Recheck
from setaudit.commands.session import Session
from setaudit.commands.sessions import Sessions
from setaudit.commands.symmetry.recheck import recheck_symmetry
from setaudit.commands.verify.consistency import check_description, check_gates
from setaudit.commands.verify.files import DataFiles, check_model, find_model
from setaudit.commands.verify.options import VerifyOptions
from setaudit.commands.verify.result import VerifyResult
from setaudit.data.collection import SetCollection
from setaudit.errors import InputError, InternalError, MissingExtraError
from setaudit.options.build import build_options, declared_options
from setaudit.options.commands import options_class, options_of
from setaudit.options.engine import EngineOptions
from setaudit.report.results import Gate
from setaudit.report.stored import Plain, StoredReport, parts_of, read_report, trusting_layout

_RECHECKS: dict[str, Callable[[Session, Plain, Any], list[Recheck]]] = {
    "bound": recheck_bound,
    "probe": recheck_probe,
    "perturb": recheck_perturb,
    "symmetry": recheck_symmetry,
}
_NEEDS_A_NEW_RUN = {
    "probe": "the statistics of probe, and that no unlisted pair has a larger ratio",
    "perturb": "the attacks on sets that are not listed as counterexamples",
    "shift": "the figures of shift",
    "symmetry": "the fitted exponents, and that no unlisted motion or pair of shapes is worse",
    "distance": "the distances",
}
_NEVER_REPEATED = {"save", *declared_options(EngineOptions)}
"""A report may come from anyone, so it never makes `verify` write a file or contact a cluster."""


def verify(report: str | os.PathLike[str], **options: Any) -> VerifyResult:
    """Check a JSON report against the files that it names, without searching again.

    The hashes come first. If they match, each stated bound is recomputed from its certificate, and each
    witness and counterexample is replayed. Every claim is a gate of the result. `model` and `data` say
    where the files are if they have moved.
    """
    built = build_options(VerifyOptions, options)
    stored = read_report(Path(report))
    with trusting_layout(stored.path):
        command = stored.content["command"]
        if command in ("init", "verify"):
            raise InputError(f"{report}: a report of `{command}` makes no claims. Give that of an audit.")
        parts = parts_of(stored.content)
        checks = _checks(stored, parts, built)
        return VerifyResult(
            report=str(report),
            report_command=command,
            report_version=stored.content["versions"].get("setaudit"),
            not_rechecked=tuple(text for name, text in _NEEDS_A_NEW_RUN.items() if name in parts),
            gates=tuple(Gate(name=one.name, status=one.status, detail=one.detail) for one in checks),
            **Session().header(built),
        )


def _checks(stored: StoredReport, parts: dict[str, Plain], options: VerifyOptions) -> list[Recheck]:
    model, hashes = None, []
    if stored.content["command"] != "distance":
        model = find_model(stored, options)
        hashes = [check_model(model, [one["model"]["sha256"] for one in (stored.content, *parts.values())])]
        if hashes[0].status != "pass":
            return hashes
    sessions, files = Sessions(model), DataFiles(stored, options)
    claims = []
    for name, part in sorted(parts.items(), key=lambda item: item[0] == "inspect"):
        part = {**part, "settings": _settings(name, part["settings"], stored)}
        used: Any = build_options(options_class(name), part["settings"])
        session = sessions.suited_to(used) if model else Session()
        loaded = [files.load(data, session, used, _default_sample(name)) for data in part["data"]]
        if model:
            claims.append(check_description(session, part["model"]))
        if name in _RECHECKS and all(sets is not None for sets in loaded):
            claims += _rechecks(name, session, part, loaded[0] if loaded else None)
    return [*hashes, *files.checks.values(), *dict.fromkeys(claims), check_gates(stored.content, parts)]


def _settings(command: str, stated: Plain, stored: StoredReport) -> Plain:
    """The stated settings that this release knows, with the files among them found again."""
    settings = {}
    for key, option in options_of(command).items():
        if key in stated and key not in _NEVER_REPEATED:
            value = stated[key]
            place = stored.locate(value) if isinstance(value, str) and option.may_name_file else None
            settings[key] = str(place) if place and os.path.exists(place) else value
    return settings


def _default_sample(command: str) -> int | None:
    return getattr(importlib.import_module(f"setaudit.commands.{command}.options"), "DEFAULT_SAMPLE", None)


def _rechecks(command: str, session: Session, report: Plain, sets: SetCollection | None) -> list[Recheck]:
    """The command's own rechecks. A claim that makes them stop does not hold."""
    try:
        return _RECHECKS[command](session, report, sets)
    except MissingExtraError as error:
        return [Recheck(command, "unknown", str(error))]
    except (InputError, InternalError) as error:
        return [Recheck(command, "fail", str(error))]
