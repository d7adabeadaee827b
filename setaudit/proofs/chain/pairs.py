"""Lipschitz constants of the differences between pairs of outputs, such as the margins of classes."""

from functools import lru_cache

import numpy as np

from setaudit.arrays import Floats
from setaudit.network.network import SetNet
from setaudit.proofs.chain.check import ALLOWANCE
from setaudit.proofs.chain.extract import extract
from setaudit.proofs.chain.links import Linear, chain_of
from setaudit.proofs.chain.problem import Problem, pose
from setaudit.proofs.chain.regimes import Claim, reductions
from setaudit.proofs.chain.shapes import PRODUCT_ERROR, InfeasibleError, Shape
from setaudit.threats.domain import Box
from setaudit.tuning.chain import tune
from setaudit.tuning.chain.multipliers import closed_forms, least_extents

_STEPS = 40


def pair_constants(
    net: SetNet, metric: str, sizes: str, size: int | None, box: Box | None = None
) -> Floats | None:
    """`L[i, j]` bounds the change of output i minus output j for each unit of distance.

    None if the network has another shape, or no chain bounds this metric for these sizes.
    """
    if (model := extract(net)) is None:
        return None
    found = []
    for reduction in reductions(model, Claim(metric, sizes, size, box)):
        constants = _constants(pose(model, reduction.box, reduction.size), reduction.rule)
        if constants is not None:
            found.append(reduction.factor * constants * (1 + ALLOWANCE))
    return np.minimum.reduce(found) if found else None


@lru_cache(maxsize=8)
def _constants(problem: Problem, rule: str) -> Floats | None:
    if rule not in ("across", "channels") or not problem.is_bounded:
        return None
    width = problem.model.net.output.width
    centring = Linear.of(np.eye(width) - 1 / width)  # keeps every difference, and drops what all share
    try:
        if rule == "across":
            links = chain_of([*problem.after(0), centring], problem.model.net.input.width)
        else:
            constants = least_extents(closed_forms(problem.element_chain))
            links = chain_of([*problem.boxed(constants), centring], 1)
        return _differences(tune.for_channels(links, np.ones(width), _STEPS).shape)
    except InfeasibleError:
        return None


def _differences(shape: Shape) -> Floats:
    """`sqrt((e_i - e_j)^T S (e_i - e_j))`."""
    matrix = shape.matrix()
    sums = np.add.outer(np.diag(matrix), np.diag(matrix))
    squares = np.abs(sums - 2 * matrix) + PRODUCT_ERROR * sums
    np.fill_diagonal(squares, 0)
    return np.sqrt(squares)
