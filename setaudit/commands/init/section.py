"""The gates that `init` wrote."""

import shlex

from setaudit.commands.init.draft import written
from setaudit.commands.init.result import InitResult
from setaudit.options.config import FILE_NAME
from setaudit.report.document import Block, Cell, Heading, Marked, Table, Text


def section(result: InitResult) -> list[Block]:
    rows: list[list[Cell]] = [
        [
            one.table,
            one.key,
            one.subject,
            written(one, one.today),
            written(one, one.limit),
            Marked(one.evidence, "muted"),
        ]
        for one in result.limits
    ]
    command = "setaudit audit" + ("" if result.path == FILE_NAME else f" --config {shlex.quote(result.path)}")
    table = [Table(["table", "gate", "for", "today", "limit", ""], rows)] if rows else []
    return [Heading(f"Wrote {result.path}"), *table, Text(f"Review it, then run: {command}")]
