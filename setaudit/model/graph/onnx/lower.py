"""Walks an ONNX graph, applying each node's rule and resolving control flow.

A node that no rule takes is run on onnxruntime if its inputs are constants, and is otherwise opaque.
"""

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from setaudit.model.graph import arithmetic as ar
from setaudit.model.graph import layers
from setaudit.model.graph import shaping as sh
from setaudit.model.graph.onnx import rules
from setaudit.model.graph.size import traced
from setaudit.model.graph.tensor import (
    Graph,
    Shape,
    Tensor,
    constant,
    guess_shape,
    kind_of,
    note_precision,
    numbers,
    opaque,
    resting_on,
)
from setaudit.model.graph.trace import Trace, UnsupportedError

STANDARD_DOMAINS = ("", "ai.onnx")
_MOST_ITERATIONS = 256
_RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")
_KIND_TYPES = {"bool": np.dtype(np.bool_), "int": np.dtype(np.int64), "float": np.dtype(np.float32)}
_FIXED_TYPES = {"tensor(bool)": _KIND_TYPES["bool"], "tensor(int64)": _KIND_TYPES["int"]}
Scope = MutableMapping[str, Any]
"""Each name's tensor, or its list of tensors for a sequence."""


def lower(model: onnx.ModelProto, inputs: Mapping[str, Tensor], trace: Trace) -> Graph:
    """The tensor graph of a model whose weights are loaded."""
    walker = _Walker(model, trace)
    for one in model.graph.input:
        if one.name in inputs:
            walker.types[inputs[one.name]] = helper.tensor_dtype_to_np_dtype(one.type.tensor_type.elem_type)
    scope: Scope = dict(inputs)
    with np.errstate(all="ignore"):
        walker.walk(model.graph, scope)
    tensors = {name: value for name, value in scope.items() if isinstance(value, Tensor)}
    outputs = {one.name: tensors[one.name] for one in model.graph.output if one.name in tensors}
    return Graph(outputs, tensors, trace)


def native_session(model: onnx.ModelProto, threads: int = 0) -> Any:
    """An onnxruntime session that runs the nodes as they are written. 0 threads is the runtime's default."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # The optimiser would drop a Dropout that was left in training mode.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def nodes_within(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """These nodes, and those of their subgraphs."""
    for node in nodes:
        yield node
        for one in node.attribute:
            for graph in (one.g, *one.graphs):
                yield from nodes_within(graph.node)


class _Walker:
    def __init__(self, model: onnx.ModelProto, trace: Trace) -> None:
        self.model, self.trace = model, trace
        self.opset = max(
            (one.version for one in model.opset_import if one.domain in STANDARD_DOMAINS), default=1
        )
        self.types: dict[Tensor, np.dtype[Any]] = {}
        """The type that the runtime holds each tensor in."""

    def walk(self, graph: onnx.GraphProto, scope: Scope) -> list[Any]:
        weights = {one.name: one for one in graph.initializer}
        for name, weight in (weights | {one.values.name: one for one in graph.sparse_initializer}).items():
            scope[name] = self._stored(_array(weight))
        for node in graph.node:
            self.trace.enter(label := node.name or f"{node.op_type} {node.output[0]}")
            read = {name: scope[name] for one in nodes_within([node]) for name in one.input if name in scope}
            sources = list(_tensors(read.values()))
            try:
                results = self._apply(node, [scope[name] if name else None for name in node.input], scope)
                failure: Exception = UnsupportedError(f"is a {node.op_type} with an output that has no rule")
            except Exception as error:  # whatever a rule cannot take must end as an opaque node
                results, failure = [], error
            self.trace.enter(label)
            if any(node.output[len(results) :]):
                results += self._stand_in(node, read, failure)[len(results) :]
            for name, result in zip(node.output, results, strict=False):
                scope[name] = self._resting_on(result, sources)
        return [scope[one.name] for one in graph.output]

    def _type(self, x: Tensor) -> np.dtype[Any]:
        return self.types.get(x, _KIND_TYPES[x.kind])

    def _typed(self, x: Tensor, dtype: np.dtype[Any]) -> Tensor:
        self.types[x] = dtype
        return x

    def _stored(self, array: Any) -> Tensor:
        return self._typed(rules.stored(array), array.dtype)

    def _resting_on(self, value: Any, sources: list[Tensor]) -> Any:
        if isinstance(value, list):
            return [self._resting_on(x, sources) for x in value]
        return self._typed(resting_on(value, sources), self._type(value))

    def _apply(self, node: onnx.NodeProto, inputs: list[Any], scope: Scope) -> list[Any]:
        name, attributes = node.op_type, {one.name: _attribute(one) for one in node.attribute}
        if node.domain not in STANDARD_DOMAINS or name not in (*rules.RULES, "If", "Loop", "Constant"):
            raise UnsupportedError(f"is a {name}, which has no rule")
        schema = onnx.defs.get_schema(name, self.opset)
        if self.opset > onnx.defs.onnx_opset_version() or schema.since_version > rules.NEWEST_OPSET:
            raise UnsupportedError(f"is a {name} of opset {self.opset}, which is newer than its rule")
        if unknown := attributes.keys() - schema.attributes.keys():
            raise UnsupportedError(f"is a {name} with the attribute {min(unknown)}, which has no rule")
        if name == "Constant":
            ((key, value),) = attributes.items()
            return [self._stored(np.asarray(value, np.float32 if "float" in key else None))]
        if name == "If":
            return self._branch(inputs[0], scope, **attributes)
        if name == "Loop":
            return self._loop(inputs, scope, **attributes)
        for dtype in map(self._type, _tensors(inputs)):
            if dtype.name not in rules.ORDINARY_TYPES and (
                dtype.kind in "OUSc" or name not in rules.KEEPS_VALUES
            ):
                raise UnsupportedError(f"computes in {dtype.name}, which has no rule")
        if name == "CastLike":
            attributes["to"] = helper.np_dtype_to_tensor_dtype(self._type(inputs[1]))
        if name in rules.TAKES_OPSET:
            attributes["opset"] = self.opset
        if name in rules.TAKES_OUTPUT_COUNT:
            attributes["num_outputs"] = len(node.output)
        result = rules.RULES[name](*inputs, **attributes)
        results = [result] if isinstance(result, Tensor) else list(result)[: len(node.output)]
        return [
            self._as_type(one, self._result_type(schema, at, inputs, attributes))
            for at, one in enumerate(results)
        ]

    def _result_type(self, schema: Any, at: int, inputs: list[Any], attributes: Mapping[str, Any]) -> Any:
        if "to" in attributes:
            return helper.tensor_dtype_to_np_dtype(attributes["to"])
        if schema.name == "ConstantOfShape":
            return np.asarray(attributes.get("value", np.float32(0))).dtype
        formal = schema.outputs[min(at, len(schema.outputs) - 1)]
        if len(formal.types) == 1 and (fixed := _FIXED_TYPES.get(min(formal.types))):
            return fixed
        like = inputs[1:] if schema.name in ("Where", "DequantizeLinear") else inputs
        return next(map(self._type, _tensors(like)), None)

    def _as_type(self, value: Any, dtype: np.dtype[Any]) -> Any:
        """A rule's result, which may not hold fractions if the runtime's does not."""
        if isinstance(value, list):
            return [self._as_type(x, dtype) for x in value]
        if value.kind == "float" != kind_of(dtype):
            raise UnsupportedError("computes on integers and rounds the result", discontinuous=True)
        if not value.is_constant:
            note_precision(dtype)
        return self._typed(
            value if value.kind == kind_of(dtype) else ar.relabel(value, kind_of(dtype)), dtype
        )

    def _branch(self, condition: Tensor, scope: Scope, then_branch: Any, else_branch: Any) -> list[Any]:
        if condition.is_constant:
            self.trace.branches = True
            return self.walk(then_branch if numbers(condition).all() else else_branch, ChainMap({}, scope))
        name = self.trace.node
        results = [self.walk(branch, ChainMap({}, scope)) for branch in (then_branch, else_branch)]
        self.trace.enter(name)
        return [self._typed(layers.either_branch(a, b), self._type(a)) for a, b in zip(*results, strict=True)]

    def _loop(self, inputs: list[Any], scope: Scope, body: Any) -> list[Any]:
        """Unroll a loop whose length does not depend on the data.

        onnxruntime obeys the body's condition even if the node has none, where the specification ignores it.
        """
        limit, going, *carried = inputs
        name, going, rounds = self.trace.node, going or constant(True), list[list[Any]]()
        while limit is None or len(rounds) < _decided(limit):
            if not _decided(going):
                if rounds and inputs[1] is None:
                    raise UnsupportedError("ends a loop early in a way that runtimes disagree on")
                break
            if len(rounds) == _MOST_ITERATIONS:
                raise UnsupportedError(f"loops more than {_MOST_ITERATIONS} times")
            arguments = [constant(len(rounds)), going, *carried]
            local = dict(zip((one.name for one in body.input), arguments, strict=True))
            going, *results = self.walk(body, ChainMap(local, scope))
            carried = results[: len(carried)]
            rounds.append(results[len(carried) :])
        self.trace.enter(name)
        stacks = [
            self._typed(sh.stack(parts, 0), self._type(parts[0])) for parts in zip(*rounds, strict=True)
        ]
        return [*carried, *stacks]

    def _stand_in(self, node: onnx.NodeProto, read: Mapping[str, Any], error: Exception) -> list[Tensor]:
        name, sources = node.op_type, list(_tensors(read.values()))
        repeatable = all(
            one.domain in STANDARD_DOMAINS and not one.op_type.startswith(_RANDOM)
            for one in nodes_within([node])
        )
        guesses = self._guess_results(node, read)
        returnable = all(dtype.isbuiltin == 1 for _, dtype in guesses)  # else the runtime gives raw bytes
        if repeatable and returnable and all(x.is_constant for x in sources):
            with suppress(Exception):  # onnxruntime's errors share no other base class
                return self._fold(node, read)
        reason = str(error) if isinstance(error, UnsupportedError) else f"is a {name} in a form with no rule"
        if jumps := any(word in name for word in rules.JUMPS):
            reason = f"is a {name}, which rounds or makes a hard choice"
        jumps |= isinstance(error, UnsupportedError) and error.discontinuous
        return [
            self._typed(opaque(sources, shape, kind_of(dtype), reason, jumps), dtype)
            for shape, dtype in guesses
        ]

    def _fold(self, node: onnx.NodeProto, read: Mapping[str, Tensor]) -> list[Tensor]:
        weights = [
            numpy_helper.from_array(numbers(x).astype(self._type(x)), name) for name, x in read.items()
        ]
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output]
        model = helper.make_model(
            helper.make_graph([node], "constant", [], outputs, weights),
            opset_imports=self.model.opset_import,
            ir_version=max(self.model.ir_version, 4),  # from 4 on, a weight need not be an input too
        )
        return [self._stored(array) for array in native_session(model, threads=1).run(None, {})]

    def _guess_results(self, node: onnx.NodeProto, read: Mapping[str, Any]) -> list[tuple[Shape, Any]]:
        """Each output's shape and type, by ONNX's inference where it can, else those of an input."""
        named = {name: x for name, x in read.items() if isinstance(x, Tensor)}
        carried = node.input[2:] if node.op_type == "Loop" else []
        first = next(_tensors(read.values()), constant(0.0))
        like = [*(named.get(name, first) for name in carried), *[first] * len(node.output)]
        results = [(x.shape, self._type(x)) for x in like[: len(node.output)]]
        with suppress(Exception):  # inference is only a help
            inferred = self._infer(node, named)
            for at, name in enumerate(node.output):
                found = inferred.get(name, onnx.TypeProto()).tensor_type
                shape = guess_shape([dim.dim_value or 1 for dim in found.shape.dim], named.values())
                dtype = (
                    helper.tensor_dtype_to_np_dtype(found.elem_type) if found.elem_type else results[at][1]
                )
                results[at] = (shape if found.HasField("shape") else results[at][0], dtype)
        return results

    def _infer(self, node: onnx.NodeProto, named: Mapping[str, Tensor]) -> dict[str, onnx.TypeProto]:
        types = {
            name: helper.make_tensor_type_proto(
                helper.np_dtype_to_tensor_dtype(self._type(x)), [traced(dim) for dim in x.shape]
            )
            for name, x in named.items()
        }
        data = {
            name: numpy_helper.from_array(x.value.astype(self._type(x)))
            for name, x in named.items()
            if x.is_constant and x.value.dtype != object
        }
        schema = onnx.defs.get_schema(node.op_type, self.opset, node.domain)
        return onnx.shape_inference.infer_node_outputs(
            schema, node, types, data, None, list(self.model.opset_import)
        )


def _decided(x: Tensor) -> Any:
    """A loop's limit or condition."""
    if x.guess or not x.is_constant:
        raise UnsupportedError("loops for a number of rounds that depends on the data", discontinuous=True)
    return numbers(x).item()


def _tensors(values: Iterable[Any]) -> Iterator[Tensor]:
    for value in values:
        yield from value if isinstance(value, list) else [value] * (value is not None)


def _attribute(attribute: onnx.AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto | onnx.SparseTensorProto):
        return _array(value)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _array(tensor: onnx.TensorProto | onnx.SparseTensorProto) -> Any:
    """A sparse tensor's indices are either flat positions or rows of coordinates."""
    if isinstance(tensor, onnx.TensorProto):
        return numpy_helper.to_array(tensor)
    values, indices = _array(tensor.values), _array(tensor.indices)
    dense = np.zeros(tuple(tensor.dims), values.dtype)
    dense[tuple(indices.T) if indices.ndim == 2 else np.unravel_index(indices, dense.shape)] = values
    return dense
