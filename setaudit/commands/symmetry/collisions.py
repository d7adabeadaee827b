"""Searches for different shapes with nearly equal outputs. It needs no gradients, so it suits any model.

A pair is `middle - half` and `middle + half`. Both parts keep their norm, and `half` has no component along
a rigid motion, so the pair cannot shrink to one shape. Levenberg-Marquardt steps on finite differences
reduce the difference of the outputs, and a step is kept only if the true ratio falls.
"""

from dataclasses import dataclass

import numpy as np

from setaudit.arrays import Floats
from setaudit.commands.symmetry.clouds import centred, roundness
from setaudit.commands.symmetry.ratios import Gauge
from setaudit.commands.symmetry.result import ShapePair
from setaudit.commands.symmetry.subject import gaps
from setaudit.distances.rigid.align import align
from setaudit.distances.rigid.fit import fit_rotation

_MAX_DIRECTIONS = 64
_DAMPINGS = 10.0 ** np.arange(-9, 2)
_CHECKED = 3
"""Candidates in a step whose true distance is worth computing."""
_PATIENCE = 3


@dataclass(frozen=True)
class _Search:
    """States are arrays `[2, n, d]` that hold `middle` and `half`."""

    gauge: Gauge
    norms: Floats
    least_roundness: float

    def settle(self, state: Floats) -> Floats:
        """The nearby state that meets the constraints."""
        first, second = centred(state[0] - state[1]), centred(state[0] + state[1])
        second = second @ fit_rotation(first, second, proper=True).T
        parts = np.stack([first + second, second - first])
        lengths = np.maximum(np.linalg.norm(parts, axis=(1, 2)), 1e-300)
        return parts * (self.norms / lengths)[:, None, None]

    def differences(self, states: list[Floats]) -> Floats:
        outputs = self.gauge.function([shape for state in states for shape in _shapes(state)])
        with np.errstate(all="ignore"):
            return outputs[1::2] - outputs[::2]

    def ratio(self, state: Floats, change: float) -> float:
        first, second = _shapes(state)
        if min(roundness(first), roundness(second)) < self.least_roundness:
            return np.inf
        distance = align(first, second, self.gauge.metric).value
        return change / distance if distance > self.norms[1] / 4 else np.inf

    def proposals(self, state: Floats, rng: np.random.Generator) -> list[Floats]:
        """One step for each damping, within a random subspace if the sets are large."""
        basis = np.linalg.qr(rng.normal(size=(state.size, min(state.size, _MAX_DIRECTIONS))))[0].T
        directions = basis.reshape(-1, *state.shape) * self.norms[:, None, None]
        step = self.gauge.function.subject.precision**0.4
        found = self.differences([state, *(self.settle(state + step * one) for one in directions)])
        if not np.isfinite(found).all() or (found == found[0]).all():
            return []
        left, singular, right = np.linalg.svd((found[1:] - found[0]) / step, full_matrices=False)
        gains = singular / (singular**2 + _DAMPINGS[:, None] * singular[0] ** 2)
        moves = -(gains * (right @ found[0])) @ left.T
        return [self.settle(state + np.tensordot(one, directions, 1)) for one in moves]

    def improve(self, state: Floats, ratio: float, rng: np.random.Generator) -> tuple[Floats, float]:
        candidates = self.proposals(state, rng)
        if candidates:
            changes = gaps(self.differences(candidates), np.zeros(1))
            hopeful = [k for k in np.argsort(changes) if changes[k] < ratio * 2 * self.norms[1]]
            for k in hopeful[:: max(1, len(hopeful) // _CHECKED)]:
                if (lowered := self.ratio(candidates[k], changes[k])) < ratio:
                    return candidates[k], lowered
        return state, ratio


def search_collision(
    gauge: Gauge, base: Floats, apart: float, steps: int, least_roundness: float, rng: np.random.Generator
) -> ShapePair | None:
    """The best pair found from the centred `base`, with shapes `apart` times its norm from each other."""
    norms = np.linalg.norm(base) * np.array([1, apart / 2])
    half = rng.normal(size=base.shape)
    search = _Search(gauge, norms, least_roundness)
    state = search.settle(np.stack([base, half * norms[1] / np.linalg.norm(half)]))
    ratio, stalled = np.inf, 0
    for _ in range(steps):
        state, lowered = search.improve(state, ratio, rng)
        stalled = 0 if lowered < 0.98 * ratio else stalled + 1
        ratio = lowered
        if stalled == _PATIENCE:
            break
    return gauge.pairs("search", gauge.observe(_shapes(state)), np.array([0]), np.array([1]))[0]


def _shapes(state: Floats) -> list[Floats]:
    return [state[0] - state[1], state[0] + state[1]]
