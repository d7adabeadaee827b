"""The lower side of an invariant model: pairs of sets, families of shapes, and a search for collisions."""

from dataclasses import dataclass, replace

import numpy as np

from setaudit import progress
from setaudit.arrays import Floats
from setaudit.commands.symmetry.families import RECIPES, fit_family
from setaudit.commands.symmetry.options import SymmetryOptions
from setaudit.commands.symmetry.ratios import Gauge, extremes, pairs_of_sets
from setaudit.commands.symmetry.result import Family, Separation, ShapePair
from setaudit.commands.symmetry.subject import (
    ShapeFunction,
    Subject,
    accepted_size,
    centred,
    gaps,
    radius,
    roundness,
)
from setaudit.data.collection import SetCollection
from setaudit.distances.rigid.align import align
from setaudit.distances.rigid.fit import fit_rotation

_BASES = 3
_LARGEST_BASE = 16
_SEARCH_WORK = 200
"""The default number of steps, times the number of points."""
_APART = (0.05, 0.15, 0.4)
"""For each start of the search, the distance between its two shapes as a share of their norm."""
_MAX_DIRECTIONS = 64
_DAMPINGS = 10.0 ** np.arange(-9, 2)
_CHECKED = 3
"""Candidates in a step whose true distance is worth computing."""
_PATIENCE = 3


def measure_separation(
    subject: Subject,
    sets: SetCollection,
    metric: str,
    options: SymmetryOptions,
    *,
    generated: bool,
    degenerate: bool,
) -> Separation:
    """`degenerate` says that some set is nearly degenerate, so that such shapes count too."""
    model, rng = subject.model, np.random.default_rng([options.seed, 5])
    dim, size = len(subject.columns), _base_size(subject, sets, options)
    covered = model.exact and model.covers(sets).all() and model.structure.only_size in (None, size)
    subject = replace(subject, float64=bool(covered))
    gauge = Gauge(ShapeFunction(subject, sets.take([0])), metric, options)
    shapes = [centred(one[:, list(subject.columns)]) for one in sets]
    between, total = pairs_of_sets(gauge, shapes, None if generated else sets.ids, rng)

    bases = _bases(shapes, size, options.omega, rng) if size > 2 else []
    families, along = _families(gauge, bases, degenerate, rng)
    steps = int(np.clip(_SEARCH_WORK // size, 4, 20)) if options.steps is None else options.steps
    searched = _collisions(gauge, bases, steps, 0.0 if degenerate else options.omega, rng)

    turned = min(dim, size - 1)
    return Separation(
        metric=metric,
        float64=subject.float64,
        template=int(sets.ids[0]),
        size=size,
        degrees_of_freedom=turned * (size - 1) - turned * (turned - 1) // 2,
        equal_size_pairs=total,
        between_sets=extremes(between),
        overall=extremes([*between, *along, *searched]),
        collision=min(searched, key=lambda pair: pair.greatest_ratio, default=None),
        families=tuple(families),
        pairs=(*between, *along, *searched),
    )


def _base_size(subject: Subject, sets: SetCollection, options: SymmetryOptions) -> int:
    """The sets' usual size, kept small enough to be cheap and large enough to fill the space."""
    usual = int(np.median(sets.sizes))
    wanted = options.size or max(min(usual, _LARGEST_BASE), len(subject.columns) + 2)
    size = accepted_size(subject.model, wanted)
    return size if subject.model.refusal(size) is None else int(sets.sizes.max())


def _bases(shapes: list[Floats], size: int, omega: float, rng: np.random.Generator) -> list[Floats]:
    """Subsets of the first sets that are large and round enough, then Gaussian clouds of their radius."""
    bases = []
    for shape in (shape for shape in shapes if len(shape) >= size):
        subset = centred(shape[rng.permutation(len(shape))[:size]])
        if radius(subset) > 0 and roundness(subset) >= 4 * omega:
            bases.append(subset)
        if len(bases) == _BASES:
            return bases
    scale = float(np.median([radius(shape) for shape in shapes])) or 1.0
    clouds = rng.normal(size=(_BASES - len(bases), size, shapes[0].shape[1]))
    return bases + [centred(cloud) * scale / radius(cloud) for cloud in clouds]


def _families(
    gauge: Gauge, bases: list[Floats], degenerate: bool, rng: np.random.Generator
) -> tuple[list[Family], list[ShapePair]]:
    recipes = [one for one in RECIPES if bases and one.least_dim <= bases[0].shape[1]]
    families, counted_pairs = [], []
    with progress.task("Families of shapes", len(recipes)) as advance:
        for recipe in recipes:
            family, pairs = fit_family(gauge, recipe, bases, rng)
            counted = degenerate or not recipe.outside_omega
            families.append(replace(family, counted=counted))
            counted_pairs += pairs if counted else []
            advance(1)
    return families, counted_pairs


def _collisions(
    gauge: Gauge, bases: list[Floats], steps: int, least_roundness: float, rng: np.random.Generator
) -> list[ShapePair]:
    if not (steps and bases):
        return []
    found = []
    with progress.task("Searching for collisions", len(bases)) as advance:
        for base, apart in zip(bases, _APART, strict=True):
            found.append(search_collision(gauge, base, apart, steps, least_roundness, rng))
            advance(1)
    return [pair for pair in found if pair is not None]


@dataclass(frozen=True)
class _Search:
    """States are arrays `[2, n, d]` that hold `middle` and `half`."""

    gauge: Gauge
    norms: Floats
    least_roundness: float

    def settle(self, state: Floats) -> Floats:
        """The nearby state that meets the constraints."""
        first, second = centred(state[0] - state[1]), centred(state[0] + state[1])
        second = second @ fit_rotation(first, second, proper=True).T
        parts = np.stack([first + second, second - first])
        lengths = np.maximum(np.linalg.norm(parts, axis=(1, 2)), 1e-300)
        return parts * (self.norms / lengths)[:, None, None]

    def differences(self, states: list[Floats]) -> Floats:
        outputs = self.gauge.function([shape for state in states for shape in _shapes(state)])
        with np.errstate(all="ignore"):
            return outputs[1::2] - outputs[::2]

    def ratio(self, state: Floats, change: float) -> float:
        first, second = _shapes(state)
        if min(roundness(first), roundness(second)) < self.least_roundness:
            return np.inf
        distance = align(first, second, self.gauge.metric).value
        return change / distance if distance > self.norms[1] / 4 else np.inf

    def proposals(self, state: Floats, rng: np.random.Generator) -> list[Floats]:
        """One step for each damping, within a random subspace if the sets are large."""
        basis = np.linalg.qr(rng.normal(size=(state.size, min(state.size, _MAX_DIRECTIONS))))[0].T
        directions = basis.reshape(-1, *state.shape) * self.norms[:, None, None]
        step = self.gauge.function.subject.precision**0.4
        found = self.differences([state, *(self.settle(state + step * one) for one in directions)])
        if not np.isfinite(found).all() or (found == found[0]).all():
            return []
        left, singular, right = np.linalg.svd((found[1:] - found[0]) / step, full_matrices=False)
        gains = singular / (singular**2 + _DAMPINGS[:, None] * singular[0] ** 2)
        moves = -(gains * (right @ found[0])) @ left.T
        return [self.settle(state + np.tensordot(one, directions, 1)) for one in moves]

    def improve(self, state: Floats, ratio: float, rng: np.random.Generator) -> tuple[Floats, float]:
        candidates = self.proposals(state, rng)
        if candidates:
            changes = gaps(self.differences(candidates), np.zeros(1))
            hopeful = [k for k in np.argsort(changes) if changes[k] < ratio * 2 * self.norms[1]]
            for k in hopeful[:: max(1, len(hopeful) // _CHECKED)]:
                if (lowered := self.ratio(candidates[k], changes[k])) < ratio:
                    return candidates[k], lowered
        return state, ratio


def search_collision(
    gauge: Gauge, base: Floats, apart: float, steps: int, least_roundness: float, rng: np.random.Generator
) -> ShapePair | None:
    """The best pair found from the centred `base`, with shapes `apart` times its norm from each other."""
    norms = np.linalg.norm(base) * np.array([1, apart / 2])
    half = rng.normal(size=base.shape)
    search = _Search(gauge, norms, least_roundness)
    state = search.settle(np.stack([base, half * norms[1] / np.linalg.norm(half)]))
    ratio, stalled = np.inf, 0
    for _ in range(steps):
        state, lowered = search.improve(state, ratio, rng)
        stalled = 0 if lowered < 0.98 * ratio else stalled + 1
        ratio = lowered
        if stalled == _PATIENCE:
            break
    return gauge.pairs("search", gauge.observe(_shapes(state)), np.array([0]), np.array([1]))[0]


def _shapes(state: Floats) -> list[Floats]:
    return [state[0] - state[1], state[0] + state[1]]
