"""Judges a probe against `--max-ratio`, and names the figures that a baseline compares."""

from collections.abc import Iterator

from setaudit import progress
from setaudit.commands.gates import Figure, Tracked, fails, judge, limits_by_metric, unmeasured
from setaudit.commands.probe.options import ProbeOptions
from setaudit.commands.probe.result import Probe, ProbeResult
from setaudit.doubts import Doubt
from setaudit.figures import counted, lower, number
from setaudit.report.results import Gate


def gates_of(result: ProbeResult, options: ProbeOptions) -> tuple[Gate, ...]:
    """One gate for each limit."""
    limits, gates = limits_by_metric("max-ratio", options.max_ratio, options.metric), []
    for probe in (one for one in result.probes if one.metric in limits):
        name = "max-ratio" if len(result.probes) == 1 else f"max-ratio:{probe.metric}"
        gates.append(judge(result, name, _figure(result, probe, limits[probe.metric]), limits[probe.metric]))
    return (*gates, *unmeasured("max-ratio", limits, options.metric))


def tracked(result: ProbeResult) -> Iterator[Tracked]:
    """The largest ratios, and what has no ratio."""
    yield Tracked(
        "sets with non-finite output", Figure(value=len(result.non_finite), doubts=late(result)), "count"
    )
    for probe in result.probes:
        doubts = late(result, probe)
        yield Tracked(f"{probe.metric} largest ratio", Figure(value=probe.max_ratio, doubts=doubts))
        conflicts = Figure(value=probe.zero_distance_conflicts, doubts=doubts)
        yield Tracked(f"{probe.metric} conflicts at distance 0", conflicts, "count")


def late(result: ProbeResult, probe: Probe | None = None) -> tuple[Doubt, ...]:
    """What the time limit left undone, of the sets and of one metric's pairs."""
    if result.reached_sets:
        return (progress.unfinished(f"after {result.reached_sets:,} of {result.data[0].sets:,} sets"),)
    if probe and not probe.finished:
        return (progress.unfinished(f"after {probe.solved:,} of {probe.pairs:,} {probe.metric} pairs"),)
    return ()


def _figure(result: ProbeResult, probe: Probe, limit: float) -> Figure:
    if result.non_finite:
        breach = f"The output is NaN or infinite for {counted(len(result.non_finite), 'set')}."
        return Figure(value=probe.max_ratio, breach=breach)
    if probe.zero_distance_conflicts:
        conflicts = counted(probe.zero_distance_conflicts, "pair")
        breach = f"The ratio is infinite for {conflicts} at {probe.metric} distance 0."
        return Figure(value=probe.max_ratio, breach=breach)
    left_out = f"It leaves out {counted(probe.unequal_pairs, 'pair')} of unequal size."
    ceiling = probe.max_ratio_ceiling
    is_open = not probe.finished and (ceiling is None or ceiling > limit)
    return Figure(
        what=f"the largest observed {probe.metric} ratio",
        value=probe.max_ratio,
        conditions=(left_out,) if probe.unequal_pairs else (),
        doubts=(
            *late(result, probe if is_open else None),
            *_doubts(probe, limit, fails(result, "repeatable")),
        ),
        missing=f"No pair of sets has a {probe.metric} ratio."
        if probe.finished
        else str(late(result, probe)[0]),
    )


def _doubts(probe: Probe, limit: float, random: bool) -> Iterator[Doubt]:
    """The allowance for rounding is measured, so for a `random` model it holds the randomness too."""
    if probe.finished and (probe.max_ratio_ceiling is None or probe.max_ratio_ceiling > limit):
        text = "But some distances are only upper bounds, and the true ratio may be above it."
        yield Doubt(subject="distance", text=text, withholds="pass")
    if probe.rounding_ratio is not None and probe.rounding_ratio > limit:
        text = (
            f"But rounding hides the ratio of nearly equal sets, which reads {number(probe.rounding_ratio)}."
        )
        remedy = "Remove the near-duplicates from the data."
        yield Doubt(subject="rounding", text=text, remedy=remedy, withholds="pass")
    if probe.max_ratio_floor is not None and probe.max_ratio_floor <= limit and not random:
        text = f"But the runtime's rounding may explain all that is above {lower(probe.max_ratio_floor)}."
        remedy = "Leave a margin in --max-ratio, or export the model in higher precision."
        yield Doubt(subject="rounding", text=text, remedy=remedy, withholds="fail")
