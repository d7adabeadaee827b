"""Options that say how data is read and which sets are used."""

from dataclasses import dataclass
from pathlib import Path

from setaudit.options.common import SeedOptions
from setaudit.options.declare import option

NORMALIZATIONS = ("none", "centre", "center", "unit-ball", "standard")


@dataclass(frozen=True, kw_only=True)
class DataOptions(SeedOptions):
    split: str | None = option(None, "Use only the sets of this split.", metavar="NAME")
    first: int | None = option(None, "Use only the first N sets.", metavar="N", minimum=1)
    sample: int | str | None = option(None, "Use a seeded sample of N sets, or all.", metavar="N|all")
    points: int | None = option(
        None, "Use a seeded subsample of each set; a mesh is sampled on its surface.", metavar="N", minimum=1
    )
    normalize: str = option(
        "none",
        "Per set: centre it, fit it in the unit-ball, or make it standard (zero mean, unit variance).",
        metavar="HOW",
        choices=NORMALIZATIONS,
    )
    columns: str | None = option(
        None,
        "The features to use: names of columns or arrays, numbers from 0, ranges such as 0-2, or all.",
        metavar="A,B,...",
    )
    channels: str | None = option(
        None,
        "Whether arrays hold the features on their first or last axis.",
        metavar="first|last",
        choices=("first", "last"),
    )
    pad_value: float | None = option(
        None, "Rows that hold only this value (or nan) are padding.", metavar="V"
    )
    labels: Path | None = option(None, "Read the labels from this file.", metavar="FILE")
    class_names: str | None = option(
        None, "The classes in the model's order: a list, or a file with one per line.", metavar="A,B,...|FILE"
    )
    set_column: str | None = option(
        None, "The table column that groups rows into sets, if not set_id.", metavar="NAME"
    )
    label_column: str | None = option(
        None, "The column or array that holds the class, if not label.", metavar="NAME"
    )
    decimal: str | None = option(
        None, "The decimal mark of a text table.", metavar="point|comma", choices=("point", "comma")
    )
    labels_by: str | None = option(
        None,
        "How --labels is matched to the sets: by position, or by the column that names them.",
        metavar="position|COLUMN",
    )
    bin_fields: str | None = option(
        None,
        "The numbers of each point in a raw .bin scan, such as x,y,z,intensity or float64:x,y,z.",
        metavar="A,B,...",
    )
