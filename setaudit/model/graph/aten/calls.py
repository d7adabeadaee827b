"""Applies ATen operators to graph tensors, keeping track of in-place writes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from setaudit.model.graph import arithmetic as ar
from setaudit.model.graph.aten.modules import DROPOUTS
from setaudit.model.graph.aten.rules import JUMPS, RULES
from setaudit.model.graph.aten.values import from_torch, leaves, mapped, to_torch
from setaudit.model.graph.size import Size, pinned
from setaudit.model.graph.tensor import Tensor, guess_shape, kind_of, opaque
from setaudit.model.graph.trace import UnsupportedError, current

_UNMARKED_VIEWS = (*DROPOUTS, "type_as", "einsum", "_unsafe_view")
"""These can return their argument's memory though their schemas do not say so."""


class Calls:
    """A write changes what the written tensor reads as. Any other view of its memory becomes opaque."""

    def __init__(self) -> None:
        self.in_branch = False
        """Writes are happening under a condition on the data."""
        self.stored: set[Tensor] = set()
        """The model's weights and buffers."""
        self._latest: dict[Tensor, Tensor] = {}
        self._sharing: dict[Tensor, tuple[Tensor, ...]] = {}

    def read(self, value: Any) -> Any:
        return mapped(lambda leaf: self._latest.get(leaf, leaf) if isinstance(leaf, Tensor) else leaf, value)

    def call(self, operator: Any, arguments: Mapping[str, Any]) -> Any:
        """`arguments` holds every argument of the operator's schema, in order."""
        schema = operator._schema
        namespace, name = schema.name.split("::")
        written = [
            target
            for one in schema.arguments
            if one.alias_info and one.alias_info.is_write
            for target in leaves(arguments[one.name])
            if isinstance(target, Tensor)
        ]
        first = next(iter(arguments.values()), None)
        in_place = written == [first] and name.endswith("_")
        rule = name[:-1] if in_place and not name.startswith("__") else name
        result = self._apply(
            operator, rule if namespace == "aten" else schema.name, self.read(dict(arguments))
        )
        if in_place:
            self._write(first, result)  # type: ignore[arg-type]
            return first
        for target in written:
            self._write(target, _spoiled(target, *filter(_is_tensor, leaves(self.read(dict(arguments))))))
        result = mapped(lambda leaf: _distinct(leaf) if isinstance(leaf, Tensor) else leaf, result)
        if name in _UNMARKED_VIEWS or any(one.alias_info for one in schema.returns) or "(a)" in str(schema):
            for source in filter(_is_tensor, leaves(arguments["tensors"] if name == "einsum" else first)):
                self.share(source, list(filter(_is_tensor, leaves(result))))
        return result

    def _apply(self, operator: Any, name: str, arguments: dict[str, Any]) -> Any:
        try:
            if name not in RULES:
                raise UnsupportedError(f"is {operator._schema.name}, which has no rule")
            first, *_ = arguments
            return RULES[name](
                arguments[first], **{key: one for key, one in arguments.items() if key != first}
            )
        except Exception as error:  # whatever a rule cannot take must end as an opaque node
            return _stand_in(operator, arguments, error)

    def share(self, source: Tensor, views: list[Tensor]) -> None:
        """Record that the views may use the memory of `source`."""
        group = tuple(dict.fromkeys(one for x in (source, *views) for one in self._sharing.get(x, [x])))
        self._sharing.update(dict.fromkeys(group, group))

    def _write(self, target: Tensor, value: Tensor) -> None:
        before = self.read(target)
        if self.stored.intersection(self._sharing.get(target, [target])):
            current().changes_state = current().changes_state or current().node
        for view in self._sharing.get(target, ()):
            self._latest[view] = _spoiled(self.read(view), value)
        if self.in_branch:
            value = opaque([before, value], target.shape, target.kind, "writes in a branch on the data", True)
        self._latest[target] = value


def _is_tensor(value: Any) -> bool:
    return isinstance(value, Tensor)


def _distinct(x: Tensor) -> Tensor:
    """A tensor with its own identity, so that writing to it leaves its source alone."""
    return replace(x) if x.is_constant else ar.relabel(x, x.kind)


def _spoiled(x: Tensor, *sources: Tensor) -> Tensor:
    return opaque([x, *sources], x.shape, x.kind, "writes in place to memory that another tensor shares")


def _stand_in(operator: Any, arguments: dict[str, Any], error: Exception) -> Any:
    """Run the operator itself: on constants that gives the result, and otherwise the result's shape."""
    name = operator._schema.name
    tensors = list(filter(_is_tensor, leaves(arguments)))
    random = torch.Tag.nondeterministic_seeded in operator.tags or "empty" in name
    reason = str(error) if isinstance(error, UnsupportedError) else f"is {name} in a form with no rule"
    jumps = any(word in name for word in JUMPS)
    reason = f"is {name}, which rounds or makes a hard choice" if jumps else reason
    jumps |= isinstance(error, UnsupportedError) and error.discontinuous
    try:
        result = run_operator(operator, mapped(to_torch, arguments))
    except Exception:
        if not tensors:
            raise UnsupportedError(reason) from error
        results = [
            opaque(tensors, tensors[0].shape, tensors[0].kind, reason, jumps)
            for _ in operator._schema.returns
        ]
        return results[0] if len(results) == 1 else tuple(results)
    if not random and all(x.is_constant for x in tensors):
        mapped(lambda leaf: pinned(leaf) if isinstance(leaf, Size) else leaf, arguments)
        return mapped(from_torch, result)

    def unknown(leaf: Any) -> Tensor:
        if not isinstance(leaf, torch.Tensor):
            return opaque(tensors, (), "float", reason, jumps)
        return opaque(tensors, guess_shape(leaf.shape, tensors), kind_of(leaf.dtype), reason, jumps)

    return mapped(unknown, result)


def run_operator(operator: Any, arguments: Mapping[str, Any]) -> Any:
    named = {one.name for one in operator._schema.arguments if one.kwarg_only}
    positional = [value for name, value in arguments.items() if name not in named]
    return operator(*positional, **{name: arguments[name] for name in named})
