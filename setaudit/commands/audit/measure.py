"""Runs the parts of an audit on one loaded model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from setaudit.commands.audit.plan import Step, needs_data, takes_targets
from setaudit.commands.audit.result import PartStatus
from setaudit.commands.inspect.options import InspectOptions
from setaudit.commands.inspect.run import run_inspect
from setaudit.commands.session import ModelSource, Session, Sessions
from setaudit.errors import InputError
from setaudit.options.build import build_options, declared_options
from setaudit.options.commands import COMMANDS, PARTS
from setaudit.options.common import DomainOptions
from setaudit.progress import task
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


def measure(model: ModelSource, steps: Sequence[Step]) -> Measured:
    """A model or data file that cannot be read is an error. Any later refusal stops only its own part."""
    sessions, first = Sessions(model), steps[0]
    session = sessions.suited_to(first.options)
    inspecting = {key: one for key, one in first.given.items() if key in declared_options(InspectOptions)}
    for step in (one for one in steps if not one.skipped):
        _read_inputs(sessions.suited_to(step.options), step)
    steps = [_fitted_to_output(step, sessions) for step in steps]
    running = [step for step in steps if not step.skipped]
    results = {}

    parts = {
        step.name: PartStatus(name=step.name, status="skipped", reason=step.skipped, limits=step.gate_keys)
        for step in steps
    }
    with task("Audit", len(running)) as advance:
        for step in running:
            run = COMMANDS[step.name].find("run", f"run_{step.name}")
            data = (step.data, step.targets) if takes_targets(step.name) else (step.data,)
            try:
                results[step.name] = run(sessions.suited_to(step.options), *data, step.options)
                parts[step.name] = replace(parts[step.name], status="ran")
            except InputError as error:
                parts[step.name] = replace(parts[step.name], status="error", reason=str(error))
            advance(1)
    inspected = run_inspect(session, build_options(InspectOptions, inspecting))  # last, for every check
    return Measured(session, {"inspect": inspected, **results}, tuple(parts.values()))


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
