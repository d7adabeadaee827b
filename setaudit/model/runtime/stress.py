"""Repeats the checks where random sets do not reach: the user's data, the box, and extreme scales."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from setaudit.arrays import Bools, Floats, Ints
from setaudit.data.collection import SetCollection
from setaudit.errors import InputError
from setaudit.model import rounding
from setaudit.model.runtime import usage
from setaudit.model.runtime.checks import ACTIONS, Check
from setaudit.model.runtime.execution import Executor, Route
from setaudit.model.runtime.feeds import Batch, as_seen

_SCALES = (1e-6, 1e-4, 1e-2, 10, 1e2, 1e4, 1e6)
_HALF_PRECISION_SCALES = (1e-2, 10, 1e2)
_ORDERS = 3
_MOST_SETS = 24
_NUMBERS_OF_DATA = 1 << 21
_NUMBERS_PER_SET = 1 << 24
_LARGEST_MADE_UP = 1 << 16


class Stress:
    """Finds failures of the repeatable, order, padding and graph checks. Passes are left unsaid.

    A change counts only if rounding cannot explain it on that very input. Inputs that are `extreme`, far from
    any real data, are excused for more: overflow, leaving the network's domain, and ties that rounding makes.
    """

    def __init__(self, executor: Executor) -> None:
        self.executor, self.checks, self.native = executor, executor.checks, executor.native
        self.fit, self.net = executor.fit, executor.fit.structure.net
        self._chooses = bool({*self.net.opaque} & {*self.net.jumps})
        """It picks by rank, so wherever scores saturate and tie, order decides."""

    @cached_property
    def on_random_sets(self) -> tuple[Check, ...]:
        """At every scale, and with the context inputs all 0 and all 1."""
        sample = self.native.sample(self.fit.size)
        found = [*self._scaled(sample)]
        for value in (0.0, 1.0) if sample.context else ():
            filled = replace(sample, context={name: 0 * one + value for name, one in sample.context.items()})
            found += self._failures(filled, f"with context inputs of {value:g}", extreme=True)
        return tuple(found)

    def on_data(self, sets: SetCollection) -> Iterator[Check]:
        """On the extremes of size, magnitude and context, and on as many other sets as are cheap."""
        chosen = sets.take(self._telling(sets))
        for position, (ids, batch) in enumerate(self._batches(chosen)):
            yield from self._failures(batch, [f"on set {one} of the data" for one in ids])
            if batch.context and not position:
                yield from self._scaled(batch)

    def on_domain(
        self, sizes: Iterable[int], box: tuple[Floats, Floats] | None, sets: SetCollection | None
    ) -> Iterator[Check]:
        """At these sizes, and at the corners of the box, with the context of the first of `sets`."""
        for size in sorted(
            {self._affordable(min(size, _LARGEST_MADE_UP)) for size in sizes} or [self.fit.size]
        ):
            batch, where = self.native.sample(size), f"on random sets of {size:,} elements"
            if sets is not None:
                held = self.executor.held(sets.take([0] * len(batch)))
                batch = replace(batch, context={**batch.context, **held})
            if box is not None and self.fit.continuous.any() and not self._chooses:
                place = np.random.default_rng(0).random(batch.elements.shape)
                place[0], place[1], place[2] = 0, 1, place[2].round()
                batch, where = self._with_values(batch, box[0] + place * (box[1] - box[0])), "in the box"
            elif size == self.fit.size:
                continue
            yield from self._failures(batch, where)

    def disagreement(self, sets: SetCollection) -> Check | None:
        """The graph check alone, on sets that a search found."""
        found = (
            self._graph(batch, ["on a set that a search found"] * len(batch), True)
            for _, batch in self._batches(sets)
        )
        return next(filter(None, found), None)

    def hides_set(self, zeroed: Collection[str]) -> bool:
        """Whether zeros in these context inputs are indices, or leave an output that tells no sets apart."""
        sample, told_apart = self.native.sample(self.fit.size), []
        for value in (0.0, 1.0):
            context = {**sample.context, **{name: 0 * sample.context[name] + value for name in zeroed}}
            outputs = self._run(replace(sample, context=context))
            told_apart.append(rounding.apart(outputs, outputs[:1]).any())
        return any(map(self.fit.indices.get, zeroed)) or told_apart == [False, True]

    def _batches(self, sets: SetCollection) -> Iterator[tuple[Ints, Batch]]:
        for chosen in self.executor.groups(sets):
            batch = self.executor.batch_of(sets, chosen)
            if self._runs_natively(batch):
                yield sets.ids[chosen], replace(batch, elements=as_seen(self.fit.signature, batch.elements))

    def _runs_natively(self, batch: Batch) -> bool:
        return batch.size > 0 and self.executor.route(batch.size) not in (None, Route.GRAPH)

    def _telling(self, sets: SetCollection) -> Ints:
        measures = [sets.sizes, np.array([np.abs(one).max(initial=0) for one in sets])]
        measures += [one.sum(axis=1) for one in self.executor.held(sets).values()]
        extremes = [pick(measure) for measure in measures for pick in (np.argmax, np.argmin)]
        spread = np.linspace(0, len(sets) - 1, min(len(sets), _MOST_SETS)).round().astype(int)
        cost = np.cumsum([self.executor.numbers(size) for size in sets.sizes[spread].tolist()])
        return np.union1d(extremes, spread[cost <= _NUMBERS_OF_DATA])

    def _affordable(self, size: int) -> int:
        while size > self.fit.size and self.executor.numbers(size) > _NUMBERS_PER_SET:
            size = max(size // 2, self.fit.size)
        return size

    def _with_values(self, batch: Batch, values: Floats) -> Batch:
        """Ids and flags keep theirs."""
        return replace(
            batch, elements=as_seen(self.fit.signature, np.where(self.fit.continuous, values, batch.elements))
        )

    def _scaled(self, batch: Batch) -> Iterator[Check]:
        if self.fit.continuous.any():
            scales = np.array(
                _HALF_PRECISION_SCALES if rounding.is_coarse(self.fit.trace.precision) else _SCALES
            )
            batch = batch.take(np.arange(len(scales)) % len(batch))
            batch = self._with_values(batch, batch.elements * scales[:, None, None])
            yield from self._failures(batch, [f"on a set scaled by {one:g}" for one in scales], extreme=True)

    def _failures(self, batch: Batch, where: str | list[str], extreme: bool = False) -> list[Check]:
        """A model may refuse made-up inputs, and its refusal of the user's is reported when they are run."""
        places, found = [where] * len(batch) if isinstance(where, str) else where, []
        if self.checks.repeatable.status == "fail" or not self._runs_natively(batch):
            return []
        with suppress(InputError):
            outputs = self._run(batch)
            again = self._run(batch)
            moved = rounding.apart(outputs, again) > self._tolerances(self.checks.repeatable, outputs)
            if failure := self._failure("repeatable", moved, outputs, again, places, (batch,)):
                return [failure]
            for test in (self._order, self._padding, self._graph):
                found.append(test(batch, places, extreme, outputs))
        return [*filter(None, found)]

    def _order(self, batch: Batch, places: list[str], extreme: bool, outputs: Floats) -> Check | None:
        if self.checks.order.status == "fail" or (self._chooses and extreme):
            return None
        for seed in range(_ORDERS if self.net.opaque else 1):  # otherwise the graph check implies it
            shuffled, after = self.checks.reordered(batch, self._run, seed)
            moved = self._moved(self.checks.order, batch, outputs, after, extreme)
            for draw in (1, 2) if self._chooses and moved.any() else ():  # an exact tie may go either way
                near = self._jittered(batch, max(1e-4, 8 * self.fit.trace.precision), draw)
                reordered = self.checks.reordered(near, self._run, seed)[1]
                moved &= self._moved(self.checks.order, near, self._run(near), reordered)
            if failure := self._failure("order", moved, outputs, after, places, (batch, shuffled)):
                return failure
        return None

    def _padding(self, batch: Batch, places: list[str], extreme: bool, outputs: Floats) -> Check | None:
        """Masks often hide rows by a large number, which extreme inputs pass. Proofs assume otherwise."""
        fill, longer = self.native.pad_value, self.fit.size if self.fit.fixed else batch.size + 3
        leaks = not self.net.opaque and not all(pool.masked for pool in self.fit.structure.pools)
        if fill is None or self.checks.padding.status != "pass" or (extreme and not leaks):
            return None
        if longer <= batch.size or not self.native.accepts(longer):
            return None
        forms = [batch.padded(longer, fill)]
        if self.fit.signature.has_mask:
            forms.append(replace(forms[0], elements=batch.elements[:, np.arange(longer) % batch.size]))
        for padded in forms:
            after = self._alone_if_needed(self.native.run, padded)
            moved = self._moved(self.checks.padding, batch, outputs, after, extreme)
            if failure := self._failure("padding", moved, outputs, after, places, (batch, padded)):
                return failure
        return None

    def _graph(
        self, batch: Batch, places: list[str], extreme: bool, outputs: Floats | None = None
    ) -> Check | None:
        structure = self.fit.structure
        if self.checks.graph.status != "pass" or structure.only_size not in (None, batch.size):
            return None
        if (size := self._affordable(batch.size)) < batch.size:
            batch, outputs = replace(batch, elements=batch.elements[:, :size]), None
        if size < structure.least_size or not self._runs_natively(batch):
            return None
        outputs = self._run(batch) if outputs is None else outputs
        exact = self.checks.exact(batch)
        moved = self._moved(self.checks.graph, batch, outputs, exact, extreme)
        if not extreme:
            moved |= np.isfinite(outputs).all(axis=1) & ~np.isfinite(exact).all(axis=1)
        return self._failure("graph", moved & self.executor.unmasked(batch), outputs, exact, places, (batch,))

    def _run(self, batch: Batch) -> Floats:
        return self._alone_if_needed(self.executor.run_batch, batch)

    def _alone_if_needed(self, run: Callable[[Batch], Floats], batch: Batch) -> Floats:
        return batch.one_by_one(run) if self.checks.batch.status == "fail" else run(batch)

    def _tolerances(self, usual: Check, outputs: Floats) -> Floats:
        return rounding.on_each_set(outputs, self._usual_outputs, usual.change or 0, self.fit.trace.precision)

    @cached_property
    def _usual_outputs(self) -> Floats:
        return self._run(self.native.sample(self.fit.size))

    def _moved(
        self, usual: Check, batch: Batch, outputs: Floats, others: Floats, extreme: bool = False
    ) -> Bools:
        """The sets whose two outputs are further apart than rounding explains. `usual` saw random sets."""
        excess = rounding.apart(outputs, others) - self._tolerances(usual, outputs)
        for index in np.flatnonzero(excess > 0):
            excess[index] -= self._noise(batch.take([index]), outputs[[index]], extreme)
        return excess > 0

    def _noise(self, one: Batch, output: Floats, extreme: bool) -> float:
        precision = self.fit.trace.precision
        if self.net.opaque or self._affordable(one.size) < one.size:
            runs = [self._run(self._jittered(one, 4 * precision, seed)) for seed in range(4)]
            return rounding.from_jitter(output, np.concatenate(runs))
        points = self.native.vectors(one)[0]
        if extreme and rounding.overflows(
            self.net, points, one.context, precision, usage.exponentiates(self.fit.tensor)
        ):
            return np.inf
        return rounding.of_runtime(self.net, points, one.context, precision)

    def _jittered(self, batch: Batch, share: float, seed: int) -> Batch:
        """Zeros and ones stay, since they may be padding or flags."""
        factors = 1 + share * np.random.default_rng(seed).normal(size=batch.elements.shape)
        return self._with_values(batch, batch.elements * np.where(batch.elements == 1, 1, factors))

    def _failure(
        self,
        name: str,
        moved: Bools,
        first: Floats,
        second: Floats,
        places: list[str],
        inputs: tuple[Batch, ...],
    ) -> Check | None:
        if not moved.any():
            return None
        index = int(moved.argmax())
        change = float(rounding.apart(first, second)[index])
        effect = f"moves the output by {change:.3g}" if change else "gives an output that is not finite"
        sets = tuple(batch.elements[index].astype(np.float64) for batch in inputs)
        return Check(name, "fail", f"{ACTIONS[name]} {effect}, {places[index]}.", change or None, sets)
