import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest

import setaudit
from tests.support.perturb import small_model
from tests.support.shell import QUICK, make_order_matter, run

pytestmark = pytest.mark.usefixtures("project")


def policy(path="setaudit.toml"):
    return tomllib.loads(Path(path).read_text(encoding="utf-8"))


def test_limits_lie_a_margin_beyond_todays_values():
    today = run("probe --json -").json["probes"][0]["max_ratio"]
    assert policy()["probe"]["max-ratio"]["hausdorff"] > 1.27 * today
    assert run("init --force --margin 0.25").code == 0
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
    assert run(f"init {files} --sample 8 --repeats 1 --restarts 1 --steps 10 --force").code == 0
    done = run("audit --json -")
    assert (done.code, done.json["verdict"]) == (0, "pass")


def test_each_attack_has_its_own_limit_and_every_limit_can_fail():
    result = setaudit.init("model.onnx", "data.npz", sample=30, restarts=1, skip=["probe"], force=True)
    table, limits = policy()["perturb"], [one for one in result.limits if one.table == "perturb"]
    assert table["attack"] == ["add", "noise", "pgd", "add-worst"] and {"add-box", "add-element"} < set(table)
    attacked = {one.attack.partition(":")[0]: one for one in limits if one.key == "min-attacked-accuracy"}
    assert 0.4 < attacked["pgd"].today < 0.9 and attacked["pgd"].limit < attacked["noise"].limit
    assert all(0 < one.limit < one.today for one in limits if one.key.startswith("min-"))
    assert all(one.today < one.limit < 1 for one in limits if one.key == "max-flip-rate")
    assert 0.25 < result.detects < 0.7 and result.sets_to_halve > 3 * 30
    added = {
        setaudit.audit(config="setaudit.toml", attack="add", seed=seed).perturb.added_element
        for seed in (1, 2)
    }
    assert len(added) == 1


def test_an_attack_that_leaves_nothing_runs_ungated_and_the_verdict_says_so():
    more = "--attack noise,add-worst --add-box=-50,50 --restarts 1 --certify none --skip probe"
    assert "add-worst:1 runs without a gate" in run(f"init model.onnx data.npz {QUICK} {more} --force").text
    done = run("audit --json -")
    assert done.code == 0 and "add-worst:1, which leaves an accuracy of 0%" in done.json["summary"]


def test_attacks_that_cannot_run_are_named():
    window = ("MaxPool", ["."], {"kernel_shape": [8]})
    pool = [("Transpose", ["."], {"perm": [0, 2, 1]}), window, ("Flatten", ["."], {})]
    np.save("eights.npy", np.random.default_rng(0).normal(size=(12, 8, 3)))
    model = small_model(Path(), pool=pool, shape=("batch", 8, 3), before=[("Round", ["."], {})])
    result = setaudit.init(model, "eights.npy", restarts=1, steps=10, skip=["probe"], force=True)
    assert result.skipped_attacks == ("add", "add-worst") and policy()["perturb"]["attack"] == [
        "noise",
        "pgd",
    ]


@pytest.mark.parametrize(
    ("model", "data", "more", "keys"),
    [
        (
            "lamps",
            "lamps",
            "--points 32 --suite pointcloud-c",
            {"min-miou", "min-certified", "max-corruption-error"},
        ),
        ("bags", "bags", "", {"min-auc"}),
        ("jets_energy", "jets", "--suite jets --momentum 0", {"require-safe", "min-rejection"}),
        ("molecules", "molecules", "", {"max-error", "max-certified-change"}),
    ],
)
def test_each_field_gets_its_own_gates(samples, model, data, more, keys):
    files = f"{samples}/fields/{model}.onnx {samples}/fields/{data}.npz"
    line = f"init {files} --attack jitter,noise --sample 60 --repeats 1 --skip probe,bound {more} --force"
    assert run(f"{line} --no-config").code == 0
    done = run("audit")
    assert keys <= set(policy()["perturb"]) and done.code == 0
    shown = {"lamps": "mean error", "bags": "AUC", "jets": "soft safe", "molecules": "RMS error"}
    assert shown[data] in done.text


@pytest.mark.parametrize("task", ["classification", "embedding"])
def test_no_gate_is_written_on_a_certified_change_that_says_nothing(samples, task):
    files = samples / "shapes_attention.onnx", samples / "shapes.npz"
    result = setaudit.init(
        *files, first=6, points=16, attack="add", task=task, skip=["bound", "probe"], force=True
    )
    keys = {limit.key for limit in result.limits}
    assert "max-output-change" in keys and "max-certified-change" not in keys
