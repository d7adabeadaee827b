"""The blocks that every report shares: what was audited, the findings, the gates and the settings."""

import json
from collections.abc import Sequence

from setaudit.figures import counted
from setaudit.report.document import Block, Bullets, Callout, Cell, Details, Facts, Heading, Marked, Tone
from setaudit.report.plain import plain
from setaudit.report.results import DataInfo, Finding, Gate, ModelInfo, Result

STATUS_TONES: dict[str, Tone] = {"pass": "good", "fail": "bad", "unknown": "warning", "skipped": "muted"}
_SEVERITY_TONES: dict[str, Tone] = {"problem": "bad", "warning": "warning", "note": "muted"}


def subject(result: Result) -> list[Block]:
    """The model, its checks and the data, with whatever loading them had to say."""
    facts: list[tuple[str, Cell]] = []
    notes: list[str] = []
    if result.model:
        facts += _model_facts(result.model)
        notes += result.model.notes
    for data in result.data:
        facts.append(("Data", _data_line(data)))
        notes += data.notes
    blocks: list[Block] = [Facts(facts)] if facts else []
    return [*blocks, Bullets(list(dict.fromkeys(notes)))] if notes else blocks


def findings(found: Sequence[Finding]) -> list[Block]:
    return [
        Callout(one.severity, one.text, _SEVERITY_TONES[one.severity], one.evidence, one.advice)
        for one in found
    ]


def gates(judged: Sequence[Gate]) -> list[Block]:
    """Failed gates first, then undecided ones."""
    ordered = sorted(judged, key=lambda gate: ("fail", "unknown", "pass").index(gate.status))
    return [
        Callout(gate.status.upper(), f"{gate.name}: {gate.detail}", STATUS_TONES[gate.status])
        for gate in ordered
    ]


def titled(title: str, blocks: Sequence[Block]) -> list[Block]:
    """The blocks under a heading, or nothing if there are none."""
    return [Heading(title), *blocks] if blocks else []


def provenance(result: Result) -> Details:
    return Details("Versions, settings and hashes", [Facts(recorded(result))])


def recorded(result: Result) -> list[tuple[str, str]]:
    """What it takes to repeat the run."""
    facts = [("Versions", ", ".join(f"{name} {version}" for name, version in result.versions.items()))]
    for one in (result, *getattr(result, "part_results", ())):
        settings = {key: value for key, value in plain(one.settings).items() if value not in (None, [])}
        written = ", ".join(f"{key} = {json.dumps(value)}" for key, value in settings.items())
        facts.append((f"Settings of {one.command}", written or "none"))
    files: list[ModelInfo | DataInfo] = [result.model, *result.data] if result.model else [*result.data]
    return facts + list(
        dict.fromkeys(("SHA-256", f"{one.sha256} ({one.path or 'in memory'})") for one in files)
    )


def _model_facts(model: ModelInfo) -> list[tuple[str, Cell]]:
    size = f", sets of {model.size}" if model.size else ""
    shape = f"{counted(model.dim, 'feature')}{size}, output '{model.output}' of width {model.output_width}"
    pools = [f"{'masked ' * pool.masked}{pool.kind} of width {pool.width:,}" for pool in model.pools]
    shown = [
        pool if pools.count(pool) == 1 else f"{pool} (x{pools.count(pool)})" for pool in dict.fromkeys(pools)
    ]
    return [
        ("Model", f"{model.path} ({model.format}; {shape})"),
        ("Pools", ", ".join(shown) or "none found"),
        *_check_facts(model),
    ]


def _check_facts(model: ModelInfo) -> list[tuple[str, Cell]]:
    failed = [Marked(f"{one.name}: {one.detail}", "bad") for one in model.checks if one.status == "fail"]
    summary = [
        f"{word}: {', '.join(names)}"
        for status, word in (("pass", "passed"), ("skipped", "not run"))
        if (names := [check.name for check in model.checks if check.status == status])
    ]
    facts: list[tuple[str, Cell]] = [("Checks", "; ".join(summary))] if summary else []
    return facts + [("FAILED", one) for one in failed]


def _data_line(data: DataInfo) -> str:
    sizes = (
        f"{data.min_size:,}" if data.min_size == data.max_size else f"{data.min_size:,} to {data.max_size:,}"
    )
    return f"{data.path or 'in memory'} ({counted(data.sets, 'set')} of {sizes} elements; {data.selection})"
