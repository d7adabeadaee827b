"""The `init` command."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from setaudit.commands.audit.findings import ranked_findings
from setaudit.commands.audit.gates import checks_gate
from setaudit.commands.audit.measure import Measured, measure
from setaudit.commands.audit.plan import Step, plan, split_options
from setaudit.commands.init.draft import Draft
from setaudit.commands.init.limits import limits_for
from setaudit.commands.init.options import InitOptions
from setaudit.commands.init.result import InitResult, Limit
from setaudit.commands.session import ModelSource
from setaudit.errors import InputError
from setaudit.files import atomic_write, will_write
from setaudit.options.commands import options_of
from setaudit.report.results import Finding


def init(model: ModelSource, data: str | os.PathLike[str] | None = None, **options: Any) -> InitResult:
    """Measure `model` as `audit` does, and write a commented `setaudit.toml` that it passes today.

    Each gate is set `margin` (for rates, `rate_margin`) beyond the measured value. `path` names the file,
    which is never overwritten without `force=True`. The other options are those of `audit` without its
    gates, and are recorded in the file.
    """
    own, shared, tables = split_options("init", options)
    _check_destination(own)
    steps = plan(data, own, shared, {name: _without_gates(name, table) for name, table in tables.items()})
    _check_files(steps)
    with will_write({"path": own.path}):
        measured = measure(model, steps)
    limits = limits_for(measured.results, own)
    text = Draft(own, {"model": model, "data": data}, shared).text(steps, measured, limits)
    with atomic_write(own.path) as stream:
        stream.write(text.encode(errors="replace"))
    caveats = tuple(_caveats(measured, limits, data is not None))
    return InitResult(
        path=str(own.path),
        limits=limits,
        text=text,
        findings=ranked_findings([caveats, measured.results["inspect"].findings], measured.parts),
        **measured.header(own),
    )


def _check_destination(options: InitOptions) -> None:
    if options.path.name == "pyproject.toml":
        raise InputError(f"{options.path}: init writes a whole file, so not this one. Choose another --path.")
    if os.path.lexists(options.path) and not options.force:
        raise InputError(f"{options.path}: exists already. Add --force to overwrite it, or choose a --path.")


def _without_gates(part: str, table: Mapping[str, Any]) -> dict[str, Any]:
    gates = {key for key, option in options_of(part).items() if option.spec.gate}
    return {key: value for key, value in table.items() if key not in gates and key != "save"}


def _check_files(steps: Sequence[Step]) -> None:
    for step in steps:
        if not all(isinstance(one, str | os.PathLike | None) for one in (step.data, *step.targets)):
            raise InputError("A configuration names its data by path. Save the sets, and give init the file.")


def _caveats(measured: Measured, limits: Sequence[Limit], has_data: bool) -> Iterator[Finding]:
    checks = checks_gate([result.model for result in measured.results.values()])
    if checks.status != "pass":
        text = f"A gated audit of this model cannot pass. {checks.detail}"
        yield Finding(severity="problem", evidence="observed", text=text, advice="Mend the model first.")
    if not limits:
        yield Finding(
            severity="warning",
            evidence="observed",
            text="There was no figure to set a gate on, so the policy checks nothing.",
            advice="See `setaudit audit` for why." if has_data else "Run init again with DATA and --force.",
        )
    if "bound" in measured.results and not any(limit.table == "bound" for limit in limits):
        yield Finding(
            severity="note",
            evidence="observed",
            text="No bound was proved for these set sizes, so the policy has no max-bound.",
            advice="`setaudit bound` says why, and whether --size or --box would help.",
        )
