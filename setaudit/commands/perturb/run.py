"""The `perturb` command."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from setaudit import progress
from setaudit.arrays import Floats
from setaudit.commands.perturb import guards
from setaudit.commands.perturb.findings import findings, most_damaging
from setaudit.commands.perturb.gates import gates_of
from setaudit.commands.perturb.measure import Measurement
from setaudit.commands.perturb.options import LIMITS, Limits, PerturbOptions
from setaudit.commands.perturb.plan import SHORTER, Row, estimate, turns
from setaudit.commands.perturb.result import (
    AttackResult,
    DiscreteGroup,
    OwnRandomness,
    PerturbResult,
    Saved,
    SetResult,
)
from setaudit.commands.perturb.segments import ElementSetting, ElementTally
from setaudit.commands.perturb.setting import Setting
from setaudit.commands.perturb.statistics import clopper_pearson
from setaudit.commands.perturb.suites.corruption import CorruptionSuite
from setaudit.commands.perturb.suites.safety import JetSuite
from setaudit.commands.perturb.suites.suite import Suite
from setaudit.commands.perturb.summary import summary_of
from setaudit.commands.session import DataSource, ModelSource, Session
from setaudit.data.collection import SetCollection
from setaudit.data.save import save_sets
from setaudit.errors import InputError
from setaudit.files import spares_inputs, will_write
from setaudit.options.build import build_options
from setaudit.options.common import timed
from setaudit.search.catalogue import CATALOGUE
from setaudit.threats.threat import Move

_ASSUMPTIONS = (
    "Proofs are about these sets only, and inputs as the model receives them, after rounding to its type.",
    "They hold in real arithmetic. A certified margin also exceeds an estimate of the runtime's rounding.",
)
_CLEAN_SHARE, _CLEAN_SECONDS = 0.2, 0.5
"""Under a time limit, running the model on the clean sets may take this share of it, or else this long."""


@timed
@spares_inputs
def perturb(model: ModelSource, data: DataSource, **options: Any) -> PerturbResult:
    """Add, move and drop elements, and report what that does to the model's predictions.

    Each attack runs at each of its budgets (`eps` or `count`), and only what replays on the native runtime
    counts. For a classifier, certificates bound the worst case from the other side:
    certified accuracy <= accuracy under the worst change <= attacked accuracy. `suite` names standard tests,
    which then run in place of the default attacks.
    """
    built = build_options(PerturbOptions, options)
    return run_perturb(Session(model, built), data, built)


def run_perturb(session: Session, data: DataSource, options: PerturbOptions) -> PerturbResult:
    """`perturb` on a loaded model."""
    if options.save and options.save.suffix != ".npz":
        raise InputError(f"--save {options.save}: the sets are written as an .npz file. Give such a name.")
    with will_write({"slopes": options.slopes}):
        sets = session.sets(data, options)
    setting = _within_reach(setting_for(session, sets, options))
    measured = {None: Measurement(setting)} | {
        name: Measurement(other.sample(len(setting.sets)))
        for name, other in other_settings(session, data, options)
    }
    first, suites = measured[None], suites_for(setting)
    seconds = [estimate(one.setting, one.runnable) for one in measured.values()]
    progress.expect("Attacking", sum(seconds) + sum(one.seconds for one in suites), SHORTER)
    jobs: list[tuple[bool, Callable[[], None]]] = [
        (gated, partial(one.carry_out, rows)) for one in measured.values() for gated, rows in one.groups()
    ]
    jobs += [
        (options.require_safe if one.name == "jets" else bool(options.max_corruption_error), one.carry_out)
        for one in suites
    ]
    for (_, job), share in turns(jobs, lambda job: job[0]):
        with progress.time_share(share):
            job()
    attacks = tuple(replace(row, input=name) for name, one in measured.items() for row in one.results())
    radii, own = first.radii, attacks[: len(first.rows)]
    proves = radii is not None or any(row.allowed_change or row.certificate for row in own)
    result = PerturbResult(
        attacks=attacks,
        suites=tuple(one.result() for one in suites),
        certified_radius=None if radii is None else summary_of(radii[setting.right]),
        sets=set_results(setting, radii),
        assumptions=assumptions(setting) if proves else (),
        randomness=_randomness(setting),
        saved=_save(first, own, suites),
        **before_attacks(setting),
        **session.header(options, sets),
    )
    return replace(
        result,
        gates=gates_of(result, options),
        findings=findings(setting, result),
        settings={**result.settings, **{key: _as_stored(result.settings[key]) for key in LIMITS}},
    )


def setting_for(session: Session, sets: SetCollection, options: PerturbOptions) -> Setting:
    """The setting that suits the model's output."""
    return (ElementSetting if session.model.per == "element" else Setting)(session, sets, options)


def suites_for(setting: Setting) -> list[Suite]:
    """The suites that the options ask for. They change only the model's first set."""
    return [
        (JetSuite if name == "jets" else CorruptionSuite)(setting, name) for name in setting.options.suite
    ]


def other_settings(
    session: Session, data: DataSource, options: PerturbOptions
) -> Iterator[tuple[str, Setting]]:
    """With `--all-sets`, the model's further sets by name. Options on features describe only the first."""
    own = replace(
        options,
        box=None,
        add_box=None,
        add_element=None,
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


def _within_reach(setting: Setting) -> Setting:
    """A fair sample of the sets, if the time limit is too short to run the model on all of them."""
    allowed = max(_CLEAN_SHARE * progress.time_left(), _CLEAN_SECONDS)
    if allowed == math.inf or setting.seconds <= allowed:
        return setting
    return setting.sample(math.ceil(len(setting.sets) * allowed / setting.seconds))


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
        "added_element": () if setting.domain.vocabulary else tuple(setting.domain.largest.tolist()),
        "scale": tuple(setting.domain.scale.tolist()),
        "set_ids": tuple(setting.sets.ids.tolist()),
        "attacked_inputs": _set_inputs(attacked),
        "discrete_features": tuple(DiscreteGroup(kind=kind, features=group) for kind, group in categories),
        "caveats": tuple(_caveats(setting, _set_inputs(sessions[len(attacked) :]))),
        "doubts": setting.doubts,
    }


def _set_inputs(sessions: Sequence[Session]) -> tuple[str, ...]:
    return tuple(one.name for session in sessions for one in session.model.signature.having("set"))


def _caveats(setting: Setting, spared: Sequence[str]) -> Iterator[str]:
    if spared:
        names = ", ".join(spared)
        yield f"Only the model's first set was attacked, and not {names}. --all-sets attacks each."
    elif setting.options.suite and setting.options.all_sets and setting.session.for_each_set()[1:]:
        yield "Suites change only the model's first set."
    kept = [
        f"{group[0]}{f'-{group[-1]}' * (len(group) > 1)} ({kind})"
        for kind, group in setting.domain.categories
    ]
    if kept:
        yield f"These features were recognised as categories, and are never moved: {', '.join(kept)}."


def assumptions(setting: Setting) -> tuple[str, ...]:
    """What every proved figure takes for granted."""
    if setting.model.guard:
        return guards.ASSUMPTIONS
    inside = () if setting.box_of_proofs is None else ("Every element stays in the box.",)
    return (*_ASSUMPTIONS, *inside, *setting.model.structure.assumptions)


def set_results(setting: Setting, radii: Floats | None) -> tuple[SetResult, ...]:
    """The prediction and margin of each set with a finite output."""
    if not setting.output.classifies or setting.output.per == "element":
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
    if not setting.is_random or not progress.time_left():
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


def _save(measured: Measurement, attacks: Sequence[AttackResult], suites: Sequence[Suite]) -> Saved | None:
    setting = measured.setting
    if (path := setting.options.save) is None:
        return None
    if attack := most_damaging(attacks):
        name, (sets, accuracy, flip_rate) = (
            attack.name,
            measured.finished(measured.rows[attacks.index(attack)]).saved(),
        )
    elif suite := next((one for one in suites if one.result().rows), None):
        name, sets, accuracy, flip_rate = suite.worst()
    elif not progress.time_left():
        return None
    else:
        reason = attacks[0].reason if attacks else suites[0].result().reason
        raise InputError(f"--save {path}: no attack could run. {reason}")
    vocabulary = setting.domain.vocabulary
    encoded = replace(vocabulary.encode(sets), element_labels=sets.element_labels) if vocabulary else sets
    save_sets(path, encoded)
    return Saved(path=str(path), attack=name, accuracy=accuracy, flip_rate=flip_rate)
