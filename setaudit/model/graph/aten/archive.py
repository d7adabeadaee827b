"""Reads a torch.export archive as the JSON and raw bytes that it is. Nothing is unpickled or evaluated."""

import json
import re
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from setaudit.errors import InputError
from setaudit.model.graph.aten.values import SCRIPT_TYPES, type_name
from setaudit.model.graph.source import Declared

_SCHEMA_MAJOR = 8
_TYPES = {**{code + 1: SCRIPT_TYPES[code] for code in range(8)}, 12: torch.bool, 13: torch.bfloat16}
_LITERALS = ("as_int", "as_ints", "as_float", "as_floats", "as_bool", "as_bools", "as_string", "as_strings")
_ALTERNATIVE = "Export it to ONNX instead."


@dataclass(frozen=True)
class Name:
    """A reference to an earlier value."""

    name: str


@dataclass(frozen=True)
class Step:
    name: str
    target: str
    arguments: dict[str, Any]
    outputs: list[Any]


@dataclass(frozen=True)
class Program:
    inputs: tuple[Declared, ...]
    weights: dict[str, torch.Tensor]
    steps: tuple[Step, ...]
    outputs: tuple[str, ...]
    ranges: dict[str, range]
    """The lengths that each dynamic axis was exported for."""


def read_program(path: Path) -> Program:
    try:
        with zipfile.ZipFile(path) as archive:
            return _Reader(path, archive).program()
    except (zipfile.BadZipFile, KeyError, ValueError, TypeError, RuntimeError, StopIteration) as error:
        raise InputError(
            f"{path}: is a damaged or outdated torch.export archive ({error!r}). Export it again."
        ) from error


class _Reader:
    def __init__(self, path: Path, archive: zipfile.ZipFile) -> None:
        self.path, self.archive = path, archive
        self.root = archive.namelist()[0].partition("/")[0]

    def program(self) -> Program:
        model = self._json("models/model.json")
        if (major := model["schema_version"]["major"]) != _SCHEMA_MAJOR:
            raise InputError(
                f"{self.path}: has export schema {major}, and only {_SCHEMA_MAJOR} is read. {_ALTERNATIVE}"
            )
        graph, signature = (model["graph_module"][key] for key in ("graph", "signature"))
        inputs, weights = [], {}
        for spec in signature["input_specs"]:
            ((kind, entry),) = spec.items()
            if kind == "user_input" and "as_tensor" in entry["arg"]:
                name = entry["arg"]["as_tensor"]["name"]
                inputs.append(_declared(name, graph["tensor_values"][name]))
            elif kind in ("parameter", "buffer", "tensor_constant"):
                weights[entry["arg"]["name"]] = self._weight(entry[f"{kind}_name"])
            elif kind != "constant_input":
                raise InputError(
                    f"{self.path}: has an input of kind {kind}, which is not a tensor. {_ALTERNATIVE}"
                )
        returned = [
            self._value(one["user_output"]["arg"])
            for one in signature["output_specs"]
            if "user_output" in one
        ]
        ranges = {name: _range(limits) for name, limits in model["range_constraints"].items()}
        outputs = tuple(one.name for one in returned if isinstance(one, Name))
        return Program(tuple(inputs), weights, tuple(map(self._step, graph["nodes"])), outputs, ranges)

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
        dtype = _TYPES[meta["dtype"]]
        flat = torch.frombuffer(bytearray(data), dtype=dtype) if data else torch.zeros(0, dtype=dtype)
        sizes, strides = ([one["as_int"] for one in meta[key]] for key in ("sizes", "strides"))
        return flat.as_strided(sizes, strides, meta["storage_offset"]["as_int"])

    def _step(self, node: dict[str, Any]) -> Step:
        if "higher_order" in node["target"]:
            raise InputError(
                f"{self.path}: uses {node['target']}, which cannot be run from the archive. {_ALTERNATIVE}"
            )
        arguments = {one["name"]: self._value(one["arg"]) for one in node["inputs"]}
        outputs = [self._value(one) for one in node["outputs"]]
        first = outputs[0].name if outputs and isinstance(outputs[0], Name) else node["target"]
        return Step(node.get("name") or first, node["target"], arguments, outputs)

    def _value(self, argument: dict[str, Any]) -> Any:
        ((kind, content),) = argument.items()
        if kind in ("as_float", "as_floats"):  # infinities are spelled as strings
            return float(content) if kind == "as_float" else [float(one) for one in content]
        if kind in _LITERALS:
            return content
        if kind in ("as_tensor", "as_name"):
            return Name(content["name"] if kind == "as_tensor" else content)
        if kind == "as_tensors":
            return [Name(one["name"]) for one in content]
        if kind.startswith(("as_sym_", "as_optional_tensor")):
            return [self._value(one) for one in content] if kind.endswith("s") else self._value(content)
        if kind == "as_scalar_type":
            return _TYPES[content]
        if kind == "as_memory_format":
            return torch.contiguous_format
        if kind in ("as_none", "as_device", "as_layout"):
            return None
        raise InputError(f"{self.path}: has an argument of kind {kind}, which is not read. {_ALTERNATIVE}")


def _range(limits: dict[str, Any]) -> range:
    """A lower limit of 2 is only the exporter's default, which torch does not enforce."""
    least = limits["min_val"] or 1
    return range(least if least > 2 else 1, (limits["max_val"] or sys.maxsize - 1) + 1)


def _declared(name: str, meta: dict[str, Any]) -> Declared:
    def length(size: dict[str, Any]) -> int | str:
        if "as_int" in size:
            return int(size["as_int"])
        symbol = re.fullmatch(r"Symbol\('(\w+)'[^()]*\)", size["as_expr"]["expr_str"])
        return symbol[1] if symbol else str(size["as_expr"]["expr_str"])

    return Declared(name, type_name(_TYPES[meta["dtype"]]), tuple(map(length, meta["sizes"])))
