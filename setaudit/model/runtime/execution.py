"""Runs ragged collections in batches by size, padding only behind a tested mask."""

from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import Any

import numpy as np

from setaudit import progress
from setaudit.arrays import Floats, Ints
from setaudit.data.collection import SetCollection
from setaudit.errors import InputError
from setaudit.model.runtime.checks import Checks
from setaudit.model.runtime.feeds import Batch, as_seen
from setaudit.model.runtime.native import Native
from setaudit.model.runtime.trial import Fit
from setaudit.network import ops
from setaudit.network.backend import NUMPY
from setaudit.network.evaluate import Run, evaluate, evaluate_nodes
from setaudit.network.network import Node

_NUMBERS_PER_BATCH = 1 << 22


class Route(Enum):
    """How sets of one size are run."""

    AS_GIVEN = auto()
    PADDED = auto()
    RESIZED = auto()
    """On the native runtime, with the declared size erased."""
    GRAPH = auto()
    """On the set network, because a node of the file has the size written into it."""


class Executor:
    def __init__(self, name: str, native: Native, fit: Fit, checks: Checks) -> None:
        self.name, self.native, self.fit, self.checks = name, native, fit, checks
        self.used: set[Route] = set()
        self._routes: dict[int, Route | None] = {}

    def route(self, size: int) -> Route | None:
        if size not in self._routes:
            self._routes[size] = self._choose(size)
        return self._routes[size]

    @property
    def resizable(self) -> bool:
        """The file fixes the set size, but the graph does not depend on it."""
        checks = self.checks
        proved = checks.graph.status == "pass" and self.fit.structure.only_size is None
        return self.fit.fixed and proved and checks.padding.status != "fail"

    def refusal(self, size: int) -> str | None:
        if self.route(size):
            return None
        fit, structure = self.fit, self.fit.structure
        least = structure.least_size if fit.fixed else max(structure.least_size, self.native.least_size)
        if size < least:
            return f"The model needs sets of at least {least} elements, not {size}. Leave out smaller sets."
        problem = f"fails on sets of {size} elements"
        if fit.fixed:
            opaque = structure.net.opaque
            cause = f"node {opaque[0].name} cannot be analysed" if opaque else structure.size_reason
            problem = f"takes only sets of {fit.size} elements, not {size}, and cannot be resized: "
            problem += cause or "one of its checks failed"
        return (
            f"The model {problem}. Use --points {fit.size} for larger sets and attacks that keep the size "
            "(noise, jitter, replace, pgd), or export it with a dynamic set axis."
        )

    def run(self, sets: SetCollection) -> Floats:
        if self.fit.signature.takes_tokens and sets.tokens is None:
            raise InputError(
                f"{self.name}: takes token ids, not vectors. Give data with token_ids and offsets."
            )
        for size in np.unique(sets.sizes).tolist():
            if refusal := self.refusal(size):
                raise InputError(
                    f"{self.name}: set {sets.ids[int(np.argmax(sets.sizes == size))]} does not fit. {refusal}"
                )
        alone = self.checks.batch.status == "fail" or any(
            not one.positions("batch")
            for one in self.fit.signature.having("context")
            if one.name in sets.extras
        )
        outputs: dict[int, Floats] = {}
        with progress.task("Running the model", len(sets)) as advance:
            for chosen in self._groups(sets, alone):
                outputs.update(zip(chosen.tolist(), self._run_group(sets, chosen), strict=True))
                advance(len(chosen))
        return np.stack([outputs[index] for index in range(len(sets))])

    def values(self, sets: SetCollection, nodes: Sequence[Node]) -> list[list[Floats]]:
        """For each set, the values of these nodes of the set network, in float64."""
        held = self.held(sets)
        found: dict[int, list[Floats]] = {}
        for chosen in self._groups(sets):
            run = Run(
                NUMPY,
                np.stack([sets[index] for index in chosen]),
                {name: one[chosen] for name, one in held.items()},
            )
            found.update(
                zip(chosen.tolist(), map(list, zip(*evaluate_nodes(nodes, run), strict=True)), strict=True)
            )
        return [found[index] for index in range(len(sets))]

    def held(self, sets: SetCollection) -> dict[str, Floats]:
        names = [one.name for one in self.fit.signature.having("context") if one.name in sets.extras]
        return {name: np.asarray(sets.extras[name], np.float64).reshape(len(sets), -1) for name in names}

    def _choose(self, size: int) -> Route | None:
        if (
            size < self.fit.structure.least_size
            and not self.fit.structure.net.opaque
            and not self.native.accepts(size)
        ):
            return None
        if self.native.accepts(size):
            return Route.AS_GIVEN
        if (
            size < self.fit.size
            and self.checks.samples.pad_value is not None
            and self.checks.padding_content.status == "pass"
        ):
            return Route.PADDED if self.fit.fixed or self.checks.padding.status == "pass" else None
        if not self.resizable:
            return None
        return Route.RESIZED if self._resizes_natively(size) else Route.GRAPH

    def _resizes_natively(self, size: int) -> bool:
        batch = self.checks.samples.of_size(size)
        try:
            return self.checks.agreement(batch, self.native.run(batch, resized=True)).status == "pass"
        except InputError:
            return False

    def _groups(self, sets: SetCollection, alone: bool = False) -> Iterator[Ints]:
        """Positions of equal-sized sets, in batches whose largest tensor stays small."""
        nodes = self.fit.structure.net.nodes
        for size in np.unique(sets.sizes).tolist():
            largest = max(size * sets.dim, *(node.width * size ** min(node.order, 2) for node in nodes))
            largest *= 16 if any(isinstance(node.op, ops.Opaque) for node in nodes) and size < 256 else 1
            step = 1 if alone else max(1, _NUMBERS_PER_BATCH // max(largest, 1))
            positions = np.flatnonzero(sets.sizes == size)
            yield from (positions[start : start + step] for start in range(0, len(positions), step))

    def _run_group(self, sets: SetCollection, chosen: Ints) -> Floats:
        route = self.route(int(sets.sizes[chosen[0]]))
        assert route is not None
        self.used.add(route)
        context: dict[str, Any] = {name: one[chosen] for name, one in self.held(sets).items()}
        tokens = self.fit.signature.takes_tokens and route is not Route.GRAPH
        batch = Batch(
            np.stack([sets.tokens_of(i)[:, None] if tokens else sets[i] for i in chosen]), None, context
        )
        if route is Route.GRAPH:
            return evaluate(self.fit.structure.net, as_seen(self.fit.signature, batch.elements), context)
        if route is Route.PADDED:
            batch = batch.padded(self.fit.size, self.checks.samples.pad_value or 0)
        return self.native.run(batch, resized=route is Route.RESIZED)
