"""Options of `setaudit distance`."""

from dataclasses import dataclass
from pathlib import Path

from setaudit.options.common import METRICS, SET_METRICS, TimeOptions
from setaudit.options.data import DataOptions
from setaudit.options.declare import option
from setaudit.options.engine import EngineOptions


@dataclass(frozen=True, kw_only=True)
class DistanceOptions(TimeOptions, EngineOptions, DataOptions):
    metric: tuple[str, ...] = option(
        SET_METRICS, "The distance between sets. Repeatable.", metavar="M", choices=METRICS
    )
    save: Path | None = option(
        None, "Write the matrix as .npy. Several metrics are stacked, in order.", metavar="PATH"
    )
