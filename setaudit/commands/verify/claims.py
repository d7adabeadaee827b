"""What `verify` checks in every report: the model's description, the gates, and which fields are left."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from setaudit.commands.gates import UNMEASURED
from setaudit.commands.recheck import fields
from setaudit.options.commands import COMMANDS, PARTS
from setaudit.report.plain import plain
from setaudit.report.results import CheckInfo, DataInfo, Gate, ModelInfo, Result
from setaudit.report.stored import Plain, parts_of

_MODEL = "format output output_width dim size invariant"
_LISTS = "pools.kind pools.width pools.masked checks.name checks.status inputs.name inputs.role"
_DATA = "sets dim min_size max_size stored_sets"
CHECKED = fields(
    top="schema_version command",
    gates="name status limit value",
    model=f"sha256 {_MODEL} {_LISTS}",
    data=f"sha256 labels_sha256 {_DATA}",
)


def model_faults(stated: ModelInfo, found: ModelInfo, older: bool) -> Iterator[str]:
    """The stated description against the model as it loads now. An `older` release made fewer checks."""
    outcomes, own = ({one.name: one.status for one in model.checks} for model in (found, stated))
    outcomes |= {one.name: one.status for one in met_in_search(stated)}
    claims = {key: getattr(stated, key) == getattr(found, key) for key in _MODEL.split()} | {
        "pools": _listed(stated.pools, "kind", "width", "masked")
        == _listed(found.pools, "kind", "width", "masked"),
        "inputs": _listed(stated.inputs, "name", "role") == _listed(found.inputs, "name", "role"),
        "checks": own.items() <= outcomes.items() if older else own == outcomes,
        "proof of invariance": stated.invariant_evidence != "proved" or found.invariant_evidence == "proved",
        "doubts": older or _listed(stated.doubts, "subject") == _listed(found.doubts, "subject"),
    }
    if wrong := [name.replace("_", " ") for name, holds in claims.items() if not holds]:
        yield f"The model differs from the report in: {', '.join(wrong)}."


def data_fault(stated: DataInfo, found: DataInfo, older: bool) -> str:
    """How the sets that the settings select differ from the stated ones, if they do."""
    if stated.sets != found.sets:
        return f"The settings select {found.sets:,} sets, not {stated.sets:,}."
    if stated.labels_sha256 != found.labels_sha256 and not (older and stated.labels_sha256 is None):
        return "The labels are not those that the report was made with."
    wrong = [key for key in _DATA.split() if getattr(stated, key) != getattr(found, key)]
    return f"The sets differ from the report in: {', '.join(wrong)}." if wrong else ""


def as_found(result: Any, model: ModelInfo | None, data: list[DataInfo]) -> Any:
    """The result with the doubts that its files raise today, so that leaving one out gains nothing."""
    if model is not None:
        result = replace(
            result,
            model=replace(
                result.model, doubts=model.doubts, checks=(*model.checks, *met_in_search(result.model))
            ),
        )
    if len(data) == len(result.data):
        pairs = zip(result.data, data, strict=True)
        result = replace(result, data=tuple(replace(old, doubts=new.doubts) for old, new in pairs))
    return result


def gate_faults(result: Result, options: Any, older: bool) -> Iterator[tuple[bool, str]]:
    """Each gate that does not follow from the figures, and whether that is a mismatch or only a doubt.

    An `older` release decided some gates that are undecided today, and ignored limits that nothing measured.
    """
    derived = {gate.name: gate for gate in COMMANDS[result.command].gates(result, options)}
    for gate in result.gates:
        again = derived.pop(gate.name, None)
        if older and gate.status == "unknown" and (again is None or again.status != "fail"):
            continue
        if again is None:
            yield True, f"The settings give no gate {gate.name}."
        elif older and again.status == "unknown" and _verdict(gate)[1:] == _verdict(again)[1:]:
            yield False, f"This release leaves {gate.name} undecided. {again.detail}"
        elif _verdict(gate) != _verdict(again):
            yield (
                True,
                f"{gate.name} does not follow from the figures, which give {again.status}. {again.detail}",
            )
        elif not older and gate.conditions != again.conditions:
            yield True, f"{gate.name} passes under other conditions. {again.detail}"
    for gate in derived.values():
        unasked = gate.detail.startswith(UNMEASURED) or (gate.name.startswith("ran:") and result.exit_code)
        if not (older and unasked):
            yield True, f"The report leaves out the gate {gate.name}."


def stray_faults(report: Plain) -> Iterator[str]:
    """Figures of another command, which nothing would check where they stand."""
    for name, own in parts_of(report).items():
        if (own["command"], own["schema_version"]) != (name, report["schema_version"]):
            yield f"The part {name} states another command or schema version."
        for other, part in PARTS.items():
            if other != name and own.get(part.key):
                yield f"The report of {name} states {part.key}, which only {other} measures."


def unchecked_fields(report: Plain) -> tuple[str, ...]:
    """The path of each field that no command's `CHECKED` names. List positions are left out."""
    checked = {*CHECKED, *COMMANDS[report["command"]].find("recheck", "CHECKED", ())}
    for name in parts_of(report) if report["command"] == "audit" else ():
        lifted = PARTS[name].key if name in PARTS else None
        for path in (*CHECKED, *COMMANDS[name].find("recheck", "CHECKED", ())):
            checked.add(path if path.partition(".")[0] == lifted else f"{name}.{path}")
    holders = {path[:at] for path in checked for at, letter in enumerate(path) if letter == "."}
    return tuple(dict.fromkeys(_unchecked(report, "", checked, holders)))


def _unchecked(value: Any, path: str, checked: set[str], holders: set[str]) -> Iterator[str]:
    if path in checked or f"{path}.*" in checked:
        return
    if isinstance(value, dict):
        for key, one in value.items():
            yield from _unchecked(one, f"{path}.{key}" if path else key, checked, holders)
    elif isinstance(value, list) and any(isinstance(one, dict) for one in value):
        for one in value:
            yield from _unchecked(one, path, checked, holders)
    elif value not in (None, []) or path not in holders:
        yield path


def met_in_search(model: ModelInfo) -> list[CheckInfo]:
    """A graph check can fail on sets that only the run's own search came upon. That only withdraws claims."""
    return [one for one in model.checks if (one.name, one.status) == ("graph", "fail") and one.sets]


def _listed(records: Any, *keys: str) -> list[tuple[Any, ...]]:
    return [tuple(getattr(record, key) for key in keys) for record in records]


def _verdict(gate: Gate) -> list[Any]:
    return plain([gate.status, gate.limit, gate.value])
