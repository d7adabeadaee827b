"""Estimates how far the native runtime's rounding moves a model's outputs."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from setaudit.arrays import Floats
from setaudit.data.collection import SetCollection
from setaudit.model.structure.findings import jumping_nodes

if TYPE_CHECKING:
    from setaudit.model.runtime.model import Model

_MARGIN = 8
_SETS_PER_EXTREME = 2


def estimated(model: Model, sets: SetCollection, outputs: Floats) -> Floats:
    """An allowance for each output, from the errors on the largest sets, elements and outputs.

    Errors are measured against the float64 network, or else against a reordered copy. They count both as
    shares of the output and as they are, since cancellation leaves small outputs with large errors.
    """
    norms = np.linalg.norm(np.nan_to_num(outputs, posinf=0, neginf=0), axis=1)
    scale = norms + np.median(norms) + np.finfo(np.float32).tiny
    allowance = _MARGIN * (1 if model.exact else _MARGIN) * model.precision * scale
    if not model.exact and model.invariant:
        (order,) = (check for check in model.checks if check.name == "order")
        allowance = np.maximum(allowance, _MARGIN * (order.change or 0))
    usable = np.flatnonzero(np.isfinite(outputs).all(axis=1) & model.covers(sets))
    if not len(usable) or not (model.exact or model.invariant):
        return allowance
    extremes = (np.array([np.abs(one).max() for one in sets]), norms, sets.sizes)
    chosen = np.unique([usable[np.argsort(key[usable])[-_SETS_PER_EXTREME:]] for key in extremes])
    sample = sets.take(chosen)
    reference = model.run_exact(model.as_seen(sample)) if model.exact else model.run(_reversed(sample))
    errors = _distances(reference, outputs[chosen])
    if jumping_nodes(model.structure.net):  # a set that rounding moves across a step must not set the scale
        return np.maximum(allowance, _MARGIN * (errors / scale[chosen]).min() * scale)
    return np.maximum(
        allowance, _MARGIN * np.maximum((errors / scale[chosen]).max() * scale, np.median(errors))
    )


def measured(model: Model, sets: SetCollection, outputs: Floats) -> Floats:
    """The estimate, corrected by each set's true error, input cast included, where that can be known."""
    allowance = estimated(model, sets, outputs)
    covered = np.flatnonzero(model.covers(sets))
    if model.exact and len(covered) and not jumping_nodes(model.structure.net):
        errors = _distances(model.run_exact(sets.take(covered)), outputs[covered])
        ceiling = _MARGIN**2 * errors.max() + 1e-12 * np.linalg.norm(outputs[covered], axis=1).max()
        allowance[covered] = np.maximum(2 * errors, np.minimum(allowance[covered], ceiling))
    return allowance


def _distances(first: Floats, second: Floats) -> Floats:
    return np.nan_to_num(np.linalg.norm(first - second, axis=1))


def _reversed(sets: SetCollection) -> SetCollection:
    if sets.tokens is not None:
        return sets.with_tokens(sets.tokens_of(index)[::-1] for index in range(len(sets)))
    return sets.with_sets(one[::-1] for one in sets)
