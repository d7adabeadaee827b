"""Climbs the local ratio of a batch of sets.

The local ratio is `u . (f(X + t V) - f(X)) / t` for the best unit output direction u and the best move V of
unit distance. Its gradient in X is the difference of two gradients of `u . f`, taken with softened kinks.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any, Self, TypeAlias

import numpy as np

from setaudit.arrays import Floats, Ints
from setaudit.model.gradients.network import TypedBackend
from setaudit.network import ops
from setaudit.network.evaluate import gradient_of, values_of
from setaudit.network.network import Node, SetNet, make
from setaudit.network.ops.base import Array
from setaudit.search.ascent import AdamSteps, Ascent, Slope, ascend, unit
from setaudit.search.witness.arena import Arena, Displacement

Values: TypeAlias = dict[Node, Array]

MOST_WORK = 2e9
"""Above this `work` for one set, keeping every value for a backward pass takes too much memory."""

_COUNTS, _SHARES, _LOG_COUNTS = "<counts>", "<shares>", "<log counts>"


def takes_multiplicities(net: SetNet) -> bool:
    """Whether every pool can weigh an element by how often it occurs."""
    return all(
        isinstance(node.op, ops.Attention)
        or (isinstance(node.op, ops.Pool) and node.op.kind not in ("std", "product"))
        for node in net.nodes
        if isinstance(node.op, ops.OverSet)
    ) and all(node.order < 2 for node in net.nodes)


def work(net: SetNet, size: int) -> float:
    """A rough count of the operations in one forward pass over a set."""

    def per_element(node: Node) -> float:
        return 40 * node.width + (node.op.weight.size if isinstance(node.op, ops.Affine) else 0)

    return sum(per_element(node) * size**node.order for node in net.nodes)


class WeightedNet:
    """`net` on sets whose element `i` occurs `counts[i]` times."""

    def __init__(self, net: SetNet, counts: Ints, context: Mapping[str, Floats], dtype: type) -> None:
        self.counts, self.xp = counts, TypedBackend(dtype)
        self.net = net if counts.max() == 1 else net.rewrite(partial(_weighted, size=int(counts.sum())))
        column = counts[:, None]
        held = {**context, _COUNTS: column, _SHARES: column / counts.sum(), _LOG_COUNTS: np.log(column)}
        self._held = {name: values[None] for name, values in held.items()}
        self._spreads: Values = {}

    def forward(self, sets: Array) -> Values:
        """Every node's value."""
        return values_of(self.net, self.xp.run(sets, self._held))

    def output(self, values: Values) -> Array:
        """One row for each set."""
        return np.broadcast_to(values[self.net.output], (len(values[self.net.input]), self.net.output.width))

    def calibrate(self, sets: Array) -> None:
        """Softness is relative to how much each channel varies over these sets."""
        for node, value in self.forward(sets).items():
            spread = np.nan_to_num(value.reshape(-1, value.shape[-1]).std(axis=0))
            self._spreads[node] = spread + 0.05 * spread.mean() + 1e-12

    def backward(self, values: Values, direction: Array, softness: float = 0.0) -> Array:
        """The gradient of `direction . output` with respect to the elements."""
        run = self.xp.run(values[self.net.input], {})
        temperature = (lambda node: softness * self._spreads[node]) if softness else None
        return gradient_of(self.net, run, values, direction.astype(self.xp.dtype), temperature)


def _weighted(node: Node, size: int) -> Node | None:
    def combined(kind: str, name: str) -> Node:
        return make(ops.Binary(kind), Node(ops.Held(name), (), 1, 1), node.inputs[0])

    match node.op:
        case ops.Count():
            return make(ops.Const(np.array([float(size)])))
        case ops.Pool(kind="sum" | "mean" as kind):
            return make(ops.Pool("sum"), combined("mul", _COUNTS if kind == "sum" else _SHARES))
        case ops.Pool(kind="logsumexp") | ops.Attention():
            return make(node.op, combined("add", _LOG_COUNTS), *node.inputs[1:])
    return None


@dataclass(frozen=True, eq=False)
class Population:
    """Sets `[count, n, d]`, each with an output direction, a move of its elements and the ratio of that."""

    sets: Array
    directions: Array
    moves: Array
    ratios: Array

    def _parts(self) -> list[Array]:
        return [getattr(self, field.name) for field in fields(self)]

    def take(self, index: Any) -> Self:
        return type(self)(*(part[index] for part in self._parts()))

    def best(self, count: int) -> Self:
        return self.take(np.argsort(-self.ratios, kind="stable")[:count])

    def joined(self, other: Self) -> Self:
        return type(self)(*map(np.concatenate, zip(self._parts(), other._parts(), strict=True)))

    def or_better(self, other: Self) -> Self:
        count = len(self.ratios)
        return self.joined(other).take(np.arange(count) + count * (other.ratios > self.ratios))


@dataclass(frozen=True, eq=False)
class Climber:
    arena: Arena
    net: WeightedNet
    together: bool
    """Every element moves, for a distance that sees only the largest move. Otherwise one does."""
    context: Mapping[str, Floats]

    @cached_property
    def step(self) -> float:
        """How far elements move to measure a ratio: as little as the working precision allows."""
        return self.arena.scale * (1e-3 if self.net.xp.dtype is np.float32 else 1e-5)

    def move(self, found: Population, index: int) -> Displacement:
        """A candidate with its repeated elements written out."""
        start, moves = (np.repeat(one[index], self.net.counts, axis=0) for one in (found.sets, found.moves))
        if not self.together:
            moves[np.flatnonzero(moves.any(axis=1))[1:]] = 0
        return Displacement(start, moves, self.context)

    def start(self, sets: Array, rng: np.random.Generator) -> Population:
        directions = unit(rng.normal(size=(len(sets), self.net.net.output.width)))
        return Population(sets, directions, np.zeros_like(sets), np.zeros(len(sets)))

    def settled(self, found: Population, rounds: int) -> Population:
        """The same sets, after power iteration on their directions and moves."""
        values = self.net.forward(found.sets)
        for _ in range(rounds):
            found, _ = self._measured(found, values, self.net.backward(values, found.directions))
        return found

    def climbed(self, found: Population, softness: Array, rates: Array) -> Population:
        """The best point of each path of Adam, with one softness and one rate for each step."""
        best = replace(found, ratios=0 * found.ratios)

        def objective(at: Ascent, rows: Ints) -> Slope:
            nonlocal best, found
            values, soft = self.net.forward(at.points), float(softness[at.step])
            before = self.net.backward(values, found.directions, soft)
            measured, moved = self._measured(replace(found, sets=at.points), values, before)
            slope = self.net.backward(moved, found.directions, soft) - before
            best, found = best.or_better(measured), measured
            return Slope(measured.ratios, slope, np.ones(len(rows), dtype=bool))

        ascend(found.sets, objective, AdamSteps(rates, self.arena.extent, self.arena.clip), len(rates) - 1)
        return best

    def _measured(self, found: Population, values: Values, gradient: Array) -> tuple[Population, Values]:
        """Takes the step that this gradient favours. Also returns the values of the moved sets."""
        moves = unit(gradient * self.arena.free)
        copies = 1
        if not self.together:
            chosen = (np.linalg.norm(gradient, axis=2) / self.net.counts).argmax(axis=1)
            moves = moves * (np.arange(moves.shape[1]) == chosen[:, None])[..., None]
            copies = np.sqrt(self.net.counts[chosen])  # all copies move, by a step that is shorter by this
        moved = self.net.forward(found.sets + self.step * moves / np.reshape(copies, (-1, 1, 1)))
        change = np.nan_to_num(self.net.output(moved) - self.net.output(values), posinf=0, neginf=0)
        sizes = np.linalg.norm(change, axis=1)
        directions = np.where(sizes[:, None] > 0, unit(change), found.directions)
        return Population(found.sets, directions, moves, sizes / (self.step * copies)), moved


def climber_for(
    arena: Arena, net: SetNet, counts: Ints, together: bool, context: Mapping[str, Floats], fine: bool = False
) -> Climber:
    """Single precision serves a coarse climb, unless a pool averages one element's move over very many."""
    pools = [node.op for node in net.nodes if node.inputs and node.order < node.inputs[0].order]
    extremes = all(isinstance(op, ops.Pool) and op.kind in ("max", "min") for op in pools)
    coarse = not fine and (extremes or counts.sum() <= 256)
    differentiable = WeightedNet(net, counts, context, np.float32 if coarse else np.float64)
    return Climber(arena, differentiable, together, context)
