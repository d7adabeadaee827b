"""TEMPORARY: use setaudit.model.output."""

from dataclasses import dataclass
from typing import Any

from setaudit.model.output import Output, interpret


@dataclass(frozen=True)
class _Reading:
    task: Output


def read_task(*arguments: Any) -> Any:  # TEMPORARY
    return _Reading(interpret(*arguments).output)
