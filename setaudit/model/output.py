"""What a model's numbers mean, and whether the data's labels and targets fit them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from setaudit.arrays import Floats, Ints
from setaudit.data.collection import SetCollection
from setaudit.doubts import Doubt
from setaudit.errors import InputError
from setaudit.figures import percent
from setaudit.network import ops
from setaudit.network.network import Node, SetNet, make

if TYPE_CHECKING:
    from setaudit.model.runtime.model import Model

Task = Literal["classification", "regression", "embedding"]

NO_CLASS = -1
"""The prediction of an output that is not finite."""
_WIDE = 16
"""From this width, an output whose largest entry is seldom any label is taken for an embedding."""
_ENOUGH, _RENUMBERING_GAIN = 20, 0.4
"""On this many sets, this much accuracy from renumbering the classes is no accident."""
_SATURATED = 1e-4
"""A threshold this near to probability 0 or 1 is not carried back to the logits."""


@dataclass(frozen=True)
class Output:
    """The meaning of an output. Methods take arrays whose last axis is the output's width."""

    task: Task
    squashing: str | None = None
    """The output's last step: `softmax`, `log_softmax` or `sigmoid`."""
    per: Literal["set", "element"] = "set"
    threshold: float | None = None
    """For two classes: class 1 is a `signal` above this. By default the likelier class is predicted."""

    @property
    def classifies(self) -> bool:
        """Whether the output holds class scores."""
        return self.task == "classification"

    def signal(self, values: Floats) -> Floats:
        """For two classes, the score of class 1: the only output, its probability, or its lead."""
        return values @ self._signal_weights(values.shape[-1])

    def score_map(self, width: int) -> tuple[Floats, Floats]:
        """`(W, c)` such that the prediction is the largest entry of `W @ output + c`."""
        if width > 1 and self.threshold is None:
            return np.eye(width), np.zeros(width)
        cut = self.threshold if self.threshold is not None else 0.5 * (self.squashing == "sigmoid")
        return np.stack([np.zeros(width), self._signal_weights(width)]), np.array([0.0, -cut])

    def linear_scores(self, values: Floats) -> Floats:
        """One score for each class, as `score_map` gives them."""
        if values.shape[-1] > 1 and self.threshold is None:
            return values
        weight, bias = self.score_map(values.shape[-1])
        with np.errstate(invalid="ignore"):
            return values @ weight.T + bias

    def scores(self, values: Floats) -> Floats:
        """One score for each class. Probabilities saturate, so those of a softmax become logarithms."""
        if self.squashing == "softmax" and values.shape[-1] > 1 and self.threshold is None:
            return np.log(np.maximum(values, 1e-300))
        return self.linear_scores(values)

    def predictions(self, values: Floats) -> Ints:
        """The predicted classes. Ties go to the first, and `NO_CLASS` marks outputs that are not finite."""
        return np.where(np.isfinite(values).all(axis=-1), self.scores(values).argmax(axis=-1), NO_CLASS)

    def specification(self, clean: Floats) -> tuple[Floats, Floats]:
        """`(A, b)`, a row for each rival class: an output `y` predicts as `clean` does while `A @ y > b`."""
        (weight, bias), kept = self.score_map(len(clean)), int(self.predictions(clean))
        return np.delete(weight[kept] - weight, kept, axis=0), np.delete(bias - bias[kept], kept)

    def score_net(self, net: SetNet) -> SetNet:
        """The network whose largest output is the prediction, without a last step that only squashes."""
        scores, reading = net.output, self
        if (before := self._before_squashing(scores)) is not None:
            scores, reading = scores.inputs[0], before
        if scores.width == 1 or reading.threshold is not None:
            scores = make(ops.Affine(*reading.score_map(scores.width)), scores)
        return net if scores is net.output else SetNet(net.input, scores)

    def stretch(self, width: int) -> float:
        """How much an error in a squashed output grows in the logits, where the prediction changes."""
        share = self._probability()
        return 2.0 * width if share is None else max(2.0 * width, 2 / (share * (1 - share)))

    def _signal_weights(self, width: int) -> Floats:
        if width == 1:
            return np.ones(1)
        return np.array([0.0 if self.squashing in ("softmax", "log_softmax") else -1.0, 1.0])

    def _probability(self) -> float | None:
        """The threshold as a probability, unless that saturates."""
        share = self.threshold
        if share is not None and self.squashing == "log_softmax":
            share = math.exp(min(share, 0.0))
        return share if share is not None and _SATURATED <= share <= 1 - _SATURATED else None

    def _before_squashing(self, node: Node) -> Output | None:
        """The same classes, read from the input of `node`.

        Several sigmoids stay: they round to equal outputs however far apart their logits are.
        """
        op, share = node.op, self._probability()
        if isinstance(op, ops.Grouped):
            keeps_order = op.kind in ("softmax", "log_softmax") and 1 < op.size == node.width
        else:
            keeps_order = isinstance(op, ops.Activation) and op.kind == "sigmoid" and node.width == 1
        if not keeps_order or (self.threshold is not None and share is None):
            return None
        return Output(self.task, None, self.per, None if share is None else math.log(share / (1 - share)))


@dataclass(frozen=True, eq=False)
class Interpretation:
    """An output's meaning, with the labels or targets that fit it."""

    output: Output
    labels: Ints | None = None
    targets: Floats | None = None
    guess: str = ""
    """What the output was taken for and why, where the user might not expect it."""
    misfit: Doubt | None = None
    """Why the data's labels or targets are not used."""
    doubts: tuple[Doubt, ...] = ()


def interpret(
    model: Model, sets: SetCollection, outputs: Floats, task: Any = "auto", threshold: float | None = None
) -> Interpretation:
    """Decide what `outputs`, the model's on `sets`, mean. `task` and `threshold` are the user's options."""
    width, squashing = outputs.shape[1], model.structure.squashing
    if threshold is not None:
        if width > 2 or task in ("regression", "embedding"):
            found = f"the output has {width} entries" if width > 2 else f"--task is {task}"
            raise InputError(f"--threshold needs scores for two classes, and {found}. Leave it out.")
        task = "classification" if task == "auto" else task
    labels = _as_classes(sets.labels, width)
    kind, guess = (task, "") if task != "auto" else _guess(model, sets, outputs, labels)
    if kind in ("regression", "embedding"):
        targets = sets.targets if kind == "regression" else None
        if targets is not None and targets[0].size != width:
            text = f"There is no error figure: a set has {targets[0].size} targets and {width} outputs."
            misfit = Doubt(subject="labels", text=text, remedy="Choose the output with --output.")
            return Interpretation(Output(kind), guess=guess, misfit=misfit)
        targets = None if targets is None else targets.reshape(len(sets), width)
        return Interpretation(Output(kind), targets=targets, guess=guess)
    if threshold is not None:
        guess = ""
    elif not squashing and _is_probability(outputs, labels):
        squashing, guess = "sigmoid", "a probability, with class 1 above 0.5"
    output = Output(kind, squashing, threshold=threshold)
    doubts = [_indices(model, output, outputs, labels) if task == "auto" else None]
    if labels is not None:
        doubts.append(_misnumbered(labels, output.predictions(outputs), max(width, 2), sets))
    unusable = _out_of_range(sets, width, task != "auto") if labels is None else None
    return Interpretation(output, labels, None, guess, unusable, tuple(filter(None, doubts)))


def _as_classes(labels: Ints | None, width: int) -> Ints | None:
    """The labels as indices of the output, if they can be. A binary model also takes -1 and 1."""
    if labels is None:
        return None
    if width <= 2 and set(np.unique(labels).tolist()) == {-1, 1}:
        return (labels > 0).astype(np.int64)
    return labels if labels.min() >= 0 and labels.max() < max(width, 2) else None


def _out_of_range(sets: SetCollection, width: int, stated: bool) -> Doubt | None:
    if sets.labels is None:
        return None
    remedy = "Number the labels as the model does."
    text = (
        f"The labels run from {sets.labels.min()} to {sets.labels.max()}, "
        f"and the output has classes 0 to {max(width, 2) - 1}."
    )
    if stated:
        raise InputError(f"{sets.origin.path or 'DATA'}: {text} {remedy}")
    return Doubt(subject="labels", text=f"There is no accuracy. {text}", remedy=remedy)


def _guess(model: Model, sets: SetCollection, outputs: Floats, labels: Ints | None) -> tuple[Task, str]:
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


def _indices(model: Model, output: Output, outputs: Floats, labels: Ints | None) -> Doubt | None:
    """Whole numbers out of a hard choice are decisions, unless they are one-hot or labels bear them out."""
    values = outputs[np.isfinite(outputs).all(axis=1)]
    if outputs.shape[1] == 1 or output.squashing or not model.structure.net.opaque or np.any(values % 1):
        return None
    one_hot = np.all((values >= 0) & (values.sum(axis=1, keepdims=True) == 1))
    if labels is None:
        borne_out = one_hot and len(np.unique(values, axis=0)) > 1
    else:
        borne_out = one_hot or np.mean(output.predictions(outputs) == labels) > _majority(labels)
    if borne_out:
        return None
    return Doubt(
        subject="task",
        text="The output holds only whole numbers, which may be indices or decisions and not class scores.",
        remedy="Choose the scores with --output, or say what the output means with --task.",
    )


def _majority(labels: Ints) -> float:
    return float(np.bincount(labels).max() / len(labels))


def _misnumbered(labels: Ints, predictions: Ints, classes: int, sets: SetCollection) -> Doubt | None:
    """A model that seems consistently wrong has no accuracy to lose, so gates on accuracy say nothing."""
    labels, predictions = labels[predictions != NO_CLASS], predictions[predictions != NO_CLASS]
    if not len(labels):
        return None
    pairs, counts = np.unique(np.stack([labels, predictions]), axis=1, return_counts=True)
    best = np.zeros((2, classes))
    for side in (0, 1):
        np.maximum.at(best[side], pairs[side], counts)
    clean, renumbered = float(np.mean(labels == predictions)), best.sum(axis=1).min() / len(labels)
    plain = clean == 0 and renumbered == 1 and 1 < len(counts) <= len(labels) / 2
    if plain or (len(labels) >= _ENOUGH and renumbered > clean + _RENUMBERING_GAIN):
        return Doubt(
            subject="labels",
            text=f"Clean accuracy is {percent(clean)}, but would be about {percent(renumbered)} with the "
            "classes renumbered. The model probably orders them differently from the labels.",
            remedy="Number the labels as the model does, or list its classes in order with --class-names.",
        )
    # A class that is missing from the names shifts all later ones, so the last one shows it.
    last = int(labels.max())
    shifted = np.bincount(predictions[labels == last]).argmax() != last
    return next(iter(sets.numbering_doubts(classes)), None) if shifted else None
