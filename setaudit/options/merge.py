"""Joins what was typed with a configuration. Flags win, then a command's table, then the top level."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from setaudit.errors import InputError
from setaudit.options.build import build_options, coerce, declared_options, key_of
from setaudit.options.commands import COMMANDS, COMPOSITE, PARTS, ReportOptions, options_of
from setaudit.options.config import FILE_KEYS, FILE_NAME, Config

_RIVALS = {"first": "sample", "sample": "first"}
"""Options that answer the same question, so that the stronger source replaces both."""
_SELECTORS = {"metric", "attack"}


def layered(*sources: Mapping[str, Any]) -> dict[str, Any]:
    """The sources' values by key, later sources winning. `None` stands for "not given"."""
    merged: dict[str, Any] = {}
    for source in sources:
        given = {key_of(key): value for key, value in source.items() if value is not None}
        merged = _not_overridden(merged, given) | given
    return merged


def merged_arguments(command: str, config: Config, typed: Sequence[Any]) -> list[Any]:
    """The command's positional arguments, with those that were not typed taken from the configuration."""
    configured = {**config.shared, **config.tables.get(command, {})}
    values: list[Any] = []
    for argument, given in zip(COMMANDS[command].arguments, typed, strict=True):
        value = configured.get(argument.key) if given is None else given
        if value is None and argument.required:
            place = config.path or FILE_NAME
            raise InputError(
                f"{command} needs {argument.metavar}. Name it on the command line, "
                f"or set `{argument.key}` in {place}. See: setaudit {command} --help"
            )
        values += (value or []) if argument.many else [value]
    return values


def merged_options(
    command: str, config: Config, typed: Sequence[Any], flags: Mapping[str, Any]
) -> dict[str, Any]:
    """The command's options. Those of `audit` include each part's table, under the part's name."""
    known = options_of(command)
    shared = {key: value for key, value in config.shared.items() if key in known and key not in FILE_KEYS}
    table = {key: value for key, value in config.tables.get(command, {}).items() if key in known}
    own = layered(table, flags)
    options = layered(shared, own)
    files = layered({one.key: given for one, given in zip(COMMANDS[command].arguments, typed, strict=True)})
    for part in PARTS if command in COMPOSITE else ():
        if part in config.tables:
            options[part] = layered(_not_overridden(config.tables[part], own | files), own.get(part, {}))
    return options


def narrowed(
    command: str, options: Mapping[str, Any], flags: Mapping[str, Any]
) -> tuple[dict[str, Any], list[str]]:
    """Drop the configured limits of the metrics or attacks that a flag leaves out, with a note on each.

    A limit that was typed is never dropped, and neither is one of an audit, which is the whole policy.
    """
    known, typed, kept, notes = options_of(command), layered(flags), dict(options), []
    gates = [key for key in options if key in known and known[key].spec.gate and known[key].repeatable]
    for selector in _SELECTORS & typed.keys() if command not in COMPOSITE else ():
        left_out = set(known[selector].spec.choices) - set(coerce(known[selector], typed[selector]))
        for key in (key for key in gates if key not in typed):
            limits = coerce(known[key], kept[key])
            dropped = [one for one in limits if re.split("[:=]", str(one))[0].strip() in left_out]
            kept[key] = tuple(one for one in limits if one not in dropped)
            if dropped:
                listed = f"the configured {key} {', '.join(dropped)}"
                notes.append(f"--{selector} narrows this run, so it does not check {listed}.")
    return kept, notes


def merged_forms(command: str, config: Config, flags: Mapping[str, Any]) -> ReportOptions:
    """The report forms that the command line is to write."""
    merged = layered(config.shared, config.tables.get(command, {}), flags)
    return build_options(ReportOptions, {key: merged.get(key) for key in declared_options(ReportOptions)})


def _not_overridden(values: Mapping[str, Any], stronger: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if not {key, _RIVALS.get(key)} & set(stronger)}
