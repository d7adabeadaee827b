"""Measures a proposed pair. Searches only propose; every reported figure comes from here."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from setaudit.arrays import Floats
from setaudit.data.collection import SetCollection
from setaudit.distances.metric import Metric
from setaudit.distances.single import set_distance
from setaudit.model.rounding import in_float64
from setaudit.search.witness.arena import Arena, Displacement, Pair

_NEARLY = 0.9995
"""A longer step is easier to replay, so it wins when its ratio is this close to the best."""


@dataclass(frozen=True)
class Movement:
    """How far apart two outputs are, and how much of that rounding could explain."""

    change: float
    rounding: float

    @property
    def certain(self) -> float:
        """NaN counts as no movement."""
        return self.change - self.rounding if self.rounding < self.change < math.inf else 0.0


@dataclass(frozen=True, eq=False)
class Witness:
    """A pair whose ratio no Lipschitz constant can be below."""

    metric: str
    pair: Pair
    distance: float
    movement: Movement
    exact: bool
    """Measured on the set network in float64, and not on the native runtime."""
    set_id: int | None = None
    """The first set is this one of the data, which was the steepest of `sets_tried`."""
    sets_tried: int | None = None

    @property
    def ratio(self) -> float:
        return self.movement.certain / self.distance


def native_movement(arena: Arena, pair: Pair) -> Movement:
    """On the model's own runtime, one set at a time."""
    sets = arena.collection([pair.x, pair.y], pair.context)
    outputs = np.concatenate([arena.model.run(sets.take([index])) for index in range(2)])
    return _movement(outputs, arena.model.rounding(sets, outputs))


def exact_movement(arena: Arena, pair: Pair, metric: str | None = None) -> Movement:
    """On the set network, in float64. Outputs for each element are two sets, which `metric` compares."""
    held = {name: values[None] for name, values in pair.context.items()}
    runs = (in_float64(arena.model.structure.net, elements, held) for elements in (pair.x, pair.y))
    outputs, allowances = zip(*runs, strict=True)
    if metric is None or arena.model.per == "set":
        return _movement(np.array(outputs), np.array(allowances))
    if not all(np.isfinite(one).all() for one in outputs):
        return Movement(math.nan, 0.0)
    rounding = Metric(metric).of_steps(np.full(max(map(len, outputs)), sum(allowances)))
    return Movement(set_distance(outputs[0], outputs[1], metric).value, rounding)


def typical_change(arena: Arena, size: int) -> float:
    """How far apart the outputs of a few unrelated sets are; 0 if they are not finite."""
    rng = np.random.default_rng(0)
    sets = [arena.typical(rng, size), *(np.tile(one, (size, 1)) for one in arena.uniform(rng, 2))]
    outputs = arena.outputs(arena.collection(sets, arena.context))
    return float(np.linalg.norm(np.ptp(outputs, axis=0))) if np.isfinite(outputs).all() else 0.0


def _movement(outputs: Floats, allowances: Floats) -> Movement:
    with np.errstate(invalid="ignore", over="ignore"):
        return Movement(float(np.linalg.norm(outputs[0] - outputs[1])), float(allowances.sum()))


def is_exact(arena: Arena, pair: Pair) -> bool:
    """Whether the set network is the model for both sets."""
    model = arena.model
    return model.exact and bool(model.covers(arena.collection([pair.x, pair.y], pair.context)).all())


def witness_of(arena: Arena, pair: Pair, metric: str) -> Witness | None:
    """None unless both sets are admitted and are a positive distance apart."""
    if not (arena.admits(pair.x) and arena.admits(pair.y)):
        return None
    exact = is_exact(arena, pair)
    if not exact and arena.model.per == "element":
        return None
    if not exact and arena.tokens is None:
        seen = arena.model.as_seen(SetCollection.from_sets([pair.x, pair.y]))
        pair = Pair(seen[0], seen[1], pair.context)
        if not (arena.admits(pair.x) and arena.admits(pair.y)):
            return None
    distance = _distance(pair, metric)
    if not distance > 0:
        return None
    movement = exact_movement(arena, pair, metric) if exact else native_movement(arena, pair)
    return Witness(metric, pair, distance, movement, exact)


def _distance(pair: Pair, metric: str) -> float:
    """A small move in place is usually its own distance, which can be shown without a solver."""
    if pair.x.shape == pair.y.shape:
        lengths = np.linalg.norm(pair.x - pair.y, axis=1)
        longest = float(lengths.max())
        if Metric(metric).ignores_counts:
            if np.linalg.norm(pair.y - pair.x[lengths.argmax()], axis=1).min() == longest:
                return longest
        elif np.count_nonzero(lengths) == 1:  # transport depends only on the difference of the sets
            return longest / (len(pair.x) if Metric(metric).averages else 1)
    return set_distance(pair.x, pair.y, metric).value


def best_along(arena: Arena, move: Displacement, metric: str, steps: Sequence[float]) -> Witness | None:
    """The best witness over these steps, which are relative to the arena's scale and fall."""
    steps = steps if arena.model.per == "set" else steps[-2:][:1]  # each costs a transport problem
    found = [witness_of(arena, move.pair(arena, step * arena.scale), metric) for step in steps]
    valid = [witness for witness in found if witness is not None]
    best = max((witness.ratio for witness in valid), default=0.0)
    return next((witness for witness in valid if witness.ratio >= _NEARLY * best), None)
