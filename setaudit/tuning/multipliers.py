"""Multipliers of LipSDP quality, by power iteration on the dual of that semidefinite program.

In the dual each channel holds a vector in place of a number, and a slope range turns its input y into
`c y + w |y| n` for any unit vector n. The output is largest when n points along the channel's gradient g,
so forward and backward sweeps alternate, and at their fixed point the best multiplier is `w |g| / |y|`.
A sweep costs two thin matrix products for each layer. Nothing here is trusted.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from setaudit.arrays import Floats
from setaudit.progress import Advance, time_left
from setaudit.proofs.chain.closed_form import ChainFit, closed_forms, recorded, storable
from setaudit.proofs.chain.links import Ball, Linear, Link, Slopes, transposed
from setaudit.proofs.chain.shapes import Shape, load, open_links, row_squares, top_eigenvalue

_RANK = 32
_SPARES = (1e-5, 1e-2)
"""Multipliers that have converged need almost no room, and the rest need some."""

Source = Callable[[Floats], Floats]
"""Given the gradient `[width, columns]` at the far end of a chain, the vectors to send back from there."""


@dataclass(frozen=True)
class _Goal:
    source: Source
    columns: int
    cost: Callable[[Shape], float]
    floor: float = 1e-4


def for_radius(links: Sequence[Link], steps: int, advance: Advance | None = None) -> ChainFit:
    """Minimises the largest norm after `links`."""
    return _best(links, _Goal(_unit, _RANK, lambda shape: shape.radius), steps, advance)


def for_channels(links: Sequence[Link], weights: Floats, steps: int) -> ChainFit:
    """Minimises the sum over channels of weight times squared extent after `links`."""
    roots, last = np.sqrt(weights)[:, None], links[-1]
    used = np.flatnonzero(weights)
    if isinstance(last, Linear) and len(used) > last.inputs:
        basis = np.linalg.qr(roots * last.weight)[0]  # the same sum, in fewer columns
    else:
        basis = np.equal.outer(np.arange(len(weights)), used)
    vectors = np.pad(roots * basis, ((0, 0), (0, _RANK // 4)))

    def cost(shape: Shape) -> float:
        return float(weights @ shape.extents**2)

    return _best(links, _Goal(lambda gradient: vectors, vectors.shape[1], cost), steps)


def for_jacobians(links: Sequence[Link], jacobians: Floats, steps: int, floor: float) -> ChainFit:
    """Minimises the largest of `shape.norms(jacobians)` after `links`.

    Every channel is taken to carry at least `floor` of the typical one, so that the result also suits
    similar Jacobians.
    """
    count = len(jacobians)

    def source(gradient: Floats) -> Floats:
        directions = _unit(np.einsum("cdw,wc->cd", jacobians, gradient[:, :count]))
        vectors = np.zeros_like(gradient)
        vectors[:, :count] = np.einsum("cdw,cd->wc", jacobians, directions)
        return vectors

    def cost(shape: Shape) -> float:
        return float(shape.norms(jacobians).max())

    return _best(links, _Goal(source, count + _RANK // 2, cost, floor), steps)


def _best(links: Sequence[Link], goal: _Goal, steps: int, advance: Advance | None = None) -> ChainFit:
    fits = closed_forms(links)
    if open_links(links):
        with np.errstate(all="ignore"):
            suggested = _sweeps(transposed(links), goal, steps, advance)[::-1]
        if all(np.isfinite(multipliers).all() for multipliers in suggested):
            fits += [made_feasible(links, suggested, spare) for spare in _SPARES]
    return min(fits, key=lambda fit: goal.cost(fit.shape))


def _sweeps(links: Sequence[Link], goal: _Goal, steps: int, advance: Advance | None) -> list[Floats]:
    """The multipliers of the open slope ranges of `links` after `steps` sweeps each way."""
    random, floor = np.random.default_rng(0), goal.floor
    widths = [links[0].inputs, *(link.outputs for link in links)]
    gradients = [random.normal(size=(width, goal.columns)) for width in widths]
    values = list(gradients)
    backward = transposed(links)[::-1]
    for _ in range(steps):
        values[0] = goal.source(gradients[0])
        for at, link in enumerate(links):
            values[at + 1] = _steered(link, values[at], gradients[at + 1], floor)
        gradients[-1] = values[-1]
        for at in reversed(range(len(links))):
            gradients[at] = _steered(backward[at], gradients[at + 1], values[at], floor)
        if advance:
            advance(1)
        if not time_left():
            break
    opened = [(at, link) for at, link in enumerate(links) if isinstance(link, Slopes) and not link.is_fixed]
    return [
        slopes.radius * _sizes(gradients[at + 1], floor) / _sizes(values[at], floor) for at, slopes in opened
    ]


def _steered(link: Link, vectors: Floats, towards: Floats, floor: float) -> Floats:
    """The image of `vectors` under `link` that lies furthest in the direction `towards`."""
    if isinstance(link, Linear):
        return link.weight @ vectors
    if isinstance(link, Ball):
        return link.constant * np.linalg.norm(vectors) * _unit(towards)
    stretch = link.radius * _sizes(vectors, floor) / _sizes(towards, floor)
    return link.centre[:, None] * vectors + stretch[:, None] * towards


def _sizes(vectors: Floats, floor: float) -> Floats:
    squares = row_squares(vectors)
    return np.sqrt(squares + (floor**2 * squares.mean() or 1.0))


def _unit(vectors: Floats) -> Floats:
    return vectors / (np.linalg.norm(vectors) or 1.0)


def made_feasible(links: Sequence[Link], suggested: Sequence[Floats], spare: float) -> ChainFit:
    """Raises each suggested vector where it is too small, and then by the fraction `spare`."""
    by_position = dict(zip(open_links(links), suggested, strict=True))

    def choose(position: int, shape: Shape, slopes: Slopes) -> Floats:
        ratios = storable(by_position[position])
        least = top_eigenvalue(load(shape, slopes, ratios))
        return ratios * max(least, by_position[position].max()) * (1 + spare)

    return recorded(links, choose)
