"""Writes a commented TOML file. The standard library only reads TOML."""

import json
import os
import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

_WIDTH = 88
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")


@dataclass(frozen=True)
class Entry:
    """A key with a comment above it. Without a key it is only the comment."""

    key: str | None
    value: Any = None
    comment: str = ""
    active: bool = True
    """If not, the key is written as a comment, as a suggestion."""


def toml_text(top: Sequence[Entry], tables: Mapping[str, Sequence[Entry]]) -> str:
    """A table without an active key is written as a comment too, since its presence has a meaning."""
    paragraphs = [_lines(top)]
    for name, entries in tables.items():
        header = f"[{name}]" if any(entry.key and entry.active for entry in entries) else f"# [{name}]"
        paragraphs.append([header, *_lines(entries)])
    return "\n\n".join("\n".join(lines) for lines in paragraphs) + "\n"


def _lines(entries: Sequence[Entry]) -> list[str]:
    lines = []
    for entry in entries:
        lines += [f"# {line}" for line in textwrap.wrap(_CONTROL.sub(" ", entry.comment), _WIDTH - 2)]
        if entry.key:
            lines.append(f"{'' if entry.active else '# '}{entry.key} = {_value(entry.value)}")
    return lines


def _value(value: Any) -> str:
    if isinstance(value, str | os.PathLike):
        return json.dumps(os.fspath(value), ensure_ascii=False).replace("\x7f", "\\u007f")
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{key} = {_value(one)}" for key, one in value.items()) + " }"
    if isinstance(value, Sequence):
        return f"[{', '.join(map(_value, value))}]"
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e9:
        return str(int(value))
    return str(value).lower()
