"""The proved largest change of each set's output, and the error and the AUC that follow."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from setaudit import progress
from setaudit.arrays import Bools, Floats
from setaudit.commands.perturb.constants import Constants
from setaudit.commands.perturb.plan import Row
from setaudit.commands.perturb.propagation import LENIENCY, QUICK_WORK, Certified, Propagator
from setaudit.commands.perturb.setting import Setting
from setaudit.commands.perturb.statistics import auc
from setaudit.commands.recheck import unproved
from setaudit.figures import counted, number
from setaudit.model.rounding import ARITHMETIC, PER_LEAD
from setaudit.threats.threat import Threat
from setaudit.tuning.slopes import maximise, principal_axes

_HEADROOM = 1e-3
"""Tuned bounds are stated this much wider, as tuning on another machine may end slightly elsewhere."""
_CHANGE, _ERROR, _RISE, _FALL = range(4)
"""A set's bounds: on its change, its distance from the targets, and the rise and fall of its signal."""


class Changes:
    """Each set gets the better of a Lipschitz bound and propagation, plus an allowance for rounding."""

    def __init__(self, setting: Setting, constants: Constants, rows: list[Row]) -> None:
        self._setting, self._constants = setting, constants
        self._proofs = Propagator(setting, rows, setting.model.structure.net)
        self._limits: dict[Threat, float] = {}
        for row in rows:
            if (limit := setting.options.limit_on("max-certified-change", row.name, row.amount)) is not None:
                self._limits[row.budget] = min(limit, self._limits.get(row.budget, limit))

    def is_wanted(self, threat: Threat) -> bool:
        """Among several classes it is of little interest, so there it has to be asked for or cheap."""
        setting, options, proofs = self._setting, self._setting.options, self._proofs
        if options.max_certified_change or not setting.output.classifies or setting.outputs.shape[1] <= 2:
            return True
        return not (proofs.obstacle or proofs.refusal(threat)) and 10 * proofs.work < QUICK_WORK

    def certify(self, threat: Threat, classes: Certified) -> Certified:
        """`classes`, with the changes. Quick proofs come first, and then tuning, the largest change first."""
        proofs = self._proofs
        covered = proofs.covered(threat)
        if reason := proofs.obstacle or (None if covered.any() else proofs.uncovered(covered)):
            return replace(classes, figures={"change_reason": reason})
        refusal, positions = proofs.refusal(threat), np.flatnonzero(covered)
        bounds, untried = np.full((len(covered), 4), np.inf), covered & (refusal is None)
        with progress.task("Bounding changes", len(positions)) as advance:
            for position in positions.tolist():
                untried[position] &= not progress.time_left()
                bounds[position] = self._of(position, threat, not (refusal or untried[position]))
                advance(1)
        ranked = positions[np.argsort(-bounds[positions, _CHANGE], kind="stable")].tolist()
        loose = [] if refusal else [one for one in ranked if self._tunes(threat, bounds[one])]
        with progress.task("Tightening changes", len(loose)) as advance:
            for position in loose:
                if progress.time_left():
                    tuned = self._of(position, threat, True, True)
                    bounds[position] = np.minimum(bounds[position], tuned + _HEADROOM * tuned[_CHANGE])
                untried[position] |= not progress.time_left()
                advance(1)
        changes = bounds[:, _CHANGE]
        figures: dict[str, Any] = {
            "untried_changes": int(untried.sum()),
            "change_reason": self._reason(refusal, covered, untried, np.isfinite(changes)),
        }
        if not np.isfinite(changes).any():
            return replace(classes, figures=figures)
        figures["certified_changes"] = tuple(one if one < np.inf else None for one in changes.tolist())
        return replace(classes, changes=changes, figures=figures | self._grades(bounds))

    def _tunes(self, threat: Threat, quick: Floats) -> bool:
        """If a level that tunes was asked for, or if the quick bound misses a limit."""
        options = self._setting.options
        limit = self._limits.get(threat, np.inf)
        asked = options.certify in ("tight", "exhaustive")
        return bool(asked or (options.certify == "auto" and limit < quick[_CHANGE] < 4 * limit))

    def _reason(self, refusal: object, covered: Bools, untried: Bools, bounded: Bools) -> str | None:
        if untried.any():
            return str(progress.unfinished(f"before the proofs for {counted(int(untried.sum()), 'set')}"))
        if refusal and not bounded.any():
            return f"{refusal} No Lipschitz bound applies either."
        if refusal:
            return f"Only Lipschitz constants were used. {refusal}"
        if unbounded := np.count_nonzero(~bounded & (covered | ~self._setting.finite)):
            return f"No finite bound was found for {counted(int(unbounded), 'set')}. Try a smaller budget."
        return self._proofs.uncovered(covered)

    def faults(self, threat: Threat, stored: Mapping[str, Any]) -> Iterator[str]:
        """What is wrong with the changes, the error and the AUC that a row states."""
        proofs, sets, stated = self._proofs, self._setting.sets, stored["certified_changes"]
        if stated and (len(stated) != len(sets) or proofs.obstacle or threat.uncertified):
            yield f"The certified changes do not fit these files. {proofs.obstacle or ''}".strip()
            return
        bounds, covered = np.full((len(sets), 4), np.inf), proofs.covered(threat)
        for position, change in enumerate(stated):
            for tunes in (False, True) if change is not None and covered[position] else ():
                if not tunes or change < bounds[position, _CHANGE] or self._tunes(threat, bounds[position]):
                    found = self._of(position, threat, proofs.can_check(position, threat), tunes, LENIENCY)
                    bounds[position] = np.minimum(bounds[position], found)
            if change is not None and not change >= bounds[position, _CHANGE]:
                yield f"The change of set {sets.ids[position]} cannot be certified at {number(change)}."
        grades = self._grades(bounds)
        yield unproved("The certified error", stored["certified_error"], grades.get("certified_error"))
        if (stored["certified_auc"] or 0.0) > grades.get("certified_auc", 0.0) + ARITHMETIC:
            yield f"The certified AUC of {number(stored['certified_auc'])} cannot be proved."

    def _of(
        self, position: int, threat: Threat, propagates: bool, tunes: bool = False, leniency: float = 1.0
    ) -> Floats:
        """One set's bounds. They are measured from the runtime's clean output, so they cover its rounding."""
        setting, proofs, clean = self._setting, self._proofs, self._setting.outputs[position]
        points, targets = setting.sets[position], setting.reading.targets
        target = (
            clean if targets is None else np.where(np.isfinite(targets[position]), targets[position], clean)
        )
        signal = setting.output.signal(np.eye(len(clean))) if setting.positive is not None else 0 * clean
        stretch = np.array([1.0, 1.0, *[np.linalg.norm(signal)] * 2])
        unchanged = np.array([0.0, np.linalg.norm(clean - target), 0.0, 0.0])
        constants = self._constants.between(len(points), threat.size_after(len(points)) or len(points))
        reach = threat.reach(points, setting.domain) if constants else {}
        allowed = min(((one.upper or 0.0) * reach[name] for name, one in constants.items()), default=np.inf)
        bounds = unchanged + stretch * np.where(stretch, allowed + leniency * setting.rounding[position], 0)
        tune = partial(maximise, level="exhaustive" if proofs.level == "exhaustive" else "tight")
        claim, by_case = proofs.claim(position, np.zeros((0, len(clean))), 0.0), [unchanged]
        for case in proofs.cases(position, threat).values() if propagates else ():
            if not (
                found := proofs.certifier.enclosure(claim, case, principal_axes, tune if tunes else None)
            ):
                by_case.append(bounds)
                continue
            ends = [found.highest(row) - row @ clean for row in (signal, -signal)]
            by_case.append(np.array([found.farthest(clean), found.farthest(target), *ends]))
        if propagates:
            bounds = np.fmin(bounds, np.max(by_case, axis=0))
        growth = (ARITHMETIC + 8 * setting.model.precision) * bounds[_CHANGE]
        rounding = PER_LEAD * setting.rounding[position] + proofs.noise(threat) + growth
        return np.nan_to_num(bounds + leniency * np.maximum(stretch, 1) * rounding, nan=np.inf, posinf=np.inf)

    def _grades(self, bounds: Floats) -> dict[str, float]:
        """Each set is attacked by itself, so every one may be at its worst at once."""
        setting, found = self._setting, {}
        if (positive := setting.positive) is not None:
            with np.errstate(invalid="ignore"):
                signal = setting.output.signal(setting.outputs)
                worst = np.where(positive, signal - bounds[:, _FALL], signal + bounds[:, _RISE])
            found["certified_auc"] = auc(worst, positive)
        if (targets := setting.reading.targets) is not None and (given := np.isfinite(targets)).any():
            # A target's squared error is a mean over the sets that have it.
            weights = (given / np.maximum(given.sum(axis=0), 1)).max(axis=1)
            if (total := weights[weights > 0] @ bounds[weights > 0, _ERROR] ** 2) < np.inf:
                found["certified_error"] = float(np.sqrt(total))
        return found
