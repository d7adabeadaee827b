"""The report of `perturb`, and checking it again."""

import copy

import numpy as np
import pytest

import setaudit
from setaudit.cli.main import main
from setaudit.commands.perturb.options import PerturbOptions
from setaudit.commands.perturb.recheck import recheck_perturb
from setaudit.commands.perturb.section import section
from setaudit.commands.session import Session
from setaudit.report.document import Curves, PointSets
from setaudit.report.plain import plain
from tests.support.probe import clouds, saved, tiny


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    folder, sets = tmp_path_factory.mktemp("perturb"), clouds(16)
    model = tiny(folder, "max")
    data = saved(folder / "data.npz", sets, labels=[model(one).argmax() for one in sets])
    attacks = ["pgd", "add-worst", "drop", "replace", "rotate"]
    result = setaudit.perturb(model.path, data, attack=attacks, eps=[0.1, 0.5], steps=10, max_flip_rate=0.1)
    session = Session(model.path)
    return result, session, session.sets(data, PerturbOptions()), data


def failures(audited, report):
    return [one.name for one in recheck_perturb(audited[1], report, audited[2]) if one.status != "pass"]


def test_an_honest_report_holds(audited):
    report = plain(audited[0])
    assert report["attacks"][1]["counterexamples"] and report["attacks"][0]["certified_sets"]
    assert failures(audited, report) == []


def _claim_a_broken_set(report):
    row = report["attacks"][1]
    row["certified_sets"].append(row["fragile"][0]["set"])
    row.update(certified_accuracy=len(row["certified_sets"]) / 16, fragile=[], counterexamples=[])


def _example(report):
    return report["attacks"][1]["counterexamples"][0]


EDITS = {
    "clean accuracy": lambda report: report.update(clean_accuracy=0.5),
    "accuracy": lambda report: report["attacks"][1].update(accuracy=0.99),
    "flip rate": lambda report: report["attacks"][1].update(flip_rate=0.0),
    "certified accuracy": lambda report: report["attacks"][0].update(certified_accuracy=0.01),
    "certified set": _claim_a_broken_set,
    "radius": lambda report: report["sets"][0].update(certified_radius=50.0),
    "constant": lambda report: report["attacks"][0]["allowances"][0].update(constant=0.1),
    "allowed change": lambda report: report["attacks"][0]["allowed_change"].update(max=0.01),
    "eps": lambda report: report["attacks"][0].update(eps=0.2),
    "harmless example": lambda report: _example(report).update(after=_example(report)["before"]),
    "wild example": lambda report: _example(report).update(
        after=(3 * np.array(_example(report)["after"])).tolist()
    ),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_report_fails(audited, edit):
    report = copy.deepcopy(plain(audited[0]))
    EDITS[edit](report)
    assert failures(audited, report)


def test_the_section_plots_curves_and_the_worst_sets(audited):
    blocks = section(audited[0])
    (curve,) = [block for block in blocks if isinstance(block, Curves)]
    attacked, certified = curve.series
    assert attacked.x == [0, 0.1, 0.5] and all(np.less_equal(certified.y, attacked.y))
    assert any(isinstance(block, PointSets) for block in blocks)


def test_the_command_runs_from_a_policy_and_its_report_verifies(audited, tmp_path, monkeypatch, capsys):
    files = f"model = '{audited[1].model.path}'\ndata = '{audited[3]}'\n"
    policy = files + "[perturb]\neps = 2\nmax-flip-rate = 0.01\n"
    (tmp_path / "setaudit.toml").write_text(policy)
    monkeypatch.chdir(tmp_path)
    assert main(["perturb", "--json", "report.json"]) == 1
    assert "noise eps 2" in capsys.readouterr().out
    assert main(["verify", "report.json"]) == 0


def test_slopes_are_stored_but_never_over_an_input(audited, tmp_path):
    model, data = audited[1].model.path, audited[3]
    result = setaudit.perturb(model, data, attack="drop-worst", slopes=tmp_path / "slopes.zip")
    assert (tmp_path / "slopes.zip").exists() and failures(audited, plain(result)) == []
    with pytest.raises(setaudit.InputError, match="overwrite"):
        setaudit.perturb(model, data, attack="drop", slopes=data)
