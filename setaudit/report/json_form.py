"""Writes a result as strict JSON."""

import json
import os
from typing import Any

from setaudit.report.plain import plain
from setaudit.report.results import Result


def render(result: Result) -> str:
    """The result's fields, and the directory that its relative paths start from."""
    return readable_json({**plain(result), "working_directory": os.getcwd()})


def readable_json(value: Any) -> str:
    """Indented JSON in which a list of numbers, a matrix or a small record takes one line."""
    return _written(value, "") + "\n"


def _written(value: Any, indent: str) -> str:
    inner = indent + "  "
    if isinstance(value, dict) and len(value) < 4 and len(line := json.dumps(value, allow_nan=False)) < 80:
        return line
    if isinstance(value, dict) and value:
        lines = [f"{inner}{json.dumps(key)}: {_written(one, inner)}" for key, one in value.items()]
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if isinstance(value, list) and any(isinstance(one, dict) for one in value):
        return "[\n" + ",\n".join(inner + _written(one, inner) for one in value) + f"\n{indent}]"
    return json.dumps(value, allow_nan=False)
