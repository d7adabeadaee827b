"""The few things about a run that a reader should know first."""

from collections.abc import Iterator, Sequence

import numpy as np

from setaudit.commands.perturb.result import AttackResult
from setaudit.commands.perturb.setting import Setting
from setaudit.figures import counted, number, percent
from setaudit.report.results import Finding
from setaudit.search.catalogue import CATALOGUE

NOTABLE, SEVERE = 0.05, 0.25
"""Shares of the predictions that an attack has to break for a warning, and for a problem."""
_UNEVEN = 30
"""Features whose deviations differ by this factor need their own units."""

_OUTLIERS = "Filter outlying elements before the model, or train with some added."
_MOVES = "Train with noise of this size, or check that real inputs are more precise than this."
_MISSING = "Train with elements dropped at random."
_ADVICE = {
    **dict.fromkeys(("add", "add-worst", "replace"), _OUTLIERS),
    **dict.fromkeys(("noise", "jitter", "pgd"), _MOVES),
    **dict.fromkeys(("drop", "drop-worst"), _MISSING),
    **dict.fromkeys(("rotate", "reflect"), "Align sets before the model, or train on turned copies."),
    "duplicate": "Remove repeated elements before the model.",
}


def findings(setting: Setting, attacks: Sequence[AttackResult]) -> tuple[Finding, ...]:
    return (
        *_doubts(setting),
        *_damage(attacks),
        *_not_finite(setting, attacks),
        *_incomplete(attacks),
        *_reading(setting),
        *_proved(attacks),
        *_scales(setting, attacks),
        *_untested(attacks),
    )


def most_damaging(attacks: Sequence[AttackResult]) -> AttackResult | None:
    def damage(attack: AttackResult) -> tuple[float, ...]:
        change = attack.output_change.mean if attack.output_change else 0.0
        return attack.accuracy_drop or 0.0, attack.flip_rate or 0.0, change

    return max((attack for attack in attacks if attack.status != "skipped"), key=damage, default=None)


def in_words(attack: AttackResult) -> str:
    """Such as "Adding the 2 worst elements"."""
    eps, count = number(attack.eps), attack.count or 0
    elements, random = counted(count, "element"), counted(count, "random element")
    return {
        "add": f"Adding {elements} of the highest norm",
        "noise": f"Uniform noise of up to {eps} per feature",
        "jitter": f"Gaussian noise of deviation {eps}",
        "replace": f"Replacing {random}",
        "drop": f"Dropping {random}",
        "duplicate": f"Repeating {random}",
        "rotate": "A random rotation",
        "reflect": "A random reflection",
        "pgd": f"Moving each element by at most {eps}",
        "add-worst": f"Adding {counted(count, 'well-placed element')}",
        "drop-worst": f"Dropping {counted(count, 'critical element')}",
    }[attack.attack]


def _doubts(setting: Setting) -> Iterator[Finding]:
    for doubt in setting.reading.doubts:
        yield Finding(severity="problem", evidence="observed", text=doubt.text, advice=doubt.remedy)


def _reading(setting: Setting) -> Iterator[Finding]:
    if guess := setting.reading.guess:
        text, advice = f"The output is read as {guess}.", "If that is wrong, pass --task."
        yield Finding(severity="note", evidence="observed", text=text, advice=advice)
    if misfit := setting.reading.misfit:
        yield Finding(severity="warning", evidence="observed", text=misfit.text, advice=misfit.remedy)


def _kind(attack: AttackResult) -> str:
    """Attacks of one kind share their remedy."""
    return _ADVICE[attack.attack]


def _broken(attack: AttackResult) -> float:
    return (attack.flip_rate if attack.broken_rate is None else attack.broken_rate) or 0.0


def _damage(attacks: Sequence[AttackResult]) -> Iterator[Finding]:
    """For each kind of change, the smallest budget that does severe harm, or else the most harmful one."""
    chosen = []
    for kind in dict.fromkeys(map(_kind, attacks)):
        harmful = [one for one in attacks if _kind(one) == kind and _broken(one) >= NOTABLE]
        severe = [one for one in harmful if _broken(one) >= SEVERE]
        if severe:
            chosen.append(min(severe, key=lambda one: (one.eps or one.count or 0, -_broken(one))))
        elif harmful:
            chosen.append(max(harmful, key=_broken))
    for attack in sorted(chosen, key=_broken, reverse=True):
        effect = f"changes {percent(attack.flip_rate)} of the predictions"
        if attack.accuracy is not None:
            effect += (
                f" and takes accuracy from {percent(attack.clean_accuracy)} to {percent(attack.accuracy)}"
            )
        yield Finding(
            severity="problem" if _broken(attack) >= SEVERE else "warning",
            evidence="observed",
            text=f"{in_words(attack)} {effect}.",
            advice=_ADVICE[attack.attack],
        )


def _not_finite(setting: Setting, attacks: Sequence[AttackResult]) -> Iterator[Finding]:
    already = setting.sets.ids[~setting.finite]
    if len(already):
        sets = f"{counted(len(already), 'set')}, such as set {already[0]}"
        text = f"Before any attack, the output is not finite on {sets}."
        yield Finding(
            severity="problem", evidence="observed", text=text, advice="Check those sets' features."
        )
    worse = [
        one.name for one in attacks if (one.non_finite_rate or 0) > len(already) / len(setting.sets) + 1e-12
    ]
    if worse:
        yield Finding(
            severity="problem",
            evidence="observed",
            text=f"Under {', '.join(worse)}, some outputs are not finite. They count as changed and wrong.",
            advice="If such inputs cannot occur, rule them out with --box or --freeze.",
        )


def _incomplete(attacks: Sequence[AttackResult]) -> Iterator[Finding]:
    for attack in {one.attack: one for one in reversed(attacks) if one.status != "ran"}.values():
        text = f"{attack.name} could not run."
        if attack.status == "partial":
            text = f"{attack.name} could not be applied to {counted(attack.untouched_sets, 'set')}."
        yield Finding(severity="warning", evidence="observed", text=text, advice=attack.reason or "")


def _proved(attacks: Sequence[AttackResult]) -> Iterator[Finding]:
    """The hardest worst case under which at least half of the right sets are certified."""
    useful = [
        one
        for one in attacks
        if CATALOGUE[one.attack].search and 2 * (one.certified_accuracy or -1) >= (one.clean_accuracy or 0)
    ]
    if attack := most_damaging(useful):
        text = (
            f"If {attack.certificate}, accuracy on these sets is at least "
            f"{percent(attack.certified_accuracy)}. Under attack it is {percent(attack.accuracy)}."
        )
        advice = "Hold later models to it with --min-certified."
        yield Finding(severity="note", evidence="proved", text=text, advice=advice)


def _scales(setting: Setting, attacks: Sequence[AttackResult]) -> Iterator[Finding]:
    space = setting.space
    if setting.options.scale is not None or space.vocabulary or all(one.eps is None for one in attacks):
        return
    deviations = space.elements.std(axis=0)[space.free & (np.ptp(space.elements, axis=0) > 0)]
    if len(deviations) and deviations.max() > _UNEVEN * deviations.min():
        yield Finding(
            severity="warning",
            evidence="observed",
            text=f"Feature deviations run from {number(deviations.min())} to {number(deviations.max())}, "
            "so one eps is large for some and small for others.",
            advice="Pass --scale data, and --freeze any ids or charges.",
        )


def _untested(attacks: Sequence[AttackResult]) -> Iterator[Finding]:
    if not any(CATALOGUE[attack.attack].search for attack in attacks):
        yield Finding(
            severity="note",
            evidence="observed",
            text="None of these attacks looks at the model, so the worst case can be far worse.",
            advice="Search for it with --attack pgd --attack add-worst.",
        )
