import hashlib
import pickle
import tracemalloc
import zipfile

import numpy as np
import pytest

from setaudit.data import stored
from setaudit.data.hint import DataHint, NamedInput
from setaudit.data.save import save_sets
from tests.support.data import SETS, XYZ_MODEL, label_names, lists, load, notes, refusal, saved, write

VALUES = np.concatenate(SETS)
MASK = np.arange(4) < np.array([[2], [3], [1]])
PADDED = np.zeros((3, 4, 3))
PADDED[MASK] = VALUES


@pytest.fixture
def npz(tmp_path):
    return lambda **arrays: write(tmp_path / "data.npz", saved(np.savez, **arrays))


def model(*inputs, dim=3, **fields):
    return DataHint(dim, tuple(NamedInput(*one) for one in inputs), **fields)


@pytest.mark.parametrize(
    "arrays",
    [
        {"points": PADDED, "mask": MASK},
        {"points": np.where(MASK[..., None], PADDED, np.nan), "mask": MASK[..., None].astype("f4")},
        {"points": PADDED, "lengths": [2, 3, 1]},
        {"clouds": PADDED, "padding_mask": ~MASK},
        {"values": VALUES, "offsets": [0, 2, 5, 6]},
        {"values": VALUES, "lengths": [2, 3, 1]},
        {"pos": VALUES[[2, 0, 5, 3, 1, 4]], "batch": [1, 0, 2, 1, 0, 1]},
        {"token_ids": [5, 4, 3, 2, 1, 0], "offsets": [0, 2, 5, 6], "table": VALUES[::-1]},
        {"arr_9": SETS[0], "arr_10": SETS[1], "arr_11": SETS[2]},
    ],
    ids=lambda arrays: "+".join(arrays),
)
def test_every_layout_gives_the_same_sets(npz, arrays):
    assert lists(load(npz(**arrays))) == SETS
    assert lists(load(arrays, XYZ_MODEL)) == SETS


@pytest.mark.parametrize(
    ("arrays", "hint"),
    [
        ({"x": PADDED, "keep": MASK}, model(("x", "set", 3), ("keep", "mask"))),
        ({"x": PADDED, "mask": ~MASK}, model(("x", "set", 3), ("mask", "padding"))),
        ({"points": PADDED, "mask": MASK}, model(("x", "set", 3), ("mask", "padding"))),
        ({"x": PADDED, "n": [2, 3, 1]}, model(("x", "set", 3), ("n", "lengths"))),
        ({"x": VALUES, "graph": [0, 0, 1, 1, 1, 2]}, model(("x", "set", 3), ("graph", "batch"))),
        ({"x": PADDED}, model(("x", "set", 3), pad_value=0.0)),
        (
            {"a": PADDED[..., :2].swapaxes(1, 2), "b": PADDED[..., 2:].swapaxes(1, 2), "m": MASK[:, None]},
            model(("a", "set", 2, True), ("b", "set", 1, True), ("m", "mask")),
        ),
    ],
)
def test_arrays_named_after_the_models_inputs(npz, arrays, hint):
    assert lists(load(npz(**arrays), hint)) == SETS


def test_a_fixed_size_model_without_a_mask_gets_every_row(npz):
    sets = load(npz(x=PADDED, lengths=[2, 3, 1]), model(("x", "set", 3), size=4))
    assert lists(sets) == PADDED.tolist()
    assert "`lengths` was not applied" in notes(sets)


def test_context_and_columns_follow_the_selection(npz):
    context = np.arange(6.0).reshape(3, 2)
    path = npz(x=PADDED, c=context, site=[1, 0, 1], site_names=["a", "b"], split=["test", "train", "test"])
    sets = load(path, model(("x", "set", 3), ("c", "context")), split="test")
    assert sets.ids.tolist() == [0, 2]
    assert sets.extras["c"].tolist() == [[0, 1], [4, 5]]
    assert sets.extras["site"].tolist() == ["b", "b"]


def test_padded_sets_of_scalars(npz):
    assert lists(load(npz(x=[[1, 2, 0], [3, 0, 0]], lengths=[2, 1]))) == [[[1], [2]], [[3]]]


def test_token_ids_for_a_model_with_its_own_table(npz):
    hint = DataHint(None, (NamedInput("ids", "set"),), tokens=True, pad_value=0)
    sets = load(npz(ids=[[4, 2, 0], [7, 0, 0]]), hint)
    assert (sets.tokens.tolist(), sets.sizes.tolist(), sets.dim) == ([4, 2, 7], [2, 1], 0)


def test_channels_first_is_settled_by_the_model_or_asked_about():
    array = np.random.default_rng(0).normal(size=(2, 3, 100))
    assert lists(load(array, XYZ_MODEL)) == array.swapaxes(1, 2).tolist()
    assert "--channels first" in refusal(array)
    assert (load(array, channels="first").dim, load(array, channels="last").dim) == (3, 100)
    assert "--channels first" in refusal(np.tile(array, (1, 2, 1)), XYZ_MODEL, columns="0-2")
    assert "--channels first" in notes(load(array[0]))
    square, convolutional = array[:, :, :3], model(("x", "set", 3, True))
    assert "--channels" in refusal(square, convolutional)
    assert lists(load({"x": square}, convolutional)) == square.swapaxes(1, 2).tolist()
    assert lists(load(square, XYZ_MODEL)) == square.tolist()


@pytest.mark.parametrize("value", [0.0, -999.9, np.nan, -np.inf])
def test_pad_value(value):
    padded = np.where(MASK[..., None], PADDED, value).astype(np.float32)
    assert lists(load(padded, pad_value=value)) == SETS


def test_undeclared_padding_is_noted_and_kept():
    sets = load(PADDED)
    assert sets.sizes.tolist() == [4, 4, 4]
    assert "--pad-value 0" in notes(sets)
    assert not load(np.random.default_rng(0).normal(size=(5, 8, 3))).origin.notes


def test_selection_is_seeded_and_keeps_stored_indices(npz):
    points = np.random.default_rng(0).normal(size=(50, 20, 2))
    path = npz(points=points, labels=np.arange(50))
    sets = load(path, sample=10, seed=3)
    assert lists(sets) == points[sets.ids].tolist() == lists(load(path, sample="10", seed=3))
    assert sets.labels.tolist() == sorted(set(sets.ids)) != load(path, sample=10).ids.tolist()
    assert sets.origin.selection == "sample of 10 from 50 (seed 3)"
    assert sets.origin.sha256 == hashlib.sha256(path.read_bytes()).hexdigest()
    counts = [len(load(path, None, 5, **options)) for options in ({}, {"first": 8}, {"sample": "all"})]
    assert counts == [5, 8, 50]
    assert load(sets, first=2).ids.tolist() == sets.ids[:2].tolist()


def test_points_draws_the_same_elements_whichever_sets_are_selected():
    points = np.random.default_rng(0).normal(size=(9, 20, 2))
    every, some = load(points, points=5), load(points, points=5, sample=3)
    assert lists(some) == lists(every.take(some.ids))
    for drawn, whole in zip(every, points, strict=True):
        assert len({tuple(row) for row in drawn} & {tuple(row) for row in whole}) == 5


def test_normalising_happens_in_float64():
    shape = np.random.default_rng(0).normal(size=(30, 3)) * [1, 2, 3]
    far = [shape + 5.6e6, np.full((3, 3), 0.1)]
    centred = shape - shape.mean(axis=0)
    radius = np.linalg.norm(centred, axis=1).max()
    for how, scale in {"centre": 1, "unit-ball": radius, "standard": centred.std()}.items():
        sets = load(far, normalize=how)
        np.testing.assert_allclose(sets[0], centred / scale, atol=1e-8)
        assert not sets[1].any()


def test_columns_by_number():
    assert lists(load(VALUES, columns="2,0-1")) == [VALUES[:, [2, 0, 1]].tolist()]
    assert "0 to 2" in refusal(VALUES, columns="3")


@pytest.mark.parametrize(
    ("labels", "expected"),
    [([[2], [0], [1]], [2, 0, 1]), (np.eye(3)[[2, 0, 1]], [2, 0, 1]), ([b"c", b"a", b"b"], [2, 0, 1])],
)
def test_forms_of_labels(labels, expected):
    assert load({"points": PADDED, "labels": labels}).labels.tolist() == expected


def test_class_numbers_do_not_depend_on_the_selection():
    data = {"points": PADDED, "labels": ["c", "a", "b"]}
    assert load(data, first=1).labels.tolist() == [2]
    assert load(data, class_names="b,c,a").labels.tolist() == [1, 2, 0]
    assert "not among the class names: b" in refusal(data, class_names="c,a")
    numbered = {"points": PADDED, "labels": [0, 1, 1], "class_names": ["a", "b"]}
    assert label_names(load(numbered, class_names="b,a")) == ["a", "b", "b"]


def test_fractional_labels_are_targets():
    sets = load({"points": PADDED, "labels": [0.5, 1, 2]})
    assert sets.labels is None
    assert sets.targets.tolist() == [0.5, 1, 2]


def with_value(value):
    points = PADDED.copy()
    points[1, 2, 0] = value
    return {"points": points, "mask": MASK}


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (with_value(np.nan), "set 1, row 2, column 0 is NaN"),
        (with_value(np.inf), "set 1, row 2, column 0 is infinite"),
        (with_value(1e200), "too large"),
        ({"values": VALUES, "offsets": [0, 2, 5]}, "`offsets` must rise"),
        ({"values": VALUES, "lengths": [2, 3]}, "adds up to 5"),
        ({"points": PADDED, "lengths": [2, 9, 1]}, "gives set 1 9 elements"),
        ({"points": PADDED, "mask": MASK * 2}, "other than 0 and 1"),
        ({"points": PADDED, "mask": MASK[:2]}, "one value per row"),
        ({"points": PADDED, "labels": [0, 1]}, "2 entries for 3 sets"),
        ({"points": np.zeros((2, 4, 5))}, "5 features, and the model takes 3"),
        ({"points": np.zeros((0, 4, 3))}, "holds no sets"),
        ({"points": PADDED.astype(complex)}, "not real numbers"),
        ({"points": np.array([np.zeros((2, 3)), np.zeros((1, 3))], dtype=object)}, "offsets=np.cumsum"),
        ({"a": PADDED, "b": PADDED}, "several arrays"),
        ({"token_ids": [0, 6], "offsets": [0, 2], "table": VALUES}, "row 1 has the token id 6"),
        ({"token_ids": [0, 1], "offsets": [0, 2]}, "Add `table`"),
    ],
)
def test_bad_arrays_are_named(npz, arrays, message):
    text = refusal(npz(**arrays), XYZ_MODEL)
    assert message in text
    assert "data.npz: " in text


def test_bad_files_are_named(tmp_path, samples):
    whole = saved(np.save, PADDED)
    assert "does not exist" in refusal(tmp_path / "none.npy")
    assert "truncated" in refusal(write(tmp_path / "cut.npy", whole[:-8]))
    assert "truncated" in refusal(write(tmp_path / "cut.npz", saved(np.savez, points=PADDED)[:-30]))
    assert "pickle" in refusal(write(tmp_path / "pickled.npy", pickle.dumps(PADDED)))
    assert "git lfs pull" in refusal(write(tmp_path / "a.npz", "version https://git-lfs.github.com/spec/v1"))
    assert "known data format" in refusal(write(tmp_path / "a.e57", "ASTM-E57"))
    assert "is a model" in refusal(samples / "shapes_max.onnx")
    assert "is a model" in refusal(samples / "shapes_max.pt")
    assert "Choose from: test, train" in refusal(samples / "shapes.npz", split="val")


def test_a_declared_size_past_the_limit_is_refused_before_it_is_read(tmp_path):
    path = tmp_path / "huge.npz"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("points.npy", saved(np.save, PADDED))
        archive.infolist()[0].file_size = 1 << 40
    assert "above the limit of 16 GiB" in refusal(path)


@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_large_arrays_are_read_in_parts(tmp_path, monkeypatch, save):
    monkeypatch.setattr(stored, "SMALL_BYTES", 0)
    points = np.arange(300 * 40 * 3, dtype=">f4").reshape(300, 40, 3)
    sets = load(write(tmp_path / "data", saved(save, points)), sample=20)
    assert lists(sets) == points[sets.ids].tolist()


def test_a_sample_of_a_large_file_needs_little_memory(tmp_path):
    np.lib.format.open_memmap(tmp_path / "large.npy", "w+", np.float32, (8000, 1024, 3))
    tracemalloc.start()
    sets = load(tmp_path / "large.npy", sample=10)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sets.origin.stored_sets == 8000
    assert peak < (tmp_path / "large.npy").stat().st_size / 10


def test_fortran_order_and_records(tmp_path):
    assert (
        lists(load(write(tmp_path / "f.npy", saved(np.save, np.asfortranarray(PADDED))))) == PADDED.tolist()
    )
    records = np.array([(1, 2.5, 3)], dtype=[("x", "i4"), ("y", "f8"), ("t", "u1")])
    assert lists(load(write(tmp_path / "r.npy", saved(np.save, records)), columns="y,x")) == [[[2.5, 1]]]


@pytest.mark.parametrize(
    "arrays",
    [
        {"values": VALUES, "offsets": [0, 2, 5, 6]},
        {"points": PADDED + 0.1},
        {"points": PADDED[:, :3]},
        {"token_ids": [1, 4, 4], "offsets": [0, 1, 2, 3], "table": VALUES},
    ],
)
def test_saved_sets_read_back(tmp_path, arrays):
    hint = model(("x", "set", 3, True), ("file", "context"))
    sets = load({**arrays, "labels": ["b", "a", "b"], "file": np.eye(3)}, hint)
    save_sets(tmp_path / "out.npz", sets)
    again = load(tmp_path / "out.npz", hint)
    assert (lists(again), label_names(again)) == (lists(sets), ["b", "a", "b"])
    assert again.extras["file"].tolist() == np.eye(3).tolist()
    assert np.load(tmp_path / "out.npz")["source_index"].tolist() == [0, 1, 2]


def test_python_objects():
    arrays = [np.array(one) for one in SETS]
    for data in (SETS, arrays, iter(arrays), (arrays, np.arange(3)), list(zip(arrays, "abc", strict=True))):
        assert lists(load(data)) == SETS
    assert lists(load(SETS[1])) == [SETS[1]]
    assert "set 1 is" in refusal([np.zeros((2, 3)), np.zeros((1, 2))])
    assert "not sets" in refusal(3)
