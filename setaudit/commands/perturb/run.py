"""The `perturb` command."""

from typing import Any

import numpy as np

from setaudit.commands.perturb.certificates import Certificates
from setaudit.commands.perturb.findings import findings, most_damaging
from setaudit.commands.perturb.gates import judge
from setaudit.commands.perturb.measure import Measured, measure
from setaudit.commands.perturb.options import PerturbOptions
from setaudit.commands.perturb.result import PerturbResult, Saved, SetResult
from setaudit.commands.perturb.setting import Setting
from setaudit.commands.perturb.summary import summary_of
from setaudit.commands.session import DataSource, ModelSource, Session
from setaudit.data.save import save_sets
from setaudit.errors import InputError
from setaudit.options.build import build_options

_ASSUMPTIONS = (
    "Proofs are about these sets only, and inputs as the model receives them, after rounding to its type.",
    "They hold in real arithmetic. A certified margin also exceeds an estimate of the runtime's rounding.",
)


def perturb(model: ModelSource, data: DataSource, **options: Any) -> PerturbResult:
    """Add, move and drop elements, and report what that does to the model's predictions.

    Each attack runs at each of its budgets (`eps` or `count`), and only what replays on the native runtime
    counts. For a classifier, certificates bound the worst case from the other side:
    certified accuracy <= accuracy under the worst change <= attacked accuracy.
    """
    built = build_options(PerturbOptions, options)
    return run_perturb(Session(model, built), data, built)


def run_perturb(session: Session, data: DataSource, options: PerturbOptions) -> PerturbResult:
    if options.save and options.save.suffix != ".npz":
        raise InputError(f"--save {options.save}: the sets are written as an .npz file. Give such a name.")
    sets = session.sets(data, options)
    setting = Setting(session, sets, options)
    measured = measure(setting)
    certificates, box = measured.certificates, setting.space.box
    proves = certificates.has_radii or any(one.allowed_change or one.certificate for one in measured.attacks)
    return PerturbResult(
        task=setting.output.task,
        clean_accuracy=setting.clean_accuracy,
        misclassified=None if setting.labels is None else int(np.count_nonzero(~setting.right)),
        attacks=measured.attacks,
        box=tuple(zip(box.low.tolist(), box.high.tolist(), strict=True)),
        scale=tuple(setting.space.scale.tolist()),
        certified_radius=summary_of(certificates.radii[setting.right]) if certificates.has_radii else None,
        sets=_sets(setting, certificates),
        assumptions=_assumptions(setting) if proves else (),
        saved=_save(setting, measured),
        gates=judge(measured.attacks, options),
        findings=findings(setting, measured.attacks),
        **session.header(options, sets),
    )


def _assumptions(setting: Setting) -> tuple[str, ...]:
    inside = () if setting.box_of_proofs is None else ("Every element stays in the box.",)
    return (*_ASSUMPTIONS, *inside, *setting.model.structure.assumptions)


def _sets(setting: Setting, certificates: Certificates) -> tuple[SetResult, ...]:
    if not setting.output.classifies:
        return ()
    ranked = np.sort(setting.output.scores(setting.outputs), axis=1)
    return tuple(
        SetResult(
            set=int(setting.sets.ids[position]),
            label=None if setting.labels is None else int(setting.labels[position]),
            prediction=int(setting.predictions[position]),
            margin=float(ranked[position, -1] - ranked[position, -2]),
            certified_radius=float(certificates.radii[position]) if certificates.has_radii else None,
        )
        for position in np.flatnonzero(setting.finite)
    )


def _save(setting: Setting, measured: Measured) -> Saved | None:
    if (path := setting.options.save) is None:
        return None
    attack = most_damaging(measured.attacks)
    tally = measured.tallies[measured.attacks.index(attack)] if attack else None
    if attack is None or tally is None:
        raise InputError(f"--save {path}: no attack could run. {measured.attacks[0].reason}")
    sets, vocabulary = setting.sets.with_sets(tally.first_draw), setting.space.vocabulary
    save_sets(path, vocabulary.encode(sets) if vocabulary else sets)
    predictions = tally.predictions[0]
    return Saved(
        path=str(path),
        attack=attack.name,
        accuracy=None if setting.labels is None else float(np.mean(predictions == setting.labels)),
        flip_rate=float(setting.flipped(predictions).mean()) if setting.output.classifies else None,
    )
