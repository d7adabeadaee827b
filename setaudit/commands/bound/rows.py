"""Joins each proof with the counterexample or the witnesses that fall in its cell."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from setaudit.commands.bound.result import Bound
from setaudit.distances.metric import Metric
from setaudit.errors import InternalError
from setaudit.figures import counted, number
from setaudit.proofs.proof import Proof
from setaudit.search.witness.counterexamples import Kind, Refutation
from setaudit.search.witness.replay import Witness

_TOLERANCE = 1e-6
"""For the float64 rounding of a ratio over a short step."""
_USELESS_GAP, _FAIR_GAP = 1000, 30
_USELESS_REACH = 1e-4
"""A bound is of no use if it lets a move of this share of the region's scale make a change that matters."""

_EDITS: dict[Kind, str] = {
    "reorder": "Reordering a set of {x}",
    "origin": "Adding the origin to a set of {x}",
    "repeat": "Repeating every element of a set of {x}",
    "resize": "Adding a copy to a set of {x} that are all alike",
    "multiplicity": "Changing how often each element occurs in a set of {x}",
}


def row_of(proof: Proof) -> Bound:
    return Bound(
        metric=proof.metric,
        sizes=proof.sizes,
        size=proof.size,
        status="unknown" if proof.upper is None else "proved",
        upper=proof.upper,
        spectral=proof.spectral,
        assumptions=proof.assumptions,
        reason=proof.reason,
        method=proof.method,
        certificate=proof.certificate,
    )


def refuted(proof: Proof, found: Refutation, position: int) -> Bound:
    """Where the proof stopped for the reason that the pair shows, naming the node says enough."""
    explained = proof.node and proof.cause in ("unequal sizes", "multiplicity", "large sets")
    why = f"The cause is node '{found.node or proof.node}'." if explained else proof.reason
    reason = f"{shown(found)} {why}"
    return replace(row_of(proof), status="not_lipschitz", counterexample=position, reason=reason)


def shown(found: Refutation) -> str:
    """What a counterexample does, in a sentence."""
    moves = f"moves the output by {number(found.change, 3)}"
    if found.kind == "jump":
        step = float(np.linalg.norm(found.pair.x - found.pair.y, axis=1).max())
        return f"A step of {number(step, 2)} {moves}: a jump."
    if found.kind == "dilution":
        return f"Replacing one of n equal elements {moves} for every n, while the EMD falls as 1/n."
    return f"{_EDITS[found.kind].format(x=counted(len(found.pair.x), 'element'))} {moves}, at distance 0."


def bracketed(row: Bound, witnesses: Sequence[Witness]) -> Bound:
    """The row with its best witness. Under a proof, only those count that meet its assumptions."""
    fitting = [
        position
        for position, witness in enumerate(witnesses)
        if witness.metric == row.metric
        and row.cell.holds_sizes(len(witness.pair.x), len(witness.pair.y))
        and (witness.exact or row.upper is None)
    ]
    if not fitting or row.status == "not_lipschitz":
        return row
    best = max(fitting, key=lambda position: witnesses[position].ratio)
    lower = witnesses[best].ratio
    if row.upper is None:
        return replace(row, lower=lower, witness=best)
    if lower > row.upper * (1 + _TOLERANCE):
        raise InternalError(
            f"Two sets have a ratio of {lower:.9g} in {Metric(row.metric).label} distance, above the bound "
            f"{row.upper:.9g} that was proved for {row.cell.describe_sizes()}. Do not rely on that bound."
        )
    lower = min(lower, row.upper)
    return replace(row, lower=lower, witness=best, gap=row.upper / lower if lower else None)


def judged(row: Bound, change: float | None, scale: float, searched: bool) -> Bound:
    """Marks a bound that is too large to be of use. `change` is one that matters.

    A long search for a witness settles it, and so does a near witness. Otherwise the test is how small a
    move the bound allows that change.
    """
    if not row.upper:
        return row
    if row.gap is not None and (searched or not _FAIR_GAP < row.gap <= _USELESS_GAP):
        return replace(row, too_large=row.gap > _USELESS_GAP)
    one_element = scale / (row.size or 1) if Metric(row.metric).averages else scale
    return replace(row, too_large=change is not None and change / row.upper < _USELESS_REACH * one_element)
