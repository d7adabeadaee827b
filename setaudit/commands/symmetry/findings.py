"""Puts what `symmetry` measured into words."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from setaudit.commands.pacing import doubt_findings
from setaudit.commands.symmetry.result import BI_LIPSCHITZ_EXPONENT, Invariance, Separation, SymmetryResult
from setaudit.figures import counted, lower, number, percent
from setaudit.report.results import Finding

if TYPE_CHECKING:
    from setaudit.model.runtime.model import Model

_NEAR_COLLISION = 1e-3
"""A ratio this far below the largest is worth a warning."""
_ADVICE = {
    "permutation": "It is not a set function: pool with a sum, mean, max or attention.",
    "translation": "If position should not matter, subtract each set's centroid.",
    "rotation": "If pose should not matter, align the inputs or use an invariant model from setaudit.nn.",
    "reflection": "If handedness should not matter, pool over a set and its mirror image.",
}


def findings_of(result: SymmetryResult, model: Model) -> tuple[Finding, ...]:
    found = [*_invariances(result), *doubt_findings(result.doubts)]
    if result.separation is not None:
        found += _exponents(result, result.separation, model)
        found += _collisions(result.separation, model)
    found += _data(result)
    return tuple(found)


def _invariances(result: SymmetryResult) -> Iterator[Finding]:
    for one in result.invariances:
        if one.status != "broken" or (one.name == "reflection" and not result.symmetries.rotation):
            continue
        if one.name == "reflection":
            text = f"The model tells mirror images apart: {_effect(one, result)}"
            yield Finding(severity="note", evidence="observed", text=text, advice=_ADVICE[one.name])
        else:
            yield Finding(
                severity="problem" if one.name == "permutation" else "warning",
                evidence="observed",
                text=f"The model is not {one.name} invariant: {_effect(one, result)}",
                advice=_ADVICE[one.name],
            )
    undecided = [one for one in result.invariances if one.status in ("inconclusive", "untested")]
    if undecided:
        text = f"Invariance to {', '.join(one.name for one in undecided)} could not be decided."
        yield Finding(severity="warning", evidence="observed", text=text, advice=undecided[0].detail)


def _effect(found: Invariance, result: SymmetryResult) -> str:
    if found.detail or found.change is None:
        return found.detail[0].lower() + found.detail[1:]
    effect = f"a {found.name} moves the output by {number(found.change, 3)}"
    if result.output_spread == 0:
        return effect + "."
    share = found.change / result.output_spread
    compared = f"{percent(share)} of" if share < 1 else f"{number(share, 2)} times"
    return f"{effect}, {compared} the typical distance between two sets' outputs."


def _exponents(result: SymmetryResult, separation: Separation, model: Model) -> Iterator[Finding]:
    fitted = [(one.exponent, one) for one in separation.families if one.exponent is not None]
    steep = [(exponent, one) for exponent, one in fitted if exponent > BI_LIPSCHITZ_EXPONENT]
    if not steep:
        return
    # Of families that are about equally steep, the later ones are the paper's.
    exponent, family = max(reversed(steep), key=lambda entry: (entry[1].counted, round(entry[0], 1)))
    if not family.counted:
        yield Finding(
            severity="note",
            evidence="estimated",
            text=f"Near needle-like sets the Hölder exponent is {exponent:.2f}. "
            "The summary figures leave them out, because none of the sets tested is near one.",
            advice="The models in setaudit.nn share this limit. It matters if such sets can occur.",
        )
        return
    cause = "Models built on pairwise distances cannot avoid this. "
    yield Finding(
        severity="warning",
        evidence="estimated",
        text=f"The model is not bi-Lipschitz: when {family.description}, the output moves as the Procrustes "
        f"distance to the power {exponent:.2f}, so nearby shapes there look almost alike.",
        advice=(cause if model.structure.pairwise_distances else "")
        + "If small changes of shape matter, try setaudit.nn.BiLipschitz.",
    )


def _collisions(separation: Separation, model: Model) -> Iterator[Finding]:
    """The widest pair that the model confuses. Close pairs along a family are the exponent's business."""
    if separation.overall is None:
        return
    faint = _NEAR_COLLISION * separation.overall.max_ratio
    confused = [
        pair
        for pair in separation.pairs
        if pair.collides or (pair.source in ("sets", "search") and pair.greatest_ratio < faint)
    ]
    if not confused:
        return
    pair = max(confused, key=lambda pair: (pair.i is not None, pair.collides, pair.lower))
    shapes = f"Sets {pair.i} and {pair.j}" if pair.i is not None else f"Two shapes ({pair.source})"
    outputs = "agree to within rounding" if pair.collides else f"differ by {number(pair.output_distance, 3)}"
    advice = "Whatever reads this output cannot tell such shapes apart."
    if model.output_width < separation.degrees_of_freedom:
        advice = (
            f"With {counted(model.output_width, 'output')} for a shape's {separation.degrees_of_freedom} "
            "degrees of freedom, collisions are unavoidable. Audit a wider embedding with --output."
        )
    text = f"{shapes} are at least {lower(pair.lower, 3)} apart, and their outputs {outputs}."
    yield Finding(severity="warning", evidence="observed", text=text, advice=advice)


def _data(result: SymmetryResult) -> Iterator[Finding]:
    if result.degenerate:
        flattest = result.degenerate[0]
        yield Finding(
            severity="warning" if result.separation else "note",
            evidence="observed",
            text=f"Nearly degenerate (in 3-D, collinear): "
            f"{counted(len(result.degenerate), 'set')}, such as set {flattest.set} with a spread of "
            f"{number(flattest.c, 2)} against a threshold of {number(flattest.threshold, 2)}.",
            advice="No bi-Lipschitz guarantee covers such sets, so check the model's answers there. "
            "If these features are not coordinates, name those with --coordinates.",
        )
    if result.skipped_sets:
        yield Finding(
            severity="problem",
            evidence="observed",
            text=f"The output is not finite on {counted(result.skipped_sets, 'set')}, which went untested.",
            advice="Look for a division by zero or an overflow in the model.",
        )
