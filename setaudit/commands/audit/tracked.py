"""The figures of a report that are compared with a baseline. They are read from its JSON form."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from setaudit.commands.symmetry.options import SYMMETRIES
from setaudit.report.results import Evidence
from setaudit.report.stored import Plain

_REGIMES = {"any": "any size", "equal": "size {}", "at_most": "size up to {}"}


@dataclass(frozen=True)
class Tracked:
    name: str
    value: float | None
    """Infinite if it was shown that no finite value exists."""
    kind: Literal["size", "rate", "count", "property"] = "size"
    higher_is_worse: bool = True
    evidence: Evidence = "observed"


def tracked_figures(part: str, report: Plain) -> dict[str, Tracked]:
    return {figure.name: figure for figure in TRACKERS[part](report)}


def _of_bound(report: Plain) -> Iterator[Tracked]:
    for bound in report["bounds"]:
        upper = float("inf") if bound["status"] == "not_lipschitz" else bound["upper"]
        sizes = _REGIMES[bound["sizes"]].format(bound["size"])
        yield Tracked(f"{bound['metric']} bound, {sizes}", upper, evidence="proved")


def _of_probe(report: Plain) -> Iterator[Tracked]:
    yield Tracked("sets with non-finite output", len(report["non_finite"]), "count")
    for probe in report["probes"]:
        yield Tracked(f"{probe['metric']} largest ratio", probe["max_ratio"])
        yield Tracked(f"{probe['metric']} conflicts at distance 0", probe["zero_distance_conflicts"], "count")


def _of_perturb(report: Plain) -> Iterator[Tracked]:
    yield Tracked("clean accuracy", report["clean_accuracy"], "rate", higher_is_worse=False)
    for attack in report["attacks"]:
        budget = attack["count"] if attack["eps"] is None else attack["eps"]
        name = attack["attack"] if budget is None else f"{attack['attack']}:{budget:.12g}"
        yield Tracked(f"{name} accuracy", attack["accuracy"], "rate", higher_is_worse=False)
        yield Tracked(f"{name} flip rate", attack["flip_rate"], "rate")
        yield Tracked(f"{name} certified", attack["certified_accuracy"], "rate", False, "proved")
        yield Tracked(f"{name} mean output change", (attack["output_change"] or {}).get("mean"))
        yield Tracked(f"{name} error", attack["error"])
        yield Tracked(f"{name} non-finite share", attack["non_finite_rate"], "count")


def _of_shift(report: Plain) -> Iterator[Tracked]:
    for shift in report["shifts"]:
        yield Tracked(f"accuracy on {shift['target']}", shift["accuracy"], "rate", higher_is_worse=False)
        yield Tracked(f"{shift['metric']} distance to {shift['target']}", shift["wasserstein"])


def _of_symmetry(report: Plain) -> Iterator[Tracked]:
    for name in SYMMETRIES:
        yield Tracked(f"invariant to {name}", report["symmetries"][name], "property", higher_is_worse=False)
    yield Tracked("distortion", report["distortion"])


TRACKERS: dict[str, Callable[[Plain], Iterator[Tracked]]] = {
    "bound": _of_bound,
    "probe": _of_probe,
    "perturb": _of_perturb,
    "shift": _of_shift,
    "symmetry": _of_symmetry,
}
