"""The gate on the chosen guard's certified accuracy."""

from dataclasses import replace

from setaudit import progress
from setaudit.commands.gates import Figure, judge
from setaudit.commands.harden.options import HardenOptions
from setaudit.commands.harden.result import HardenResult
from setaudit.figures import counted
from setaudit.report.results import Gate

OPTIMISTIC = "The guard was chosen as the best on these same sets, so its figure is optimistic for new ones."


def gates_of(result: HardenResult, options: HardenOptions) -> tuple[Gate, ...]:
    """Sets that the time limit left out rule out a failure if they could make up the difference."""
    if (limit := options.min_certified) is None:
        return ()
    chosen, total, doubts = result.chosen, result.data[0].sets, result.doubts
    if any(
        one.finished_sets < total and len(one.certified_sets) + total - one.finished_sets >= limit * total
        for one in result.guards
    ):
        late = progress.unfinished("before every guard had seen every set")
        doubts = (*doubts, replace(late, withholds="fail"))
    figure = Figure(
        what=f"the accuracy that is certified against {counted(chosen.count, 'planted element')}",
        value=chosen.certified_accuracy,
        evidence="proved",
        conditions=(OPTIMISTIC,) * result.optimistic,
        doubts=doubts,
        missing="Accuracy needs DATA with class labels.",
        uses_labels=True,
    )
    # The guard sorts the elements and runs one set at a time, so the model's own checks do not bear on it.
    model = result.model and replace(result.model, checks=())
    return (judge(replace(result, model=model), "min-certified", figure, limit, "at_least"),)
