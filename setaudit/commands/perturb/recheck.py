"""Replays the counterexamples of a stored `perturb`, and proves its certificates again."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from setaudit import progress
from setaudit.commands.perturb.certificates import Certificates
from setaudit.commands.perturb.constants import Constants
from setaudit.commands.perturb.gates import judge
from setaudit.commands.perturb.options import PerturbOptions
from setaudit.commands.perturb.plan import Row, plan
from setaudit.commands.perturb.result import AttackResult, Summary
from setaudit.commands.perturb.setting import Setting
from setaudit.commands.perturb.summary import summary_of
from setaudit.commands.recheck import Recheck
from setaudit.commands.session import Session
from setaudit.data.collection import SetCollection
from setaudit.figures import counted, number
from setaudit.options.build import build_options
from setaudit.proofs.certify.threats import Moved, Threat

Stored = Mapping[str, Any]
_SAME = 1e-6
"""Recomputed figures may differ by this share: another BLAS rounds differently."""


def recheck_perturb(session: Session, report: Stored, sets: SetCollection) -> list[Recheck]:
    """Check `report` against `sets`, the sets that its settings select."""
    setting = Setting(session, sets, build_options(PerturbOptions, report["settings"]))
    rows, attacks = plan(setting), [_read(stored) for stored in report["attacks"]]
    stated = [(one.attack, one.count if one.eps is None else one.eps) for one in attacks]
    if stated != [(row.name, row.amount) for row in rows]:
        return [Recheck("perturb", "fail", "The attacks and budgets are not those of the settings.")]
    claims = _Claims(setting, rows, report)
    checks = [
        _outcome("perturb", claims.of_run(attacks), "The clean predictions and the gates are as stated.")
    ]
    if report["certified_radius"] or claims.radii:
        checks.append(_outcome("perturb:radii", claims.of_radii(), "Each certified radius was proved again."))
    for row, attack, stored in zip(rows, attacks, report["attacks"], strict=True):
        faults = [*_arithmetic(attack, stored, setting), *claims.of_attack(row, stored)]
        replayed = counted(len(stored["counterexamples"]), "counterexample")
        proved = counted(len(stored["certified_sets"]), "certificate")
        checks.append(
            _outcome(f"perturb:{attack.name}", faults, f"{replayed} replayed, {proved} proved again.")
        )
    return checks


class _Claims:
    """Each method yields what is wrong with a part of the report."""

    def __init__(self, setting: Setting, rows: list[Row], report: Stored) -> None:
        self.setting, self.report = setting, report
        self.constants = Constants(setting, rows)
        self.certificates = Certificates(setting, self.constants, rows)
        self.positions = {one: place for place, one in enumerate(setting.sets.ids.tolist())}
        self.radii = {
            one["set"]: one["certified_radius"] for one in report["sets"] if one["certified_radius"]
        }
        self._proved_radii: dict[int, float] = {}

    def of_run(self, attacks: list[AttackResult]) -> Iterator[str]:
        setting, report = self.setting, self.report
        yield _differs("The clean accuracy", report["clean_accuracy"], setting.clean_accuracy)
        wrong = None if setting.labels is None else int(np.count_nonzero(~setting.right))
        yield _differs("The number of misclassified sets", report["misclassified"], wrong)
        listed = setting.finite & setting.output.classifies
        found = list(
            zip(setting.sets.ids[listed].tolist(), setting.predictions[listed].tolist(), strict=True)
        )
        if report["task"] != setting.output.task or found != [
            (one["set"], one["prediction"]) for one in report["sets"]
        ]:
            yield "The clean predictions are not the model's."
        box = np.stack([setting.space.box.low, setting.space.box.high], axis=1)
        if not (
            np.allclose(report["box"], box, _SAME, 0)
            and np.allclose(report["scale"], setting.space.scale, _SAME, 0)
        ):
            yield "The box or the scale does not follow from the settings."
        gates = [(gate.name, gate.status, gate.limit, gate.value) for gate in judge(attacks, setting.options)]
        if gates != [
            (gate["name"], gate["status"], gate["limit"], gate["value"]) for gate in report["gates"]
        ]:
            yield "The gates do not follow from the figures."

    def of_radii(self) -> Iterator[str]:
        with progress.task("Proving radii again", len(self.radii)) as advance:
            for one, radius in self.radii.items():
                if not self._holds(one, Moved(radius)):
                    yield f"Set {one} cannot be certified at its stated radius {number(radius)}."
                self._proved_radii[one] = radius
                advance(1)
        radii = [self.radii.get(one, 0.0) for one in self.setting.sets.ids[self.setting.right].tolist()]
        stated, found = self.report["certified_radius"], summary_of(np.array(radii))
        for name in ("mean", "median", "max"):
            yield _differs(f"The {name} radius", stated and stated[name], getattr(found, name, None))

    def of_attack(self, row: Row, stored: Stored) -> Iterator[str]:
        if row.obstacle and stored["status"] != "skipped":
            yield f"The attack is stated to have run, but it cannot. {row.obstacle}"
        elif (
            stored["status"] == "ran"
            and not self.setting.verifier.can_run(self.setting.sets, row.budget).all()
        ):
            yield "The attack is stated to have run on every set, but it cannot."
        yield from (self._replay(row, example) for example in stored["counterexamples"])
        yield from self._of_allowances(row, stored)
        broken = {one["set"] for one in (*stored["fragile"], *stored["counterexamples"])}
        for one in stored["certified_sets"]:
            if one in broken or row.threat is None or not self._holds(one, row.threat):
                yield f"Set {one} is listed as certified, and cannot be."
                return

    def _holds(self, one: int, threat: Threat) -> bool:
        if isinstance(threat, Moved) and threat.radius <= self._proved_radii.get(one, -1.0):
            return True
        return one in self.positions and self.certificates.holds(self.positions[one], threat)

    def _of_allowances(self, row: Row, stored: Stored) -> Iterator[str]:
        sizes = self.setting.sets.sizes[self.setting.verifier.can_run(self.setting.sets, row.budget)]
        for stated in stored["allowances"]:
            found = [
                self.constants.between(size, row.budget.size_after(size)) for size in set(sizes.tolist())
            ]
            uppers = [proofs[stated["metric"]].upper for proofs in found if stated["metric"] in proofs]
            constant = max(filter(None, uppers), default=0.0) if uppers else None
            yield _differs(f"The {stated['metric']} constant", stated["constant"], constant)
            if len(set(uppers)) == 1:
                product = stated["constant"] * stated["distance"]["max"]
                yield _differs(f"The change that {stated['metric']} allows", stated["change"]["max"], product)
        if (allowed := stored["allowed_change"]) and stored["output_change"]:
            if isinstance(row.threat, Moved):
                yield _differs("The allowed change", allowed["max"], self._allowed(row.threat))
            if allowed["max"] > min((one["change"]["max"] for one in stored["allowances"]), default=np.inf):
                yield "The allowed change is above what one metric allows."
            elif allowed["max"] + 2 * self.setting.rounding.max() < _largest_listed(stored):
                yield "The allowed change is below that of a listed set."

    def _allowed(self, threat: Moved) -> float:
        """The largest over the sizes of the least change that any metric allows."""
        sets, space = self.setting.sets, self.setting.space
        largest = 0.0
        for size, position in zip(*np.unique(sets.sizes, return_index=True), strict=True):
            reach = threat.reach(sets[position], space.scale, space.box)
            proofs = self.constants.between(int(size), int(size)).values()
            largest = max(
                largest, min(((one.upper or 0.0) * reach[one.metric] for one in proofs), default=0.0)
            )
        return largest

    def _replay(self, row: Row, example: Stored) -> str:
        setting, name = self.setting, f"The counterexample for set {example['set']}"
        if example["set"] not in self.positions:
            return f"{name} is not one of the selected sets."
        position, after = self.positions[example["set"]], np.array(example["after"], dtype=np.float64)
        chunk = setting.chunk(np.array([position]))
        if not np.array_equal(example["before"], chunk.sets[0]) or after.shape[1:] != (chunk.sets.dim,):
            return f"{name} does not start from that set."
        replay = setting.verifier.replay(chunk.sets, [after], row.budget)
        if not replay.applied[0] or not np.array_equal(replay.sets[0], after):
            return f"{name} is not within the budget."
        if setting.output.classifies:
            stated = example["attacked_prediction"]
            found = setting.output.predictions(replay.outputs)
            if found[0] != (-1 if stated is None else stated) or not setting.flipped(found, [position])[0]:
                return f"{name} does not give the stated, changed prediction."
        change = float(np.linalg.norm(replay.outputs[0] - setting.outputs[position]))
        found_change = change if math.isfinite(change) else None
        slack = 4 * float(setting.rounding[position])
        return _differs(
            f"The output change of set {example['set']}", example["output_change"], found_change, slack
        )


def _read(stored: Stored) -> AttackResult:
    """The row's figures. Its other nested parts stay as stored."""
    known = {field.name: stored[field.name] for field in fields(AttackResult) if field.name in stored}
    change = stored["output_change"]
    return AttackResult(**{**known, "output_change": change and Summary(**change)})


def _arithmetic(attack: AttackResult, stored: Stored, setting: Setting) -> Iterator[str]:
    """Whether the row's figures agree with each other and with the sets that it lists."""
    total = len(setting.sets)
    yield _differs("The clean accuracy", attack.clean_accuracy, setting.clean_accuracy)
    certified = attack.certified_rate if setting.labels is None else attack.certified_accuracy
    yield _differs("The certified share", certified or 0.0, len(set(attack.certified_sets)) / total)
    if (
        attack.flip_rate is not None
        and attack.flip_rate * total * attack.repeats < len(attack.fragile) - _SAME
    ):
        yield "The flip rate is too low for the sets that are listed as broken."
    if attack.output_change and attack.output_change.max < _largest_listed(stored):
        yield "The largest output change is below that of a listed set."
    if attack.accuracy is None or attack.clean_accuracy is None:
        return
    yield _differs("The accuracy drop", attack.accuracy_drop, attack.clean_accuracy - attack.accuracy, 1e-12)
    by_class = sum(one["accuracy"] * one["sets"] for one in stored["classes"]) / total
    yield _differs("The accuracy", attack.accuracy, by_class)
    if (attack.flip_rate or 0.0) + _SAME < (attack.broken_rate or 0.0) * attack.clean_accuracy:
        yield "The flip rate is too low for the share of sets that were broken."
    if (certified or 0.0) > attack.accuracy + _SAME:
        yield "The certified accuracy is above the attacked accuracy."


def _largest_listed(stored: Stored) -> float:
    listed = *stored["fragile"], *stored["counterexamples"]
    return max((one["output_change"] or 0.0 for one in listed), default=0.0)


def _differs(what: str, stated: float | None, found: float | None, slack: float = 0.0) -> str:
    if stated is None or found is None:
        same = stated is found
    else:
        same = math.isclose(stated, found, rel_tol=_SAME, abs_tol=slack)
    return "" if same else f"{what} is stated as {number(stated, 7)}, but is {number(found, 7)}."


def _outcome(name: str, faults: Iterable[str], success: str) -> Recheck:
    fault = next(filter(None, faults), None)
    return Recheck(name, "fail" if fault else "pass", fault or success)
