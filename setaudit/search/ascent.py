"""The one gradient ascent, given an objective and a step rule. Each row of a batch climbs on its own."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from setaudit import progress
from setaudit.arrays import Bools, Floats, Ints


class Slope(NamedTuple):
    """What an objective says of some rows."""

    values: Floats
    gradients: Floats
    going: Bools
    """False for a row that is to stop here."""


@dataclass
class Ascent:
    """The state of a climb: each row's point, and the best point and value that it has met."""

    points: Floats
    best: Floats
    record: Floats
    steps: int
    step: int = 0


Objective: TypeAlias = Callable[[Ascent, Ints], Slope]
StepRule: TypeAlias = Callable[[Ascent, Ints, Slope], Floats]
"""Gives the next points of these rows."""
Project: TypeAlias = Callable[[Floats, Ints], Floats]
"""Draws the points of these rows back to where they may be."""


def ascend(start: Floats, objective: Objective, rule: StepRule, steps: int) -> Ascent:
    """Take up to `steps` steps, or fewer at a time limit. On a plateau the latest point is the best."""
    at = Ascent(start.copy(), start.copy(), np.full(len(start), -np.inf), steps)
    rows = np.arange(len(start))
    while len(rows):
        slope = objective(at, rows)
        better = slope.values >= at.record[rows]
        at.best[rows[better]], at.record[rows[better]] = at.points[rows[better]], slope.values[better]
        if at.step == steps or not progress.time_left():
            break
        if len(rows := rows[slope.going]):
            at.points[rows] = rule(at, rows, Slope._make(part[slope.going] for part in slope))
        at.step += 1
    return at


class AdaptiveSteps:
    """Moves every element equally far, with momentum. A row that stops gaining halves its step, as in APGD.

    The first step has length `units`, in each feature.
    """

    CHECKS = (0.1, 0.22, 0.41, 0.57, 0.7, 0.8, 0.87, 0.93)
    """The shares of the climb after which progress is checked."""
    MOMENTUM = 0.6

    def __init__(self, start: Floats, units: Floats, project: Project) -> None:
        self.units, self.project = units, project
        self._velocity, self._sizes = np.zeros_like(start), np.ones(len(start))
        self._last, self._gains, self._checked = np.full(len(start), np.inf), np.zeros(len(start)), 0

    def __call__(self, at: Ascent, rows: Ints, slope: Slope) -> Floats:
        self._gains[rows] += slope.values > self._last[rows]
        self._last[rows] = slope.values
        if (since := at.step - self._checked) > 1 and at.step in np.ceil(at.steps * np.array(self.CHECKS)):
            self._sizes[rows[self._gains[rows] <= 0.75 * since]] /= 2
            self._gains[:], self._checked = 0, at.step
        self._velocity[rows] = self.MOMENTUM * self._velocity[rows] + unit(slope.gradients * self.units)
        steps = self._sizes[rows, None, None] * self.units * unit(self._velocity[rows])
        return self.project(at.points[rows] + steps, rows)


class RatchetSteps:
    """Each step starts from the best point so far, and moves a random share of the elements.

    Where the model makes hard choices, that keeps the jumps that helped and undoes the others.
    """

    SHARES = (0.05, 0.5)
    NOISE = 0.5

    def __init__(self, start: Floats, units: Floats, project: Project, rng: np.random.Generator) -> None:
        self.units, self.project, self._rng, self._gradients = units, project, rng, np.zeros_like(start)

    def __call__(self, at: Ascent, rows: Ints, slope: Slope) -> Floats:
        rng, shape, is_best = self._rng, slope.gradients.shape, slope.values >= at.record[rows]
        self._gradients[rows[is_best]] = slope.gradients[is_best]
        noise = self.NOISE * random_steps(shape, self.units > 0, rng)
        ahead, (least, most) = unit(self._gradients[rows] * self.units) + noise, self.SHARES
        chosen = rng.random((*shape[:2], 1)) < least * (most / least) ** rng.random((len(rows), 1, 1))
        return self.project(at.best[rows] + chosen * self.units * ahead, rows)


class AdamSteps:
    """Adam, with one scale for each element. Step `k` has about the length `rates[k] * units`."""

    def __init__(self, rates: Floats, units: Floats, project: Callable[[Floats], Floats]) -> None:
        self.rates, self.units, self.project = rates, units, project
        self._mean: Any = 0.0
        self._square: Any = 0.0

    def __call__(self, at: Ascent, rows: Ints, slope: Slope) -> Floats:
        scaled = slope.gradients / (np.abs(slope.gradients).max(axis=(1, 2), keepdims=True) + 1e-30)
        self._mean = 0.8 * self._mean + 0.2 * scaled
        self._square = 0.95 * self._square + 0.05 * (scaled * scaled).mean(axis=2, keepdims=True)
        spread = np.sqrt(self._square / (1 - 0.95 ** (at.step + 1))) + 1e-6
        update = self._mean / (1 - 0.8 ** (at.step + 1)) / spread
        return self.project(at.points + self.rates[at.step] * self.units * update)


def unit(vectors: Any) -> Floats:
    """Each vector along the last axis at length 1, or 0 if it is 0."""
    vectors = vectors.astype(np.float64, copy=False)
    return vectors / (np.sqrt(np.einsum("...i,...i->...", vectors, vectors))[..., None] + 1e-300)


def random_steps(shape: tuple[int, ...], free: Any, rng: np.random.Generator) -> Floats:
    """Unit vectors in uniformly random directions among the free features."""
    return unit(rng.standard_normal(shape) * free)
