"""Walks a TorchScript graph, resolving the control flow that does not depend on the data."""

import operator
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from setaudit.model.graph import layers
from setaudit.model.graph.aten import scalars
from setaudit.model.graph.aten.calls import Calls
from setaudit.model.graph.aten.values import from_torch, mapped
from setaudit.model.graph.size import pinned
from setaudit.model.graph.tensor import Tensor, lift
from setaudit.model.graph.trace import Trace, UnsupportedError, tracing

_MOST_ITERATIONS = 1024
_NO_GRAD = "torch.autograd.grad_mode.no_grad"


def nodes_of(block: Any) -> Iterator[Any]:
    for node in block.nodes():
        yield node
        for inner in node.blocks():
            yield from nodes_of(inner)


def node_names(graph: Any) -> dict[Any, str]:
    """`linear`, `relu`, `linear_1`, ..., as torch.export numbers them. The file stores no names."""
    counts: Counter[str] = Counter()
    names = {}
    for node in nodes_of(graph):
        kind = node.kind().partition("::")[2]
        names[node] = f"{kind}_{counts[kind]}" if counts[kind] else kind
        counts[kind] += 1
    return names


class ScriptWalker:
    def __init__(self, graph: Any, trace: Trace) -> None:
        self.names, self.trace = node_names(graph), trace
        self.calls = Calls()
        self.values: dict[Any, Any] = {}
        self._weights: dict[int, tuple[Any, Tensor]] = {}

    def walk(self, block: Any, arguments: Sequence[Any] = ()) -> list[Any]:
        self.values.update(zip(block.inputs(), arguments, strict=True))
        for node in block.nodes():
            self.trace.enter(self.names[node])
            outputs = list(node.outputs())
            inputs = [self.values[value] for value in node.inputs()]
            if _only_guards_errors(node):  # a size that raises is refused, which changes no result
                with tracing(Trace(self.trace.node)):
                    results = self._apply(node, inputs)
            else:
                results = self._apply(node, inputs)
            self.values.update(zip(outputs, results, strict=False))
        return [self.values[value] for value in block.outputs()]

    def _apply(self, node: Any, inputs: list[Any]) -> Sequence[Any]:
        kind = node.kind()
        if kind == "prim::If":
            return self._branch(node, inputs[0])
        if kind == "prim::Loop":
            return self._loop(next(node.blocks()), *inputs)
        if kind in ("prim::ListUnpack", "prim::TupleUnpack"):
            return inputs[0]
        result = self._value(node, inputs)
        return [result] if node.outputsSize() == 1 else result or ()

    def _value(self, node: Any, inputs: list[Any]) -> Any:
        kind = node.kind()
        if kind == "prim::Constant":
            return mapped(from_torch, node.output().toIValue())
        if kind == "prim::GetAttr":
            return mapped(self._weight, getattr(inputs[0], node.s("name")))
        if kind == "prim::TupleSlice":
            return inputs[0][node.i("beg") : node.i("end")]
        if any(_NO_GRAD in str(value.type()) for value in (*node.inputs(), *node.outputs())):
            return None  # entering and leaving `with torch.no_grad()`
        if kind in ("aten::add", "aten::add_") and isinstance(inputs[0], list):
            return operator.iadd(*inputs) if kind.endswith("_") else inputs[0] + inputs[1]
        if kind in scalars.STRUCTURAL:
            return scalars.STRUCTURAL[kind](*inputs)
        if kind in scalars.ALWAYS:
            return scalars.ALWAYS[kind](*self.calls.read(inputs))
        if node.schema() == "(no schema)" or kind == "prim::RaiseException":
            raise UnsupportedError(f"is {kind}, which has no rule")
        schema = torch._C.parse_schema(node.schema())
        if kind in scalars.ON_NUMBERS and not any("Tensor" in str(one.type) for one in schema.arguments):
            return scalars.ON_NUMBERS[kind](*inputs)
        namespace, name = kind.split("::")
        overload = getattr(getattr(getattr(torch.ops, namespace), name), schema.overload_name or "default")
        return self.calls.call(
            overload, {one.name: value for one, value in zip(schema.arguments, inputs, strict=True)}
        )

    def _weight(self, value: Any) -> Any:
        """One tensor per parameter, so that a write to it is seen by every later read."""
        if not isinstance(value, torch.Tensor):
            return value
        _, weight = self._weights.setdefault(id(value), (value, from_torch(value)))
        self.calls.stored.add(weight)
        return weight

    def _branch(self, node: Any, condition: Any) -> list[Any]:
        blocks = list(node.blocks())
        if not isinstance(condition, Tensor) or condition.is_constant:
            self.trace.branches |= not any(map(_raises, blocks))
            return self.walk(blocks[0 if lift(condition).value.all() else 1])
        returning = [block for block in blocks if not _raises(block)]
        if len(returning) == 1:
            return self.walk(returning[0])
        outer, self.calls.in_branch = self.calls.in_branch, True
        results = [mapped(lift, self.walk(block)) for block in blocks]
        self.calls.in_branch = outer
        self.trace.enter(self.names[node])
        if any(_changes_a_list(one) for block in blocks for one in nodes_of(block)):
            raise UnsupportedError("branches on the data", discontinuous=True)
        merged = [layers.either_branch(*self.calls.read(pair)) for pair in zip(*results, strict=True)]
        for result, *sources in zip(merged, *results, strict=True):
            self.calls.share(result, sources)
        return merged

    def _loop(self, body: Any, limit: Any, going: Any, *carried: Any) -> Sequence[Any]:
        for iteration in range(pinned(limit)):
            if isinstance(going, Tensor) or iteration == _MOST_ITERATIONS:
                raise UnsupportedError("is a loop whose length depends on the data, or a very long one")
            if not going:
                break
            going, *rest = self.walk(body, [iteration, *carried])
            carried = tuple(rest)
        return carried


def _changes_a_list(node: Any) -> bool:
    writes = "!" in node.schema().partition(",")[0]
    return writes and isinstance(node.inputsAt(0).type(), torch.ListType | torch.DictType)


def _raises(block: Any) -> bool:
    return any(node.kind() == "prim::RaiseException" for node in block.nodes())


def _only_guards_errors(node: Any) -> bool:
    if (
        node.outputsSize() != 1
        or str(node.output().type()) != "bool"
        or node.kind() in ("prim::If", "prim::Loop")
    ):
        return False
    users = [use.user for use in node.output().uses()]
    return all(
        any(map(_raises, user.blocks())) if user.kind() == "prim::If" else _only_guards_errors(user)
        for user in users
    )
