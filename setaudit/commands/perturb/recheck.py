"""Checks a stored `perturb` again: its arithmetic, blind attacks, counterexamples and certificates."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from setaudit import progress
from setaudit.commands.perturb import summary
from setaudit.commands.perturb.attack import Attacker
from setaudit.commands.perturb.certificates import Certificates, Certified
from setaudit.commands.perturb.constants import Constants
from setaudit.commands.perturb.options import PerturbOptions, row_name
from setaudit.commands.perturb.plan import Row, plan, threat_of
from setaudit.commands.perturb.result import OUTCOMES
from setaudit.commands.perturb.run import assumptions, before_attacks, carry_out, set_results
from setaudit.commands.perturb.setting import Setting
from setaudit.commands.perturb.statistics import clopper_pearson
from setaudit.commands.perturb.tally import Tally, WithinClass
from setaudit.commands.recheck import Recheck, differs, fields, outcome, unproved, unstated
from setaudit.commands.session import Session
from setaudit.data.collection import SetCollection
from setaudit.figures import counted, number
from setaudit.model.output import NO_CLASS
from setaudit.options.build import build_options
from setaudit.report.plain import plain
from setaudit.threats.threat import Move, Threat

Stored = Mapping[str, Any]
_SAME = 1e-6
"""Recomputed figures may differ by this share: another BLAS rounds differently."""

CHECKED = fields(
    top="task clean_accuracy population_interval misclassified box scale set_ids attacked_inputs caveats "
    "discrete_features.kind discrete_features.features",
    sets="set label prediction margin certified_radius",
    certified_radius="mean median max",
    attacks="attack eps count clean_accuracy accuracy accuracy_interval population_interval accuracy_drop "
    "flip_rate flip_rate_interval broken_rate repeats reliable certified_accuracy certified_rate "
    "certified_population_interval certified_sets certificate clean_auc clean_rejection "
    "clean_false_positive_rate rejection clean_error targets.target targets.clean_mae targets.clean_rmse "
    "classes.label classes.name classes.sets classes.clean_accuracy classes.accuracy "
    "classes.certified_accuracy allowances.constant counterexamples.set counterexamples.label "
    "counterexamples.prediction counterexamples.attacked_prediction counterexamples.output_change "
    "counterexamples.before",
)


def recheck_perturb(session: Session, report: Stored, sets: SetCollection) -> list[Recheck]:
    """Check `report` against `sets`, the sets that its settings select."""
    options = build_options(PerturbOptions, report["settings"])
    if "set_ids" not in report and not options.scale:
        options = replace(options, scale=[1.0] * sets.dim)  # release 0.1.0 froze no feature by itself
    setting = Setting(session, sets, options)
    rows = plan(setting)
    stated = [
        (one["attack"], one["count"] if one["eps"] is None else one["eps"]) for one in report["attacks"]
    ]
    if stated != [(row.name, row.amount) for row in rows]:
        return [Recheck("perturb", "fail", "The attacks and budgets are not those of the settings.")]
    if setting.is_random:
        return [Recheck("perturb", "unknown", "The model is random, so its outputs cannot be replayed.")]
    claims = _Claims(setting, rows, report)
    checks = [outcome("perturb", claims.of_run(), "The clean predictions are as stated.")]
    if report["certified_radius"] or claims.radii:
        checks.append(outcome("perturb:radii", claims.of_radii(), "Each certified radius was proved again."))
    for row, stored in zip(rows, report["attacks"], strict=True):
        replayed = counted(len(stored["counterexamples"]), "counterexample")
        proved = counted(len(stored["certified_sets"]), "certificate")
        rerun = "The attack was run again, " * claims.can_rerun(row, stored)
        success = f"{rerun}{replayed} replayed, {proved} proved again."
        name = f"perturb:{row_name(row.name, row.amount)}"
        checks.append(outcome(name, claims.of_attack(row, stored), success))
    return checks


class _Claims:
    """Each `of_` method yields what is wrong with a part of the report."""

    def __init__(self, setting: Setting, rows: list[Row], report: Stored) -> None:
        self.setting, self.report = setting, report
        self.current = "set_ids" in report
        """Reports of release 0.1.0 have no outcomes, doubts or conditions."""
        self.constants = Constants(setting, rows)
        self.certificates = Certificates(setting, self.constants, rows)
        self.positions = {one: place for place, one in enumerate(setting.sets.ids.tolist())}
        self.radii = {
            one["set"]: one["certified_radius"] for one in report["sets"] if one["certified_radius"]
        }
        self._proved_radii: dict[int, float] = {}
        self._slack = 4 * float(np.max(setting.rounding, initial=0.0, where=setting.finite))

    def of_run(self) -> Iterator[str]:
        setting, report = self.setting, self.report
        found = before_attacks(setting)
        doubts = [doubt.subject for doubt in found.pop("doubts")]
        if doubts != [doubt["subject"] for doubt in report.get("doubts", ())] and self.current:
            yield "The doubts about the output, the labels and the box are not those that the files raise."
        yield from _mismatches(report, found)
        sets = [plain(one, ["certified_radius"]) for one in set_results(setting, None)]
        # A rounding error in a small probability is a large one in its logarithm.
        slack = max(self._slack, 1e3 * setting.model.precision * (setting.output.squashing == "softmax"))
        yield from _mismatches(report, {"sets": sets}, slack)
        if report["assumptions"] and self.current:
            yield unstated(report["assumptions"], assumptions(setting))

    def of_radii(self) -> Iterator[str]:
        with progress.task("Proving radii again", len(self.radii)) as advance:
            for one, radius in self.radii.items():
                if radius < 0 or not self._holds(one, Move(radius)):
                    yield f"Set {one} cannot be certified at its stated radius {number(radius)}."
                self._proved_radii[one] = radius
                advance(1)
        radii = [self.radii.get(one, 0.0) for one in self.setting.sets.ids[self.setting.right].tolist()]
        yield from _mismatches(self.report, {"certified_radius": summary.summary_of(np.array(radii))})

    def can_rerun(self, row: Row, stored: Stored) -> bool:
        """A search may take hours, and an earlier release may have drawn other numbers."""
        return self.current and not row.attack.search and not row.obstacle and stored["status"] != "skipped"

    def of_attack(self, row: Row, stored: Stored) -> Iterator[str]:
        setting = self.setting
        if row.obstacle and stored["status"] != "skipped":
            yield f"The attack is stated to have run, but it cannot. {row.obstacle}"
        if stored["status"] == "ran" and not setting.verifier.can_run(setting.sets, row.budget).all():
            yield "The attack is stated to have run on every set, but it cannot."
        if self.current:
            yield from self._of_method(row, stored)
        yield from _arithmetic(stored, self.report, len(setting.sets))
        if self.current and stored["status"] != "skipped":
            yield from self._of_outcomes(row, stored)
            yield from self._of_grades(stored)
        if self.can_rerun(row, stored):
            yield from self._rerun(row, stored)
        for example in stored["counterexamples"]:
            yield from self._replay(row, example)
        yield from self._of_allowances(row, stored)
        yield from self._of_certificates(row, stored)

    def _of_method(self, row: Row, stored: Stored) -> Iterator[str]:
        ran, searched = stored["status"] != "skipped", row.attack.search is not None
        reliable = not stored["doubts"] if ran and searched else None
        repeats = Attacker(self.setting).draws(row) if ran else 1
        yield from _mismatches(stored, {"reliable": reliable, "repeats": repeats})
        if ran and stored["method"].startswith("search") != searched:
            yield "The stated method is not that of the attack."
        if ran and (stored["status"] == "partial") != bool(stored["untouched_sets"]):
            yield "The status does not fit the number of untouched sets."

    def _of_outcomes(self, row: Row, stored: Stored) -> Iterator[str]:
        setting, outcomes = self.setting, stored["outcomes"]
        if not setting.output.classifies:
            yield from _mismatches(stored, {"outcomes": (), "flip_rate": None, "accuracy": None})
            return
        possible = [OUTCOMES[:2] if right else OUTCOMES[2:] for right in setting.right]
        if [len(draw) for draw in outcomes] != [len(possible)] * stored["repeats"] or any(
            mark not in marks for draw in outcomes for mark, marks in zip(draw, possible, strict=True)
        ):
            yield "The outcomes do not fit the clean predictions."
            return
        certified = np.isin(setting.sets.ids, stored["certified_sets"]) if stored["certificate"] else None
        yield from _mismatches(stored, summary.rates(setting, row, outcomes, certified))
        pairs = zip(self.positions, zip(*outcomes, strict=True), strict=True)
        broken = {one for one, marks in pairs if "x" in marks}
        if not {one["set"] for one in (*stored["fragile"], *stored["counterexamples"])} <= broken:
            yield "A set is listed as broken, and its outcome says otherwise."
        if broken & set(stored["certified_sets"]):
            yield "A set is both certified and broken."

    def _of_grades(self, stored: Stored) -> Iterator[str]:
        """The clean measures are worked out again, and the attacked ones must agree with each other."""
        found = plain(summary.grades(self.setting, self.setting.outputs[None]))
        clean = {
            name: found.get(name) for name in stored if name.startswith("clean_") and "accur" not in name
        }
        clean["targets"] = [{**one, "mae": ..., "rmse": ...} for one in found["targets"]]
        yield from _mismatches(stored, clean, self._slack if found["targets"] else 0.0)
        passing = stored["false_positive_rate"]
        yield differs("The rejection", stored["rejection"], 1 / passing if passing else None)
        if stored["error"] is not None:
            total = math.hypot(*(one["rmse"] or 0.0 for one in stored["targets"]))
            yield differs("The error", stored["error"], total)
        if stored["auc"] is not None and stored["repeats"] == 1:
            first, second = (one["accuracy"] for one in stored["classes"])
            if not first * second - _SAME <= stored["auc"] <= 1 - (1 - first) * (1 - second) + _SAME:
                yield "The AUC does not fit the accuracy on each class."

    def _rerun(self, row: Row, stored: Stored) -> Iterator[str]:
        setting, attacker = self.setting, Attacker(self.setting)
        tally = Tally(setting, row, attacker.draws(row), self.constants, WithinClass(setting))
        carry_out(setting, attacker, [tally])
        found = summary.summarise(tally, attacker.method(row), Certified(), self.constants)
        if setting.output.classifies and found.outcomes:
            differing = np.array([list(one) for one in found.outcomes]) != [*map(list, stored["outcomes"])]
            if np.any(differing & ~(np.abs(tally.damage) <= self._slack)):
                yield "The attack has other outcomes when it is run again."
        exact = ("status", "untouched_sets", "method", "non_finite_rate", "auc", "false_positive_rate")
        yield from _mismatches(stored, {name: getattr(found, name) for name in exact})
        rounded = ("output_change", "error", "targets")
        yield from _mismatches(stored, {name: getattr(found, name) for name in rounded}, self._slack)

    def _of_certificates(self, row: Row, stored: Stored) -> Iterator[str]:
        setting, listed = self.setting, stored["certified_sets"]
        share, labelled = len(set(listed)) / len(setting.sets), setting.labels is not None
        claims = {"certified_accuracy": None, "certified_rate": None, "certified_population_interval": None}
        if stored["certificate"] or listed:
            claims |= {"certified_accuracy" if labelled else "certified_rate": share}  # type: ignore[dict-item]
            if self.current:
                interval = clopper_pearson(share, len(setting.sets)) if labelled else None
                words = summary.in_words(row.budget, setting)
                claims |= {"certified_population_interval": interval, "certificate": words}  # type: ignore[dict-item]
                yield unstated(stored["conditions"], setting.model.structure.assumptions)
        yield from _mismatches(stored, claims)
        if (stored["certified_by_lipschitz"] or 0.0) > share + _SAME:
            yield "Lipschitz constants are stated to certify more sets than are listed."
        broken = {one["set"] for one in (*stored["fragile"], *stored["counterexamples"])}
        for one in listed:
            if one in broken or row.budget.uncertified or not self._holds(one, row.budget):
                yield f"Set {one} is listed as certified, and cannot be."

    def _holds(self, one: int, threat: Threat) -> bool:
        if isinstance(threat, Move) and threat.radius <= self._proved_radii.get(one, -1.0):
            return True
        return one in self.positions and self.certificates.holds(self.positions[one], threat_of(threat))

    def _of_allowances(self, row: Row, stored: Stored) -> Iterator[str]:
        sizes = self.setting.sets.sizes[self.setting.verifier.can_run(self.setting.sets, row.budget)]
        for stated in stored["allowances"]:
            found = [
                self.constants.between(size, row.budget.size_after(size)) for size in set(sizes.tolist())
            ]
            uppers = [proofs[stated["metric"]].upper for proofs in found if stated["metric"] in proofs]
            constant = max(filter(None, uppers), default=0.0) if uppers else None
            yield unproved(f"The {stated['metric']} constant", stated["constant"], constant)
            product = stated["constant"] * stated["distance"]["max"] if len(set(uppers)) == 1 else 0.0
            yield unproved(f"The change that {stated['metric']} allows", stated["change"]["max"], product)
        if (allowed := stored["allowed_change"]) and stored["output_change"]:
            if isinstance(row.budget, Move) and not row.budget.uncertified:
                yield unproved("The allowed change", allowed["max"], self._allowed(row.budget))
            if allowed["max"] + self._slack / 2 < _largest_listed(stored):
                yield "The allowed change is below that of a listed set."

    def _allowed(self, threat: Move) -> float:
        """The largest over the sizes of the least change that any metric allows."""
        sets, largest = self.setting.sets, 0.0
        for size, position in zip(*np.unique(sets.sizes, return_index=True), strict=True):
            reach = threat.reach(sets[position], self.setting.domain)
            proofs = self.constants.between(int(size), int(size)).values()
            largest = max(
                largest, min(((one.upper or 0.0) * reach[one.metric] for one in proofs), default=0.0)
            )
        return largest

    def _replay(self, row: Row, example: Stored) -> Iterator[str]:
        setting, name = self.setting, f"The counterexample for set {example['set']}"
        if example["set"] not in self.positions:
            yield f"{name} is not one of the selected sets."
            return
        position, after = self.positions[example["set"]], np.array(example["after"], dtype=np.float64)
        chunk = setting.chunk(np.array([position]))
        if not np.array_equal(example["before"], chunk.sets[0]) or after.shape[1:] != (chunk.sets.dim,):
            yield f"{name} does not start from that set."
            return
        replay = setting.verifier.replay(chunk.sets, [after], row.budget)
        if not replay.applied[0] or not np.array_equal(replay.sets[0], after):
            yield f"{name} is not within the budget."
        change, attacked = np.linalg.norm(replay.outputs[0] - setting.outputs[position]), NO_CLASS
        if setting.output.classifies:
            attacked = int(setting.output.predictions(replay.outputs)[0])
            if not setting.flipped(np.array(attacked), position):
                yield f"{name} does not change the prediction."
        found = summary.about(setting, position, attacked, float(change))
        yield from _mismatches(example, found, 4 * float(setting.rounding[position]), f"{name}: ")


def _mismatches(stated: Stored, found: Stored, slack: float = 0.0, prefix: str = "") -> Iterator[str]:
    """How `stated` differs from `found`. Keys that an earlier release lacks, and `...`, are passed over."""
    for key, value in found.items():
        if key in stated and value is not ...:
            yield from _compare(f"{prefix}{key}", stated[key], value, slack)


def _compare(name: str, stated: Any, found: Any, slack: float) -> Iterator[str]:
    found = found if isinstance(found, dict | list) else plain(found)
    if isinstance(found, dict) and isinstance(stated, Mapping):
        yield from _mismatches(stated, found, slack, f"{name}.")
    elif isinstance(found, list) and isinstance(stated, list) and len(stated) == len(found):
        for index, pair in enumerate(zip(stated, found, strict=True)):
            yield from _compare(f"{name}[{index}]", *pair, slack)
    elif isinstance(found, float) and isinstance(stated, int | float):
        yield differs(f"`{name}`", stated, found, slack)
    elif stated != found:
        yield f"`{name}` is stated as {stated!r:.60} and comes to {found!r:.60}."


def _arithmetic(row: Stored, report: Stored, total: int) -> Iterator[str]:
    """Whether the row's figures agree with each other and with the sets that it lists."""
    clean, accuracy, flip_rate = row["clean_accuracy"], row["accuracy"], row["flip_rate"]
    yield differs("The clean accuracy", clean, report["clean_accuracy"])
    if flip_rate is not None and flip_rate * total * row["repeats"] < len(row["fragile"]) - _SAME:
        yield "The flip rate is too low for the sets that are listed as broken."
    if row["output_change"] and row["output_change"]["max"] < _largest_listed(row):
        yield "The largest output change is below that of a listed set."
    if accuracy is None or clean is None:
        return
    yield differs("The accuracy drop", row["accuracy_drop"], clean - accuracy, 1e-12)
    yield differs(
        "The accuracy", accuracy, sum(one["accuracy"] * one["sets"] for one in row["classes"]) / total
    )
    if (flip_rate or 0.0) + _SAME < (row["broken_rate"] or 0.0) * clean:
        yield "The flip rate is too low for the share of sets that were broken."
    if (row["certified_accuracy"] or 0.0) > accuracy + _SAME:
        yield "The certified accuracy is above the attacked accuracy."


def _largest_listed(stored: Stored) -> float:
    listed = *stored["fragile"], *stored["counterexamples"]
    return max((one["output_change"] or 0.0 for one in listed), default=0.0)
