"""Checks a stored `perturb` again: its arithmetic, blind attacks, counterexamples and certificates."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from setaudit import progress
from setaudit.arrays import Ints
from setaudit.commands.perturb import summary
from setaudit.commands.perturb.attack import Attacker
from setaudit.commands.perturb.certificates import Certificates
from setaudit.commands.perturb.constants import Constants
from setaudit.commands.perturb.kept import KeptElements
from setaudit.commands.perturb.measure import attack_sets, new_tally
from setaudit.commands.perturb.options import PerturbOptions, row_name
from setaudit.commands.perturb.plan import Row, plan
from setaudit.commands.perturb.result import OUTCOMES
from setaudit.commands.perturb.run import (
    assumptions,
    before_attacks,
    other_settings,
    set_results,
    setting_for,
    suites_for,
)
from setaudit.commands.perturb.segments import ElementSetting, ElementTally, element_figures
from setaudit.commands.perturb.setting import Chunk, Setting
from setaudit.commands.perturb.statistics import clopper_pearson
from setaudit.commands.perturb.suites.suite import Suite
from setaudit.commands.perturb.tally import WithinClass
from setaudit.commands.recheck import Recheck, differs, fields, outcome, unproved, unstated
from setaudit.commands.session import Session
from setaudit.data.collection import SetCollection
from setaudit.figures import counted, number
from setaudit.model.output import NO_CLASS
from setaudit.options.build import build_options
from setaudit.report.plain import plain
from setaudit.search.verifier import Replay
from setaudit.threats.threat import Move, Threat

Stored = Mapping[str, Any]
_SAME = 1e-6
"""Recomputed figures may differ by this share: another BLAS rounds differently."""
_TIES = 1e-4
"""The share of elements so near a tie that another machine may class them otherwise."""
_ROUNDED = ("errors", "output_changes", "sweep", "counterexample")
"""The figures of a suite's row that another machine rounds differently."""

CHECKED = fields(
    top="task clean_accuracy population_interval misclassified box scale added_element set_ids "
    "attacked_inputs caveats "
    "discrete_features.kind discrete_features.features",
    sets="set label prediction margin certified_radius",
    certified_radius="mean median max",
    suites="suite status mean_error mce relative_mce published notes set_errors skipped.name rows.name "
    "rows.accuracies rows.mean_error rows.flip_rates rows.mious rows.errors rows.output_changes rows.safe "
    "rows.sweep.* rows.counterexample.*",
    attacks="attack eps count clean_accuracy accuracy accuracy_interval population_interval accuracy_drop "
    "flip_rate flip_rate_interval broken_rate repeats reliable certified_accuracy certified_rate "
    "certified_population_interval certified_sets certificate clean_miou miou angle input "
    "certified_elements certified_changes certified_change.mean certified_change.median certified_change.max "
    "certified_error certified_auc clean_auc clean_rejection "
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
    settings = [
        (None, setting_for(session, sets, options)),
        *other_settings(session, sets.origin.path, options),
    ]
    if report.get("set_ids"):  # a time limit may have left a sample
        settings = [(name, setting.sample(len(report["set_ids"]))) for name, setting in settings]
    plans = [plan(setting) for _, setting in settings]
    stated = [(one.get("input"), one["attack"], one["eps"], one["count"]) for one in report["attacks"]]
    planned = [
        (name, row.name, *(row.amount if row.attack.takes == key else None for key in ("eps", "count")))
        for (name, _), rows in zip(settings, plans, strict=True)
        for row in rows
    ]
    if stated != planned:
        return [Recheck("perturb", "fail", "The attacks and budgets are not those of the settings.")]
    if [one["suite"] for one in report.get("suites", ())] != list(options.suite):
        return [Recheck("perturb", "fail", "The suites are not those of the settings.")]
    if settings[0][1].is_random:
        return [Recheck("perturb", "unknown", "The model is random, so its outputs cannot be replayed.")]
    checks, attacks = [], iter(report["attacks"])
    for (name, setting), rows in zip(settings, plans, strict=True):
        claims = (_ElementClaims if isinstance(setting, ElementSetting) else _SetClaims)(
            setting, rows, report
        )
        if name is None:
            checks.append(outcome("perturb", claims.of_run(), "The clean predictions are as stated."))
        if name is None and (report["certified_radius"] or claims.radii):
            checks.append(
                outcome("perturb:radii", claims.of_radii(), "Each certified radius was proved again.")
            )
        for row, stored in zip(rows, attacks, strict=False):
            label = f"perturb:{row_name(row.name, row.amount)}" + f"@{name}" * bool(name)
            tuned = claims.tuned_again
            check = outcome(label, claims.of_attack(row, stored), "")
            replayed = counted(len(stored["counterexamples"]), "counterexample")
            proved = len(stored["certified_sets"]) + sum(stored.get("certified_elements", ()))
            proved += sum(one is not None for one in stored.get("certified_changes", ()))
            done = f"{replayed} replayed, {counted(proved, 'certificate')} proved again."
            if tuned := claims.tuned_again - tuned:
                done += f" {tuned:,} of them took tuning again, as no stored slopes proved them."
            done = "The attack was run again, " * claims.can_rerun(row, stored) + done
            checks.append(replace(check, detail=check.detail or done))
    for suite, stored in zip(suites_for(settings[0][1]), report.get("suites", ()), strict=True):
        checks.append(outcome(f"perturb:{suite.name}", _of_suite(suite, stored), "The suite was run again."))
    return checks


def _of_suite(suite: Suite, stored: Stored) -> Iterator[str]:
    """A suite that is stated as skipped claims nothing. Any other is run again, as far as it went."""
    setting, ids = suite.setting, suite.setting.sets.ids
    done = () if stored["status"] == "skipped" else stored["finished_sets"] or ids
    suite.repeat(stored["shuffled"], np.flatnonzero(np.isin(ids, done)))
    found = plain(suite.result(), ["reason"])
    per_set = setting.output.per == "set"
    rounding = 4 * float(np.max(setting.rounding, initial=0.0, where=setting.finite)) if per_set else _TIES
    found["skipped"] = [{"name": one["name"]} for one in found["skipped"]]
    outputs = [{key: row.pop(key) for key in _ROUNDED} for row in found["rows"]]
    found["rows"] = [{**row, "reason": ..., "slope": ..., "tolerance": ...} for row in found["rows"]]
    yield from _mismatches(stored, found, 0.0 if per_set else _TIES)
    yield from _mismatches(stored, {"rows": outputs}, rounding)


class _Claims:
    """Each `of_` method yields what is wrong with a part of the report."""

    def __init__(self, setting: Any, rows: list[Row], report: Stored) -> None:
        self.setting, self.rows, self.report = setting, rows, report
        self.current = "set_ids" in report
        """Reports of release 0.1.0 have no outcomes, doubts or conditions."""
        self.constants, self.attacker = Constants(setting, rows), Attacker(setting)
        self.positions = {one: place for place, one in enumerate(setting.sets.ids.tolist())}
        self.radii = {
            one["set"]: one["certified_radius"] for one in report["sets"] if one["certified_radius"]
        }

    @property
    def tuned_again(self) -> int:
        return 0

    def of_run(self) -> Iterator[str]:
        found = before_attacks(self.setting)
        doubts = [(doubt.subject, doubt.withholds) for doubt in found.pop("doubts")]
        if self.current and doubts != [(one["subject"], one["withholds"]) for one in self.report["doubts"]]:
            yield "The doubts about the output, the labels and the box are not those that the files raise."
        yield from _mismatches(self.report, {**found, "randomness": None})

    def of_radii(self) -> Iterator[str]:
        yield "The report states radii, and none can be proved for this output."

    def of_attack(self, row: Row, stored: Stored) -> Iterator[str]:
        setting = self.setting
        if row.obstacle and stored["status"] != "skipped":
            yield f"The attack is stated to have run, but it cannot. {row.obstacle}"
        if stored["status"] == "ran" and not setting.verifier.can_run(setting.sets, row.budget).all():
            yield "The attack is stated to have run on every set, but it cannot."
        blank = summary.skipped(self._part(stored), row, "", None)
        if stored["status"] == "skipped":
            yield from _mismatches(
                stored, plain(blank, ["method", "reason", "allowance_reason", "certificate_reason"])
            )
        yield from _mismatches(stored, {"clean_accuracy": blank.clean_accuracy, "angle": blank.angle})
        if stored["output_change"] and stored["output_change"]["max"] < _largest_listed(stored):
            yield "The largest output change is below that of a listed set."
        if self.current:
            yield from self._of_method(row, stored)
        for example in stored["counterexamples"]:
            yield from self._replay(row, example)

    def can_rerun(self, row: Row, stored: Stored) -> bool:
        """A search may take hours, and an earlier release may have drawn other numbers."""
        return self.current and not row.attack.search and not row.obstacle and stored["status"] != "skipped"

    def _of_method(self, row: Row, stored: Stored) -> Iterator[str]:
        ran, searched = stored["status"] != "skipped", row.attack.search is not None
        reliable = not stored["doubts"] if ran and searched else None
        repeats = self.attacker.draws(row) if ran else 1
        yield from _mismatches(stored, {"reliable": reliable, "repeats": repeats})
        if ran and stored["method"].startswith("search") != searched:
            yield "The stated method is not that of the attack."
        if ran and (stored["status"] == "partial") != bool(stored["untouched_sets"]):
            yield "The status does not fit the number of untouched sets."
        if stored.get("finished_sets") and len(stored["finished_sets"]) + stored["untouched_sets"] < len(
            self.positions
        ):
            yield "The finished and the untouched sets do not add up."

    def _of_wording(self, row: Row, stored: Stored, proves: bool) -> Iterator[str]:
        """What is proved comes with the changes that it covers, and with its conditions."""
        if self.current and proves:
            yield from _mismatches(stored, {"certificate": summary.in_words(row.budget, self.setting)})
            yield unstated(stored["conditions"], self.setting.model.structure.assumptions)

    def _finished(self, stored: Stored) -> Ints:
        """The positions of the sets that the row's observed figures are about."""
        return np.flatnonzero(
            np.isin(self.setting.sets.ids, stored.get("finished_sets") or self.setting.sets.ids)
        )

    def _part(self, stored: Stored) -> Any:
        if not stored.get("finished_sets"):
            return self.setting
        _ = self.setting.reading  # the output's meaning is decided on all the sets
        return self.setting.part(self._finished(stored))

    def _tally(self, row: Row, stored: Stored) -> Any:
        """The attack, run again as far as it went."""
        setting, finished = self.setting, self._finished(stored)
        tally = new_tally(setting, row, self.attacker, self.constants, WithinClass(setting))
        tally.shuffled = stored.get("shuffled", False)
        pieces = (one for one in setting.pieces(tally.shuffled) if np.isin(one, finished).any())
        attack_sets(self.attacker, [tally], map(setting.chunk, pieces))
        return tally.part(finished) if stored.get("finished_sets") else tally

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
        yield from (fault and f"{name}: {fault}" for fault in self._of_effect(row, example, chunk, replay))

    def _of_effect(self, row: Row, example: Stored, chunk: Chunk, replay: Replay) -> Iterator[str]:
        raise NotImplementedError


class _ElementClaims(_Claims):
    """The claims about a segmenter."""

    def of_attack(self, row: Row, stored: Stored) -> Iterator[str]:
        yield from super().of_attack(row, stored)
        absent = dict.fromkeys(("allowed_change", "certified_change", "certified_error", "certified_auc"))
        absent |= dict.fromkeys(("certified_sets", "certified_changes", "allowances"), ())
        kept, counts = KeptElements(self.setting, self.rows), stored["certified_elements"]
        yield from kept.faults(row.budget, counts)
        shares = {"certified_accuracy": None, "certified_rate": None, **kept.shares(counts)}
        yield from _mismatches(stored, absent | shares)
        yield from self._of_wording(row, stored, bool(counts))
        figures = dict.fromkeys(("accuracy", "accuracy_drop", "clean_miou", "miou", "population_interval"))
        if stored["class_counts"]:
            figures = element_figures(self._part(stored), np.array(stored["class_counts"]))
        yield from _mismatches(stored, figures, 1e-12)
        if self.can_rerun(row, stored):
            found = self._tally(row, stored).summarise(self.attacker.method(row))
            found = summary.cut_short(found, self.setting, self._finished(stored))
            names = ("status", "untouched_sets", "accuracy", "miou", "flip_rate", "non_finite_rate")
            yield from _mismatches(stored, {name: getattr(found, name) for name in names}, _TIES)

    def _of_effect(self, row: Row, example: Stored, chunk: Chunk, replay: Replay) -> Iterator[str]:
        tally = ElementTally(self.setting, row, 1)
        tally.record(0, chunk, replay)
        found = tally.about(0, int(chunk.positions[0]))
        slack = 1e3 * self.setting.model.precision * (found["output_change"] or 0.0)
        yield from _mismatches(example, found, slack)


class _SetClaims(_Claims):
    """The claims about a model with one output for each set."""

    def __init__(self, setting: Setting, rows: list[Row], report: Stored) -> None:
        super().__init__(setting, rows, report)
        self.certificates = Certificates(setting, self.constants, rows)
        self._proved_radii: dict[int, float] = {}
        self._slack = 4 * float(np.max(setting.rounding, initial=0.0, where=setting.finite))

    @property
    def tuned_again(self) -> int:
        return self.certificates.tuned_again

    def of_run(self) -> Iterator[str]:
        yield from super().of_run()
        setting, report = self.setting, self.report
        sets = [plain(one, ["certified_radius"]) for one in set_results(setting, None)]
        # A rounding error in a small probability is a large one in its logarithm.
        slack = max(self._slack, 1e3 * setting.model.precision * (setting.output.squashing == "softmax"))
        yield from _mismatches(report, {"sets": sets}, slack)
        if report["assumptions"] and self.current:
            yield unstated(report["assumptions"], assumptions(setting))

    def of_attack(self, row: Row, stored: Stored) -> Iterator[str]:
        yield from super().of_attack(row, stored)
        yield from _arithmetic(stored, len(self._finished(stored)))
        if self.current and stored["status"] != "skipped":
            yield from self._of_outcomes(row, stored)
            yield from self._of_grades(stored)
        if self.can_rerun(row, stored):
            yield from self._rerun(row, stored)
        yield from self._of_allowances(row, stored)
        yield from self._of_certificates(row, stored)
        if self.current:
            yield from self.certificates.changes.faults(row.budget, stored)
            changes = np.array(stored["certified_changes"] or [None], dtype=np.float64)
            found = summary.summary_of(changes) if np.isfinite(changes).all() else None
            yield from _mismatches(stored, {"certified_change": found, "certified_elements": ()})
            yield from self._of_wording(
                row, stored, bool(stored["certificate"] or np.isfinite(changes).any())
            )

    def of_radii(self) -> Iterator[str]:
        with progress.task("Proving radii again", len(self.radii)) as advance:
            for one, radius in self.radii.items():
                if radius < 0 or not self._holds(one, Move(radius)):
                    yield f"Set {one} cannot be certified at its stated radius {number(radius)}."
                self._proved_radii[one] = radius
                advance(1)
        radii = [self.radii.get(one, 0.0) for one in self.setting.sets.ids[self.setting.right].tolist()]
        yield from _mismatches(self.report, {"certified_radius": summary.summary_of(np.array(radii))})

    def _of_outcomes(self, row: Row, stored: Stored) -> Iterator[str]:
        setting, outcomes = self._part(stored), stored["outcomes"]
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
        pairs = zip(setting.sets.ids.tolist(), zip(*outcomes, strict=True), strict=True)
        broken = {one for one, marks in pairs if "x" in marks}
        if not {one["set"] for one in (*stored["fragile"], *stored["counterexamples"])} <= broken:
            yield "A set is listed as broken, and its outcome says otherwise."
        if broken & set(stored["certified_sets"]):
            yield "A set is both certified and broken."

    def _of_grades(self, stored: Stored) -> Iterator[str]:
        """The clean measures are worked out again, and the attacked ones must agree with each other."""
        setting = self._part(stored)
        found = plain(summary.grades(setting, setting.outputs[None]))
        clean = {
            name: found.get(name) for name in stored if name.startswith("clean_") and name != "clean_accuracy"
        }
        clean["targets"] = [{**one, "mae": ..., "rmse": ...} for one in found["targets"]]
        clean |= {name: None for name in ("miou", "auc", "error", "false_positive_rate") if name not in found}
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
        setting, tally = self.setting, self._tally(row, stored)
        found = summary.summarise(tally, self.attacker.method(row), None, self.constants)
        found = summary.cut_short(found, setting, self._finished(stored))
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
        if (stored["certificate"] and setting.output.classifies) or listed:
            claims |= {"certified_accuracy" if labelled else "certified_rate": share}  # type: ignore[dict-item]
            if self.current:
                interval = clopper_pearson(share, len(setting.sets)) if labelled else None
                claims |= {"certified_population_interval": interval}  # type: ignore[dict-item]
                yield from self._of_wording(row, stored, True)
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
        return one in self.positions and self.certificates.holds(self.positions[one], threat)

    def _of_allowances(self, row: Row, stored: Stored) -> Iterator[str]:
        sets = self._part(stored).sets
        sizes = sets.sizes[self.setting.verifier.can_run(sets, row.budget)]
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
                yield unproved("The allowed change", allowed["max"], self._allowed(sets, row.budget))
            if allowed["max"] + self._slack / 2 < _largest_listed(stored):
                yield "The allowed change is below that of a listed set."

    def _allowed(self, sets: SetCollection, threat: Move) -> float:
        """The largest over the sizes of the least change that any metric allows."""
        largest = 0.0
        for size, position in zip(*np.unique(sets.sizes, return_index=True), strict=True):
            reach = threat.reach(sets[position], self.setting.domain)
            proofs = self.constants.between(int(size), int(size)).values()
            largest = max(
                largest, min(((one.upper or 0.0) * reach[one.metric] for one in proofs), default=0.0)
            )
        return largest

    def _of_effect(self, row: Row, example: Stored, chunk: Chunk, replay: Replay) -> Iterator[str]:
        setting, position = self.setting, int(chunk.positions[0])
        change, attacked = np.linalg.norm(replay.outputs[0] - setting.outputs[position]), NO_CLASS
        if setting.output.classifies:
            attacked = int(setting.output.predictions(replay.outputs)[0])
            if not setting.flipped(np.array(attacked), position):
                yield "it does not change the prediction."
        found = summary.about(setting, position, attacked, float(change))
        yield from _mismatches(example, found, 4 * float(setting.rounding[position]))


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


def _arithmetic(row: Stored, total: int) -> Iterator[str]:
    """Whether the row's figures agree with each other and with the sets that it lists."""
    clean, accuracy, flip_rate = row["clean_accuracy"], row["accuracy"], row["flip_rate"]
    if flip_rate is not None and flip_rate * total * row["repeats"] < len(row["fragile"]) - _SAME:
        yield "The flip rate is too low for the sets that are listed as broken."
    if accuracy is None or clean is None:
        return
    yield differs("The accuracy drop", row["accuracy_drop"], clean - accuracy, 1e-12)
    yield differs(
        "The accuracy", accuracy, sum(one["accuracy"] * one["sets"] for one in row["classes"]) / total
    )
    if (flip_rate or 0.0) + _SAME < (row["broken_rate"] or 0.0) * clean:
        yield "The flip rate is too low for the share of sets that were broken."
    if (row["certified_accuracy"] or 0.0) > accuracy + _SAME and not row.get("finished_sets"):
        yield "The certified accuracy is above the attacked accuracy."


def _largest_listed(stored: Stored) -> float:
    listed = *stored["fragile"], *stored["counterexamples"]
    return max((one["output_change"] or 0.0 for one in listed), default=0.0)
