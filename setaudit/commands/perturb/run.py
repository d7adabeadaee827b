"""The `perturb` command."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from setaudit import progress
from setaudit.arrays import Bools, Floats
from setaudit.commands.perturb.attack import Attacker
from setaudit.commands.perturb.certificates import Certificates, Certified
from setaudit.commands.perturb.constants import Constants
from setaudit.commands.perturb.findings import findings, most_damaging
from setaudit.commands.perturb.gates import gates_of
from setaudit.commands.perturb.options import LIMITS, Limits, PerturbOptions
from setaudit.commands.perturb.plan import Row, plan, threat_of
from setaudit.commands.perturb.result import (
    AttackResult,
    DiscreteFeature,
    OwnRandomness,
    PerturbResult,
    Saved,
    SetResult,
)
from setaudit.commands.perturb.setting import Setting
from setaudit.commands.perturb.statistics import clopper_pearson
from setaudit.commands.perturb.summary import skipped, summarise, summary_of
from setaudit.commands.perturb.tally import Tally, WithinClass
from setaudit.commands.session import DataSource, ModelSource, Session
from setaudit.data.save import save_sets
from setaudit.errors import InputError, InternalError
from setaudit.files import spares_inputs
from setaudit.options.build import build_options
from setaudit.search.verifier import Replay
from setaudit.threats.threat import Move, Threat

_ASSUMPTIONS = (
    "Proofs are about these sets only, and inputs as the model receives them, after rounding to its type.",
    "They hold in real arithmetic. A certified margin also exceeds an estimate of the runtime's rounding.",
)
_OVERFLOW = "The runtime overflows where real arithmetic does not, so proofs do not carry over to it."


@spares_inputs
def perturb(model: ModelSource, data: DataSource, **options: Any) -> PerturbResult:
    """Add, move and drop elements, and report what that does to the model's predictions.

    Each attack runs at each of its budgets (`eps` or `count`), and only what replays on the native runtime
    counts. For a classifier, certificates bound the worst case from the other side:
    certified accuracy <= accuracy under the worst change <= attacked accuracy.
    """
    built = build_options(PerturbOptions, options)
    return run_perturb(Session(model, built), data, built)


def run_perturb(session: Session, data: DataSource, options: PerturbOptions) -> PerturbResult:
    """`perturb` on a loaded model."""
    if options.save and options.save.suffix != ".npz":
        raise InputError(f"--save {options.save}: the sets are written as an .npz file. Give such a name.")
    sets = session.sets(data, options)
    setting = Setting(session, sets, options)
    measured = _measure(setting)
    certificates = measured.certificates
    proves = certificates.has_radii or any(one.allowed_change or one.certificate for one in measured.attacks)
    result = PerturbResult(
        attacks=measured.attacks,
        certified_radius=summary_of(certificates.radii[setting.right]) if certificates.has_radii else None,
        sets=set_results(setting, certificates.radii if certificates.has_radii else None),
        assumptions=assumptions(setting) if proves else (),
        randomness=_randomness(setting) if setting.is_random else None,
        saved=_save(setting, measured),
        **before_attacks(setting),
        **session.header(options, sets),
    )
    return replace(
        result,
        gates=gates_of(result, options),
        findings=findings(setting, result),
        settings={**result.settings, **{key: _as_stored(result.settings[key]) for key in LIMITS}},
    )


@dataclass(frozen=True, eq=False)
class _Measured:
    attacks: tuple[AttackResult, ...]
    tallies: tuple[Tally | None, ...]
    certificates: Certificates


def _measure(setting: Setting) -> _Measured:
    rows, attacker = plan(setting), Attacker(setting)
    methods = [attacker.method(row) for row in rows]
    constants, classes = Constants(setting, rows), WithinClass(setting)
    tallies = {
        row: Tally(setting, row, attacker.draws(row), constants, classes) for row in rows if not row.obstacle
    }
    carry_out(setting, attacker, list(tallies.values()))
    certificates = Certificates(setting, constants, rows)
    certified = _certify(setting, certificates, list(tallies.values()))
    attacks = []
    for row, method in zip(rows, methods, strict=True):
        if row.obstacle:
            attacks.append(skipped(setting, row, method, row.obstacle))
            continue
        proved = certified.get(row.budget) or Certified(reason=row.budget.uncertified)
        result = summarise(tallies[row], method, proved, constants)
        if row.attack.search and result.status != "skipped":
            doubts = tuple(map(str, getattr(attacker, "doubts", lambda row: ())(row)))  # TEMPORARY
            result = replace(result, reliable=not doubts, doubts=doubts)
        attacks.append(replace(result, class_distances=classes.compare(tallies[row].moved)))
    return _Measured(tuple(attacks), tuple(tallies.get(row) for row in rows), certificates)


def carry_out(setting: Setting, attacker: Attacker, tallies: list[Tally]) -> None:
    """Run the attack of each tally, chunk by chunk."""
    total = sum(tally.applied.size for tally in tallies)
    with progress.task("Attacking", total) as advance:
        for chunk in setting.chunks():
            last: dict[str, Replay] = {}
            for tally in tallies:
                row = tally.row
                for draw, replay in enumerate(attacker.replays(row, chunk, last.get(row.name))):
                    tally.record(draw, chunk, replay)
                    last = {row.name: replay}
                    advance(len(chunk.sets))


def _certify(setting: Setting, certificates: Certificates, tallies: list[Tally]) -> dict[Threat, Certified]:
    """Larger radii go first, since what they prove holds for the smaller ones."""
    threats = list(dict.fromkeys(tally.row.budget for tally in tallies if not tally.row.budget.uncertified))
    radii = [threat.radius for threat in threats if isinstance(threat, Move) and threat.radius]
    asked = setting.options.certify != "auto" or "pgd" in setting.options.attack
    certificates.find_radii(min(radii) if radii and asked else None)
    certified = {}
    for threat in sorted(threats, key=lambda one: -one.radius if isinstance(one, Move) else 0):
        covered = [tally for tally in tallies if _covers(threat, tally.row)]
        broken = np.any([tally.broken for tally in covered], axis=0)
        certified[threat] = certificates.certify(threat_of(threat), broken)
        if _overflowed(certified[threat], covered):
            certificates.has_radii = False
            return dict.fromkeys(threats, Certified(reason=_OVERFLOW))
        _check(setting, certified[threat], broken, threat)
    return certified


def _covers(threat: Threat, row: Row) -> bool:
    if isinstance(threat, Move) and isinstance(row.budget, Move):
        return row.budget.radius <= threat.radius
    return row.budget == threat


def _overflowed(certified: Certified, tallies: list[Tally]) -> bool:
    safe = certified.sets
    return safe is not None and any(np.isinf(tally.change[:, safe]).any() for tally in tallies)


def _check(setting: Setting, certified: Certified, broken: Bools, threat: Threat) -> None:
    if certified.sets is not None and (both := np.flatnonzero(certified.sets & broken)).size:
        raise InternalError(
            f"Set {setting.sets.ids[both[0]]} is certified against {threat}, and an attack within that "
            "budget changed its prediction. Do not rely on the certificates for this model."
        )


def _as_stored(limits: Limits) -> Any:
    """One limit for all attacks is stored as a number, and no limit as null."""
    return limits[0] if len(limits) == 1 and not isinstance(limits[0], str) else limits or None


def before_attacks(setting: Setting) -> dict[str, Any]:
    """The result's fields that follow from the model, the sets and the options alone."""
    box, categories, accuracy = setting.domain.region, setting.domain.categories, setting.clean_accuracy
    return {
        "task": setting.output.task,
        "clean_accuracy": accuracy,
        "population_interval": None if accuracy is None else clopper_pearson(accuracy, len(setting.sets)),
        "misclassified": None if accuracy is None else int(np.count_nonzero(~setting.right)),
        "box": tuple(zip(box.low.tolist(), box.high.tolist(), strict=True)),
        "scale": tuple(setting.domain.scale.tolist()),
        "set_ids": tuple(setting.sets.ids.tolist()),
        "attacked_inputs": tuple(one.name for one in setting.model.signature.having("set")),
        "discrete_features": tuple(DiscreteFeature(kind=kind, features=group) for kind, group in categories),
        "caveats": tuple(_caveats(setting)),
        "doubts": setting.doubts,
    }


def _caveats(setting: Setting) -> Iterator[str]:
    kept = [
        f"{group[0]}{f'-{group[-1]}' * (len(group) > 1)} ({kind})"
        for kind, group in setting.domain.categories
    ]
    if kept:
        yield f"These features were recognised as categories, and are never moved: {', '.join(kept)}."


def assumptions(setting: Setting) -> tuple[str, ...]:
    """What every proved figure takes for granted."""
    inside = () if setting.box_of_proofs is None else ("Every element stays in the box.",)
    return (*_ASSUMPTIONS, *inside, *setting.model.structure.assumptions)


def set_results(setting: Setting, radii: Floats | None) -> tuple[SetResult, ...]:
    """The prediction and margin of each set with a finite output."""
    if not setting.output.classifies:
        return ()
    ranked = np.sort(setting.output.scores(setting.outputs), axis=1)
    return tuple(
        SetResult(
            set=int(setting.sets.ids[position]),
            label=None if setting.labels is None else int(setting.labels[position]),
            prediction=int(setting.predictions[position]),
            margin=float(ranked[position, -1] - ranked[position, -2]),
            certified_radius=None if radii is None else float(radii[position]),
        )
        for position in np.flatnonzero(setting.finite)
    )


def _randomness(setting: Setting) -> OwnRandomness:
    again = np.stack([setting.model.run(setting.sets) for _ in range(setting.options.repeats)])
    predictions = setting.output.predictions(again)
    return OwnRandomness(
        flip_rate=float(setting.flipped(predictions).mean()) if setting.output.classifies else None,
        accuracy=None if setting.labels is None else float(np.mean(predictions == setting.labels)),
        output_change=summary_of(np.linalg.norm(again - setting.outputs, axis=-1)),
    )


def _save(setting: Setting, measured: _Measured) -> Saved | None:
    if (path := setting.options.save) is None:
        return None
    attack = most_damaging(measured.attacks)
    tally = measured.tallies[measured.attacks.index(attack)] if attack else None
    if attack is None or tally is None:
        raise InputError(f"--save {path}: no attack could run. {measured.attacks[0].reason}")
    sets, vocabulary = setting.sets.with_sets(tally.first_draw), setting.domain.vocabulary
    save_sets(path, vocabulary.encode(sets) if vocabulary else sets)
    predictions = tally.predictions[0]
    return Saved(
        path=str(path),
        attack=attack.name,
        accuracy=None if setting.labels is None else float(np.mean(predictions == setting.labels)),
        flip_rate=float(setting.flipped(predictions).mean()) if setting.output.classifies else None,
    )
