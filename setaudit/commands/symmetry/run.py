"""The `symmetry` command."""

from dataclasses import replace
from typing import Any

import numpy as np

from setaudit import progress
from setaudit.arrays import Floats
from setaudit.commands.pacing import within_reach
from setaudit.commands.perturb.plan import turns
from setaudit.commands.session import DataSource, ModelSource, Session
from setaudit.commands.symmetry.findings import findings_of
from setaudit.commands.symmetry.gates import gates_of
from setaudit.commands.symmetry.invariance import InvarianceTest, takes_coordinates
from setaudit.commands.symmetry.options import DEFAULT_SAMPLE, SYMMETRIES, SymmetryOptions
from setaudit.commands.symmetry.result import (
    DegenerateSet,
    Invariance,
    Separation,
    Symmetries,
    SymmetryResult,
)
from setaudit.commands.symmetry.subject import Subject, gaps, generate_clouds, roundness
from setaudit.data.collection import SetCollection
from setaudit.distances.metric import Metric
from setaudit.errors import InputError
from setaudit.options.build import build_options
from setaudit.options.common import timed
from setaudit.threats.motions import coordinate_columns

_YARDSTICKS = 8
_ROUND_SHARE = 0.12
"""Of a time limit, for one run of the model on the sets."""


@timed
def symmetry(model: ModelSource, data: DataSource = None, **options: Any) -> SymmetryResult:
    """Find which rigid motions `model` ignores, and whether it keeps different shapes apart.

    Without `data`, clouds are generated. The options are the fields of `SymmetryOptions`, such as
    `require=["rotation"]`, `max_distortion=100` and `coordinates="0,1"`.
    """
    chosen = build_options(SymmetryOptions, options)
    return run_symmetry(Session(model, chosen), data, chosen)


def run_symmetry(session: Session, data: DataSource, options: SymmetryOptions) -> SymmetryResult:
    generated = data is None
    if generated:
        given = generate_clouds(session.model, options.size, options.seed)
    else:
        given = session.sets(data, options, DEFAULT_SAMPLE)
    reached = within_reach(given, session.model.run, _ROUND_SHARE, options.seed)
    doubts = [progress.unfinished(f"after {len(reached):,} of {len(given):,} sets")] * (reached is not given)
    test, found = _prepare(session, reached, generated, options), {}
    with progress.task("Moving sets", len(SYMMETRIES), "--sample N, --points N or --trials N") as advance:
        for name, share in turns(SYMMETRIES, lambda name: name in options.require):
            with progress.time_share(share):
                found[name] = test.measure(name)
            advance(1)
    found = {name: found[name] for name in SYMMETRIES}

    degenerate = () if generated else _degenerate_sets(test.subject, reached, options.omega)
    separation, late = None, [replace(progress.unfinished("before the distortion"), subject="distortion")]
    with progress.abandoned_if_late():
        separation, late = _separation(test, found, generated, bool(degenerate), options), []
    families = separation.families if separation else ()
    exponents = [one.exponent for one in families if one.counted and one.exponent is not None]
    result = SymmetryResult(
        symmetries=Symmetries(
            **{name: one.status in ("holds", "inconclusive") for name, one in found.items()}
        ),
        holder_exponent=max(exponents, default=None),
        distortion=separation.overall.distortion if separation and separation.overall else None,
        coordinates=test.subject.columns,
        sets=len(test.sets),
        generated=generated,
        skipped_sets=len(reached) - len(test.sets),
        output_spread=test.spread,
        invariances=tuple(found.values()),
        separation=separation,
        degenerate=degenerate,
        doubts=(*doubts, *late),
        **session.header(options, *([] if generated else [given])),
    )
    return replace(result, gates=gates_of(result, options), findings=findings_of(result, session.model))


def _prepare(
    session: Session, sets: SetCollection, generated: bool, options: SymmetryOptions
) -> InvarianceTest:
    """Run the unmoved sets, and settle which features are coordinates."""
    model = session.model
    subject = Subject(model, coordinate_columns(options.coordinates, model.dim))
    outputs = subject.run(sets)
    finite = np.flatnonzero(np.isfinite(outputs).all(axis=1))
    if not len(finite):
        remedy = "Give DATA that it was made for." if generated else "Check the data's scale and columns."
        raise InputError(f"{model.path}: its output is not finite on any of the {len(sets)} sets. {remedy}")
    sets, outputs = sets.take(finite), outputs[finite]
    spread = _spread(subject, sets, outputs, np.random.default_rng([options.seed, 7]))
    test = InvarianceTest(subject, sets, outputs, spread, options.trials, options.seed)

    if options.coordinates is None and len(subject.columns) < model.dim:
        # Invariance in all the features implies it in the first three, so this can only ask for more.
        wide = replace(test, subject=Subject(model, tuple(range(model.dim))))
        if replace(wide, rounds=1).measure("rotation").status == "holds":
            return wide
    return test


def _spread(subject: Subject, sets: SetCollection, outputs: Floats, rng: np.random.Generator) -> float:
    """The root mean square distance between outputs. Too few sets are joined by stretched copies."""
    if len(sets) < _YARDSTICKS and takes_coordinates(subject):
        copies = sets.take([0] * _YARDSTICKS)
        stretched = copies.with_sets(one * rng.uniform(0.5, 1.5, one.shape) for one in copies)
        outputs = np.concatenate([outputs, subject.run(stretched)])
        outputs = outputs[np.isfinite(outputs).all(axis=1)]
    return float(np.sqrt(2 * np.mean(gaps(outputs, outputs.mean(axis=0)) ** 2)))


def _degenerate_sets(subject: Subject, sets: SetCollection, omega: float) -> tuple[DegenerateSet, ...]:
    """The nearly degenerate sets, the flattest first. In the plane there are none."""
    dim = len(subject.columns)
    if dim < 3 or not takes_coordinates(subject):
        return ()
    flagged = []
    for index, points in zip(sets.ids, sets, strict=True):
        share, round_c = roundness(points[:, list(subject.columns)]), len(points) ** (-(dim - 1) / 2)
        if share < omega:
            flagged.append(DegenerateSet(set=int(index), c=share * round_c, threshold=omega * round_c))
    return tuple(sorted(flagged, key=lambda one: one.c))


def _separation(
    test: InvarianceTest,
    found: dict[str, Invariance],
    generated: bool,
    degenerate: bool,
    options: SymmetryOptions,
) -> Separation | None:
    if any(found[name].status != "holds" for name in ("permutation", "translation", "rotation")):
        return None
    from setaudit.commands.symmetry.separation import measure_separation

    metric = Metric.for_shapes(mirrored=found["reflection"].status == "holds").value
    return measure_separation(
        test.subject, test.sets, metric, options, generated=generated, degenerate=degenerate
    )
