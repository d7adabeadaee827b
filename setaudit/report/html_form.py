"""Writes a result as one HTML file that loads nothing and runs no script."""

import html
from collections.abc import Iterable, Iterator, Sequence
from importlib import resources

from setaudit.report import document as doc
from setaudit.report.compose import compose, title_of
from setaudit.report.plots.svg import svgs_of
from setaudit.report.results import Evidence, Result
from setaudit.report.text import columns_of, marked, printable

_PLOT_BYTES = 2_000_000
"""What all plots together may take, so that the file stays under 3 MB."""
_MAX_ROWS = 300
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<title>{title}</title>
<style>
{style}</style>
</head>
<body>
<main>
<h1>{title}</h1>
{body}
</main>
</body>
</html>
"""


def render(result: Result) -> str:
    style = resources.files("setaudit.report").joinpath("style.css").read_text(encoding="utf-8")
    body = "\n".join(_Page().blocks(compose(result, full=True)))
    return _PAGE.format(policy=_POLICY, title=_text(title_of(result)), style=style, body=body)


class _Page:
    """Draws blocks in order, and keeps count of the room left for plots."""

    def __init__(self) -> None:
        self._room = _PLOT_BYTES
        self._plots = 0

    def blocks(self, blocks: Sequence[doc.Block]) -> Iterator[str]:
        figures: list[str] = []
        for block in blocks:
            if isinstance(block, doc.Plot):
                figures += self._figures(block)
                continue
            yield from _gallery(figures)
            figures = []
            yield self._details(block) if isinstance(block, doc.Details) else _block(block)
        yield from _gallery(figures)

    def _details(self, details: doc.Details) -> str:
        inside = "\n".join(self.blocks(details.blocks))
        state = " open" if details.expanded else ""
        return f"<details{state}><summary>{_text(details.title)}</summary>\n{inside}\n</details>"

    def _figures(self, plot: doc.Plot) -> Iterator[str]:
        self._plots += 1
        for caption, svg in svgs_of(plot, f"p{self._plots}") if self._room > 0 else [(plot.title, "")]:
            self._room -= len(svg.encode())
            shown = svg if self._room > 0 else '<p class="muted">Left out to keep this file small.</p>'
            yield f"<figure><figcaption>{_text(caption)}</figcaption>{shown}</figure>"


def _gallery(figures: Sequence[str]) -> Iterator[str]:
    if figures:
        yield '<div class="plots">\n' + "\n".join(figures) + "\n</div>"


def _block(block: doc.Block) -> str:
    match block:
        case doc.Heading():
            return f"<h2>{_text(block.text, block.evidence)}</h2>"
        case doc.Text():
            return f'<p class="{block.tone}">{_text(block.text, block.evidence)}</p>'
        case doc.Bullets():
            return f"<ul>{''.join(f'<li>{_cell(item)}</li>' for item in block.items)}</ul>"
        case doc.Facts():
            items = (f"<dt>{_text(label)}</dt><dd>{_cell(value)}</dd>" for label, value in block.items)
            return f"<dl>{''.join(items)}</dl>"
        case doc.Callout():
            return _callout(block)
        case doc.Table():
            return _table(block)
        case doc.Tree():
            return f'<ul class="tree">{_tree(block)}</ul>'
    raise TypeError(f"{type(block).__name__} has no HTML form")


def _text(text: str, evidence: Evidence | None = None) -> str:
    badge = f' <span class="evidence {evidence}">{evidence}</span>' if evidence else ""
    return html.escape(printable(text)) + badge


def _cell(cell: doc.Cell) -> str:
    cell = marked(cell)
    text = _text(cell.text, cell.evidence)
    return text if cell.tone == "plain" else f'<span class="{cell.tone}">{text}</span>'


def _callout(callout: doc.Callout) -> str:
    advice = f'<p class="advice"><b>Next:</b> {_text(callout.advice)}</p>' if callout.advice else ""
    return (
        f'<div class="callout {callout.tone}-edge"><b class="{callout.tone}">{_text(callout.label)}</b>'
        f"<div><p>{_text(callout.text, callout.evidence)}</p>{advice}</div></div>"
    )


def _table(table: doc.Table) -> str:
    columns = columns_of(table)

    def row(tag: str, cells: Iterable[str]) -> str:
        classes = (' class="number"' if numeric else "" for _, numeric in columns)
        drawn = (f"<{tag}{kind}>{cell}</{tag}>" for kind, cell in zip(classes, cells, strict=True))
        return f"<tr>{''.join(drawn)}</tr>"

    header = row("th", (_text(column.title, column.evidence) for column, _ in columns))
    body = "\n".join(row("td", map(_cell, cells)) for cells in table.rows[:_MAX_ROWS])
    cut = len(table.rows) - _MAX_ROWS
    caption = f"{table.caption} {cut:,} more rows are in the JSON report." if cut > 0 else table.caption
    drawn = f'<div class="scroll"><table><thead>{header}</thead><tbody>\n{body}\n</tbody></table></div>'
    return f'{drawn}<p class="caption">{_text(caption)}</p>' if caption else drawn


def _tree(tree: doc.Tree) -> str:
    children = f"<ul>{''.join(map(_tree, tree.children))}</ul>" if tree.children else ""
    label = f'<span class="{tree.tone}">{_text(tree.label)}</span>'
    return f'<li>{label} <span class="muted">{_text(tree.detail)}</span>{children}</li>'
