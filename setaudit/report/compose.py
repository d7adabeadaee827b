"""Puts a result's report together from the shared head and the command's own section."""

import importlib
from pathlib import PurePath
from typing import TYPE_CHECKING, cast

from setaudit.report import head
from setaudit.report.document import Block
from setaudit.report.results import Result

if TYPE_CHECKING:
    from setaudit.commands.audit.result import AuditResult


def title_of(result: Result) -> str:
    model = f": {PurePath(result.model.path).name}" if result.model else ""
    return f"setaudit {result.command}{model}"


def section_of(result: Result) -> list[Block]:
    return importlib.import_module(f"setaudit.commands.{result.command}.section").section(result)


def compose(result: Result, full: bool) -> list[Block]:
    """Every block of the report. An audit includes its parts' own sections only if `full`."""
    if result.command == "audit":
        from setaudit.report.overview import overview

        return overview(cast("AuditResult", result), section_of if full else None)
    return [
        *head.subject(result),
        *section_of(result),
        *head.titled("Findings", head.findings(result.findings)),
        *head.titled("Gates", head.gates(result.gates)),
        head.provenance(result),
    ]
