"""Judges a shift against `--max-shift` and `--max-accuracy-drop`, and names what a baseline compares."""

from collections.abc import Iterator
from dataclasses import replace

from setaudit import progress
from setaudit.commands.gates import Figure, Tracked, judge, limits_by_metric, unmeasured
from setaudit.commands.shift.options import ShiftOptions
from setaudit.commands.shift.result import Shift, ShiftResult
from setaudit.doubts import Doubt
from setaudit.figures import lower, upper
from setaudit.report.results import Gate


def gates_of(result: ShiftResult, options: ShiftOptions) -> tuple[Gate, ...]:
    """One gate for each limit and target."""
    metrics = [one.metric for one in result.metrics]
    limits, gates = limits_by_metric("max-shift", options.max_shift, metrics), []
    for shift in (one for one in result.shifts if one.metric in limits):
        name, limit = _name(result, "max-shift", shift.metric, shift.target), limits[shift.metric]
        gates.append(judge(result, name, _distance(shift, limit), limit))
    if options.max_accuracy_drop is not None:
        for target, drop in {shift.target: shift.accuracy_drop for shift in result.shifts}.items():
            figure = Figure(
                what=f"the drop in accuracy on {target}",
                value=drop,
                doubts=result.doubts,
                missing=f"The drop needs class labels that fit the output, in the source and in {target}.",
                uses_labels=True,
            )
            name = _name(result, "max-accuracy-drop", None, target)
            gates.append(judge(result, name, figure, options.max_accuracy_drop))
    return (*gates, *unmeasured("max-shift", limits, metrics))


def tracked(result: ShiftResult) -> Iterator[Tracked]:
    """Each target's accuracy and distance."""
    for shift in result.shifts:
        accuracy = Figure(value=shift.accuracy, doubts=result.doubts, uses_labels=True)
        yield Tracked(f"accuracy on {shift.target}", accuracy, "rate", higher_is_worse=False)
        distance = Figure(value=shift.wasserstein, doubts=late(shift), uses_output=False)
        yield Tracked(f"{shift.metric} distance to {shift.target}", distance)


def late(shift: Shift) -> tuple[Doubt, ...]:
    """The distance between samples decides nothing about that between all the sets."""
    if shift.reached_sets is None:
        return ()
    ours, theirs = shift.reached_sets
    done = progress.unfinished(f"after comparing {ours:,} sets with {theirs:,} of {shift.target}")
    return (replace(done, withholds="both"),)


def _name(result: ShiftResult, flag: str, metric: str | None, target: str) -> str:
    """The flag, with the metric and the target where there are several."""
    parts = [flag]
    if metric and len(result.metrics) > 1:
        parts.append(metric)
    if len(result.targets) > 1:
        parts.append(target)
    return ":".join(parts)


def _distance(shift: Shift, limit: float) -> Figure:
    """An inexact distance passes on its upper bound and fails on its lower one."""
    what = f"the {shift.metric} Wasserstein distance to {shift.target}"
    if shift.exact or shift.reached_sets:
        missing = " ".join(map(str, late(shift)))
        return Figure(
            what=what, value=shift.wasserstein, doubts=late(shift), missing=missing, uses_output=False
        )
    if shift.lower > limit:
        return Figure(what=f"a lower bound on {what}", value=shift.lower, uses_output=False)
    text = f"But the distance lies between {lower(shift.lower)} and {upper(shift.wasserstein)}."
    doubt = Doubt(subject="distance", text=text, withholds="fail")
    return Figure(
        what=f"an upper bound on {what}", value=shift.wasserstein, doubts=(doubt,), uses_output=False
    )
