"""Runs an ONNX graph on torch tensors, so that autograd sees it. A node with no rule runs natively."""

import itertools
import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor

from setaudit.model.gradients.estimate import with_estimated_gradient
from setaudit.model.gradients.onnx_rules import BEFORE_OPSET_13, RULES
from setaudit.model.graph.onnx.lower import native_session

_RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")
_MANY_NODES = 50
"""Indices are left to onnxruntime if that spares torch this many nodes."""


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
        self._indices: _Native | None = None
        self._undivided = device == "cpu"

    def __call__(self, feeds: Mapping[str, Any]) -> list[Any]:
        if self._indices:
            found = self._indices(*(feeds[name].detach().numpy() for name in self._indices.inputs))
            feeds = {**feeds, **dict(zip(self._indices.outputs, map(torch.from_numpy, found), strict=True))}
        with nullcontext() if self.device == "cpu" else torch.device(self.device):
            values = self._body.values(feeds)
        results = [values[name] for name in self._body.outputs]
        if self._undivided and getattr(results[0], "requires_grad", False):
            self._divide(feeds, values)
        return results

    def _divide(self, feeds: Collection[str], values: Mapping[str, Any]) -> None:
        """Leave to onnxruntime the indices that need no layer, as sampling unrolls to thousands of nodes."""
        whole, self._undivided = self._body, False
        if any(values[name].dtype == torch.bfloat16 for name in feeds):
            return
        stored = [*whole.weights, *(node.outputs[0] for node in whole.nodes if node.kind == "Constant")]
        layered = {name for name in stored if values[name].ndim > 1 and values[name].is_floating_point()}
        for node in reversed(whole.nodes):
            layered.update(node.outputs if layered & node.reads else ())
        indices = {
            name
            for node in whole.nodes
            for name in set(node.outputs) - layered
            if node.kind != "Constant"
            and getattr(values.get(name), "dtype", None) in (torch.long, torch.bool)
        }
        rest = _Body(self, self.model.graph, whole.outputs, indices)
        if len(whole.nodes) - len(rest.nodes) >= _MANY_NODES:
            first = _Body(self, self.model.graph, sorted(rest.reads & indices))
            weights = [one for one in self.model.graph.initializer if one.name in first.reads]
            nodes, inputs = [node.proto for node in reversed(first.nodes)], sorted(first.reads & set(feeds))
            self._body, self._indices = rest, _Native(self.model, nodes, inputs, first.outputs, weights)

    def tensor(self, stored: onnx.TensorProto) -> Tensor:
        """A stored tensor, on the device."""
        return torch.from_numpy(numpy_helper.to_array(stored).copy()).to(self.device)


@dataclass
class _Native:
    """Some nodes of a model, as a function that onnxruntime runs."""

    model: onnx.ModelProto
    nodes: Sequence[onnx.NodeProto]
    inputs: Sequence[str]
    outputs: Sequence[str]
    weights: Sequence[onnx.TensorProto] = ()
    _session: Any = None

    def __call__(self, *arrays: Any) -> list[Any]:
        feeds = dict(zip(self.inputs, arrays, strict=True))
        if self._session is None:
            declared = [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(one.dtype), None)
                for name, one in feeds.items()
            ]
            outputs = [onnx.ValueInfoProto(name=name) for name in self.outputs]
            graph = helper.make_graph(self.nodes, "part", declared, outputs, self.weights)
            versions = {"opset_imports": self.model.opset_import, "ir_version": self.model.ir_version}
            part = helper.make_model(graph, functions=self.model.functions, **versions)
            self._session = native_session(part, threads=1)
        return self._session.run(None, feeds)


class _Body:
    """A graph or a subgraph, less the nodes that its outputs do not need if the tensors `given` are fed."""

    def __init__(
        self,
        whole: TorchGraph,
        graph: onnx.GraphProto,
        outputs: Sequence[str] = (),
        given: Collection[str] = (),
    ) -> None:
        self.inputs = [one.name for one in graph.input]
        self.outputs = list(outputs) or [one.name for one in graph.output]
        self.reads, self.nodes = set(self.outputs), []
        for node in reversed(graph.node):
            if any(name in self.reads and name not in given for name in node.output):
                self.nodes.append(step := _Node(whole, node))
                self.reads |= step.reads
        self.weights = {one.name: whole.tensor(one) for one in graph.initializer if one.name in self.reads}

    def values(self, scope: Mapping[str, Any], *inputs: Any) -> dict[str, Any]:
        values = {**scope, **self.weights, **dict(zip(self.inputs, inputs, strict=False))}
        for node in reversed(self.nodes):
            values.update(zip(node.outputs, node.run(values), strict=False))
        return values

    def run(self, scope: Mapping[str, Any], *inputs: Any) -> list[Any]:
        values = self.values(scope, *inputs)
        return [values[name] for name in self.outputs]


class _Node:
    def __init__(self, whole: TorchGraph, proto: onnx.NodeProto) -> None:
        self.whole, self.proto, self.kind = whole, proto, proto.op_type
        self.inputs, self.outputs = list(proto.input), list(proto.output)
        self.attributes = {one.name: self._attribute(one) for one in proto.attribute}
        self.bodies = [one for one in self.attributes.values() if isinstance(one, _Body)]
        self.reads = set(filter(None, self.inputs)).union(*(body.reads for body in self.bodies))
        if self.kind == "Split":
            self.attributes["num_outputs"] = len(self.outputs)
        rules = {**RULES, **BEFORE_OPSET_13} if whole.opset < 13 and self.kind in BEFORE_OPSET_13 else RULES
        self._rule = rules.get(self.kind) if proto.domain in ("", "ai.onnx") else None
        named = [[name for name in names if name] for names in (self.inputs, self.outputs)]
        self._natively = _Native(whole.model, [proto], named[0], named[1])
        self._random = self.kind.startswith(_RANDOM)
        self._last: tuple[Any, Sequence[Any]] | None = None
        if self.kind == "Constant" and "value" in self.attributes:
            self._last = [], [self.attributes["value"]]

    def run(self, values: Mapping[str, Any]) -> Sequence[Any]:
        """Most nodes of an export compute shapes. Given the same tensors as last time, they are not rerun."""
        inputs: list[Any] = [values[name] if name else None for name in self.inputs]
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
        results = tuple(with_estimated_gradient(self._natively, given))
        if any(one.requires_grad for one in results):
            self.whole.estimated.add(self.kind)
        places = iter(results)
        return [next(places) if name else None for name in self.outputs]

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
