"""Ellipsoids that hold a difference of values, and the one inequality that moves them through a slope range.

A vector v has shape S when `v v^T <= r^2 S`, where r is the distance between the inputs. Every proof in this
package rests on this file, which does no search.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from setaudit.arrays import Floats
from setaudit.proofs.chain.links import Ball, Linear, Link, Slopes

PRODUCT_ERROR = 2.0**-40
"""Allowed error of a matrix product, relative to the product of absolute values: 8,192 roundings."""
MARGIN = 1e-9
"""Every matrix inequality must hold with this much to spare, and every shape grows by it at each layer."""


class InfeasibleError(ValueError):
    """Multipliers do not satisfy the slope range inequality, or the numbers overflow."""


@dataclass(frozen=True, eq=False)
class Shape:
    """The matrix `factor @ factor.T + diag(diagonal)`."""

    factor: Floats
    diagonal: Floats

    @staticmethod
    def ball(width: int, radius: float = 1.0) -> "Shape":
        return Shape(np.zeros((width, 0)), np.full(width, radius * radius))

    def matrix(self) -> Floats:
        return self.factor @ self.factor.T + np.diag(self.diagonal)

    @cached_property
    def absolute(self) -> Floats:
        return np.abs(self.matrix())

    @cached_property
    def extents(self) -> Floats:
        """A bound on each channel."""
        return np.sqrt(row_squares(self.factor) + self.diagonal) * (1 + MARGIN)

    @cached_property
    def radius(self) -> float:
        """A bound on the norm. It is sharp after a linear map, which leaves only rounding on the diagonal."""
        square = top_eigenvalue(self.factor.T @ self.factor) + self.diagonal.max(initial=0.0)
        return float(np.sqrt(square)) * (1 + MARGIN)

    def norms(self, jacobians: Floats) -> Floats:
        """The largest `sqrt(y^T S y)` over `y = v @ J` and unit v, for each J of `[count, inputs, width]`."""
        count, inputs, width = jacobians.shape
        images = (jacobians.reshape(-1, width) @ self.factor).reshape(count, inputs, self.factor.shape[1])
        grams = images @ images.swapaxes(1, 2) + (jacobians * self.diagonal) @ jacobians.swapaxes(1, 2)
        return np.sqrt(np.abs(np.linalg.eigvalsh(_finite(grams))[:, -1])) * (1 + MARGIN)


def row_squares(matrix: Floats) -> Floats:
    """The squared norm of each row."""
    return np.einsum("ij,ij->i", matrix, matrix)


def top_eigenvalue(matrix: Floats) -> float:
    """The largest eigenvalue of a symmetric matrix, and at least 0."""
    return float(np.linalg.eigvalsh(_finite(matrix)).max(initial=0.0))


def _finite(values: Floats) -> Floats:
    if not np.isfinite(values).all():
        raise InfeasibleError("the numbers overflow")
    return values


def _cholesky(matrix: Floats) -> Floats:
    try:
        return np.asarray(np.linalg.cholesky(_finite(matrix)), np.float64)
    except np.linalg.LinAlgError:
        raise InfeasibleError("the multipliers of a layer are too small") from None


def _solve_lower(lower: Floats, right: Floats) -> Floats:
    """Forward substitution by blocks, since numpy has no triangular solver."""
    half = len(lower) // 2
    if half <= 16:
        return np.linalg.inv(lower) @ right
    top = _solve_lower(lower[:half, :half], right[:half])
    return np.concatenate([top, _solve_lower(lower[half:, half:], right[half:] - lower[half:, :half] @ top)])


def through_linear(shape: Shape, link: Linear) -> Shape:
    """`W S W^T`, plus an ellipsoid around the box of rounding errors."""
    factor = np.concatenate([link.weight @ shape.factor, link.weight * np.sqrt(shape.diagonal)], axis=1)
    rows, columns = factor.shape
    if columns > rows:
        factor = _square_factor(factor)
    error = PRODUCT_ERROR * (link.magnitude @ shape.extents)
    return Shape(factor * (1 + MARGIN), rows / MARGIN * error**2)


def _square_factor(factor: Floats) -> Floats:
    """A factor with no more columns than rows, of a matrix at least as large."""
    gram = factor @ factor.T
    diagonal = gram.reshape(-1)[:: len(gram) + 1]
    dead = diagonal == 0
    diagonal *= 1 + factor.size * 2.0**-50  # covers the rounding of this product and of the factorisation
    diagonal += dead
    square = _cholesky(gram)
    square[dead] = 0
    return square


def load(shape: Shape, slopes: Slopes, multipliers: Floats) -> Floats:
    """`F^T diag(w^2 / m) F`. The multipliers m are feasible when this is below the identity."""
    scaled = shape.factor * (slopes.radius / np.sqrt(multipliers))[:, None]
    return scaled.T @ scaled


def through_slopes(shape: Shape, slopes: Slopes, multipliers: Floats) -> Shape:
    """`D F F^T D <= diag(m) + C F (I - load)^-1 F^T C` for every diagonal D within `w` of the centre C."""
    if multipliers.shape != slopes.low.shape or not multipliers.min() > 0:
        raise InfeasibleError("the multipliers do not fit the layer")
    slack = -load(shape, slopes, multipliers)
    slack.reshape(-1)[:: len(slack) + 1] += 1 - MARGIN
    factor = _solve_lower(_cholesky(slack), shape.factor.T * slopes.centre).T
    return Shape(factor, multipliers * (slopes.radius > 0) + slopes.magnitude**2 * shape.diagonal)


def walk(links: Sequence[Link], choose: Callable[[int, Shape, Slopes], Floats]) -> Shape:
    """The shape after `links` of a unit ball. `choose` gives the multipliers at a position."""
    shape = Shape.ball(links[0].inputs)
    with np.errstate(all="ignore"):
        for position, link in enumerate(links):
            if isinstance(link, Linear):
                shape = through_linear(shape, link)
            elif isinstance(link, Ball):
                shape = Shape.ball(link.outputs, link.constant * shape.radius)
            elif link.is_fixed:
                shape = Shape(shape.factor * link.low[:, None], shape.diagonal * link.low**2)
            else:
                shape = through_slopes(shape, link, choose(position, shape, link))
        _finite(shape.extents)
    return shape


def open_links(links: Sequence[Link]) -> list[int]:
    """The positions of the slope ranges that take multipliers."""
    return [position for position, link in enumerate(links) if isinstance(link, Slopes) and not link.is_fixed]


def shape_after(links: Sequence[Link], multipliers: Sequence[Floats]) -> Shape:
    """The shape that these multipliers, one vector for each open slope range, prove."""
    positions = open_links(links)
    if len(positions) != len(multipliers):
        raise InfeasibleError(f"{len(positions)} layers take multipliers, and {len(multipliers)} have them")
    return walk(links, lambda position, shape, slopes: multipliers[positions.index(position)])
