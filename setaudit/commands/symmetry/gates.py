"""Judges a `symmetry` result against `--require` and `--max-distortion`."""

from dataclasses import replace

from setaudit.commands.gates import at_most
from setaudit.commands.symmetry.options import SymmetryOptions
from setaudit.commands.symmetry.result import BI_LIPSCHITZ_EXPONENT, Invariance, Separation, SymmetryResult
from setaudit.figures import counted, lower, number, upper
from setaudit.report.results import Gate, Status

_NAME = "max-distortion"
_STATUS: dict[str, Status] = {"holds": "pass", "broken": "fail"}


def gates_of(result: SymmetryResult, options: SymmetryOptions) -> tuple[Gate, ...]:
    gates = [_required(one) for one in result.invariances if one.name in options.require]
    if options.max_distortion is not None:
        gates.append(_distortion(result, options.max_distortion))
    if result.skipped_sets:
        detail = f"The output is not finite on {counted(result.skipped_sets, 'set')}, which went untested."
        gates = [
            replace(one, status="unknown", detail=detail) if one.status == "pass" else one for one in gates
        ]
    return tuple(gates)


def _required(found: Invariance) -> Gate:
    change, allowance = number(found.change, 3), number(found.allowance, 3)
    if found.status == "broken":
        detail = f"A {found.name} moves the output by {change}, where rounding explains {allowance}."
    else:
        detail = f"None of {counted(found.trials, found.name)} moved the output by more than rounding."
    return Gate(
        name=f"require:{found.name}",
        status=_STATUS.get(found.status, "unknown"),
        value=found.change,
        limit=found.allowance,
        detail=found.detail or detail,
    )


def _distortion(result: SymmetryResult, limit: float) -> Gate:
    """Fails on the distortion that pairs prove, and passes only on the most that they allow."""
    broken = [one.name for one in result.invariances if one.status == "broken" and one.name != "reflection"]
    if broken:
        detail = f"The distortion is unbounded: a {broken[0]} changes the output at Procrustes distance 0."
        return Gate(name=_NAME, status="fail", limit=limit, detail=detail)
    separation = result.separation
    if separation is None or separation.overall is None:
        why = "The model's invariance could not be shown" if separation is None else "No two shapes differ"
        return Gate(name=_NAME, status="unknown", limit=limit, detail=f"{why}, so there is no distortion.")

    ratios = separation.overall
    if ratios.distortion is not None and ratios.distortion > limit:
        return at_most(_NAME, ratios.distortion, limit, "the observed distortion")
    if doubt := _doubt(result, separation, ratios.distortion_ceiling, limit):
        detail = f"The observed distortion is at least {lower(ratios.distortion or 1)}, but {doubt}."
        return Gate(name=_NAME, status="unknown", limit=limit, value=ratios.distortion, detail=detail)
    scope = "" if all(family.counted for family in separation.families) else " inside Omega_c"
    what = f"the distortion over the {counted(ratios.pairs, 'pair')} tried{scope}"
    return at_most(_NAME, ratios.distortion_ceiling, limit, what)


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
