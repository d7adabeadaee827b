"""Options of `symmetry`."""

from dataclasses import dataclass

from setaudit.options.common import ModelOptions, TimeOptions
from setaudit.options.data import DataOptions
from setaudit.options.declare import option
from setaudit.options.engine import EngineOptions

SYMMETRIES = ("permutation", "translation", "rotation", "reflection")
DEFAULT_SAMPLE = 100


@dataclass(frozen=True, kw_only=True)
class CoordinateOptions:
    coordinates: str | None = option(
        None, "The features that rigid motions act on. Default: the first 3.", metavar="I,J,K|all"
    )


@dataclass(frozen=True, kw_only=True)
class SymmetryOptions(TimeOptions, ModelOptions, DataOptions, EngineOptions, CoordinateOptions):
    size: int | None = option(
        None, "Points in each generated shape. Default: the model's size, or 8.", metavar="N", minimum=2
    )
    trials: int = option(4, "Random motions of each kind for each set.", metavar="N", minimum=1)
    steps: int | None = option(
        None, "Steps of the collision search; 0 skips it. Default: 4 to 20, by size.", metavar="N", minimum=0
    )
    omega: float = option(
        0.05, "Flag sets whose spread is below C times a round set's.", metavar="C", minimum=0, maximum=1
    )
    require: tuple[str, ...] = option(
        (), "Fail unless the model has this symmetry.", metavar="SYMMETRY", choices=SYMMETRIES, gate=True
    )
    max_distortion: float | None = option(
        None, "Fail if the largest ratio over the smallest is above X.", metavar="X", minimum=1, gate=True
    )
