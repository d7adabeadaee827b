"""The layouts of other fields, written by their own libraries, are read rightly or refused by their cause."""

import json
from decimal import Decimal

import numpy as np
import pytest

import setaudit
from setaudit.data.clouds import las
from setaudit.data.hint import DataHint, NamedInput
from setaudit.data.load import stored_arrays
from setaudit.data.tables import pieces
from tests.support.data import CSV, lines, lists, load, notes, refusal, write

RNG = np.random.default_rng(0)
SETS = [RNG.normal(size=(size, 3)).round(3) for size in (4, 7, 5)]
EXPECTED, FLAT = [one.tolist() for one in SETS], np.concatenate(SETS)
PADDED = RNG.normal(size=(5, 8, 3))


@pytest.fixture
def h5(tmp_path):
    with pytest.importorskip("h5py").File(tmp_path / "a.h5", "w") as file:
        yield file


def closed(file):
    name = file.filename
    file.close()
    return name


@pytest.fixture
def parquet(tmp_path):
    def written(**columns):
        pytest.importorskip("pyarrow.parquet").write_table(
            pytest.importorskip("pyarrow").table(columns), tmp_path / "a.parquet"
        )
        return tmp_path / "a.parquet"

    return written


@pytest.mark.parametrize("ends", [{"offset": [4, 11, 16]}, {"indptr": [0, 4, 11, 16]}, {"n_node": [4, 7, 5]}])
def test_an_array_that_divides_the_rows_is_used_and_named(ends):
    sets = load({"coord": FLAT, **ends})
    assert lists(sets) == EXPECTED
    assert f"`{next(iter(ends))}`" in notes(sets)


def test_an_array_that_may_matter_is_named():
    frames = np.repeat(["a", "b", "c"], [4, 7, 5])
    assert "frame" in notes(load({"coord": FLAT, "frame": frames}))
    assert lists(load({"coord": FLAT, "frame": frames}, set_column="frame")) == EXPECTED
    assert "--set-column" in refusal({"coord": FLAT, "a": [8, 8], "b": [4, 12]})
    said = notes(
        load({"points": PADDED, "num_hits": [3] * 5, "valid": np.ones((5, 8), bool), "year": [1] * 5})
    )
    assert "num_hits, valid." in said


def test_columns_name_arrays(tmp_path, h5):
    x, y, z = np.moveaxis(PADDED, 2, 0)
    np.savez(tmp_path / "a.npz", x=x, y=y, z=z, lengths=[8, 2, 8, 8, 8], label=[0, 1, 0, 1, 1])
    sets = load(tmp_path / "a.npz", columns="z,y")
    assert (sets[1].tolist(), sets.labels.tolist()) == (PADDED[1, :2, :0:-1].tolist(), [0, 1, 0, 1, 1])
    assert load(tmp_path / "a.npz")[1].tolist() == PADDED[1, :2].tolist()
    assert lists(load({"xy": PADDED[..., :2], "z": z}, columns="xy,z")) == PADDED.tolist()
    assert load({"pos": FLAT, "rgb": FLAT}, columns="pos,rgb")[0].shape == (16, 6)
    assert lists(load(dict(zip("abc", FLAT.T, strict=True), lengths=[4, 7, 5]), columns="a,b,c")) == EXPECTED
    h5["jets/pt"], h5["jets/eta"], h5["info/run"], h5["label"] = x, y, [7], [0, 1, 0, 1, 1]
    sets = load(closed(h5), columns="jets/pt,jets/eta")
    assert (lists(sets), sets.labels.tolist()) == (PADDED[..., :2].tolist(), [0, 1, 0, 1, 1])


def test_a_mask_of_classes_is_not_padding():
    mask = np.where(PADDED[..., 0] > 0, np.arange(5)[:, None], -1)
    sets = load({"data": PADDED, "mask": mask})
    assert lists(sets) == PADDED.tolist()
    assert "`mask` holds classes" in notes(sets)
    assert (
        load({"data": PADDED, "mask": mask}, label_column="mask").element_labels.tolist()
        == mask.ravel().tolist()
    )
    assert "other than 0 and 1" in refusal({"data": PADDED, "mask": 255 * (mask > 0)})


@pytest.mark.parametrize(("axes", "order"), [((0, 1), (0, 1, 3, 2)), ((0, 2), (0, 2, 1, 3))])
def test_several_batch_axes_become_sets(axes, order):
    sets, real = RNG.normal(size=(2, 4, 6, 3)), RNG.random((2, 4, 6)) < 0.8
    hint = DataHint(
        3, (NamedInput("x", "set", 3, axes == (0, 1), axes), NamedInput("m", "mask", batch_axes=(0, 1)))
    )
    found = load(
        {"x": sets.transpose(order), "m": real, "labels": np.arange(8).reshape(2, 4), "split": ["a", "b"]},
        hint,
        split="b",
    )
    assert lists(found) == [sets[1, k][real[1, k]].tolist() for k in range(4)]
    assert found.labels.tolist() == [4, 5, 6, 7]


def test_shapes_are_listed_without_reading_the_sets(tmp_path):
    np.savez(tmp_path / "a.npz", x=PADDED)
    assert stored_arrays(tmp_path / "a.npz") == stored_arrays({"x": PADDED}) == {"x": ((5, 8, 3), "float64")}
    assert stored_arrays(write(tmp_path / "a.csv", CSV)) == stored_arrays(tmp_path / "none.h5") == {}


def test_empty_sets_are_counted_and_left_out(tmp_path):
    data = {"values": FLAT, "offsets": [0, 4, 4, 11, 16, 16], "labels": [0, 9, 1, 2, 9]}
    sets = load(data, points=7)
    assert (lists(sets), sets.ids.tolist(), sets.labels.tolist()) == (EXPECTED, [0, 2, 3], [0, 1, 2])
    assert sets.origin.empty_sets == 2
    assert "Empty sets left out: 2. The first is set 1." in notes(sets)
    assert load({"points": PADDED, "mask": np.outer([1, 0, 1, 1, 1], [1] * 8)}).ids.tolist() == [0, 2, 3, 4]
    assert len(load(write(tmp_path / "a.jsonl", '{"points": [[1, 2]]}\n{"points": []}'))) == 1
    np.save(tmp_path / "a.npy", np.array([]))
    np.save(tmp_path / "b.npy", FLAT)
    assert load(tmp_path / "*.npy").ids.tolist() == [1]
    assert "set 0 is empty" in refusal(tmp_path / "a.npy")


@pytest.mark.parametrize("normalize", ["none", "centre"])
def test_matching_measures_empty_sets(normalize):
    data = [SETS[0], np.empty((0, 3)), SETS[1]]
    result = setaudit.distance(data, metric="matching", normalize=normalize)
    first = SETS[0] - (normalize == "centre") * SETS[0].mean(axis=0)
    assert result.matrices["matching"][0, 1] == pytest.approx(np.linalg.norm(first, axis=1).sum())
    assert setaudit.distance(data).row_ids == (0, 2)


def test_hdf5_links_are_read_once(h5):
    import h5py

    h5["v2/points"], h5["train/points"] = PADDED[:2], PADDED[2:]
    h5["test"], h5["train/up"], h5["gone"] = h5py.SoftLink("/v2"), h5py.SoftLink("/"), h5py.SoftLink("/old")
    h5["again"], h5["alias/data"] = h5["train"], h5py.SoftLink("/train/points")
    sets = load(path := closed(h5))
    assert lists(sets) == PADDED.tolist()
    assert "`gone`" in notes(sets)
    assert len(load(path, split="test")) == 2


@pytest.mark.parametrize("form", ["arrays", "columns", "records"])
def test_hdf5_entries_of_varying_length(h5, form):
    import h5py

    record = np.dtype([(axis, float) for axis in "xyz"])
    for name in "xyz" if form == "arrays" else ["hits"]:
        dtype = h5py.vlen_dtype(record if form == "records" else float)
        dataset = h5.create_dataset(name, (4, 3) if form == "columns" else (4,), dtype)
        for row, one in zip((0, 2, 3), SETS, strict=True):
            if form == "columns":
                for column in range(3):
                    dataset[row, column] = one[:, column]
            else:
                dataset[row] = one[:, "xyz".index(name)] if form == "arrays" else one.view(record)[:, 0]
    sets = load(closed(h5), columns="x,y,z" if form == "arrays" else None)
    assert (lists(sets), sets.ids.tolist()) == (EXPECTED, [0, 2, 3])


def test_a_missing_hdf5_filter_is_named(h5):
    dataset = h5.create_dataset(
        "points", (2, 4, 3), "f4", chunks=(2, 4, 3), compression=32123, allow_unknown_filter=True
    )
    dataset.id.write_direct_chunk((0, 0, 0), b"packed")
    assert "filter 32123" in refusal(closed(h5))


def test_arrow_tensors_decimals_and_records(parquet):
    pa = pytest.importorskip("pyarrow")
    stored = pa.FixedShapeTensorArray.from_numpy_ndarray(PADDED)
    assert lists(load(parquet(points=stored))) == PADDED.tolist()
    turned = pa.ExtensionArray.from_storage(
        pa.fixed_shape_tensor(pa.float64(), [8, 3], permutation=[1, 0]), stored.storage
    )
    assert lists(load(parquet(points=turned), channels="last")) == PADDED.transpose(0, 2, 1).tolist()
    assert lists(load(parquet(points=turned), DataHint(3))) == PADDED.tolist()
    ids = [Decimal(10**30 + k) for k in (0, 0, 1)]
    sets = load(
        parquet(set_id=ids, x=pa.array([Decimal("1.25"), Decimal(2), Decimal("1e-9")], pa.decimal128(38, 18)))
    )
    assert lists(sets) == [[[1.25], [2.0]], [[1e-9]]]


@pytest.mark.parametrize("form", ["jsonl", "parquet"])
def test_a_record_of_lists_is_a_set(tmp_path, parquet, form):
    pulses = [dict(zip("zyx", one.T[::-1].tolist(), strict=True)) for one in SETS]
    records = [{"event": k, "pulses": one, "truth": {"kind": k % 2}} for k, one in enumerate(pulses)]
    path = write(tmp_path / "a.jsonl", "\n".join(map(json.dumps, records)))
    if form == "parquet":
        path = parquet(**{name: [record[name] for record in records] for name in records[0]})
    assert lists(load(path)) == EXPECTED
    sets = load(path, columns="pulses.x,y,z", label_column="truth.kind")
    assert (lists(sets), sets.labels.tolist()) == (EXPECTED, [0, 1, 0])


@pytest.mark.parametrize("kind", ["mktree", "mkrntuple"])
def test_root_gives_its_arrays(tmp_path, monkeypatch, kind):
    uproot, awkward = pytest.importorskip("uproot"), pytest.importorskip("awkward")
    sets = SETS * 20
    branches = {
        name: awkward.Array([one[:, k] for one in sets]) for k, name in enumerate(["pt", "eta", "phi"])
    }
    branches |= {"label": np.arange(60) % 2, "tracks": awkward.Array([[1.0]] * 60)}
    with uproot.recreate(path := tmp_path / "a:b.root") as file:
        if not hasattr(file, kind):
            pytest.skip("this uproot writes no RNTuple")
        for name, arrays in {"jets": branches, "runs": {"run": np.arange(2)}}.items():
            getattr(file, kind)(
                name,
                {key: getattr(one, "type", None) or one.dtype for key, one in arrays.items()}
                if kind == "mktree"
                else arrays,
            )
            if kind == "mktree":
                file[name].extend(arrays)
    assert lists(load(path, columns="pt,eta,phi")) == EXPECTED * 20
    monkeypatch.setattr(pieces, "PIECE_BYTES", 2000)
    some = load(path, columns="pt,eta,phi", sample=7)
    assert (lists(some), some.labels.tolist()) == (
        [EXPECTED[k % 3] for k in some.ids],
        (some.ids % 2).tolist(),
    )
    assert "jets, runs" in refusal(path)
    assert "--columns" in refusal(path, split="jets")
    cut = write(tmp_path / "cut.root", path.read_bytes()[:-200])
    assert "cut.root: is truncated" in refusal(cut, columns="pt")


@pytest.mark.parametrize(("name", "point_format"), [("a.las", 3), ("a.laz", 6)])
def test_las_gives_its_scaled_points(tmp_path, monkeypatch, name, point_format):
    laspy = pytest.importorskip("laspy")
    header = laspy.LasHeader(point_format=point_format)
    header.scales, header.offsets = [0.01, 0.001, 0.1], [4e5, 5.6e6, -20]
    scan = laspy.LasData(header)
    scan.X, scan.Y, scan.Z = whole = RNG.integers(-9999, 9999, (3, 500))
    scan.classification, scan.intensity = np.arange(500) % 7, np.arange(500)
    scan.write(path := tmp_path / name)
    points = whole.T * scan.header.scales + scan.header.offsets
    monkeypatch.setattr(las, "PIECE_POINTS", 64)
    for options in ({}, {"points": 50, "seed": 3}):
        np.testing.assert_array_equal(load(path, **options)[0], load(points, **options)[0])
    sets = load(path, columns="z,intensity", label_column="classification", points=90)
    np.testing.assert_array_equal(sets.element_labels, sets[0][:, 1] % 7)
    for length in (100, -point_format * 40, -len(path.read_bytes()) // 3):
        said = refusal(write(tmp_path / f"cut{path.suffix}", path.read_bytes()[:length]), points=5)
        assert f"cut{path.suffix}" in said
        assert "truncated" in said


@pytest.mark.parametrize("width", [3, 5, 6])
def test_a_raw_scan_of_another_layout_is_refused_until_it_is_stated(tmp_path, width):
    rows = (RNG.normal(size=(240, width)) * [30, 30, 1, 100, 10, 0.1][:width]).astype("<f4")
    path = write(tmp_path / "a.bin", rows.tobytes())
    assert f"pattern of {width}" in refusal(path)
    np.testing.assert_array_equal(load(path, bin_fields=",".join("xyzabc"[:width]))[0], rows[:, :3])
    write(path, rows[:, :3].astype("<f8").tobytes())
    np.testing.assert_array_equal(load(path, bin_fields="float64:x,y,z")[0], rows[:, :3])
    assert "rows of 4 float32" in notes(load(write(path, np.ones((2, 4), "<f4").tobytes())))


def test_extended_xyz_follows_each_frames_properties(tmp_path):
    first = (
        '1\nLattice="9 0 0 0 9 0 0 0 9" Properties=id:I:1:forces:R:3:species:S:1:pos:R:3\n7 4 5 6 O 1 2 3\n'
    )
    path = write(tmp_path / "a.xyz", first + '1\nproperties="Z:I:1:pos:R:3:forces:R:3"\n6 0 0 1 2 2 2\n')
    assert lists(load(path)) == [[[1, 2, 3]], [[0, 0, 1]]]
    assert lists(load(path, columns="atomic_number,forces_1")) == [[[8, 5]], [[6, 2]]]
    assert "lattice" in notes(load(path))
    assert "Properties of frame 0" in refusal(write(path, first.replace(" 3\n", "\n")))


def test_pcd_fields_of_no_size_and_colours_as_text(tmp_path):
    header = "FIELDS x y _ z\nSIZE 4 4 1 4\nTYPE F F U F\nCOUNT 1 1 0 1\nPOINTS 1\nDATA binary\n"
    assert lists(load(write(tmp_path / "a.pcd", header.encode() + np.array([1, 2, 3], "<f4").tobytes()))) == [
        [[1, 2, 3]]
    ]
    floats = np.array([0xFF010203, 0x00010203], "<u4").view("<f4")
    words = [*(f"{value:.9g}" for value in floats), 0xFF010203, 0x010203]
    text = "FIELDS x y rgb\nPOINTS 4\nDATA ascii\n" + "".join(f"0 0 {word}\n" for word in words)
    assert lists(load(write(tmp_path / "a.pcd", text), columns="red,green,blue")) == [[[1, 2, 3]] * 4]


COMB = [
    (0, 0),
    (5, 0),
    (5, 3),
    (4, 3),
    (4, 1),
    (3, 1),
    (3, 3),
    (2, 3),
    (2, 1),
    (1, 1),
    (1, 3),
    (0, 3),
    (0, 2),
]


@pytest.mark.parametrize("form", ["obj", "off", "ply"])
@pytest.mark.parametrize(("start", "step"), [(0, 1), (4, -1), (7, 1)])
def test_concave_and_mixed_faces_are_sampled_evenly(tmp_path, form, start, step):
    """A comb of area 11, beside a triangle of area 1 and a dart of area 2."""
    corners = [*COMB, (6, 0), (8, 0), (6, 1), (9, 0), (11, 1), (13, 0), (11, 2)]
    faces = [np.roll(np.arange(13), start)[::step].tolist(), [13, 14, 15], [16, 17, 18, 19]]
    vertices, listed = [(x, 7, z) for x, z in corners], lines([len(face), *face] for face in faces)
    ply = "ply\nformat ascii 1.0\nelement vertex 20\n" + "".join(f"property float {axis}\n" for axis in "xyz")
    text = {
        "obj": lines(vertices, "v ") + lines((np.add(face, 1) for face in faces), "f "),
        "off": "OFF\n20 3 0\n" + lines(vertices) + listed,
        "ply": ply
        + "element face 3\nproperty list uchar int vertex_indices\nend_header\n"
        + lines(vertices)
        + listed,
    }[form]
    x, _, z = load(write(tmp_path / f"a.{form}", text), points=4000)[0].T
    assert not np.any((x < 5) & (np.floor(x) % 2 == 1) & (z > 1))
    assert np.all(z[x > 9] >= 1 - np.abs(x[x > 9] - 11) / 2 - 1e-9)
    assert np.mean(x < 5) == pytest.approx(11 / 14, abs=0.03)


def test_lists_and_descriptions_in_a_folder_are_skipped(tmp_path):
    write(tmp_path / "sets/a.json", json.dumps(EXPECTED[0:1]))
    write(tmp_path / "sets/names.json", json.dumps([f"cup/cup_{k}.ply" for k in range(3000)]))
    write(tmp_path / "splits/train.txt", "cup_1\ncup_2\n".encode("utf-16"))
    write(tmp_path / "ids.json", '{"cup": 0, "lamp": 1}')
    sets = load(tmp_path)
    assert lists(sets) == EXPECTED[:1]
    assert "ids.json, sets/names.json, splits/train.txt): 3" in notes(sets)


def test_bytes_that_windows_leaves_undefined_keep_names_apart(tmp_path):
    assert len(load(write(tmp_path / "a.csv", b"set_id,x\n\x81a,1\n\x8da,2\n"))) == 2
    assert "cut short" in refusal(write(tmp_path / "a.csv", CSV.encode("utf-16")[:-1]))


def test_a_structured_array_with_a_set_field_is_a_long_table(tmp_path):
    owners = np.repeat([0, 1, 2], [4, 7, 5])
    table = np.rec.fromarrays([owners, *FLAT.T, owners % 2], names="set_id,x,y,z,label")
    np.save(tmp_path / "a.npy", table)
    sets = load(tmp_path / "a.npy")
    assert (lists(sets), sets.labels.tolist()) == (EXPECTED, [0, 1, 0])


def test_a_field_of_flags_masks_padded_records(h5):
    valid = np.arange(8) < np.array([[8], [2], [8], [5], [1]])
    h5["tracks"] = np.rec.fromarrays([*np.moveaxis(PADDED, 2, 0), valid], names="a,b,c,valid")
    sets = load(closed(h5))
    assert lists(sets) == [one[real].tolist() for one, real in zip(PADDED, valid, strict=True)]


def test_hdf5_attributes_give_labels_or_a_note(h5):
    for index, one in enumerate(SETS):
        h5[f"slide{index}/points"] = one
        h5[f"slide{index}"].attrs["label"] = index % 2
    h5["slide0/points"].attrs["scale_factor"] = 0.01
    sets = load(closed(h5))
    assert (lists(sets), sets.labels.tolist()) == (EXPECTED, [0, 1, 0])
    assert "scale_factor" in notes(sets)


def test_flattened_sets_take_the_width_of_the_model(h5):
    import h5py

    stored = h5.create_dataset("points", (3,), h5py.vlen_dtype(float))
    for index, one in enumerate(SETS):
        stored[index] = one.ravel()
    assert lists(load(closed(h5), DataHint(3, (NamedInput("points", "set", 3),)))) == EXPECTED


def test_a_leading_id_is_not_taken_for_x(tmp_path):
    rows = [f"{index + 1} " + " ".join(f"{value:.3f}" for value in row) for index, row in enumerate(SETS[0])]
    scan = write(tmp_path / "scan.xyz", "\n".join(rows))
    molecule = write(tmp_path / "molecule.xyz", "4\n\n" + "\n".join(f"C {row}" for row in rows))
    for path in (scan, molecule):
        assert load(path)[0][:, :3].tolist() == EXPECTED[0] and notes(load(path))


def test_doubles_read_as_single_precision_are_refused(tmp_path):
    scan = write(tmp_path / "scan.bin", np.random.default_rng(1).normal(size=(400, 4)).tobytes())
    assert "--bin-fields" in refusal(scan)


def test_a_column_that_could_group_the_rows_is_named(tmp_path):
    rows = [f"{owner},{x},{y},{z}" for owner, (x, y, z) in zip(np.repeat([7, 9], 8), FLAT, strict=True)]
    path = write(tmp_path / "a.csv", "\n".join(["shot,x,y,z", *rows]))
    assert "shot" in notes(load(path)) and len(load(path, set_column="shot")) == 2


def test_records_under_a_key_are_sets(tmp_path):
    document = {"version": 2, "samples": [{"points": one, "label": 1} for one in EXPECTED]}
    assert lists(load(write(tmp_path / "a.json", json.dumps(document)))) == EXPECTED
