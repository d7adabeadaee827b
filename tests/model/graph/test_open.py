"""Files are told apart by content, and each bad one gets a message with its remedy."""

import json
import pickle
import shutil
import zipfile

import onnx
import pytest
import torch

from setaudit.errors import InputError
from setaudit.model.runtime.load import load_model, model_sha256
from tests.support.exports import export
from tests.support.spellings import CASES


class Trap:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return open, (str(self.marker), "w")


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    return {route: export(*CASES["Sum"].build(), route, folder) for route in ("legacy", "script", "pt2")}


def edited(archive, target, edit):
    with zipfile.ZipFile(archive) as source, zipfile.ZipFile(target, "w") as copy:
        for name in source.namelist():
            copy.writestr(name, edit(name, source.read(name)))
    return target


@pytest.mark.parametrize(("route", "format"), [("legacy", "onnx"), ("script", "torchscript"), ("pt2", "pt2")])
def test_the_name_does_not_matter(route, format, exports, tmp_path):
    assert load_model(shutil.copy(exports[route], tmp_path / "model.bin")).format == format


@pytest.mark.parametrize("route", ["legacy", "script", "pt2"])
@pytest.mark.parametrize("share", [0, 0.3, 0.9])
def test_a_truncated_file(route, share, exports, tmp_path):
    content = exports[route].read_bytes()
    (tmp_path / "cut").write_bytes(content[: int(share * len(content))])

    with pytest.raises(InputError, match=r"cut: .*truncated"):
        load_model(tmp_path / "cut")


def test_a_missing_file_and_a_folder(tmp_path):
    for path in (tmp_path / "absent.onnx", tmp_path):
        with pytest.raises(InputError, match="cannot be read"):
            load_model(path)


@pytest.mark.parametrize("save", [torch.save, lambda value, path: path.write_bytes(pickle.dumps(value))])
def test_a_checkpoint_is_never_unpickled(save, tmp_path):
    save({"weights": Trap(tmp_path / "opened")}, tmp_path / "checkpoint.pt")

    with pytest.raises(InputError, match=r"(?s)pickled checkpoint.*torch\.onnx\.export"):
        load_model(tmp_path / "checkpoint.pt")
    assert not (tmp_path / "opened").exists()


def test_a_pt2_archive_is_never_unpickled(exports, tmp_path):
    trap = pickle.dumps(Trap(tmp_path / "opened"))
    path = edited(
        exports["pt2"], tmp_path / "m.pt2", lambda name, data: trap if name.endswith(".pt") else data
    )

    assert load_model(path).exact
    assert not (tmp_path / "opened").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda model: model["schema_version"].update(major=99), "export schema 99"),
        (
            lambda model: model["graph_module"]["graph"]["nodes"][0].update(target="os.getcwd"),
            "not a standard",
        ),
        (lambda model: model.pop("graph_module"), "damaged"),
    ],
)
def test_a_pt2_archive_that_cannot_be_read(change, message, exports, tmp_path):
    def edit(name, data):
        if not name.endswith("models/model.json"):
            return data
        change(model := json.loads(data))
        return json.dumps(model)

    with pytest.raises(InputError, match=message):
        load_model(edited(exports["pt2"], tmp_path / "m.pt2", edit))


def test_external_weights_are_hashed_and_missed(exports, tmp_path):
    path, weights = tmp_path / "m.onnx", tmp_path / "m.onnx.data"
    onnx.save(
        onnx.load(exports["legacy"]),
        path,
        save_as_external_data=True,
        location=weights.name,
        size_threshold=64,
    )
    before = load_model(path).sha256
    assert model_sha256(path) == before

    weights.write_bytes(bytes(4) + weights.read_bytes()[4:])
    assert model_sha256(path) != before

    weights.write_bytes(weights.read_bytes()[:20])
    with pytest.raises(InputError, match=r"m\.onnx\.data cannot be read"):
        load_model(path)

    weights.unlink()
    with pytest.raises(InputError, match=r"m\.onnx\.data, which is missing"):
        load_model(path)
