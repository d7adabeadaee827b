"""Multipliers in closed form, as in ECLipsE. `shapes` checks them like any others."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from setaudit.arrays import Floats
from setaudit.proofs.chain.links import Linear, Link, Slopes
from setaudit.proofs.chain.shapes import Shape, load, open_links, row_squares, top_eigenvalue, walk

_LEAST_SPARE = 1e-7
_LEAST_RATIO = 1e-30
_NOTHING = 1e-200
"""The multiplier of a slope range whose input never changes."""


@dataclass(frozen=True, eq=False)
class ChainFit:
    """One vector of multipliers for each open slope range of a chain, and the shape that they prove."""

    multipliers: tuple[Floats, ...]
    shape: Shape


def closed_forms(links: Sequence[Link]) -> list[ChainFit]:
    """Two chains without search. Neither is always the better one."""
    if not open_links(links):
        return [_closed_form(links, _balanced)]
    return [_closed_form(links, _uniform), _closed_form(links, _balanced)]


def best_closed_form(links: Sequence[Link]) -> ChainFit:
    """The closed form with the least radius."""
    return min(closed_forms(links), key=lambda fit: fit.shape.radius)


def least_extents(fits: Sequence[ChainFit]) -> Floats:
    """For each channel, the least bound that any of the fits gives."""
    return np.minimum.reduce([fit.shape.extents for fit in fits])


def _uniform(shape: Shape, slopes: Slopes, influence: Floats) -> Floats:
    """Every channel alike, as in ECLipsE-Fast. A range centred on zero is a box, and is always balanced."""
    return slopes.radius**2 if slopes.centre.any() else _balanced(shape, slopes, influence)


def _balanced(shape: Shape, slopes: Slopes, influence: Floats) -> Floats:
    """The multipliers that add least to the trace of the next shape, among those of a given load trace."""
    return slopes.radius * shape.extents / np.maximum(influence, 1e-6 * influence.max() or 1.0)


def _closed_form(links: Sequence[Link], direction: Callable[[Shape, Slopes, Floats], Floats]) -> ChainFit:
    def choose(position: int, shape: Shape, slopes: Slopes) -> Floats:
        ratios = storable(direction(shape, slopes, _influence(links, position, slopes)))
        spare = float(np.abs(slopes.centre) @ slopes.radius / (slopes.radius @ slopes.radius))  # 1 for a ReLU
        return ratios * top_eigenvalue(load(shape, slopes, ratios)) * (1 + max(spare, _LEAST_SPARE))

    return recorded(links, choose)


def _influence(links: Sequence[Link], position: int, slopes: Slopes) -> Floats:
    """How strongly the next layer reads each channel of the slope range."""
    following = links[position + 1] if position + 1 < len(links) else None
    return (
        np.sqrt(row_squares(following.weight.T)) if isinstance(following, Linear) else np.ones(slopes.inputs)
    )


def storable(direction: Floats) -> Floats:
    """Positive ratios with a maximum of 1, rounded as a certificate stores them."""
    ratios = np.maximum(direction / (direction.max() or 1.0), _LEAST_RATIO)
    return (ratios / ratios.max()).astype(np.float32).astype(np.float64)


def recorded(links: Sequence[Link], choose: Callable[[int, Shape, Slopes], Floats]) -> ChainFit:
    """Walks `links` with the multipliers that `choose` gives, and keeps them."""
    chosen: list[Floats] = []

    def record(position: int, shape: Shape, slopes: Slopes) -> Floats:
        multipliers = choose(position, shape, slopes)
        chosen.append(multipliers if multipliers.min() > 0 else np.full(slopes.inputs, _NOTHING))
        return chosen[-1]

    shape = walk(links, record)
    return ChainFit(tuple(chosen), shape)
