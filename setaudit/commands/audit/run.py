"""The `audit` command."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from setaudit.commands.audit.baseline import compare, read_baseline
from setaudit.commands.audit.findings import findings_of, ranked_findings, unused_limits
from setaudit.commands.audit.gates import gates_of, verdict_of
from setaudit.commands.audit.measure import measure, prepared
from setaudit.commands.audit.plan import plan, split_options
from setaudit.commands.audit.result import AuditResult
from setaudit.commands.session import DataSource, ModelSource, Sessions
from setaudit.options.commands import PARTS
from setaudit.options.config import Config, read_config
from setaudit.options.merge import merged_arguments, merged_options
from setaudit.progress import command_limit
from setaudit.report.stored import parts_of


def audit(
    model: ModelSource | None = None,
    data: DataSource = None,
    *,
    config: str | os.PathLike[str] | None = None,
    **options: Any,
) -> AuditResult:
    """Run the model's checks, `bound`, `probe`, `perturb` and, where asked for, `shift` and `symmetry`.

    An option goes to every part that takes it, such as `size=100` or `max_flip_rate=0.1`. A dictionary named
    after a part holds options for it alone: `probe={"sample": 50}`, `shift={"target": "new.npz"}`,
    `symmetry={}`. `baseline` names an approved JSON report to compare with. `config` names a
    `setaudit.toml` that supplies whatever is not given here; without it, no configuration is read.
    """
    configured = Config() if config is None else read_config(Path(config))
    given = merged_options("audit", configured, (model, data), options)
    path, data = merged_arguments("audit", configured, (model, data))
    own, shared, tables = split_options("audit", given)
    steps = plan(data, own, shared, tables)
    baseline = read_baseline(own.baseline) if own.baseline else None

    gated = {step.name for step in steps if step.gate_keys} | set(
        parts_of(baseline.content) if baseline else ()
    )
    gated |= set() if own.min_accuracy is None else {"perturb"}
    with command_limit(own.time_limit):
        sessions = Sessions(path)
        measured = measure(sessions, prepared(sessions, steps), gated)
    results = measured.results
    result = AuditResult(
        verdict="ungated",
        summary="",
        findings=ranked_findings([tuple(unused_limits(own)), *findings_of(results)], measured.parts),
        parts=measured.parts,
        baseline=compare(baseline, results, own) if baseline else None,
        holder_exponent=getattr(results.get("symmetry"), "holder_exponent", None),
        **{part.key: getattr(results[name], part.key) for name, part in PARTS.items() if name in results},
        **results,
        **measured.header(own),
    )
    result = replace(result, gates=gates_of(result, own))
    verdict, summary = verdict_of(result)
    return replace(result, verdict=verdict, summary=summary)
