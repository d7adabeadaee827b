"""Decides what the model's output means, and whether the data's labels are its classes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from setaudit.arrays import Floats, Ints
from setaudit.data.collection import SetCollection
from setaudit.errors import InputError
from setaudit.network import ops
from setaudit.report.results import Finding
from setaudit.search.goal import Kind, Task

if TYPE_CHECKING:
    from setaudit.model.runtime.model import Model

_WIDE = 16
"""From this width, an output whose largest entry is seldom any label is taken for an embedding."""


@dataclass(frozen=True, eq=False)
class Reading:
    task: Task
    labels: Ints | None = None
    targets: Floats | None = None
    findings: tuple[Finding, ...] = ()


def read_task(model: Model, sets: SetCollection, outputs: Floats, stated: Any) -> Reading:
    width, squashing = outputs.shape[1], model.structure.squashing
    labels = _as_classes(sets.labels, width)
    kind, why = (stated, "") if stated != "auto" else _guess(model, sets, outputs, labels)
    if kind == "classification" and not squashing and _is_probability(outputs, labels):
        squashing, why = "sigmoid", "a probability, with class 1 above 0.5"
    findings = [_note(f"The output is read as {why}.", "If that is wrong, pass --task.")] if why else []
    if kind != "classification":
        targets = sets.targets if kind == "regression" else None
        if targets is not None and targets[0].size != width:
            text = f"There is no error figure: a set has {targets[0].size} targets and {width} outputs."
            findings.append(_note(text, "Choose the output with --output.", "warning"))
            targets = None
        targets = None if targets is None else targets.reshape(len(sets), width)
        return Reading(Task(kind), None, targets, tuple(findings))
    if sets.labels is not None and labels is None:
        text = (
            f"The labels run from {sets.labels.min()} to {sets.labels.max()}, "
            f"and the output has classes 0 to {max(width, 2) - 1}."
        )
        if stated == "classification":
            raise InputError(f"{sets.origin.path or 'DATA'}: {text} Number the labels as the model does.")
        findings.append(
            _note(f"There is no accuracy. {text}", "Number the labels as the model does.", "warning")
        )
    return Reading(Task(kind, squashing), labels, None, tuple(findings))


def _as_classes(labels: Ints | None, width: int) -> Ints | None:
    """The labels as indices of the output, if they can be. A binary model also takes -1 and 1."""
    if labels is None:
        return None
    if width <= 2 and set(np.unique(labels).tolist()) == {-1, 1}:
        return (labels > 0).astype(np.int64)
    return labels if labels.min() >= 0 and labels.max() < max(width, 2) else None


def _guess(model: Model, sets: SetCollection, outputs: Floats, labels: Ints | None) -> tuple[Kind, str]:
    """The task, and how it was guessed if there is room for doubt."""
    width = outputs.shape[1]
    if sets.targets is not None and labels is None:
        return "regression", ""
    if model.structure.squashing:
        return "classification", ""
    if width == 1 and labels is not None:
        return "classification", "one logit, with class 1 above 0"
    if width == 1:
        return "regression", "a regression value, since it is one number and there are no labels 0 and 1"
    if labels is not None and (width < _WIDE or _scores_fit(outputs, labels)):
        return "classification", ""
    if labels is not None:
        return "embedding", f"an embedding, since the largest of its {width} entries is seldom any label"
    if width >= _WIDE and not _has_head(model):
        return "embedding", "an embedding, since it comes straight from a pool"
    return "classification", f"the scores of {width} classes"


def _is_probability(outputs: Floats, labels: Ints | None) -> bool:
    """One output that ends in no sigmoid, but stays in [0, 1] and tells the classes apart at 0.5."""
    if labels is None or outputs.shape[1] != 1 or not np.all((outputs >= 0) & (outputs <= 1)):
        return False
    at_half, at_zero = (np.mean((outputs[:, 0] > cut) == labels) for cut in (0.5, 0.0))
    return bool((outputs > 0.5).any() and at_half > max(at_zero, 0.75))


def _scores_fit(outputs: Floats, labels: Ints) -> bool:
    classes = int(labels.max()) + 1
    return 2 * classes >= outputs.shape[1] or bool(np.mean(outputs.argmax(axis=1) < classes) >= 0.5)


def _has_head(model: Model) -> bool:
    nodes = model.structure.net.nodes
    return any(not node.order and isinstance(node.op, ops.Affine | ops.Opaque) for node in nodes)


def _note(text: str, advice: str, severity: Any = "note") -> Finding:
    return Finding(severity=severity, evidence="observed", text=text, advice=advice)
