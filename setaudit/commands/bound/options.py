"""Options of `setaudit bound`."""

from dataclasses import dataclass
from pathlib import Path

from setaudit.options.common import SET_METRICS, DomainOptions, ModelOptions, TimeOptions
from setaudit.options.data import DataOptions
from setaudit.options.declare import option


@dataclass(frozen=True, kw_only=True)
class BoundOptions(TimeOptions, DataOptions, DomainOptions, ModelOptions):
    metric: tuple[str, ...] = option(
        SET_METRICS, "The distance between sets. Repeatable.", metavar="M", choices=SET_METRICS
    )
    method: str = option(
        "fast",
        "spectral: the product of norms. fast: the closed-form chain. tight: optimised, with a long search.",
        metavar="HOW",
        choices=("spectral", "fast", "tight"),
    )
    effort: float = option(
        1.0, "Scales the number of steps in the search for witnesses.", metavar="X", minimum=0.01, maximum=100
    )
    save: Path | None = option(None, "Write the witness pairs to this .npz file.", metavar="PATH")
    max_bound: tuple[float | str, ...] = option(
        (),
        "Pass only with a proved bound this low. METRIC=LIMIT limits one metric. Repeatable.",
        metavar="LIMIT",
        minimum=0,
        gate=True,
    )
