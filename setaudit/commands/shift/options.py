"""Options of `setaudit shift`."""

from dataclasses import dataclass

from setaudit.commands.perturb.options import TASKS
from setaudit.options.common import METRICS, DomainOptions, ModelOptions, TimeOptions
from setaudit.options.data import DataOptions
from setaudit.options.declare import option
from setaudit.options.engine import EngineOptions


@dataclass(frozen=True, kw_only=True)
class ShiftOptions(TimeOptions, EngineOptions, DataOptions, DomainOptions, ModelOptions):
    metric: tuple[str, ...] = option(
        (),
        "The distance between sets. Repeatable. Default: the one that the model is Lipschitz for.",
        metavar="M",
        choices=METRICS,
    )
    by_size: int | None = option(
        None,
        "Split SOURCE into K bins by set size, and compare the first with the others.",
        metavar="K",
        minimum=2,
    )
    by: str | None = option(
        None, "Split SOURCE by this column, and compare the first group with the others.", metavar="COLUMN"
    )
    reference: str | None = option(
        None, "The group (by name) or bin (by number) to compare with, in place of the first.", metavar="NAME"
    )
    task: str = option("auto", "What the output means.", metavar="TASK", choices=TASKS)
    max_shift: tuple[float | str, ...] = option(
        (),
        "Fail if a target lies further away. METRIC=LIMIT limits one metric. Repeatable.",
        metavar="LIMIT",
        minimum=0,
        gate=True,
    )
    max_accuracy_drop: float | None = option(
        None, "Fail if accuracy on a target falls by more.", metavar="RATE", minimum=0, maximum=1, gate=True
    )
