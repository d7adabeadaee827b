import json

import numpy as np
import pytest

from setaudit.data.clouds.pcd import lzf_unpack
from setaudit.data.hint import DataHint
from tests.support.data import MESHES, SCANS, VERTICES, lines, lists, load, notes, pcd, refusal, write

FILES = MESHES | SCANS


@pytest.mark.parametrize("name", FILES)
def test_a_file_is_the_set_of_its_points(tmp_path, name):
    (points,) = lists(load(write(tmp_path / name, FILES[name])))
    assert sorted(points) == sorted(VERTICES.tolist())


@pytest.mark.parametrize("name", [name for name, content in FILES.items() if isinstance(content, str)])
def test_windows_text(tmp_path, name):
    content = FILES[name].replace("\n", " \r\n").encode("utf-8-sig")
    assert sorted(load(write(tmp_path / name, content))[0].tolist()) == sorted(VERTICES.tolist())


@pytest.mark.parametrize("name", MESHES)
def test_points_samples_a_mesh_by_area(tmp_path, name):
    path = write(tmp_path / name, MESHES[name])
    points = load(path, points=4000)[0]
    square, triangle = points[points[:, 2] == 0], points[points[:, 2] == 1]
    assert len(square) + len(triangle) == 4000
    assert len(square) / 4000 == pytest.approx(0.8, abs=0.03)
    np.testing.assert_allclose(square.mean(axis=0), [1, 1, 0], atol=0.05)
    assert np.all(triangle[:, 0] / 2 + triangle[:, 1] <= 1 + 1e-12)
    assert np.array_equal(points, load(path, points=4000)[0])
    assert not np.array_equal(points, load(path, points=4000, seed=1)[0])


def test_the_model_chooses_among_a_scans_fields(tmp_path):
    kitti = write(tmp_path / "a.bin", SCANS["kitti.bin"])
    assert load(kitti, DataHint(4))[0][:, 3].tolist() == [1] * 7
    assert "not intensity" in notes(load(kitti, DataHint(3)))
    mesh = write(tmp_path / "a.ply", MESHES["text.ply"])
    assert lists(load(mesh, columns="red,z")) == [[[7, z] for z in VERTICES[:, 2]]]
    assert load(mesh, DataHint(6), points=3)[0][:, 3:].tolist() == [[0, 0, 1]] * 3


@pytest.mark.parametrize("form", ["ascii", "binary", "binary_compressed"])
def test_only_an_organised_scan_may_have_missing_returns(tmp_path, form):
    rows = VERTICES[:6].copy()
    rows[[1, 4]] = np.nan
    sets = load(write(tmp_path / "a.pcd", pcd(form, rows, height=2)))
    assert lists(sets) == [VERTICES[[0, 2, 3, 5]].tolist()]
    assert "dropped from an organised scan: 2." in notes(sets)
    assert "a.pcd: set 0, row 1, column x is NaN" in refusal(write(tmp_path / "a.pcd", pcd(form, rows)))


def test_packed_colours_and_counts_in_pcd(tmp_path):
    header = "FIELDS x y rgb h\nSIZE 4 4 4 4\nTYPE F F F F\nCOUNT 1 1 1 2\nPOINTS 1\nDATA ascii\n"
    for colour in (0x102030, f"{np.uint32(0x102030).view(np.float32):.9e}"):
        path = write(tmp_path / "a.pcd", f"{header}1 2 {colour} 8 9\n")
        assert lists(load(path, columns="all")) == [[[1, 2, 16, 32, 48, 8, 9]]]


def test_stl_names_and_normals_do_not_matter(tmp_path, caplog):
    content = (
        MESHES["text.stl"].replace("solid a", "solid vertex normal").replace("0 0 1\nouter", "-1.#IND\nouter")
    )
    assert lists(load(write(tmp_path / "a.stl", content))) == [sorted(VERTICES.tolist())]
    assert not caplog.records


def test_lzf_back_references():
    assert lzf_unpack(b"\x01ab\x60\x01", 7) == b"abababa"
    assert lzf_unpack(b"\x00a\xe0\x03\x00", 13) == b"a" * 13
    assert lzf_unpack(b"\x00a\x20\x05", 4) is None
    assert lzf_unpack(b"\x05ab", 2) is None


def test_each_chemistry_frame_is_a_set(tmp_path):
    frames = "2\n1 2 3\nO 0 0 1.5*^-1 -0.4\nH 0 1 0 0.4\n1341.3 1341.3\n1\n\n6 1 1 1\n"
    sets = load(write(tmp_path / "a.xyz", frames), columns="z,atomic_number")
    assert lists(sets) == [[[0.15, 8], [0, 1]], [[1, 6]]]
    assert "beyond its frame's count" in refusal(write(tmp_path / "a.xyz", "1\n\nC 0 0 0\nH 1 1 1\n"))


def test_pts_counts(tmp_path):
    path = tmp_path / "a.pts"
    two_scans = f"3\n{lines(VERTICES[:3])}4\n{lines(VERTICES[3:])}"
    assert (
        lists(load(write(path, two_scans)))
        == lists(load(write(path, lines(VERTICES))))
        == [VERTICES.tolist()]
    )
    sets = load(write(path, "6\n" + lines(VERTICES)))
    assert sets.sizes.tolist() == [6]
    assert "beyond the declared count: 1." in notes(sets)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.ply", MESHES["text.ply"].replace("vertex 7", "vertex 99999999999"), "truncated"),
        ("a.ply", MESHES["big.ply"].replace(b"face 2", b"face 99999999999"), "truncated"),
        ("a.ply", MESHES["text.ply"].replace("4 5 6", "4 5 9"), "not among its 7"),
        ("a.ply", MESHES["text.ply"].replace("2 2 0 7", "2 x 0 7"), "vertex 2 reads '2 x 0 7'"),
        ("a.pcd", pcd("ascii").replace(" 7\n", " 99999999999\n"), "above the limit"),
        ("a.obj", MESHES["materials.obj"].replace("v 2 2 0", "v 2 nan 0"), "vertex 2 is NaN"),
        ("a.obj", "v 0 0 0\nf 1 1 1\n", "no area"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_files_are_named(tmp_path, name, content, message):
    assert message in refusal(write(tmp_path / name, content), points=5)


@pytest.mark.corpus
def test_files_from_real_tools(corpus):
    for name, expected in json.loads((corpus / "formats/expected.json").read_text()).items():
        sets = load(corpus / "formats" / name)
        count = expected.get("unique_count", expected.get("finite_count", expected["count"]))
        centroids = expected.get("centroids") or [expected.get("unique_centroid", expected["centroid"])]
        assert set(sets.sizes) == {count}, name
        np.testing.assert_allclose([one.mean(axis=0) for one in sets], centroids, 1e-6, 1e-6, err_msg=name)
        assert expected.get("labels") == (None if sets.labels is None else sets.labels.tolist())


@pytest.mark.corpus
def test_public_data_sets(corpus):
    paths = sorted((corpus / "data").glob("*/*.npz"))
    assert paths
    for path in paths:
        sets, arrays = load(path), np.load(path)
        assert len(sets) == len(arrays["split"])
        if "points" in arrays:
            last = arrays["points"][-1]
        elif "values" in arrays:
            last = arrays["values"][arrays["offsets"][-2] :]
        else:
            last = arrays["table"][arrays["token_ids"][arrays["offsets"][-2] :]]
        assert np.array_equal(sets[len(sets) - 1], last), path
