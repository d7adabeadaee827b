"""Tunes a few sets of multipliers, so that each region's Jacobian is small under at least one of them."""

import numpy as np

from setaudit import progress
from setaudit.arrays import Ints
from setaudit.network import ops
from setaudit.proofs.chain.certificate import Json, write_multipliers
from setaudit.proofs.chain.levels import Case, bounds_of, largest
from setaudit.proofs.chain.problem import Problem
from setaudit.proofs.chain.regions import Regions, View
from setaudit.tuning.chain import tune
from setaudit.tuning.chain.multipliers import Fit, closed_forms

_SAMPLE = 40_000
_CANDIDATES = 2000
_GROUP = 48
_ROUNDS = 3
_LOCAL_CASES = 3
_CHEAP = 500_000
"""Cases for single groups of regions are made only where trying one costs less than this."""


def cover(problem: Problem, regions: Regions) -> list[Json]:
    """The first case serves every region, at the end of the exact layers, where it is cheapest to try.

    The next follows the rest of the element run, in which many neurons are off on a small region. The last
    few are each tuned on the worst region left and those like it.
    """
    sample = np.arange(0, len(regions.cells), len(regions.cells) // _SAMPLE + 1)
    kinds = {type(layer) for layer in regions.rest}
    whole = ops.Activation in kinds and ops.Grouped not in kinds
    view = problem.view(regions, whole)
    with progress.task("Tuning on regions", 2 + _LOCAL_CASES) as advance:
        fits = [_shared(problem, regions, regions.exact, sample)]
        cases = [Case(regions.exact, fits[0].shape)]
        advance(1)
        sample = sample[largest(regions.norms(sample, regions.exact, fits[0].shape), _CANDIDATES)]
        if whole:
            fits.append(_shared(problem, regions, view, sample))
            cases.append(Case(view, fits[-1].shape))
        advance(1)
        for _ in range(_LOCAL_CASES):
            if cases[-1].cost < _CHEAP and fits[-1].multipliers:
                worst = sample[largest(bounds_of(regions, sample, cases), 8 * _GROUP)]
                fits.append(_local(problem, regions, view, worst))
                cases.append(Case(view, fits[-1].shape))
            advance(1)
    return [
        {"whole": whole and number > 0, "chain": write_multipliers(fit.multipliers)}
        for number, fit in enumerate(fits)
    ]


def _shared(problem: Problem, regions: Regions, view: View, sample: Ints) -> Fit:
    """Tunes on the worst of these regions, and again with those that are then the worst."""
    links = problem.backward(view.end)
    fit, group = closed_forms(links)[-1], np.zeros(0, np.int64)
    for _ in range(_ROUNDS if fit.multipliers else 0):
        group = np.union1d(group, sample[largest(regions.norms(sample, view, fit.shape), _GROUP)])
        fit = tune.for_jacobians(links, regions.enclose(group, view).jacobians, steps=30, floor=0.1)
    return fit


def _local(problem: Problem, regions: Regions, view: View, worst: Ints) -> Fit:
    jacobians = regions.enclose(worst, view).jacobians
    group = largest(-np.linalg.norm(jacobians - jacobians[0], axis=(1, 2)), _GROUP)
    return tune.for_jacobians(problem.backward(view.end), jacobians[group], steps=100, floor=0.05)
