"""Certifies sets against each row's threat, by the cheapest proof that works."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from setaudit import progress
from setaudit.arrays import Bools
from setaudit.commands.perturb.constants import Constants
from setaudit.commands.perturb.margins import Margins
from setaudit.commands.perturb.plan import Row
from setaudit.commands.perturb.setting import Setting
from setaudit.figures import counted
from setaudit.proofs.certify.certifier import CELL_WORK, Certifier, NoCertificate, SetClaim, TooMuchWork
from setaudit.proofs.certify.region import Attempt
from setaudit.threats.threat import Edit, Move, Threat
from setaudit.tuning.slopes import tighten
from setaudit.tuning.stored import SlopeFile

QUICK_WORK = 6e10
"""Unless a flag or a gate asks for it, propagation runs beside random attacks only below this much work."""
_LENIENCY = 0.5
"""The share of the allowance for rounding that a stated certificate must still clear."""
_LARGEST_RADIUS = 1e12
"""Stands in for the radius of a prediction that nothing changes."""


@dataclass(frozen=True, eq=False)
class Certified:
    """Which sets are proved safe; None if no proof applies. `reason` says why, or what was left untried."""

    sets: Bools | None = None
    by_lipschitz: Bools | None = None
    reason: str | None = None
    conditions: tuple[str, ...] = ()
    """What the certificates take for granted, of each set both before and after it is changed."""
    untried: Bools | None = None
    """The sets that are neither certified nor broken, and for which some proof was not tried."""


class Certificates:
    """The certificates of one run. Each is tried by Lipschitz constants, then by bound propagation."""

    def __init__(self, setting: Setting, constants: Constants, rows: list[Row]) -> None:
        self._setting, self._constants = setting, constants
        self._searching = any(row.attack.search for row in rows)
        self.margins = Margins(setting, constants)
        self.radii = np.zeros(len(setting.sets))
        """For each set, the largest radius proved so far."""
        self.has_radii = False
        self.tuned_again = 0
        """How many certificates `holds` has had to tune for, because no stored slopes proved them."""
        self.slopes = None if setting.options.slopes is None else SlopeFile(setting.options.slopes)
        self._positions = np.flatnonzero(setting.right & setting.covered).tolist()

    @cached_property
    def obstacle(self) -> str | None:
        """Why no set can be certified against anything."""
        setting, model = self._setting, self._setting.model
        if not setting.output.classifies:
            return f"A certificate keeps a class, and this output is read as {setting.output.task}."
        if setting.output.per == "element":
            return "A certificate keeps the class of a whole set, and this output has one for each element."
        if setting.options.certify == "none":
            return "Certificates were turned off with --certify none."
        if model.unprovable:
            return f"Nothing can be proved, because {model.unprovable}."
        if not model.exact:
            node = model.structure.net.opaque[0]
            return f"No proof passes node {node.name}, which {getattr(node.op, 'reason', '').rstrip('.')}."
        return None

    def find_radii(self, guess: float | None) -> None:
        """Lipschitz radii, and with a `guess` to start from, those of propagation by bisection."""
        if self.obstacle or not self._setting.covered.any():
            return
        propagates = guess is not None and self._why_no_propagation(Move(1.0)) is None
        self.has_radii = propagates or self._has_constants(Move(1.0))
        with progress.task("Certifying radii", len(self._positions)) as advance:
            for position in self._positions:
                self.radii[position] = self._lipschitz_radius(position)
                if guess is not None and propagates:
                    lead = float(self.margins.leads(position, Move(guess)).min())
                    claim, known = self._claim(position, Move(guess)), float(self.radii[position])
                    self.radii[position] = self._certifier.radius(claim, lead, known, guess)
                advance(1)

    def certify(self, threat: Threat, broken: Bools) -> Certified:
        """The slow proof is not tried on sets that are `broken`; the quick ones are, as a check on them."""
        if self.obstacle:
            return Certified(reason=self.obstacle)
        refusal = self._why_no_propagation(threat)
        reason = None if refusal is None else str(refusal)
        if reason and not self._has_constants(threat):
            return Certified(reason=f"{reason} No Lipschitz bound applies either.")
        sizes = self._setting.sets.sizes.tolist()
        covered = self._setting.covered & np.array([self._applies(size, threat) for size in sizes])
        if not covered.any():
            return Certified(reason=self._uncovered(covered))
        safe, by_lipschitz = np.zeros((2, len(sizes)), dtype=bool)
        with progress.task("Certifying", len(self._positions)) as advance:
            for position in self._positions:
                by_lipschitz[position] = self._by_lipschitz(position, threat)
                safe[position] = by_lipschitz[position] or self._within_radius(position, threat)
                if not safe[position] and not refusal:
                    tight = self._level != "fast" and not broken[position]
                    safe[position] = self._by_propagation(position, threat, self._tune if tight else None)
                advance(1)
        if isinstance(threat, Move):
            self.radii[safe], self.has_radii = np.maximum(self.radii[safe], threat.radius), True
        caveats = [reason and f"Only Lipschitz constants were used. {reason}", self._uncovered(covered)]
        untried = self._setting.right & ~safe & ~broken & (~covered | isinstance(refusal, TooMuchWork))
        conditions = self._setting.model.structure.assumptions
        return Certified(safe, by_lipschitz, " ".join(filter(None, caveats)) or None, conditions, untried)

    def _uncovered(self, covered: Bools) -> str | None:
        structure, left_out = self._setting.model.structure, np.count_nonzero(~covered & self._setting.finite)
        if not left_out:
            return None
        return " ".join([f"The proofs do not cover {counted(int(left_out), 'set')}.", *structure.assumptions])

    def _lipschitz_radius(self, position: int) -> float:
        setting = self._setting
        points = setting.sets[position]
        reach = Move(1.0).reach(points, setting.domain)
        safe = self.margins.safe_distances(position, Move(1.0))
        return min(max((safe[metric] / reach[metric] for metric in safe), default=0.0), _LARGEST_RADIUS)

    def _by_lipschitz(self, position: int, threat: Threat) -> bool:
        setting = self._setting
        points = setting.sets[position]
        if not self._applies(len(points), threat):
            return False
        safe = self.margins.safe_distances(position, threat)
        reach = threat.reach(points, setting.domain) if safe else {}
        return any(reach[metric] < distance for metric, distance in safe.items())

    def holds(self, position: int, threat: Threat) -> bool:
        """Whether a stated certificate can be proved again, allowing for another machine's rounding."""
        setting, size = self._setting, int(self._setting.sets.sizes[position])
        if self.obstacle or not (setting.right[position] and setting.covered[position]):
            return False
        if isinstance(threat, Move) and 0 < threat.radius <= self._lipschitz_radius(position) * (1 + 1e-6):
            return True
        try:
            self._certifier.check(threat, size)
        except NoCertificate:
            return self._by_lipschitz(position, threat)
        if self._by_lipschitz(position, threat):
            return True
        if self._by_propagation(position, threat, self.slopes.replay if self.slopes else None, _LENIENCY):
            return True
        self.tuned_again += 1
        return any(self._by_propagation(position, threat, self._tune, one) for one in (1.0, _LENIENCY))

    def _tune(self, name: str, attempt: Attempt) -> None:
        level = "exhaustive" if self._level == "exhaustive" else "tight"
        if self.slopes:
            self.slopes.record(name, level, attempt)
        else:
            tighten(attempt, level)

    def _by_propagation(
        self,
        position: int,
        threat: Threat,
        tune: Callable[[str, Attempt], None] | None,
        leniency: float = 1.0,
    ) -> bool:
        """`tune` first takes the name of the case. `leniency` scales the allowance for rounding."""
        points = self._setting.sets[position]
        if not self._applies(len(points), threat):
            return False
        claim, cases = self._claim(position, threat, leniency), [threat]
        inside = self._setting.domain.region.contains(points)
        if isinstance(threat, Edit) and threat.dropped and threat.added and not inside:
            # An element outside the box cannot replace itself, so fewer replacements are cases of their own.
            cases = [Edit(count, count) for count in range(min(threat.added, len(points)), 0, -1)]
        names = [f"{self._setting.sets.ids[position]}/{case}" for case in cases]
        tuners = [tune and partial(tune, name) for name in names]
        return all(self._certifier.surplus(claim, *one) > 0 for one in zip(cases, tuners, strict=True))

    def _within_radius(self, position: int, threat: Threat) -> bool:
        return isinstance(threat, Move) and 0 < threat.radius <= self.radii[position]

    def _applies(self, size: int, threat: Threat) -> bool:
        """Whether the set network is still the model at the size that the threat leads to."""
        model, after = self._setting.model, threat.size_after(size) or size
        fits = after >= model.structure.least_size and model.structure.only_size in (None, after)
        return fits and model.refusal(after) is None

    def _has_constants(self, threat: Threat) -> bool:
        sizes = np.unique(self._setting.sets.sizes).tolist()
        return any(self._constants.between(size, threat.size_after(size) or size) for size in sizes)

    @property
    def _level(self) -> str:
        stated = self._setting.options.certify
        return stated if stated != "auto" else "tight" if self._searching else "fast"

    def _why_no_propagation(self, threat: Threat) -> NoCertificate | None:
        sizes, options = self._setting.sets.sizes, self._setting.options
        if self._level == "lipschitz":
            return NoCertificate("Bound propagation was turned off with --certify lipschitz.")
        try:
            self._certifier.check(threat, int(sizes.max()))
        except NoCertificate as error:
            return error
        asked = options.certify != "auto" or self._searching or options.min_certified
        if not asked and self._certifier.work(sizes) > QUICK_WORK:
            return TooMuchWork(
                "Bound propagation would be slow on this much data. Pass --certify fast to run it."
            )
        return None

    @cached_property
    def _certifier(self) -> Certifier:
        domain, level = self._setting.domain, self._level if self._level in CELL_WORK else "fast"
        tokens = domain.vocabulary.vectors if domain.vocabulary else None
        return Certifier(self.margins.net, domain.scale, domain.region, tokens, level)

    def _claim(self, position: int, threat: Threat, leniency: float = 1.0) -> SetClaim:
        held = {name: values[position] for name, values in self.margins.held.items()}
        rows, clearance = self.margins.rivals(position), leniency * self.margins.clearance(position, threat)
        return SetClaim(self._setting.sets[position], rows, np.full(len(rows), clearance), held)
