"""What `harden` returns. A field's name is its JSON key."""

from dataclasses import dataclass
from typing import Literal

from setaudit.doubts import Doubt
from setaudit.report.results import Result


@dataclass(frozen=True, kw_only=True)
class GuardResult:
    """One guard around the model. Shares are of the sets that were finished."""

    guard: Literal["leave-out", "vote"]
    count: int
    groups: int | None
    """Null if single elements are left out."""
    clean_accuracy: float | None = None
    certified_accuracy: float | None = None
    """A share of all the sets. One that the time limit left out is not certified."""
    agreement: float | None = None
    """The share of sets on which the guard gives the model's class."""
    certified_rate: float | None = None
    """Without labels: as `certified_accuracy`, with the model's own classes for labels."""
    certified_sets: tuple[int, ...] = ()
    finished_sets: int = 0
    """How many sets were measured, in a seeded random order."""
    cost: float | None = None
    """Its CPU time on clean sets as a multiple of the model's, estimated."""
    chosen: bool = False

    @property
    def name(self) -> str:
        """Such as `vote, 5 groups`."""
        return self.guard + f", {self.groups} groups" * bool(self.groups)


@dataclass(frozen=True, kw_only=True)
class SavedGuard:
    """The file that `--save` wrote."""

    path: str
    sha256: str


@dataclass(frozen=True, kw_only=True)
class HardenResult(Result):
    """The guards that were measured, and the one that was chosen."""

    command: str = "harden"
    guards: tuple[GuardResult, ...]
    clean_accuracy: float | None
    """Of the model without a guard."""
    method: Literal["pools", "black box"]
    """Whether the guard runs each element once, or the whole model on each subset."""
    optimistic: bool
    """The chosen guard won a comparison on these same sets."""
    saved: SavedGuard | None = None
    assumptions: tuple[str, ...] = ()
    doubts: tuple[Doubt, ...] = ()

    @property
    def chosen(self) -> GuardResult:
        """The guard that `--save` writes."""
        return next(one for one in self.guards if one.chosen)
