"""Every estimate of how far floating-point rounding moves a model's values. Proofs are about real numbers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from setaudit.arrays import Floats
from setaudit.data.collection import SetCollection
from setaudit.network import ops
from setaudit.network.backend import NUMPY
from setaudit.network.evaluate import Run, evaluate, evaluate_nodes
from setaudit.network.network import Node, SetNet

if TYPE_CHECKING:
    from setaudit.model.runtime.model import Model

PER_LEAD = 2 * np.sqrt(2)
"""A lead over another class holds two outputs, and is rounded on both the clean set and the attacked one."""
ARITHMETIC = 1e-9
"""A share of the outputs' size, for the float64 arithmetic of the proofs."""
_FLOAT64 = 2.0**-47
_MARGIN = 8
_SETS_PER_EXTREME = 2
_DRAWS = 3
_JITTERS = 4
_EXACT = (ops.Const, ops.Count, ops.Held, ops.Select, ops.Spread, ops.Concat, ops.Where)
_RELATIVE = ("relu", "leaky_relu", "clip", "abs", "power", "exp", "round", "floor", "trunc", "sign")
"""Runtimes compute these functions to a share of the result. The others may err by a share of 1."""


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
    extremes = (np.array([np.abs(one).max(initial=0) for one in sets]), norms, sets.sizes)
    chosen = np.unique([usable[np.argsort(key[usable])[-_SETS_PER_EXTREME:]] for key in extremes])
    sample = sets.take(chosen)
    reference = model.run_exact(model.as_seen(sample)) if model.exact else model.run(_reversed(sample))
    errors = apart(reference, outputs[chosen])
    if model.structure.net.jumps:  # a set that rounding moves across a step must not set the scale
        return np.maximum(allowance, _MARGIN * (errors / scale[chosen]).min() * scale)
    return np.maximum(
        allowance, _MARGIN * np.maximum((errors / scale[chosen]).max() * scale, np.median(errors))
    )


def measured(model: Model, sets: SetCollection, outputs: Floats) -> Floats:
    """The estimate, corrected by each set's true error, input cast included, where that can be known."""
    allowance = estimated(model, sets, outputs)
    covered = np.flatnonzero(model.covers(sets))
    if model.exact and len(covered) and not model.structure.net.jumps:
        errors = apart(model.run_exact(sets.take(covered)), outputs[covered])
        ceiling = _MARGIN**2 * errors.max() + 1e-12 * np.linalg.norm(outputs[covered], axis=1).max()
        allowance[covered] = np.maximum(2 * errors, np.minimum(allowance[covered], ceiling))
    return allowance


def between_runs(outputs: Floats, precision: float) -> float:
    """The change that rounding explains, given the outputs' size and how much they differ between sets."""
    size = np.linalg.norm(outputs, axis=1).max()
    spread = np.linalg.norm(outputs - outputs.mean(axis=0), axis=1).max()
    return float(min(128 * max(precision, 1e-9), 0.01) * size + 1e-4 * spread)


def is_coarse(precision: float) -> bool:
    """Whether some arithmetic runs in half precision."""
    return precision >= 1e-4


def apart(first: Floats, second: Floats) -> Floats:
    """The distance between outputs, row by row; 0 where one of them is not finite."""
    with np.errstate(all="ignore"):
        return np.nan_to_num(np.linalg.norm(first - second, axis=1), posinf=0)


def on_each_set(outputs: Floats, usual: Floats, usual_change: float, precision: float) -> Floats:
    """The change that rounding explains in each output, if it moved the `usual` outputs by `usual_change`."""
    sizes, usual_size = apart(outputs, np.zeros(1)), np.median(apart(usual, np.zeros(1)))
    share = min(128 * max(precision, 1e-8), 0.01)
    return share * sizes + _MARGIN * usual_change + precision * usual_size


def from_jitter(output: Floats, jittered: Floats) -> float:
    """An allowance for one output, from those of inputs that differ only in their last digits."""
    return float(2 * _MARGIN * np.median(apart(jittered, output)))


def of_runtime(net: SetNet, points: Floats, held: Mapping[str, Floats], precision: float) -> float:
    """A generous allowance for the runtime's error on one set, however badly the network amplifies it.

    Every value is moved by many rounding steps, and then by the opposite amounts, to cross any tie or step
    that the runtime's rounding could. The error of a sum grows with the number of its terms.
    """
    run, step = Run(NUMPY, points[None], held), (2 if is_coarse(precision) else 32) * max(precision, 1e-8)
    smallest = float(np.finfo(np.float16 if is_coarse(precision) else np.float32).smallest_normal)

    def disturb(rng: np.random.Generator, sign: int, node: Node, value: Floats) -> Floats:
        op, scale = node.op, np.abs(value) + smallest
        if isinstance(op, _EXACT):
            return value
        if isinstance(op, ops.Activation) and op.kind not in _RELATIVE:
            scale = scale + 1
        elif isinstance(op, ops.Attention) or (isinstance(op, ops.Pool) and op.kind not in ("max", "min")):
            scale = scale * max(1, len(points) / 64)
        return value + sign * step * scale * rng.uniform(-1, 1, value.shape)

    draws = [partial(disturb, np.random.default_rng(seed), sign) for seed in range(2) for sign in (1, -1)]
    exact = evaluate(net, run.sets, held)
    changes = [np.linalg.norm(evaluate_nodes([net.output], run, draw)[0] - exact) for draw in draws]
    return float(4 * np.nan_to_num(changes, nan=np.inf, posinf=np.inf).max())


def overflows(net: SetNet, points: Floats, held: Mapping[str, Floats], precision: float, exp: bool) -> bool:
    """Whether the runtime cannot hold the square of some value, or with `exp` its exponential."""
    largest = float(np.finfo(np.float16 if is_coarse(precision) else np.float32).max)
    limit = np.log(largest / len(points)) if exp else np.sqrt(largest / len(points))
    values = evaluate_nodes([node for node in net.nodes if node.inputs], Run(NUMPY, points[None], held))
    return any(np.abs(value).max() > limit for value in (points, *values))


def network_noise(net: SetNet, points: Floats, held: Mapping[str, Floats], precision: float) -> float:
    """The largest change of the output when each value is off by up to `precision` of itself.

    Unlike a comparison with the runtime, this sees cancellation even where the rounding happens to be exact.
    """
    run, rng = Run(NUMPY, points[None], held), np.random.default_rng(0)
    exact = evaluate(net, run.sets, held)

    def disturb(_: Node, value: Floats) -> Floats:
        return value * (1 + precision * rng.uniform(-1, 1, value.shape))

    changes = [np.linalg.norm(evaluate_nodes([net.output], run, disturb)[0] - exact) for _ in range(_DRAWS)]
    return float(np.nanmax([0.0, *changes]))


def lead_clearance(scores: Floats, allowance: Floats, precision: float, squashed: bool) -> Floats:
    """For each set, the lead in `scores` that rounding cannot undo, given each output's `allowance`.

    `squashed` says that the scores are the logits behind the output, and not the output itself.
    """
    sizes = np.linalg.norm(np.nan_to_num(scores), axis=1)
    clearance = PER_LEAD * allowance + ARITHMETIC * sizes
    if not squashed:
        return clearance
    return _MARGIN * PER_LEAD * precision * (sizes + np.median(sizes)) + 2 * scores.shape[1] * clearance


def of_pool(latent: SetCollection, outputs: Floats, kind: str, precision: float) -> Floats:
    """For each output of a pool: adding n numbers errs by at most n steps of the sum of their magnitudes."""
    sizes = np.hypot.reduce(np.abs(outputs), axis=1)
    if kind in ("max", "min", "sort"):
        return precision * sizes
    totals = np.hypot.reduce(np.array([np.abs(one).sum(axis=0) for one in latent]), axis=1)
    return precision * latent.sizes * (totals / (1 if kind == "sum" else latent.sizes) + sizes)


def jitter_noise(
    run: Callable[[SetCollection], Floats],
    sets: SetCollection,
    outputs: Floats,
    columns: Sequence[int],
    precision: float,
) -> Floats:
    """How far each output moves when these features change only in their last digits.

    A moved set is rounded again, and so is everything computed from it. This measures both effects.
    """
    rng, columns, changes = np.random.default_rng(0), list(columns), []
    for _ in range(_JITTERS):
        jittered = [one.copy() for one in sets]
        for one in jittered:
            step = precision * np.abs(one[:, columns]).max(axis=1, keepdims=True)
            one[:, columns] += step * rng.normal(size=(len(one), len(columns)))
        with np.errstate(all="ignore"):
            changes.append(np.linalg.norm(run(sets.with_sets(jittered)) - outputs, axis=1))
    return np.nan_to_num(changes, posinf=0.0).max(axis=0) + precision * np.linalg.norm(outputs, axis=1)


def in_float64(net: SetNet, points: Floats, held: Mapping[str, Floats]) -> tuple[Floats, float]:
    """The network's output for one set, and an allowance that grows with it and the values on the way."""
    watched = [node for node in net.nodes if node.order < 2]
    *inner, output = evaluate_nodes([*watched, net.output], Run(NUMPY, points[None], held))
    largest = max(np.abs(value).max(initial=0, where=np.isfinite(value)) for value in inner)
    return output[0], float(_FLOAT64 * (np.linalg.norm(output) + largest))


def _reversed(sets: SetCollection) -> SetCollection:
    if sets.tokens is not None:
        return sets.with_tokens(sets.tokens_of(index)[::-1] for index in range(len(sets)))
    return sets.with_sets(one[::-1] for one in sets)
