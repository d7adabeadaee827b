"""The `perturb` command."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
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
from setaudit.commands.perturb.plan import Row, plan
from setaudit.commands.perturb.result import (
    AttackResult,
    DiscreteFeature,
    OwnRandomness,
    PerturbResult,
    Saved,
    SetResult,
)
from setaudit.commands.perturb.segments import ElementSetting, ElementTally
from setaudit.commands.perturb.setting import Chunk, Setting
from setaudit.commands.perturb.statistics import clopper_pearson
from setaudit.commands.perturb.summary import skipped, summarise, summary_of
from setaudit.commands.perturb.tally import Tally, WithinClass
from setaudit.commands.session import DataSource, ModelSource, Session
from setaudit.data.collection import SetCollection
from setaudit.data.save import save_sets
from setaudit.errors import InputError, InternalError
from setaudit.files import spares_inputs, will_write
from setaudit.options.build import build_options
from setaudit.search.catalogue import CATALOGUE
from setaudit.search.goal import Goal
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
    with will_write({"slopes": options.slopes}):
        sets = session.sets(data, options)
    setting = setting_for(session, sets, options)
    figures, tallies = _measure(setting)
    figures["saved"] = _save(setting, figures["attacks"], tallies)
    for name, other in other_settings(session, data, options):
        figures["attacks"] += tuple(replace(row, input=name) for row in _measure(other)[0]["attacks"])
    result = PerturbResult(**figures, **before_attacks(setting), **session.header(options, sets))
    return replace(
        result,
        gates=gates_of(result, options),
        findings=findings(setting, result),
        settings={**result.settings, **{key: _as_stored(result.settings[key]) for key in LIMITS}},
    )


def setting_for(session: Session, sets: SetCollection, options: PerturbOptions) -> Setting:
    """The setting that suits the model's output."""
    return (ElementSetting if session.model.per == "element" else Setting)(session, sets, options)


def other_settings(
    session: Session, data: DataSource, options: PerturbOptions
) -> Iterator[tuple[str, Setting]]:
    """With `--all-sets`, the model's further sets by name. Options on features describe only the first."""
    own = replace(
        options,
        box=None,
        scale=None,
        freeze=(),
        coordinates=None,
        size=None,
        max_size=None,
        save=None,
        slopes=None,
    )
    for other in session.for_each_set()[1:] if options.all_sets else ():
        sets = other.sets(data, own)
        yield other.model.signature.anchor.name, setting_for(other, sets, own)


def _measure(setting: Setting) -> tuple[dict[str, Any], list[Any]]:
    """The result's fields that the attacks and certificates fill in, and the tally of each row."""
    rows, attacker = plan(setting), Attacker(setting)
    constants = Constants(setting, rows)
    tallies = tallies_for(setting, attacker, [row for row in rows if not row.obstacle], constants)
    figures: dict[str, Any] = {}
    if isinstance(setting, ElementSetting):
        measured = {row: tally.summarise(attacker.method(row)) for row, tally in tallies.items()}
    else:
        _confront(setting, tallies.values())
        constants = Constants(setting, rows) if setting.model.unprovable else constants
        certificates = Certificates(setting, constants, rows)
        proofs, measured = _certify(setting, certificates, list(tallies.values())), {}
        for row, tally in tallies.items():
            proved = proofs.get(row.budget) or Certified(reason=row.budget.uncertified)
            measured[row] = summarise(tally, attacker.method(row), proved, constants)
        if certificates.slopes:
            certificates.slopes.write()
        radii = certificates.radii if certificates.has_radii else None
        proves = radii is not None or any(one.allowed_change or one.certificate for one in measured.values())
        figures = {
            "certified_radius": None if radii is None else summary_of(radii[setting.right]),
            "sets": set_results(setting, radii),
            "assumptions": assumptions(setting) if proves else (),
        }
    for row, result in measured.items():
        if row.attack.search and result.status != "skipped":
            doubts = tuple(map(str, attacker.doubts(row)))
            measured[row] = replace(result, reliable=not doubts, doubts=doubts)
    attacks = (measured.get(row) or skipped(setting, row, attacker.method(row), row.obstacle) for row in rows)
    figures |= {"attacks": tuple(attacks), "randomness": _randomness(setting)}
    return figures, [tallies.get(row) for row in rows]


def tallies_for(
    setting: Setting, attacker: Attacker, rows: list[Row], constants: Constants
) -> dict[Row, Any]:
    """Carry out the rows' attacks, chunk by chunk."""
    tallies: dict[Row, Any]
    if isinstance(setting, ElementSetting):
        tallies = {row: ElementTally(setting, row, attacker.draws(row)) for row in rows}
    else:
        classes = WithinClass(setting)
        tallies = {row: Tally(setting, row, attacker.draws(row), constants, classes) for row in rows}
    with progress.task("Attacking", sum(tally.applied.size for tally in tallies.values())) as advance:
        for chunk in setting.chunks():
            last: dict[tuple[str, bool], Replay] = {}
            for row, tally in tallies.items():
                for draw, replay in enumerate(attacker.replays(row, chunk, last.get((row.name, False)))):
                    last[row.name, False] = replay
                    if row.attack.search and setting.reading.targets is not None:
                        last[row.name, True] = _also_for_error(
                            attacker, tally, chunk, replay, last.get((row.name, True))
                        )
                    else:
                        tally.record(draw, chunk, replay)
                    advance(len(chunk.sets))
    return tallies


def _also_for_error(
    attacker: Attacker, tally: Tally, chunk: Chunk, moved: Replay, smaller: Replay | None
) -> Replay:
    """The change that moves an output furthest may lower its error, so a second search aims at that."""
    targets = np.asarray(tally.setting.reading.targets)[chunk.positions]
    goal = replace(chunk.goal, targets=np.where(np.isfinite(targets), targets, chunk.goal.clean))
    (astray,) = attacker.replays(tally.row, replace(chunk, goal=goal), smaller)
    tally.record(0, chunk, _worse(chunk.goal, moved, astray))
    tally.grade(0, chunk, astray := _worse(goal, moved, astray))
    return astray


def _worse(goal: Goal, first: Replay, second: Replay) -> Replay:
    """For each set, the replay that does more damage."""
    which = np.arange(len(first.sets))
    damage = [np.where(one.applied, goal.damage(one.outputs, which), -np.inf) for one in (first, second)]
    later = damage[1] > damage[0]
    sets = first.sets.with_sets((second if later[index] else first).sets[index] for index in which.tolist())
    return Replay(sets, np.where(later[:, None], second.outputs, first.outputs), first.applied | later)


def _confront(setting: Setting, tallies: Iterable[Tally]) -> None:
    """Withdraw the proofs if the network that they are about misreads one of the worst attacked sets."""
    worst = [(position, after) for tally in tallies for position, (_, after) in tally.examples.items()]
    if worst and setting.model.exact:
        positions, attacked = zip(*worst, strict=True)
        sets = setting.sets.take(positions).with_sets(attacked)
        vocabulary = setting.domain.vocabulary if setting.domain.discrete else None
        setting.session.confront(vocabulary.encode(sets) if vocabulary else sets)
        setting.model = setting.session.model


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
        certified[threat] = certificates.certify(threat, broken)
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
    per_set, sessions = setting.output.per == "set", setting.session.for_each_set()
    attacked = sessions if setting.options.all_sets else sessions[:1]
    return {
        "task": setting.output.task if per_set else "segmentation",
        "clean_accuracy": accuracy,
        "population_interval": None if accuracy is None else clopper_pearson(accuracy, len(setting.sets)),
        "misclassified": int(np.count_nonzero(~setting.right)) if per_set and accuracy is not None else None,
        "box": tuple(zip(box.low.tolist(), box.high.tolist(), strict=True)),
        "scale": tuple(setting.domain.scale.tolist()),
        "set_ids": tuple(setting.sets.ids.tolist()),
        "attacked_inputs": _set_inputs(attacked),
        "discrete_features": tuple(DiscreteFeature(kind=kind, features=group) for kind, group in categories),
        "caveats": tuple(_caveats(setting, _set_inputs(sessions[len(attacked) :]))),
        "doubts": setting.doubts,
    }


def _set_inputs(sessions: Sequence[Session]) -> tuple[str, ...]:
    return tuple(one.name for session in sessions for one in session.model.signature.having("set"))


def _caveats(setting: Setting, spared: Sequence[str]) -> Iterator[str]:
    if spared:
        names = ", ".join(spared)
        yield f"Only the model's first set was attacked, and not {names}. --all-sets attacks each."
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


def _randomness(setting: Setting) -> OwnRandomness | None:
    if not setting.is_random:
        return None
    if isinstance(setting, ElementSetting):
        row = Row("shuffle", CATALOGUE["shuffle"], None, Move(0.0), None)
        tally = ElementTally(setting, row, setting.options.repeats)
        for chunk in setting.chunks():
            for draw in range(setting.options.repeats):
                tally.record(draw, chunk, setting.verifier.replay(chunk.sets, list(chunk.sets), row.budget))
        own = tally.summarise("")
        return OwnRandomness(flip_rate=own.flip_rate, accuracy=own.accuracy, output_change=own.output_change)
    again = np.stack([setting.model.run(setting.sets) for _ in range(setting.options.repeats)])
    predictions = setting.output.predictions(again)
    return OwnRandomness(
        flip_rate=float(setting.flipped(predictions).mean()) if setting.output.classifies else None,
        accuracy=None if setting.labels is None else float(np.mean(predictions == setting.labels)),
        output_change=summary_of(np.linalg.norm(again - setting.outputs, axis=-1)),
    )


def _save(setting: Setting, attacks: Sequence[AttackResult], tallies: list[Any]) -> Saved | None:
    if (path := setting.options.save) is None:
        return None
    if (attack := most_damaging(attacks)) is None:
        raise InputError(f"--save {path}: no attack could run. {attacks[0].reason}")
    sets, accuracy, flip_rate = tallies[attacks.index(attack)].saved()
    vocabulary = setting.domain.vocabulary
    encoded = replace(vocabulary.encode(sets), element_labels=sets.element_labels) if vocabulary else sets
    save_sets(path, encoded)
    return Saved(path=str(path), attack=attack.name, accuracy=accuracy, flip_rate=flip_rate)
