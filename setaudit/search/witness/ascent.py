"""Climbs the local ratio of a batch of sets.

The local ratio is `u . (f(X + t V) - f(X)) / t` for the best unit output direction u and the best move V of
unit distance. Its gradient in X is the difference of two gradients of `u . f`, taken with softened gates.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from setaudit.arrays import Floats, Ints
from setaudit.network import ops
from setaudit.network.adjoints import Array
from setaudit.network.network import SetNet
from setaudit.search.witness.arena import Arena, Move
from setaudit.search.witness.gradients import Differentiable, Values


@dataclass(frozen=True, eq=False)
class Candidates:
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
    net: Differentiable
    together: bool
    """Every element moves, as the Hausdorff distance allows. Otherwise one does."""
    context: Mapping[str, Floats]

    @cached_property
    def step(self) -> float:
        """How far elements move to measure a ratio: as little as the working precision allows."""
        return self.arena.scale * (1e-3 if self.net.xp.dtype is np.float32 else 1e-5)

    def move(self, found: Candidates, index: int) -> Move:
        """A candidate with its repeated elements written out."""
        start, moves = (np.repeat(one[index], self.net.counts, axis=0) for one in (found.sets, found.moves))
        if not self.together:
            moves[np.flatnonzero(moves.any(axis=1))[1:]] = 0
        return Move(start, moves, self.context)

    def start(self, sets: Array, rng: np.random.Generator) -> Candidates:
        directions = unit(rng.normal(size=(len(sets), self.net.net.output.width)))
        return Candidates(sets, directions, np.zeros_like(sets), np.zeros(len(sets)))

    def settled(self, found: Candidates, rounds: int) -> Candidates:
        """The same sets, after power iteration on their directions and moves."""
        values = self.net.forward(found.sets)
        for _ in range(rounds):
            found, _ = self._measured(found, values, self.net.backward(values, found.directions))
        return found

    def climbed(self, found: Candidates, softness: Array, rates: Array) -> Candidates:
        """The best point of each path of Adam, with one softness and one rate for each step."""
        best, mean, square = replace(found, ratios=0 * found.ratios), 0.0, 0.0
        for count, (soft, rate) in enumerate(zip(softness.tolist(), rates.tolist(), strict=True), start=1):
            values = self.net.forward(found.sets)
            before = self.net.backward(values, found.directions, soft)
            measured, moved = self._measured(found, values, before)
            best = best.or_better(measured)
            slope = self.net.backward(moved, found.directions, soft) - before
            slope = slope / (np.abs(slope).max(axis=(1, 2), keepdims=True) + 1e-30)
            mean = 0.8 * mean + 0.2 * slope
            square = 0.95 * square + 0.05 * (slope * slope).mean(axis=2, keepdims=True)
            update = mean / (1 - 0.8**count) / (np.sqrt(square / (1 - 0.95**count)) + 1e-6)
            found = replace(measured, sets=self.arena.clip(found.sets + rate * self.arena.extent * update))
        return best

    def _measured(self, found: Candidates, values: Values, gradient: Array) -> tuple[Candidates, Values]:
        """Takes the step that this gradient favours. Also returns the values of the moved sets."""
        moves = unit(gradient * (self.arena.extent > 0 if self.arena.box else 1))
        copies = 1
        if not self.together:
            chosen = (np.linalg.norm(gradient, axis=2) / self.net.counts).argmax(axis=1)
            moves = moves * (np.arange(moves.shape[1]) == chosen[:, None])[..., None]
            copies = np.sqrt(self.net.counts[chosen])  # all copies move, by a step that is shorter by this
        moved = self.net.forward(found.sets + self.step * moves / np.reshape(copies, (-1, 1, 1)))
        change = np.nan_to_num(self.net.output(moved) - self.net.output(values), posinf=0, neginf=0)
        sizes = np.linalg.norm(change, axis=1)
        directions = np.where(sizes[:, None] > 0, unit(change), found.directions)
        return Candidates(found.sets, directions, moves, sizes / (self.step * copies)), moved


def climber_for(
    arena: Arena, net: SetNet, counts: Ints, together: bool, context: Mapping[str, Floats], fine: bool = False
) -> Climber:
    """Single precision serves a coarse climb, unless a pool averages one element's move over very many."""
    pools = [node.op for node in net.nodes if node.inputs and node.order < node.inputs[0].order]
    extremes = all(isinstance(op, ops.Pool) and op.kind in ("max", "min") for op in pools)
    coarse = not fine and (extremes or counts.sum() <= 256)
    differentiable = Differentiable(net, counts, context, np.float32 if coarse else np.float64)
    return Climber(arena, differentiable, together, context)


def unit(vectors: Array) -> Array:
    """Each vector along the last axis at length 1, or 0 if it is 0."""
    vectors = vectors.astype(np.float64)
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-300)
