"""Certifies the sets of a run against a guard."""

from functools import cached_property

import numpy as np

from setaudit import progress
from setaudit.arrays import Floats
from setaudit.commands.perturb.propagation import Certified
from setaudit.commands.perturb.setting import Setting
from setaudit.data.collection import SetCollection
from setaudit.figures import counted
from setaudit.model.guards.runner import GuardRunner
from setaudit.proofs import guards
from setaudit.threats.threat import Edit, Threat

ASSUMPTIONS = (
    "Proofs are about the guarded file on these sets, and say nothing of the model without its guard.",
    "Planted elements may hold any values, even ones that are not finite, if the runtime accepts them.",
    "Each subset that a proof uses leads by more than an estimate of the runtime's rounding.",
)


class GuardProofs:
    """Whether a guard keeps its answer on each of some sets."""

    def __init__(self, runner: GuardRunner, sets: SetCollection) -> None:
        self.runner, self.guard, self.sets = runner, runner.guard, sets

    @classmethod
    def of(cls, setting: Setting) -> "GuardProofs | None":
        """None unless the model is a guard whose answers are read as they are, and proofs are wanted."""
        model, options = setting.model, setting.options
        wanted = options.certify != "none" and options.threshold is None and not model.misread
        return (
            cls(model.guard, setting.sets) if model.guard and wanted and setting.output.classifies else None
        )

    @cached_property
    def clearance(self) -> Floats:
        """The lead that each set's subsets need."""
        return self.runner.clearance(self.sets)

    def refusal(self, threat: Threat) -> str | None:
        """Why the guard's proof does not cover this threat, if so."""
        guard = self.guard
        if guard.kind == "vote" and not isinstance(threat, Edit):
            return "A vote is certified against added, dropped and replaced elements, and not against moves."
        if guard.kind == "vote":
            return None
        if not isinstance(threat, Edit) or threat.dropped:
            return "A leave-out guard is certified against added elements only."
        if threat.added > guard.count:
            return (
                f"The guard is built for {counted(guard.count, 'planted element')}. "
                f"Run harden on the model with --count {threat.added}."
            )
        return None

    def certify(self, setting: Setting, threat: Threat) -> Certified:
        """Broken sets are tried too, as a check on the proof."""
        if reason := self.refusal(threat):
            return Certified(reason=reason)
        safe, untried = np.zeros(len(self.sets), dtype=bool), setting.right.copy()
        with progress.task("Certifying", int(untried.sum())) as advance:
            for position in setting.order[untried[setting.order]].tolist():
                if not progress.time_left():
                    reason = str(
                        progress.unfinished(f"before the proofs for {counted(untried.sum(), 'set')}")
                    )
                    break
                safe[position] = self.holds(position, int(setting.predictions[position]), threat)
                untried[position] = False
                advance(1)
        return Certified(safe, np.zeros_like(safe), reason, untried)

    def holds(self, position: int, label: int, threat: Threat, leniency: float = 1.0) -> bool:
        """Whether the guard answers `label` after any change within `threat`."""
        if not isinstance(threat, Edit) or self.refusal(threat):
            return False
        guard, one = self.guard, self.sets.take([position])
        scores, clearance = self.runner.scores(one), leniency * float(self.clearance[position])
        if guard.groups is None:
            return guards.survives_one(scores(None), label, clearance)
        if guard.kind == "leave-out":
            return guards.weak_union(scores, guard.groups, guard.count, label, clearance) is None
        rows = one.tokens_of(0)[:, None] if guard.layout.signature.takes_tokens else one[0]
        voting = np.bincount(self.runner.groups(rows), minlength=guard.groups) >= guard.core.least
        return guards.vote_radius(scores(None), voting, label, clearance) >= threat.added + threat.dropped
