"""A torch.export file. Its native runtime is torch's own kernels, called step by step from the archive."""

import math
import operator
import warnings
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import torch

from setaudit.errors import InputError
from setaudit.model.graph.aten import scalars
from setaudit.model.graph.aten.archive import ExportedStep, ValueName, read_program
from setaudit.model.graph.aten.calls import Calls
from setaudit.model.graph.aten.values import (
    Forward,
    leaves,
    mapped,
    run_operator,
    runner_of,
    tensors_in,
    unfollowed,
)
from setaudit.model.graph.source import Runner
from setaudit.model.graph.tensor import Graph, Tensor, opaque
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
_WITHOUT_EFFECT = ("torch.ops.profiler.", "torch.ops.aten._assert_", "torch.ops.aten.sym_constrain_range")
_PURE_PYTHON = ("_operator.", "math.", "torch.sym_", "torch._sym_")


class ExportedSource:
    """The `Source` of a `.pt2` file."""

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
        values = {**mapped(calls.stored, self.program.weights), **inputs}
        trace.changes_state = next(iter(self.program.updates.values()), None)
        try:
            with torch.no_grad(), warnings.catch_warnings(action="ignore"):
                for step, function in self._steps:
                    trace.enter(step.name)
                    with _autocast(step):
                        _store(step, _lowered(calls, step, function, _bind(step, function, values)), values)
        except Exception as error:  # an effect that cannot be followed leaves the whole model opaque
            return unfollowed(self.runner(), inputs, error)
        tensors = calls.final(values)
        return Graph({name: tensors[name] for name in self.program.outputs}, tensors, trace)

    def runner(self, tensor: str | None = None) -> Runner:
        unchecked = self.on_tensors(tensor)

        def forward(*tensors: torch.Tensor) -> Mapping[str, torch.Tensor]:
            self._check_lengths(tensors)
            return unchecked(*tensors)

        return runner_of(self.inputs, forward)

    def resizable_runner(self, tensor: str) -> Runner:
        return runner_of(self.inputs, self.on_tensors(tensor))

    def on_tensors(self, tensor: str | None, device: str = "cpu") -> Forward:
        """The model on torch's own tensors of any lengths, giving its outputs and this inner tensor."""
        weights = mapped(lambda weight: weight.to(device), self.program.weights)
        return lambda *tensors: self._run(tensors, weights, tensor, device)

    def with_free_batch(self) -> None:
        return None

    def lengths(self) -> list[int]:
        found = [leaf for step in self.program.steps for leaf in leaves(step.arguments) if type(leaf) is int]
        return [*(end for one in self.program.ranges.values() for end in (one[0], one[-1])), *found]

    def _run(
        self, tensors: tuple[torch.Tensor, ...], weights: dict[str, Any], extra: str | None, device: str
    ) -> dict[str, torch.Tensor]:
        values: dict[str, Any] = {one.name: tensor for one, tensor in zip(self.inputs, tensors, strict=True)}
        values |= weights
        for step, function in self._steps:
            arguments = _bind(step, function, values, device)
            with _autocast(step):
                on_sizes = step.target in _ON_SIZES
                result = function(*arguments.values()) if on_sizes else run_operator(function, arguments)
            _store(step, result, values)
        for name, new in self.program.updates.items():
            weights[name].copy_(values[new].detach())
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

    def _operator(self, step: ExportedStep) -> Any:
        if step.target in _ON_SIZES:
            return _ON_SIZES[step.target][0]
        prefix, _, rest = step.target.partition("aten.")
        name, _, overload = rest.partition(".")
        if prefix == "torch.ops." and name not in _TOUCHES_FILES and not name.startswith("__get"):
            found = getattr(getattr(torch.ops.aten, name, None), overload, None)
            if isinstance(found, torch._ops.OpOverload):
                if unknown := step.arguments.keys() - {one.name for one in found._schema.arguments}:
                    raise InputError(
                        f"{self.path}: gives {step.target} the argument {min(unknown)}, which torch "
                        f"{torch.__version__} does not know. Install the torch that exported it."
                    )
                return found
        raise InputError(
            f"{self.path}: calls {step.target}, which is not a standard operator. Export it to ONNX."
        )


def _needed(steps: tuple[ExportedStep, ...]) -> list[ExportedStep]:
    """The steps without assertions and profiling, and without the tests on sizes that only feed those."""
    kept: list[ExportedStep] = []
    used: set[ValueName] = set()
    for step in reversed(steps):
        unused = used.isdisjoint(leaves(step.outputs))
        if not (step.target.startswith(_WITHOUT_EFFECT) or (unused and step.target.startswith(_PURE_PYTHON))):
            kept.append(step)
            used.update(one for one in leaves(step.arguments) if isinstance(one, ValueName))
    return kept[::-1]


def _autocast(step: ExportedStep) -> AbstractContextManager[Any]:
    return torch.autocast("cpu", step.autocast) if step.autocast else nullcontext()


def _lowered(calls: Calls, step: ExportedStep, function: Any, arguments: dict[str, Any]) -> Any:
    name = _ON_SIZES[step.target][1] if step.target in _ON_SIZES else function._schema.name
    if step.target not in _ON_SIZES and name not in scalars.ALWAYS:
        return calls.call(function, arguments)
    try:
        return calls.ask(scalars.ALWAYS.get(name) or scalars.ON_NUMBERS[name], list(arguments.values()))
    except Exception:  # a number that cannot be followed must end as an opaque node
        return opaque(tensors_in(arguments), (), "float", f"is {step.target} in a form with no rule")


def _bind(
    step: ExportedStep, function: Any, values: Mapping[str, Any], device: str = "cpu"
) -> dict[str, Any]:
    given = mapped(lambda leaf: values[leaf.name] if isinstance(leaf, ValueName) else leaf, step.arguments)
    if step.target in _ON_SIZES:
        return given
    given["device"] = torch.device(device)
    return {one.name: given.get(one.name, one.default_value) for one in function._schema.arguments}


def _store(step: ExportedStep, result: Any, values: dict[str, Any]) -> None:
    if any(isinstance(output, ValueName) for output in leaves(step.outputs)):
        for output, value in zip(leaves(step.outputs), leaves(result), strict=True):
            if isinstance(output, ValueName):
                values[output.name] = value
