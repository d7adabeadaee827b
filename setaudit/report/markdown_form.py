"""Writes a result as GitHub-flavoured Markdown, short enough for a pull-request comment."""

import html
import re
from collections.abc import Iterator, Sequence

from setaudit.report.compose import compose, title_of
from setaudit.report.document import Block, Bullets, Callout, Cell, Details, Facts, Heading, Table, Text, Tree
from setaudit.report.results import Evidence, Result
from setaudit.report.text import columns_of, marked, printable

_MAX_CHARACTERS = 60_000
"""A GitHub comment holds 65,536."""
_CUT = "*The rest is cut to fit a comment. `--html` writes all of it.*"
_MARKUP = re.compile(r"[\\`*_\[\]|~$]|^[-+=]|(?<=^\d)[.)](?= )|(?<=^\d\d)[.)](?= )")
_AUTOMATIC = re.compile(r"@|#|:(?=//|[\w+-]+:)|(?<=www)\.", re.IGNORECASE)
"""What a forge would turn into a mention, a reference, a link or an emoji."""


def render(result: Result) -> str:
    pieces = [f"## {escaped(title_of(result))}"]
    for piece in _pieces(compose(result, full=True)):
        if sum(len(one) + 2 for one in pieces) + len(piece) > _MAX_CHARACTERS:
            pieces.append(_CUT)
            break
        pieces.append(piece)
    return "\n\n".join(pieces) + "\n"


def escaped(text: str) -> str:
    """`text` as Markdown that shows exactly `text`, with no markup, link or mention."""
    inert = _MARKUP.sub(r"\\\g<0>", html.escape(printable(text).strip(), quote=False))
    return _AUTOMATIC.sub(lambda match: f"&#{ord(match.group())};<!---->", inert)


def _pieces(blocks: Sequence[Block]) -> Iterator[str]:
    for block in blocks:
        match block:
            case Heading():
                yield f"### {_text(block.text, block.evidence)}"
            case Text():
                yield _text(block.text, block.evidence)
            case Bullets():
                yield "\n".join(f"- {_cell(item)}" for item in block.items)
            case Facts():
                yield "\n".join(f"- {_bold(label)} {_cell(value)}" for label, value in block.items)
            case Callout():
                advice = f"<br>Next: {escaped(block.advice)}" if block.advice else ""
                yield f"{_bold(block.label)} {_text(block.text, block.evidence)}{advice}"
            case Table():
                yield _table(block)
            case Tree():
                yield "\n".join(_tree(block, ""))
            case Details():
                summary = f"<details><summary>{html.escape(printable(block.title))}</summary>"
                yield "\n\n".join([summary, *_pieces(block.blocks), "</details>"])


def _text(text: str, evidence: Evidence | None) -> str:
    return f"{escaped(text)} *({evidence})*".lstrip() if evidence else escaped(text)


def _bold(label: str) -> str:
    return f"**{escaped(label)}:**" if label.strip() else ""


def _cell(cell: Cell) -> str:
    cell = marked(cell)
    return _text(cell.text, cell.evidence)


def _table(table: Table) -> str:
    columns = columns_of(table)
    rows = [
        [_text(column.title, column.evidence) for column, _ in columns],
        ["--:" if numeric else "---" for _, numeric in columns],
        *([_cell(cell) for cell in row] for row in table.rows),
    ]
    drawn = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return f"{drawn}\n\n{escaped(table.caption)}" if table.caption else drawn


def _tree(tree: Tree, indent: str) -> Iterator[str]:
    yield f"{indent}- {escaped(tree.label)}" + (f": {escaped(tree.detail)}" if tree.detail else "")
    for child in tree.children:
        yield from _tree(child, indent + "  ")
