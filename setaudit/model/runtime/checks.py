"""Tests, by running the model, what every other result takes for granted."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from setaudit.arrays import Floats
from setaudit.model.graph.tensor import kind_of
from setaudit.model.runtime.feeds import Batch
from setaudit.model.runtime.native import Native
from setaudit.model.runtime.samples import SETS, Samples
from setaudit.model.runtime.trial import Fit
from setaudit.model.structure.findings import jumping_nodes
from setaudit.network.evaluate import evaluate

_EXTRA_ROWS = 3
_OUTLIER = 128
_CROWD = 64
_RANDOM = "The output changes from run to run anyway."
_PADDING = "Padding a set behind its mask"


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["pass", "fail", "skipped"]
    detail: str
    change: float | None = None
    sets: tuple[Floats, ...] = ()
    """For a failure, the inputs that show it, as elements or token ids."""


class Checks:
    """Each check runs at most once. `size` is the only set size that matters, if there is one."""

    def __init__(self, native: Native, fit: Fit, size: int | None) -> None:
        self.native, self.fit, self.size = native, fit, size
        self.samples = Samples(native, fit)

    def all(self) -> tuple[Check, ...]:
        basic = (self.inference_mode, self.repeatable, self.order)
        return (*basic, self.padding, self.batch, self.sizes, self.graph)

    @cached_property
    def inference_mode(self) -> Check:
        if nodes := self.fit.trace.training:
            return Check("inference mode", "fail", f"{nodes[0]} is in training mode.")
        if node := self.fit.trace.changes_state:
            return Check("inference mode", "fail", f"Node {node} changes the model's own state on each call.")
        return Check("inference mode", "pass", "No Dropout or BatchNorm is in training mode.")

    @cached_property
    def repeatable(self) -> Check:
        batch = self.samples.of_size(self.fit.size)
        check = self._same("repeatable", "Running the same input twice", batch, batch)
        return replace(check, sets=check.sets[:1])

    @cached_property
    def order(self) -> Check:
        if self.repeatable.status == "fail":
            return Check("order", "skipped", _RANDOM)
        return _worst([self._reordered(size) for size in self._sizes])

    @cached_property
    def padding(self) -> Check:
        """Padded rows must not matter: neither what they hold, nor that they are there."""
        size, fill = self.fit.size, self.samples.pad_value
        if fill is None:
            return Check("padding", "skipped", "The model has no mask, so sets are never padded.")
        if self.repeatable.status == "fail":
            return Check("padding", "skipped", _RANDOM)
        if self.padding_content.status != "pass":
            return self.padding_content
        if not self.fit.fixed:
            longer = next((n for n in (size + _EXTRA_ROWS, size + 1) if self.native.accepts(n)), size)
            bare = self.samples.of_size(min(size, longer - 1))
            return self._same("padding", _PADDING, bare, bare.padded(longer, fill))
        if self.graph.status != "pass":
            return self.padding_content
        bare = self.samples.of_size(max(size // 2, self.fit.structure.least_size))
        both = (bare, bare.padded(size, fill))
        return self._compare("padding", _PADDING, self._exact(bare), self.native.run(both[1]), both)

    @cached_property
    def padding_content(self) -> Check:
        """With a mask input, what the padded rows hold must not matter."""
        if not self.fit.signature.has_mask:
            return Check("padding", "pass", "Padding is marked by its value.")
        size = self.fit.size
        real = size - min(_EXTRA_ROWS, size // 2)
        noisy = replace(self.samples.of_size(size), lengths=np.full(SETS, real))
        clean = replace(noisy, elements=noisy.elements[:, :real]).padded(size, 0)
        return self._same("padding", "Changing the rows behind the mask", clean, noisy)

    @cached_property
    def batch(self) -> Check:
        if self.native.fixed_batch == 1:
            return Check("batch", "skipped", "The model takes one set at a time.")
        if self.repeatable.status == "fail":
            return Check("batch", "skipped", _RANDOM)
        batch = self.samples.of_size(self.fit.size)
        kinds = {kind_of(one.dtype) for one in self.fit.signature.having("set")}
        if kinds == {"float"} and not self.fit.signature.takes_tokens:
            batch.elements[-1] *= _OUTLIER
        copies = 1
        if self.fit.trace.branches and self.native.fixed_batch is None and self.fit.size <= _CROWD:
            copies = _CROWD  # a branch may wait for a large batch
        alone = self._one_by_one(batch)
        together = self.native.run(batch.take(np.tile(np.arange(SETS), copies)))[:SETS]
        check = self._compare("batch", "Running a set among others", alone[:-1], together[:-1], ())
        return replace(check, sets=tuple(batch.elements.astype(np.float64)) * (check.status == "fail"))

    @cached_property
    def sizes(self) -> Check:
        fit = self.fit
        if fit.signature.declared_size or self.size or (fit.fixed and not fit.declares_sizes):
            return Check("sizes", "pass", f"It runs on sets of {fit.size} elements.")
        refused = next((n for n in (fit.size + 1, 2 * fit.size + 1) if not self.native.accepts(n)), None)
        if refused is None:
            return Check("sizes", "pass", f"It runs on sets of {self.native.least_size} or more elements.")
        found = f"runs on sets of {fit.size} elements, but not of {refused}."
        if not fit.declares_sizes:
            return Check("sizes", "pass", f"It {found}")
        shown = self.samples.of_size(refused).elements[0].astype(np.float64)
        return Check("sizes", "fail", f"It declares any set size, and {found}", sets=(shown,))

    @cached_property
    def graph(self) -> Check:
        """The set network, which every proof is about, must compute what the file does."""
        structure = self.fit.structure
        if structure.net.opaque:
            return Check("graph", "skipped", f"Only the runtime can run node {structure.net.opaque[0].name}.")
        run = self._one_by_one if self.batch.status == "fail" else self.native.run
        batches = map(self.samples.of_size, [structure.only_size] if structure.only_size else self._sizes)
        return _worst([self.agreement(batch, run(batch)) for batch in batches])

    def agreement(self, batch: Batch, outputs: Floats) -> Check:
        """Whether the set network gives these outputs. Two precisions differ more than two runs do."""
        what = "Using the analysed graph instead of the runtime"
        slack = 8 if self.fit.trace.precision < 1e-4 else 1
        return self._compare("graph", what, self._exact(batch), outputs, (batch,), slack)

    @cached_property
    def _sizes(self) -> list[int]:
        size = self.fit.size
        others = [] if self.size or self.fit.fixed else [size + 4, max(5, self.fit.structure.least_size)]
        return [size, *filter(self.native.accepts, others)]

    def _reordered(self, size: int) -> Check:
        batch, rng = self.samples.of_size(size), np.random.default_rng(size)
        orders = [np.roll(np.arange(size), 1), np.arange(size)[::-1]]
        orders += [rng.permutation(size) for _ in range(SETS - 2)]
        shuffled = replace(batch, elements=batch.elements[np.arange(SETS)[:, None], orders])
        return self._same("order", f"Reordering a set of {size} elements", batch, shuffled)

    def _one_by_one(self, batch: Batch) -> Floats:
        return np.concatenate([self.native.run(batch.take([index])) for index in range(len(batch))])

    def _exact(self, batch: Batch) -> Floats:
        table = self.fit.structure.table
        elements = batch.elements if table is None else table[batch.elements[..., 0]]
        return evaluate(self.fit.structure.net, elements, batch.context)

    def _same(self, name: str, what: str, first: Batch, second: Batch) -> Check:
        return self._compare(name, what, self.native.run(first), self.native.run(second), (first, second))

    def _compare(
        self, name: str, what: str, first: Floats, second: Floats, inputs: Sequence[Batch], slack: float = 1
    ) -> Check:
        if first.shape != second.shape:
            return Check(name, "fail", f"{what} changes the output's shape.")
        finite = np.isfinite(first).all(axis=1) & np.isfinite(second).all(axis=1)
        if not finite.any():
            return Check(name, "skipped", "The output is not finite on random inputs.")
        changes = np.zeros(len(first))
        changes[finite] = np.linalg.norm(first[finite] - second[finite], axis=1)
        moved = changes > slack * _tolerance(first[finite], self.fit.trace.precision)
        # Where the network rounds, the runtime's own rounding can now and then move one set across a step.
        net = self.fit.structure.net
        if moved.sum() <= (bool(jumping_nodes(net)) and not net.opaque):
            return Check(name, "pass", f"{what} leaves the output as it is.", float(changes.max()))
        worst, change = int(changes.argmax()), float(changes.max())
        sets = tuple(batch.elements[worst].astype(np.float64) for batch in inputs)
        return Check(name, "fail", f"{what} moves the output by {change:.3g}.", change, sets)


def _tolerance(outputs: Floats, precision: float) -> float:
    """The change that rounding explains, given the outputs' size and how much they differ between sets."""
    size = np.linalg.norm(outputs, axis=1).max()
    spread = np.linalg.norm(outputs - outputs.mean(axis=0), axis=1).max()
    return float(min(128 * max(precision, 1e-9), 0.01) * size + 1e-4 * spread)


def _worst(checks: Sequence[Check]) -> Check:
    return min(checks, key=lambda check: ("fail", "skipped", "pass").index(check.status))
