"""Runs batches on the model's own runtime, within the shapes that it takes."""

from functools import cached_property

import numpy as np

from setaudit.arrays import Floats
from setaudit.errors import InputError
from setaudit.model.graph.source import Runner
from setaudit.model.runtime.feeds import Batch, random_batch, rows_of_output
from setaudit.model.runtime.trial import Fit, Trials, run_checked


class Native:
    def __init__(self, trials: Trials, fit: Fit) -> None:
        self._trials, self._fit = trials, fit
        self._runner = trials.runner(fit.output)
        self._accepted: dict[int, bool] = {fit.size: True}

    def run(self, batch: Batch, resized: bool = False) -> Floats:
        """One row per set. A fixed batch size is filled up with copies. `resized` erases declared lengths."""
        runner, fixed = self._resizable if resized else self._runner, self.fixed_batch
        if fixed is None:
            return self._call(runner, batch)
        filled = [np.arange(start, start + fixed) % len(batch) for start in range(0, len(batch), fixed)]
        return np.concatenate([self._call(runner, batch.take(chosen)) for chosen in filled])[: len(batch)]

    def accepts(self, size: int) -> bool:
        if size not in self._accepted:
            fit = self._fit
            usual, tried = (self._output_shapes(n) for n in (fit.size, size))
            self._accepted[size] = bool(tried) and tried.get(fit.output) == usual.get(fit.output)
        return self._accepted[size]

    @cached_property
    def least_size(self) -> int:
        """The smallest set that runs, by bisection."""
        low, high = 0, self._fit.size
        while high - low > 1:
            middle = (low + high) // 2 if low else 1
            low, high = (low, middle) if self.accepts(middle) else (middle, high)
        return high

    @cached_property
    def fixed_batch(self) -> int | None:
        fit = self._fit
        if fit.signature.declared_batch:
            return fit.signature.declared_batch
        batches = [random_batch(fit.signature, count, fit.size) for count in (fit.batch, 1, 7)]
        try:
            widths = {self._call(self._runner, batch).shape[1] for batch in batches}
        except InputError:
            return fit.batch
        return None if len(widths) == 1 else fit.batch

    @cached_property
    def _resizable(self) -> Runner:
        return self._trials.source.resizable_runner(self._fit.output)

    def _output_shapes(self, size: int) -> dict[str, tuple[int, ...]]:
        signature = self._fit.signature
        if signature.declared_size not in (None, size):
            return {}
        outputs = self._trials.outputs(signature, self.fixed_batch or 1, size) or {}
        return {name: output.shape for name, output in outputs.items()}

    def _call(self, runner: Runner, batch: Batch) -> Floats:
        path = self._trials.source.path
        rows = rows_of_output(
            run_checked(path, runner, self._fit.signature, batch)[self._fit.output], len(batch)
        )
        if rows is None:
            raise InputError(f"{path}: the output has no row for each set. Name another with --output.")
        return rows.astype(np.float64)
