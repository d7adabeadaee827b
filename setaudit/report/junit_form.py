"""Writes a result's gates as JUnit XML."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from setaudit.report.compose import title_of
from setaudit.report.head import recorded
from setaudit.report.results import Gate, Result
from setaudit.report.text import printable

_OUTCOMES = {"fail": "failure", "unknown": "error"}
"""An undecided gate is an error and not a skip, since CI services show skipped cases as green."""


def render(result: Result) -> str:
    statuses = [gate.status for gate in result.gates]
    counts = {
        "tests": str(len(statuses)),
        "failures": str(statuses.count("fail")),
        "errors": str(statuses.count("unknown")),
    }
    root = Element("testsuites", counts, name="setaudit")
    suite = SubElement(root, "testsuite", counts, name=printable(title_of(result)), skipped="0")
    properties = SubElement(suite, "properties")
    for name, value in recorded(result):
        SubElement(properties, "property", name=name, value=printable(value))
    suite.extend(_case(gate, result.command) for gate in result.gates)
    indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + tostring(root, encoding="unicode") + "\n"


def _case(gate: Gate, command: str) -> Element:
    case = Element("testcase", classname=f"setaudit.{command}", name=printable(gate.name), time="0")
    detail = printable(gate.detail)
    if gate.status == "pass":
        SubElement(case, "system-out").text = detail
    else:
        SubElement(case, _OUTCOMES[gate.status], message=detail, type=gate.status).text = detail
    return case
