import argparse
import sys

import numpy as np
import pytest

from setaudit.data import stored
from tests.support.data import LABELS, SETS, label_names, lists, load, refusal, write

POINTS = np.random.default_rng(0).normal(size=(6, 5, 3)).astype(np.float32)


@pytest.fixture
def h5py():
    return pytest.importorskip("h5py")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def test_modelnet_shards(tmp_path, h5py, monkeypatch):
    monkeypatch.setattr(stored, "SMALL_BYTES", 0)
    for name, part in {"test0": slice(0, 2), "test1": slice(2, 4), "train0": slice(4, 6)}.items():
        with h5py.File(tmp_path / f"ply_data_{name}.h5", "w") as file:
            file.create_dataset("data", data=POINTS[part], compression="gzip")
            file["normal"] = -POINTS[part]
            file["label"] = np.arange(6, dtype=np.uint8)[part, None]
    sets = load(tmp_path / "*.h5", split="test")
    assert (lists(sets), sets.labels.tolist()) == (POINTS[:4].tolist(), [0, 1, 2, 3])
    sample = load(tmp_path, sample=3)
    assert lists(sample) == POINTS[sample.ids].tolist()


def test_hdf5_with_text_and_groups(tmp_path, h5py):
    with h5py.File(tmp_path / "flat.h5", "w") as file:
        file["values"], file["offsets"], file["labels"] = np.concatenate(SETS), [0, 2, 5, 6], LABELS
    sets = load(tmp_path / "flat.h5")
    assert (lists(sets), label_names(sets)) == (SETS, LABELS)
    with h5py.File(tmp_path / "groups.h5", "w") as file:
        file["class_names"] = ["a", "b"]
        file["train/points"], file["train/labels"] = POINTS[:4], [0, 0, 0, 0]
        file["test/points"], file["test/labels"] = POINTS[4:], [1, 0]
    sets = load(tmp_path / "groups.h5", split="test")
    assert (lists(sets), label_names(sets)) == (POINTS[4:].tolist(), ["b", "a"])


def test_a_huge_hdf5_is_refused_whole_and_read_in_part(tmp_path, h5py):
    with h5py.File(tmp_path / "huge.h5", "w") as file:
        file.create_dataset("points", (1_000_000, 2048, 3), "f4", chunks=(1, 2048, 3), fillvalue=1)
    assert "--sample" in refusal(tmp_path / "huge.h5")
    assert load(tmp_path / "huge.h5", sample=3).rows.sum() == 3 * 2048 * 3


def test_hdf5_that_points_to_other_files_is_refused(tmp_path, h5py):
    with h5py.File(tmp_path / "link.h5", "w") as file:
        file["points"] = h5py.ExternalLink("other.h5", "/points")
    assert "another file" in refusal(tmp_path / "link.h5")


def test_tensors(tmp_path, torch):
    points, labels, path = torch.tensor(POINTS), torch.arange(6), tmp_path / "data.pt"
    for saved in (
        {"points": points, "labels": labels},
        (points, labels),
        list(zip(points, labels, strict=True)),
    ):
        torch.save(saved, path)
        sets = load(path)
        assert (lists(sets), sets.labels.tolist()) == (POINTS.tolist(), list(range(6)))
    torch.save([torch.tensor(one, requires_grad=True) for one in SETS], path)
    assert lists(load(path)) == SETS
    torch.save(points.bfloat16(), path)
    assert lists(load(path)) == points.bfloat16().tolist()


def test_other_pickled_objects_are_not_loaded(tmp_path, torch):
    torch.save({"points": argparse.Namespace()}, tmp_path / "data.pt")
    assert "Save plain tensors" in refusal(tmp_path / "data.pt")
    torch.save(torch.nn.Sequential(torch.nn.Linear(3, 4)).state_dict(), tmp_path / "data.pt")
    assert "a model's weights" in refusal(tmp_path / "data.pt")


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [("a.h5", "h5py", "formats"), ("a.parquet", "pyarrow.parquet", "formats"), ("a.pt", "torch", "torch")],
)
def test_a_missing_reader_names_its_extra(tmp_path, monkeypatch, name, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    assert f"setaudit[{extra}]" in refusal(write(tmp_path / name, "data"))
