"""Puts a result's report together from the shared head and the command's own section."""

from pathlib import PurePath

from setaudit.options.commands import COMMANDS
from setaudit.report import head
from setaudit.report.document import Block, Callout
from setaudit.report.results import Result


def title_of(result: Result) -> str:
    """The command and the model's file name."""
    model = f": {PurePath(result.model.path).name}" if result.model else ""
    return f"setaudit {result.command}{model}"


def section_of(result: Result) -> list[Block]:
    """The blocks that the result's own command adds."""
    return COMMANDS[result.command].find("section", "section")(result)


def doubts_of(*results: Result) -> list[Block]:
    """The guesses behind the figures, which a reader needs even where no gate is set."""
    sources = [source for result in results for source in (result.model, *result.data) if source]
    doubts = dict.fromkeys(doubt for source in sources for doubt in source.doubts)
    return [Callout("in doubt", doubt.text, "warning", advice=doubt.remedy) for doubt in doubts]


def compose(result: Result, full: bool) -> list[Block]:
    """Every block of the report. A command with a `whole_report` lays it out, briefly unless `full`."""
    if whole_report := COMMANDS[result.command].find("section", "whole_report"):
        return whole_report(result, full)
    return [
        *head.subject(result),
        *doubts_of(result),
        *section_of(result),
        *head.titled("Findings", head.findings(result.findings)),
        *head.titled("Gates", head.gates(result.gates)),
        head.provenance(result),
    ]
