"""Generates the JSON Schema of every report from the result classes. `make schema` stores it."""

import dataclasses
import sys
import types
import typing
from collections.abc import Collection, Mapping
from dataclasses import MISSING
from pathlib import Path
from typing import Any, Literal

from setaudit.options.commands import COMMANDS
from setaudit.report.json_form import readable_json
from setaudit.report.plain import reported_fields
from setaudit.report.results import SCHEMA_VERSION

Schema = dict[str, Any]

_SIMPLE: dict[Any, Schema] = {
    Any: {},
    bool: {"type": "boolean"},
    int: {"type": "integer"},
    float: {"type": ["number", "null"]},
    str: {"type": "string"},
    Path: {"type": "string"},
    type(None): {"type": "null"},
}
"""Any float may be null, because JSON has no NaN or infinity."""


def build_schema() -> Schema:
    """One schema for the reports of all commands."""
    builder = _Builder()
    by_command = [
        {
            "if": {"properties": {"command": {"const": command.name}}},
            "then": builder.of(command.result),
        }
        for command in COMMANDS.values()
    ]
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "setaudit report",
        "description": "What --json writes. Later releases add keys, and never rename or repurpose one.",
        "type": "object",
        "required": ["schema_version", "command", "gates"],
        "properties": {
            "schema_version": {"const": SCHEMA_VERSION},
            "command": {"enum": list(COMMANDS)},
            "working_directory": {"type": "string", "description": "Where relative paths start."},
        },
        "allOf": by_command,
        "$defs": dict(sorted(builder.definitions.items())),
    }


class _Builder:
    def __init__(self) -> None:
        self.definitions: dict[str, Schema] = {}
        self._names: dict[tuple[type, Collection[str]], str] = {}

    def of(self, hint: Any, omit: Collection[str] = ()) -> Schema:
        origin, arguments = typing.get_origin(hint), typing.get_args(hint)
        if origin is Literal:
            return {"enum": list(arguments)}
        if origin in (typing.Union, types.UnionType):
            return _either([self.of(one, omit) for one in arguments])
        if origin is tuple and arguments[-1] is not Ellipsis:
            items = [self.of(one) for one in arguments]
            return {"type": "array", "prefixItems": items, "minItems": len(items), "items": False}
        if origin in (tuple, list):
            return {"type": "array", "items": self.of(arguments[0])}
        if origin in (Mapping, dict):
            return {"type": "object", "additionalProperties": self.of(arguments[1])}
        if dataclasses.is_dataclass(hint):
            return {"$ref": f"#/$defs/{self._defined(hint, omit)}"}
        return _SIMPLE[hint]

    def _defined(self, cls: Any, omit: Collection[str]) -> str:
        """The name of a class's definition, which is added on first use. Older reports lack later fields."""
        if (cls, omit) not in self._names:
            owner = cls.__module__.split(".")[2 if cls.__module__.startswith("setaudit.commands.") else -1]
            name = self._names[cls, omit] = f"{owner}.{cls.__name__}{'InAudit' if omit else ''}"
            hints, fields = typing.get_type_hints(cls), reported_fields(cls, omit)
            self.definitions[name] = {
                "type": "object",
                "required": [one.name for one in fields if one.default is one.default_factory is MISSING],
                "properties": {
                    one.name: self.of(hints[one.name], one.metadata.get("omit", ())) for one in fields
                },
            }
        return self._names[cls, omit]


def _either(schemas: list[Schema]) -> Schema:
    if any(schema.keys() != {"type"} for schema in schemas):
        return {"anyOf": schemas}
    kinds = [schema["type"] if isinstance(schema["type"], list) else [schema["type"]] for schema in schemas]
    return {"type": list(dict.fromkeys(kind for several in kinds for kind in several))}


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(readable_json(build_schema()), encoding="utf-8")
