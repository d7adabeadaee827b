"""How well the model does on the source and on each target."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from setaudit.arrays import Floats, Ints
from setaudit.commands.shift.groups import Part
from setaudit.commands.shift.result import Group
from setaudit.commands.shift.theorem import PROBABILITIES, Probability
from setaudit.doubts import Doubt
from setaudit.model.output import Output, interpret

if TYPE_CHECKING:
    from setaudit.model.runtime.model import Model


@dataclass(frozen=True)
class Scores:
    groups: tuple[Group, ...]
    probability: Probability | None
    notes: tuple[str, ...]
    doubts: tuple[Doubt, ...]


def score(model: Model, parts: Sequence[Part], stated_task: str) -> Scores:
    """Run each set once, with its own context. The first labelled part decides what the output means."""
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
    return Scores(groups, probability, tuple(dict.fromkeys(notes.values())), reading.doubts)


def _unusable_labels(part: Part, task: Output, width: int) -> str | None:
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
    part: Part, outputs: Floats, labels: Ints | None, task: Output, probability: Probability | None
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
