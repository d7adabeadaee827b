"""A network cut at its pools, so that some elements can be run without running the others again."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from setaudit.arrays import Floats, Ints
from setaudit.model.gradients.network import (
    Differentiable,
    Forward,
    Held,
    NetworkGradients,
    TypedBackend,
    unsquashed,
)
from setaudit.network import ops
from setaudit.network.evaluate import evaluate, evaluate_nodes
from setaudit.network.network import Node, SetNet, make
from setaudit.network.rewrite.passes import cheapest, lower

SIZE = "the set's size"
PIECE_VALUES = 1 << 22
"""A set is run in pieces for which the widest layer holds at most this many numbers."""


@dataclass(frozen=True, eq=False)
class Split:
    """The two halves of a network: from each element to what it hands the pools, and from their totals on."""

    scores: SetNet
    """Pools only by sum, mean and max."""
    whole: SetNet
    """The same, with the steps that squash the scores."""
    classifies: bool
    dtype: type
    """What the elements are run in. Totals are in float64."""

    @classmethod
    def of(cls, whole: SetNet, classifies: bool, dtype: type) -> Split | None:
        """None if elements interact before the pools."""
        scores = unsquashed(whole) if classifies else whole
        net = cheapest(scores)
        if any(node.order > 1 for node in net.nodes):
            return None
        if any(node.order < one.order and not _is_plain(node) for node in net.nodes for one in node.inputs):
            try:
                net, dtype = lower(net), np.float64  # this takes exponentials unshifted
            except ops.Unsupported:
                return None
        if not net.before_pools or any(isinstance(node.op, ops.Count) for node in net.before_pools):
            return None
        return cls(net, whole.rewrite(swaps={scores.output: net.output}), classifies, dtype)

    @cached_property
    def kinds(self) -> list[str]:
        """Of the pools."""
        return [getattr(pool.op, "kind", "") for pool in self.scores.pools]

    def pieces(self, size: int) -> list[slice]:
        """The parts in which a set of this size is run."""
        step = max(1, PIECE_VALUES // max(node.width for node in self.scores.nodes))
        return [slice(start, min(start + step, size)) for start in range(0, size, step)]

    def latents(self, sets: Floats, held: Held) -> list[Floats]:
        """What sets `[batch, n, dim]` hand to each pool."""
        return evaluate_nodes([pool.inputs[0] for pool in self.scores.pools], self._xp.run(sets, held))

    def totals(self, latents: Sequence[Floats]) -> list[Floats]:
        """Each pool's maximum or sum. A mean is divided only at the end."""
        return [
            one.max(1, initial=-np.inf).astype(np.float64) if kind == "max" else one.sum(1, np.float64)
            for kind, one in zip(self.kinds, latents, strict=True)
        ]

    def totals_of_pieces(self, sets: Floats, held: Held) -> Iterator[list[Floats]]:
        """The totals of each piece of these sets."""
        return (self.totals(self.latents(sets[:, piece], held)) for piece in self.pieces(sets.shape[1]))

    def joined(self, old: Sequence[Floats], new: Sequence[Floats]) -> list[Floats]:
        """The totals of a union."""
        return [
            np.maximum(a, b) if kind == "max" else a + b
            for kind, a, b in zip(self.kinds, old, new, strict=True)
        ]

    def held(self, totals: Sequence[Floats], sizes: Ints, context: Held) -> Held:
        """Totals and the sets' final sizes, as held inputs."""
        named = {f"the total of pool {place}": total for place, total in enumerate(totals)}
        return {**context, **named, SIZE: sizes[:, None].astype(np.float64)}

    def finish(self, totals: Sequence[Floats], sizes: Ints, context: Held) -> Floats:
        """The scores for these totals and sizes."""
        return evaluate(self._head, np.zeros((len(sizes), 1, 1)), self.held(totals, sizes, context))

    def of_some(self) -> Differentiable:
        """The model as a function of some of a set's elements, with the totals of the others `held`."""

        def joined(pool: Node, old: Node, kind: str) -> Node:
            new = make(ops.Pool("max" if kind == "max" else "sum"), *pool.inputs)
            return make(ops.Binary("max" if kind == "max" else "add"), old, new)

        return NetworkGradients(self._with_totals(self.whole, joined), self.classifies, self.dtype)

    @cached_property
    def _xp(self) -> TypedBackend:
        return TypedBackend(self.dtype)

    @cached_property
    def _head(self) -> SetNet:
        return self._with_totals(self.scores, lambda pool, total, kind: total)

    def _with_totals(self, net: SetNet, total_of: Callable[[Node, Node, str], Node]) -> SetNet:
        size = Node(ops.Held(SIZE), (), 1, 0)
        swaps = {node: size for node in net.nodes if isinstance(node.op, ops.Count)}
        for place, (pool, kind) in enumerate(zip(self.scores.pools, self.kinds, strict=True)):
            total = total_of(pool, Node(ops.Held(f"the total of pool {place}"), (), pool.width, 0), kind)
            if kind == "mean":
                total = make(ops.Binary("div"), total, make(ops.Select(np.zeros(pool.width, int)), size))
            swaps[pool] = total
        return net.rewrite(swaps=swaps)


class PiecewiseGradients:
    """The gradients of `whole`, taken piece by piece on a large set so that memory does not grow with it."""

    estimated = ()

    def __init__(self, whole: Differentiable, split: Split) -> None:
        self.whole, self.split, self.piece = whole, split, split.of_some()

    def batch(self, points: Floats, held: Held) -> int:
        """See `Differentiable.batch`."""
        return self.whole.batch(points, held)

    def calibrate(self, points: Floats, nearby: Floats, held: Held) -> None:
        """A large set is measured on its first piece."""
        first, *others = self.split.pieces(points.shape[1])
        if not others:
            return self.whole.calibrate(points, nearby, held)
        nothing = self.split.totals([one[:, :0] for one in self.split.latents(points[:, :1], held)])
        held = self.split.held(nothing, np.full(len(points), first.stop), held)
        return self.piece.calibrate(points[:, first], nearby[:, first], held)

    def forward(self, points: Floats, held: Held, blur: float = 0.0) -> Forward:
        """See `Differentiable.forward`."""
        split, pieces = self.split, self.split.pieces(points.shape[1])
        if len(pieces) == 1:
            return self.whole.forward(points, held, blur)
        totals, sizes = list(split.totals_of_pieces(points, held)), np.full(len(points), points.shape[1])

        def run(place: int) -> Forward:
            others = reduce(split.joined, totals[:place] + totals[place + 1 :])
            return self.piece.forward(points[:, pieces[place]], split.held(others, sizes, held), blur)

        def gradient(weights: Floats) -> Floats:
            return np.hstack([run(place).gradient(weights) for place in range(len(pieces))])

        last = run(len(pieces) - 1)
        return Forward(last.outputs, last.scores, gradient)


def _is_plain(pool: Node) -> bool:
    return isinstance(pool.op, ops.Pool) and pool.op.kind in ("sum", "mean", "max")
