"""Certifies sets against each row's threat, by the cheapest proof that works."""

import math
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from setaudit import progress
from setaudit.arrays import Bools, Floats
from setaudit.commands.perturb.changes import Changes
from setaudit.commands.perturb.constants import Constants
from setaudit.commands.perturb.guards import GuardProofs
from setaudit.commands.perturb.margins import Margins
from setaudit.commands.perturb.plan import Row
from setaudit.commands.perturb.propagation import LENIENCY, QUICK_WORK, Certified, Propagator
from setaudit.commands.perturb.setting import Setting
from setaudit.figures import counted
from setaudit.proofs.certify.certifier import SetClaim, TooMuchWork
from setaudit.proofs.certify.region import Attempt
from setaudit.threats.threat import Move, Threat
from setaudit.tuning.branching import EFFORTS, branch
from setaudit.tuning.slopes import tighten
from setaudit.tuning.stored import SlopeFile

_LARGEST_RADIUS = 1e12
"""Stands in for the radius of a prediction that nothing changes."""
_RADII_WORK, _TRIED_FIRST = 3 * QUICK_WORK, 3
_HOPELESS = "It fell far short on the clearest sets. Pass --certify fast to try them all, or a smaller --eps."

NamedTuner = Callable[[str, Attempt], None]
"""It first takes a name for the set and the threat."""


class Certificates:
    """The certificates of one run. Each is tried by Lipschitz constants, then by bound propagation."""

    def __init__(self, setting: Setting, constants: Constants, rows: list[Row]) -> None:
        self._setting, self._constants, self._rows = setting, constants, rows
        self._guard = GuardProofs.of(setting)
        self.changes = Changes(setting, constants, rows)
        self.radii = np.zeros(len(setting.sets))
        """For each set, the largest radius proved so far."""
        self.has_radii = False
        self.tuned_again = 0
        """How many certificates `holds` has had to tune for, because no stored slopes proved them."""
        self.slopes = None if setting.options.slopes is None else SlopeFile(setting.options.slopes)
        self._positions = np.flatnonzero(setting.right & setting.covered).tolist()

    @cached_property
    def margins(self) -> Margins:
        """The leads of a classifier."""
        return Margins(self._setting, self._constants, self._rows)

    @property
    def _proofs(self) -> Propagator:
        return self.margins.proofs

    @cached_property
    def obstacle(self) -> str | None:
        """Why no set can be certified to keep its class against anything."""
        if not self._setting.output.classifies:
            return f"A certificate keeps a class, and this output is read as {self._setting.output.task}."
        return self._proofs.obstacle

    def find_radii(self, guess: float | None) -> None:
        """Lipschitz radii, and with a `guess` to start from, those of propagation by bisection."""
        if self.obstacle or not self._setting.covered.any():
            return
        proofs = self._proofs
        propagates = guess is not None and not (proofs.refusal(Move(1.0)) or proofs.may_spare(_RADII_WORK))
        self.has_radii = propagates or self._has_constants(Move(1.0))
        with progress.task("Certifying radii", len(self._positions)) as advance:
            for position in self._positions:
                self.radii[position] = self._lipschitz_radius(position)
                if guess is not None and propagates:
                    lead = float(self.margins.leads(position, Move(guess)).min())
                    claim, known = self._claim(position, Move(guess)), float(self.radii[position])
                    self.radii[position] = proofs.certifier.radius(claim, lead, known, guess)
                advance(1)

    def certify(self, threat: Threat, broken: Bools) -> Certified:
        """Slow proofs are not tried on sets that are `broken`; the quick ones are, as a check on them."""
        if not self.changes.is_wanted(threat):
            return self._classes(threat, broken)
        with progress.time_share(0.5 if self._setting.options.max_certified_change else 0.9):
            classes = self._classes(threat, broken)
        return self.changes.certify(threat, classes)

    def _classes(self, threat: Threat, broken: Bools) -> Certified:
        if self._guard:
            return self._guard.certify(self._setting, threat)
        if self.obstacle:
            return Certified(reason=self.obstacle)
        proofs, refusal = self._proofs, self._proofs.refusal(threat)
        if refusal and not self._has_constants(threat):
            return Certified(reason=f"{refusal} No Lipschitz bound applies either.")
        if not (covered := proofs.covered(threat)).any():
            return Certified(reason=proofs.uncovered(covered))
        safe, by_lipschitz, late = np.zeros((3, len(covered)), dtype=bool)
        right = self._setting.right & covered
        for position in np.flatnonzero(right).tolist():
            by_lipschitz[position] = self._by_lipschitz(position, threat)
            safe[position] = by_lipschitz[position] or self._within_radius(position, threat)
        if not refusal and proofs.may_spare(QUICK_WORK) and self._is_hopeless(threat, right & ~safe):
            refusal = TooMuchWork(f"Bound propagation was given up. {_HOPELESS}")
        if not refusal:
            surplus, late = self._propagate(threat, right & ~safe, broken)
            safe |= surplus > 0
        if isinstance(threat, Move):
            self.radii[safe] = np.maximum(self.radii[safe], threat.radius)
            self.has_radii |= not refusal or bool(safe.any())
        undecided = self._setting.right & ~safe & ~broken
        only = "Only Lipschitz constants were used. " * bool(refusal and self._has_constants(threat))
        caveats = [f"{only}{refusal or ''}", proofs.uncovered(covered)]
        if count := int(np.count_nonzero(late & undecided)):
            caveats.append(str(progress.unfinished(f"before the proofs for {counted(count, 'set')}")))
        untried = undecided & (~covered | late | isinstance(refusal, TooMuchWork))
        return Certified(safe, by_lipschitz, " ".join(filter(None, caveats)) or None, untried)

    def _is_hopeless(self, threat: Threat, wanted: Bools) -> bool:
        """Whether the sets with the largest leads each miss a proof by more than their lead."""
        leads = {at: self.margins.leads(at, threat).min() for at in np.flatnonzero(wanted).tolist()}
        clearest = sorted(leads, key=leads.__getitem__)[-_TRIED_FIRST:]
        return len(leads) > _TRIED_FIRST and all(
            progress.time_left() and self._surplus(at, threat, None) < -leads[at] for at in clearest
        )

    def _propagate(self, threat: Threat, wanted: Bools, broken: Bools) -> tuple[Floats, Bools]:
        """The surplus of each set, and the sets for which time ran out.

        Each round is dearer than the last, and takes the sets that are nearest to a proof first. The dearest
        runs only under a time limit.
        """
        limited = progress.time_left() < math.inf
        rounds: list[NamedTuner | None] = [*self._tuners(self._proofs.level, len(EFFORTS) if limited else 1)]
        if limited or not rounds:
            rounds.insert(0, None)
        surplus, late = np.full(len(wanted), -np.inf), np.zeros(len(wanted), dtype=bool)
        for number, tune in enumerate(rounds):
            waiting = np.flatnonzero(wanted & ~(surplus > 0) & ~(broken & bool(number)))
            leads = [self.margins.leads(position, threat).min() for position in waiting.tolist()]
            waiting = waiting[np.lexsort((-surplus[waiting] / np.maximum(leads, 1e-300), broken[waiting]))]
            with progress.task("Certifying", len(waiting)) as advance:
                for position in waiting.tolist():
                    if progress.time_left():
                        found = self._surplus(position, threat, None if broken[position] else tune)
                        surplus[position] = max(surplus[position], found)
                    late[position] |= not progress.time_left()
                    advance(1)
        return surplus, late

    def _tuners(self, level: str, efforts: int = len(EFFORTS)) -> list[NamedTuner]:
        """The rounds of tuning at this level, with so many of branch and bound at the highest."""
        rounds: list[Callable[..., None]] = [partial(tighten, level=level)] * (level != "fast")
        rounds += [partial(branch, effort=effort) for effort in EFFORTS[: efforts * (level == "exhaustive")]]
        return [partial(self._tune, one) for one in rounds]

    def _tune(self, tune: Callable[..., None], name: str, attempt: Attempt) -> None:
        if self.slopes:
            self.slopes.record(name, tune, attempt)
        else:
            tune(attempt)

    def _lipschitz_radius(self, position: int) -> float:
        setting = self._setting
        reach = Move(1.0).reach(setting.sets[position], setting.domain)
        safe = self.margins.safe_distances(position, Move(1.0))
        return min(max((safe[metric] / reach[metric] for metric in safe), default=0.0), _LARGEST_RADIUS)

    def _by_lipschitz(self, position: int, threat: Threat) -> bool:
        """The allowance for rounding is slow to measure on large sets, so it is left out at first."""
        for rounded in (False, True):
            safe = self.margins.safe_distances(position, threat, rounded)
            reach = threat.reach(self._setting.sets[position], self._setting.domain) if safe else {}
            if not any(reach[metric] < distance for metric, distance in safe.items()):
                return False
        return True

    def holds(self, position: int, threat: Threat) -> bool:
        """Whether a stated certificate can be proved again, allowing for another machine's rounding."""
        if self._guard and self._setting.right[position]:
            return self._guard.holds(position, int(self._setting.predictions[position]), threat, LENIENCY)
        if self.obstacle or not (self._setting.right[position] and self._proofs.covered(threat)[position]):
            return False
        if isinstance(threat, Move) and 0 < threat.radius <= self._lipschitz_radius(position) * (1 + 1e-6):
            return True
        if self._by_lipschitz(position, threat):
            return True
        if not self._proofs.can_check(position, threat):
            return False
        if self._surplus(position, threat, self.slopes.replay if self.slopes else None, LENIENCY) > 0:
            return True
        self.tuned_again += 1
        tuners = self._tuners("exhaustive" if self._proofs.level == "exhaustive" else "tight")
        return any(
            self._surplus(position, threat, tune, one) > 0 for one in (1.0, LENIENCY) for tune in tuners
        )

    def _surplus(
        self, position: int, threat: Threat, tune: NamedTuner | None, leniency: float = 1.0
    ) -> float:
        """Above 0 if propagation certifies the set. `leniency` scales the allowance for rounding."""
        claim, found = self._claim(position, threat, leniency), math.inf
        for name, case in self._proofs.cases(position, threat).items():
            if found > 0:
                found = min(found, self._proofs.certifier.surplus(claim, case, tune and partial(tune, name)))
        return found

    def _within_radius(self, position: int, threat: Threat) -> bool:
        return isinstance(threat, Move) and 0 < threat.radius <= self.radii[position]

    def _has_constants(self, threat: Threat) -> bool:
        sizes = np.unique(self._setting.sets.sizes).tolist()
        return any(self._constants.between(size, threat.size_after(size) or size) for size in sizes)

    def _claim(self, position: int, threat: Threat, leniency: float = 1.0) -> SetClaim:
        clearance = leniency * self.margins.clearance(position, threat)
        return self._proofs.claim(position, self.margins.rivals(position), clearance)
