"""`harden` as a command, and what the other commands make of its file."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.support.guards import tiny_model
from tests.support.shell import edited, run

FILES = "model.onnx data.npz --first 16"
PLANT = "guarded.onnx data.npz --first 16 --attack add-worst --restarts 1"


@pytest.fixture(autouse=True)
def _project(samples, tmp_path, monkeypatch):
    shutil.copy(samples / "shapes_max.onnx", tmp_path / "model.onnx")
    shutil.copy(samples / "shapes.npz", tmp_path / "data.npz")
    monkeypatch.chdir(tmp_path)


def test_broken_then_hardened_then_gated():
    broken = run(f"perturb {FILES} --attack add-worst --restarts 1 --json -").json
    assert broken["attacks"][0]["accuracy"] < 0.3 and "setaudit harden" in broken["findings"][0]["advice"]

    report = run(f"harden {FILES} --save guarded.onnx --json -").json
    (chosen,) = (one for one in report["guards"] if one["chosen"])
    assert chosen["certified_accuracy"] == max(one["certified_accuracy"] for one in report["guards"]) > 0.7
    assert any("optimistic" in one["text"] for one in report["findings"])

    assert run(f"perturb {PLANT} --min-certified 0.7 --json report.json").code == 0
    assert run("verify report.json").code == 0
    (row,) = run(f"perturb {PLANT} --json -").json["attacks"]
    assert row["certified_sets"] == chosen["certified_sets"] and row["accuracy"] >= row["certified_accuracy"]
    false = edited("report.json", lambda one: one["attacks"][0].update(count=2))
    assert run(f"verify {false}").code == 1


def test_init_and_audit_take_a_guarded_file():
    assert run(f"harden {FILES} --guard leave-out --save guarded.onnx").code == 0
    assert run(f"init {PLANT} --count 1 --metric hausdorff").code == 0
    done = run("audit --json -")
    assert done.code == 0 and "min-certified" in done.gates
    assert run("audit model.onnx --json -").gates["min-certified"] == "fail"


def test_a_guard_proves_nothing_beyond_its_threat():
    run(f"harden {FILES} --guard leave-out --save guarded.onnx")
    for more in ("--attack add --count 2", "--attack drop", "--attack noise"):
        assert run(f"perturb guarded.onnx data.npz --first 4 {more} --min-certified 0.1").code == 3


def test_the_search_beats_a_guard_that_is_outnumbered():
    run(f"harden {FILES} --guard leave-out --save guarded.onnx")
    assert run(f"perturb {PLANT} --count 2 --json -").json["attacks"][0]["accuracy"] < 0.3


def test_an_edited_file_loses_its_certificate():
    run(f"harden {FILES} --guard leave-out --save guarded.onnx")
    model = onnx.load("guarded.onnx")
    next(node for node in model.graph.node if node.op_type == "Less").op_type = "LessOrEqual"
    onnx.save(model, "guarded.onnx")
    done = run("perturb guarded.onnx data.npz --first 4 --attack add --min-certified 0.1 --json -")
    assert done.code == 3 and done.json["attacks"][0]["certified_accuracy"] is None


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (f"{FILES} --save model.onnx", "overwrite"),
        (f"{FILES} --save guarded.pt", "ONNX"),
        (f"{FILES} --task regression --save guarded.onnx", "cannot be guarded"),
        (f"{FILES} --count 2 --groups 4 --save guarded.onnx", "too few"),
        ("{fields}/molecules.onnx {fields}/molecules.npz --save guarded.onnx", "regression"),
        ("{fields}/lamps.onnx {fields}/lamps.npz --save guarded.onnx", "each element"),
    ],
)
def test_what_cannot_be_guarded_is_refused(samples, line, words):
    before = Path("model.onnx").read_bytes()
    done = run("harden " + line.format(fields=samples / "fields"))
    assert done.code == 2 and words in done.err and done.err.count("\n") == 1
    assert Path("model.onnx").read_bytes() == before and not list(Path().glob("guarded.*"))


def test_a_random_model_and_a_guarded_one_are_refused():
    noisy = tiny_model("max", Path("noisy"), before="r = RandomNormalLike(x) e = Add(x, r)")
    np.save("flat.npy", np.random.default_rng(0).normal(size=(4, 5, 2)))
    assert "is random" in run(f"harden {noisy} flat.npy").err
    run(f"harden {FILES} --guard vote --save guarded.onnx")
    assert "guarded already" in run("harden guarded.onnx data.npz").err
