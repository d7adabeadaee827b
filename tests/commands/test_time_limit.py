"""Whenever time runs out, a command gives a whole report that verifies, and passes only what it decided."""

import itertools
import json
import shutil
import time
from pathlib import Path
from types import SimpleNamespace

import jsonschema
import numpy as np
import pytest

import setaudit
from setaudit import progress
from setaudit.report.schema import build_schema
from tests.support.shell import run

FILES = "model.onnx data.npz --first 10 --points 12"
LINES = {
    "bound": "model.onnx --metric hausdorff --method tight --effort 0.01 --max-bound 100",
    "probe": f"{FILES} --max-ratio {{ratio}} --metric emd",
    "perturb": f"{FILES} --attack pgd --eps 0.08 --restarts 1 --steps 10 "
    "--max-flip-rate {flips} --min-certified 0.9",
    "shift": "model.onnx data.npz moved.npy --first 10 --points 12 --max-shift 0.1",
    "symmetry": "model.onnx --size 6 --trials 1 --steps 2 --require rotation",
    "harden": f"{FILES} --min-certified 0.95",
    "audit": f"{FILES} --metric emd --max-ratio {{ratio}} --attack jitter --eps 0.5 --max-flip-rate 0.01",
}
"""Each has only gates that fail when all the work is done."""


@pytest.fixture(scope="module")
def project(samples, tmp_path_factory):
    folder = tmp_path_factory.mktemp("late")
    files = shutil.copy(samples / "shapes_max.onnx", folder / "model.onnx"), folder / "data.npz"
    shutil.copy(samples / "shapes.npz", files[1])
    np.save(folder / "moved.npy", np.load(files[1])["points"][:10] + 1)
    few = {"first": 10, "points": 12}
    ratio = setaudit.probe(*files, metric="emd", **few).probes[0].max_ratio
    flips = setaudit.perturb(*files, attack="pgd", eps=0.08, restarts=1, steps=10, **few).attacks[0].flip_rate
    return folder, {"ratio": 0.99 * ratio, "flips": flips - 0.01}


def ticking(monkeypatch):
    """Each look at the clock takes a second."""
    ticks, start = itertools.count(), time.monotonic()
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: start + next(ticks)))
    return ticks


@pytest.mark.parametrize("command", LINES)
def test_a_gate_that_would_fail_never_passes_for_lack_of_time(project, command, monkeypatch):
    monkeypatch.chdir(project[0])
    line, schema = f"{command} {LINES[command].format(**project[1])} --json report.json", build_schema()
    with monkeypatch.context() as patch:
        ticks = ticking(patch)
        assert run(f"{line} --time-limit 1e9").code == 1
        total = next(ticks)
    for seconds in (1, 0.2 * total + 2, 0.7 * total + 3):
        with monkeypatch.context() as patch:
            ticking(patch)
            done = run(f"{line} --time-limit {seconds} --markdown report.md")
        report = json.loads(Path("report.json").read_text())
        assert done.code in (1, 3), done.err
        assert {gate["name"] for gate in report["gates"] if gate["status"] == "pass"} <= {"model-checks"}
        assert run("verify report.json").code == 0
    jsonschema.validate(report, schema)


def test_unfinished_distances_are_not_numbers_and_an_unfinished_check_is_unknown(project, monkeypatch):
    monkeypatch.chdir(project[0])
    assert run(f"perturb {FILES} --json whole.json").code == 0
    ticking(monkeypatch)
    result = setaudit.distance("data.npz", first=10, metric="emd", time_limit=1)
    assert result.unfinished == ("emd",) and np.isnan(result.matrices["emd"][0, 1]) and result.findings
    assert run("verify whole.json --time-limit 1").code == 3


def test_a_long_job_is_announced_at_the_start_with_the_flags_that_cut_it(project, monkeypatch):
    monkeypatch.chdir(project[0])
    np.save("scans.npy", np.random.default_rng(0).normal(size=(30, 8000, 3)).astype(np.float32))

    def stop(*arguments):
        raise setaudit.InputError("The work began.")

    monkeypatch.setattr("setaudit.commands.probe.run.observe", stop)
    notice, error = run("probe model.onnx scans.npy").err.splitlines()
    assert (
        all(word in notice for word in ("will take about", "--points", "--time-limit")) and "began" in error
    )
