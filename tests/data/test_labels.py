"""Labels reach the right sets and elements, or the reading says that they may not have."""

import json

import numpy as np
import pytest

import setaudit
from setaudit.data.hint import DataHint
from setaudit.data.save import save_sets
from setaudit.errors import InputError
from setaudit.files import will_write
from tests.support.data import CSV, load, notes, refusal, write

CLASSES = np.array([2, 0, 1, 1, 0, 2, 2, 1, 0, 0, 1, 2])


@pytest.fixture
def bags(tmp_path):
    """Files whose sorted order is not that of their numbers. Each holds its own class."""
    for number, label in enumerate(CLASSES):
        write(tmp_path / "bags" / f"s.{number}.txt", f"{label} {number}\n" * 2)
    return tmp_path / "bags"


def table(folder, header, row, count=None):
    rows = [row.format(n=n, c=CLASSES[n % 12], half=n // 2) for n in range(count or 12)]
    return write(folder.parent / "labels.csv", "\n".join([header, *rows]))


def is_right(sets):
    return sets.labels.tolist() == [one[0, 0] for one in sets]


@pytest.mark.parametrize("count", [12, 20])
@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("patient,slide,label", "p{half},s.{n},{c}"),
        (",id,label,scan", "{n},{half},{c},s.{n}.svs"),
        ("label;where", "{c};C:\\data\\bags\\s.{n}.txt"),
        ("slide,diagnosis", "s.{n},{c}"),
        ("", "s.{n}.txt {c}"),
    ],
)
def test_any_column_that_names_the_files_joins_the_labels(bags, header, row, count):
    sets = load(bags, labels=table(bags, header, row, count))
    assert is_right(sets)
    assert sets.origin.doubts == ()


def test_files_of_one_name_are_told_apart_by_their_folders(tmp_path):
    for label, folder in enumerate("ab"):
        write(tmp_path / "sets" / folder / "1.txt", f"{label} 0\n")
    labels = write(tmp_path / "labels.csv", "scan,label\nraw/b/1.ply,1\nraw/a/1.ply,0\nraw/c/1.ply,5\n")
    assert is_right(load(tmp_path / "sets", labels=labels))


def test_arrays_join_by_name_too(tmp_path):
    data = {"points": np.arange(3.0)[:, None, None] * np.ones((3, 2, 2)), "gene": ["a", "b", "c"]}
    np.savez(tmp_path / "labels.npz", gene=["c", "d", "a", "b"], label=[2, 9, 0, 1])
    assert is_right(load(data, labels=tmp_path / "labels.npz"))


def test_position_among_files_is_a_doubt_until_it_is_stated(bags):
    labels = table(bags, "age,label", "{half}0,{c}")
    (doubt,) = load(bags, labels=labels).origin.doubts
    assert doubt.subject == "labels"
    assert "--labels-by position" in doubt.remedy
    assert load(bags, labels=labels, labels_by="position").origin.doubts == ()


def test_position_in_one_ordered_file_is_no_doubt(tmp_path):
    labels = write(tmp_path / "labels.txt", "1\n0\n1\n")
    assert load(write(tmp_path / "a.csv", CSV), labels=labels).origin.doubts == ()
    assert load(write(tmp_path / "a.csv", CSV.replace("\n0,", "\n7,")), labels=labels).origin.doubts


def test_rival_or_incomplete_columns_are_not_guessed_at(bags):
    rows = [f"s.{n},s.{11 - n},{CLASSES[n]}" for n in range(12)]
    labels = write(bags.parent / "labels.csv", "\n".join(["twin,own,label", *rows]))
    assert "--labels-by" in load(bags, labels=labels).origin.doubts[0].remedy
    assert is_right(load(bags, labels=labels, labels_by="twin"))
    assert "has no column 'nope'" in refusal(bags, labels=labels, labels_by="nope")
    labels = write(labels, "\n".join(["slide,label", *(f"s.{n + 1},0" for n in range(12))]))
    assert "no label for set 0" in refusal(bags, labels=labels)
    labels = table(bags, "slide,grade,fold", "s.{n},{c},{half}")
    assert "--label-column" in load(bags, labels=labels).origin.doubts[0].remedy
    assert is_right(load(bags, labels=labels, label_column="grade"))


def test_sorted_names_are_doubted_when_the_model_has_other_classes():
    data = {"points": np.zeros((2, 4, 3)), "labels": ["sofa", "chair"]}
    assert load(data).numbering_doubts(2) == ()
    assert "--class-names" in load(data).numbering_doubts(3)[0].remedy
    assert load(data, class_names="bed,chair,sofa").numbering_doubts(3) == ()


def test_the_digest_follows_the_labels_and_the_hash_does_not(tmp_path):
    data = write(tmp_path / "a.csv", CSV)
    texts = ("1\n0\n1\n", "label\r\n1\r\n0\r\n1", "0\n1\n1\n")
    first, same, other = (load(data, labels=write(tmp_path / "labels.txt", text)) for text in texts)
    assert first.labels_sha256 == same.labels_sha256 != other.labels_sha256
    assert first.origin.sha256 == other.origin.sha256
    assert load(np.ones((2, 3))).labels_sha256 is None


@pytest.mark.parametrize("name", ["labels.npy", "names.txt", "bags/s.3.txt"])
def test_no_file_that_is_read_can_be_an_output(bags, name):
    np.save(labels := bags.parent / "labels.npy", CLASSES)
    names = write(bags.parent / "names.txt", "a\nb\nc\n")
    with pytest.raises(InputError, match="overwrite"), will_write({"json": bags.parent / name}):
        load(bags, labels=labels, class_names=str(names), first=1)
    with pytest.raises(InputError, match="overwrite"):
        setaudit.distance(bags, labels=labels, class_names=str(names), save=bags.parent / name)


# The second feature of every element is its label, so any selection can be checked.
RNG = np.random.default_rng(0)
LENGTHS = np.array([5, 3, 6, 4])
PARTS = RNG.integers(-1, 3, (4, 6))
POINTS = np.stack([RNG.normal(size=(4, 6)), PARTS], axis=-1)
REAL = np.arange(6) < LENGTHS[:, None]
OWNERS, SHUFFLE = np.nonzero(REAL)[0], RNG.permutation(18)
FORMS = {
    "padded": {"points": POINTS, "lengths": LENGTHS, "labels": PARTS},
    "beside set labels": {"points": POINTS, "mask": REAL, "label": [0, 1, 0, 1], "seg": PARTS[..., None]},
    "flat": {"values": POINTS[REAL], "offsets": np.cumsum([0, *LENGTHS]), "labels": PARTS[REAL]},
    "batch": {"pos": POINTS[REAL][SHUFFLE], "batch": OWNERS[SHUFFLE], "y": PARTS[REAL][SHUFFLE]},
    "lists": {
        name: [one[:n] for one, n in zip(all, LENGTHS, strict=True)]
        for name, all in (("points", POINTS), ("labels", PARTS))
    },
    "a.csv": "set_id,x,y,label\n"
    + "".join(f"{OWNERS[k]},{POINTS[REAL][k, 0]},{PARTS[REAL][k]},{PARTS[REAL][k]}\n" for k in SHUFFLE),
    "a.jsonl": "".join(
        json.dumps({"points": POINTS[k, :n].tolist(), "labels": PARTS[k, :n].tolist()}) + "\n"
        for k, n in enumerate(LENGTHS)
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_element_labels_follow_their_elements(tmp_path, form):
    data = write(tmp_path / form, FORMS[form]) if "." in form else FORMS[form]
    assert load(data).sizes.tolist() == LENGTHS.tolist()
    for options in ({}, {"sample": 2, "points": 4}, {"points": 3}):
        sets = load(data, **options)
        save_sets(tmp_path / "saved.npz", sets)
        for one in (sets, sets.take([1, 0, 1]), load(tmp_path / "saved.npz"), load(sets, first=1)):
            np.testing.assert_array_equal(one.element_labels, one.rows[:, 1])
        np.testing.assert_array_equal(sets.labels_of(1), sets[1][:, 1])
        assert (sets.labels is not None) == (form == "beside set labels")
    assert sets.with_sets(sets).element_labels is None


def test_element_labels_from_a_file_a_scan_and_by_name(tmp_path):
    np.save(tmp_path / "parts.npy", PARTS)
    sets = load({"points": POINTS, "mask": REAL}, labels=tmp_path / "parts.npy", points=2)
    np.testing.assert_array_equal(sets.element_labels, sets.rows[:, 1])
    scan = "FIELDS x y z label\nPOINTS 3\nDATA ascii\n0 0 0 2\n1 1 1 0\n2 2 2 2\n"
    assert load(write(tmp_path / "a.pcd", scan)).element_labels.tolist() == [2, 0, 2]
    text = write(tmp_path / "a.csv", "x,y,label\n0,0,wing\n1,1,\n2,2,body\n")
    assert "element_label" in refusal(text)
    assert load(text, DataHint(per_element=True)).origin.sorted_classes
    assert load(text, DataHint(per_element=True), class_names="wing,tail,body").element_labels.tolist() == [
        0,
        -1,
        2,
    ]


def test_one_hot_rows_as_long_as_the_sets_stay_labels_of_sets():
    sets = load({"points": np.ones((3, 3, 2)), "labels": np.eye(3)[[2, 0, 1]]})
    assert (sets.labels.tolist(), sets.element_labels) == ([2, 0, 1], None)


def test_a_folder_with_unlabelled_elements_is_doubted(tmp_path):
    write(tmp_path / "a.csv", "x,y,element_label\n0,0,1\n1,1,0\n")
    write(tmp_path / "b.csv", "x,y\n0,0\n")
    sets = load(tmp_path)
    assert sets.element_labels.tolist() == [1, 0, -1]
    assert sets.origin.doubts
    assert "not scored: 1" in notes(sets)


@pytest.mark.parametrize("above", ["sep=,", "```", "Slides of 2024,,"])
def test_lines_above_a_label_table_are_skipped(bags, above):
    sets = load(bags, labels=table(bags, f"{above}\nslide,label,fold", "s.{n},{c},{half}"))
    assert is_right(sets)
    assert sets.origin.doubts == ()


@pytest.mark.parametrize("other", ["Bed", "bed.", "\uff42ed"])
def test_one_class_typed_in_two_ways_is_doubted(other):
    assert load({"points": np.zeros((2, 4, 3)), "labels": ["bed", other]}).origin.doubts


def test_a_separate_label_for_each_interleaved_row_is_refused(tmp_path):
    np.save(tmp_path / "parts.npy", PARTS[REAL][SHUFFLE])
    data = {"pos": POINTS[REAL][SHUFFLE], "batch": OWNERS[SHUFFLE]}
    assert "interleaved" in refusal(data, labels=tmp_path / "parts.npy")


def test_a_coordinate_called_y_is_no_label():
    assert load(dict.fromkeys("xyz", PARTS), columns="x,z").labels_sha256 is None
