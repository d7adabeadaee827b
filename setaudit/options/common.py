"""Options that several commands share."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ParamSpec, TypeVar

from setaudit.options.build import build_options
from setaudit.options.declare import option
from setaudit.progress import command_limit

P = ParamSpec("P")
T = TypeVar("T")

SET_METRICS = ("emd", "hausdorff", "matching")
RIGID_METRICS = ("procrustes", "procrustes-proper", "hard-gw")
METRICS = SET_METRICS + RIGID_METRICS
ROLES = ("set", "mask", "padding", "lengths", "context")


@dataclass(frozen=True, kw_only=True)
class SeedOptions:
    seed: int = option(0, "Seed for every random choice.", metavar="N", minimum=0)


@dataclass(frozen=True, kw_only=True)
class TimeOptions:
    time_limit: float | None = option(
        None,
        "Stop in time, and report what was done. A gate that this does not decide is unknown.",
        metavar="SECONDS",
        minimum=0,
    )


def timed(command: Callable[P, T]) -> Callable[P, T]:
    """Run a command's function under its `time_limit` keyword, which `progress.time_left` counts down."""

    @functools.wraps(command)
    def limited(*arguments: P.args, **options: P.kwargs) -> T:
        given = {key: options[key] for key in ("time_limit", "time-limit") if key in options}
        with command_limit(build_options(TimeOptions, given).time_limit):
            return command(*arguments, **options)

    return limited


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """Which function of the model file is audited."""

    output: str | None = option(None, "The output or internal tensor to audit.", metavar="NAME")
    logits: bool = option(False, "Strip a final softmax, log-softmax or sigmoid.")
    input: tuple[str, ...] = option(
        (), f"Override an input's role: {', '.join(ROLES)}. Repeatable.", metavar="NAME=ROLE"
    )
    set_axis: int | None = option(None, "The axis of the set input that lists elements.", metavar="K")
    allow: tuple[str, ...] = option(
        (),
        "A check that the model is known to fail. Gates on observed figures are still decided. Repeatable.",
        metavar="CHECK",
        choices=("order", "repeatable"),
    )


@dataclass(frozen=True, kw_only=True)
class SizeOptions:
    size: int | None = option(None, "Sets have exactly N elements.", metavar="N", minimum=1)


@dataclass(frozen=True, kw_only=True)
class DomainOptions(SizeOptions):
    """The sets that a proof has to cover."""

    max_size: int | None = option(None, "Sets have at most N elements.", metavar="N", minimum=1)
    box: Any = option(None, "Every feature lies in this range; 'data' takes the data's.", metavar="LO,HI")
    """`"LO,HI"`, `"data"`, a pair of numbers, or one pair per feature."""
