"""The few things about a run that a reader should know first."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from setaudit.commands.perturb.result import AttackResult, OwnRandomness, PerturbResult
from setaudit.commands.perturb.setting import Setting
from setaudit.commands.perturb.suites import section as suites
from setaudit.figures import counted, number, percent
from setaudit.report.results import Finding

NOTABLE, SEVERE = 0.05, 0.25
"""Shares of the predictions that an attack has to break for a warning, and for a problem."""
_UNEVEN = 30
"""Features whose deviations differ by this factor need their own units."""

_OUTLIERS = "Filter outlying elements before the model, or train with some added."
_OTHER = "Train on sets that are changed in this way, or check that real inputs never are."
_MOVES = "Train with noise of this size, or check that real inputs are more precise than this."
_MISSING = "Train with elements dropped at random."
_ADVICE = {
    **dict.fromkeys(("add", "add-worst", "replace"), _OUTLIERS),
    **dict.fromkeys(("noise", "jitter", "pgd"), _MOVES),
    **dict.fromkeys(("drop", "drop-worst"), _MISSING),
    **dict.fromkeys(
        ("rotate", "rotate-worst", "reflect"), "Align sets before the model, or train on turned copies."
    ),
    "shuffle": "Sort the elements before the model, or train on shuffled copies.",
    "duplicate": "Remove repeated elements before the model.",
}


def findings(setting: Setting, result: PerturbResult) -> tuple[Finding, ...]:
    """The findings of a run, the gravest first."""
    attacks = result.attacks
    return (
        *(_finding("problem", doubt.text, doubt.remedy) for doubt in result.doubts),
        *_damage(result),
        *suites.findings(result),
        *_not_finite(setting, attacks),
        *_incomplete(attacks),
        *_weak_searches(attacks),
        *_randomness(result.randomness),
        *_reading(setting),
        *_proved(attacks),
        *_gap(attacks),
        *_scales(setting, attacks),
        *_untested(result),
    )


def _finding(severity: Any, text: str, advice: str) -> Finding:
    return Finding(severity=severity, evidence="observed", text=text, advice=advice)


def most_damaging(attacks: Sequence[AttackResult]) -> AttackResult | None:
    """The row that loses the most accuracy, or else flips or moves the most."""

    def damage(attack: AttackResult) -> tuple[float, ...]:
        change = attack.output_change.mean if attack.output_change else 0.0
        return attack.accuracy_drop or 0.0, attack.flip_rate or 0.0, change

    return max((attack for attack in attacks if attack.status != "skipped"), key=damage, default=None)


def _in_words(attack: AttackResult) -> str:
    """Such as "Adding the 2 worst elements"."""
    eps, count = number(attack.eps), attack.count or 0
    angle = "" if attack.angle is None else f" of at most {number(attack.angle)} degrees"
    elements, random = counted(count, "element"), counted(count, "random element")
    return {
        "add": f"Adding {elements} of the highest norm",
        "noise": f"Uniform noise of up to {eps} per feature",
        "jitter": f"Gaussian noise of deviation {eps}",
        "replace": f"Replacing {random}",
        "drop": f"Dropping {random}",
        "duplicate": f"Repeating {random}",
        "shuffle": "Shuffling the elements",
        "rotate": f"A random rotation{angle}",
        "rotate-worst": f"The worst rotation found{angle}",
        "reflect": "A random reflection",
        "pgd": f"Moving each element by at most {eps}",
        "add-worst": f"Adding {counted(count, 'well-placed element')}",
        "drop-worst": f"Dropping {counted(count, 'critical element')}",
    }.get(attack.attack, f"The attack {attack.name}")


def _reading(setting: Setting) -> Iterator[Finding]:
    if guess := setting.reading.guess:
        yield _finding("note", f"The output is read as {guess}.", "If that is wrong, pass --task.")
    if misfit := setting.reading.misfit:
        yield _finding("warning", misfit.text, misfit.remedy)


def _weak_searches(attacks: Sequence[AttackResult]) -> Iterator[Finding]:
    doubtful = [one for one in attacks if one.doubts]
    for doubt in dict.fromkeys(doubt for one in doubtful for doubt in one.doubts):
        names = ", ".join(one.name for one in doubtful if doubt in one.doubts)
        yield _finding("warning", f"The search is not reliable under {names}.", doubt)
    if names := ", ".join(one.name for one in attacks if one.method == "search by queries" and one.reliable):
        text = f"The search used only random queries under {names}, which is much weaker than gradients."
        yield _finding("warning", text, "Expect the worst case to be worse than these figures.")


def _randomness(own: OwnRandomness | None) -> Iterator[Finding]:
    if own and own.output_change:
        effect = f"moves the output by up to {number(own.output_change.max)}"
        if own.flip_rate is not None:
            effect += f" and changes {percent(own.flip_rate)} of the predictions"
        text = f"The model is random: with no attack, running it again {effect}."
        yield _finding("warning", text, "The attacked figures include this. Only the excess is the attack's.")


def _gap(attacks: Sequence[AttackResult]) -> Iterator[Finding]:
    """The search whose result and certificates leave the most sets undecided."""
    gaps = [
        (_survivors(one) - one.certified, one)
        for one in attacks
        if one.searched and one.certified is not None and not one.finished_sets
    ]
    gap, attack = max(gaps, key=lambda pair: pair[0], default=(0.0, None))
    if attack and gap >= SEVERE:
        yield _finding(
            "note",
            f"Under {attack.name}, attack and proof lie far apart: {percent(_survivors(attack))} of the sets "
            f"withstand the search, and {percent(attack.certified)} are certified.",
            "The worst case lies anywhere between. Narrow it with more --restarts, or a stronger --certify.",
        )


def _survivors(attack: AttackResult) -> float:
    return 1 - (attack.flip_rate or 0.0) if attack.accuracy is None else attack.accuracy


def _kind(attack: AttackResult) -> str:
    """Attacks of one kind share their remedy."""
    return _ADVICE.get(attack.attack, _OTHER)


def _advice(attack: AttackResult, result: PerturbResult) -> str:
    """A guard needs one class for each set, and is no help to a model that is certified already."""
    certified = 2 * (attack.certified or 0.0) >= (attack.clean_accuracy or 1.0)
    if attack.attack not in ("add", "add-worst") or result.task != "classification" or certified:
        return _kind(attack)
    return (
        f"Run `setaudit harden MODEL DATA --count {attack.count} --save guarded.onnx` to wrap the model in a "
        f"guard that provably survives {counted(attack.count or 1, 'planted element')}."
    )


def _damage(result: PerturbResult) -> Iterator[Finding]:
    """For each kind of change, the smallest budget that does severe harm, or else the most harmful one."""
    attacks, own = result.attacks, result.randomness
    unprovoked = (own and own.flip_rate) or 0.0

    def broken(attack: AttackResult) -> float:
        return ((attack.flip_rate if attack.broken_rate is None else attack.broken_rate) or 0.0) - unprovoked

    chosen = []
    for kind in dict.fromkeys(map(_kind, attacks)):
        harmful = [one for one in attacks if _kind(one) == kind and broken(one) >= NOTABLE]
        severe = [one for one in harmful if broken(one) >= SEVERE]
        if severe:
            chosen.append(min(severe, key=lambda one: (one.eps or one.count or 0, -broken(one))))
        elif harmful:
            chosen.append(max(harmful, key=broken))
    for attack in sorted(chosen, key=broken, reverse=True):
        effect = f"changes {percent(attack.flip_rate)} of the predictions"
        if attack.accuracy is not None:
            effect += (
                f" and takes accuracy from {percent(attack.clean_accuracy)} to {percent(attack.accuracy)}"
            )
        if attack.finished_sets:
            effect += f", on the {counted(len(attack.finished_sets), 'set')} that it had time for"
        if own:
            effect += f", where the model's own randomness changes {percent(unprovoked)}"
        yield _finding(
            "problem" if broken(attack) >= SEVERE else "warning",
            f"{_in_words(attack)}{f' in {attack.input}' * bool(attack.input)} {effect}.",
            _advice(attack, result),
        )


def _not_finite(setting: Setting, attacks: Sequence[AttackResult]) -> Iterator[Finding]:
    already = setting.sets.ids[~setting.finite]
    if len(already):
        sets = f"{counted(len(already), 'set')}, such as set {already[0]}"
        text = f"Before any attack, the output is not finite on {sets}."
        yield _finding("problem", text, "Check those sets' features.")
    worse = [
        one.name for one in attacks if (one.non_finite_rate or 0) > len(already) / len(setting.sets) + 1e-12
    ]
    if worse:
        yield _finding(
            "problem",
            f"Under {', '.join(worse)}, some outputs are not finite. They count as changed and wrong.",
            "If such inputs cannot occur, rule them out with --box or --freeze.",
        )


def _incomplete(attacks: Sequence[AttackResult]) -> Iterator[Finding]:
    for attack in {one.attack: one for one in reversed(attacks) if one.status != "ran"}.values():
        text = f"{attack.name} could not run."
        if attack.finished_sets:
            text = f"{attack.name} is unfinished."
        elif attack.status == "partial":
            text = f"{attack.name} could not be applied to {counted(attack.untouched_sets, 'set')}."
        yield _finding("warning", text, attack.reason or "")


def _proved(attacks: Sequence[AttackResult]) -> Iterator[Finding]:
    """The hardest worst case under which at least half of the right sets are certified."""
    useful = [
        one
        for one in attacks
        if one.searched
        and not one.finished_sets
        and 2 * (one.certified_accuracy or -1) >= (one.clean_accuracy or 0)
    ]
    if attack := most_damaging(useful):
        text = (
            f"If {attack.certificate}, accuracy on these sets is at least "
            f"{percent(attack.certified_accuracy)}. Under attack it is {percent(attack.accuracy)}."
        )
        advice = "Hold later models to it with --min-certified."
        yield Finding(severity="note", evidence="proved", text=text, advice=advice)


def _scales(setting: Setting, attacks: Sequence[AttackResult]) -> Iterator[Finding]:
    domain = setting.domain
    if setting.options.scale is not None or domain.vocabulary or all(one.eps is None for one in attacks):
        return
    deviations = domain.elements.std(axis=0)[domain.free & (np.ptp(domain.elements, axis=0) > 0)]
    if len(deviations) and deviations.max() > _UNEVEN * deviations.min():
        yield _finding(
            "warning",
            f"Feature deviations run from {number(deviations.min())} to {number(deviations.max())}, "
            "so one eps is large for some and small for others.",
            "Pass --scale data, and --freeze any ids or charges.",
        )


def _untested(result: PerturbResult) -> Iterator[Finding]:
    if result.only_blind:
        text = "None of these attacks looks at the model, so the worst case can be far worse."
        yield _finding("note", text, "Search for it with --attack pgd --attack add-worst.")
