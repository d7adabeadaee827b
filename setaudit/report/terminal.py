"""Draws blocks for a terminal, or as plain text for a log."""

from collections.abc import Iterator, Sequence
from typing import TextIO

import rich.box
import rich.table
import rich.text
from rich.console import Console, RenderableType

from setaudit.report.document import Block, Bullets, Callout, Cell, Details, Facts, Heading, Table, Text, Tree
from setaudit.report.results import Evidence
from setaudit.report.text import columns_of, marked, printable

_MAX_WIDTH = 110
_LABEL_WIDTH = 7
_STYLES = {"plain": "", "good": "green", "bad": "red", "warning": "yellow", "muted": "dim"}
_RULE = rich.box.Box("    \n    \n ── \n    \n    \n    \n    \n    \n")
_ASCII_RULE = rich.box.Box("    \n    \n -- \n    \n    \n    \n    \n    \n", ascii=True)


def draw(blocks: Sequence[Block], stream: TextIO, verbose: bool = False) -> str:
    """The text to write to `stream`: coloured only if that is a terminal and `NO_COLOR` is unset."""
    console = Console(file=stream, markup=False, emoji=False, highlight=False)
    if console.no_color:
        console = Console(file=stream, markup=False, emoji=False, highlight=False, color_system=None)
    console.width = min(console.width if console.width > 0 else 80, _MAX_WIDTH)
    previous = None
    with console.capture() as captured:
        for block in _shown(blocks, verbose):
            if _is_set_apart(previous, block):
                console.print()
            console.print(_drawn(block, console.options.ascii_only))
            previous = block
    return "".join(line.rstrip() + "\n" for line in captured.get().splitlines())


def _shown(blocks: Sequence[Block], verbose: bool) -> Iterator[Block]:
    for block in blocks:
        if isinstance(block, Details):
            if verbose:
                yield Heading(block.title)
                yield from _shown(block.blocks, verbose)
        elif isinstance(block, Heading | Text | Bullets | Facts | Table | Tree | Callout):
            yield block


def _is_set_apart(previous: Block | None, block: Block) -> bool:
    if previous is None or isinstance(previous, Heading):
        return previous is not None and isinstance(block, Heading)
    return not (isinstance(previous, Callout) and isinstance(block, Callout) and not previous.advice)


def _drawn(block: Block, ascii_only: bool) -> RenderableType:
    match block:
        case Heading():
            return _text(block.text, "bold", block.evidence)
        case Text():
            return _text(block.text, _STYLES[block.tone], block.evidence)
        case Bullets():
            return _grid([(_text("-"), _cell(item)) for item in block.items], gap=1)
        case Facts():
            return _grid([(_text(label, "dim"), _cell(value)) for label, value in block.items], gap=2)
        case Callout():
            return _callout(block)
        case Table():
            return _table(block, ascii_only)
        case Tree():
            return _tree(block)
    raise TypeError(f"{type(block).__name__} has no terminal form")


def _text(text: str, style: str = "", evidence: Evidence | None = None) -> rich.text.Text:
    drawn = rich.text.Text(overflow="fold")
    drawn.append(printable(text), style)
    if evidence:
        drawn.append(f" ({evidence})", "dim")
    return drawn


def _cell(cell: Cell) -> rich.text.Text:
    cell = marked(cell)
    return _text(cell.text, _STYLES[cell.tone], cell.evidence)


def _grid(rows: Sequence[tuple[RenderableType, RenderableType]], gap: int) -> rich.table.Table:
    grid = rich.table.Table.grid(padding=(0, gap, 0, 0))
    grid.add_column(overflow="fold", max_width=30)
    grid.add_column(overflow="fold")
    for row in rows:
        grid.add_row(*row)
    return grid


def _callout(callout: Callout) -> rich.table.Table:
    body = _text(callout.text, evidence=callout.evidence)
    if callout.advice:
        body.append("\nNext: ", "bold").append(printable(callout.advice))
    label = _text(callout.label.ljust(_LABEL_WIDTH), f"bold {_STYLES[callout.tone]}")
    return _grid([(label, body)], gap=2)


def _table(table: Table, ascii_only: bool) -> RenderableType:
    drawn = rich.table.Table(
        box=_ASCII_RULE if ascii_only else _RULE,
        show_edge=False,
        pad_edge=False,
        collapse_padding=True,
        border_style="dim",
    )
    for column, numeric in columns_of(table):
        title = _text(column.title, "bold")
        if column.evidence:
            title.append(f"\n{column.evidence}", "not bold dim")
        drawn.add_column(title, justify="right" if numeric else "left", overflow="fold", vertical="top")
    for row in table.rows:
        drawn.add_row(*map(_cell, row))
    return rich.console.Group(drawn, _text(table.caption, "dim")) if table.caption else drawn


def _tree(root: Tree) -> RenderableType:
    import rich.tree

    def grown(tree: Tree) -> rich.tree.Tree:
        label = _text(tree.label, _STYLES[tree.tone])
        if tree.detail:
            label.append(f"  {printable(tree.detail)}", "dim")
        branch = rich.tree.Tree(label, guide_style="dim")
        branch.children = [grown(child) for child in tree.children]
        return branch

    return grown(root)
