"""Runs batches on the model's own runtime, within the shapes that it takes, and makes up inputs for it."""

from functools import cached_property

import numpy as np

from setaudit.arrays import Floats
from setaudit.errors import InputError
from setaudit.model.graph.source import Runner
from setaudit.model.runtime.feeds import Batch, as_seen, random_batch, rows_of_output
from setaudit.model.runtime.trial import Fit, Trials

SAMPLE_SETS = 4


class Native:
    """The runtime under one reading of the inputs."""

    def __init__(self, trials: Trials, fit: Fit) -> None:
        self.trials, self.fit = trials, fit
        self._runner = trials.runner(fit.output)
        self._accepted: dict[int, bool] = {fit.size: True}

    def run(self, batch: Batch, resized: bool = False) -> Floats:
        """One row per set: its output, or its real elements' outputs one after another.

        A fixed batch size is filled up with copies. `resized` erases declared lengths.
        """
        runner, fixed = self._resizable if resized else self._runner, self.fixed_batch
        if fixed is None:
            return self._call(runner, batch)
        filled = [np.arange(start, start + fixed) % len(batch) for start in range(0, len(batch), fixed)]
        return np.concatenate([self._call(runner, batch.take(chosen)) for chosen in filled])[: len(batch)]

    def accepts(self, size: int) -> bool:
        """Whether it runs on sets of this size, and gives an output of the usual shape."""
        if size not in self._accepted:
            shape = self._output_shape(size)
            self._accepted[size] = shape is not None and shape == self._output_shape(self.fit.size)
        return self._accepted[size]

    def sample(self, size: int) -> Batch:
        """Seeded sets that the model's input type holds exactly, and positive ones if it needs those."""
        return self._draw(size, self._needs_positive)

    def vectors(self, batch: Batch) -> Floats:
        """The elements as the set network takes them: token ids are embedded."""
        table = self.fit.structure.table
        return batch.elements if table is None else table[batch.elements[..., 0]]

    @cached_property
    def least_size(self) -> int:
        """The smallest set that runs, by bisection."""
        low, high = 0, self.fit.size
        while high - low > 1:
            middle = (low + high) // 2 if low else 1
            low, high = (low, middle) if self.accepts(middle) else (middle, high)
        return high

    @cached_property
    def fixed_batch(self) -> int | None:
        """The only number of sets that one call takes, if there is one."""
        fit = self.fit
        if fit.signature.declared_batch:
            return fit.signature.declared_batch
        batches = [self.trials.sample(fit.signature, count, fit.size) for count in (fit.batch, 1, 7)]
        try:
            widths = {self._call(self._runner, batch).shape[1] for batch in batches}
        except InputError:
            return fit.batch
        return None if len(widths) == 1 else fit.batch

    @cached_property
    def output_width(self) -> int:
        """The numbers that it gives for one set, or for one element."""
        numbers = self.run(self.sample(self.fit.size).take([0])).shape[1]
        return numbers if self.fit.element_axis is None else numbers // self.fit.size

    @property
    def pad_value(self) -> float | None:
        """What to fill padded rows with, or None if the model has no mask."""
        structure = self.fit.structure
        if structure.derived_mask:
            return structure.derived_mask.pad_value
        if structure.pad_token is not None:
            return structure.pad_token
        return 0 if self.fit.signature.has_mask else None

    @cached_property
    def _resizable(self) -> Runner:
        return self.trials.source.resizable_runner(self.fit.output)

    @cached_property
    def _needs_positive(self) -> bool:
        return not np.isfinite(self.run(self._draw(self.fit.size, positive=False))).all()

    def _draw(self, size: int, positive: bool) -> Batch:
        structure, signature = self.fit.structure, self.fit.signature
        batch = random_batch(
            signature, SAMPLE_SETS, size, 2 if structure.table is None else len(structure.table)
        )
        if structure.pad_token:
            batch.elements[batch.elements == structure.pad_token] = 0
        whole = list(self.fit.discrete)
        batch.elements[..., whole] = batch.elements[..., whole] > 0
        for feature, rows in structure.ids.items():
            batch.elements[..., feature] = np.random.default_rng(feature).integers(
                rows, size=(SAMPLE_SETS, size)
            )
        elements = np.abs(batch.elements) if positive else batch.elements
        return Batch(as_seen(signature, elements), None, batch.context)

    def _output_shape(self, size: int) -> tuple[float, ...] | None:
        """With the length of an element axis as a multiple of the size."""
        fit = self.fit
        if fit.signature.declared_size not in (None, size):
            return None
        outputs = self.trials.outputs(fit.signature, self.fixed_batch or 1, size)
        if outputs is None:
            return None
        shape = outputs[fit.output].shape if fit.output in outputs else ()
        return tuple(n / max(size, 1) if axis == fit.element_axis else n for axis, n in enumerate(shape))

    def _call(self, runner: Runner, batch: Batch) -> Floats:
        fit, size = self.fit, batch.elements.shape[1]
        output = self.trials.run(runner, fit.signature, batch)[fit.output]
        rows = rows_of_output(output, len(batch), fit.element_axis, size)
        if rows is None:
            raise InputError(
                f"{self.trials.source.path}: the output has no row for each set. Name another with --output."
            )
        if fit.element_axis is not None and batch.lengths is not None:
            rows = rows[:, : batch.lengths[0] * rows.shape[1] // size]
        return rows.astype(np.float64)
