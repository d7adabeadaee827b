"""Proposes the proofs of each rule's constant. The checker decides what they are worth."""

from collections.abc import Callable, Sequence

import numpy as np

from setaudit import progress
from setaudit.arrays import Floats, Ints
from setaudit.network import ops
from setaudit.proofs.chain.arrangement import TooManyCellsError
from setaudit.proofs.chain.attention import worst_derivative, worst_weight
from setaudit.proofs.chain.cells import Cells, free_widths
from setaudit.proofs.chain.check import Json, write_multipliers
from setaudit.proofs.chain.closed_form import ChainFit, best_closed_form, closed_forms, least_extents
from setaudit.proofs.chain.links import Link
from setaudit.proofs.chain.problem import Problem
from setaudit.proofs.chain.regions import (
    MAX_FEATURES,
    Case,
    Regions,
    Viewpoint,
    affordable_depth,
    bounds_of,
    largest,
)
from setaudit.proofs.chain.shapes import Shape, open_links
from setaudit.tuning import multipliers as tune

_MAX_STORED = 2**14
"""Each channel gets multipliers of its own while that makes no more numbers than this."""
_ALTERNATIONS = 2
_STEPS = 200
_SAMPLE = 40_000
_CANDIDATES = 2000
_GROUP = 48
_ROUNDS = 3
_LOCAL_CASES = 3
_CHEAP = 500_000
"""Cases for single groups of regions are made only where trying one costs less than this."""

Solver = Callable[[Sequence[Link]], ChainFit]


def closed_form(problem: Problem, rule: str) -> Json | None:
    """A proof with multipliers in closed form."""
    if rule == "channels":
        return _channels(problem, closed_forms(problem.element_chain), best_closed_form)
    return _chains(problem, rule, best_closed_form)


def tuned(problem: Problem, rule: str) -> Json | None:
    """A proof with tuned multipliers."""
    if rule == "channels":
        return _channels(problem, _tuned_channels(problem), _tuned_radius)
    return _chains(problem, rule, _tuned_radius)


def on_regions(problem: Problem, rule: str) -> Json | None:
    """None without a box, with too many features, or for a rule that gains nothing from regions."""
    if problem.box is None or not 0 < len(free_widths(problem.box)) <= MAX_FEATURES:
        return None
    if rule == "attention":
        return {"kind": "regions", "chain": write_multipliers(_for_attention(problem).multipliers)}
    if rule not in ("across", "channels") or (regions := _deepest_regions(problem)) is None:
        return None
    proof = {"kind": "regions", "depth": len(regions.stages)}
    if rule == "across":
        return proof | {"cases": cover(problem, regions)}
    fits = closed_forms(problem.element_chain)
    return _channels(problem, fits, _tuned_radius, regions.channel_constants) | proof


def _chains(problem: Problem, rule: str, solve: Solver) -> Json:
    links = problem.apart if rule == "apart" else problem.across
    proof = {"kind": "chain", "chain": write_multipliers(solve(links).multipliers)}
    if problem.model.kind == "attention":
        proof["score"] = write_multipliers(solve(problem.score_chain).multipliers)
    return proof


def _channels(problem: Problem, fits: Sequence[ChainFit], solve: Solver, known: Floats | None = None) -> Json:
    """Keeps the fits that give some channel its least constant, and solves the head for those constants."""
    extents = np.array([fit.shape.extents for fit in fits] + ([] if known is None else [known]))
    useful = [fits[at] for at in np.unique(extents.argmin(axis=0)) if at < len(fits)]
    head = solve(problem.head_from(extents.min(axis=0) * (1 + 1e-7)))
    element = [write_multipliers(fit.multipliers) for fit in useful]
    return {"kind": "chain", "element": element, "head": write_multipliers(head.multipliers)}


def _tuned_radius(links: Sequence[Link]) -> ChainFit:
    with progress.task("Tuning multipliers", _STEPS) as advance:
        return tune.for_radius(links, _STEPS, advance)


def _tuned_channels(problem: Problem) -> list[ChainFit]:
    """Chains of the element run, tuned for each channel alone or for the mix that the head feels most."""
    links, width = problem.element_chain, problem.model.pool.width
    fits = closed_forms(links)
    if not (stored := sum(links[position].inputs for position in open_links(links))):
        return fits
    alone = width * stored <= _MAX_STORED
    rounds = width if alone else _ALTERNATIONS
    with progress.task("Tuning channel constants", rounds) as advance:
        for number in range(rounds):
            weights = np.eye(1, width, number)[0] if alone else _sensitivities(problem, least_extents(fits))
            fits.append(tune.for_channels(links, weights, _STEPS // 4))
            advance(1)
            if not progress.time_left():
                break
    return fits


def _sensitivities(problem: Problem, constants: Floats) -> Floats:
    """In proportion to the derivative of the squared bound in each squared channel constant."""
    head = problem.head_from(constants)
    if open_links(head)[:1] != [1] or head[1].inputs != len(constants):
        return np.ones(len(constants))
    return 1 / tune.for_radius(head, _STEPS // 4).multipliers[0]


def _deepest_regions(problem: Problem) -> Regions | None:
    assert problem.box is not None
    for depth in range(affordable_depth(problem.model.element, problem.box), -1, -1):
        try:
            return problem.regions(depth)
        except TooManyCellsError:
            continue
    return None


def _for_attention(problem: Problem) -> ChainFit:
    """Tunes the head on the derivatives at the worst pairs among random elements."""
    assert problem.box is not None
    centres = np.random.default_rng(0).uniform(-1.2, 1.2, (1024, len(free_widths(problem.box)))).clip(-1, 1)
    points = Cells(np.zeros((len(centres), 0), np.uint8), centres, 0 * centres)
    links = problem.backward(problem.value_end)
    fit, derivatives = closed_forms(links)[0], []
    for _ in range(_ALTERNATIONS):
        derivatives.append(_worst_derivatives(problem, fit.shape, points))
        fit = tune.for_jacobians(links, np.concatenate(derivatives), steps=100, floor=0.05)
    return fit


def _worst_derivatives(problem: Problem, shape: Shape, points: Cells) -> Floats:
    attention = problem.attention(shape)
    patches, (value, score) = attention.patches(points), attention.enclosures(points)
    terms = attention.terms(patches, patches)
    table = worst_derivative(*terms)
    moved = np.argsort(-table.max(axis=1))[:48]
    other = table[moved].argmax(axis=1)
    weight = worst_weight(*terms)[moved, other, None, None]
    pull = score.jacobians[moved] * (value.values[moved] - value.values[other])[:, None]
    return weight * (value.jacobians[moved] + (1 - weight) * pull)


def cover(problem: Problem, regions: Regions) -> list[Json]:
    """A few sets of multipliers, so that each region's Jacobian is small under at least one of them.

    The first case serves every region, at the end of the exact layers, where it is cheapest to try.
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
            if cases[-1].cost < _CHEAP and fits[-1].multipliers and progress.time_left():
                worst = sample[largest(bounds_of(regions, sample, cases), 8 * _GROUP)]
                fits.append(_local(problem, regions, view, worst))
                cases.append(Case(view, fits[-1].shape))
            advance(1)
    return [
        {"whole": whole and number > 0, "chain": write_multipliers(fit.multipliers)}
        for number, fit in enumerate(fits)
    ]


def _shared(problem: Problem, regions: Regions, view: Viewpoint, sample: Ints) -> ChainFit:
    """Tunes on the worst of these regions, and again with those that are then the worst."""
    links = problem.backward(view.end)
    fit, group = closed_forms(links)[-1], np.zeros(0, np.int64)
    for _ in range(_ROUNDS if fit.multipliers else 0):
        group = np.union1d(group, sample[largest(regions.norms(sample, view, fit.shape), _GROUP)])
        fit = tune.for_jacobians(links, regions.enclose(group, view).jacobians, steps=30, floor=0.1)
    return fit


def _local(problem: Problem, regions: Regions, view: Viewpoint, worst: Ints) -> ChainFit:
    jacobians = regions.enclose(worst, view).jacobians
    group = largest(-np.linalg.norm(jacobians - jacobians[0], axis=(1, 2)), _GROUP)
    return tune.for_jacobians(problem.backward(view.end), jacobians[group], steps=100, floor=0.05)
