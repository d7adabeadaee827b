"""Stands in for an ONNX node that no rule takes: a constant if it is one, else an opaque tensor."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx

from setaudit.model.graph.onnx.rules import JUMPS
from setaudit.model.graph.size import traced
from setaudit.model.graph.tensor import Kind, Shape, Tensor, constant, guess_shape, kind_of, numbers, opaque
from setaudit.model.graph.trace import UnsupportedError

_TYPES = {"bool": np.dtype(np.bool_), "int": np.dtype(np.int64), "float": np.dtype(np.float32)}


def stand_in(node: onnx.NodeProto, inputs: Sequence[Any], opset: int, error: Exception) -> list[Tensor]:
    named = {name: x for name, x in zip(node.input, inputs, strict=True) if isinstance(x, Tensor)}
    random = node.op_type.startswith(("Random", "Bernoulli", "Multinomial", "Dropout"))
    reads_scope = any(one.HasField("g") for one in node.attribute)
    if not random and not reads_scope and all(x.is_constant for x in named.values()):
        with suppress(Exception):
            return _fold(node, named, opset)
    reason = (
        str(error) if isinstance(error, UnsupportedError) else f"is a {node.op_type} in a form with no rule"
    )
    jumps = any(word in node.op_type for word in JUMPS)
    if jumps:
        reason = f"is a {node.op_type}, which rounds or makes a hard choice"
    jumps |= isinstance(error, UnsupportedError) and error.discontinuous
    return [opaque(named.values(), *result, reason, jumps) for result in _results(node, named, opset)]


def _fold(node: onnx.NodeProto, named: dict[str, Tensor], opset: int) -> list[Tensor]:
    from onnx.reference import ReferenceEvaluator

    feeds = {name: numbers(x) for name, x in named.items()}
    results: Any = ReferenceEvaluator(node, opsets={"": opset}).run(None, feeds)
    return [constant(result) for result in results]


def _results(node: onnx.NodeProto, named: dict[str, Tensor], opset: int) -> list[tuple[Shape, Kind]]:
    """Each output's shape and kind, by ONNX's inference where it can, else those of the first input."""
    first = next(iter(named.values()), constant(0.0))
    results = dict.fromkeys(node.output, (first.shape, first.kind))
    for integers in (np.dtype(np.int64), np.dtype(np.uint8)):
        with suppress(Exception):
            for name, found in _infer(node, named, opset, {**_TYPES, "int": integers}).items():
                lengths = [dim.dim_value or 1 for dim in found.tensor_type.shape.dim]
                if found.tensor_type.HasField("shape"):
                    dtype = onnx.helper.tensor_dtype_to_np_dtype(found.tensor_type.elem_type)
                    results[name] = (guess_shape(lengths, named.values()), kind_of(dtype))
            break
    return [results[name] for name in node.output]


def _infer(node: onnx.NodeProto, named: dict[str, Tensor], opset: int, dtypes: dict[str, Any]) -> Any:
    types = {
        name: onnx.helper.make_tensor_type_proto(
            onnx.helper.np_dtype_to_tensor_dtype(dtypes[x.kind]), [traced(dim) for dim in x.shape]
        )
        for name, x in named.items()
    }
    data = {
        name: onnx.numpy_helper.from_array(x.value.astype(dtypes[x.kind]))
        for name, x in named.items()
        if x.is_constant and x.value.dtype != object
    }
    schema = onnx.defs.get_schema(node.op_type, opset, node.domain)
    return onnx.shape_inference.infer_node_outputs(schema, node, types, data)
