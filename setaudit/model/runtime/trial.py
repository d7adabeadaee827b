"""Tries one reading of a model's inputs: does it run, and what structure does it give?"""

import difflib
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from setaudit.errors import InputError
from setaudit.model.graph.source import Runner, Source
from setaudit.model.graph.tensor import Graph, Tensor, note_precision
from setaudit.model.graph.trace import Trace, tracing
from setaudit.model.runtime.feeds import Batch, feeds_for, random_batch, rows_of_output
from setaudit.model.structure.analyse import Analysis, analyse
from setaudit.model.structure.signature import Signature
from setaudit.model.structure.summary import Structure
from setaudit.options.common import ModelOptions

Outputs = dict[str, NDArray[Any]]
_PRIMES = (5, 7, 11, 13, 17)


@dataclass(frozen=True)
class Fit:
    """A reading of the inputs under which the model runs and has a pooled output."""

    signature: Signature
    batch: int
    size: int
    """A number of sets and a set size that it runs at."""
    fixed: bool
    """It takes no other set size."""
    output: str
    structure: Structure
    trace: Trace
    stripped: bool
    """A final softmax or sigmoid was taken off."""
    declares_sizes: bool
    """The file says that it takes sets of any size."""


class Trials:
    """Runs and analyses one model file under different readings, remembering what ran."""

    def __init__(self, source: Source, options: ModelOptions) -> None:
        self.source, self.options = source, options
        self.declares_shapes = all(one.shape is not None for one in source.inputs)
        self.first_error: str | None = None
        self.unpooled: str | None = None
        """An output that was passed over because it has a value per element."""
        self.followed_unpooled = False
        """Analysis understood every node on the way to such an output."""
        self._runners: dict[str | None, Runner] = {None: source.runner()}
        self._seen: dict[Hashable, Outputs | None] = {}

    def runner(self, tensor: str) -> Runner:
        if any(tensor in outputs for outputs in self._seen.values() if outputs):
            return self._runners[None]
        if tensor not in self._runners:
            self._runners[tensor] = self.source.runner(tensor)
        return self._runners[tensor]

    def outputs(self, signature: Signature, batch: int, size: int) -> Outputs | None:
        """The model's outputs for some inputs of this shape, or None if it refuses them."""
        layout = tuple((one.shape(batch, size), one.dtype, one.role) for one in signature.inputs)
        key = (layout, batch if signature.anchor.positions("flat") else 0, signature.takes_tokens)
        if key not in self._seen:
            try:
                self._seen[key] = self._runners[None](
                    feeds_for(signature, random_batch(signature, batch, size))
                )
            except Exception as error:  # the runtimes' errors share no other base class
                self._seen[key] = None
                self.first_error = self.first_error or _last_line(error)
        return self._seen[key]

    def fit(self, signature: Signature, sizes: Sequence[int], batches: Sequence[int] = ()) -> Fit | None:
        """The fit at the first of these sizes that runs."""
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
                if outputs:
                    return self._analyse(signature, batch, size)
        return None

    def ignores_order(self, fit: Fit) -> bool:
        """A quick test, to choose between readings that analysis cannot tell apart."""
        batch = random_batch(fit.signature, fit.batch, fit.size)
        shuffled = replace(batch, elements=batch.elements[:, np.random.default_rng(0).permutation(fit.size)])
        first, second = (self._tensor(fit.signature, fit.output, one) for one in (batch, shuffled))
        return bool(np.allclose(first, second, rtol=1e-3, atol=1e-5))

    def _analyse(self, signature: Signature, batch: int, size: int) -> Fit | None:
        others = [] if signature.declared_size else [size + 1, size - 1]
        other = next((n for n in others if n > 0 and self.outputs(signature, batch, n)), None)
        graph = self._lower(signature, batch, size)
        for asked in self._wanted(graph):
            name = _before_squashing(self.source.path, graph, asked) if self.options.logits else asked
            found = analyse(graph.tensors[name], graph.trace, signature, batch, size, other is None)
            if found.doubtful_lengths and not any("=lengths" in role for role in self.options.input):
                return None
            if not self._is_pooled(signature, name, found, batch, size, other):
                self.unpooled = self.unpooled or name
                self.followed_unpooled |= not found.structure.net.opaque and len(graph.outputs) == 1
                continue
            if found.splits_batch and not signature.declared_batch and self.outputs(signature, 1, size):
                graph = self._lower(signature, 1, size)
                found = analyse(graph.tensors[name], graph.trace, signature, 1, size, other is None)
            return Fit(
                signature=signature,
                batch=batch,
                size=size,
                fixed=other is None,
                output=name,
                structure=found.structure,
                trace=graph.trace,
                stripped=name != asked,
                declares_sizes=self._declares_any_size(signature),
            )
        return None

    def _declares_any_size(self, signature: Signature) -> bool:
        """Only ONNX promises this: a torch file's dynamic axes come with limits, or with no promise."""
        anchor = signature.anchor
        shape = next(one.shape for one in self.source.inputs if one.name == anchor.name)
        free = shape is not None and isinstance(shape[anchor.positions("set", "flat")[0]], str)
        return free and self.source.format == "onnx"

    def _tensor(self, signature: Signature, name: str, batch: Batch) -> NDArray[Any]:
        return run_checked(self.source.path, self.runner(name), signature, batch)[name]

    def _lower(self, signature: Signature, batch: int, size: int) -> Graph:
        with tracing(Trace()) as trace:
            for spec in signature.inputs:
                note_precision(spec.dtype)
            return self.source.lower(signature.tensors(batch, size), trace)

    def _wanted(self, graph: Graph) -> list[str]:
        name = self.options.output
        if name is None:
            return [name for name, tensor in graph.outputs.items() if tensor.kind == "float"]
        if name not in graph.tensors:
            nearest = ", ".join(difflib.get_close_matches(name, list(graph.tensors), 3, 0))
            raise InputError(
                f"{self.source.path}: has no output or tensor named {name}. Its outputs are "
                f"{', '.join(graph.outputs)}; the nearest names are {nearest}."
            )
        return [name]

    def _is_pooled(
        self, signature: Signature, name: str, found: Analysis, batch: int, size: int, other: int | None
    ) -> bool:
        def output(n: int) -> NDArray[Any]:
            known = self.outputs(signature, batch, n) or {}
            return (
                known[name]
                if name in known
                else self._tensor(signature, name, random_batch(signature, batch, n))
            )

        if rows_of_output(output(size), batch) is None:
            return False
        if other is not None and output(other).shape != output(size).shape:
            return False
        return found.pooled or (other is not None and bool(found.structure.net.opaque))


def run_checked(path: Path, runner: Runner, signature: Signature, batch: Batch) -> Outputs:
    try:
        return runner(feeds_for(signature, batch))
    except Exception as error:  # the runtimes' errors share no other base class
        raise InputError(
            f"{path}: fails on sets of {batch.elements.shape[1]} elements ({_last_line(error)}). "
            "Check the inputs' roles (--input) and the data's features."
        ) from error


def _last_line(error: Exception) -> str:
    """The part of a runtime's error that says what went wrong."""
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return " ".join((lines[-1] if "TorchScript" in str(error) else " ".join(lines)).split())[:240]


def _before_squashing(path: Path, graph: Graph, name: str) -> str:
    """The name of the tensor that a final softmax, log-softmax or sigmoid takes; `name` if there is none."""

    def unwrapped(tensor: Tensor) -> Tensor:
        while tensor.op in ("copy", "reshape", "transpose") or tensor.attrs.get("kind") == "log":
            tensor = tensor.inputs[0]
        return tensor

    last = unwrapped(graph.tensors[name])
    if last.op != "softmax" and last.attrs.get("kind") != "sigmoid":
        return name
    names = {tensor: known for known, tensor in graph.tensors.items()}
    logits = last.inputs[0]
    while logits not in names and logits.op in ("copy", "reshape"):
        logits = logits.inputs[0]
    if logits not in names:
        raise InputError(
            f"{path}: --logits cannot reach the input of node {last.name}, which lies in a branch or is "
            "overwritten. Export the model without that node, or leave out --logits."
        )
    return names[logits]
