"""Feasible multipliers: in closed form, or by scaling a suggestion until it satisfies the inequality."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from setaudit.arrays import Floats
from setaudit.proofs.chain.links import Gate, Linear, Link
from setaudit.proofs.chain.shapes import Shape, load, open_gates, row_squares, top_eigenvalue, walk

_LEAST_SPARE = 1e-7
_LEAST_RATIO = 1e-30
_NOTHING = 1e-200
"""The multiplier of a gate whose input never changes."""


@dataclass(frozen=True, eq=False)
class Fit:
    """One vector of multipliers for each open gate of a chain, and the shape that they prove."""

    multipliers: tuple[Floats, ...]
    shape: Shape


def closed_forms(links: Sequence[Link]) -> list[Fit]:
    """Two chains without search. Neither is always the better one."""
    if not open_gates(links):
        return [_closed_form(links, _balanced)]
    return [_closed_form(links, _uniform), _closed_form(links, _balanced)]


def best_closed_form(links: Sequence[Link]) -> Fit:
    return min(closed_forms(links), key=lambda fit: fit.shape.radius)


def least_extents(fits: Sequence[Fit]) -> Floats:
    return np.minimum.reduce([fit.shape.extents for fit in fits])


def _uniform(shape: Shape, gate: Gate, influence: Floats) -> Floats:
    """Every channel alike, as in ECLipsE-Fast. A gate centred on zero is a box, and is always balanced."""
    return gate.radius**2 if gate.centre.any() else _balanced(shape, gate, influence)


def _balanced(shape: Shape, gate: Gate, influence: Floats) -> Floats:
    """The multipliers that add least to the trace of the next shape, among those of a given load trace."""
    return gate.radius * shape.extents / np.maximum(influence, 1e-6 * influence.max() or 1.0)


def _closed_form(links: Sequence[Link], direction: Callable[[Shape, Gate, Floats], Floats]) -> Fit:
    def choose(position: int, shape: Shape, gate: Gate) -> Floats:
        ratios = _storable(direction(shape, gate, _influence(links, position, gate)))
        spare = float(np.abs(gate.centre) @ gate.radius / (gate.radius @ gate.radius))  # 1 for a ReLU
        return ratios * top_eigenvalue(load(shape, gate, ratios)) * (1 + max(spare, _LEAST_SPARE))

    return _recorded(links, choose)


def _influence(links: Sequence[Link], position: int, gate: Gate) -> Floats:
    """How strongly the next layer reads each channel of the gate."""
    following = links[position + 1] if position + 1 < len(links) else None
    return np.sqrt(row_squares(following.weight.T)) if isinstance(following, Linear) else np.ones(gate.inputs)


def made_feasible(links: Sequence[Link], suggested: Sequence[Floats], spare: float) -> Fit:
    """Raises each suggested vector where it is too small, and then by the fraction `spare`."""
    by_position = dict(zip(open_gates(links), suggested, strict=True))

    def choose(position: int, shape: Shape, gate: Gate) -> Floats:
        ratios = _storable(by_position[position])
        least = top_eigenvalue(load(shape, gate, ratios))
        return ratios * max(least, by_position[position].max()) * (1 + spare)

    return _recorded(links, choose)


def _storable(direction: Floats) -> Floats:
    """Positive ratios with a maximum of 1, rounded as a certificate stores them."""
    ratios = np.maximum(direction / (direction.max() or 1.0), _LEAST_RATIO)
    return (ratios / ratios.max()).astype(np.float32).astype(np.float64)


def _recorded(links: Sequence[Link], choose: Callable[[int, Shape, Gate], Floats]) -> Fit:
    chosen: list[Floats] = []

    def record(position: int, shape: Shape, gate: Gate) -> Floats:
        multipliers = choose(position, shape, gate)
        chosen.append(multipliers if multipliers.min() > 0 else np.full(gate.inputs, _NOTHING))
        return chosen[-1]

    shape = walk(links, record)
    return Fit(tuple(chosen), shape)
