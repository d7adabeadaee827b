"""Turns a plot block into SVG to place inside a page."""

import html
import io
import re
import warnings
from collections.abc import Iterator

import matplotlib.style
from matplotlib.figure import Figure

from setaudit.report.document import Brackets, Curves, HeatMap, Plot, PointSets, Scatter
from setaudit.report.plots import charts, point_sets, theme
from setaudit.report.text import printable

_TAG = re.compile(r"<[^>]+>")
_NAME = re.compile(r'(id="|url\(#|href="#)')
_COLOUR = re.compile("|".join(theme.VARIABLES))
_LONG_DECIMAL = re.compile(r"(?<=\d\.\d\d)\d+(?![\de])")


def svgs_of(plot: Plot, name: str) -> list[tuple[str, str]]:
    """A caption and an `<svg>` element for each figure of `plot`. `name` is unique within the page."""
    with matplotlib.style.context(["default", theme.SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|constrained_layout")  # the browser draws the text
        return [
            (caption, _inline(figure, caption, f"{name}-{index}-"))
            for index, (caption, figure) in enumerate(_figures(plot))
            if figure is not None
        ]


def _figures(plot: Plot) -> Iterator[tuple[str, Figure | None]]:
    match plot:
        case Scatter():
            yield plot.title, charts.scatter(plot)
        case Curves():
            yield plot.title, charts.curves(plot)
        case Brackets():
            yield plot.title, charts.brackets(plot)
        case HeatMap():
            yield plot.title, charts.heat_map(plot)
        case PointSets():
            for change in plot.changes:
                yield f"{plot.title}: {change.label}", point_sets.before_and_after(change)


def _inline(figure: Figure, caption: str, prefix: str) -> str:
    buffer = io.StringIO()
    figure.savefig(buffer, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    svg = buffer.getvalue()
    box = re.findall(r'viewBox="[^"]+"', svg)[0]
    body = re.sub(r"<style.*?</style>", "", svg[svg.index("<defs>") :], flags=re.DOTALL)
    body = _TAG.sub(lambda tag: _for_page(tag.group(), prefix), re.sub(r">\s+<", "><", body))
    return f'<svg {box} role="img" aria-label="{html.escape(printable(caption))}">{body}'


def _for_page(tag: str, prefix: str) -> str:
    """A tag with ids of its own, the page's colours and font, and no more digits than a screen shows."""
    tag = _NAME.sub(rf"\g<1>{prefix}", " ".join(tag.split())).replace("xlink:href", "href")
    tag = _COLOUR.sub(lambda colour: f"var({theme.VARIABLES[colour.group()]})", tag)
    return _LONG_DECIMAL.sub("", re.sub(r"font-family: [^;\"]+;? ?", "", tag))
