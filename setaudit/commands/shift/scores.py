"""How well the model does on the source and on each target, and the bound on a binary classifier's error.

The bound is Theorem 3.7 of "On the Lipschitz Continuity of Set Aggregation Functions".
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from setaudit import progress
from setaudit.arrays import Floats, Ints
from setaudit.commands.pacing import sample
from setaudit.commands.shift.groups import SetGroup
from setaudit.commands.shift.result import ErrorBound, Group
from setaudit.doubts import Doubt
from setaudit.model.output import Output, interpret

if TYPE_CHECKING:
    from setaudit.model.runtime.model import Model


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


@dataclass(frozen=True)
class Scores:
    groups: tuple[Group, ...]
    probability: Probability | None
    notes: tuple[str, ...]
    doubts: tuple[Doubt, ...]


def score(model: Model, parts: Sequence[SetGroup], stated_task: str, count: int | None, seed: int) -> Scores:
    """Run up to `count` sets of each part once. The first labelled part decides what the output means."""
    whole, parts = parts, [SetGroup(part.name, sample(part.sets, count, seed)) for part in parts]
    outputs = [model.run(part.sets) for part in parts]
    judged = next((at for at, part in enumerate(parts) if part.sets.labels is not None), 0)
    reading = interpret(model, parts[judged].sets, outputs[judged], stated_task)
    task = reading.output
    notes = {part: note for part in parts if (note := _unusable_labels(part, task, model.output_width))}
    labels = [None if part in notes else part.sets.labels for part in parts]
    probability = None
    if task.classifies and (
        stated_task != "auto" or task.squashing or any(one is not None for one in labels)
    ):
        probability = PROBABILITIES.get((model.output_width, task.squashing))
    groups = tuple(_group(*one, task, probability) for one in zip(parts, outputs, labels, strict=True))
    done, total = (sum(len(part.sets) for part in some) for some in (parts, whole))
    late = replace(progress.unfinished(f"after running {done:,} of {total:,} sets"), withholds="both")
    doubts = (*reading.doubts, *[late] * (done < total))
    return Scores(groups, probability, tuple(dict.fromkeys(notes.values())), doubts)


def _unusable_labels(part: SetGroup, task: Output, width: int) -> str | None:
    """Why a part's labels give no accuracy."""
    labels, classes = part.sets.labels, max(width, 2)
    if labels is None:
        return None
    if not task.classifies:
        return f"There is no accuracy, as the task is read as {task.task}. If that is wrong, pass --task."
    if labels.min() < 0 or labels.max() >= classes:
        return (
            f"There is no accuracy for {part.name}: its labels run from {labels.min()} to {labels.max()}, "
            f"and the output has classes 0 to {classes - 1}."
        )
    return None


def _group(
    part: SetGroup, outputs: Floats, labels: Ints | None, task: Output, probability: Probability | None
) -> Group:
    sets = part.sets
    return Group(
        name=part.name,
        sets=len(sets),
        min_size=int(sets.sizes.min()),
        max_size=int(sets.sizes.max()),
        accuracy=None if labels is None else float(np.mean(task.predictions(outputs) == labels)),
        error=None if labels is None or probability is None else probability.error(outputs, labels),
        non_finite=tuple(sets.ids[~np.isfinite(outputs).all(axis=1)].tolist()),
    )
