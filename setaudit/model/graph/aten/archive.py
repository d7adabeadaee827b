"""Reads a torch.export archive as the JSON and raw bytes that it is. Nothing is unpickled or evaluated."""

import json
import re
import sys
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from setaudit.errors import InputError
from setaudit.model.graph.aten.values import SCRIPT_TYPES, leaves, mapped, type_name
from setaudit.model.graph.source import Declared

_SCHEMA_MAJOR = 8
_TYPES = {**{code + 1: SCRIPT_TYPES[code] for code in range(8)}, 12: torch.bool, 13: torch.bfloat16}
_MEMORY_FORMATS = {
    1: torch.contiguous_format,
    2: torch.channels_last,
    3: torch.channels_last_3d,
    4: torch.preserve_format,
}
_STRIDED = 7
_NO_GRAD, _AUTOCAST = (
    f"torch.ops.higher_order.wrap_with_{name}" for name in ("set_grad_enabled", "autocast")
)
_LITERALS = ("as_int", "as_ints", "as_float", "as_floats", "as_bool", "as_bools", "as_string", "as_strings")
_ALTERNATIVE = "Export it to ONNX instead."


@dataclass(frozen=True)
class ValueName:
    """A reference to an earlier value."""

    name: str


@dataclass(frozen=True)
class ExportedStep:
    """One call of an operator."""

    name: str
    target: str
    arguments: dict[str, Any]
    outputs: list[Any]
    autocast: torch.dtype | None
    """The type of the CPU autocast block that it lies in."""


@dataclass(frozen=True)
class ExportedProgram:
    """What an archive holds, with its `no_grad` and `autocast` blocks written out."""

    inputs: tuple[Declared, ...]
    weights: dict[str, torch.Tensor]
    steps: tuple[ExportedStep, ...]
    outputs: tuple[str, ...]
    updates: dict[str, str]
    """For each weight that a call changes, the value that replaces it."""
    ranges: dict[str, range]
    """The lengths that each dynamic axis was exported for."""


def read_program(path: Path) -> ExportedProgram:
    """Raises `InputError` for an archive that cannot be read whole."""
    try:
        with zipfile.ZipFile(path) as archive:
            return _Reader(path, archive).program()
    except (zipfile.BadZipFile, KeyError, ValueError, TypeError, RuntimeError, StopIteration) as error:
        raise InputError(
            f"{path}: is a damaged torch.export archive ({error!r}). Export it again."
        ) from error


class _Reader:
    def __init__(self, path: Path, archive: zipfile.ZipFile) -> None:
        self.path, self.archive = path, archive
        self.root = archive.namelist()[0].partition("/")[0]
        self.names: set[str] = set()

    def program(self) -> ExportedProgram:
        if f"{self.root}/data/weights/model_weights_config.json" not in self.archive.namelist():
            raise InputError(
                f"{self.path}: was saved by torch before 2.9, which pickles the weights, and setaudit never "
                "unpickles. Export it again with torch 2.9 or newer, or to ONNX."
            )
        model = self._json("models/model.json")
        if (major := model["schema_version"]["major"]) != _SCHEMA_MAJOR:
            raise InputError(
                f"{self.path}: has export schema {major}, and only {_SCHEMA_MAJOR} is read. {_ALTERNATIVE}"
            )
        graph, signature = (model["graph_module"][key] for key in ("graph", "signature"))
        inputs, weights, stored = [], {}, {}
        for spec in signature["input_specs"]:
            ((kind, entry),) = spec.items()
            if kind == "user_input" and "as_tensor" in entry["arg"]:
                name = entry["arg"]["as_tensor"]["name"]
                meta = graph["tensor_values"][name]
                shape = tuple(map(_length, meta["sizes"]))
                inputs.append(Declared(name, type_name(self._type(meta["dtype"])), shape))
            elif kind in ("parameter", "buffer", "tensor_constant"):
                stored[entry[f"{kind}_name"]] = entry["arg"]["name"]
                weights[entry["arg"]["name"]] = self._weight(entry[f"{kind}_name"])
            elif kind != "constant_input":
                raise InputError(
                    f"{self.path}: has an input of kind {kind}, which is not a tensor. {_ALTERNATIVE}"
                )
        scope = {name: self._define(name) for name in (*weights, *(one.name for one in inputs))}
        steps = tuple(self._steps(graph, scope, None))
        outputs, updates = [], {}
        for spec in signature["output_specs"]:
            ((kind, entry),) = spec.items()
            if kind == "user_output":
                outputs += [
                    scope[one["name"]].name for key, one in entry["arg"].items() if key == "as_tensor"
                ]
            elif kind in ("buffer_mutation", "parameter_mutation"):
                updates[stored[entry[kind.replace("mutation", "name")]]] = scope[entry["arg"]["name"]].name
            elif kind != "user_input_mutation":  # each call is given its own copy of the inputs
                raise InputError(
                    f"{self.path}: has an output of kind {kind}, which is not read. {_ALTERNATIVE}"
                )
        ranges = {name: _range(limits) for name, limits in model["range_constraints"].items()}
        return ExportedProgram(tuple(inputs), weights, steps, tuple(outputs), updates, ranges)

    def _json(self, name: str) -> Any:
        return json.loads(self.archive.read(f"{self.root}/{name}"))

    def _weight(self, name: str) -> torch.Tensor:
        configs = {
            kind: self._json(f"data/{kind}/model_{kind}_config.json")["config"]
            for kind in ("weights", "constants")
        }
        kind = next(kind for kind, config in configs.items() if name in config)
        entry = configs[kind][name]
        if entry["use_pickle"]:
            raise InputError(f"{self.path}: stores {name} as a pickle, which is never loaded. {_ALTERNATIVE}")
        meta, data = entry["tensor_meta"], self.archive.read(f"{self.root}/data/{kind}/{entry['path_name']}")
        dtype = self._type(meta["dtype"])
        flat = torch.frombuffer(bytearray(data), dtype=dtype) if data else torch.zeros(0, dtype=dtype)
        sizes, strides = ([one["as_int"] for one in meta[key]] for key in ("sizes", "strides"))
        return flat.as_strided(sizes, strides, meta["storage_offset"]["as_int"])

    def _type(self, code: int) -> torch.dtype:
        if code not in _TYPES:
            raise InputError(
                f"{self.path}: uses a complex, 8-bit float or wide unsigned type, "
                f"which is not read. {_ALTERNATIVE}"
            )
        return _TYPES[code]

    def _define(self, name: str) -> ValueName:
        """A block's names are its own, so one may be in use already."""
        while name in self.names:
            name += "_"
        self.names.add(name)
        return ValueName(name)

    def _steps(
        self, graph: Any, scope: dict[str, Any], autocast: torch.dtype | None
    ) -> Iterator[ExportedStep]:
        """`scope` maps the graph's own names to values, and gains those of the results."""
        for node in graph["nodes"]:
            target = node["target"]
            if target in (_NO_GRAD, _AUTOCAST):
                yield from self._block(node, scope, autocast)
                continue
            if "higher_order" in target:
                raise InputError(
                    f"{self.path}: uses {target}, which cannot be run from the archive. {_ALTERNATIVE}"
                )
            arguments = {one["name"]: self._resolved(one["arg"], scope) for one in node["inputs"]}
            scope |= {name: self._define(name) for name in self._names_in(node["outputs"])}
            outputs = [self._resolved(one, scope) for one in node["outputs"]]
            first = outputs[0].name if outputs and isinstance(outputs[0], ValueName) else target
            yield ExportedStep(node.get("name") or first, target, arguments, outputs, autocast)

    def _block(
        self, node: Any, scope: dict[str, Any], autocast: torch.dtype | None
    ) -> Iterator[ExportedStep]:
        """Gradients change no value, and autocast for another device does nothing on the CPU."""
        given = [one["arg"] for one in node["inputs"]]
        at = next(position for position, one in enumerate(given) if "as_graph" in one)
        if node["target"] == _AUTOCAST:
            device, dtype, enabled = map(self._value, given[:3])
            if device == "cpu":
                autocast = (dtype or torch.bfloat16) if enabled else None
        body = given[at]["as_graph"]["graph"]
        operands = (self._resolved(one, scope) for one in given[at + 1 :])
        inner = dict(zip(self._names_in(body["inputs"]), operands, strict=True))
        yield from self._steps(body, inner, autocast)
        results = [self._resolved(one, inner) for one in body["outputs"]]
        for output, result in zip(leaves(list(map(self._value, node["outputs"]))), results, strict=True):
            if isinstance(output, ValueName):
                scope[output.name] = result

    def _names_in(self, arguments: list[Any]) -> list[str]:
        return [one.name for one in leaves(list(map(self._value, arguments))) if isinstance(one, ValueName)]

    def _resolved(self, argument: dict[str, Any], scope: dict[str, Any]) -> Any:
        return mapped(
            lambda one: scope[one.name] if isinstance(one, ValueName) else one, self._value(argument)
        )

    def _value(self, argument: dict[str, Any]) -> Any:
        ((kind, content),) = argument.items()
        if kind in ("as_float", "as_floats"):  # infinities are spelled as strings
            return float(content) if kind == "as_float" else [float(one) for one in content]
        if kind in _LITERALS:
            return content
        if kind in ("as_tensor", "as_name"):
            return ValueName(content["name"] if kind == "as_tensor" else content)
        if kind == "as_tensors":
            return [ValueName(one["name"]) for one in content]
        if kind.startswith(("as_sym_", "as_optional_tensor")):
            return [self._value(one) for one in content] if kind.endswith("s") else self._value(content)
        if kind == "as_scalar_type":
            return self._type(content)
        if kind == "as_memory_format":
            return _MEMORY_FORMATS[content]
        if kind in ("as_none", "as_device") or (kind, content) == ("as_layout", _STRIDED):
            return None
        raise InputError(f"{self.path}: has an argument of kind {kind}, which is not read. {_ALTERNATIVE}")


def _range(limits: dict[str, Any]) -> range:
    """A lower limit of 2 is only the exporter's default, which torch does not enforce."""
    least = limits["min_val"] or 1
    return range(least if least > 2 else 1, (limits["max_val"] or sys.maxsize - 1) + 1)


def _length(size: dict[str, Any]) -> int | str:
    if "as_int" in size:
        return int(size["as_int"])
    symbol = re.fullmatch(r"Symbol\('(\w+)'[^()]*\)", size["as_expr"]["expr_str"])
    return symbol[1] if symbol else str(size["as_expr"]["expr_str"])
