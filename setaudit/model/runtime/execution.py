"""Runs ragged collections in batches by size, padding only behind a tested mask."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from enum import Enum, auto

import numpy as np

from setaudit import progress
from setaudit.arrays import Bools, Floats, Ints
from setaudit.data.collection import SetCollection
from setaudit.errors import InputError
from setaudit.model.runtime.checks import Checks
from setaudit.model.runtime.feeds import Batch, as_seen
from setaudit.network.backend import NUMPY
from setaudit.network.evaluate import Run, evaluate_nodes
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


_NOTES = {
    Route.PADDED: "Smaller sets were padded to {size} elements behind the model's mask.",
    Route.RESIZED: (
        "The file fixes the set size at {size}, but its graph does not depend on it. "
        "Other sizes ran on its own runtime with the declared size erased."
    ),
    Route.GRAPH: (
        "The file fixes the set size at {size}, but what it computes does not depend on it. Other sizes "
        "ran on the analysed graph in float64, which agrees with the runtime at size {size}."
    ),
}


class Executor:
    """Finds a way to run each set size, and remembers which ways were used."""

    def __init__(self, checks: Checks) -> None:
        self.checks, self.native, self.fit = checks, checks.native, checks.fit
        self.used: set[Route | None] = set()
        self._routes: dict[int, Route | None] = {}

    def route(self, size: int) -> Route | None:
        """How sets of this size run, if they do."""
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
        """Why sets of this size cannot be run, and what does work."""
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

    @property
    def notes(self) -> list[str]:
        """What a reader must know about how sets were run."""
        notes = [text.format(size=self.fit.size) for route, text in _NOTES.items() if route in self.used]
        if self.checks.batch.status == "fail":
            notes.append("Each set was run alone, because the sets of a batch affect each other.")
        return notes

    def run(self, sets: SetCollection) -> list[Floats]:
        """Each set's output, as `Native.run` lays it out. Every size must have a route."""
        outputs: dict[int, Floats] = {}
        with progress.task("Running the model", len(sets)) as advance:
            for chosen in self.groups(sets):
                batch = self.batch_of(sets, chosen)
                self.used.add(self.route(batch.size))
                outputs.update(zip(chosen.tolist(), self.run_batch(batch), strict=True))
                advance(len(chosen))
        return [outputs[index] for index in range(len(sets))]

    def run_batch(self, batch: Batch) -> Floats:
        """The outputs of one batch, by the route for its size."""
        route = self.route(batch.size)
        if route is Route.GRAPH:
            return self.checks.exact(replace(batch, elements=as_seen(self.fit.signature, batch.elements)))
        if route is Route.PADDED:
            batch = batch.padded(self.fit.size, self.native.pad_value or 0)
        return self.native.run(batch, resized=route is Route.RESIZED)

    def batch_of(self, sets: SetCollection, chosen: Ints) -> Batch:
        """These equal-sized sets, with their context."""
        tokens = self.fit.signature.takes_tokens
        elements = np.stack([sets.tokens_of(i)[:, None] if tokens else sets[i] for i in chosen])
        return Batch(elements, None, {name: one[chosen] for name, one in self.held(sets).items()})

    def groups(self, sets: SetCollection) -> Iterator[Ints]:
        """Positions of equal-sized sets, in batches whose largest tensor stays small."""
        contexts = [one for one in self.fit.signature.having("context") if one.name in sets.extras]
        alone = self.checks.batch.status == "fail" or not all(one.positions("batch") for one in contexts)
        for size in np.unique(sets.sizes).tolist():
            step = 1 if alone else max(1, _NUMBERS_PER_BATCH // self.numbers(size))
            positions = np.flatnonzero(sets.sizes == size)
            yield from (positions[start : start + step] for start in range(0, len(positions), step))

    def numbers(self, size: int) -> int:
        """About how many numbers the largest tensor holds, for one set of this size."""
        net = self.fit.structure.net
        largest = max(1, *(node.width * size ** min(node.order, 2) for node in (net.input, *net.nodes)))
        return largest * (16 if net.opaque and size < 256 else 1)

    def unmasked(self, batch: Batch) -> Bools:
        """For each set, whether the model takes none of its rows for padding."""
        structure, kept = self.fit.structure, np.ones(len(batch), dtype=bool)
        if mask := structure.derived_mask:
            run = Run(NUMPY, as_seen(self.fit.signature, batch.elements), batch.context)
            kept &= (evaluate_nodes([mask.node], run)[0] == mask.real).all(axis=(1, 2))
        if structure.pad_token is not None:
            kept &= (batch.elements != structure.pad_token).all(axis=(1, 2))
        return kept

    def values(self, sets: SetCollection, nodes: Sequence[Node]) -> list[list[Floats]]:
        """For each set, the values of these nodes of the set network, in float64."""
        held = self.held(sets)
        found: dict[int, list[Floats]] = {}
        for chosen in self.groups(sets):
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
        """The sets' context inputs, flattened as the set network takes them."""
        names = [one.name for one in self.fit.signature.having("context") if one.name in sets.extras]
        return {name: np.asarray(sets.extras[name], np.float64).reshape(len(sets), -1) for name in names}

    def _choose(self, size: int) -> Route | None:
        if size == 0:
            return self._empty_route()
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
            and self.native.pad_value is not None
            and self.checks.padding_content.status == "pass"
        ):
            return Route.PADDED if self.fit.fixed or self.checks.padding.status == "pass" else None
        if not self.resizable:
            return None
        return Route.RESIZED if self._resizes_natively(size) else Route.GRAPH

    def _resizes_natively(self, size: int) -> bool:
        batch = self.native.sample(size)
        try:
            return self.checks.agreement(batch, self.native.run(batch, resized=True)).status == "pass"
        except InputError:
            return False

    def _empty_route(self) -> Route | None:
        """An empty set runs behind a mask that was tested, or as it is, if its output is then finite."""
        sample = self.native.sample(self.fit.size)
        empty, fill = replace(sample, elements=sample.elements[:, :0]), self.native.pad_value
        if self.fit.element_axis is not None:
            return None
        if fill is not None and self.checks.padding.status == "pass":
            route, empty = Route.PADDED, empty.padded(self.fit.size, fill)
        elif {pool.kind for pool in self.fit.structure.pools} == {"sum"} and self.native.accepts(0):
            route = Route.AS_GIVEN  # for any other pool, a runtime's answer is an accident
        else:
            return None
        return route if np.isfinite(self.native.run(empty)).all() else None
