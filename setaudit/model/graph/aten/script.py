"""Walks a TorchScript graph, resolving the control flow that does not depend on the data."""

import operator
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from setaudit.model.graph import arithmetic as ar
from setaudit.model.graph import layers
from setaudit.model.graph import shaping as sh
from setaudit.model.graph.aten import scalars
from setaudit.model.graph.aten.calls import Calls
from setaudit.model.graph.aten.values import SCRIPT_TYPES, mapped, tensors_in
from setaudit.model.graph.size import pinned
from setaudit.model.graph.tensor import Tensor, lift, numbers
from setaudit.model.graph.trace import Trace, UnsupportedError, tracing

_MOST_ITERATIONS = 1024
_NO_GRAD = "torch.autograd.grad_mode.no_grad"
_CONTEXT = ("prim::CreateObject", "prim::SetAttr", "prim::Enter", "prim::Exit")


def nodes_of(block: Any) -> Iterator[Any]:
    """Every node in order, with those inside branches and loops."""
    for node in block.nodes():
        yield node
        for inner in node.blocks() if node.kind() in ("prim::If", "prim::Loop") else ():  # blocks() is slow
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
    """Lowers a TorchScript graph as it runs in inference: on the CPU, and without gradients."""

    def __init__(self, names: dict[Any, str], trace: Trace) -> None:
        self.names, self.trace = names, trace
        self.calls = Calls()
        self.values: dict[Any, Any] = {}
        self._weights: dict[int, tuple[Any, Tensor]] = {}
        self._attributes: list[Any] = []
        self._nested: dict[Tensor, Tensor] = {}
        """Each nested tensor is held padded. This gives the mask of its real rows."""

    def walk(self, block: Any, arguments: Sequence[Any] = ()) -> list[Any]:
        """The values that the block returns."""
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
            return mapped(self._weight, node.output().toIValue())
        if kind == "prim::GetAttr":
            self._attributes.append(mapped(self._weight, getattr(inputs[0], node.s("name"))))
            return self._attributes[-1]
        if kind == "prim::SetAttr" and _NO_GRAD not in str(node.inputsAt(0).type()):
            self._change_state()
        if _changes_a_list(node) and _holds(self._attributes, inputs[0]):
            self._change_state()
        if kind == "prim::TupleSlice":
            return inputs[0][node.i("beg") : node.i("end")]
        if kind in _CONTEXT and any(_NO_GRAD in str(one.type()) for one in (*node.inputs(), *node.outputs())):
            return None  # entering and leaving `with torch.no_grad()`
        if kind.startswith("profiler::"):
            return None
        if kind in ("aten::add", "aten::add_") and isinstance(inputs[0], list):
            return operator.iadd(*inputs) if kind.endswith("_") else inputs[0] + inputs[1]
        if kind in scalars.STRUCTURAL:
            return scalars.STRUCTURAL[kind](*inputs)
        if kind in ("aten::__is__", "aten::__isnot__"):
            return self._is(*inputs) == (kind == "aten::__is__")
        if kind == "aten::_nested_tensor_from_mask_left_aligned":
            # TransformerEncoder's choice of storage. It changes only padded rows, which may hold anything.
            return False
        if kind == "prim::is_nested":
            return inputs[0] in self._nested
        if kind == "prim::dtype":
            dtype = self.calls.type_of(self.calls.read(inputs[0]))
            return next(code for code, known in SCRIPT_TYPES.items() if known == dtype)
        if kind in scalars.ALWAYS:
            return self.calls.ask(scalars.ALWAYS[kind], inputs)
        if node.schema() == "(no schema)" or kind == "prim::RaiseException":
            raise UnsupportedError(f"is {kind}, which has no rule")
        schema = torch._C.parse_schema(node.schema())
        if kind in scalars.ON_NUMBERS and not any("Tensor" in str(one.type) for one in schema.arguments):
            return scalars.ON_NUMBERS[kind](*inputs)
        namespace, name = kind.split("::")
        overload = getattr(getattr(getattr(torch.ops, namespace), name), schema.overload_name or "default")
        arguments = {one.name: value for one, value in zip(schema.arguments, inputs, strict=True)}
        if name == "_nested_tensor_from_mask" or self._nested.keys() & tensors_in(inputs):
            return self._on_nested(name, overload, arguments)
        return self.calls.call(overload, arguments)

    def _on_nested(self, name: str, overload: Any, arguments: dict[str, Any]) -> Tensor:
        """The three steps of a TransformerEncoder that leaves out trailing padding."""
        x, *others = arguments.values()
        call, aten = self.calls.call, torch.ops.aten
        if name == "_nested_tensor_from_mask" and _only_marks_padding(real := self.calls.read(others[0])):
            result = call(aten.clone.default, {"self": x, "memory_format": None})
        elif name == "_transformer_encoder_layer_fwd" and arguments["mask"] is None:
            real = self._nested[x]
            result = call(overload, arguments | {"mask": ar.negate(real), "mask_type": 1})
        elif name == "to_padded_tensor" and arguments["output_size"] == list(x.shape):
            padding = sh.unsqueeze(ar.negate(self._nested[x]), [-1])
            return call(aten.masked_fill.Scalar, {"self": x, "mask": padding, "value": arguments["padding"]})
        else:
            raise UnsupportedError(f"is aten::{name} on a nested tensor, which has no rule")
        self._nested[result] = real
        return result

    def _weight(self, value: Any) -> Any:
        """One tensor per parameter, so that a write to it is seen by every later read."""
        if not isinstance(value, torch.Tensor):
            return value
        if id(value) not in self._weights:
            self._weights[id(value)] = value, self.calls.stored(value)
        return self._weights[id(value)][1]

    def _change_state(self) -> None:
        self.trace.changes_state = self.trace.changes_state or self.trace.node
        raise UnsupportedError("changes an attribute of the model")

    def _is(self, a: Any, b: Any) -> bool:
        """Python's `is`. An operator that has nothing to do may return the very tensor that it was given."""
        if a is None or b is None or a is b:
            return a is b
        if isinstance(a, bool) and isinstance(b, bool):
            return a == b
        tensors = isinstance(a, Tensor) and isinstance(b, Tensor) and a.rank
        if tensors and (b not in self.calls.views(a) or a.shape != b.shape):
            return False
        raise UnsupportedError("tests whether two values are the same object, which has no rule")

    def _branch(self, node: Any, condition: Any) -> list[Any]:
        blocks = list(node.blocks())
        if not isinstance(condition, Tensor) or condition.is_constant:
            self.calls.measure(condition)
            self.trace.branches |= not any(map(_raises, blocks))
            return self.walk(blocks[0 if numbers(lift(condition)).all() else 1])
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
            self.calls.share(result, *sources)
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


def _only_marks_padding(x: Tensor) -> bool:
    """Whether each entry comes from the same entry of a mask, whose padding is always at the end."""
    if x.op == "input":
        return x.attrs["spec"].role in ("mask", "padding", "lengths")
    entrywise = ("constant", "positions", "copy", "reshape", "expand", "binary", "where")
    return x.op in entrywise and all(map(_only_marks_padding, x.inputs))


def _holds(value: Any, container: Any) -> bool:
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return value is container or any(_holds(item, container) for item in items)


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
