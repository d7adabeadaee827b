"""Compares an audit with an approved report, and gates on what got worse."""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from setaudit.commands.audit.options import AuditOptions
from setaudit.commands.audit.result import Change, Comparison, CorruptionRatio, Mismatch
from setaudit.commands.gates import Figure, Tracked, judge
from setaudit.commands.perturb.result import PerturbResult
from setaudit.doubts import Doubt
from setaudit.errors import InputError
from setaudit.figures import counted, number, percent
from setaudit.options.build import DeclaredOption, declared_options
from setaudit.options.commands import COMMANDS, PARTS, options_of
from setaudit.options.data import DataOptions
from setaudit.options.engine import EngineOptions
from setaudit.report.plain import plain
from setaudit.report.results import Gate, Result, worst_status
from setaudit.report.stored import StoredReport, parts_of, read_report, result_of, trusting_layout

_SLACK = 1e-9
"""Keeps a change of exactly the limit, such as 5 sets in 100, from failing by rounding."""
_IGNORED = {"save", "slopes", "allow", "device", "pairs", "time-limit", *declared_options(EngineOptions)}
_IGNORED |= {"metric", "attack", "eps", "count", "suite"}
"""Options that change no compared figure, or that are part of each figure's name."""
_IN_EFFECT = {"add-box": "box", "add-element": "added_element", "scale": "scale"}
"""Options that may be stated or taken from the data, with the result's field for the value that was used."""
FORMER_DEFAULTS: dict[str | None, dict[str, Any]] = {"0.1.0": {"perturb.steps": 30, "perturb.restarts": 3}}
"""By release, the defaults that have changed since."""
_NAMES = re.compile(r"(?<=at node ).*(?= keeps)|(?<=^input )[^\s,]+")
_HARMLESS = re.compile("^every feature lies in|only marks padding|is the number of elements")
"""Assumptions that repeat `--box`, or only say how a set is passed to the model."""
_LISTED_SETS = 10
_SEGMENT_STEP = 0.1
"""A segmented set breaks when this share of its elements goes wrong. Another set does with half its draws."""
_STRONGER = (
    "The searches have changed since setaudit {}, and may break more sets of the same model. "
    "To tell, audit the approved model again."
)
_APPROVE = "If that is intended, approve a new report."


def read_baseline(path: Path) -> StoredReport:
    """Read it before measuring anything, so that a wrong file is met at once."""
    report = read_report(path)
    with trusting_layout(path):
        if not [_tracked(result) for result in _approved(report).values()]:
            raise InputError(
                f"{path}: a report of `{report.content['command']}` has no figures to compare. "
                "Give the JSON report of an audit."
            )
    return report


def compare(baseline: StoredReport, results: Mapping[str, Result], options: AuditOptions) -> Comparison:
    """Each figure of the approved report against today's, for the parts that measured the same thing."""
    changes: list[Change] = []
    mismatches, notes = [], []
    with trusting_layout(baseline.path):
        for name, before in _approved(baseline).items():
            if name not in results:
                mismatches.append(Mismatch(part=name, reason="it ran then, and not now"))
                continue
            found = list(_differences(baseline, before, results[name]))
            notes += [text for matters, text in found if not matters]
            if reasons := [text for matters, text in found if matters]:
                mismatches.append(Mismatch(part=name, reason="; ".join(reasons)))
            else:
                changes += _changes(before, results[name])
        model_sha256 = baseline.content["model"]["sha256"]
    changes = [change for change, _ in weighed(changes, results, options)]
    return Comparison(
        path=str(baseline.path),
        model_sha256=model_sha256,
        changes=tuple(changes),
        suites=tuple(_corruption_ratios(changes, results.get("perturb"))),
        mismatches=tuple(mismatches),
        notes=tuple(dict.fromkeys(notes)),
    )


def _corruption_ratios(changes: Sequence[Change], result: Result | None) -> Iterator[CorruptionRatio]:
    """Only for a whole suite, on each of whose corruptions the approved model made some error."""
    ratios = {one.figure: one.after / one.before for one in changes if one.before and one.after is not None}
    for suite in (one for one in getattr(result, "suites", ()) if one.status == "ran"):
        if (names := {f"{suite.suite} {row.name} error" for row in suite.rows}) <= ratios.keys():
            yield CorruptionRatio(
                suite=suite.suite, mce=math.fsum(map(ratios.__getitem__, names)) / len(names)
            )


def weighed(
    changes: Sequence[Change], results: Mapping[str, Result], options: AuditOptions
) -> Iterator[tuple[Change, Gate]]:
    """Each approved figure with today's value and its verdict. One that is lacking now is undecided."""
    today = {name: _tracked(result) for name, result in results.items() if name in PARTS}
    for change in changes:
        now = today[change.part].get(change.figure) or Tracked(change.figure, Figure(), change.kind)
        after = None if now.figure.value is None else float(now.figure.value)
        worse_by = None if after is None else _worse_by(now, change.before, after)
        change = replace(change, kind=now.kind, after=after, worse_by=worse_by)
        limit = {"size": options.max_increase, "rate": options.max_rate_change}.get(change.kind, 0.0)
        said = f"{change.figure} was {written(change, change.before)} and is {written(change, after)}"
        allowed = {"size": f" (limit: +{percent(limit)})", "rate": f" (limit: {100 * limit:g} points)"}
        sets = f" {by_set(change)}" * bool(change.newly_broken)
        within = worse_by is not None and worse_by <= limit + _SLACK
        figure = replace(
            now.figure,
            value=worse_by,
            doubts=(*map(_with_same_labels, now.figure.doubts), *change.doubts),
            missing=f"{said}.",
            holds=f"{said}." if within else "",
            breach="" if within or after is None else f"{said}{allowed.get(change.kind, '')}.{sets}",
        )
        gate = judge(results[change.part], f"baseline:{change.part}", figure, limit)
        yield replace(change, status=gate.status), gate


def baseline_gates(
    comparison: Comparison, results: Mapping[str, Result], options: AuditOptions
) -> list[Gate]:
    """One gate for each part of the approved report. A part that was not compared is undecided."""
    judged, gates = [gate for _, gate in weighed(comparison.changes, results, options)], []
    for part in PARTS:
        name = f"baseline:{part}"
        if reasons := [one.reason for one in comparison.mismatches if one.part == part]:
            why = f"Not compared: {reasons[0]}. Use the same data and settings, or approve a new report."
            gates.append(judge(None, name, Figure(missing=why)))
        elif own := [gate for gate in judged if gate.name == name]:
            gates.append(_joined(own))
    return gates or [judge(None, "baseline", Figure(missing="The baseline has no figure to compare."))]


def by_set(change: Change) -> str:
    """The sets that changed, in a sentence."""
    broken, mended = change.newly_broken, change.newly_mended
    listed = ", ".join(map(str, broken[:_LISTED_SETS])) + ", ..." * (len(broken) > _LISTED_SETS)
    verdict = "Chance could explain that" if (change.chance or 0) > 0.01 else "That is beyond chance"
    return f"Newly broken: {counted(len(broken), 'set')} ({listed}); mended: {len(mended):,}. {verdict}."


def written(change: Change, value: float | None) -> str:
    """The figure before or after, in words that suit its kind."""
    if value is None:
        return "unknown"
    if change.kind == "property":
        return "yes" if value else "no"
    if math.isinf(value):
        return "unbounded"
    return percent(value) if change.kind == "rate" else number(value)


def _approved(report: StoredReport) -> dict[str, Result]:
    return {name: result_of(part) for name, part in parts_of(report.content).items() if name in PARTS}


def _tracked(result: Result) -> dict[str, Tracked]:
    return {one.name: one for one in COMMANDS[result.command].find("gates", "tracked")(result)}


def _changes(before: Result, after: Result) -> Iterator[Change]:
    """The approved figures, yet to be weighed. One that the approved report lacks cannot get worse."""
    today, same_model = (
        _tracked(after),
        before.model and after.model and before.model.sha256 == after.model.sha256,
    )
    then, now = _outcomes(before), _outcomes(after)
    for name, old in _tracked(before).items():
        if old.figure.value is not None and math.isfinite(old.figure.value):
            yield Change(
                part=before.command,
                figure=name,
                kind=old.kind,
                evidence=old.figure.evidence,
                before=float(old.figure.value),
                doubts=tuple(_narrowings(old, today[name], bool(same_model))) if name in today else (),
                **_paired(then.get(name, {}), now.get(name, {}), after),
            )


def _outcomes(result: Result) -> dict[str, Mapping[int, float]]:
    """By figure, how well each set does, from 0 to 1."""
    if not isinstance(result, PerturbResult):
        return {}
    clean = {one.set: float(one.prediction == one.label) for one in result.sets if one.label is not None}
    found: dict[str, Mapping[int, float]] = {"clean accuracy": clean}
    for row in result.attacks:
        found[f"{row.name} {'flip rate' if row.accuracy is None else 'accuracy'}"] = result.right_by_set(row)
        if row.certified_accuracy is not None and not row.untried_rate:
            found[f"{row.name} certified"] = dict.fromkeys(clean, 0.0) | dict.fromkeys(
                row.certified_sets, 1.0
            )
    return found


def _paired(then: Mapping[int, float], now: Mapping[int, float], result: Result) -> dict[str, Any]:
    """The sets that changed, and the one-sided sign test on them (McNemar's exact test)."""
    step = _SEGMENT_STEP if getattr(result, "task", "") == "segmentation" else 0.5
    gains = {one: now[one] - then[one] for one in then if one in now}
    broken, mended = (tuple(one for one in gains if sign * gains[one] >= step) for sign in (-1, 1))
    if not broken and not mended:
        return {}
    from scipy.special import bdtr

    chance = float(bdtr(len(mended), len(broken) + len(mended), 0.5))
    return {"newly_broken": broken, "newly_mended": mended, "chance": chance}


def _narrowings(old: Tracked, new: Tracked, same_model: bool) -> Iterator[Doubt]:
    """How today's figure claims less than the approved one. Nodes and inputs may have been renamed."""
    known = {_NAMES.sub("", one) for one in old.assumptions}
    for one in () if same_model else new.assumptions:
        if _NAMES.sub("", one) not in known and not _HARMLESS.search(one):
            text = f"Unlike the approved proof, it assumes that {one.rstrip('.')}."
            yield Doubt(subject="condition", text=text, remedy=_APPROVE, withholds="pass")
    if new.untested > old.untested:
        text = (
            f"It leaves out {counted(new.untested, 'set')}, and the approved one left out {old.untested:,}."
        )
        yield Doubt(subject="coverage", text=text, remedy=_APPROVE, withholds="pass")


def _with_same_labels(doubt: Doubt) -> Doubt:
    """The approved model was scored on these labels too, so their numbering cannot excuse a loss."""
    return replace(doubt, withholds="pass") if doubt.subject == "labels" else doubt


def _worse_by(figure: Tracked, before: float, after: float) -> float:
    growth = after - before if figure.higher_is_worse else before - after
    if figure.kind != "size" or growth == 0:
        return growth
    return growth / before if before else math.inf


def _joined(gates: Sequence[Gate]) -> Gate:
    """One gate for all the figures of a part: the worst, or a pass under all of their conditions."""
    status = worst_status(gate.status for gate in gates)
    if status == "pass":
        holds = f"No figure is worse by more than its limit ({len(gates):,} compared)."
        conditions = tuple(one for gate in gates for one in gate.conditions)
        return judge(None, gates[0].name, Figure(holds=holds, conditions=conditions))
    alike = [gate for gate in gates if gate.status == status]
    worst = max(alike, key=lambda gate: (gate.value or 0) / (gate.limit or _SLACK))
    others = f" Likewise {counted(len(alike) - 1, 'other figure')}." if alike[1:] else ""
    return replace(worst, detail=worst.detail + others)


def _differences(baseline: StoredReport, before: Result, after: Result) -> Iterator[tuple[bool, str]]:
    """Each way in which the data or settings differ, and whether that rules out a comparison."""
    old, new, part = before.settings, plain(after.settings), before.command
    figures = [one.figure for one in _tracked(before).values() if one.figure.value is not None]
    uses_data = any(one.figure.uses_data for result in (before, after) for one in _tracked(result).values())
    if uses_data:
        yield from _data_differences(before, after, any(figure.uses_labels for figure in figures))
    if baseline.is_older and any(row.searched for row in getattr(before, "attacks", ())):
        yield False, _STRONGER.format(baseline.release)
    former = FORMER_DEFAULTS.get(baseline.release, {})
    for key, option in options_of(part).items():
        if key in _IGNORED or option.spec.gate or (not uses_data and key in declared_options(DataOptions)):
            continue
        default = plain(option.default)
        was, now = old.get(key, default), new[key]
        if _meaning(option, was) == _meaning(option, now) or _same_in_effect(key, before, after):
            continue
        if key == "seed" and _same_sets(before, after):
            yield False, f"The seed was {was} and is {now}, so random draws differ. The sets are the same."
        elif (was, now) == (former.get(f"{part}.{key}", default), default):
            yield (
                False,
                f"The default of --{key} was {_shown(was)} in setaudit {baseline.release}, and has changed.",
            )
        else:
            yield True, f"{key} was {_shown(was)} and is {_shown(now)}"
    for key, name in (("dim", "the input width"), ("output_width", "the output width")):
        if (was := getattr(before.model, key)) != (now := getattr(after.model, key)):
            yield True, f"{name} was {was} and is {now}"


def _same_in_effect(key: str, before: Result, after: Result) -> bool:
    """A value that `init` wrote down differs from the data's own by a rounding step."""
    was, now = (np.array(getattr(one, _IN_EFFECT.get(key, ""), ())) for one in (before, after))
    return bool(was.size) and was.shape == now.shape and np.allclose(was, now, rtol=1e-6, atol=0)


def _same_sets(before: Result, after: Result) -> bool:
    """Whether the seed chose neither the sets nor their elements."""
    selections = [data.selection for result in (before, after) for data in result.data]
    return (
        bool(selections) and not after.settings.get("points") and not any("seed" in one for one in selections)
    )


def _data_differences(before: Result, after: Result, uses_labels: bool) -> Iterator[tuple[bool, str]]:
    if len(before.data) != len(after.data):
        yield True, f"the number of data files was {len(before.data)} and is {len(after.data)}"
    for old, new in zip(before.data, after.data, strict=False):
        name = new.path or "the data"
        if old.sha256 != new.sha256:
            yield True, f"{name} is not the data that was used then"
        elif old.sets != new.sets:
            yield True, f"{old.sets:,} sets were used then and {new.sets:,} now"
        elif uses_labels and old.labels_sha256 != new.labels_sha256:
            if old.labels_sha256 is None:
                yield (
                    False,
                    f"The approved report has no hash of the labels of {name}, so they were not compared.",
                )
            else:
                yield True, f"the labels of {name} are not those that were used then"


def _meaning(option: DeclaredOption, value: Any) -> Any:
    """A value without what differs between ways to write it: `-1,1` is `[-1, 1]`, and files move."""
    if isinstance(value, list) and option.repeatable:
        return [str(one) if isinstance(one, int) else one for one in value]
    if not isinstance(value, str):
        return value
    if option.may_name_file:
        return PurePath(value).name
    try:
        return [float(one) for one in value.split(",")] if "," in value else value
    except ValueError:
        return value


def _shown(value: Any) -> str:
    return "unset" if value in (None, []) else json.dumps(value)
