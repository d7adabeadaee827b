"""What every kind of certificate needs of a run: a network that proofs may use, and the sets they cover."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from setaudit import progress
from setaudit.arrays import Bools, Floats, Ints
from setaudit.commands.gates import assuming
from setaudit.commands.perturb.plan import Row
from setaudit.commands.perturb.setting import Setting
from setaudit.figures import counted
from setaudit.model.rounding import PER_LEAD, network_noise
from setaudit.network import ops
from setaudit.network.evaluate import evaluate
from setaudit.network.interval import Interval
from setaudit.network.network import SetNet
from setaudit.network.rewrite.fusion import fused
from setaudit.proofs.certify.certifier import CELL_WORK, Certifier, NoCertificate, SetClaim, TooMuchWork
from setaudit.threats.threat import Edit, Threat

QUICK_WORK = 6e10
"""Unless a flag or a gate asks for it, propagation runs beside random attacks only below this much work."""
LENIENCY = 0.5
"""The share of the allowance for rounding that a stated certificate must still clear."""
_RUNS_PER_PROOF, _ALWAYS_SECONDS = 100, 3.0
_COMPARED, _AGREEMENT = 24, 1e-4
"""A network with nearest neighbours must match the runtime on so many sets, to this share of the output."""


@dataclass(frozen=True, eq=False)
class Certified:
    """What is proved against one threat. `reason` says why no class is kept, or what was left untried."""

    sets: Bools | None = None
    """Which sets keep their prediction."""
    by_lipschitz: Bools | None = None
    reason: str | None = None
    untried: Bools | None = None
    """The sets that are neither certified nor broken, and for which some proof was not tried."""
    changes: Floats | None = None
    """How far each set's output can move."""
    elements: Ints | None = None
    """For a segmenter, how many of each set's elements keep their class."""
    figures: dict[str, Any] = field(default_factory=dict)
    """The fields of the row that go with `changes` or `elements`."""

    @classmethod
    def refused(cls, reason: str) -> "Certified":
        """Nothing is proved."""
        return cls(reason=reason, figures={"change_reason": reason})


class Propagator:
    """Bound propagation through `net`, which is the model's network or its class scores."""

    def __init__(self, setting: Setting, rows: list[Row], net: SetNet) -> None:
        self._setting, self._net, options = setting, net, setting.options
        searching = any(row.attack.search for row in rows)
        self.level = options.certify if options.certify != "auto" else "tight" if searching else "fast"
        gated = options.min_certified or options.max_certified_change
        self._insists = bool(options.certify != "auto" or gated)
        self._asked = self._insists or searching
        self._noise: dict[int, float] = {}

    @cached_property
    def obstacle(self) -> str | None:
        """Why nothing can be proved against any threat."""
        model = self._setting.model
        if self.level == "none":
            return "Certificates were turned off with --certify none."
        if model.misread:
            return f"Nothing can be proved, because {model.misread}."
        if progress.time_left() < np.inf and self._seconds > max(progress.time_left(), _ALWAYS_SECONDS):
            return str(progress.unfinished("before any proof, as these sets are large"))
        if model.exact:
            return None
        node = model.structure.net.opaque[0]
        try:
            if self._matches_runtime(fused(model.structure.net)):
                return None
        except ops.Unsupported as error:
            return f"No proof passes node {(error.node or node).name}, which {error}."
        return f"Nothing can be proved, because the neighbours of node {node.name} are not the runtime's."

    @property
    def _seconds(self) -> float:
        """Roughly what the proofs for the largest set take, which cannot be cut short."""
        sizes = self._setting.sets.sizes
        return float(_RUNS_PER_PROOF * self._setting.seconds * sizes.max() / sizes.sum())

    def _matches_runtime(self, net: SetNet) -> bool:
        """A near tie may go either way, so each set also has a second chance, slightly moved."""
        setting, model = self._setting, self._setting.model
        chosen = np.flatnonzero(model.covers(setting.sets))[:_COMPARED]
        sets, rng = setting.sets.take(chosen), np.random.default_rng(0)
        run, agrees = model.run if model.per == "set" else model.run_elements, np.zeros(len(sets), dtype=bool)
        for share in (0.0, 1e-3)[: 2 - (sets.tokens is not None)]:
            for index in np.flatnonzero(~agrees).tolist():
                one = sets.take([index])
                if share:
                    factors = 1 + share * setting.domain.free * rng.normal(size=one[0].shape)
                    one = model.as_seen(one.with_sets([one[0] * factors]))
                wanted, found = run(one), evaluate(net, one[0][None], self.held_rows(chosen[index]))
                slack = max(_AGREEMENT, 64 * model.precision) * np.linalg.norm(wanted)
                agrees[index] = np.linalg.norm(found.ravel() - wanted.ravel()) <= slack
        return bool(agrees.all())

    @cached_property
    def net(self) -> SetNet:
        """The network in a spelling that can be evaluated."""
        return fused(self._net) if self._net.opaque else self._net

    @cached_property
    def certifier(self) -> Certifier:
        """Raises `NoCertificate` if some node has no relaxation."""
        domain, level = self._setting.domain, self.level if self.level in CELL_WORK else "fast"
        tokens = domain.vocabulary.vectors if domain.vocabulary else None
        return Certifier(self._net, domain.scale, domain.region, tokens, level, self._setting.model.precision)

    def refusal(self, threat: Threat) -> NoCertificate | None:
        """Why propagation is not run against this threat."""
        if self.level == "lipschitz":
            return NoCertificate("Bound propagation was turned off with --certify lipschitz.")
        try:
            self.certifier.check(threat, int(self._setting.sets.sizes.max()))
        except NoCertificate as error:
            return error
        if not self._asked and self.work > QUICK_WORK:
            slow = "Bound propagation would be slow on this much data."
            return TooMuchWork(f"{slow} Pass --certify fast to run it.")
        return None

    @cached_property
    def work(self) -> float:
        """Roughly the multiplications of a quick proof for every set."""
        return self.certifier.work(self._setting.sets.sizes)

    def may_spare(self, work: float) -> bool:
        """Whether proofs on pairs of elements, which nothing insists on, would take more than this work."""
        return not self._insists and any(node.order > 1 for node in self.net.nodes) and self.work > work

    def can_check(self, position: int, threat: Threat) -> bool:
        """Whether propagation applies to this set, whatever it costs."""
        try:
            self.certifier.check(threat, int(self._setting.sets.sizes[position]))
        except NoCertificate:
            return False
        return True

    def covered(self, threat: Threat) -> Bools:
        """The sets for which the network is still the model at the size that the threat leads to."""
        model, (sizes, index) = self._setting.model, np.unique(self._setting.sets.sizes, return_inverse=True)
        fits = [
            size >= model.structure.least_size
            and model.structure.only_size in (None, size)
            and model.refusal(size) is None
            for size in (threat.size_after(one) or one for one in sizes.tolist())
        ]
        return self._setting.covered & np.array(fits)[index]

    def uncovered(self, covered: Bools) -> str | None:
        """Says how many sets the proofs leave out, if any."""
        if not (left_out := np.count_nonzero(~covered & self._setting.finite)):
            return None
        structure = self._setting.model.structure
        assumed = list(structure.assumptions)
        if structure.only_size:
            assumed.insert(0, f"sets have exactly {structure.only_size} elements: {structure.size_reason}")
        return " ".join([f"The proofs do not cover {counted(int(left_out), 'set')}.", *assuming(assumed)])

    def cases(self, position: int, threat: Threat) -> dict[str, Threat]:
        """The threats that together make up this one, each by a name for it and the set."""
        points, cases = self._setting.sets[position], [threat]
        replaces = isinstance(threat, Edit) and threat.dropped and threat.added
        if isinstance(threat, Edit) and replaces and not self._setting.domain.region.contains(points):
            # An element outside the box cannot replace itself, so fewer replacements are cases of their own.
            cases = [Edit(count, count) for count in range(min(threat.added, len(points)), 0, -1)]
        return {f"{self._setting.sets.ids[position]}/{case}": case for case in cases}

    @cached_property
    def _held(self) -> dict[str, Floats]:
        return self._setting.model.held(self._setting.sets)

    def held_rows(self, position: int) -> dict[str, Floats]:
        """One set's context inputs, as a batch."""
        return {name: values[[position]] for name, values in self._held.items()}

    def claim(self, position: int, rows: Floats, limit: float) -> SetClaim:
        """That each of `rows` keeps this set's output above `limit`."""
        held = {name: values[position] for name, values in self._held.items()}
        return SetClaim(self._setting.sets[position], rows, np.full(len(rows), limit), held)

    def noise(self, threat: Threat) -> float:
        """What rounding does to a lead, on the largest sets and elements, also with corners added."""
        added = threat.added if isinstance(threat, Edit) and not threat.copies else 0
        if added not in self._noise:
            setting, box = self._setting, self._setting.domain.region
            covered = np.flatnonzero(setting.covered)
            reach = [np.abs(setting.sets[position]).max() for position in covered.tolist()]
            chosen = {covered[np.argmax(reach)], covered[setting.sets.sizes[covered].argmax()]}
            found = [
                network_noise(self.net, points, self.held_rows(one), setting.model.precision)
                for one in chosen
                for points in _with_corners(setting.sets[int(one)], box, added)
            ]
            self._noise[added] = 2 * PER_LEAD * max(found)
        return self._noise[added]


def _with_corners(points: Floats, box: Interval, count: int) -> list[Floats]:
    corners = (box.low, box.high, np.where(box.high > -box.low, box.high, box.low)) if count else ()
    return [points, *(np.vstack([points, np.tile(corner, (count, 1))]) for corner in corners)]
