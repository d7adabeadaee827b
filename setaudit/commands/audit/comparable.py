"""Decides whether two reports of one command measured the same thing."""

import json
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

from setaudit.options.build import Declared, declared_options
from setaudit.options.commands import options_of
from setaudit.options.data import DataOptions
from setaudit.options.engine import EngineOptions
from setaudit.report.plain import plain
from setaudit.report.stored import Plain

_IGNORED = {"save", "metric", "attack", "eps", "count", *declared_options(EngineOptions)}
"""Options that change no figure, or that are part of each figure's name."""


def differences(part: str, before: Plain, after: Plain) -> list[str]:
    """A phrase for each way in which the data or settings differ."""
    uses_data = part != "bound" or "data" in (before["settings"]["box"], after["settings"]["box"])
    found = list(_data_differences(before["data"], after["data"])) if uses_data else []
    for key, option in options_of(part).items():
        if key in _IGNORED or option.spec.gate or (not uses_data and key in declared_options(DataOptions)):
            continue
        old, new = before["settings"].get(key, plain(option.default)), after["settings"][key]
        if _meaning(option, old) != _meaning(option, new):
            found.append(f"{key} was {_shown(old)} and is {_shown(new)}")
    for key, name in (("dim", "the input width"), ("output_width", "the output width")):
        if before["model"][key] != after["model"][key]:
            found.append(f"{name} was {before['model'][key]} and is {after['model'][key]}")
    return found


def _data_differences(before: list[Plain], after: list[Plain]) -> Iterator[str]:
    if len(before) != len(after):
        yield f"the number of data files was {len(before)} and is {len(after)}"
    for old, new in zip(before, after, strict=False):
        if old["sha256"] != new["sha256"]:
            yield f"{new['path'] or 'the data'} is not the data that was used then"
        elif old["sets"] != new["sets"]:
            yield f"{old['sets']:,} sets were used then and {new['sets']:,} now"


def _meaning(option: Declared, value: Any) -> Any:
    """A value without what differs between ways to write it: `-1,1` is `[-1, 1]`, and files move."""
    if not isinstance(value, str):
        return value
    if option.may_name_file:
        return PurePath(value).name
    try:
        return [float(one) for one in value.split(",")] if "," in value else value
    except ValueError:
        return value


def _shown(value: Any) -> str:
    return "unset" if value in (None, []) else json.dumps(value)
