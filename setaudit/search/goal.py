"""What an output means, and what an attacker wants of it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from setaudit.arrays import Bools, Floats, Ints

Kind = Literal["classification", "regression", "embedding"]

NO_CLASS = -1
"""The prediction of an output that is not finite."""
_FAR = 1e30


@dataclass(frozen=True)
class Task:
    kind: Kind
    squashing: str | None = None

    @property
    def classifies(self) -> bool:
        return self.kind == "classification"

    def scores(self, outputs: Floats) -> Floats:
        """One score for each class. A single logit or probability stands for two classes."""
        if outputs.shape[1] == 1:
            return np.hstack([np.zeros_like(outputs), outputs - (0.5 if self.squashing == "sigmoid" else 0)])
        return np.log(np.maximum(outputs, 1e-300)) if self.squashing == "softmax" else outputs

    def predictions(self, outputs: Floats) -> Ints:
        return np.where(np.isfinite(outputs).all(axis=1), self.scores(outputs).argmax(axis=1), NO_CLASS)


@dataclass(frozen=True, eq=False)
class Goal:
    """Change each set's prediction to a wrong class, or else move its output as far as possible."""

    task: Task
    clean: Floats
    """The outputs before the attack."""
    labels: Ints | None = None

    @cached_property
    def predictions(self) -> Ints:
        return self.task.predictions(self.clean)

    @cached_property
    def protected(self) -> Bools:
        """The classes that are no success: the label and, if a third class exists, the prediction."""
        classes = np.arange(max(self.clean.shape[1], 2))
        predicted = classes == self.predictions[:, None]
        if self.labels is None:
            return predicted
        return (classes == self.labels[:, None]) | (predicted & (len(classes) > 2))

    def damage(self, outputs: Floats, which: Ints) -> Floats:
        """How well the attack did on sets `which`. For a classifier, it is positive once it has succeeded."""
        finite = np.asarray(np.isfinite(outputs).all(axis=1))
        outputs = np.where(finite[:, None], outputs, 0.0)
        if not self.task.classifies:
            return np.where(finite, np.linalg.norm(outputs - self.clean[which], axis=1), np.inf)
        predictions = self.task.predictions(outputs)
        damage = self.estimate(self.task.scores(outputs), which, np)
        damage[(damage == 0) & ~self.protected[which, predictions]] = np.finfo(np.float64).tiny
        if self.labels is not None:
            damage[(predictions == self.labels[which]) & (predictions != self.predictions[which])] = -np.inf
        return np.where(finite, damage, np.inf)

    def estimate(self, values: Any, which: Ints, xp: Any, rank: int = 0) -> Any:
        """The damage, from class scores or other outputs in any backend.

        With `rank`, only the rival class that had that rank before the attack counts.
        """
        constant = getattr(xp, "constant", np.asarray)
        if not self.task.classifies:
            return xp.sqrt(
                ((values - constant(self.clean[which].ravel()).reshape(values.shape)) ** 2).sum(-1)
            )
        protected, rivals = self.protected[which], ~self.protected[which]
        if rank:
            ranked = np.argsort(np.where(protected, np.inf, -self.task.scores(self.clean[which])), axis=1)
            aim = ranked[np.arange(len(which)), (rank - 1) % rivals.sum(axis=1)]
            rivals = np.arange(rivals.shape[1]) == aim[:, None]
        best = [
            xp.amax(values + constant(np.where(mask, 0.0, -_FAR).ravel()).reshape(values.shape), -1)
            for mask in (rivals, protected)
        ]
        return best[0] - best[1]

    def reached(self, damage: Floats) -> Bools:
        return damage > 0 if self.task.classifies else damage == np.inf
