"""Hands each of an audit's options to the parts that take it, and decides which parts run."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from setaudit.commands.audit.options import PartOptions
from setaudit.commands.session import DataSource
from setaudit.errors import InputError
from setaudit.options.build import DeclaredOption, build_options, coerce, declared_options, suggestion
from setaudit.options.commands import COMMANDS, PARTS, ReportOptions, options_of, parts_taking
from setaudit.options.merge import layered

_NOT_OPTIONS = ("model", "data", "target", *declared_options(ReportOptions))
"""Keys of a command's table that the command line reads, and its function does not."""
_DEFAULTS = {"probe": {"pairs": "auto"}}
"""Where a part of an audit differs from its command."""


@dataclass(frozen=True)
class Step:
    """One part of an audit, ready to run."""

    name: str
    options: Any
    given: Mapping[str, Any]
    """The options that were set, as opposed to defaults. A part that nobody asked for has none."""
    data: DataSource
    targets: tuple[DataSource, ...]
    skipped: str | None
    """Why it does not run."""

    @property
    def gate_keys(self) -> tuple[str, ...]:
        """The gates that were set for this part."""
        declared = options_of(self.name)
        return tuple(key for key in self.given if declared[key].spec.gate)


def split_options(command: str, given: Mapping[str, Any]) -> tuple[Any, dict[str, Any], dict[str, Any]]:
    """The command's own options, those that its parts share, and each part's table."""
    known, own_keys = options_of(command), declared_options(COMMANDS[command].options)
    own, shared, tables = {}, {}, {}
    for key, value in layered(given).items():
        if key in PARTS and isinstance(value, Mapping):
            tables[key] = layered(value)
        elif key in own_keys:
            own[key] = value
        elif key in known:
            shared[key] = coerce(known[key], value)
        else:
            raise InputError(f"Unknown option '{key}'. {suggestion(key, [*known, *PARTS])}")
    return build_options(COMMANDS[command].options, own), shared, tables


def plan(
    data: DataSource,
    choice: PartOptions,
    shared: Mapping[str, Any],
    tables: Mapping[str, Mapping[str, Any]],
) -> list[Step]:
    """A step for every part. A part's own table wins over the shared options."""
    steps = []
    for name in PARTS:
        table = {key: one for key, one in tables.get(name, {}).items() if key not in _NOT_OPTIONS}
        given = layered(_taken_by(name, shared), table)
        unstated = layered(_DEFAULTS.get(name, {}), _taken_by(name, {"time-limit": choice.time_limit}))
        options: Any = build_options(COMMANDS[name].options, layered(unstated, given))
        own_data = tables.get(name, {}).get("data", data)
        targets = _targets(tables.get(name, {}).get("target", choice.target)) if takes_targets(name) else ()
        wanted = not PARTS[name].on_request or name in tables or bool(targets) or _is_asked_for(name, shared)
        given = {key: one for key, one in given.items() if wanted and not _is_empty(one)}
        steps.append(Step(name, options, given, own_data, targets, _skipped(name, wanted, own_data, choice)))
    return steps


def takes_targets(part: str) -> bool:
    """Whether the command compares DATA with other files."""
    return any(argument.key == "target" for argument in COMMANDS[part].arguments)


def needs_data(part: str) -> bool:
    """Whether the command cannot run without DATA."""
    return any(argument.key == "data" and argument.required for argument in COMMANDS[part].arguments)


def _taken_by(part: str, shared: Mapping[str, Any]) -> dict[str, Any]:
    declared = options_of(part)
    return {key: _fitted(declared[key], value) for key, value in shared.items() if key in declared}


def _fitted(option: DeclaredOption, value: Any) -> Any:
    """Of several choices, those that this part offers: `bound` has no rigid metrics, `shift` no attacks."""
    if option.spec.gate and not option.repeatable and isinstance(value, tuple):
        return min((one for one in value if not isinstance(one, str)), default=None)
    if option.repeatable and option.spec.choices:
        return tuple(one for one in value if one in option.spec.choices) or None
    return value


def _is_empty(value: Any) -> bool:
    return isinstance(value, list | tuple) and not value


def _targets(given: Any) -> tuple[DataSource, ...]:
    return tuple(given) if isinstance(given, list | tuple) else (given,)


def _is_asked_for(part: str, shared: Mapping[str, Any]) -> bool:
    """Whether an option is set that no other part takes."""
    return any(parts_taking(key) == [part] for key in shared)


def _skipped(name: str, wanted: bool, data: DataSource, choice: PartOptions) -> str | None:
    if not wanted:
        return f"Ask for it with {PARTS[name].on_request}."
    if name in choice.skip:
        return "It is left out by --skip."
    if data is None and needs_data(name):
        return "It needs DATA, and none was given."
    return None
