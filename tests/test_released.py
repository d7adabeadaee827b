"""What 0.1.0 offered and stored still works, and no figure that it recorded has become worse.

The files in `released/0.1.0` were written by that release. `lines.json` has the command behind each report.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import setaudit
from tests.support.shell import run

RELEASED = Path(__file__).parent / "released" / "0.1.0"
LINES = json.loads((RELEASED / "lines.json").read_text())
FLAGS = json.loads((RELEASED / "flags.json").read_text())


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASED / "reports", tmp_path / "reports"))


def keys_in(value, prefix=""):
    """The path of every key. What a proof holds is for `verify` alone, so it may change."""
    if isinstance(value, list):
        return {key for one in value for key in keys_in(one, prefix)}
    if not isinstance(value, dict) or prefix.endswith((".certificate", ".versions")):
        return set()
    return {
        path for key, one in value.items() for path in {f"{prefix}.{key}"} | keys_in(one, f"{prefix}.{key}")
    }


@pytest.mark.parametrize("command", FLAGS)
def test_every_flag_is_still_taken(command):
    flags = " ".join(f"--{flag} 1" for flag in FLAGS[command].split())
    assert run(f"{command} {flags} --help").code == 0
    assert run(f"{command} {flags} --never-offered 1 --help").code == 2


@pytest.mark.parametrize("name", LINES)
def test_stored_reports_verify(name):
    done = run(f"verify {name}.json --no-config")
    assert done.code == 0, done.out + done.err


@pytest.mark.parametrize("name", LINES)
def test_no_key_is_lost_and_no_figure_is_worse(name):
    old = json.loads(Path(f"{name}.json").read_text())
    new = run(f"{LINES[name]} --no-config --json -").json
    assert keys_in(old) - keys_in(new) == set()
    assert {gate["name"]: gate["status"] for gate in old["gates"]}.items() <= {
        gate["name"]: gate["status"] for gate in new["gates"]
    }.items()
    for before, after in zip(old.get("bounds", []), new.get("bounds", []), strict=True):
        if before["status"] != "unknown":
            assert after["status"] == before["status"]
        if before["upper"] is not None:
            assert after["upper"] <= before["upper"] * (1 + 1e-4)
        if before["lower"] is not None and before["status"] == "proved":
            assert after["lower"] >= before["lower"] * 0.95
    for before, after in zip(old.get("attacks", []), new.get("attacks", []), strict=True):
        assert set(before["certified_sets"]) <= set(after["certified_sets"])
        assert after["accuracy"] <= before["accuracy"] + 1e-12
    for before, after in zip(old.get("probes", []), new.get("probes", []), strict=True):
        assert after["max_ratio"] == pytest.approx(before["max_ratio"], rel=1e-5)


def test_a_stored_audit_is_still_a_baseline():
    done = run(f"{LINES['audit']} --baseline audit.json --no-config --json -")
    assert done.code == 0
    assert {"baseline:bound", "baseline:probe", "baseline:perturb"} <= set(done.gates)


def test_saved_sets_open_whole():
    stored = json.loads(Path("perturb_saved.json").read_text())["saved"]
    result = setaudit.perturb("mean.onnx", "saved.npz", attack="duplicate", certify="none")
    assert (result.data[0].sets, result.clean_accuracy) == (12, pytest.approx(stored["accuracy"]))


def test_the_imports_that_the_manual_taught():
    from setaudit.bounds.chain.check import check_certificate
    from setaudit.distances.rigid.align import align
    from setaudit.runtime.load import load_model

    row = json.loads(Path("bound_tight_mean.json").read_text())["bounds"][0]
    checked = check_certificate(load_model("mean.onnx").structure.net, row["certificate"]["chain"])
    assert checked == pytest.approx(row["upper"], rel=1e-6)
    row = setaudit.bound("mean.onnx", metric="emd").bounds[0]
    checked = check_certificate(load_model("mean.onnx").structure.net, row.certificate["chain"])
    assert checked == pytest.approx(row.upper, rel=1e-6)
    points = np.random.default_rng(0).normal(size=(6, 2))
    found = align(points, points[::-1] @ np.array([[0.0, 1.0], [-1.0, 0.0]]), "procrustes")
    assert (found.value, found.exact) == (pytest.approx(0, abs=1e-6), True)
