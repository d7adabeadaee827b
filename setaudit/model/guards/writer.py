"""Writes ONNX graphs from Python expressions, and copies parts of a model into them and out again."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from setaudit.model.graph.onnx.lower import nodes_within

OPSET, OLDEST_OPSET = 17, 13
_TESTS = {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"}
_ARITHMETIC = {
    *_TESTS,
    "Add",
    "Sub",
    "Mul",
    "Div",
    "Mod",
    "Pow",
    "Max",
    "Min",
    "Clip",
    "Where",
    "MatMul",
    "Gemm",
}
"""Their constant operands take the type of the others."""
_INDICES = {"Shape", "Size", "NonZero", "ArgMax"}


def _operator(op: str, swapped: bool = False) -> Callable[..., Value]:
    return lambda x, *other: x.writer(op, *other, x) if swapped else x.writer(op, x, *other)


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor of the graph that is being written."""

    writer: Writer
    name: str
    dtype: np.dtype[Any]

    __array_ufunc__ = None
    __add__, __sub__, __mul__, __truediv__ = map(_operator, ("Add", "Sub", "Mul", "Div"))
    __radd__, __rsub__, __rmul__ = _operator("Add"), _operator("Sub", True), _operator("Mul")
    __mod__, __pow__, __neg__, __abs__ = map(_operator, ("Mod", "Pow", "Neg", "Abs"))
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("Less", "LessOrEqual", "Greater", "GreaterOrEqual"))
    __and__, __or__, __invert__ = map(_operator, ("And", "Or", "Not"))
    __eq__: Any = _operator("Equal")

    def to(self, dtype: Any) -> Value:
        """The value in another type."""
        return self if self.dtype == dtype else self.writer("Cast", self, to=_code(dtype), dtype=dtype)

    def take(self, index: Any, axis: int = 0) -> Value:
        """The entries at `index` along an axis."""
        return self.writer("Gather", self, index, axis=axis)

    def length(self, axis: int | list[int]) -> Value:
        """The length of an axis as a scalar, or of a list of axes as a vector."""
        return self.writer("Shape", self).take(axis)

    def reshape(self, *shape: Any) -> Value:
        """Each entry of `shape` is a number or a vector of lengths. A 0 keeps that axis."""
        return self.writer("Reshape", self, self.writer.shape(*shape))

    def expand(self, *shape: Any) -> Value:
        """The value broadcast against `shape`."""
        return self.writer("Expand", self, self.writer.shape(*shape))

    def new_axis(self, *axes: int) -> Value:
        """The value with new axes of length 1 at these places."""
        return self.writer("Unsqueeze", self, list(axes))

    def reduce(self, kind: str, axis: int, keep: bool = False) -> Value:
        """`kind` ends the name of a Reduce operator."""
        if kind == "Sum" or self.writer.opset >= 18:
            return self.writer(f"Reduce{kind}", self, [axis], keepdims=int(keep))
        return self.writer(f"Reduce{kind}", self, axes=[axis], keepdims=int(keep))

    def is_finite(self) -> Value:
        """Whether the sum along the last axis is finite."""
        return abs(self.reduce("Sum", -1)) < np.inf


class Writer:
    """`writer("Relu", x)` adds a node. The same calls always give the same file."""

    def __init__(self, opset: int = OPSET) -> None:
        self.opset = opset
        self._nodes: list[onnx.NodeProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._weights: dict[str, onnx.TensorProto] = {}
        self._constants: dict[tuple[str, tuple[int, ...], bytes], str] = {}
        self._counts: Counter[str] = Counter()

    def __call__(self, op: str, *inputs: Any, dtype: Any = None, name: str = "", **attributes: Any) -> Value:
        """A node with one output. Inputs that are not a `Value` become constants."""
        operands = [one for one in inputs[op == "Where" :] if isinstance(one, Value)]
        like = operands[0].dtype if operands and op in _ARITHMETIC else None
        values = [one if isinstance(one, Value) else self.constant(one, like) for one in inputs]
        dtype = dtype or (
            bool if op in _TESTS else np.int64 if op in _INDICES else values[op == "Where"].dtype
        )
        return self.node(op, values, [self.value(dtype, name)], **attributes)[0]

    def node(self, op: str, inputs: Sequence[Value], outputs: list[Value], **attributes: Any) -> list[Value]:
        """A node with these outputs."""
        reads, writes = ([one.name for one in side] for side in (inputs, outputs))
        self._nodes.append(helper.make_node(op, reads, writes, **attributes))
        return outputs

    def value(self, dtype: Any, name: str = "") -> Value:
        """A tensor that nothing has written yet."""
        return Value(self, name or self._fresh("guard/"), np.dtype(dtype))

    def constant(self, value: Any, dtype: Any = None) -> Value:
        """A weight of the outermost graph."""
        with np.errstate(over="ignore"):
            array = np.asarray(value, dtype)
        key = array.dtype.name, array.shape, array.tobytes()
        if key not in self._constants:
            self._constants[key] = name = self._fresh("guard/")
            self._weights[name] = numpy_helper.from_array(array, name)
        return Value(self, self._constants[key], array.dtype)

    def shape(self, *lengths: Any) -> Value:
        """Numbers and vectors of lengths as one vector."""
        if not any(isinstance(one, Value) for one in lengths):
            return self.constant(lengths, np.int64)
        return self("Concat", *(one if isinstance(one, Value) else [one] for one in lengths), axis=0)

    def range(self, length: Any) -> Value:
        """The whole numbers below a scalar."""
        return self("Range", 0, length, 1)

    def input(self, name: str, dtype: Any, shape: Sequence[int | str] | None = None) -> Value:
        """A new input of the model."""
        self._inputs.append(helper.make_tensor_value_info(name, _code(dtype), shape))
        return self.value(dtype, name)

    def either(self, test: Value, then: Callable[[], Value], otherwise: Callable[[], Value]) -> Value:
        """Only the branch that `test` chooses is run."""
        (first, (result,)), (second, _) = (self._nested([], lambda f=f: [f()]) for f in (then, otherwise))  # type: ignore[misc]
        return self("If", test, dtype=result.dtype, then_branch=first, else_branch=second)

    def loop(self, count: Value, body: Callable[..., Sequence[Any]], *state: Value) -> list[Value]:
        """`body(round, *state)` gives whether to go on, the new state, and then values to stack."""
        inputs = [self.value(dtype) for dtype in (np.int64, bool, *(one.dtype for one in state))]
        graph, results = self._nested(inputs, partial(body, inputs[0], *inputs[2:]))
        for scalar in graph.input[:2]:
            scalar.type.tensor_type.shape.SetInParent()
        outputs = [self.value(one.dtype) for one in results[1:]]
        return self.node("Loop", [count, self.constant(True), *state], outputs, body=graph)

    def call(self, part: Part, label: str, inputs: Sequence[Value], *dtypes: Any) -> list[Value]:
        """A copy of `part`, with outputs of these types. Copies share their weights."""
        own, weights = self._fresh(label) + "/", {one.name for one in part.weights}
        for place, one in enumerate(inputs):
            self("Identity", one, name=f"{own}in{place}")
        copy = part.renamed(lambda name: f"{label}/{name}" if name in weights else own + name)
        self._nodes += copy.nodes
        self._weights |= {one.name: one for one in copy.weights}
        return [self.value(dtype, f"{own}out{place}") for place, dtype in enumerate(dtypes)]

    def part(self, *outputs: Value) -> Part:
        """What has been written, as a function of the inputs."""
        inputs, names = [one.name for one in self._inputs], [one.name for one in outputs]
        return Part.of(self._nodes, self._weights.values(), inputs, names)

    def model(self, *outputs: tuple[Value, Sequence[int | str] | None]) -> onnx.ModelProto:
        """What these outputs need, each given with its shape."""
        nodes = needed(self._nodes, [one.name for one, _ in outputs])
        read = {name for node in nodes_within(nodes) for name in node.input}
        weights = [weight for name, weight in self._weights.items() if name in read]
        graph = helper.make_graph(nodes, "graph", self._inputs, [_declared(*one) for one in outputs], weights)
        opsets = [helper.make_opsetid("", self.opset)]
        version = helper.find_min_ir_version_for(opsets)
        return helper.make_model(graph, opset_imports=opsets, ir_version=version, producer_name="setaudit")

    def _nested(
        self, inputs: list[Value], body: Callable[[], Sequence[Any]]
    ) -> tuple[onnx.GraphProto, list[Value]]:
        outer, self._nodes = self._nodes, []
        results = [self("Identity", one) for one in body()]
        nodes, self._nodes = needed(self._nodes, [one.name for one in results]), outer
        return helper.make_graph(
            nodes, "graph", [*map(_declared, inputs)], [*map(_declared, results)]
        ), results

    def _fresh(self, prefix: str) -> str:
        self._counts[prefix] += 1
        return f"{prefix}{self._counts[prefix] - 1}"


@dataclass(frozen=True, eq=False)
class Part:
    """Nodes that read `in0`, `in1` and so on, and write `out0`, `out1` and so on."""

    nodes: Sequence[onnx.NodeProto]
    weights: Sequence[onnx.TensorProto]

    @classmethod
    def of(
        cls,
        nodes: Iterable[onnx.NodeProto],
        weights: Iterable[onnx.TensorProto],
        inputs: Sequence[str],
        outputs: Sequence[str],
    ) -> Part:
        """What these outputs need, with numbers for names."""
        kept = needed(nodes, outputs)
        names = {name: f"in{place}" for place, name in enumerate(inputs)}
        read = {name for node in nodes_within(kept) for name in node.input}
        part = cls(kept, [one for one in weights if one.name in read])
        part = part.renamed(lambda name: names.setdefault(name, str(len(names))))
        ends = [helper.make_node("Identity", [names[one]], [f"out{at}"]) for at, one in enumerate(outputs)]
        return cls([*part.nodes, *ends], part.weights)

    @classmethod
    def within(cls, graph: onnx.GraphProto, label: str) -> Part:
        """The first copy that `Writer.call` made under this label."""

        def own(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
            for node in nodes:
                if not (name := max(node.output, default="")).startswith(f"{label}0/"):
                    yield from own(one for inner in _subgraphs(node) for one in inner.node)
                elif not name.startswith(f"{label}0/in"):
                    yield node

        part = cls([*own(graph.node)], [one for one in graph.initializer if one.name.startswith(f"{label}/")])
        return part.renamed(lambda name: name.partition("/")[2])

    def renamed(self, rename: Callable[[str], str]) -> Part:
        """A copy with other names for its tensors."""
        graph = helper.make_graph(self.nodes, "graph", [], [], self.weights)
        for one in graphs_within(unlabelled(graph)):
            for holder in (*one.input, *one.initializer, *one.output):
                holder.name = rename(holder.name)
            for names in (side for node in one.node for side in (node.input, node.output)):
                names[:] = [name and rename(name) for name in names]
        return Part(graph.node, graph.initializer)

    def digest(self) -> str:
        """Changes with any node or weight."""
        parts: list[Any] = [*self.nodes, *self.weights]
        contents = (one.SerializeToString(deterministic=True) for one in parts)
        return hashlib.sha256(b"".join(contents)).hexdigest()[:16]


def needed(nodes: Iterable[onnx.NodeProto], outputs: Iterable[str]) -> list[onnx.NodeProto]:
    """The nodes that these outputs depend on."""
    wanted, kept = set(outputs), []
    for node in reversed([*nodes]):
        if wanted.intersection(filter(None, node.output)):
            kept.append(node)
            wanted.update(name for one in nodes_within([node]) for name in one.input)
    return kept[::-1]


def graphs_within(graph: onnx.GraphProto) -> list[onnx.GraphProto]:
    """The graph and all its subgraphs."""
    return [graph, *(inner for node in nodes_within(graph.node) for inner in _subgraphs(node))]


def unlabelled(graph: onnx.GraphProto) -> onnx.GraphProto:
    """Erases, in place, the names and notes that have no effect on what the graph computes."""
    for one in graphs_within(graph):
        one.name = "graph"
        del one.value_info[:]
        for holder in (one, *one.node, *one.input, *one.output, *one.initializer):
            holder.ClearField("doc_string")
            holder.ClearField("metadata_props")
        for node in one.node:
            node.ClearField("name")
        for weight in one.initializer:  # reading weights from another file sets this
            if weight.data_location == onnx.TensorProto.DEFAULT:
                weight.ClearField("data_location")
    return graph


def _subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    return (graph for one in node.attribute for graph in (*[one.g] * one.HasField("g"), *one.graphs))


def _code(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _declared(value: Value, shape: Sequence[int | str] | None = None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(value.name, _code(value.dtype), shape)
