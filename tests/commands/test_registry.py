"""Follows the recipe for a new command: a package of its own, an entry in the registry, and a public name."""

import json
import sys
from pathlib import Path

import jsonschema
import pytest

import setaudit
import setaudit.commands
from setaudit.options.commands import COMMANDS, PARTS, Argument, Command
from setaudit.report.schema import build_schema
from tests.support.probe import clouds, saved
from tests.support.shell import edited, run

PACKAGE = {
    "__init__": "",
    "options": """
from dataclasses import dataclass
from setaudit.options.data import DataOptions
from setaudit.options.declare import option

@dataclass(frozen=True, kw_only=True)
class CensusOptions(DataOptions):
    max_elements: int | None = option(None, "Fail if there are more elements.", metavar="N", gate=True)
""",
    "result": """
from dataclasses import dataclass
from setaudit.report.results import Result

@dataclass(frozen=True, kw_only=True)
class CensusResult(Result):
    command: str = "census"
    elements: int
    remark: str = "counted"
""",
    "gates": """
from setaudit.commands.gates import Figure, judge

def gates_of(result, options):
    figure = Figure(what="the number of elements", value=result.elements)
    limit = options.max_elements
    return () if limit is None else (judge(result, "max-elements", figure, limit),)
""",
    "run": """
from dataclasses import replace
from setaudit.commands.session import Session
from setaudit.options.build import build_options
from .gates import gates_of
from .options import CensusOptions
from .result import CensusResult

def census(data, **options):
    built, session = build_options(CensusOptions, options), Session()
    sets = session.sets(data, built)
    result = CensusResult(elements=int(sets.sizes.sum()), **session.header(built, sets))
    return replace(result, gates=gates_of(result, built))
""",
    "section": """
from setaudit.report.document import Text

def section(result):
    return [Text(f"There are {result.elements} elements.")]
""",
    "recheck": """
from setaudit.commands.recheck import differs, fields, outcome

CHECKED = fields(top="elements")

def recheck_census(session, report, sets):
    return [outcome("census", [differs("The count", report["elements"], sets.sizes.sum())], "It is right.")]
""",
}


@pytest.fixture
def _census(tmp_path, monkeypatch):
    (tmp_path / "census").mkdir()
    for module, text in PACKAGE.items():
        (tmp_path / "census" / f"{module}.py").write_text(text)
    monkeypatch.setattr(setaudit.commands, "__path__", [*setaudit.commands.__path__, str(tmp_path)])
    monkeypatch.setitem(COMMANDS, "census", Command("census", "Count.", (Argument("data", "DATA", "Sets."),)))
    monkeypatch.setattr(setaudit, "__all__", [*setaudit.__all__, "census"])
    monkeypatch.chdir(tmp_path)
    saved("data.npz", clouds(4))
    yield
    for name in [name for name in sys.modules if name.startswith("setaudit.commands.census")]:
        del sys.modules[name]


@pytest.mark.usefixtures("_census")
def test_a_new_command_gets_flags_configuration_reports_a_schema_and_verify():
    assert setaudit.census("data.npz").elements == 20
    Path("setaudit.toml").write_text('data = "data.npz"\n[census]\nmax-elements = 19\n')
    done = run("census --json r.json --html r.html --markdown r.md --junit r.xml")
    assert done.code == 1 and "There are 20 elements." in done.out
    assert all("max-elements" in Path(f"r.{form}").read_text() for form in ("html", "md", "xml"))
    assert run("census --max-elements 20").code == 0
    jsonschema.validate(json.loads(Path("r.json").read_text()), build_schema())

    honest = setaudit.verify("r.json")
    assert honest.exit_code == 0 and "remark" in honest.unchecked and "elements" not in honest.unchecked
    for edit in (lambda one: one.update(elements=21), lambda one: one["gates"][0].update(status="pass")):
        assert setaudit.verify(edited("r.json", edit)).exit_code == 1


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_what_the_registry_looks_for(name):
    command = COMMANDS[name]
    needed = [("run", name), ("section", "section")]
    if name in PARTS:
        needed += [("run", f"run_{name}"), ("gates", "gates_of"), ("gates", "tracked")]
        needed += [("recheck", f"recheck_{name}"), ("recheck", "CHECKED")]
    assert [one for one in needed if command.find(*one) is None] == []
    assert name in setaudit.__all__ and command.options and command.result.command == name
