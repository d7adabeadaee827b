"""How a graph uses its inputs, and what its outputs are computed from."""

import difflib
from collections.abc import Collection
from pathlib import Path
from typing import Literal

import numpy as np

from setaudit.arrays import Ints
from setaudit.errors import InputError
from setaudit.model.graph.tensor import Graph, Tensor, kind_of
from setaudit.model.structure.signature import Signature
from setaudit.model.structure.summary import Structure
from setaudit.network import ops
from setaudit.network.network import Node, ancestry
from setaudit.network.rewrite.match import constant_of, uniform

Discrete = Literal["id", "flag", "integer"]
_RESHAPES = ("copy", "reshape", "transpose")
_MOVES = (*_RESHAPES, "concat", "expand", "narrow", "take")


def reads_set(tensor: Tensor, given: Collection[Tensor] = ()) -> bool:
    """Whether the tensor depends on the elements, other than through the `given` tensors."""
    reading: set[Tensor] = set()
    for one in ancestry([tensor]):
        is_set = one.op == "input" and one.attrs["spec"].role == "set"
        if one not in given and (is_set or reading.intersection(one.inputs)):
            reading.add(one)
    return tensor in reading


def passed_over(graph: Graph, name: str) -> tuple[str, ...]:
    """The outputs before `name` that say something about the set which `name` does not.

    A softmax or sigmoid keeps the ranking, so whatever is computed from its input is covered too.
    """
    earlier = list(graph.outputs)[: list(graph.outputs).index(name)]
    same = [graph.outputs[name]]
    while same[-1].op in _RESHAPES or _squashes(same[-1]) or same[-1].attrs.get("kind") == "log":
        same.append(same[-1].inputs[0])
    return tuple(one for one in earlier if reads_set(graph.outputs[one], same))


def named_tensor(path: Path, graph: Graph, name: str) -> str:
    """`name`, if the graph has such an output or internal tensor."""
    if name not in graph.tensors:
        nearest = ", ".join(difflib.get_close_matches(name, list(graph.tensors), 3, 0))
        raise InputError(
            f"{path}: has no output or tensor named {name}. Its outputs are "
            f"{', '.join(graph.outputs)}; the nearest names are {nearest}."
        )
    return name


def last_scores(graph: Graph) -> str | None:
    """The last float tensor that depends on the set, on the way to outputs that are not scores."""
    names = {tensor: name for name, tensor in graph.tensors.items() if name not in graph.outputs}
    floats = (one for one in ancestry(graph.outputs.values())[::-1] if one.kind == "float" and one in names)
    return next((names[one] for one in floats if reads_set(one)), None)


def before_squashing(path: Path, graph: Graph, name: str) -> str:
    """The name of the tensor that a final softmax, log-softmax or sigmoid takes; `name` if there is none."""
    last = graph.tensors[name]
    while last.op in _RESHAPES or last.attrs.get("kind") == "log":
        last = last.inputs[0]
    if not _squashes(last):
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


def _squashes(tensor: Tensor) -> bool:
    return tensor.op == "softmax" or tensor.attrs.get("kind") == "sigmoid"


def exponentiates(output: Tensor) -> bool:
    """Whether the file computes a bare exponential, which overflows where the fused operation does not."""
    return any(one.op == "unary" and one.attrs["kind"] == "exp" for one in ancestry([output]))


def index_inputs(output: Tensor) -> dict[str, bool]:
    """The inputs whose whole numbers pick entries, and whether of a computed tensor, as edges do."""
    carried: dict[Tensor, frozenset[str]] = {}
    found: dict[str, bool] = {}
    for one in ancestry([output]):
        if one.op == "input":
            carried[one] = frozenset([one.attrs["spec"].name])
        elif one.op in _MOVES or (one.kind == "int" and one.op in ("unary", "binary", "where")):
            carried[one] = frozenset().union(*(carried.get(source, ()) for source in one.inputs))
        elif one.op in ("lookup", "scatter", "opaque") and len(one.inputs) > 1:
            computed = any(source.kind == "float" and not source.is_constant for source in one.inputs)
            for source in (source for source in one.inputs if source.kind == "int"):
                found |= {name: computed or found.get(name, False) for name in carried.get(source, ())}
    return found


def discrete_features(
    structure: Structure, signature: Signature, indices: Collection[str]
) -> dict[int, Discrete]:
    """The features of an element that are not real numbers, by their type or by what reads them.

    `indices` names the inputs that pick entries. A float feature is an id if it is cast to an integer for a
    node without a rule, or tested for being one particular number.
    """
    if signature.takes_tokens:
        return {}
    specs = [spec for spec in signature.having("set") for _ in range(spec.width)]
    found: dict[int, Discrete] = {
        feature: "flag" if kind == "bool" else "id" if spec.name in indices else "integer"
        for feature, spec in enumerate(specs)
        if (kind := kind_of(spec.dtype)) != "float"
    }
    found |= dict.fromkeys(structure.ids, "id")
    columns: dict[Node, Ints] = {structure.net.input: np.arange(len(specs))}
    cast: set[Node] = set()
    for node in structure.net.nodes:
        op, sources = node.op, [source for source in node.inputs if source in columns]
        truncates = isinstance(op, ops.Activation) and op.kind == "trunc"
        if sources and (truncates or isinstance(op, ops.Select | ops.Spread)):
            columns[node] = columns[sources[0]][op.index if isinstance(op, ops.Select) else slice(None)]
            cast |= {node} if truncates or sources[0] in cast else set()
        elif isinstance(op, ops.Opaque):
            found |= {int(at): "id" for source in cast.intersection(sources) for at in columns[source]}
        elif isinstance(op, ops.Binary) and op.kind == "eq" and len(sources) == 1:
            tested = constant_of(node.inputs[node.inputs[0] is sources[0]])
            if tested is not None and uniform(tested) != 0 and not np.any(tested % 1):
                found |= {int(at): "id" for at in columns[sources[0]] if found.get(at) != "flag"}
    return dict(sorted(found.items()))
