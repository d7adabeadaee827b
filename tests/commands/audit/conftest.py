import contextlib
import shutil

import pytest

from tests.support.shell import QUICK, run, scale_last_layer


@pytest.fixture(scope="session")
def _adopted(samples, tmp_path_factory):
    folder = tmp_path_factory.mktemp("adopted")
    shutil.copy(samples / "shapes_max.onnx", folder / "model.onnx")
    shutil.copy(samples / "shapes.npz", folder / "data.npz")
    scale_last_layer(folder / "model.onnx", folder / "worse.onnx", 5)
    with contextlib.chdir(folder):
        assert run(f"init model.onnx data.npz {QUICK} --attack add,noise").code == 0
        assert run("audit --json approved.json").code == 0
    return folder


@pytest.fixture
def project(_adopted, tmp_path, monkeypatch):
    """A working directory with a model, a worse one, data, a policy and an approved report."""
    folder = shutil.copytree(_adopted, tmp_path / "project")
    monkeypatch.chdir(folder)
    return folder
