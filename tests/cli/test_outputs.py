"""Where results go: never over an input, and never with a misleading exit code."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from setaudit.errors import InputError
from setaudit.files import atomic_write
from tests.support.shell import run


@pytest.fixture(autouse=True)
def _with_files(samples, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = onnx.load(samples / "shapes_max.onnx")
    onnx.save(model, "model.onnx", save_as_external_data=True, location="weights.bin")
    clouds = np.random.default_rng(0).normal(size=(3, 5, 3))
    np.save("data.npy", clouds)
    np.save("labels.npy", [0, 1, 2])
    Path("scans").mkdir()
    for index, cloud in enumerate(clouds):
        np.savetxt(f"scans/{index}.xyz", cloud)
    os.symlink("weights.bin", "link")


def in_shell(line):
    return subprocess.run(f"{sys.executable} -m setaudit {line}", shell=True, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("line", "victim"),
    [
        ("inspect model.onnx --json", "weights.bin"),
        ("inspect model.onnx --html", "link"),
        ("perturb model.onnx data.npy --labels labels.npy --junit", "labels.npy"),
        ("audit model.onnx data.npy --labels labels.npy --markdown", "labels.npy"),
        ("audit model.onnx scans --json", "scans/1.xyz"),
        ("distance 'scans/*.xyz' --json", "scans/2.xyz"),
        ("distance data.npy --metric emd --save", "data.npy"),
        ("init model.onnx data.npy --force --path", "weights.bin"),
    ],
)
def test_an_output_never_replaces_an_input(line, victim):
    before = Path(victim).read_bytes()
    done = run(f"{line} {victim}")
    assert (done.code, Path(victim).read_bytes()) == (2, before)
    assert "would overwrite an input" in done.err


def test_verify_spares_the_files_that_its_report_names():
    run("inspect model.onnx --json report.json")
    shutil.copy("model.onnx", "kept.onnx")
    assert run("verify report.json --json model.onnx").code == 2
    assert Path("model.onnx").read_bytes() == Path("kept.onnx").read_bytes()


def test_a_report_does_not_replace_the_policy_that_init_writes():
    assert run("init model.onnx --json setaudit.toml").code == 2


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_rewritten_report_keeps_its_permissions_and_its_link(mode):
    Path("report.json").touch()
    os.chmod("report.json", mode)
    os.symlink("report.json", "latest.json")
    assert run("inspect model.onnx --json latest.json").code == 0
    assert os.readlink("latest.json") == "report.json" and "sha256" in Path("report.json").read_text()
    assert os.stat("report.json").st_mode & 0o777 == mode


def test_a_failed_write_leaves_the_old_file_and_nothing_else():
    before = sorted(os.listdir()), Path("labels.npy").read_bytes()
    with pytest.raises(InputError, match="No space"), atomic_write(Path("labels.npy")) as stream:
        stream.write(b"half")
        raise OSError(28, "No space left on device")
    assert (sorted(os.listdir()), Path("labels.npy").read_bytes()) == before


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize(
    "line",
    [
        "distance data.npy --first 2 --metric hausdorff >/dev/full",
        "distance data.npy --first 2 --metric hausdorff --json - >&-",
        "distance data.npy --first 2 --metric hausdorff --json /dev/full",
        "--version >/dev/full",
        "--help >&-",
        "inspect 2>/dev/full",
        "inspect --no-such-flag 2>/dev/full",
        "inspect 2>&-",
    ],
)
def test_a_full_or_closed_stream_exits_2(line):
    done = in_shell(line)
    assert done.returncode == 2 and "Traceback" not in done.stderr and "Exception" not in done.stderr


def test_a_closed_stream_that_is_not_needed_does_no_harm():
    assert in_shell("distance data.npy --first 2 --metric hausdorff 2>&-").returncode == 0


def test_a_terminal_of_no_width_still_gets_the_result(monkeypatch):
    monkeypatch.setenv("COLUMNS", "0")
    assert "max of width 48" in run("inspect model.onnx").text


def test_a_flag_narrows_the_configured_limits_with_a_note():
    Path("setaudit.toml").write_text(
        "model = 'model.onnx'\ndata = 'data.npy'\n[probe]\nmax-ratio = { emd = 1e-9, hausdorff = 1e9 }"
    )
    done = run("probe --metric hausdorff")
    assert done.code == 0 and "does not check the configured max-ratio emd=1e-09" in done.text
    assert run("probe --metric emd").code == 1
    assert run("probe --metric hausdorff --max-ratio emd=1").code in (2, 3)
    assert run("audit --metric hausdorff").code in (2, 3)
