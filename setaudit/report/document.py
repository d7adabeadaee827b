"""The blocks that a report is made of. Every renderer draws these and nothing else.

All strings are plain text: renderers escape them. Write numbers with `setaudit.figures`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from setaudit.report.results import Evidence

Tone = Literal["plain", "good", "bad", "warning", "muted"]
Points: TypeAlias = Sequence[Sequence[float]]


@dataclass(frozen=True)
class Marked:
    """A cell or value with a colour, or with the kind of evidence behind it."""

    text: str
    tone: Tone = "plain"
    evidence: Evidence | None = None


Cell: TypeAlias = str | Marked


@dataclass(frozen=True)
class Heading:
    text: str
    evidence: Evidence | None = None


@dataclass(frozen=True)
class Text:
    """A paragraph."""

    text: str
    tone: Tone = "plain"
    evidence: Evidence | None = None


@dataclass(frozen=True)
class Bullets:
    items: Sequence[Cell]


@dataclass(frozen=True)
class Facts:
    """Labelled values, one on each line."""

    items: Sequence[tuple[str, Cell]]


@dataclass(frozen=True)
class Column:
    """A table column whose figures all rest on the same kind of evidence."""

    title: str
    evidence: Evidence | None = None


@dataclass(frozen=True)
class Table:
    """Columns of numbers align right. Keep to what fits 80 columns, and put reasons in `Bullets`."""

    columns: Sequence[str | Column]
    rows: Sequence[Sequence[Cell]]
    caption: str = ""


@dataclass(frozen=True)
class Tree:
    label: str
    detail: str = ""
    children: Sequence["Tree"] = ()
    tone: Tone = "plain"


@dataclass(frozen=True)
class Series:
    """Points of a plot. Those with a `None` or non-finite coordinate are left out."""

    label: str
    x: Sequence[float | None]
    y: Sequence[float | None]
    evidence: Evidence | None = None


@dataclass(frozen=True)
class Line:
    """`y = slope * x + intercept`, such as a proved bound."""

    label: str
    slope: float
    intercept: float = 0.0
    evidence: Evidence | None = None


@dataclass(frozen=True, kw_only=True)
class Scatter:
    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    lines: Sequence[Line] = ()
    log_x: bool = False
    log_y: bool = False
    """Both axes also turn logarithmic when a line would otherwise flatten the points."""
    point_labels: Sequence[str] = ()
    """A name beside each point of the first series."""
    percent_y: bool = False


@dataclass(frozen=True, kw_only=True)
class Curves:
    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    log_x: bool = False
    log_y: bool = False
    percent_y: bool = False
    """The y values are fractions, drawn from 0% to 100%."""
    markers: bool = True


@dataclass(frozen=True, kw_only=True)
class HeatMap:
    """A grid of cells with a text in each. The larger a cell's value, the stronger its colour."""

    title: str
    x_label: str
    columns: Sequence[str]
    rows: Sequence[str]
    values: Sequence[Sequence[float]]
    texts: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Bracket:
    """The true value lies between a witnessed `lower` and a proved `upper`."""

    label: str
    lower: float | None
    upper: float | None
    spectral: float | None = None


@dataclass(frozen=True, kw_only=True)
class Brackets:
    """Brackets on one logarithmic axis."""

    title: str
    x_label: str
    brackets: Sequence[Bracket]


@dataclass(frozen=True)
class Segments:
    """The class of each element of a set, before and after a change."""

    before: Sequence[str]
    after: Sequence[str]
    flipped: Sequence[bool]
    """For each element after the change, whether it had another class before."""


@dataclass(frozen=True)
class SetChange:
    """One set, `[n, d]`, before and after a change. Elements that differ are picked out."""

    label: str
    before: Points
    after: Points
    before_label: str = "before"
    after_label: str = "after"
    segments: "Segments | None" = None


@dataclass(frozen=True, kw_only=True)
class PointSets:
    """Sets are drawn along their first two features, or their principal axes if they have many."""

    title: str
    changes: Sequence[SetChange]


@dataclass(frozen=True)
class Details:
    """Folded away in HTML and Markdown, and shown in the terminal only with `--verbose`."""

    title: str
    blocks: Sequence["Block"]
    expanded: bool = False
    """Starts unfolded in HTML."""


@dataclass(frozen=True)
class Callout:
    """A verdict or finding: a short label, a sentence, and what to do next."""

    label: str
    text: str
    tone: Tone = "plain"
    evidence: Evidence | None = None
    advice: str = ""


Plot: TypeAlias = Scatter | Curves | Brackets | HeatMap | PointSets
"""Only HTML draws plots, so a section also states their main figures in a table or text."""

Block: TypeAlias = Heading | Text | Bullets | Facts | Table | Tree | Details | Callout | Plot
