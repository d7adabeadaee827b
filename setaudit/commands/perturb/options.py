"""Options of `setaudit perturb`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from setaudit.commands.symmetry.options import CoordinateOptions
from setaudit.options.common import DomainOptions, ModelOptions
from setaudit.options.data import DataOptions
from setaudit.options.declare import option

ATTACKS = (
    "add",
    "noise",
    "jitter",
    "replace",
    "drop",
    "duplicate",
    "rotate",
    "reflect",
    "pgd",
    "add-worst",
    "drop-worst",
)
TASKS = ("auto", "classification", "regression", "embedding")
SEARCHES = ("auto", "queries")
CERTIFICATES = ("auto", "none", "lipschitz", "fast", "tight", "exhaustive")


@dataclass(frozen=True, kw_only=True)
class PerturbOptions(ModelOptions, DomainOptions, DataOptions, CoordinateOptions):
    attack: tuple[str, ...] = option(
        ("add", "noise"), "What to do to each set. Repeatable.", metavar="A", choices=ATTACKS
    )
    eps: tuple[float, ...] = option(
        (),
        "How far noise, jitter and pgd move elements. Repeatable. Default: from the data's scale.",
        metavar="E",
        minimum=0,
    )
    count: tuple[int, ...] = option(
        (1,), "How many elements are added, replaced or dropped. Repeatable.", metavar="K", minimum=1
    )
    scale: Any = option(
        None, "The unit of eps for each feature; 'data' takes each one's deviation.", metavar="S,S,..."
    )
    """`"data"`, `"1,1,0.1"` or a sequence with one number per feature."""
    freeze: tuple[int, ...] = option(
        (), "A feature that must keep real values, counted from 0. Repeatable.", metavar="I", minimum=0
    )
    task: str = option("auto", "What the output means.", metavar="TASK", choices=TASKS)
    repeats: int = option(3, "Draws of each random attack.", metavar="N", minimum=1)
    restarts: int = option(3, "Starts of each worst-case search.", metavar="N", minimum=1)
    steps: int = option(30, "Steps from each start.", metavar="N", minimum=1)
    search: str = option(
        "auto", "'queries' searches without gradients, and needs no torch.", metavar="HOW", choices=SEARCHES
    )
    certify: str = option("auto", "How hard to try to prove sets safe.", metavar="HOW", choices=CERTIFICATES)
    save: Path | None = option(None, "Write the most damaging attack's sets as an .npz file.", metavar="PATH")
    max_flip_rate: float | None = option(
        None, "Fail if more predictions change.", metavar="RATE", minimum=0, maximum=1, gate=True
    )
    max_accuracy_drop: float | None = option(
        None, "Fail if accuracy falls by more.", metavar="RATE", minimum=0, maximum=1, gate=True
    )
    max_output_change: float | None = option(
        None, "Fail if any set's output moves further.", metavar="NORM", minimum=0, gate=True
    )
    min_certified: float | None = option(
        None, "Fail if the proved accuracy is lower.", metavar="RATE", minimum=0, maximum=1, gate=True
    )
