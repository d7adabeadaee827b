"""The standard measures of a model's quality, and their confidence intervals."""

import math
from typing import Any

import numpy as np

from setaudit.arrays import Bools, Floats, Ints

_Z = 1.959964


def finite_or_none(value: Any) -> float | None:
    """A figure as a report holds it."""
    return float(value) if np.isfinite(value) else None


def wilson(outcomes: Bools) -> tuple[float, float]:
    """A 95% interval for the mean of independent trials. It is on the safe side when their chances differ."""
    share, weight = float(outcomes.mean()), _Z**2 / outcomes.size
    centre = (share + weight / 2) / (1 + weight)
    radius = float(np.sqrt(weight * share * (1 - share) + weight**2 / 4)) / (1 + weight)
    return max(0.0, min(share, centre - radius)), min(1.0, max(share, centre + radius))


def clopper_pearson(share: float, sets: int) -> tuple[float, float]:
    """The two-sided 95% interval of a share of `sets` independent sets. Repeated draws do not add sets."""
    from scipy.special import betaincinv

    hits, misses = share * sets, (1 - share) * sets
    low = betaincinv(hits, misses + 1, 0.025) if hits > 0 else 0.0
    return float(low), float(betaincinv(hits + 1, misses, 0.975) if misses > 0 else 1.0)


def auc(scores: Floats, positive: Bools) -> float:
    """The chance that a set of class 1 outscores one of class 0. Ties count half."""
    signal, background = _by_class(scores, positive)
    beaten = np.searchsorted(background, signal, "left") + np.searchsorted(background, signal, "right")
    return float(beaten.mean() / (2 * len(background)))


def false_positive_rate(scores: Floats, positive: Bools, efficiency: float) -> float:
    """The share of class 0 that passes the tightest cut which keeps at least `efficiency` of class 1."""
    signal, background = _by_class(scores, positive)
    kept = max(1, math.ceil(efficiency * len(signal) - 1e-9))
    return float(np.mean(background >= signal[-kept]))


def roc_curve(scores: Floats, positive: Bools) -> tuple[list[float], list[float]]:
    """The shares of class 0 and of class 1 that pass each of at most 400 cuts, from the tightest."""
    signal, background = _by_class(scores, positive)
    cuts = np.unique(
        [np.quantile(one, np.linspace(0, 1, 200), method="lower") for one in (signal, background)]
    )
    x, y = (1 - np.searchsorted(one, cuts[::-1]) / len(one) for one in (background, signal))
    return [0.0, *x.tolist()], [0.0, *y.tolist()]


def _by_class(scores: Floats, positive: Bools) -> tuple[Floats, Floats]:
    """The sorted scores of class 1 and of class 0. One that is not finite is as wrong as can be."""
    scores = np.where(np.isfinite(scores), scores, np.where(positive, -np.inf, np.inf))
    return np.sort(scores[positive]), np.sort(scores[~positive])


def errors(outputs: Floats, targets: Floats) -> tuple[Floats, Floats]:
    """Each target's mean absolute and root-mean-square error, over all rows in which it is given."""
    given = np.broadcast_to(np.isfinite(targets), outputs.shape).reshape(-1, targets.shape[-1])
    with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        gaps = np.where(given, np.abs(outputs - targets).reshape(given.shape), 0.0)
        return gaps.sum(axis=0) / given.sum(axis=0), np.sqrt((gaps**2).sum(axis=0) / given.sum(axis=0))


def class_counts(labels: Ints, predictions: Ints, classes: int) -> Ints:
    """Three rows with a count for each class: right, labelled so, and predicted so. Label -1 is ignored."""
    labels, predictions = labels[labels >= 0], predictions[labels >= 0]
    groups = labels[labels == predictions], labels, predictions[predictions >= 0]
    return np.stack([np.bincount(group, minlength=classes) for group in groups])


def mean_iou(counts: Ints) -> float:
    """The intersection over union from `class_counts`, averaged over the classes that occur."""
    union = counts[1] + counts[2] - counts[0]
    return float(np.mean(counts[0][union > 0] / union[union > 0]))
