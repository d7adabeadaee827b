"""The Hölder exponent: how fast the output distance shrinks as shapes approach a degenerate one.

Each family is `base + eps * direction`. The fit takes the smallest eps whose effect on the output is still
well above rounding noise, since below that every model looks flat.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from setaudit.arrays import Floats
from setaudit.commands.symmetry.ratios import Gauge
from setaudit.commands.symmetry.result import Family, ShapePair
from setaudit.commands.symmetry.subject import centred, gaps, radius
from setaudit.threats.motions import random_rotation

_STEPS = 0.5 ** np.arange(1, 19)
_ABOVE_NOISE = 10
_MOST_POINTS = 7
_FEWEST_POINTS = 3

Path = tuple[Floats, Floats]


def _anywhere(shape: Floats, rng: np.random.Generator) -> Path:
    return shape, rng.normal(size=shape.shape)


def _scaled(shape: Floats, rng: np.random.Generator) -> Path:
    return shape, shape


def _split(shape: Floats, rng: np.random.Generator) -> Path:
    base, direction = shape.copy(), np.zeros_like(shape)
    base[1] = base[0]
    direction[:2] = np.outer([1, -1], rng.normal(size=shape.shape[1]))
    return base, direction


def _theorem_2_4(shape: Floats, rng: np.random.Generator) -> Path:
    base, direction = _flattened(shape, 1), np.zeros_like(shape)
    base[0], base[1:] = 0, centred(base[1:])
    direction[:2, -1] = [1, -1]
    return base, direction


def _lifted(axes: int) -> Callable[[Floats, np.random.Generator], Path]:
    def path(shape: Floats, rng: np.random.Generator) -> Path:
        direction = np.zeros_like(shape)
        direction[:, -axes:] = rng.normal(size=(len(shape), axes))
        return _flattened(shape, axes), direction

    return path


def _flattened(shape: Floats, axes: int) -> Floats:
    """`shape` on its principal axes, without the last `axes` of them."""
    flat = shape @ np.linalg.eigh(shape.T @ shape)[1][:, ::-1]
    flat[:, -axes:] = 0
    return flat


@dataclass(frozen=True)
class Recipe:
    name: str
    description: str
    path: Callable[[Floats, np.random.Generator], Path]
    least_dim: int = 1
    outside_omega: bool = False


RECIPES = (
    Recipe("generic", "every point of an ordinary set moves", _anywhere),
    Recipe("scaled", "the set grows", _scaled),
    Recipe("split", "two coincident points part", _split),
    Recipe("theorem 2.4", "two points leave a flat set", _theorem_2_4, least_dim=2),
    Recipe("flat", "every point leaves a flat set", _lifted(1), least_dim=2),
    Recipe(
        "needle", "every point leaves a nearly collinear set", _lifted(2), least_dim=3, outside_omega=True
    ),
)


def fit_family(
    gauge: Gauge, recipe: Recipe, bases: Sequence[Floats], rng: np.random.Generator
) -> tuple[Family, list[ShapePair]]:
    """The median exponent over the centred `bases`, and the pairs that were measured."""
    runs = [_walk(gauge, recipe, base, rng) for base in bases]
    pairs = [pair for run in runs for pair in run]
    fitted = sorted((run for run in runs if len(run) >= _FEWEST_POINTS), key=_slope)
    if not fitted:
        reason = "the output changes too little above rounding to fit"
        if not pairs:
            reason = "the output is not finite, or the shape does not change"
        elif all(pair.collides for pair in pairs):
            reason = "the output does not change"
        return Family(name=recipe.name, description=recipe.description, exponent=None, reason=reason), pairs
    middle = fitted[len(fitted) // 2]
    family = Family(
        name=recipe.name,
        description=recipe.description,
        exponent=_slope(middle),
        distances=tuple(pair.distance for pair in middle),
        output_distances=tuple(pair.output_distance for pair in middle),
    )
    return family, pairs


def _walk(gauge: Gauge, recipe: Recipe, shape: Floats, rng: np.random.Generator) -> list[ShapePair]:
    """The last pairs before the noise floor, or the widest pair if even that one is below it."""
    base, direction = recipe.path(shape, rng)
    direction = direction * radius(shape) / np.linalg.norm(direction, axis=1).max()
    # Axis-aligned sets would hold exact zeros, which round more kindly than real data.
    turn = random_rotation(shape.shape[1], rng) if shape.shape[1] > 1 else np.eye(1)
    seen = gauge.observe([(base + eps * direction) @ turn for eps in (0, *_STEPS)])

    changes = gaps(seen.outputs[1:], seen.outputs[0])
    clear = np.isfinite(changes) & (changes > _ABOVE_NOISE * (seen.noise[1:] + seen.noise[0]))
    count = len(clear) if clear.all() else max(1, int(clear.argmin()))
    members = np.arange(1, count + 1)[-np.clip(count // 2, _FEWEST_POINTS, _MOST_POINTS) :]
    return [pair for pair in gauge.pairs(recipe.name, seen, 0 * members, members) if pair is not None]


def _slope(run: Sequence[ShapePair]) -> float:
    """The Theil-Sen slope on logarithmic axes, which one stray point does not sway."""
    x, y = np.log([(pair.distance, pair.output_distance) for pair in run]).T
    i, j = np.nonzero(x[:, None] > x)
    return float(np.median((y[i] - y[j]) / (x[i] - x[j])))
