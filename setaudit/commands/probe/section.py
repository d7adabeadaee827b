"""The report of `probe`."""

from collections.abc import Iterator, Sequence

import numpy as np

from setaudit.commands.probe.result import Probe, ProbedPair, ProbeResult
from setaudit.figures import counted, lower, number, percent, upper
from setaudit.report.document import (
    Block,
    Bullets,
    Column,
    Details,
    Heading,
    Line,
    Scatter,
    Series,
    Table,
    Text,
)
from setaudit.report.results import Evidence

_SHOWN = 3
"""Worst pairs of each metric that are not folded away."""
_PLOTTED = 5000


def section(result: ProbeResult) -> list[Block]:
    moved = "Output change" if result.pool is None else f"Change of the pool '{result.pool}'"
    between = "set distance" if result.pool is None else "distance between latent sets"
    blocks: list[Block] = [Heading(f"{moved} per unit of {between}"), _summary(result)]
    remarks = [*result.notes, *_remarks(result.probes)]
    if remarks:
        blocks.append(Bullets(remarks))
    blocks.extend(_scatter(probe, moved) for probe in result.probes if probe.solved)
    return [*blocks, *_pairs(result), *_neighbours(result), *_details(result)]


def _evidence(probes: Sequence[Probe]) -> Evidence:
    return "observed" if all(probe.exact and probe.sampled_pairs is None for probe in probes) else "estimated"


def _summary(result: ProbeResult) -> Table:
    largest, bound = Column("max", "observed"), Column("bound", "proved")
    if result.top:
        return Table(
            ["metric", "pairs", "solved", largest, bound],
            [[p.metric, f"{p.pairs:,}", f"{p.solved:,}", _largest(p), upper(p.upper)] for p in result.probes],
            "The pairs that were not solved are proved to have smaller ratios."
            * all(probe.finished for probe in result.probes),
        )
    typical = [Column(title, _evidence(result.probes)) for title in ("min", "median", "Pearson r")]
    rows = [
        [
            probe.metric,
            f"{probe.pairs:,}",
            number(probe.min_ratio),
            number(next((one.ratio for one in probe.quantiles if one.level == 0.5), None)),
            _largest(probe),
            upper(probe.upper),
            number(probe.pearson, 2),
        ]
        for probe in result.probes
    ]
    return Table(
        ["metric", "pairs", *typical[:2], largest, bound, typical[2]],
        rows,
        "Other sets can have larger ratios than these; only a bound covers them all.",
    )


def _largest(probe: Probe) -> str:
    return "inf" if probe.zero_distance_conflicts else number(probe.max_ratio)


def _remarks(probes: Sequence[Probe]) -> list[str]:
    """What qualifies the table, said once for all the metrics that it concerns."""
    metrics: dict[str, list[str]] = {}
    for probe in probes:
        for remark in _remarks_on(probe):
            metrics.setdefault(remark, []).append(probe.metric)
    return [f"{', '.join(names)}: {remark}" for remark, names in metrics.items()]


def _remarks_on(probe: Probe) -> Iterator[str]:
    if probe.upper is None:
        yield f"no bound. {probe.reason}"
    for assumption in probe.assumptions:
        yield f"the bound assumes: {assumption}"
    if probe.zero_distance_conflicts and probe.max_ratio is not None:
        yield f"among sets at a positive distance the largest ratio is {number(probe.max_ratio)}."
    if not probe.finished:
        largest = _bracket(probe.max_ratio or 0, probe.max_ratio_ceiling)
        yield f"pairs are left open, so the largest ratio is {largest}."
    elif probe.sampled_pairs is not None:
        yield (
            f"the largest ratios are exact, and the rest is estimated from {probe.sampled_pairs:,} random "
            "pairs. --pairs all solves every pair, and finds nearest neighbours."
        )
    if probe.duplicates:
        yield f"no ratio for {counted(probe.duplicates, 'pair')} equal in set and output, up to rounding."
    if probe.unequal_pairs:
        yield f"compared within each size, which leaves out {counted(probe.unequal_pairs, 'pair')}."
    if not probe.exact and probe.finished and probe.max_ratio is not None:
        largest = _bracket(probe.max_ratio, probe.max_ratio_ceiling)
        least = _bracket(probe.min_ratio, probe.min_ratio_ceiling)
        also = "" if probe.min_ratio is None else f", and the least {least}"
        yield f"some distances are only upper bounds. The true largest ratio is {largest}{also}."


def _bracket(low: float | None, high: float | None) -> str:
    return f"at least {lower(low)}" if high is None else f"{lower(low)} to {upper(high)}"


def _scatter(probe: Probe, moved: str) -> Scatter:
    evidence, series = _evidence([probe]), []
    if probe.distances is not None and probe.output_distances is not None and len(probe.distances):
        count = len(probe.distances)
        drawn = np.random.default_rng(0).choice(count, min(count, _PLOTTED), replace=False)
        label = (
            counted(count, "pair")
            if len(drawn) == probe.pairs
            else f"{len(drawn):,} of {probe.pairs:,} pairs"
        )
        series.append(
            Series(label, probe.distances[drawn].tolist(), probe.output_distances[drawn].tolist(), evidence)
        )
    for label, pairs in (("largest ratios", probe.worst), ("at distance 0", probe.conflicts)):
        if pairs:
            series.append(
                Series(label, [p.distance for p in pairs], [p.output_distance for p in pairs], evidence)
            )
    return Scatter(
        title=f"{moved} against {probe.metric} distance",
        x_label=f"{probe.metric} distance",
        y_label="output distance",
        series=series,
        lines=[]
        if probe.upper is None
        else [Line(f"bound {upper(probe.upper)}", probe.upper, 0.0, "proved")],
    )


def _pairs(result: ProbeResult) -> list[Block]:
    shown = result.top or _SHOWN
    listed = [(p.metric, pair) for p in result.probes for pair in (*p.conflicts[:_SHOWN], *p.worst[:shown])]
    return [Heading("Worst pairs", "observed"), _pair_table(listed)] if listed else []


def _pair_table(listed: Sequence[tuple[str, ProbedPair]]) -> Table:
    rows = [
        [
            metric,
            str(pair.i),
            str(pair.j),
            number(pair.distance) if pair.exact else upper(pair.distance),
            number(pair.output_distance),
            "inf" if pair.ratio is None else number(pair.ratio),
        ]
        for metric, pair in listed
    ]
    caption = "Sets are numbered from 0, as stored in the data."
    if not all(pair.exact for _, pair in listed):
        caption += " Where a distance is an upper bound, the true ratio can only be larger."
    return Table(["metric", "set", "set", "distance", "output distance", "ratio"], rows, caption)


def _neighbours(result: ProbeResult) -> list[Block]:
    probes = [probe for probe in result.probes if probe.neighbour_accuracy is not None]
    if not probes:
        return []
    blocks: list[Block] = [
        Heading("Which distance fits the labels", _evidence(probes)),
        Table(
            ["metric", "nearest-neighbour accuracy"],
            [[p.metric, percent(p.neighbour_accuracy)] for p in probes],
        ),
    ]
    if suggestion := result.suggestion:
        text = f"That suggests {' or '.join(suggestion.aggregators)} pooling"
        text += (
            "."
            if suggestion.clear
            else ", but the lead is within sampling noise; a larger --sample may tell."
        )
        blocks.append(
            Text(f"{text} Guessing the commonest class scores {percent(suggestion.commonest_class)}.")
        )
    return blocks


def _details(result: ProbeResult) -> Iterator[Block]:
    spread = [probe for probe in result.probes if probe.quantiles]
    if spread:
        columns = ["metric", *(percent(one.level) for one in spread[0].quantiles)]
        rows = [[probe.metric, *(number(one.ratio) for one in probe.quantiles)] for probe in spread]
        yield Details("Quantiles of the ratio", [Table(columns, rows)])
        listed = [
            (probe.metric, pair) for probe in result.probes for pair in (*probe.conflicts, *probe.worst)
        ]
        yield Details("All listed pairs", [_pair_table(listed)])
