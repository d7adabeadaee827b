"""Runs the parts of an audit on one loaded model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from setaudit.commands.audit.plan import Step
from setaudit.commands.audit.result import Part
from setaudit.commands.bound.run import run_bound
from setaudit.commands.inspect.options import InspectOptions
from setaudit.commands.inspect.run import run_inspect
from setaudit.commands.perturb.run import run_perturb
from setaudit.commands.probe.options import DEFAULT_SAMPLE
from setaudit.commands.probe.run import run_probe
from setaudit.commands.session import ModelSource, Session
from setaudit.commands.sessions import Sessions
from setaudit.commands.shift.run import run_shift
from setaudit.commands.symmetry.run import run_symmetry
from setaudit.errors import InputError
from setaudit.options.build import build_options, declared_options
from setaudit.progress import task
from setaudit.report.results import DataInfo

_RUNNERS: dict[str, Callable[[Session, Step], Any]] = {
    "bound": lambda session, step: run_bound(session, step.data, step.options),
    "probe": lambda session, step: run_probe(session, step.data, step.options),
    "perturb": lambda session, step: run_perturb(session, step.data, step.options),
    "shift": lambda session, step: run_shift(session, step.data, step.targets, step.options),
    "symmetry": lambda session, step: run_symmetry(session, step.data, step.options),
}


@dataclass(frozen=True)
class Measured:
    session: Session
    results: dict[str, Any]
    """By command, for `inspect` and the parts that ran."""
    parts: tuple[Part, ...]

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
    results = {"inspect": run_inspect(session, build_options(InspectOptions, inspecting))}
    running = [step for step in steps if not step.skipped]
    for step in running:
        _read_inputs(sessions.suited_to(step.options), step)

    parts = {step.name: Part(name=step.name, status="skipped", reason=step.skipped) for step in steps}
    with task("Audit", len(running)) as advance:
        for step in running:
            try:
                results[step.name] = _RUNNERS[step.name](sessions.suited_to(step.options), step)
                parts[step.name] = Part(name=step.name, status="ran")
            except InputError as error:
                parts[step.name] = Part(name=step.name, status="error", reason=str(error))
            advance(1)
    return Measured(session, results, tuple(parts.values()))


def _read_inputs(session: Session, step: Step) -> None:
    """Meet a mistyped path, size or box before any long work. The session keeps what was read."""
    if step.name == "probe":
        session.domain(step.options, session.sets(step.data, step.options, DEFAULT_SAMPLE))
    elif step.name in ("perturb", "shift"):
        for data in (step.data, *step.targets):
            session.domain(step.options, session.sets(data, step.options))
