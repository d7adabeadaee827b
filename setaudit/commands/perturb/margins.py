"""Each set's lead over the other classes, and the distance that Lipschitz constants need to close it."""

from functools import cached_property

import numpy as np

from setaudit.arrays import Floats
from setaudit.commands.perturb.constants import Constants
from setaudit.commands.perturb.setting import Setting
from setaudit.network.evaluate import evaluate
from setaudit.proofs.certify.noise import rounding_noise
from setaudit.proofs.certify.scores import score_net
from setaudit.proofs.certify.threats import Edited, Threat
from setaudit.proofs.chain.pairs import pair_constants
from setaudit.proofs.proof import Proof
from setaudit.search.goal import Task
from setaudit.search.surrogate import Surrogate, rows_of_held
from setaudit.threats.domain import Box

_ROUNDINGS = 2 * np.sqrt(2)
"""A margin holds two outputs, and is rounded both on the clean set and on the attacked one."""
_ARITHMETIC = 1e-9
"""A share of the outputs' size, for the float64 arithmetic of the proofs."""


class Margins:
    def __init__(self, setting: Setting, constants: Constants) -> None:
        self._setting, self._constants = setting, constants
        self.net = score_net(setting.model.structure.net, setting.task.squashing)
        self._squashed = setting.model.structure.net.output not in self.net.nodes
        self._pairs: dict[tuple[str, str, int | None], Floats | None] = {}
        self._noise: dict[int, float] = {}

    @cached_property
    def scores(self) -> Floats:
        """The values of `net`. Probabilities saturate, so the logits behind them are computed again."""
        setting = self._setting
        if not self._squashed:
            return self._emitted
        scores, held = np.zeros_like(self._emitted), setting.model.held(setting.sets)
        net = Surrogate(self.net).net
        for position in np.flatnonzero(setting.covered).tolist():
            scores[position] = evaluate(
                net, setting.sets[position][None], rows_of_held(held, np.array([position]))
            )[0]
        return scores

    def clearance(self, position: int, threat: Threat) -> float:
        """The lead in `scores` that the runtime's rounding cannot undo."""
        return float(self._measured_clearance[position]) + self._noise_under(threat)

    def _noise_under(self, threat: Threat) -> float:
        """On the sets with the largest elements and size, also with any corners of the box added."""
        added = threat.added if isinstance(threat, Edited) and not threat.copies else 0
        if added not in self._noise:
            setting, box = self._setting, self._setting.space.box
            covered, held = np.flatnonzero(setting.covered), setting.model.held(setting.sets)
            reach = [np.abs(setting.sets[position]).max() for position in covered.tolist()]
            chosen = {covered[np.argmax(reach)], covered[setting.sets.sizes[covered].argmax()]}
            found = [
                rounding_noise(self.net, points, rows_of_held(held, np.array([one])), setting.model.precision)
                for one in chosen
                for points in _with_corners(setting.sets[int(one)], box, added)
            ]
            self._noise[added] = 2 * _ROUNDINGS * max(found)
        return self._noise[added]

    @cached_property
    def _measured_clearance(self) -> Floats:
        sizes = np.linalg.norm(np.nan_to_num(self.scores), axis=1)
        clearance = _ROUNDINGS * self._setting.rounding + _ARITHMETIC * sizes
        if not self._squashed:
            return clearance
        in_logits = 8 * _ROUNDINGS * self._setting.model.precision * (sizes + np.median(sizes))
        return in_logits + 2 * self.scores.shape[1] * clearance

    def leads(self, position: int, scores: Floats) -> Floats:
        """The predicted class's score minus each other's."""
        prediction = self._setting.predictions[position]
        return np.delete(scores[position, prediction] - scores[position], prediction)

    def safe_distances(self, position: int, threat: Threat) -> dict[str, float]:
        """For each metric with a constant, a distance within which the set keeps its prediction."""
        size = int(self._setting.sets.sizes[position])
        proofs = self._constants.between(size, threat.size_after(size))
        with np.errstate(divide="ignore", invalid="ignore"):
            return {metric: self._safe_distance(position, proof, threat) for metric, proof in proofs.items()}

    @cached_property
    def _emitted(self) -> Floats:
        """Scores that differ as the model's outputs do."""
        squashing = self._setting.task.squashing
        return Task("classification", None if squashing == "softmax" else squashing).scores(
            self._setting.outputs
        )

    def _safe_distance(self, position: int, proof: Proof, threat: Threat) -> float:
        """A difference of two outputs moves at most sqrt(2) times as far as the output; pairs do better."""
        setting = self._setting
        lead = self.leads(position, self._emitted).min() - _ROUNDINGS * setting.rounding[position]
        lead -= self._noise_under(threat)
        found = [lead / (np.sqrt(min(setting.outputs.shape[1], 2)) * np.float64(proof.upper))]
        if (pairs := self._pair_constants(proof)) is not None:
            prediction = setting.predictions[position]
            leads = self.leads(position, self.scores) - self.clearance(position, threat)
            found.append((leads / np.delete(pairs[prediction], prediction)).min())
        return float(np.fmax.reduce([0.0, *found])) * (1 - _ARITHMETIC)

    def _pair_constants(self, proof: Proof) -> Floats | None:
        key = proof.metric, proof.sizes, proof.size
        if key not in self._pairs:
            self._pairs[key] = pair_constants(self.net, *key, self._setting.box_of_proofs)
        return self._pairs[key]


def _with_corners(points: Floats, box: Box, count: int) -> list[Floats]:
    corners = (box.low, box.high, np.where(box.high > -box.low, box.high, box.low)) if count else ()
    return [points, *(np.vstack([points, np.tile(corner, (count, 1))]) for corner in corners)]
