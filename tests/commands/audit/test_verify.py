import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import setaudit
from tests.support.shell import edited, run

pytestmark = pytest.mark.usefixtures("project")


def test_an_honest_report_holds_from_any_directory(project, monkeypatch):
    monkeypatch.chdir(project.parent)
    done = run("verify project/approved.json --json -")
    assert done.code == 0
    assert {name.partition(":")[0] for name in done.gates} >= {"hash", "model", "bound", "probe", "gates"}


def test_an_audit_with_every_part_holds(samples):
    files = f"{samples}/digits_mean.onnx {samples}/digits.npz"
    gates = "--max-accuracy-drop 1 --require permutation"
    assert (
        run(f"audit {files} --no-config --sample 12 --by-size 2 --attack drop {gates} --json all.json").code
        == 0
    )
    assert run("verify all.json").code == 0


def test_a_report_outside_its_project_finds_its_files(project, monkeypatch):
    assert run("bound --json ../elsewhere/bound.json").code == 0
    monkeypatch.chdir(project.parent / "elsewhere")
    assert run("verify bound.json").code == 0


@pytest.mark.parametrize(
    "command", ["inspect", "probe", "perturb", "distance", "symmetry", "shift model.onnx data.npz data.npz"]
)
def test_the_reports_of_single_commands_hold(command):
    assert run(f"{command} --json report.json").code == 0
    assert run("verify report.json").code == 0


@pytest.mark.parametrize("content", ["worse.onnx", "data.npz"])
def test_a_swapped_model_fails_before_it_is_loaded(content):
    shutil.copy(content, "model.onnx")
    done = run("verify approved.json --json -")
    assert (done.code, done.gates) == (1, {"hash:model": "fail"})


@pytest.mark.parametrize("points", [np.zeros((20, 5, 3)), np.zeros((20, 5, 7))])
def test_swapped_data_fails(points):
    np.savez("data.npz", points=points)
    done = run("verify approved.json --json -")
    assert (done.code, done.gates["hash:data"]) == (1, "fail")


def test_moved_files_can_be_named():
    assert run("bound --json bound.json").code == 0
    Path("model.onnx").rename("m.onnx")
    Path("data.npz").rename("d.npz")
    assert "--model" in run("verify bound.json").err
    assert "--data" in run("verify bound.json --model m.onnx").err
    assert run("verify bound.json --model m.onnx --data d.npz").code == 0


def test_data_from_memory_is_undecided_until_its_file_is_named():
    points = np.load("data.npz")["points"][:5]
    np.save("five.npy", points)
    Path("report.json").write_text(setaudit.render(setaudit.probe("model.onnx", points, metric="hausdorff")))
    assert setaudit.verify("report.json").exit_code == 3
    assert setaudit.verify("report.json", data="five.npy").exit_code == 0


def halve(record, key):
    record[key] /= 2


EDITS = {
    "bound": lambda report: halve(report["bounds"][0], "upper"),
    "ratio": lambda report: halve(report["probes"][0], "max_ratio"),
    "hash": lambda report: report["model"].update(sha256="0" * 64),
    "data hash": lambda report: report["data"][0].update(sha256="0" * 64),
    "pool": lambda report: report["model"]["pools"][0].update(kind="mean"),
    "gate": lambda report: report["gates"][1].update(limit=1e9),
    "verdict": lambda report: report.update(verdict="fail"),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_report_fails(edit):
    done = run(f"verify {edited('approved.json', EDITS[edit])}")
    assert done.code == 1 and done.out.startswith("MISMATCH")


def test_a_report_cannot_make_verify_write_files():
    def redirect(report):
        report["probe"]["settings"]["cache"] = "planted"
        report["bound"]["settings"]["save"] = "planted"

    assert run(f"verify {edited('approved.json', redirect)}").code == 0
    assert not Path("planted").exists()


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda report: report.update(schema_version=2), "Upgrade setaudit"),
        (lambda report: report.clear(), "not a setaudit report"),
        (lambda report: report.pop("bounds"), "incomplete or damaged"),
        (lambda report: report.update(gates=float("nan")), "not valid JSON"),
    ],
)
def test_what_is_not_a_readable_report_is_refused(edit, message):
    done = run(f"verify {edited('approved.json', edit)}")
    assert done.code == 2 and message in done.err


def test_figures_without_their_part_are_refused():
    def drop_the_part(report):
        report["bound"] = None
        report["gates"] = [gate for gate in report["gates"] if not gate["name"].startswith("max-bound")]

    assert run(f"verify {edited('approved.json', drop_the_part)}").code == 1
    assert run("probe --json probe.json").code == 0
    bounds = json.loads(Path("approved.json").read_text())["bounds"]
    assert run(f"verify {edited('probe.json', lambda report: report.update(bounds=bounds))}").code == 1


@pytest.mark.parametrize("release", [setaudit.__version__, "0.1.0"])
def test_a_failure_cannot_be_dropped_or_softened_under_any_release(release):
    assert run("audit --min-accuracy 1 --max-ratio 1e-9 --json failed.json").code == 1

    def dropped(report):
        for one in (report, report["probe"]):
            one["gates"] = [gate for gate in one["gates"] if gate["status"] == "pass"]
        report.update(verdict="pass", versions={"setaudit": release})

    def softened(report):
        for gate in (*report["gates"], *report["probe"]["gates"]):
            gate["status"] = gate["status"].replace("fail", "unknown")
        report.update(verdict="unknown", versions={"setaudit": release})

    assert [run(f"verify {edited('failed.json', edit)}").code for edit in (dropped, softened)] == [1, 1]
