"""Each set's lead over the other classes, and the distance that Lipschitz constants need to close it."""

from functools import cached_property

import numpy as np

from setaudit.arrays import Floats
from setaudit.commands.perturb.constants import Constants
from setaudit.commands.perturb.plan import Row
from setaudit.commands.perturb.propagation import Propagator
from setaudit.commands.perturb.setting import Setting
from setaudit.model.rounding import ARITHMETIC, PER_LEAD, lead_clearance
from setaudit.network.evaluate import evaluate
from setaudit.network.rewrite.passes import cheapest
from setaudit.proofs.proof import Proof
from setaudit.threats.threat import Threat
from setaudit.tuning.bounds import pair_constants


class Margins:
    """Leads in the class scores `net`, and the part of each that rounding could use up."""

    def __init__(self, setting: Setting, constants: Constants, rows: list[Row]) -> None:
        self._setting, self._constants = setting, constants
        self.net = setting.output.score_net(setting.model.structure.net)
        self.proofs = Propagator(setting, rows, self.net)
        self._squashed = setting.model.structure.net.output not in self.net.nodes
        self._pairs: dict[tuple[str, str, int | None], Floats | None] = {}

    @cached_property
    def scores(self) -> Floats:
        """The values of `net`. Probabilities saturate, so the logits behind them are computed again."""
        setting = self._setting
        scores = setting.output.linear_scores(setting.outputs)
        if self._squashed:
            scores, net = np.zeros_like(scores), cheapest(self.proofs.net)
            for position in np.flatnonzero(setting.covered).tolist():
                held = self.proofs.held_rows(position)
                scores[position] = evaluate(net, setting.sets[position][None], held)[0]
        return scores

    def clearance(self, position: int, threat: Threat) -> float:
        """The lead in `scores` that the runtime's rounding cannot undo."""
        return float(self._measured_clearance[position]) + self.proofs.noise(threat)

    @cached_property
    def _measured_clearance(self) -> Floats:
        setting, classes = self._setting, self.scores.shape[1]
        beyond_default = setting.output.stretch(classes) / (2 * classes) if self._squashed else 1.0
        return lead_clearance(
            self.scores, beyond_default * setting.rounding, setting.model.precision, self._squashed
        )

    def rivals(self, position: int) -> Floats:
        """Rows that take each other class's score from the predicted one's."""
        classes, prediction = np.eye(self.scores.shape[1]), self._setting.predictions[position]
        return np.delete(classes[prediction] - classes, prediction, axis=0)

    def leads(self, position: int, threat: Threat) -> Floats:
        """The lead over each other class, less the clearance."""
        return self.rivals(position) @ self.scores[position] - self.clearance(position, threat)

    def safe_distances(self, position: int, threat: Threat, rounded: bool = True) -> dict[str, float]:
        """For each metric with a constant, a distance within which the set keeps its prediction."""
        size = int(self._setting.sets.sizes[position])
        proofs = self._constants.between(size, threat.size_after(size) or size)
        noise = self.proofs.noise(threat) if rounded and proofs else 0.0
        with np.errstate(divide="ignore", invalid="ignore"):
            return {metric: self._safe_distance(position, proof, noise) for metric, proof in proofs.items()}

    def _safe_distance(self, position: int, proof: Proof, noise: float) -> float:
        """A row `a` of the specification moves at most `|a|` times as far as the output; pairs do better."""
        setting = self._setting
        rows, limits = setting.output.specification(setting.outputs[position])
        leads = rows @ setting.outputs[position] - limits - PER_LEAD * setting.rounding[position] - noise
        found = [(leads / (np.linalg.norm(rows, axis=1) * np.float64(proof.upper))).min()]
        if (pairs := self._pair_constants(proof)) is not None:
            prediction = setting.predictions[position]
            leads = self.rivals(position) @ self.scores[position] - self._measured_clearance[position] - noise
            found.append((leads / np.delete(pairs[prediction], prediction)).min())
        return float(np.fmax.reduce([0.0, *found])) * (1 - ARITHMETIC)

    def _pair_constants(self, proof: Proof) -> Floats | None:
        key = proof.metric, proof.sizes, proof.size
        if key not in self._pairs:
            self._pairs[key] = pair_constants(self.net, *key, self._setting.box_of_proofs)
        return self._pairs[key]
