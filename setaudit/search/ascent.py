"""Projected gradient ascent on a batch of point arrays."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from setaudit.arrays import Floats, Ints
from setaudit.model.runtime.differentiable import TorchBackend
from setaudit.search.goal import Goal
from setaudit.search.surrogate import fresh

SOFTNESS = (0.03, 0.1, 0.0, 0.3)
"""How much each restart smooths the gradients of max and ReLU at first. It falls to 0 along the way."""
_MOMENTUM = 0.6
_LAST_STEP = 0.03
_CLEAR = 1e-3
"""An estimated success ends the ascent only by this much, so that it survives rounding on replay."""

Forward: TypeAlias = Callable[[Any, Ints], Any]
"""The surrogate's values, from the points of some rows of the batch."""
Project: TypeAlias = Callable[[Floats, Ints], Floats]


class Ascent:
    """One restart: it decides how soft the gradients are, and which rival class is aimed at."""

    def __init__(self, xp: TorchBackend, goal: Goal, restart: int, steps: int) -> None:
        self.xp, self.goal, self.restart, self.steps = xp, goal, restart, steps

    def run(self, which: Ints, start: Floats, units: Floats, forward: Forward, project: Project) -> Floats:
        """The best points found for sets `which`. The first step moves each point by `units`."""
        points, best = start.copy(), start.copy()
        velocity, record = np.zeros_like(start), np.full(len(start), -np.inf)
        rows = np.arange(len(start))
        for step in range(self.steps + 1):
            progress = step / self.steps
            damage, gradient = self.slope(points[rows], rows, which[rows], forward, progress)
            improved = rows[damage > record[rows]]
            best[improved], record[rows] = points[improved], np.fmax(record[rows], damage)
            velocity[rows] = _MOMENTUM * velocity[rows] + _unit(gradient * units)
            rows = rows[~self.goal.reached(record[rows] - _CLEAR)]
            if not len(rows):
                break
            points[rows] = project(points[rows] + _LAST_STEP**progress * units * _unit(velocity[rows]), rows)
        return best

    def slope(
        self, points: Floats, rows: Ints, which: Ints, forward: Forward, progress: float = 1.0
    ) -> tuple[Floats, Floats]:
        """The estimated damage, and the gradient of this restart's aim."""
        xp = self.xp
        xp.softness = SOFTNESS[self.restart % len(SOFTNESS)] * max(0.0, 1 - 1.5 * progress)
        with xp.enable_grad():
            tensor = fresh(points, xp).requires_grad_()
            values = forward(tensor, rows)
            xp.softness = 0.0
            aim = self.goal.estimate(values, which, xp, self.restart).sum()
            gradient = xp.autograd.grad(aim, tensor, allow_unused=True)[0] if aim.requires_grad else None
        with np.errstate(all="ignore"):
            damage = self.goal.estimate(values.detach().double().numpy(), which, np)
        if gradient is None:
            return damage, np.zeros_like(points)
        return damage, np.nan_to_num(gradient.double().numpy(), posinf=0.0, neginf=0.0)


def _unit(vectors: Floats) -> Floats:
    norms = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors / np.where(norms > 0, norms, 1.0)


def random_steps(shape: tuple[int, ...], free: np.ndarray, rng: np.random.Generator) -> Floats:
    """Unit vectors in uniformly random directions among the free features."""
    return _unit(rng.standard_normal(shape) * free)
