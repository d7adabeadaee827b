import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest

import setaudit
from tests.support.shell import QUICK, make_order_matter, run

pytestmark = pytest.mark.usefixtures("project")


def policy(path="setaudit.toml"):
    return tomllib.loads(Path(path).read_text(encoding="utf-8"))


def test_limits_lie_a_margin_beyond_todays_values():
    today = run("probe --json -").json["probes"][0]["max_ratio"]
    assert 1.25 * today <= policy()["probe"]["max-ratio"]["hausdorff"] <= 1.27 * today
    assert policy()["sample"] == 12 and len(policy()["perturb"]["eps"]) == 1
    assert "symmetry" not in policy()


def test_it_overwrites_only_with_force():
    before = Path("setaudit.toml").read_text()
    refused = run("init worse.onnx")
    assert refused.code == 2 and "--force" in refused.err
    assert Path("setaudit.toml").read_text() == before
    assert run("init --force").code == 0
    assert policy() == tomllib.loads(before)


def test_force_replaces_a_broken_file():
    Path("setaudit.toml").write_text("not toml")
    assert run("init model.onnx --force").code == 0
    assert run("audit").code == 0


def test_paths_are_written_from_the_files_folder():
    name = 'a "model" \\ #é.onnx'
    shutil.copy("model.onnx", name)
    setaudit.init(name, Path("data.npz").absolute(), path="ci/policy.toml", skip=["probe", "perturb"])
    assert policy("ci/policy.toml")["model"] == f"../{name}"
    assert run("audit --config ci/policy.toml").code == 0


def test_shift_and_symmetry_get_gates_when_asked_for():
    np.save("moved.npy", np.load("data.npz")["points"][:6] + 1)
    assert run(f"init model.onnx data.npz {QUICK} --target moved.npy --trials 2 --force").code == 0
    done = run("audit --json -")
    assert done.code == 0
    assert {"max-shift", "require:permutation"} <= set(done.gates)


def test_it_says_when_no_policy_can_pass():
    make_order_matter("model.onnx", "ordered.onnx")
    assert "cannot pass" in run("init ordered.onnx --force").text


@pytest.mark.parametrize("pool", ["sum", "mean", "attention"])
def test_audit_passes_after_init_on_ragged_sets(samples, pool):
    files = f"{samples}/digits_{pool}.onnx {samples}/digits.npz"
    assert run(f"init {files} --sample 8 --repeats 1 --force").code == 0
    done = run("audit --json -")
    assert (done.code, done.json["verdict"]) == (0, "pass")
