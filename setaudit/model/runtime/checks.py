"""Tests, by running the model on random sets, what every other result takes for granted."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from setaudit.arrays import Floats
from setaudit.model import rounding
from setaudit.model.runtime.feeds import Batch
from setaudit.model.runtime.native import SAMPLE_SETS, Native
from setaudit.network.evaluate import evaluate

ACTIONS = {
    "repeatable": "Running the same input twice",
    "order": "Reordering the elements",
    "padding": "Padding a set behind its mask",
    "graph": "Using the analysed graph instead of the runtime",
}
_EXTRA_ROWS = 3
_OUTLIER = 128
_CROWD = 64
_RANDOM = "The output changes from run to run anyway."


@dataclass(frozen=True)
class Check:
    """The outcome of one test of the model."""

    name: str
    status: Literal["pass", "fail", "skipped"]
    detail: str
    change: float | None = None
    sets: tuple[Floats, ...] = ()
    """For a failure, the inputs that show it, as elements or token ids."""


class Checks:
    """Each check runs at most once. `size` is the only set size that matters, if there is one."""

    def __init__(self, native: Native, size: int | None) -> None:
        self.native, self.fit, self.size = native, native.fit, size

    def all(self) -> tuple[Check, ...]:
        """Every check, in the order of the report."""
        basic = (self.inference_mode, self.repeatable, self.order)
        return (*basic, self.padding, self.batch, self.sizes, self.graph)

    @cached_property
    def inference_mode(self) -> Check:
        """No node may be in training mode, or keep state."""
        if nodes := self.fit.trace.training:
            return Check("inference mode", "fail", f"{nodes[0]} is in training mode.")
        if node := self.fit.trace.changes_state:
            return Check("inference mode", "fail", f"Node {node} changes the model's own state on each call.")
        return Check("inference mode", "pass", "No Dropout or BatchNorm is in training mode.")

    @cached_property
    def repeatable(self) -> Check:
        """The same input must give the same output."""
        batch = self.native.sample(self.fit.size)
        check = self._same("repeatable", ACTIONS["repeatable"], batch, batch)
        return replace(check, sets=check.sets[:1])

    @cached_property
    def order(self) -> Check:
        """A pooled output must ignore the order, and the outputs of elements must follow them."""
        if self.repeatable.status == "fail":
            return Check("order", "skipped", _RANDOM)
        return _worst([self._order_at(size) for size in self._sizes])

    @cached_property
    def padding(self) -> Check:
        """Padded rows must not matter: neither what they hold, nor that they are there."""
        size, fill = self.fit.size, self.native.pad_value
        if fill is None:
            return Check("padding", "skipped", "The model has no mask, so sets are never padded.")
        if self.repeatable.status == "fail":
            return Check("padding", "skipped", _RANDOM)
        if self.padding_content.status != "pass":
            return self.padding_content
        if not self.fit.fixed:
            longer = next((n for n in (size + _EXTRA_ROWS, size + 1) if self.native.accepts(n)), size)
            bare = self.native.sample(min(size, longer - 1))
            return self._same("padding", ACTIONS["padding"], bare, bare.padded(longer, fill))
        if self.graph.status != "pass":
            return self.padding_content
        bare = self.native.sample(max(size // 2, self.fit.structure.least_size))
        both = (bare, bare.padded(size, fill))
        return self._compare("padding", ACTIONS["padding"], self.exact(bare), self.native.run(both[1]), both)

    @cached_property
    def padding_content(self) -> Check:
        """With a mask input, what the padded rows hold must not matter."""
        if not self.fit.signature.has_mask:
            return Check("padding", "pass", "Padding is marked by its value.")
        size = self.fit.size
        real = size - min(_EXTRA_ROWS, size // 2)
        noisy = replace(self.native.sample(size), lengths=np.full(SAMPLE_SETS, real))
        clean = replace(noisy, elements=noisy.elements[:, :real]).padded(size, 0)
        return self._same("padding", "Changing the rows behind the mask", clean, noisy)

    @cached_property
    def batch(self) -> Check:
        """The other sets of a batch must not matter."""
        if self.native.fixed_batch == 1:
            return Check("batch", "skipped", "The model takes one set at a time.")
        if self.repeatable.status == "fail":
            return Check("batch", "skipped", _RANDOM)
        batch = self.native.sample(self.fit.size)
        batch.elements[-1] *= np.where(self.fit.continuous, _OUTLIER, 1)
        copies = 1
        if self.fit.trace.branches and self.native.fixed_batch is None and self.fit.size <= _CROWD:
            copies = _CROWD  # a branch may wait for a large batch
        alone = batch.one_by_one(self.native.run)
        together = self.native.run(batch.take(np.tile(np.arange(SAMPLE_SETS), copies)))[:SAMPLE_SETS]
        check = self._compare("batch", "Running a set among others", alone[:-1], together[:-1], ())
        return replace(check, sets=tuple(batch.elements.astype(np.float64)) * (check.status == "fail"))

    @cached_property
    def sizes(self) -> Check:
        """A file that declares any set size must take any."""
        fit = self.fit
        if fit.signature.declared_size or self.size or (fit.fixed and not self._declares_any_size):
            return Check("sizes", "pass", f"It runs on sets of {fit.size} elements.")
        refused = next((n for n in (fit.size + 1, 2 * fit.size + 1) if not self.native.accepts(n)), None)
        if refused is None:
            return Check("sizes", "pass", f"It runs on sets of {self.native.least_size} or more elements.")
        found = f"runs on sets of {fit.size} elements, but not of {refused}."
        if not self._declares_any_size:
            return Check("sizes", "pass", f"It {found}")
        shown = self.native.sample(refused).elements[0].astype(np.float64)
        return Check("sizes", "fail", f"It declares any set size, and {found}", sets=(shown,))

    @cached_property
    def graph(self) -> Check:
        """The set network, which every proof is about, must compute what the file does."""
        structure = self.fit.structure
        if structure.net.opaque:
            return Check("graph", "skipped", f"Only the runtime can run node {structure.net.opaque[0].name}.")
        run, alone = self.native.run, self.batch.status == "fail"
        batches = map(self.native.sample, [structure.only_size] if structure.only_size else self._sizes)
        return _worst(
            [self.agreement(batch, batch.one_by_one(run) if alone else run(batch)) for batch in batches]
        )

    def agreement(self, batch: Batch, outputs: Floats) -> Check:
        """Whether the set network gives these outputs. Two precisions differ more than two runs do."""
        slack = 1 if rounding.is_coarse(self.fit.trace.precision) else 8
        return self._compare("graph", ACTIONS["graph"], self.exact(batch), outputs, (batch,), slack)

    def exact(self, batch: Batch) -> Floats:
        """The set network's outputs, laid out as the runtime's."""
        return evaluate(self.fit.structure.net, self.native.vectors(batch), batch.context).reshape(
            len(batch), -1
        )

    def reordered(self, batch: Batch, run: Callable[[Batch], Floats], seed: int = 0) -> tuple[Batch, Floats]:
        """The sets in other orders, and their outputs. Those of elements are put back in the first order."""
        size, rng = batch.size, np.random.default_rng(batch.size + seed)
        plain = [np.roll(np.arange(size), 1), np.arange(size)[::-1]] * (
            len(batch) == SAMPLE_SETS and not seed
        )
        orders = np.array(plain + [rng.permutation(size) for _ in range(len(batch) - len(plain))])
        orders[(orders == np.arange(size)).all(axis=1)] = np.arange(size)[::-1]
        shuffled = batch.reordered(orders)
        outputs = run(shuffled)
        if self.fit.element_axis is not None:
            outputs = Batch(outputs.reshape(len(batch), size, -1)).reordered(orders.argsort(axis=1)).elements
        return shuffled, outputs.reshape(len(batch), -1)

    @property
    def _declares_any_size(self) -> bool:
        """Only ONNX promises this: a torch file's dynamic axes come with limits, or with no promise."""
        anchor, source = self.fit.signature.anchor, self.native.trials.source
        shape = next(one.shape for one in source.inputs if one.name == anchor.name)
        free = shape is not None and isinstance(shape[anchor.positions("set", "flat")[0]], str)
        return free and source.format == "onnx"

    @cached_property
    def _sizes(self) -> list[int]:
        size = self.fit.size
        others = [] if self.size or self.fit.fixed else [size + 4, max(5, self.fit.structure.least_size)]
        return [size, *filter(self.native.accepts, others)]

    def _order_at(self, size: int) -> Check:
        batch = self.native.sample(size)
        shuffled, outputs = self.reordered(batch, self.native.run)
        what = f"Reordering a set of {size} elements"
        what += ", and its outputs back," * (self.fit.element_axis is not None)
        return self._compare("order", what, self.native.run(batch), outputs, (batch, shuffled))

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
        moved = changes > slack * rounding.between_runs(first[finite], self.fit.trace.precision)
        # Where the network rounds, the runtime's own rounding can now and then move one set across a step.
        net = self.fit.structure.net
        if moved.sum() <= (bool(net.jumps) and not net.opaque):
            return Check(name, "pass", f"{what} leaves the output as it is.", float(changes.max()))
        worst, change = int(changes.argmax()), float(changes.max())
        sets = tuple(batch.elements[worst].astype(np.float64) for batch in inputs)
        return Check(name, "fail", f"{what} moves the output by {change:.3g}.", change, sets)


def _worst(checks: Sequence[Check]) -> Check:
    return min(checks, key=lambda check: ("fail", "skipped", "pass").index(check.status))
