"""Theorem 3.7 of "On the Lipschitz Continuity of Set Aggregation Functions", for binary classifiers."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from setaudit.arrays import Floats, Ints
from setaudit.commands.shift.result import ErrorBound, Group


@dataclass(frozen=True)
class Probability:
    """The probability of class 1, as a function of the model's output."""

    description: str
    of: Callable[[Floats], Floats]
    slope: float
    """Its Lipschitz constant, over the outputs that the model can give."""

    def error(self, outputs: Floats, labels: Ints) -> float:
        """The mean of |probability - label|. A set without a finite output errs by 1."""
        finite = np.isfinite(outputs).all(axis=1)
        errors = np.ones(len(labels))
        errors[finite] = np.abs(self.of(outputs[finite]) - labels[finite])
        return float(errors.mean())


def _sigmoid(x: Floats) -> Floats:
    return (1 + np.tanh(x / 2)) / 2


# A difference of two outputs has constant sqrt(2), and the sigmoid 1/4. Two probabilities that sum
# to 1 move equally far, so each moves 1/sqrt(2) of the norm.
_OF_DIFFERENCE = Probability(
    "the sigmoid of output 1 minus output 0", lambda out: _sigmoid(out[:, 1] - out[:, 0]), math.sqrt(2) / 4
)
PROBABILITIES: dict[tuple[int, str | None], Probability] = {
    (1, None): Probability("the sigmoid of the output", lambda out: _sigmoid(out[:, 0]), 1 / 4),
    (1, "sigmoid"): Probability("the output", lambda out: out[:, 0], 1.0),
    (2, None): _OF_DIFFERENCE,
    (2, "log_softmax"): _OF_DIFFERENCE,
    (2, "softmax"): Probability("output 1", lambda out: out[:, 1], math.sqrt(0.5)),
    (2, "sigmoid"): Probability("output 1", lambda out: out[:, 1], 1.0),
}
"""By the width of the output and the function that it ends in."""


def error_bound(lipschitz: float, distance: float, source: Group, target: Group) -> ErrorBound:
    """The theorem's terms. An upper bound on the distance keeps them valid."""
    shift_term = 2 * lipschitz * distance
    known = None if source.error is None else source.error + shift_term
    return ErrorBound(
        source_error=source.error,
        lipschitz=lipschitz,
        shift_term=shift_term,
        known_terms=known,
        vacuous=(shift_term if known is None else known) > 1,
        target_error=target.error,
    )
