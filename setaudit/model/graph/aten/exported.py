"""A torch.export file. Its native runtime is torch's own kernels, called step by step from the archive."""

import math
import operator
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

from setaudit.errors import InputError
from setaudit.model.graph.aten import scalars
from setaudit.model.graph.aten.archive import Name, Step, read_program
from setaudit.model.graph.aten.calls import Calls, run_operator
from setaudit.model.graph.aten.values import from_torch, leaves, mapped, runner_of
from setaudit.model.graph.source import Runner
from setaudit.model.graph.tensor import Graph, Tensor, note_precision, opaque
from setaudit.model.graph.trace import Trace

_ON_SIZES: dict[str, tuple[Callable[..., Any], str]] = {
    **{
        f"_operator.{name}": (getattr(operator, name), f"aten::{name}")
        for name in ("add", "sub", "mul", "neg", "pow", "floordiv", "eq", "ne", "lt", "le", "gt", "ge")
    },
    "_operator.mod": (operator.mod, "aten::remainder"),
    "_operator.truediv": (operator.truediv, "aten::div"),
    "math.trunc": (math.trunc, "aten::Int"),
    "torch._sym_sqrt": (math.sqrt, "aten::sqrt"),
    "torch.sym_float": (float, "aten::Float"),
    "torch.sym_max": (max, "prim::max"),
    "torch.sym_min": (min, "prim::min"),
}
"""Python arithmetic on sizes: how to run each function, and the rule that lowers it."""

_TOUCHES_FILES = ("from_file", "save", "load", "_print")


class ExportedSource:
    format = "pt2"
    sizes_are_examples = False

    def __init__(self, path: Path) -> None:
        self.path = path
        self.files: tuple[Path, ...] = (path,)
        self.program = read_program(path)
        self.inputs = self.program.inputs
        self._steps = [(step, self._operator(step)) for step in _needed(self.program.steps)]

    def lower(self, inputs: Mapping[str, Tensor], trace: Trace) -> Graph:
        calls = Calls()
        weights = mapped(from_torch, self.program.weights)
        calls.stored.update(weights.values())
        values = {**weights, **inputs}
        for weight in self.program.weights.values():
            note_precision(weight.dtype)
        for step, function in self._steps:
            trace.enter(step.name)
            arguments = _bind(step, function, values)
            name = _ON_SIZES[step.target][1] if step.target in _ON_SIZES else function._schema.name
            try:
                if step.target in _ON_SIZES or name in scalars.ALWAYS:
                    result = {**scalars.ON_NUMBERS, **scalars.ALWAYS}[name](
                        *calls.read(list(arguments.values()))
                    )
                else:
                    result = calls.call(function, arguments)
            except Exception:  # whatever cannot be followed must end as an opaque node
                sources = [leaf for leaf in leaves(arguments) if isinstance(leaf, Tensor)]
                result = opaque(sources, (), "float", f"is {step.target} in a form with no rule")
            _store(step, result, values)
        tensors = {name: calls.read(value) for name, value in values.items() if isinstance(value, Tensor)}
        return Graph(
            {name: tensors[name] for name in self.program.outputs if name in tensors}, tensors, trace
        )

    def runner(self, tensor: str | None = None) -> Runner:
        def forward(*tensors: torch.Tensor) -> dict[str, torch.Tensor]:
            self._check_lengths(tensors)
            return self._run(tensors, tensor)

        return runner_of(self.inputs, forward)

    def resizable_runner(self, tensor: str) -> Runner:
        return runner_of(self.inputs, lambda *tensors: self._run(tensors, tensor))

    def with_free_batch(self) -> None:
        return None

    def lengths(self) -> list[int]:
        found = [leaf for step in self.program.steps for leaf in leaves(step.arguments) if type(leaf) is int]
        return [*(end for one in self.program.ranges.values() for end in (one[0], one[-1])), *found]

    def _run(self, tensors: tuple[torch.Tensor, ...], extra: str | None) -> dict[str, torch.Tensor]:
        values: dict[str, Any] = {one.name: tensor for one, tensor in zip(self.inputs, tensors, strict=True)}
        values |= self.program.weights
        for step, function in self._steps:
            arguments = _bind(step, function, values)
            _store(
                step,
                function(*arguments.values())
                if step.target in _ON_SIZES
                else run_operator(function, arguments),
                values,
            )
        wanted = [*self.program.outputs, *filter(None, [extra])]
        return {name: values[name] for name in wanted if isinstance(values[name], torch.Tensor)}

    def _check_lengths(self, tensors: tuple[torch.Tensor, ...]) -> None:
        for one, tensor in zip(self.inputs, tensors, strict=True):
            for declared, length in zip(one.shape or (), tensor.shape, strict=True):
                allowed = (
                    [declared] if isinstance(declared, int) else self.program.ranges.get(declared, [length])
                )
                if length not in allowed:
                    raise ValueError(f"the export does not cover {one.name} of shape {list(tensor.shape)}")

    def _operator(self, step: Step) -> Any:
        if step.target in _ON_SIZES:
            return _ON_SIZES[step.target][0]
        prefix, _, rest = step.target.partition("aten.")
        name, _, overload = rest.partition(".")
        if prefix == "torch.ops." and name not in _TOUCHES_FILES and not name.startswith("__get"):
            found = getattr(getattr(torch.ops.aten, name, None), overload, None)
            if isinstance(found, torch._ops.OpOverload):
                return found
        raise InputError(
            f"{self.path}: calls {step.target}, which is not a standard operator. Export it to ONNX."
        )


def _needed(steps: tuple[Step, ...]) -> list[Step]:
    """The steps without assertions, and without the tests on sizes that only feed those."""
    kept: list[Step] = []
    used: set[str] = set()
    for step in reversed(steps):
        unused = not any(isinstance(one, Name) and one.name in used for one in leaves(step.outputs))
        if (
            "_assert" in step.target
            or "constrain_range" in step.target
            or (unused and "aten." not in step.target)
        ):
            continue
        kept.append(step)
        used.update(one.name for one in leaves(step.arguments) if isinstance(one, Name))
    return kept[::-1]


def _bind(step: Step, function: Any, values: Mapping[str, Any]) -> dict[str, Any]:
    given = mapped(lambda leaf: values[leaf.name] if isinstance(leaf, Name) else leaf, step.arguments)
    if step.target in _ON_SIZES:
        return given
    return {one.name: given.get(one.name, one.default_value) for one in function._schema.arguments}


def _store(step: Step, result: Any, values: dict[str, Any]) -> None:
    results = list(leaves(result))
    for position, output in enumerate(leaves(step.outputs)):
        if isinstance(output, Name):
            values[output.name] = results[min(position, len(results) - 1)]
