"""Applies ATen operators to graph tensors, keeping track of types, shared memory and in-place writes.

Every operator is also run by torch, on stand-ins with the real types. That computes constants, and a rule's
result is accepted only if its shape and kind are those that torch gives.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from setaudit.model.graph import arithmetic as ar
from setaudit.model.graph.aten.modules import DROPOUTS, default_rms_eps
from setaudit.model.graph.aten.rules import JUMPS, MOVES, RULES, WITHOUT_EFFECT
from setaudit.model.graph.aten.values import (
    NARROW_TYPES,
    SCRIPT_TYPES,
    TYPES,
    from_torch,
    is_ordinary,
    leaves,
    mapped,
    run_operator,
    tensors_in,
    to_torch,
)
from setaudit.model.graph.size import Size, pinned, traced
from setaudit.model.graph.tensor import Tensor, guess_shape, kind_of, note_precision, opaque, resting_on
from setaudit.model.graph.trace import UnsupportedError, current

_UNMARKED_VIEWS = (*DROPOUTS, "type_as", "einsum", "_unsafe_view", "broadcast_tensors")
"""Operators with a rule that can return an argument's memory though their schemas do not say so."""

_NOT_FROM_VALUES = ("empty", "strided", "resize", "::set_", "_reshape_alias", "from_file")
"""With one of these in its name, an operator depends on a file, or on the layout or old content of memory."""


@dataclass(frozen=True)
class _Rehearsal:
    """One run of an operator by torch."""

    arguments: dict[str, Any]
    result: Any


class Calls:
    """A write changes what the written tensor reads as. Any other view of its memory becomes opaque."""

    def __init__(self) -> None:
        self.in_branch = False
        """Writes are happening under a condition on the data."""
        self._stored: set[Tensor] = set()
        self._latest: dict[Tensor, Tensor] = {}
        self._sharing: dict[Tensor, tuple[Tensor, ...]] = {}
        self._types: dict[Tensor, torch.dtype] = {}
        self._measured: list[Tensor] = []

    def stored(self, weight: torch.Tensor) -> Tensor:
        """The graph's form of a tensor that the model keeps from one call to the next."""
        x = from_torch(weight)
        self._stored.add(x)
        self._types[x] = torch.float32 if weight.is_quantized else weight.dtype
        return x

    def read(self, value: Any) -> Any:
        """`value` after all the writes so far."""
        return mapped(lambda leaf: self._latest.get(leaf, leaf) if isinstance(leaf, Tensor) else leaf, value)

    def type_of(self, x: Tensor) -> torch.dtype:
        """The type that `x` has when torch runs the model."""
        if x in self._types:
            return self._types[x]
        return getattr(torch, x.attrs["spec"].dtype) if "spec" in x.attrs else TYPES[x.kind]

    def views(self, x: Tensor) -> tuple[Tensor, ...]:
        """The tensors that may use the memory of `x`, itself included."""
        return self._sharing.get(x, (x,))

    def share(self, *tensors: Tensor) -> None:
        """Record that the tensors may use the same memory."""
        group = tuple(dict.fromkeys(view for x in tensors for view in self.views(x)))
        self._sharing.update(dict.fromkeys(group, group))

    def measure(self, value: Any) -> None:
        """Record that plain numbers were read from these tensors. From then on they could steer anything."""
        self._measured += [x for x in tensors_in(value) if x.guess is not None]

    def ask(self, question: Callable[..., Any], arguments: list[Any]) -> Any:
        """The answer of a rule in `scalars`, such as a tensor's size."""
        arguments = self.read(arguments)
        answer = question(*arguments)
        if not isinstance(answer, Tensor):
            self.measure([one for one in arguments if isinstance(one, Tensor)])
            return answer
        return resting_on(answer, tensors_in(arguments))

    def final(self, named: Mapping[str, Any]) -> dict[str, Tensor]:
        """What the named tensors hold at the end of the run."""
        return {
            name: resting_on(self.read(x), self._measured)
            for name, x in named.items()
            if isinstance(x, Tensor)
        }

    def call(self, operator: Any, arguments: Mapping[str, Any]) -> Any:
        """`arguments` holds every argument of the operator's schema, in order.

        Raises `UnsupportedError` if the operator may have an effect that no opaque tensor can stand for.
        """
        schema = operator._schema
        name = schema.name.removeprefix("aten::")
        marked = [one for one in schema.arguments if one.alias_info]
        written = [arguments[one.name] for one in marked if one.alias_info.is_write]
        if not (schema.returns or written) or any(isinstance(one, list | dict) for one in written):
            raise UnsupportedError(f"is {schema.name}, whose effect has no rule")
        written = tensors_in(written)
        in_place = name.endswith("_") and written == list(arguments.values())[:1]
        if in_place:
            name = name.replace("__i", "__") if name.startswith("__") else name[:-1]
        now = self.read(dict(arguments))
        rehearsal = self._rehearse(operator, now)
        result = self._result(operator, name, now, rehearsal)
        if any(isinstance(one.type, torch.ListType) for one in schema.returns):
            self.measure(result)  # its length is a plain number
        if in_place:
            # torch does not define the result of reading one view while it writes another.
            others = set(self.views(written[0])).intersection(tensors_in(arguments)) - {written[0]}
            self._write(written[0], self._spoiled(written[0], result) if others else result)
        else:
            for target in written:
                self._write(target, self._spoiled(target, *tensors_in(now)))
        sources = tensors_in([arguments[one.name] for one in marked])
        if name in _UNMARKED_VIEWS:
            sources = tensors_in(arguments["self"] if name == "type_as" else arguments)
        if name in ("to", "type_as") and self.type_of(result) != self.type_of(now["self"]):
            sources = []  # a change of type makes a copy
        if name not in RULES:
            sources += self._possible_sources(arguments, rehearsal)
        result = written[0] if in_place else result
        if sources:
            self.share(*sources, *tensors_in(result))
        return result

    def _result(
        self, operator: Any, name: str, arguments: dict[str, Any], rehearsal: _Rehearsal | None
    ) -> Any:
        """torch's own result for constants, else the rule's, else opaque tensors."""
        tensors = tensors_in(arguments)
        foldable = rehearsal and _is_pure(operator) and all(x.is_constant for x in tensors)
        result = None
        if not foldable or _sizes_in(arguments):
            try:
                result = self._by_rule(operator, name, arguments, rehearsal)
            except Exception as error:  # whatever a rule cannot take must end as an opaque node
                result = None if foldable else _unknown(operator, tensors, rehearsal, error)
        if result is None and rehearsal:
            for size in _sizes_in(arguments):
                pinned(size)
            result = mapped(from_torch, rehearsal.result)
        result = mapped(lambda x: _distinct(resting_on(x, tensors)) if isinstance(x, Tensor) else x, result)
        for x, real in zip(leaves(result), leaves(rehearsal.result) if rehearsal else (), strict=False):
            if isinstance(real, torch.Tensor):
                self._types[x] = real.dtype
                if not x.is_constant:
                    note_precision(real.dtype)
        return result

    def _by_rule(self, operator: Any, name: str, given: dict[str, Any], rehearsal: _Rehearsal | None) -> Any:
        schema = operator._schema
        if name not in RULES:
            raise UnsupportedError(f"is {schema.name}, which has no rule")
        for one in schema.arguments:
            if tensors_in(given[one.name]) and not any(
                word in str(one.type) for word in ("Tensor", "number", "float")
            ):
                raise UnsupportedError(f"has a computed {one.name}, where only a constant has a rule")
        (_, first), *rest = given.items()
        options = {key: one for key, one in rest if key not in WITHOUT_EFFECT}
        if name == "rms_norm" and options["eps"] is None:
            options["eps"] = default_rms_eps(self.type_of(first))
        result = RULES[name](first, **options)
        if rehearsal is None:
            raise UnsupportedError(f"is {schema.name} with arguments that torch refuses")
        _check_types(name, given, rehearsal)
        return _confirmed(name, result, rehearsal.result, given)

    def _rehearse(self, operator: Any, arguments: dict[str, Any]) -> _Rehearsal | None:
        """Computed tensors are zeros, which suit an index, or else ones, which suit a divisor."""
        numbers = {one.name for one in operator._schema.arguments if "Tensor" not in str(one.type)}

        def real(name: str, fill: int) -> Any:
            def leaf(x: Any) -> Any:
                if not isinstance(x, Tensor):
                    return traced(x) if isinstance(x, Size) else x
                return (
                    to_torch(x, self.type_of(x), 1).item()
                    if name in numbers
                    else to_torch(x, self.type_of(x), fill)
                )

            return mapped(leaf, arguments[name])

        for fill in (0, 1):
            try:
                given = {name: real(name, fill) for name in arguments}
                return _Rehearsal(given, run_operator(operator, given))
            except Exception:  # torch's errors share no other base class
                continue
        return None

    def _possible_sources(self, arguments: Mapping[str, Any], rehearsal: _Rehearsal | None) -> list[Tensor]:
        """What an operator without a rule may return a view of: any argument, but a weight only if it did."""
        viewed = set()
        if rehearsal:
            returned = {_memory(real) for real in leaves(rehearsal.result)} - {None}
            pairs = zip(leaves(arguments), leaves(rehearsal.arguments), strict=True)
            viewed = {x for x, real in pairs if _memory(real) in returned}
        return [x for x in tensors_in(arguments) if x in viewed or self._stored.isdisjoint(self.views(x))]

    def _write(self, target: Tensor, value: Tensor) -> None:
        before = self.read(target)
        if not self._stored.isdisjoint(self.views(target)):
            current().changes_state = current().changes_state or current().node
        for view in self.views(target):
            self._latest[view] = self._spoiled(view, value)
        if self.in_branch:
            value = opaque([before, value], target.shape, target.kind, "writes in a branch on the data", True)
        self._types[value] = self.type_of(before)
        self._latest[target] = value

    def _spoiled(self, x: Tensor, *sources: Tensor) -> Tensor:
        x = self.read(x)
        spoiled = opaque(
            [x, *sources], x.shape, x.kind, "writes in place to memory that another tensor shares"
        )
        self._types[spoiled] = self.type_of(x)
        return spoiled


def _memory(real: Any) -> int | None:
    return real.untyped_storage().data_ptr() if isinstance(real, torch.Tensor) and is_ordinary(real) else None


def _sizes_in(arguments: Mapping[str, Any]) -> list[Size]:
    """The numbers among the arguments, and in their constants, that depend on the set size."""
    held = [x.value.tolist() for x in tensors_in(arguments) if x.is_constant and x.value.dtype == object]
    return [leaf for leaf in leaves([arguments, held]) if isinstance(leaf, Size)]


def _is_pure(operator: Any) -> bool:
    """Whether the result is a function of the arguments' values alone."""
    schema = operator._schema
    asks_about_tensor = not any("Tensor" in str(one.type) for one in schema.returns) and any(
        "Tensor" in str(one.type) for one in schema.arguments
    )
    return (
        schema.name.startswith(("aten::", "prim::"))
        and torch.Tag.nondeterministic_seeded not in operator.tags
        and not any(word in schema.name for word in _NOT_FROM_VALUES)
        and not (asks_about_tensor and schema.name not in ("aten::equal", "aten::allclose"))
    )


def _distinct(x: Tensor) -> Tensor:
    """A tensor with its own identity, so that writing to it leaves its source alone."""
    return replace(x) if x.is_constant else ar.relabel(x, x.kind)


def _check_types(name: str, given: Mapping[str, Any], rehearsal: _Rehearsal) -> None:
    """Refuse the types whose arithmetic is not that of real or whole numbers."""
    taken, returned = (
        [real for real in leaves(part) if isinstance(real, torch.Tensor)]
        for part in (rehearsal.arguments, rehearsal.result)
    )
    for real in (*taken, *returned):
        if not is_ordinary(real) or real.dtype not in SCRIPT_TYPES.values():
            raise UnsupportedError(f"works on {real.dtype} in {real.layout} layout, which has no rule")
    if any(isinstance(leaf, complex) for leaf in leaves(given)):
        raise UnsupportedError("works on complex numbers, which have no rule")
    if any(real is not None and real.dtype == torch.uint8 for real in _indices(rehearsal)):
        raise UnsupportedError("picks entries by a mask of bytes", discontinuous=True)
    narrow = {real.dtype for real in returned if real.dtype in NARROW_TYPES}
    unchanged = name in MOVES and len(narrow | {real.dtype for real in taken}) == 1
    if narrow and not unchanged and not (name == "rsub" and _inverts_mask(**given)):
        raise UnsupportedError("computes in a narrow integer type, which wraps around", discontinuous=True)


def _indices(rehearsal: _Rehearsal) -> list[Any]:
    indices = rehearsal.arguments.get("indices")
    return indices if isinstance(indices, list) else []


def _inverts_mask(self: Tensor, other: Any, alpha: Any) -> bool:
    while self.op in ("copy", "reshape", "transpose", "expand"):
        self = self.inputs[0]
    one = other.value.tolist() if isinstance(other, Tensor) and other.is_constant else other
    return one == alpha == 1 and self.op == "input" and self.attrs["spec"].role in ("mask", "padding")


def _confirmed(name: str, result: Any, real: Any, given: Mapping[str, Any]) -> Any:
    """A rule's result, if it has the form of torch's. What a rule leaves out is opaque."""
    if isinstance(real, list | tuple):
        return type(real)(_confirmed(name, *pair, given) for pair in zip(result, real, strict=True))
    if real is None:
        return None
    real = torch.as_tensor(real)
    tensors, kind = tensors_in(given), kind_of(real.dtype)
    if result is None:
        return opaque(tensors, guess_shape(real.shape, tensors), kind, "has an extra output with no rule")
    fits = list(map(traced, result.shape)) == list(real.shape) or name == "bincount"
    whole = all(x.kind != "float" for x in tensors) and not any(
        isinstance(leaf, float) for leaf in leaves(given)
    )
    fits &= kind in (result.kind, "float") or (kind == "int" and whole)
    if fits and kind != "float" and result.is_constant and all(x.is_constant for x in tensors):
        fits = np.array_equal(to_torch(result, real.dtype), real)
    if not fits:
        raise UnsupportedError(f"is aten::{name} in a form with no rule")
    return result if kind == result.kind else ar.relabel(result, kind)


def _unknown(operator: Any, tensors: list[Tensor], rehearsal: _Rehearsal | None, error: Exception) -> Any:
    """Opaque tensors in place of the operator's results."""
    schema = operator._schema
    reason = str(error) if isinstance(error, UnsupportedError) else f"is {schema.name} in a form with no rule"
    jumps = any(word in schema.name for word in JUMPS)
    reason = f"is {schema.name}, which rounds or makes a hard choice" if jumps else reason
    jumps |= isinstance(error, UnsupportedError) and error.discontinuous
    types = {str(one.type) for one in schema.returns}
    if not types <= {"Tensor", "List[Tensor]", "List[int]", "number", "int", "float", "bool"}:
        raise UnsupportedError(reason) from error
    if rehearsal is None:
        if not tensors or types != {"Tensor"}:
            raise UnsupportedError(reason) from error
        results = [opaque(tensors, tensors[0].shape, tensors[0].kind, reason, jumps) for _ in schema.returns]
        return results[0] if len(results) == 1 else tuple(results)

    def unknown(leaf: Any) -> Tensor:
        if not isinstance(leaf, torch.Tensor) or leaf.is_nested:
            return opaque(tensors, (), "float", reason, jumps)
        return opaque(tensors, guess_shape(leaf.shape, tensors), kind_of(leaf.dtype), reason, jumps)

    return mapped(unknown, rehearsal.result)
