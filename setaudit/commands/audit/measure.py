"""Runs the parts of an audit on one loaded model."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

from setaudit import progress
from setaudit.commands.audit.plan import Step, needs_data, takes_targets
from setaudit.commands.audit.result import LATE, PartStatus
from setaudit.commands.inspect.options import InspectOptions
from setaudit.commands.inspect.run import run_inspect
from setaudit.commands.perturb.plan import turns
from setaudit.commands.session import Session, Sessions
from setaudit.errors import InputError
from setaudit.options.build import build_options, declared_options
from setaudit.options.commands import COMMANDS, PARTS
from setaudit.options.common import DomainOptions
from setaudit.report.results import DataInfo


@dataclass(frozen=True)
class Measured:
    session: Session
    results: dict[str, Any]
    """By command, for `inspect` and the parts that ran."""
    parts: tuple[PartStatus, ...]

    def header(self, options: Any) -> dict[str, Any]:
        """The shared `Result` fields. Of each data file they describe the largest selection used."""
        largest: dict[str, DataInfo] = {}
        for data in (data for result in self.results.values() for data in result.data):
            if data.sha256 not in largest or data.sets > largest[data.sha256].sets:
                largest[data.sha256] = data
        return {**self.session.header(options), "data": tuple(largest.values())}


def prepared(sessions: Sessions, steps: Sequence[Step]) -> list[Step]:
    """The steps that suit the model. A model or data file that cannot be read is an error."""
    sessions.suited_to(steps[0].options)
    for step in (one for one in steps if not one.skipped):
        _read_inputs(sessions.suited_to(step.options), step)
    return [_fitted_to_output(step, sessions) for step in steps]


def measure(sessions: Sessions, steps: Sequence[Step], gated: Collection[str]) -> Measured:
    """Run `prepared` steps. A refusal stops only its own part. Under a time limit the `gated` go first."""
    running, results = [step for step in steps if not step.skipped], {}
    parts = {
        step.name: PartStatus(name=step.name, status="skipped", reason=step.skipped, limits=step.gate_keys)
        for step in steps
    }
    with progress.task("Audit", len(running)) as advance:
        for step, share in turns(running, lambda step: step.name in gated):
            run = COMMANDS[step.name].find("run", f"run_{step.name}")
            data = (step.data, step.targets) if takes_targets(step.name) else (step.data,)
            if not progress.time_left():
                parts[step.name] = replace(parts[step.name], reason=LATE)
                continue
            try:
                with progress.time_share(share), progress.time_limit(step.options.time_limit):
                    results[step.name] = run(sessions.suited_to(step.options), *data, step.options)
                parts[step.name] = replace(parts[step.name], status="ran")
            except InputError as error:
                parts[step.name] = replace(parts[step.name], status="error", reason=str(error))
            advance(1)
    session = sessions.suited_to(steps[0].options)
    inspecting = {key: one for key, one in steps[0].given.items() if key in declared_options(InspectOptions)}
    inspected = run_inspect(session, build_options(InspectOptions, inspecting))  # last, for every check
    ran = {name: results[name] for name in parts if name in results}
    return Measured(session, {"inspect": inspected, **ran}, tuple(parts.values()))


def _fitted_to_output(step: Step, sessions: Sessions) -> Step:
    if step.skipped or PARTS[step.name].per_element or sessions.suited_to(step.options).model.per == "set":
        return step
    return replace(step, skipped="It needs one output for each set. Name one with --output.")


def _read_inputs(session: Session, step: Step) -> None:
    """Meet a mistyped path, size or box before any long work, and let the model's checks see every set."""
    for data in () if step.data is None else (step.data, *step.targets):
        sets = session.sets(data, step.options, COMMANDS[step.name].default_sample)
        if needs_data(step.name) and isinstance(step.options, DomainOptions):
            session.domain(step.options, sets)
