"""Judges symmetries against `--require` and `--max-distortion`, and names what a baseline compares."""

from collections.abc import Iterator
from dataclasses import replace

from setaudit.commands.gates import Figure, Tracked, judge
from setaudit.commands.symmetry.options import SYMMETRIES, SymmetryOptions
from setaudit.commands.symmetry.result import BI_LIPSCHITZ_EXPONENT, Invariance, Separation, SymmetryResult
from setaudit.doubts import Doubt
from setaudit.figures import counted, number, upper
from setaudit.report.results import Gate


def gates_of(result: SymmetryResult, options: SymmetryOptions) -> tuple[Gate, ...]:
    """One gate for each required symmetry, and one for the distortion."""
    found = {one.name: one for one in result.invariances}
    figures = [
        (f"require:{name}", _required(found[name]), found[name].allowance)
        for name in SYMMETRIES
        if name in options.require
    ]
    if (limit := options.max_distortion) is not None:
        figures.append(("max-distortion", _distortion(result, limit), limit))
    text = f"The output is not finite on {counted(result.skipped_sets, 'set')}, which went untested."
    skipped = (Doubt(subject="coverage", text=text, withholds="pass"),) if result.skipped_sets else ()
    return tuple(
        judge(result, name, replace(figure, doubts=figure.doubts + skipped + _late(result)), limit)
        for name, figure, limit in figures
    )


def tracked(result: SymmetryResult) -> Iterator[Tracked]:
    """Each symmetry, and the distortion."""
    for name, found in zip(SYMMETRIES, result.invariances, strict=True):
        figure = Figure(
            value=getattr(result.symmetries, name) if found.finished else None, doubts=_late(result)
        )
        yield Tracked(f"invariant to {name}", figure, "property", False, untested=result.skipped_sets)
    yield Tracked(
        "distortion", Figure(value=result.distortion, doubts=_late(result)), untested=result.skipped_sets
    )


def _late(result: SymmetryResult) -> tuple[Doubt, ...]:
    return tuple(doubt for doubt in result.doubts if doubt.subject == "coverage")


def _required(found: Invariance) -> Figure:
    if found.status == "broken":
        change, allowance = number(found.change, 3), number(found.allowance, 3)
        breach = f"A {found.name} moves the output by {change}, where rounding explains {allowance}."
        return Figure(value=found.change, breach=found.detail or breach)
    if found.status == "untested":
        return Figure(missing=found.detail)
    holds = f"None of {counted(found.trials, found.name)} moved the output by more than rounding."
    if found.status == "holds":
        return Figure(value=found.change, holds=found.detail or holds)
    return Figure(value=found.change, holds=holds, doubts=(Doubt(subject="rounding", text=found.detail),))


def _distortion(result: SymmetryResult, limit: float) -> Figure:
    """Fails on the distortion that pairs prove, and passes only on the most that they allow."""
    broken = [one.name for one in result.invariances if one.status == "broken" and one.name != "reflection"]
    if broken:
        return Figure(
            breach=f"The distortion is unbounded: a {broken[0]} changes the output at Procrustes distance 0."
        )
    separation = result.separation
    if separation is None or separation.overall is None:
        why = "The model's invariance could not be shown" if separation is None else "No two shapes differ"
        return Figure(missing=" ".join(map(str, result.doubts)) or f"{why}, so there is no distortion.")

    ratios = separation.overall
    observed = Figure(what="the observed distortion", value=ratios.distortion)
    if ratios.distortion is not None and ratios.distortion > limit:
        return observed
    if cause := _doubt(result, separation, ratios.distortion_ceiling, limit):
        doubt = Doubt(subject="distortion", text=f"But {cause}.")
        return replace(observed, missing="The distortion is at least 1.", doubts=(doubt,))
    flat = "Nearly collinear shapes are left out, as none of the sets is one."
    return Figure(
        what=f"the distortion over the {counted(ratios.pairs, 'pair')} tried",
        value=ratios.distortion_ceiling,
        conditions=() if all(family.counted for family in separation.families) else (flat,),
    )


def _doubt(result: SymmetryResult, separation: Separation, ceiling: float | None, limit: float) -> str | None:
    """Why a distortion that was not seen above the limit may still be."""
    if ceiling is None:
        return "some outputs agree to within rounding, so it may be unbounded"
    if ceiling > limit:
        return f"rounding and inexact distances allow up to {upper(ceiling)}"
    if result.holder_exponent is not None and result.holder_exponent > BI_LIPSCHITZ_EXPONENT:
        return f"a Hölder exponent of {result.holder_exponent:.2f} means that it grows without limit"
    for family in separation.families:
        if family.counted and family.exponent is None:
            return f"along the {family.name} family {family.reason}"
    return None
