"""The report of `bound`."""

from collections.abc import Iterable, Iterator

from setaudit.commands.bound.result import Bound, BoundResult
from setaudit.figures import MISSING, counted, lower, upper
from setaudit.report.document import (
    Block,
    Bracket,
    Brackets,
    Bullets,
    Cell,
    Column,
    Details,
    Heading,
    Marked,
    Table,
    Text,
)

_LAYERS_SHOWN = 4


def section(result: BoundResult) -> list[Block]:
    blocks: list[Block] = [Heading("Output change per unit of set distance"), _table(result)]
    if remarks := _remarks(result):
        blocks.append(Bullets(remarks))
    return [*blocks, *_plot(result), *_at_data(result), *_layers(result), *_details(result)]


def _sizes(bound: Bound) -> str:
    return {"any": "any", "equal": f"= {bound.size}", "at_most": f"<= {bound.size}"}[bound.sizes]


def _label(bound: Bound) -> str:
    return f"{bound.metric}, {bound.cell.describe_sizes()}"


def _verdict(bound: Bound) -> Cell:
    if bound.status == "proved":
        return Marked("too large", "warning") if bound.too_large else Marked("proved", "good")
    return Marked("none exists", "bad") if bound.status == "not_lipschitz" else Marked("unknown", "warning")


def _table(result: BoundResult) -> Table:
    columns: list[str | Column] = ["metric", "sizes", "status", Column("bound", "proved")]
    columns.append(Column("spectral", "proved"))
    witnessed = any(bound.lower is not None for bound in result.bounds)
    rows = [
        [bound.metric, _sizes(bound), _verdict(bound), upper(bound.upper), upper(bound.spectral)]
        + ([lower(bound.lower), upper(bound.gap, 3) if bound.gap else MISSING] if witnessed else [])
        for bound in result.bounds
    ]
    caption = "'spectral' is the product of the layers' norms. Bounds hold in real arithmetic."
    if witnessed:
        columns += [Column("witness", "observed"), "gap"]
        caption = f"The true constant lies between the witness and the bound. {caption}"
    if result.outputs_as_sets:
        caption = f"The outputs for each element are compared as sets, by the row's metric. {caption}"
    return Table(columns, rows, caption if any(bound.upper is not None for bound in result.bounds) else "")


def _remarks(result: BoundResult) -> list[str]:
    """Each reason and assumption once, with the rows that it concerns."""
    concerned: dict[str, list[Bound]] = {}
    for bound in result.bounds:
        for remark in [bound.reason] if bound.reason else [f"Proved if {one}." for one in bound.assumptions]:
            concerned.setdefault(remark, []).append(bound)
    proved = [bound for bound in result.bounds if bound.upper is not None]
    return [
        remark if rows in (proved, list(result.bounds)) else f"{_rows(rows, result)}: {remark}"
        for remark, rows in concerned.items()
    ]


def _rows(rows: Iterable[Bound], result: BoundResult) -> str:
    by_metric: dict[str, list[str]] = {}
    for bound in rows:
        by_metric.setdefault(bound.metric, []).append(_sizes(bound))
    regimes = len({bound.sizes for bound in result.bounds})
    return ", ".join(
        metric if len(sizes) == regimes else f"{metric} ({', '.join(sizes)})"
        for metric, sizes in by_metric.items()
    )


def _plot(result: BoundResult) -> Iterator[Block]:
    """Rows of one metric that say the same are drawn once, for the widest regime."""
    rows = sorted(
        result.bounds, key=lambda bound: (bound.metric, ("any", "at_most", "equal").index(bound.sizes))
    )
    brackets: dict[tuple[str, ...], Bracket] = {}
    for bound in rows:
        if bound.upper or bound.lower:
            bracket = Bracket(_label(bound), bound.lower, bound.upper, bound.spectral)
            brackets.setdefault((bound.metric, upper(bound.upper), lower(bound.lower)), bracket)
    if brackets:
        yield Brackets(
            title="Where the Lipschitz constant lies",
            x_label="output change per unit of distance",
            brackets=list(brackets.values()),
        )


def _at_data(result: BoundResult) -> Iterator[Block]:
    local = [witness for witness in result.witnesses if witness.set_id is not None]
    if local:
        yield Heading("Steepest small step from your sets", "observed")
        rows = [[one.metric, lower(one.ratio), str(one.set_id), f"{one.sets_tried:,}"] for one in local]
        yield Table(["metric", "ratio", "at set", "sets tried"], rows)
    elif result.data and any(bound.status != "not_lipschitz" for bound in result.bounds):
        yield Text("No local ratio: none of your sets lies in the box, runs, and moves the output.", "muted")


def _layers(result: BoundResult) -> Iterator[Block]:
    if result.layers_of is None or not result.layers:
        return
    columns = ["node", "kind", "factor"]
    rows = [[layer.node, layer.kind, upper(layer.factor)] for layer in result.layers]
    yield Heading(f"Largest factors ({_label(result.bounds[result.layers_of])})")
    yield Table(columns, rows[:_LAYERS_SHOWN])
    if rest := rows[_LAYERS_SHOWN:]:
        yield Details(counted(len(rest), "smaller factor"), [Table(columns, rest)])


def _details(result: BoundResult) -> Iterator[Block]:
    if methods := [[one.metric, _sizes(one), one.method] for one in result.bounds if one.method]:
        caption = (
            f"Each is raised by at least {result.allowance:g} of itself, for rounding in its computation."
        )
        yield Details("How each bound was proved", [Table(["metric", "sizes", "method"], methods, caption)])
