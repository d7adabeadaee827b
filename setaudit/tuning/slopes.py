"""Raises a linear bound by turning the knobs of its relaxations. Every iterate is a proof.

The bound is attained at one point of the relaxed network. Replaying that point forwards gives the bound's
gradient in every knob, so no automatic differentiation is needed.
"""

import numpy as np

from setaudit.arrays import Bools, Floats
from setaudit.network.network import Node
from setaudit.proofs.certify.propagate import Knobs, Region, Trace

RATE, MOMENTUM = 0.4, 0.5
LAST_SHARE = 0.1
"""The rate falls to this share of itself by the last step."""
_NO_KNOB = np.zeros(0)
PATIENCE = 4
"""A row is given up when its gain over this many steps, kept up to the end, would not reach its goal."""


def full_bound(region: Region, node: Node, rows: Floats, goal: float, steps: int) -> Floats:
    """A lower bound on `rows @ value`, pulled back to the region itself and tuned until it exceeds `goal`."""
    found = {one: step.knob(len(rows)) for one, step in region.steps.items()}
    knobs = {one: knob for one, knob in found.items() if knob is not None}
    moments = {one: np.zeros((2, *knob.shape)) for one, knob in knobs.items()}
    history = [np.full(len(rows), -np.inf)]
    active = np.arange(len(rows))
    for turn in range(steps + 1):
        trace = region.pull(node, rows[active], knobs)
        least, attained = region.least_at_leaves(trace.leaves) if trace.leaves else (np.zeros(()), {})
        history.append(history[-1].copy())
        history[-1][active] = np.fmax(history[-1][active], trace.constant + least)
        keep = _worth_tuning(history, goal, steps - turn)[active]
        if not keep.any():
            break
        for one, gradient in _gradients(region, trace, knobs, attained).items():
            knobs[one] = _turned(knobs[one], gradient, moments[one], turn / steps)
        if not keep.all():
            active = active[keep]
            knobs = {one: knob[keep] for one, knob in knobs.items()}
            moments = {one: moment[:, keep] for one, moment in moments.items()}
    return history[-1]


def _worth_tuning(history: list[Floats], goal: float, remaining: int) -> Bools:
    best = history[-1]
    gain = best - history[max(0, len(history) - 1 - PATIENCE)]
    within_reach = np.isinf(goal) | (best + gain * remaining / PATIENCE > goal)
    return (best <= goal) & within_reach & (remaining > 0)


def _gradients(region: Region, trace: Trace, knobs: Knobs, attained: dict[Node, Floats]) -> Knobs:
    values, gradients = dict(attained), {}
    for node, coefficients in reversed(trace.passed.items()):
        inputs = (values[source] for source in node.inputs)
        values[node], gradient = region.steps[node].replay(coefficients, knobs.get(node, _NO_KNOB), *inputs)
        if gradient is not None:
            gradients[node] = np.nan_to_num(gradient, copy=False)
    return gradients


def _turned(knob: Floats, gradient: Floats, moments: Floats, progress: float) -> Floats:
    """One step of ascent, each entry scaled by the recent size of its own gradient."""
    moments[0] = MOMENTUM * moments[0] + gradient
    moments[1] = MOMENTUM * moments[1] + np.abs(gradient)
    return np.clip(knob + RATE * LAST_SHARE**progress * moments[0] / (moments[1] + 1e-300), 0, 1)
