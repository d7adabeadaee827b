"""The report of `distance`."""

from collections.abc import Iterator, Sequence

import numpy as np

from setaudit.arrays import Floats
from setaudit.commands.distance.result import DistanceResult, DistanceSummary, PairDistance, SetDistance
from setaudit.figures import lower, number, upper
from setaudit.report.document import (
    Block,
    Cell,
    Column,
    Curves,
    Details,
    Facts,
    Heading,
    Marked,
    PointSets,
    Series,
    SetChange,
    Table,
    Text,
)
from setaudit.report.results import Evidence

_SHOWN_MATCHES = 12
_SHOWN_WIDTH = 6
_DRAWN_POINTS = 5000


def section(result: DistanceResult) -> list[Block]:
    blocks = list(_one_pair(result) if result.distances else _many_pairs(result) if result.summaries else ())
    if result.saved:
        metrics = list(result.matrices)
        shape = f"{len(result.row_ids):,} x {len(result.column_ids):,}"
        what = f"the {shape} matrix" if len(metrics) == 1 else f"a stack of {shape} matrices"
        blocks.append(Text(f"Saved {what} ({', '.join(metrics)}) to {result.saved}."))
    return blocks


def _written(one: SetDistance | PairDistance) -> str:
    return number(one.value, 6) if one.exact else f"{lower(one.lower, 3)} to {upper(one.value, 3)}"


def _one_pair(result: DistanceResult) -> Iterator[Block]:
    yield Heading("Distance between the two sets")
    rows: list[list[Cell]] = [
        [one.metric, _written(one), "exact" if one.exact else Marked("proved range", "warning")]
        for one in result.distances
    ]
    yield Table(["metric", "distance", ""], rows)
    for one in result.distances:
        yield from _motion(one)
    if result.pair is not None and all(0 < len(one) <= _DRAWN_POINTS for one in result.pair):
        yield PointSets(title="The two sets", changes=list(_drawn(*result.pair, result.distances)))


def _motion(one: SetDistance) -> Iterator[Block]:
    if one.rotation is None or one.translation is None or one.correspondence is None:
        return
    yield Heading(f"Alignment for {one.metric}", "observed" if one.exact else "estimated")
    yield Text("first[k] is near rotation @ second[correspondence[k]] + translation.", "muted")
    facts: list[tuple[str, Cell]] = [("reflects", "yes" if np.linalg.det(one.rotation) < 0 else "no")]
    if len(one.rotation) <= _SHOWN_WIDTH:
        for index, row in enumerate(one.rotation):
            facts.append(("" if index else "rotation", "  ".join(f"{round(v, 4) + 0.0:+.4f}" for v in row)))
        facts.append(("translation", "  ".join(map(number, one.translation))))
    else:
        facts.append(("motion", "in the JSON report"))
    matches = " ".join(map(str, one.correspondence[:_SHOWN_MATCHES]))
    more = " ... (all in --json)" if len(one.correspondence) > _SHOWN_MATCHES else ""
    yield Facts([*facts, ("correspondence", matches + more)])


def _drawn(x: Floats, y: Floats, distances: Sequence[SetDistance]) -> Iterator[SetChange]:
    yield SetChange("as given", x.tolist(), y.tolist(), "first", "second")
    for one in distances:
        if one.rotation is not None and one.translation is not None:
            moved = y @ np.transpose(one.rotation) + one.translation
            yield SetChange(one.metric, x.tolist(), moved.tolist(), "first", "second, aligned")


def _many_pairs(result: DistanceResult) -> Iterator[Block]:
    between = len(result.data) > 1
    evidence: Evidence = (
        "estimated"
        if any(one.inexact_pairs or one.unfinished_pairs for one in result.summaries)
        else "observed"
    )
    yield Heading(
        "Distances between the two collections" if between else "Distances between the sets", evidence
    )
    rows = [
        [one.metric, f"{one.pairs:,}", *map(number, (one.min, one.median, one.mean, one.max))]
        for one in result.summaries
    ]
    yield Table(["metric", "pairs", "min", "median", "mean", "max"], rows)
    caption = "Sets go by name or by stored index" + (", first DATA first." if between else ".")
    yield _extremes(result.summaries, range(1), caption)
    yield Details("The next closest and farthest pairs", [_extremes(result.summaries, range(1, 5))])
    for metric, percentiles in result.percentiles.items():
        yield Curves(
            title=f"Distribution of {metric} distances",
            x_label="distance",
            y_label="pairs within it",
            series=[Series(metric, percentiles.tolist(), np.linspace(0, 1, 101).tolist(), evidence)],
            percent_y=True,
        )


def _extremes(summaries: Sequence[DistanceSummary], ranks: range, caption: str = "") -> Table:
    columns: list[str | Column] = ["metric", "closest pair", "distance", "farthest pair", "distance"]
    rows = [
        [one.metric, near.label, _written(near), far.label, _written(far)]
        for one in summaries
        for rank, (near, far) in enumerate(zip(one.closest, one.farthest, strict=True))
        if rank in ranks
    ]
    return Table(columns, rows, caption)
