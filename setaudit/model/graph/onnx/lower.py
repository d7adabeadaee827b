"""Walks an ONNX graph, applying each node's rule and resolving control flow."""

from collections import ChainMap
from collections.abc import Mapping, MutableMapping
from typing import Any

import onnx
from onnx import numpy_helper

from setaudit.model.graph import layers
from setaudit.model.graph import shaping as sh
from setaudit.model.graph.onnx import rules, unknown
from setaudit.model.graph.tensor import Graph, Tensor, constant, numbers
from setaudit.model.graph.trace import Trace, UnsupportedError

_MOST_ITERATIONS = 256
Scope = MutableMapping[str, Any]


def lower(model: onnx.ModelProto, inputs: Mapping[str, Tensor], trace: Trace) -> Graph:
    opset = next((one.version for one in model.opset_import if one.domain in ("", "ai.onnx")), 1)
    scope: Scope = dict(inputs)
    _Walker(opset, trace).walk(model.graph, scope)
    tensors = {name: value for name, value in scope.items() if isinstance(value, Tensor)}
    outputs = {one.name: tensors[one.name] for one in model.graph.output if one.name in tensors}
    return Graph(outputs, tensors, trace)


class _Walker:
    def __init__(self, opset: int, trace: Trace) -> None:
        self.opset, self.trace = opset, trace

    def walk(self, graph: onnx.GraphProto, scope: Scope) -> list[Any]:
        for weight in graph.initializer:
            scope[weight.name] = constant(numpy_helper.to_array(weight))
        for node in graph.node:
            self.trace.enter(label := node.name or f"{node.op_type} {node.output[0]}")
            inputs = [scope[name] if name else None for name in node.input]
            try:
                results = self._apply(node, inputs, scope)
            except Exception as error:  # whatever a rule cannot take must end as an opaque node
                self.trace.enter(label)
                results = unknown.stand_in(node, inputs, self.opset, error)
            scope.update(zip(node.output, results, strict=False))
        return [scope[one.name] for one in graph.output]

    def _apply(self, node: onnx.NodeProto, inputs: list[Any], scope: Scope) -> list[Any]:
        attributes = {one.name: _attribute(one) for one in node.attribute}
        if node.op_type == "If":
            return self._branch(inputs[0], scope, **attributes)
        if node.op_type == "Loop":
            return self._loop(inputs, scope, **attributes)
        if node.domain not in ("", "ai.onnx") or node.op_type not in rules.RULES:
            raise UnsupportedError(f"is a {node.op_type}, which has no rule")
        if node.op_type in rules.TAKES_OPSET:
            attributes["opset"] = self.opset
        if node.op_type in rules.TAKES_OUTPUT_COUNT:
            attributes["num_outputs"] = len(node.output)
        result = rules.RULES[node.op_type](*inputs, **attributes)
        results = [result] if isinstance(result, Tensor) else list(result)
        if any(node.output[len(results) :]):
            raise UnsupportedError(f"is a {node.op_type} with extra outputs, which have no rule")
        return results

    def _branch(self, condition: Tensor, scope: Scope, then_branch: Any, else_branch: Any) -> list[Any]:
        if condition.is_constant:
            self.trace.branches = True
            return self.walk(then_branch if numbers(condition).all() else else_branch, ChainMap({}, scope))
        name = self.trace.node
        results = [self.walk(branch, ChainMap({}, scope)) for branch in (then_branch, else_branch)]
        self.trace.enter(name)
        return [layers.either_branch(*pair) for pair in zip(*results, strict=True)]

    def _loop(self, inputs: list[Any], scope: Scope, body: Any) -> list[Any]:
        """Unroll a loop whose length does not depend on the data."""
        limit, condition, *carried = inputs
        name = self.trace.node
        rounds: list[list[Any]] = []
        count = None if limit is None else numbers(limit).item()
        while (count is None or len(rounds) < count) and (condition is None or numbers(condition).all()):
            if len(rounds) == _MOST_ITERATIONS:
                raise UnsupportedError(f"loops more than {_MOST_ITERATIONS} times")
            arguments = [constant(len(rounds)), constant(True), *carried]
            local = dict(zip((one.name for one in body.input), arguments, strict=True))
            going, *results = self.walk(body, ChainMap(local, scope))
            condition = None if condition is None else going
            carried = results[: len(carried)]
            rounds.append(results[len(carried) :])
        self.trace.enter(name)
        return [*carried, *(sh.stack(parts, 0) for parts in zip(*rounds, strict=True))]


def _attribute(attribute: onnx.AttributeProto) -> Any:
    value = onnx.helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    return value.decode(errors="replace") if isinstance(value, bytes) else value
