import numpy as np
import pytest

from tests.support.data import CSV, SETS, label_names, lines, lists, load, notes, pcd, refusal, saved, write

FILES = ("chair/test/c.xyz", "chair/train/a.pcd", "sofa/test/d.npy", "sofa/train/b.txt")


@pytest.fixture
def folder(tmp_path):
    """Set k is the single point (k, 0, 0.5)."""
    root = tmp_path / "shapes [v2]"
    for index, name in enumerate(FILES):
        rows = np.array([[index, 0, 0.5]])
        contents = {"pcd": pcd("binary", rows), "npy": saved(np.save, rows)}
        write(root / name, contents.get(name[-3:], lines(rows)))
    write(root / "README.txt", "4 shapes")
    write(root / "shape_names.txt", "chair\nsofa\n")
    write(root / "chair/.DS_Store", "\0")
    return root


def numbers(sets):
    return sets.rows[:, 0].tolist()


def test_class_folders_and_splits(folder):
    sets = load(folder)
    assert (numbers(sets), label_names(sets)) == ([0, 1, 2, 3], ["chair", "chair", "sofa", "sofa"])
    assert sets.extras["name"].tolist() == list(FILES)
    assert "(README.txt, shape_names.txt): 2." in notes(sets)
    train = load(folder, split="train", class_names="sofa,bed,chair")
    assert (train.ids.tolist(), train.labels.tolist()) == ([1, 3], [2, 0])


def test_globs(folder):
    sets = load(folder / "*/test/*")
    assert (numbers(sets), sets.labels.tolist()) == ([0, 2], [0, 1])
    assert numbers(load(folder / "**/*.pcd")) == [1]
    assert "matches no files" in refusal(folder / "*.ply")


def test_one_class_folder_is_labelled_only_by_class_names(folder):
    assert load(folder / "sofa").labels is None
    assert load(folder / "sofa", class_names=str(folder / "shape_names.txt")).labels.tolist() == [1, 1]


def test_split_folders_above_numbered_classes(tmp_path):
    for name in ("test/10/a.xyz", "test/2/a.xyz", "train/2/a.xyz"):
        write(tmp_path / name, "1 2 3\n")
    assert load(tmp_path, split="test").labels.tolist() == [10, 2]


def test_only_selected_files_are_parsed_and_errors_name_theirs(folder):
    write(folder / FILES[1], pcd("binary")[:-5])
    assert numbers(load(folder, split="test")) == [0, 2]
    assert "a.pcd: is truncated" in refusal(folder)
    write(folder / FILES[0], "1 2 3\n4 nan 6\n")
    assert "set 0 (chair/test/c.xyz), row 1" in refusal(folder, split="test")
    write(folder / FILES[0], "1 2\n")
    assert "set 2 (sofa/test/d.npy) has 3 features" in refusal(folder, split="test")


def test_files_with_several_sets(tmp_path):
    write(tmp_path / "a.csv", CSV)
    write(tmp_path / "b.csv", CSV)
    sets = load(tmp_path, sample=4)
    assert lists(sets) == [(SETS * 2)[index] for index in sets.ids]


def test_the_hash_covers_names_and_contents_but_not_the_place(folder):
    before = load(folder).origin.sha256
    moved = folder.rename(folder.with_name("moved"))
    assert load(moved).origin.sha256 == before
    (moved / "sofa").rename(moved / "table")
    renamed = load(moved).origin.sha256
    write(moved / FILES[0], "9 9 9\n")
    assert len({before, renamed, load(moved).origin.sha256}) == 3


def test_a_link_in_a_circle_is_not_followed(folder):
    (folder / "chair/again").symlink_to(folder)
    assert len(load(folder)) == 4


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("l.txt", "3\n2\n1\n0\n"),
        ("l.csv", "Label\r\n3\r\n2\r\n1\r\n0\r\n"),
        ("l.csv", ",label\n0,3\n1,2\n2,1\n3,0\n"),
        ("l.csv", "label;file\n0;b.txt\n1;sofa\\test\\d.npy\n2;a\n3;c.xyz\n"),
        ("l.txt", "b.txt 0\nd.npy 1\na.pcd 2\nc.xyz 3\n"),
        ("l.npy", saved(np.save, [3, 2, 1, 0])),
        ("l.npz", saved(np.savez, other=[0], labels=[3, 2, 1, 0])),
    ],
    ids=range(7),
)
def test_labels_from_a_file(folder, name, content):
    assert load(folder, labels=write(folder.parent / name, content)).labels.tolist() == [3, 2, 1, 0]


def test_a_label_file_must_cover_every_set(folder):
    path = folder.parent / "l.csv"
    assert "l.csv: has 2 labels for 4 sets" in refusal(folder, labels=write(path, "0\n1\n"))
    assert "no label for set 1 (chair/train/a.pcd)" in refusal(folder, labels=write(path, "c,0\nd,1\nb,1\n"))
