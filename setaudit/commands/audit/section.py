"""The report of an audit: the verdict and what matters first, each part's own section last."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from setaudit.commands.audit.baseline import by_set, written
from setaudit.commands.audit.result import AuditResult, Change, Comparison
from setaudit.commands.bound.result import Bound
from setaudit.commands.perturb.suites.section import overview
from setaudit.figures import MISSING, counted, lower, number, percent, upper
from setaudit.options.commands import PARTS
from setaudit.report import head
from setaudit.report.compose import doubts_of, section_of
from setaudit.report.document import (
    Block,
    Bullets,
    Callout,
    Cell,
    Column,
    Details,
    Facts,
    Marked,
    Table,
    Text,
)
from setaudit.report.head import STATUS_TONES, titled
from setaudit.report.results import Finding, Gate

_LEADING_FINDINGS = 4
_LISTED_PASSES = 4


def whole_report(result: AuditResult, full: bool) -> list[Block]:
    """Unless `full`, the report is the short one for a terminal, which also ends with the verdict."""
    verdict = Callout(result.verdict.upper(), result.summary, STATUS_TONES.get(result.verdict, "plain"))
    blocks = [
        verdict,
        *head.subject(result),
        *doubts_of(*result.part_results),
        *titled("Findings", _findings(result.findings, full)),
        *titled("Gates", _gates(result.gates, full)),
        *section(result),
    ]
    if not full:
        return [*blocks, verdict]
    titles = {"inspect": "Model structure and checks"} | {name: part.title for name, part in PARTS.items()}
    parts = [Details(titles[part.command], section_of(part), expanded=True) for part in result.part_results]
    return [*blocks, *parts, head.provenance(result)]


def _findings(findings: Sequence[Finding], full: bool) -> list[Block]:
    """Problems and warnings come first and may bear on a pass, so only notes are folded away."""
    shown = max(_LEADING_FINDINGS, sum(finding.severity != "note" for finding in findings))
    blocks, rest = head.findings(findings[:shown]), head.findings(findings[shown:])
    if not rest:
        return blocks
    title = counted(len(rest), "more note")
    return [*blocks, Details(title, rest) if full else Text(f"{title}: see --verbose or --html.", "muted")]


def _gates(gates: Sequence[Gate], full: bool) -> list[Block]:
    """Many passes share one line, and each of their conditions is stated once below it."""
    passed = [gate for gate in gates if gate.status == "pass"]
    if len(passed) <= _LISTED_PASSES:
        return head.gates(gates)
    blocks = head.gates([gate for gate in gates if gate.status != "pass"])
    blocks.append(Callout("PASS", f"{counted(len(passed), 'gate')}: {_flags(passed)}.", "good"))
    if conditions := dict.fromkeys(one for gate in passed for one in gate.conditions):
        under = {one: _flags([gate for gate in passed if one in gate.conditions]) for one in conditions}
        blocks.append(Bullets([f"{flags}: {condition}" for condition, flags in under.items()]))
    return [*blocks, Details("The gates that passed", head.gates(passed))] if full else blocks


def _flags(gates: Sequence[Gate]) -> str:
    return ", ".join(dict.fromkeys(gate.name.partition(":")[0] for gate in gates))


def section(result: AuditResult) -> list[Block]:
    """The main figures of every part, in a few short tables."""
    not_run = [(part.name, part.reason or "") for part in result.parts if part.status != "ran"]
    return [
        *titled("Against the baseline", _baseline(result.baseline) if result.baseline else []),
        *titled("Output change per unit of set distance", _sensitivity(result)),
        *titled("Under attack", _attacks(result)),
        *titled("Suites", overview(result.perturb.suites if result.perturb else ())),
        *titled("Under shift", _shifts(result)),
        *titled("Symmetries", _symmetries(result)),
        *titled("Not run", [Facts(not_run)] if not_run else []),
    ]


def _sensitivity(result: AuditResult) -> list[Block]:
    stated = result.bound.stated if result.bound else ()
    observed = {
        probe.metric: "infinite"
        if probe.zero_distance_conflicts
        else ">= " * (not probe.finished and bool(probe.max_ratio)) + number(probe.max_ratio)
        for probe in result.probes
    }
    rows: list[list[Cell]] = [
        [bound.metric, _sizes(bound), observed.get(bound.metric, MISSING), lower(bound.lower), _upper(bound)]
        for bound in stated
    ]
    bounded = {bound.metric for bound in stated}
    rows += [
        [metric, "", ratio, MISSING, MISSING] for metric, ratio in observed.items() if metric not in bounded
    ]
    columns = [
        Column("metric"),
        Column("set sizes"),
        Column("on your data", "observed"),
        Column("witness", "observed"),
        Column("bound", "proved"),
    ]
    assumptions = dict.fromkeys(
        one.rstrip(".") for bound in stated if bound.upper for one in bound.assumptions
    )
    caption = f"The bounds assume: {'; '.join(assumptions)}." if assumptions else ""
    return [_filled(Table(columns, rows, caption))] if rows else []


def _filled(table: Table) -> Table:
    """The table without the columns that hold no figure."""
    kept = [at for at in range(len(table.columns)) if any(row[at] not in ("", MISSING) for row in table.rows)]
    return Table(
        [table.columns[at] for at in kept], [[row[at] for at in kept] for row in table.rows], table.caption
    )


def _sizes(bound: Bound) -> str:
    return {"any": "any", "equal": f"exactly {bound.size}", "at_most": f"up to {bound.size}"}[bound.sizes]


def _upper(bound: Bound) -> Cell:
    if bound.status == "proved":
        return upper(bound.upper)
    return Marked("none exists", "bad") if bound.status == "not_lipschitz" else Marked("unknown", "warning")


def _attacks(result: AuditResult) -> list[Block]:
    """Each column takes a field of a row, and the clean figure from the field `clean_` of that name."""
    figures: dict[Column, tuple[str, Callable[[Any], str]]] = {
        Column("accuracy", "observed"): ("accuracy", percent),
        Column("certified", "proved"): ("certified_accuracy", percent),
        Column("flip rate", "observed"): ("flip_rate", percent),
        Column("mIoU", "observed"): ("miou", percent),
        Column("AUC", "observed"): ("auc", number),
        Column("RMS error", "observed"): ("error", number),
        Column("largest output change", "observed"): ("output_change", lambda one: number(one and one.max)),
    }
    if result.perturb and result.perturb.task in ("regression", "embedding"):
        figures[Column("at most", "proved")] = "certified_change", lambda one: upper(one and one.max)
    rows: list[list[Cell]] = [
        [
            attack.name if attack.status == "ran" else Marked(f"{attack.name} ({attack.status})", "warning"),
            *(write(getattr(attack, name)) for name, write in figures.values()),
        ]
        for attack in result.attacks
    ]
    for attack in [one for one in result.attacks if one.status == "ran"][:1]:
        clean = [(getattr(attack, f"clean_{name}", None), write) for name, write in figures.values()]
        if any(value is not None for value, _ in clean):
            rows.insert(0, ["none", *("" if value is None else write(value) for value, write in clean)])
    return [_filled(Table(["attack", *figures], rows))] if rows else []


def _shifts(result: AuditResult) -> list[Block]:
    rows = [
        [
            one.target,
            one.metric,
            ("" if one.exact else "about " if one.reached_sets else "<= ") + number(one.wasserstein),
            percent(one.accuracy_drop),
        ]
        for one in result.shifts
    ]
    columns = [
        Column("target"),
        Column("metric"),
        Column("distance", "observed"),
        Column("accuracy drop", "observed"),
    ]
    return [Table(columns, rows)] if rows else []


def _symmetries(result: AuditResult) -> list[Block]:
    if result.symmetry is None:
        return []
    words, found = {"holds": "invariant", "broken": "not invariant"}, result.symmetry.invariances
    return [
        Facts([(one.name, Marked(words.get(one.status, "unknown"), evidence="observed")) for one in found])
    ]


def _baseline(comparison: Comparison) -> list[Block]:
    changed = [change for change in comparison.changes if _growth(change) != "0"]
    summary = (
        f"{comparison.path}: {len(changed)} of {counted(len(comparison.changes), 'compared figure')} changed."
    )
    blocks: list[Block] = [Text(summary), *([Bullets(comparison.notes)] if comparison.notes else [])]
    for one in comparison.suites:
        blocks.append(
            Text(f"On {one.suite} the mCE is {number(one.mce, 3)}, where the approved model has 1.")
        )
    if changed:
        blocks.append(_changes(changed))
    if broken := [f"{one.figure}: {by_set(one)}" for one in comparison.changes if one.newly_broken]:
        blocks.append(Bullets(broken))
    if unchanged := [change for change in comparison.changes if change not in changed]:
        blocks.append(Details("Unchanged figures", [_changes(unchanged)]))
    return blocks


def _changes(changes: list[Change]) -> Table:
    rows: list[list[Cell]] = [
        [
            change.figure,
            written(change, change.before),
            written(change, change.after),
            _growth(change),
            Marked(change.status, STATUS_TONES[change.status]),
            Marked(change.evidence, "muted"),
        ]
        for change in changes
    ]
    return Table(["figure", "approved", "now", "change", "", ""], rows)


def _growth(change: Change) -> str:
    if change.after is None or math.isinf(change.after):
        return MISSING
    if math.isclose(change.after, change.before, rel_tol=1e-4):
        return "0"
    if change.kind == "rate":
        return f"{100 * (change.after - change.before):+.1f} pt"
    if change.kind == "size" and change.before:
        return f"{100 * (change.after / change.before - 1):+,.1f}%"
    return f"{change.after - change.before:+.4g}"
