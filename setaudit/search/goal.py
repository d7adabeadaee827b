"""What an attacker wants of an output: the objective of every search."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from setaudit.arrays import Bools, Floats, Ints
from setaudit.model.output import Output

ANY = -1
"""In place of a rival class: whichever leads."""
_CLEAR = 1e-3


@dataclass(frozen=True, eq=False)
class Goal:
    """Change each set's prediction to a wrong class, or else move its output as far as possible."""

    output: Output
    clean: Floats
    """The outputs before the attack."""
    labels: Ints | None = None
    targets: Floats | None = None
    """Move the output away from these, and not from `clean`."""
    push: bool = False
    """Go on after the prediction has changed, as a figure that ranks the sets needs."""

    @cached_property
    def predictions(self) -> Ints:
        """The classes before the attack."""
        return self.output.predictions(self.clean)

    @cached_property
    def protected(self) -> Bools:
        """The classes that are no success: the label and, if a third class exists, the prediction."""
        classes = np.arange(max(self.clean.shape[1], 2))
        predicted = classes == self.predictions[:, None]
        if self.labels is None:
            return predicted
        return (classes == self.labels[:, None]) | (predicted & (len(classes) > 2))

    @property
    def has_boundary(self) -> bool:
        """Whether the search on a set ends where its `aim` reaches 0, so that the gap to that is known."""
        plain = self.clean.shape[1] > 1 and self.output.threshold is None
        return self.output.classifies and plain and not self.push

    def damage(self, outputs: Floats, which: Ints) -> Floats:
        """How well the attack did on sets `which`. For a classifier, it is positive once it has succeeded."""
        finite = np.asarray(np.isfinite(outputs).all(axis=1))
        outputs = np.where(finite[:, None], outputs, 0.0)
        if not self.output.classifies:
            return np.where(finite, self.aim(outputs, which)[0], np.inf)
        predictions = self.output.predictions(outputs)
        damage = self._lead(self.output.scores(outputs), which, ANY)[0]
        damage[(damage == 0) & ~self.protected[which, predictions]] = np.finfo(np.float64).tiny
        if self.labels is not None:
            damage[(predictions == self.labels[which]) & (predictions != self.predictions[which])] = -np.inf
        return np.where(finite, damage, np.inf)

    def reached(self, damage: Floats) -> Bools:
        """Whether there is nothing left to gain."""
        return damage > 0 if self.output.classifies and not self.push else damage == np.inf

    def succeeded(self, outputs: Floats, which: Ints) -> Bools:
        """Whether estimated outputs reach the goal, by enough to survive rounding on replay."""
        return self.reached(self.damage(outputs, which) - _CLEAR)

    def aim(self, scores: Floats, which: Ints, rivals: Ints | int = ANY) -> tuple[Floats, Floats]:
        """What a search maximises, and its gradient in `scores`, which may lie behind the output."""
        if not self.output.classifies:
            errors = scores - (self.clean if self.targets is None else self.targets)[which]
            sizes = np.linalg.norm(errors, axis=1)
            return sizes, np.where(sizes[:, None] > 0, errors / np.maximum(sizes, 1e-300)[:, None], 1.0)
        if scores.shape[1] > 1:
            return self._lead(scores, which, rivals)
        lead, weights = self._lead(np.hstack([np.zeros_like(scores), scores]), which, rivals)
        return lead, weights[:, 1:]

    def rivals(self, which: Ints, most: int) -> Ints:
        """For each set, the classes that would be a success, the likeliest first. `ANY` fills a short row."""
        if not self.output.classifies or self.protected.shape[1] <= 2:
            return np.full((len(which), 1), ANY)
        protected = self.protected[which]
        ranked = np.lexsort([-self.output.scores(self.clean[which]), protected], axis=1)
        ranked = ranked[:, : min(most, protected.shape[1] - 1)]
        return np.where(np.take_along_axis(protected, ranked, axis=1), ANY, ranked)

    def _lead(self, scores: Floats, which: Ints, rivals: Ints | int) -> tuple[Floats, Floats]:
        """The rival's score less the best protected one."""
        protected, rows = self.protected[which], np.arange(len(which))
        scores = np.nan_to_num(scores, posinf=1e300, neginf=-1e300)
        rival = np.where(rivals == ANY, np.where(protected, -np.inf, scores).argmax(axis=1), rivals)
        own = np.where(protected, scores, -np.inf).argmax(axis=1)
        weights = np.zeros(scores.shape)
        weights[rows, rival], weights[rows, own] = 1, -1
        return scores[rows, rival] - scores[rows, own], weights
