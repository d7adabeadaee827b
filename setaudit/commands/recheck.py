"""What the commands share when they check the claims of a stored report again."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from setaudit.figures import number
from setaudit.report.results import Status

_CLOSE = 1e-6
"""Another machine's linear algebra rounds differently."""


@dataclass(frozen=True)
class Recheck:
    """The outcome of checking one claim."""

    name: str
    """The claim, such as `bound:emd:any`."""
    status: Status
    """`fail` if the claim does not hold for these files, `unknown` if it could not be checked."""
    detail: str
    """One sentence with the stated and the recomputed figure."""


def outcome(name: str, faults: Iterable[str | None], success: str) -> Recheck:
    """Fails with the first of `faults` that is not empty."""
    fault = next(filter(None, faults), None)
    return Recheck(name, "fail" if fault else "pass", fault or success)


def differs(what: str, stated: float | None, found: float | None, slack: float = 0.0) -> str:
    """A sentence if the two figures differ, else nothing."""
    if stated is None or found is None:
        same = stated is found
    else:
        same = math.isclose(stated, found, rel_tol=_CLOSE, abs_tol=slack)
    return "" if same else f"{what} is stated as {number(stated, 8)} and comes to {number(found, 8)}."


def unproved(what: str, stated: float | None, found: float | None) -> str:
    """A sentence unless the stated upper bound follows from the one found. A larger bound is true as well."""
    return "" if stated is None or (found is not None and stated >= found) else differs(what, stated, found)


def unstated(stated: Iterable[str], needed: Iterable[str]) -> str:
    """A sentence if a proof needs an assumption that the report leaves out."""
    missing = sorted(set(needed) - set(stated))
    return f"The bound rests on other assumptions, such as that {missing[0]}." if missing else ""


def fields(**by_place: str) -> frozenset[str]:
    """Paths for a command's `CHECKED`: `fields(top="a", rows="b c.d")` is `a`, `rows.b` and `rows.c.d`."""
    return frozenset(
        name if place == "top" else f"{place}.{name}"
        for place in by_place
        for name in by_place[place].split()
    )
