import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import setaudit
from setaudit.data import load as data_loading
from setaudit.model.runtime import load as model_loading
from tests.support.shell import QUICK, make_order_matter, run

pytestmark = pytest.mark.usefixtures("project")


def test_a_scaled_model_fails_the_policy_and_still_gets_its_reports():
    done = run("audit worse.onnx --json r.json --html r.html --markdown r.md --junit r.xml")
    assert done.code == 1
    assert done.out.startswith("FAIL")
    report = json.loads(Path("r.json").read_text())
    failed = [gate["name"] for gate in report["gates"] if gate["status"] == "fail"]
    sizes = {"max-bound", "max-ratio", "max-output-change"}
    assert {name.partition(":")[0] for name in failed} == sizes
    assert ElementTree.parse("r.xml").getroot().get("failures") == str(len(failed))
    assert "<svg" in Path("r.html").read_text(encoding="utf-8")
    assert "**FAIL:**" in Path("r.md").read_text(encoding="utf-8")


def test_parts_are_what_their_commands_give():
    audit = json.loads(Path("approved.json").read_text())
    for command, key in (("bound", "bounds"), ("probe", "probes"), ("perturb", "attacks")):
        assert run(f"{command} --json -").json[key] == audit[key]


def test_the_model_and_the_data_are_loaded_once(monkeypatch):
    calls = []
    for module, name in ((model_loading, "load_model"), (data_loading, "load_sets")):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *given, real=real: calls.append(real) or real(*given))
    result = setaudit.audit(config="setaudit.toml", by_size=None, require="permutation")
    assert (result.verdict, result.symmetries.permutation) == ("pass", True)
    assert len(calls) == 2


def test_without_gates_there_is_no_pass():
    done = run("audit model.onnx --no-config --json -")
    assert (done.code, done.json["verdict"], done.json["gates"]) == (0, "ungated", [])


def test_a_part_without_data_leaves_its_gates_undecided():
    done = run("audit model.onnx --no-config --max-ratio 1e9 --min-accuracy 0 --json -")
    assert done.code == 3
    assert done.gates == {"model-checks": "pass", "max-ratio": "unknown", "min-accuracy": "unknown"}
    assert "needs DATA" in done.json["parts"][1]["reason"]


def test_a_skipped_part_leaves_its_gates_undecided():
    done = run("audit --skip perturb --json -")
    assert (done.code, done.gates["max-flip-rate"], done.json["attacks"]) == (3, "unknown", [])


def test_a_part_that_refuses_its_input_never_passes():
    np.save("one.npy", np.load("data.npz")["points"][0])
    done = run("audit model.onnx one.npy --no-config --metric hausdorff --max-bound 1e9")
    assert done.code == 3
    assert "ran:probe" in done.text and "only one set" in done.text


def test_a_failed_check_fails_a_gated_audit():
    make_order_matter("model.onnx", "ordered.onnx")
    done = run(f"audit ordered.onnx data.npz --no-config {QUICK} --max-flip-rate 1 --json -")
    assert (done.code, done.gates["model-checks"]) == (1, "fail")
    assert "not a set function" in done.json["findings"][0]["text"]


def test_shift_runs_where_it_is_configured():
    np.save("moved.npy", np.load("data.npz")["points"][:6] + 1)
    done = run("audit --target moved.npy --max-shift 0.1 --json -")
    assert (done.code, done.gates["max-shift"], len(done.json["shifts"])) == (1, "fail", 1)


@pytest.mark.parametrize("words", ["missing.onnx", "model.onnx missing.npz", "--target missing.npz"])
def test_a_missing_file_is_bad_input_and_not_a_skipped_part(words):
    done = run(f"audit {words}")
    assert (done.code, done.out) == (2, "")
    assert "missing." in done.err
