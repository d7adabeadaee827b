"""Lipschitz constants, in the Euclidean norm, of the functions that act on runs of channels."""

import math
from collections.abc import Callable

import numpy as np

from setaudit.network.interval import Interval, times
from setaudit.network.ops import Grouped


def grouped_constant(op: Grouped, inputs: Interval | None = None) -> float:
    """The constant of `op` for inputs in this range, or everywhere. Infinite if there is none."""
    runs = (inputs or Interval.everything(op.size)).reshape(-1, op.size)
    with np.errstate(all="ignore"):
        return float(_CONSTANTS[op.kind](op, runs))


def _layer_norm(op: Grouped, runs: Interval) -> float:
    """`|J| <= 1 / sqrt(variance + eps)`, and two channels `g` apart give a variance of `g^2 / 2n` or more."""
    gap = np.maximum(runs.low.max(-1) - runs.high.min(-1), 0).min()
    return 1 / np.sqrt(gap**2 / (2 * op.size) + op.eps)


def _rms_norm(op: Grouped, runs: Interval) -> float:
    """`|J| <= 1 / sqrt(mean(x^2) + eps)`."""
    return 1 / np.sqrt((runs.clearance**2).mean(-1).min() + op.eps)


def _l2_normalize(op: Grouped, runs: Interval) -> float:
    """`|J| <= 1 / max(|x|, eps)`."""
    return 1 / np.maximum(np.linalg.norm(runs.clearance, axis=-1).min(), op.eps)


def _product(op: Grouped, runs: Interval) -> float:
    """Each partial derivative is the product of the other channels."""
    partials = np.ones(runs.low.shape)
    for column, own in enumerate(np.eye(op.size, dtype=bool)):
        partials = times(partials, np.where(own, 1.0, runs.magnitude[:, [column]]))
    return np.linalg.norm(partials, axis=-1).max()


_CONSTANTS: dict[str, Callable[[Grouped, Interval], float]] = {
    "sum": lambda op, runs: math.sqrt(op.size),
    "mean": lambda op, runs: 1 / math.sqrt(op.size),
    "max": lambda op, runs: 1.0,
    "min": lambda op, runs: 1.0,
    "logsumexp": lambda op, runs: 1.0,
    "norm": lambda op, runs: 1.0,
    "sort": lambda op, runs: 1.0,
    "softmax": lambda op, runs: 0.5,  # v'Jv is a variance of v's entries
    "log_softmax": lambda op, runs: math.sqrt(op.size),  # J = I - 1p' has norm sqrt(size) |p|
    "layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
    "l2_normalize": _l2_normalize,
    "product": _product,
}
