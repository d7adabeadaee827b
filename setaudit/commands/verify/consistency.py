"""Checks what a report says of the model, and that its verdict follows from its figures."""

from collections.abc import Iterator, Mapping

from setaudit.commands.describe import describe_model
from setaudit.commands.recheck import Recheck
from setaudit.commands.session import Session
from setaudit.report.plain import plain
from setaudit.report.results import worst_status
from setaudit.report.stored import Plain


def check_description(session: Session, stated: Plain) -> Recheck:
    """The pools and the outcome of each check, against the model as it loads now."""
    found = plain(describe_model(session.model))
    outcomes = {check["name"]: check["status"] for check in found["checks"]}
    claims = {
        "pools": _pools(stated) == _pools(found),
        "invariance": stated["invariant"] == found["invariant"],
        "checks": all(outcomes.get(one["name"], one["status"]) == one["status"] for one in stated["checks"]),
    }
    if wrong := [name for name, holds in claims.items() if not holds]:
        return Recheck("model", "fail", f"The model differs from the report in its {' and '.join(wrong)}.")
    return Recheck("model", "pass", "Its pools, invariance and checks are as stated.")


def check_gates(report: Plain, parts: Mapping[str, Plain]) -> Recheck:
    fault = next(_gate_faults(report, parts), None)
    return Recheck("gates", "fail" if fault else "pass", fault or "Each status fits its value and limit.")


def _pools(model: Plain) -> list[tuple[str, int, bool]]:
    return [(pool["kind"], pool["width"], pool["masked"]) for pool in model["pools"]]


def _gate_faults(report: Plain, parts: Mapping[str, Plain]) -> Iterator[str]:
    for gate in report["gates"]:
        value, limit = gate["value"], gate["limit"]
        if gate["status"] != "pass" or value is None or limit is None:
            continue
        if value < limit if gate["name"].startswith("min-") else value > limit:
            yield f"{gate['name']} is stated to pass, but its value is beyond its limit."
    if report["command"] == "audit":
        yield from _audit_faults(report, parts)


def _audit_faults(report: Plain, parts: Mapping[str, Plain]) -> Iterator[str]:
    stated = {gate["name"]: gate for gate in report["gates"]}
    for name, part in parts.items():
        for gate in part["gates"]:
            own = stated.get(f"{gate['name']}:{name}") or stated.get(gate["name"], {})
            if any(own.get(key) != gate[key] for key in ("status", "value", "limit")):
                yield f"{gate['name']} is not as {name} judged it."
    statuses = [gate["status"] for gate in report["gates"]]
    if report["verdict"] != (worst_status(statuses) if statuses else "ungated"):
        yield "The verdict does not follow from the gates."
    if report["verdict"] == "pass" and any(one["status"] == "fail" for one in report["model"]["checks"]):
        yield "The verdict is a pass, although the model failed a check."
    if any(
        report["model"][key] != report["inspect"]["model"][key] for key in ("pools", "invariant", "checks")
    ):
        yield "The report describes the model in two ways."
