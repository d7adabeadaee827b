"""Judges bounds against `--max-bound`, and names those that a baseline compares."""

import math
from collections.abc import Iterator
from dataclasses import replace

from setaudit.commands.bound.options import BoundOptions
from setaudit.commands.bound.result import Bound, BoundResult
from setaudit.commands.gates import Figure, Tracked, assuming, judge, limits_by_metric, unmeasured
from setaudit.distances.metric import Metric
from setaudit.figures import lower, number
from setaudit.report.results import Gate

_REGIMES = {"any": "any size", "equal": "size {}", "at_most": "size up to {}"}


def gates_of(result: BoundResult, options: BoundOptions) -> tuple[Gate, ...]:
    """One gate for each limit. Only a proof passes; a counterexample or a witness can fail without one."""
    limits, gates = limits_by_metric("max-bound", options.max_bound, options.metric), []
    for bound in (one for one in result.stated if one.metric in limits):
        figure, limit = _figure(result, bound), limits[bound.metric]
        what = _what(bound)
        if bound.status == "not_lipschitz":
            figure = replace(figure, breach=f"There is no {what}: see the counterexample.")
        elif bound.lower is not None and bound.lower > limit:
            breach = f"Two sets have a ratio of {lower(bound.lower)}, so no {what} is within {number(limit)}."
            figure = replace(figure, value=bound.upper or bound.lower, breach=breach, doubts=())
        elif any(_covers_data(other, bound.metric, limit) for other in result.bounds):
            figure = replace(figure, doubts=())
        name = f"max-bound:{bound.metric}" if len(result.stated) > 1 else "max-bound"
        gates.append(judge(result, name, figure, limit))
    return (*gates, *unmeasured("max-bound", limits, options.metric))


def tracked(result: BoundResult) -> Iterator[Tracked]:
    """Every row. Where DATA lies outside a proof, that is the same for the approved one or an assumption."""
    for bound in result.bounds:
        upper = math.inf if bound.status == "not_lipschitz" else bound.upper
        name = f"{bound.metric} bound, {_REGIMES[bound.sizes].format(bound.size)}"
        cut_short = tuple(doubt for doubt in bound.doubts if doubt.subject == "coverage")
        figure = replace(_figure(result, bound), value=upper, doubts=cut_short)
        yield Tracked(name, figure, assumptions=bound.assumptions)


def _what(bound: Bound) -> str:
    return f"{Metric(bound.metric).label} bound for {bound.cell.describe_sizes()}"


def _figure(result: BoundResult, bound: Bound) -> Figure:
    return Figure(
        what=f"the proved {_what(bound)}",
        value=bound.upper,
        evidence="proved",
        conditions=assuming(bound.assumptions),
        doubts=bound.doubts,
        missing=f"No {_what(bound)} is proved. {bound.reason}",
        uses_data=result.settings.get("box") == "data",
    )


def _covers_data(bound: Bound, metric: str, limit: float) -> bool:
    """Whether this row, which may be for other sizes than the stated ones, holds DATA within the limit."""
    is_met = all(doubt.subject != "condition" for doubt in bound.doubts)
    return bound.metric == metric and bound.upper is not None and bound.upper <= limit and is_met
