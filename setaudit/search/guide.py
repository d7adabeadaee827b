"""What a search may know of the model beyond its outputs. Nothing learnt here counts until it is replayed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from setaudit.arrays import Floats, Ints
from setaudit.errors import MissingExtraError, require
from setaudit.model.gradients.network import Differentiable, Held, NetworkGradients, unsquashed
from setaudit.network import ops
from setaudit.network.backend import NUMPY
from setaudit.network.evaluate import Run, evaluate, evaluate_nodes
from setaudit.network.network import Node, SetNet, make
from setaudit.network.rewrite.passes import cheapest, lower

if TYPE_CHECKING:
    from setaudit.search.verifier import Verifier

SIZE = "the set's size"


@dataclass(frozen=True)
class Effort:
    """How hard and where to search."""

    restarts: int
    steps: int
    queries_only: bool = False
    device: str = "cpu"

    @property
    def queries(self) -> int:
        """Runs of the model for each set, in a search without gradients."""
        return 2 * self.restarts * self.steps


class Guide:
    """The gradients and the split of one model. `covered` says that its network holds for all the sets."""

    def __init__(self, verifier: Verifier, classifies: bool, covered: bool, effort: Effort) -> None:
        self.model, self.domain, self.effort = verifier.model, verifier.domain, effort
        self._classifies, self.failure = classifies, ""
        net = self.model.structure.net
        usable = not (effort.queries_only or net.opaque) and (self.model.exact or bool(net.jumps))
        self._net = net if usable else None
        self.smooth = self._net is not None and covered and not net.jumps and not verifier.is_random
        """The network is the model, and has no jump that a gradient would miss."""
        # The file is faster on pairs of elements, and alone can run on a GPU.
        plain = covered and effort.device == "cpu" and all(node.order < 2 for node in net.nodes)
        self._choices = [self._of_network] * usable
        if not effort.queries_only:
            self._choices.insert(int(plain and not verifier.is_random), self._of_file)
        if effort.device != "cpu":
            self._of_file()

    @cached_property
    def gradients(self) -> Differentiable | None:
        """None if the user asked for queries only, or for the reason in `failure`."""
        return self._choices.pop(0)() if self._choices else None

    def give_up(self, error: Exception) -> None:
        """Turn to the next source of gradients, as this one has failed."""
        self.failure = str(error)
        del self.gradients

    @cached_property
    def split(self) -> Split | None:
        """None if there is no network, or elements interact before its pools."""
        if self._net is None or self.model.per == "element":
            return None
        scores = unsquashed(self._net) if self._classifies else self._net
        net = cheapest(scores)
        try:
            if any(node.order > 1 for node in net.nodes):
                return None
            if any(
                node.order < one.order and not _is_plain(node) for node in net.nodes for one in node.inputs
            ):
                net = lower(net)
        except ops.Unsupported:
            return None
        if not net.before_pools or any(isinstance(node.op, ops.Count) for node in net.before_pools):
            return None
        return Split(net, self._net.rewrite(swaps={scores.output: net.output}), self._classifies)

    def _of_network(self) -> Differentiable:
        assert self._net is not None
        dtype = np.float64 if self.model.dtype == "float64" else np.float32
        return NetworkGradients(cheapest(self._net), self._classifies, dtype)

    def _of_file(self) -> Differentiable:
        try:
            require("torch", "torch", "A gradient search on this model")
        except MissingExtraError as error:
            raise MissingExtraError(f"{error} Or pass --search queries, which is weaker.") from error
        from setaudit.model.gradients.file import FileGradients

        vocabulary = self.domain.vocabulary if self.domain.discrete else None
        return FileGradients(
            self.model, self._classifies, self.effort.device, vocabulary and vocabulary.ids_of
        )


@dataclass(frozen=True, eq=False)
class Split:
    """A network cut at its pools, so that adding or removing an element does not run the others again."""

    scores: SetNet
    """Pools only by sum, mean and max."""
    whole: SetNet
    """The same, with the steps that squash the scores."""
    classifies: bool

    @cached_property
    def kinds(self) -> list[str]:
        """Of the pools."""
        return [getattr(pool.op, "kind", "") for pool in self.scores.pools]

    def latents(self, sets: Floats, held: Held) -> list[Floats]:
        """What sets `[batch, n, dim]` hand to each pool."""
        return evaluate_nodes([pool.inputs[0] for pool in self.scores.pools], Run(NUMPY, sets, held))

    def totals(self, latents: Sequence[Floats]) -> list[Floats]:
        """Each pool's maximum or sum. A mean is divided only at the end."""
        return [
            one.max(1) if kind == "max" else one.sum(1) for kind, one in zip(self.kinds, latents, strict=True)
        ]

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

    @cached_property
    def of_additions(self) -> Differentiable:
        """The model as a function of the added elements alone, with the old ones' totals `held`.

        A lowered network takes exponentials unshifted, and so few elements are cheap enough for float64.
        """

        def joined(pool: Node, old: Node, kind: str) -> Node:
            new = make(ops.Pool("max" if kind == "max" else "sum"), *pool.inputs)
            return make(ops.Binary("max" if kind == "max" else "add"), old, new)

        return NetworkGradients(self._with_totals(self.whole, joined), self.classifies, np.float64)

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


def rows_of(held: Held, which: Ints) -> Held:
    """The context of the sets `which`."""
    return {name: values[which] for name, values in held.items()}


def _is_plain(pool: Node) -> bool:
    return isinstance(pool.op, ops.Pool) and pool.op.kind in ("sum", "mean", "max")
