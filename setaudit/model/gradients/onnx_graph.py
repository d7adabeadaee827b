"""Runs an ONNX graph on torch tensors, so that autograd sees it. A node with no rule runs natively."""

import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor

from setaudit.model.gradients.estimate import with_estimated_gradient
from setaudit.model.gradients.onnx_rules import BEFORE_OPSET_13, RULES
from setaudit.model.graph.onnx.lower import native_session

_RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")


class TorchGraph:
    """The part of `model` that computes the tensors `outputs`, as a function of its inputs by name."""

    def __init__(self, model: onnx.ModelProto, outputs: Sequence[str], device: str = "cpu") -> None:
        self.model, self.device = model, device
        self.opset = max(
            (one.version for one in model.opset_import if one.domain in ("", "ai.onnx")), default=0
        )
        self.estimated: set[str] = set()
        """The operators whose gradients have been estimated so far."""
        self._body = _Body(self, model.graph, outputs)

    def __call__(self, feeds: Mapping[str, Any]) -> list[Any]:
        with nullcontext() if self.device == "cpu" else torch.device(self.device):
            return self._body.run(feeds)

    def tensor(self, stored: onnx.TensorProto) -> Tensor:
        """A stored tensor, on the device."""
        return torch.from_numpy(numpy_helper.to_array(stored).copy()).to(self.device)


class _Body:
    """A graph or a subgraph, less the nodes that its outputs do not need."""

    def __init__(self, whole: TorchGraph, graph: onnx.GraphProto, outputs: Sequence[str] = ()) -> None:
        self.inputs = [one.name for one in graph.input]
        self.outputs = list(outputs) or [one.name for one in graph.output]
        self.reads, self.nodes = set(self.outputs), []
        for node in reversed(graph.node):
            if self.reads.intersection(node.output):
                self.nodes.append(step := _Node(whole, node))
                self.reads.update(filter(None, node.input), *(body.reads for body in step.bodies))
        self.weights = {one.name: whole.tensor(one) for one in graph.initializer if one.name in self.reads}

    def run(self, scope: Mapping[str, Any], *inputs: Any) -> list[Any]:
        values = {**scope, **self.weights, **dict(zip(self.inputs, inputs, strict=False))}
        for node in reversed(self.nodes):
            values.update(zip(node.outputs, node.run(values), strict=False))
        return [values[name] for name in self.outputs]


class _Node:
    def __init__(self, whole: TorchGraph, proto: onnx.NodeProto) -> None:
        self.whole, self.proto, self.kind = whole, proto, proto.op_type
        self.inputs, self.outputs = list(proto.input), list(proto.output)
        self.attributes = {one.name: self._attribute(one) for one in proto.attribute}
        self.bodies = [one for one in self.attributes.values() if isinstance(one, _Body)]
        if self.kind == "Split":
            self.attributes["num_outputs"] = len(self.outputs)
        rules = {**RULES, **BEFORE_OPSET_13} if whole.opset < 13 and self.kind in BEFORE_OPSET_13 else RULES
        self._rule = rules.get(self.kind) if proto.domain in ("", "ai.onnx") else None
        self._session: Any = None
        self._random = self.kind.startswith(_RANDOM)
        self._last: tuple[Any, Sequence[Any]] | None = None
        if self.kind == "Constant" and "value" in self.attributes:
            self._last = [], [self.attributes["value"]]

    def run(self, values: Mapping[str, Any]) -> Sequence[Any]:
        """Most nodes of an export compute shapes. Given the same tensors as last time, they are not rerun."""
        inputs = [values[name] if name else None for name in self.inputs]
        if self.bodies:
            return _CONTROL[self.kind](values, *inputs, **self.attributes)
        key, same = ([inputs[0].shape], operator.eq) if self.kind == "Shape" else (inputs, operator.is_)
        if self._last is not None and all(map(same, key, self._last[0])):
            return self._last[1]
        results = self._computed(inputs)
        if not self._random and not any(getattr(one, "requires_grad", False) for one in key):
            self._last = key, results
        return results

    def _computed(self, inputs: list[Any]) -> Sequence[Any]:
        if self._rule is not None:
            try:
                result = self._rule(*inputs, **self.attributes)
                results = result if isinstance(result, tuple) else (result,)
                if not any(self.outputs[len(results) :]):
                    return results
            except torch.OutOfMemoryError:
                raise
            except (TypeError, KeyError, ValueError, RuntimeError):
                self._rule = None
        given = [one for one in inputs if one is not None]
        results = with_estimated_gradient(self._natively, given)
        if any(one.requires_grad for one in results):
            self.whole.estimated.add(self.kind)
        places = iter(results)
        return [next(places) if name else None for name in self.outputs]

    def _natively(self, *arrays: Any) -> list[Any]:
        feeds = dict(zip(filter(None, self.inputs), arrays, strict=True))
        if self._session is None:
            declared = [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(one.dtype), None)
                for name, one in feeds.items()
            ]
            outputs = [onnx.ValueInfoProto(name=name) for name in self.outputs if name]
            whole, graph = self.whole.model, helper.make_graph([self.proto], "node", declared, outputs)
            model = helper.make_model(graph, opset_imports=whole.opset_import, ir_version=whole.ir_version)
            self._session = native_session(model, threads=1)
        return self._session.run(None, feeds)

    def _attribute(self, attribute: onnx.AttributeProto) -> Any:
        value = helper.get_attribute_value(attribute)
        if isinstance(value, onnx.GraphProto):
            return _Body(self.whole, value)
        if isinstance(value, onnx.TensorProto):
            return self.whole.tensor(value)
        return value.decode() if isinstance(value, bytes) else value


def _if(scope: Mapping[str, Any], test: Tensor, then_branch: _Body, else_branch: _Body) -> list[Any]:
    return (then_branch if test.item() else else_branch).run(scope)


def _loop(scope: Mapping[str, Any], trips: Any, going: Any, *carried: Any, body: _Body) -> list[Any]:
    test, state, rounds = torch.tensor(True) if going is None else going, list(carried), []
    for trip in itertools.count() if trips is None else range(int(trips)):
        if going is not None and not test.item():
            break
        test, *results = body.run(scope, torch.tensor(trip), test, *state)
        state = results[: len(carried)]
        rounds.append(results[len(carried) :])
    empty = [torch.zeros(0)] * (len(body.outputs) - 1 - len(carried))
    return [*state, *([torch.stack(parts) for parts in zip(*rounds, strict=True)] or empty)]


def _scan(
    scope: Mapping[str, Any], *inputs: Any, body: _Body, num_scan_inputs: int, **layout: Any
) -> list[Any]:
    def given(name: str, place: int) -> int:
        return layout[f"scan_{name}"][place] if f"scan_{name}" in layout else 0

    state, rounds = list(inputs[:-num_scan_inputs]), []
    scanned = [
        one.unbind(given("input_axes", place))[:: -1 if given("input_directions", place) else 1]
        for place, one in enumerate(inputs[-num_scan_inputs:])
    ]
    for parts in zip(*scanned, strict=True):
        results = body.run(scope, *state, *parts)
        state = results[: len(state)]
        rounds.append(results[len(state) :])
    return state + [
        torch.stack(parts[:: -1 if given("output_directions", place) else 1], given("output_axes", place))
        for place, parts in enumerate(zip(*rounds, strict=True))
    ]


_CONTROL: dict[str, Callable[..., list[Any]]] = {"If": _if, "Loop": _loop, "Scan": _scan}
