"""Tries one reading of a model's inputs: does it run, and what structure does it give?"""

import time
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from setaudit.arrays import Bools, Ints
from setaudit.errors import InputError
from setaudit.model.graph.size import traced
from setaudit.model.graph.source import Runner, Source
from setaudit.model.graph.tensor import Graph, Tensor, note_precision
from setaudit.model.graph.trace import Trace, tracing
from setaudit.model.runtime import usage
from setaudit.model.runtime.feeds import Batch, feeds_for, random_batch, rows_of_output
from setaudit.model.structure.analyse import Analysis, analyse
from setaudit.model.structure.signature import Signature
from setaudit.model.structure.summary import Structure
from setaudit.options.common import ModelOptions

if TYPE_CHECKING:
    from setaudit.model.guards.runner import GuardRunner

Outputs = dict[str, NDArray[Any]]
_PRIMES = (5, 7, 11, 13, 17)


@dataclass(frozen=True, eq=False)
class Fit:
    """A reading of the inputs under which the model runs and has a value for each set, or each element."""

    signature: Signature
    batch: int
    size: int
    """A number of sets and a set size that it runs at."""
    fixed: bool
    """It takes no other set size."""
    output: str
    element_axis: int | None
    """The output's axis that lists the elements, if it is not pooled."""
    structure: Structure
    graph: Graph
    stripped: bool
    """A final softmax or sigmoid was taken off."""
    passed_over: tuple[str, ...]
    """Earlier outputs that may be the ones that matter."""
    guard: "GuardRunner | None" = None
    """The guard that the file is, if it is one."""

    @property
    def trace(self) -> Trace:
        """What the reader noted besides the tensors."""
        return self.graph.trace

    @property
    def tensor(self) -> Tensor:
        """The audited output in the tensor graph."""
        return self.graph.tensors[self.output]

    @cached_property
    def indices(self) -> dict[str, bool]:
        """The inputs that pick entries of another tensor, and whether it is a computed one."""
        return usage.index_inputs(self.tensor)

    @cached_property
    def discrete(self) -> dict[int, usage.Discrete]:
        """The features that are not real numbers."""
        return usage.discrete_features(self.structure, self.signature, self.indices)

    @cached_property
    def continuous(self) -> Bools:
        """For each feature of the inputs, whether any real number is valid."""
        tokens = self.signature.takes_tokens
        return np.array([not tokens and at not in self.discrete for at in range(self.signature.width)])


class Trials:
    """Runs and analyses one model file under different readings, remembering what ran."""

    def __init__(self, source: Source, options: ModelOptions) -> None:
        self.source, self.options = source, options
        self.first_error: str | None = None
        self.no_output: str | None = None
        """Why a reading that ran had nothing to audit."""
        self.wasted = 0.0
        """CPU seconds spent on inputs that the model refused."""
        self._runners: dict[str | None, Runner] = {None: source.runner()}
        self._seen: dict[Hashable, Outputs | None] = {}
        self._whole = False

    def runner(self, tensor: str) -> Runner:
        """The native runtime, giving at least this tensor."""
        if any(tensor in outputs for outputs in self._seen.values() if outputs):
            return self._runners[None]
        if tensor not in self._runners:
            self._runners[tensor] = self.source.runner(tensor)
        return self._runners[tensor]

    def run(self, runner: Runner, signature: Signature, batch: Batch) -> Outputs:
        """The runtime's outputs, with its errors as setaudit's."""
        try:
            return runner(feeds_for(signature, batch))
        except Exception as error:  # the runtimes' errors share no other base class
            raise InputError(
                f"{self.source.path}: fails on sets of {batch.elements.shape[1]} elements "
                f"({_last_line(error)}). Check the inputs' roles (--input) and the data's features."
            ) from error

    def sample(self, signature: Signature, batch: int, size: int) -> Batch:
        """Inputs for a trial. They are all 0 or 1 if the model has taken other numbers for bad indices."""
        drawn = random_batch(signature, batch, size)
        return replace(drawn, elements=1.0 * (drawn.elements > 0)) if self._whole else drawn

    def outputs(self, signature: Signature, batch: int, size: int) -> Outputs | None:
        """The model's outputs for some inputs of this shape, or None if it refuses them."""
        layout = tuple((one.shape(batch, size), one.dtype, one.role) for one in signature.inputs)
        key = (layout, batch if signature.anchor.positions("flat") else 0, signature.takes_tokens)
        if key not in self._seen:
            self._seen[key], error = self._attempt(signature, batch, size)
            if not self._whole and any(word in error.lower() for word in ("index", "indices", "class value")):
                self._whole = True
                self._seen[key], _ = self._attempt(signature, batch, size)
                self._whole = self._seen[key] is not None
        return self._seen[key]

    def tensor(self, signature: Signature, name: str, batch: int, size: int) -> NDArray[Any]:
        """An output or internal tensor, for some inputs of this shape."""
        known = self.outputs(signature, batch, size) or {}
        if name in known:
            return known[name]
        return self.run(self.runner(name), signature, self.sample(signature, batch, size))[name]

    def fit(
        self,
        signature: Signature,
        sizes: Sequence[int],
        batches: Sequence[int] = (),
        output: str | None = None,
    ) -> Fit | None:
        """The fit at the first of these sizes that runs. `output` stands in for `--output`."""
        declared = signature.declared_batch
        for size in [signature.declared_size] if signature.declared_size else sizes:
            taken = {size, *(length for one in signature.inputs for length in one.features)}
            unmistakable = next((prime for prime in _PRIMES if prime not in taken), _PRIMES[0])
            for batch in [declared] if declared else [unmistakable, 2, 1, *batches]:
                outputs = self.outputs(signature, batch, size)
                if outputs and signature.having("batch"):  # the file may fix the number of sets
                    batch = next(
                        (len(one) for one in outputs.values() if one.ndim and len(one) != batch * size), batch
                    )
                    outputs = self.outputs(signature, batch, size)
                if outputs is not None:
                    return self._analyse(signature, batch, size, output or self.options.output)
        return None

    def ignores_order(self, fit: Fit) -> bool:
        """A quick test, to choose between readings that analysis cannot tell apart."""
        batch, order = (
            self.sample(fit.signature, fit.batch, fit.size),
            np.random.default_rng(0).permutation(fit.size),
        )
        return self._agree(fit, batch, batch.reordered(np.tile(order, (fit.batch, 1))), order)

    def hides_padding(self, fit: Fit) -> bool:
        """A quick test that rows behind the mask do not matter, unless the model is random anyway."""
        real = np.arange(max(fit.size - 2, 1))
        batch = replace(
            self.sample(fit.signature, fit.batch, fit.size), lengths=np.full(fit.batch, len(real))
        )
        other = batch.reordered(np.tile(np.resize(real, fit.size), (fit.batch, 1)))
        other.elements[:, len(real) :] *= np.where(fit.continuous, 10, 1)
        return self._agree(fit, batch, other, real) or not self._agree(fit, batch, batch, real)

    def _agree(self, fit: Fit, first: Batch, second: Batch, rows: Ints) -> bool:
        """`rows` are the elements of `first` that `second` starts with."""
        outputs = [
            self.run(self.runner(fit.output), fit.signature, one)[fit.output] for one in (first, second)
        ]
        if fit.element_axis is not None and outputs[0].shape[fit.element_axis] == fit.size:
            outputs = [
                outputs[0].take(rows, fit.element_axis),
                outputs[1].take(range(len(rows)), fit.element_axis),
            ]
        return bool(np.allclose(outputs[0], outputs[1], rtol=1e-3, atol=1e-5))

    def _attempt(self, signature: Signature, batch: int, size: int) -> tuple[Outputs | None, str]:
        start = time.process_time()
        try:
            return self._runners[None](feeds_for(signature, self.sample(signature, batch, size))), ""
        except Exception as error:  # the runtimes' errors share no other base class
            self.first_error = self.first_error or _last_line(error)
            self.wasted += time.process_time() - start
            return None, _last_line(error)

    def _analyse(self, signature: Signature, batch: int, size: int, named: str | None) -> Fit | None:
        """The first output with a value for each set, or else the first with one for each element."""
        others = [] if signature.declared_size else [size + 1, size - 1]
        other = next((n for n in others if n > 0 and self.outputs(signature, batch, n) is not None), None)
        graph, path, unpooled = self._lower(signature, batch, size), self.source.path, None
        emitted = self.outputs(signature, batch, size) or {}
        wanted = [usage.named_tensor(path, graph, named)] if named else _float_outputs(graph, emitted)
        for asked in wanted:
            name = usage.before_squashing(path, graph, asked) if self.options.logits else asked
            found = analyse(graph.tensors[name], graph.trace, signature, batch, size, other is None)
            if found.doubtful_lengths and not any("=lengths" in role for role in self.options.input):
                return None
            earlier = () if named else usage.passed_over(graph, asked)
            fit = Fit(
                signature,
                batch,
                size,
                other is None,
                name,
                None,
                found.structure,
                graph,
                name != asked,
                earlier,
            )
            if not self._is_pooled(fit, found, other):
                axis = self._element_axis(fit, other)
                if unpooled is None and axis is not None:
                    unpooled = replace(fit, element_axis=axis)
            elif found.splits_batch and not signature.declared_batch and self.outputs(signature, 1, size):
                graph = self._lower(signature, 1, size)
                found = analyse(graph.tensors[name], graph.trace, signature, 1, size, other is None)
                return replace(fit, batch=1, structure=found.structure, graph=graph)
            else:
                return fit
        self.no_output = self.no_output or (None if unpooled else _why_no_output(graph, wanted))
        return unpooled

    def _lower(self, signature: Signature, batch: int, size: int) -> Graph:
        with tracing(Trace()) as trace:
            for spec in signature.inputs:
                note_precision(spec.dtype)
            return self.source.lower(signature.tensors(batch, size), trace)

    def _is_pooled(self, fit: Fit, found: Analysis, other: int | None) -> bool:
        output = self.tensor(fit.signature, fit.output, fit.batch, fit.size)
        if rows_of_output(output, fit.batch) is None:
            return False
        if (
            other is not None
            and self.tensor(fit.signature, fit.output, fit.batch, other).shape != output.shape
        ):
            return False
        return found.pooled or (other is not None and bool(found.structure.net.opaque))

    def _element_axis(self, fit: Fit, other: int | None) -> int | None:
        """The only axis whose length follows the set size, if it has one entry for each element."""
        output = self.tensor(fit.signature, fit.output, fit.batch, fit.size)
        if other is None:
            free = [axis for axis, dim in enumerate(fit.tensor.shape) if dim != traced(dim)]
            axes = free or [axis for axis, length in enumerate(output.shape) if length == fit.size]
        else:
            shape = self.tensor(fit.signature, fit.output, fit.batch, other).shape
            axes = [
                axis for axis, pair in enumerate(zip(shape, output.shape, strict=False)) if len({*pair}) > 1
            ]
        if (
            len(axes) != 1
            or output.ndim <= axes[0]
            or output.shape[axes[0]] not in (fit.size, fit.batch * fit.size)
        ):
            return None
        return None if rows_of_output(output, fit.batch, axes[0], fit.size) is None else axes[0]


def _float_outputs(graph: Graph, emitted: Outputs) -> list[str]:
    """A model's only output is audited even if it ignores the set."""
    floats = [name for name, one in graph.outputs.items() if one.kind == "float" and name in emitted]
    return [name for name in floats if len(graph.outputs) == 1 or usage.reads_set(graph.outputs[name])]


def _why_no_output(graph: Graph, wanted: Sequence[str]) -> str:
    if wanted:
        return (
            f"{wanted[0]} has neither one value for each set nor one for each element. "
            "Name another output or internal tensor with --output, or the set axis with --set-axis."
        )
    scores = usage.last_scores(graph)
    example = f", such as {scores}, from which they are computed" if scores else ""
    return (
        f"none of its outputs ({', '.join(graph.outputs)}) is a float tensor that depends on the set. "
        f"Name an output or internal tensor with --output{example}."
    )


def _last_line(error: Exception) -> str:
    """The part of a runtime's error that says what went wrong."""
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return " ".join((lines[-1] if "TorchScript" in str(error) else " ".join(lines)).split())[:240]
