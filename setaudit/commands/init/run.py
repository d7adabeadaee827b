"""The `init` command."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from setaudit import progress
from setaudit.commands.audit.findings import findings_of, ranked_findings
from setaudit.commands.audit.measure import Measured, measure, prepared
from setaudit.commands.audit.plan import Step, plan, split_options
from setaudit.commands.init.draft import Draft
from setaudit.commands.init.findings import caveats, skipped_attacks, ungated_attacks
from setaudit.commands.init.limits import policy_for
from setaudit.commands.init.margins import TAIL
from setaudit.commands.init.options import InitOptions
from setaudit.commands.init.pilot import lasting_box, settled, with_options
from setaudit.commands.init.result import InitResult
from setaudit.commands.session import ModelSource, Sessions
from setaudit.errors import InputError
from setaudit.files import atomic_write, will_write
from setaudit.options.commands import COMMANDS, options_of

_PILOT_SHARE = 0.25
"""Of a time limit, for finding the budgets."""


def init(model: ModelSource, data: str | os.PathLike[str] | None = None, **options: Any) -> InitResult:
    """Measure `model` as `audit` does, and write a commented `setaudit.toml` that it passes today.

    The policy attacks with `pgd` and `add-worst` too, at budgets that leave room for a gate. Each limit lies
    as far from today's value as a fresh sample could take it, unless `margin` or `rate_margin` says how far.
    `path` names the file, which is never overwritten without `force=True`. The other options are those of
    `audit` without its gates, and are recorded in the file.
    """
    own, shared, tables = split_options("init", options)
    _check_destination(own)
    steps = plan(data, own, shared, {name: _without_gates(name, table) for name, table in tables.items()})
    _check_files(steps)
    with will_write({"path": own.path}), progress.command_limit(own.time_limit):
        sessions, refused = Sessions(model), dict[str, str]()
        steps = _with_lasting_box(sessions, prepared(sessions, steps), shared)
        for at, step in enumerate(steps):
            if step.name == "probe" and not step.options.top:  # the largest ratios show the tail
                steps[at] = replace(step, options=replace(step.options, top=TAIL))
            elif step.name == "perturb" and not step.skipped:
                with progress.time_share(_PILOT_SHARE):
                    steps[at], refused = settled(sessions.suited_to(step.options), step)
        measured = measure(sessions, steps, ())
    policy, perturb = policy_for(measured.results, own, _reach(measured)), measured.results.get("perturb")
    skipped = refused | skipped_attacks(perturb)
    text = Draft(own, {"model": model, "data": data}, shared).text(steps, measured, policy, skipped)
    with atomic_write(own.path) as stream:
        stream.write(text.encode(errors="replace"))
    found = [[one for one in part if one.severity != "note"] for part in findings_of(measured.results)]
    return InitResult(
        path=str(own.path),
        limits=policy.limits,
        detects=policy.bluntest.detects if policy.bluntest else None,
        sets_to_halve=policy.sets_to_halve,
        ungated=tuple(row.name for row in ungated_attacks(perturb, policy)),
        skipped_attacks=tuple(skipped),
        text=text,
        findings=ranked_findings([[*caveats(measured, policy, skipped, own)], *found], measured.parts),
        **measured.header(own),
    )


def _with_lasting_box(sessions: Sessions, steps: list[Step], shared: dict[str, Any]) -> list[Step]:
    """`--box data` would move with each sample, so the policy states the box, in `shared` too."""
    boxes: dict[Any, Any] = {}
    for at, step in enumerate(steps):
        if step.given.get("box") == "data" and step.data is not None and not step.targets:
            session, sample = sessions.suited_to(step.options), COMMANDS["perturb"].default_sample
            box = boxes.setdefault(step.data, lasting_box(session.sets(step.data, step.options, sample)))
            steps[at] = with_options(step, {"box": box})
    if shared.get("box") == "data" and boxes:
        shared["box"] = next(iter(boxes.values()))
    return steps


def _reach(measured: Measured) -> float | None:
    """How far apart two outputs can lie, if they are probabilities."""
    model = measured.session.model
    return {"softmax": math.sqrt(2), "sigmoid": math.sqrt(model.output_width)}.get(
        model.structure.squashing or ""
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
