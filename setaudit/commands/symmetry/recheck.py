"""Replays the motions and the pairs of shapes that a stored `symmetry` report holds."""

import math
from dataclasses import replace

import numpy as np

from setaudit.commands.recheck import Recheck, differs, fields, outcome
from setaudit.commands.session import Session
from setaudit.commands.symmetry.options import SYMMETRIES
from setaudit.commands.symmetry.ratios import Gauge, extremes
from setaudit.commands.symmetry.result import ShapePair
from setaudit.commands.symmetry.subject import ShapeFunction, Subject, gaps, generate_clouds
from setaudit.data.collection import SetCollection
from setaudit.figures import number
from setaudit.options.engine import EngineOptions
from setaudit.report.stored import Plain
from setaudit.threats.motions import move

CHECKED = fields(
    top="holder_exponent distortion generated",
    symmetries="permutation translation rotation reflection",
    invariances="name",
    separation="overall.min_ratio overall.max_ratio overall.distortion overall.distortion_ceiling",
)


def recheck_symmetry(session: Session, report: Plain, sets: SetCollection | None = None) -> list[Recheck]:
    """Check the counterexamples of `report`. That no other motion or pair is worse takes a new run."""
    summary = outcome(
        "symmetry", _summary_faults(report, sets is None), "The summary follows from the tests."
    )
    if sets is None:
        sets = generate_clouds(session.model, report["settings"].get("size"), report["settings"]["seed"])
    subject = Subject(session.model, tuple(report["coordinates"]))
    faults = {
        one["name"]: _motion_fault(subject, sets, one, report["symmetries"][one["name"]])
        for one in report["invariances"]
    }
    separation = report["separation"]
    if separation and separation["overall"]:
        template = sets.take(np.flatnonzero(sets.ids == separation["template"]))
        function = ShapeFunction(replace(subject, float64=separation["float64"]), template)
        gauge = Gauge(function, separation["metric"], EngineOptions())
        faults["distortion"] = _distortion_fault(gauge, separation["overall"], report["distortion"])
    replays = "The stated worst case replays."
    return [summary, *(outcome(f"symmetry:{name}", [fault], replays) for name, fault in faults.items())]


def _summary_faults(report: Plain, generated: bool) -> list[str]:
    separation = report["separation"] or {"families": [], "overall": None}
    fitted = [one["exponent"] for one in separation["families"] if one["counted"]]
    tested = tuple(one["name"] for one in report["invariances"])
    return [
        ""
        if (tested, report["generated"]) == (SYMMETRIES, generated)
        else "Other tests are stated than ran.",
        differs(
            "The exponent", report["holder_exponent"], max((a for a in fitted if a is not None), default=None)
        ),
        "" if separation["overall"] or report["distortion"] is None else "The distortion rests on no pair.",
    ]


def _motion_fault(subject: Subject, sets: SetCollection, stated: Plain, claimed: bool) -> str | None:
    if claimed != (stated["status"] in ("holds", "inconclusive")):
        return "The summary contradicts the test's own status."
    worst = stated["worst"]
    if worst is None:
        trivial = stated["name"] == "rotation" and len(subject.columns) == 1
        return None if trivial or not claimed else "The test states no worst motion."
    source, order = sets.take(np.flatnonzero(sets.ids == worst["set"])), np.array(worst["order"])
    points, matrix = np.array(worst["points"]), np.array(worst["matrix"])
    if len(source) != 1 or not (worst["disturbed"] or np.array_equal(points, source[0])):
        return f"The stated points are not those of set {worst['set']}."
    if sorted(order) != list(range(len(points))) or not np.allclose(matrix @ matrix.T, np.eye(len(matrix))):
        return "The stated motion is not rigid."

    both = source.take([0, 0])
    if source.tokens is None:
        both = both.with_sets(
            [points, move(points[order], matrix, np.array(worst["shift"]), subject.columns)]
        )
    else:
        both = both.with_tokens([source.tokens, source.tokens[order]])
    outputs = subject.run(both)
    change = float(gaps(*outputs))
    expected = math.inf if stated["change"] is None else stated["change"]
    if not math.isclose(change, expected, abs_tol=stated["allowance"]):
        return f"The change is stated as {number(expected)} and comes to {number(change)}."
    if claimed and expected > stated["allowance"]:
        return f"The symmetry is claimed, but the stated motion moves the output by {number(change)}."
    from_checks = stated["name"] == "permutation" and not subject.model.invariant
    if not claimed and expected <= stated["allowance"] and not from_checks:
        return "The symmetry is denied, but the stated motion moves the output by no more than rounding."
    return None


def _distortion_fault(gauge: Gauge, ratios: Plain, headline: float | None) -> str | None:
    pairs = [ShapePair(**ratios[end]) for end in ("smallest", "largest")]
    for pair in pairs:
        seen = gauge.observe([np.array(pair.x), np.array(pair.y)])
        (found,) = gauge.pairs(pair.source, seen, np.array([0]), np.array([1]))
        if found is None or not np.allclose(
            (found.lower, found.distance), (pair.lower, pair.distance), atol=0
        ):
            return f"A pair stated to be {number(pair.distance)} apart is not."
        if abs(found.output_distance - pair.output_distance) > 4 * found.rounding:
            stated, replayed = number(pair.output_distance), number(found.output_distance)
            return f"An output distance is stated as {stated} and comes to {replayed}."
    derived = extremes(pairs)
    figures = (ratios["min_ratio"], ratios["max_ratio"], ratios["distortion"], headline)
    if derived is None or figures != (derived.min_ratio, derived.max_ratio, *[derived.distortion] * 2):
        return "The ratios and the distortion do not follow from the stated pairs."
    if (ratios["distortion_ceiling"] or math.inf) < (derived.distortion_ceiling or math.inf) * (1 - 1e-9):
        return "The stated pairs allow a larger distortion than the stated ceiling."
    return None
