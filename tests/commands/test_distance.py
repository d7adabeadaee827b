import json

import numpy as np
import pytest

import setaudit
from setaudit.cli.main import main
from setaudit.options.common import METRICS, SET_METRICS
from tests.support.distances import collection, reference, reference_table


def saved(folder, **arrays):
    for name, array in arrays.items():
        np.save(folder / name, array)
    return [str(folder / f"{name}.npy") for name in arrays]


def test_two_sets_from_the_command_line(tmp_path, capsys):
    x, y = collection("normal", (9, 12))
    assert main(["distance", *saved(tmp_path, x=x, y=y), "--json", "-"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert [one["sets"] for one in report["data"]] == [1, 1]
    for one, metric in zip(report["distances"], SET_METRICS, strict=True):
        assert (one["metric"], one["exact"], one["lower"]) == (metric, True, one["value"])
        assert one["value"] == pytest.approx(reference(x, y, metric), rel=1e-9)


def test_the_reported_motion_aligns_the_sets():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(20, 3))
    y = rng.permutation(x @ np.linalg.qr(rng.normal(size=(3, 3)))[0] + 5 + 1e-3 * rng.normal(size=x.shape))
    (one,) = setaudit.distance(x, y, metric="procrustes").distances
    moved = y[list(one.correspondence)] @ np.transpose(one.rotation) + one.translation
    assert np.linalg.norm(x - moved) == pytest.approx(one.value) and one.value < 0.01


def test_a_heuristic_is_marked():
    result = setaudit.distance(*collection("normal", (14, 14)), metric="procrustes")
    (one,) = result.distances
    assert not one.exact and one.lower < one.value
    assert result.findings[0].evidence == "estimated"


def test_a_file_of_two_sets_is_one_pair():
    x, y = collection("normal", (4, 4))
    result = setaudit.distance([x, y], metric="emd")
    np.testing.assert_allclose(result.matrices["emd"], reference_table([x, y], [x, y], "emd"))
    assert result.distances[0].value == result.matrices["emd"][0, 1]


def test_summary_and_matrix_of_a_sample(tmp_path):
    points = np.array(list(collection("normal", [6] * 20)))
    (path,) = saved(tmp_path, points=points)
    result = setaudit.distance(path, metric="matching", sample=8, save=tmp_path / "matrix.npy")
    chosen = points[list(result.row_ids)]
    expected = reference_table(chosen, chosen, "matching")
    np.testing.assert_allclose(np.load(tmp_path / "matrix.npy"), expected)
    (one,), values = result.summaries, expected[np.triu_indices(8, 1)]
    figures = one.min, one.lower_quartile, one.median, one.upper_quartile, one.max
    np.testing.assert_allclose(figures, np.percentile(values, [0, 25, 50, 75, 100]))
    assert (one.pairs, one.mean) == (28, pytest.approx(values.mean()))
    assert (one.closest[0].value, one.farthest[0].value) == (one.min, one.max)
    for pair in one.closest + one.farthest:
        assert pair.i < pair.j
        assert pair.value == pytest.approx(reference(points[pair.i], points[pair.j], "matching"))


def test_two_collections_stack_their_metrics_and_show_repeats(tmp_path):
    a = list(collection("normal", (3, 4, 6)))
    b = [a[2][::-1], a[0] + 1]
    result = setaudit.distance(a, b, save=tmp_path / "stack.npy")
    np.testing.assert_allclose(
        np.load(tmp_path / "stack.npy"), [reference_table(a, b, m) for m in SET_METRICS]
    )
    assert [one.zero_pairs for one in result.summaries] == [1, 1, 1]
    assert "sets 2 and 0" in result.findings[0].text


def test_unequal_pairs_are_counted():
    result = setaudit.distance(list(collection("normal", (4, 4, 5))), metric="hard-gw")
    assert (result.summaries[0].pairs, result.summaries[0].unequal_pairs) == (1, 2)
    assert "--points" in result.findings[0].advice


@pytest.mark.parametrize("sizes", [(5, 5), (5, 5, 5, 6)])
def test_the_report_names_every_metric(sizes):
    result = setaudit.distance(list(collection("normal", sizes)), metric=METRICS)
    text = setaudit.render(result, "markdown")
    assert all(metric in text for metric in METRICS)


@pytest.mark.parametrize(
    ("shapes", "flags", "message"),
    [
        ([(5, 3)], [], "second DATA"),
        ([(5, 3), (5, 2)], [], "3 and with 2 features"),
        ([(5, 3), (7, 3)], ["--metric", "procrustes"], "5 and 7 points"),
        ([(50_000, 3), (50_000, 3)], ["--metric", "emd"], "--points"),
        ([(15_001, 2, 1)], [], "--sample"),
    ],
)
def test_bad_input_gets_one_message(tmp_path, capsys, shapes, flags, message):
    paths = saved(tmp_path, **{f"set{k}": np.ones(shape) for k, shape in enumerate(shapes)})
    assert main(["distance", *paths, *flags]) == 2
    error = " ".join(capsys.readouterr().err.split())
    assert message in error and "set0.npy" in error


def test_save_does_not_overwrite_the_data(tmp_path):
    (path,) = saved(tmp_path, points=np.ones((3, 4, 2)))
    with pytest.raises(setaudit.InputError, match="overwrite"):
        setaudit.distance(path, save=path)


def test_tables_keep_their_set_names_and_column_order(tmp_path):
    (tmp_path / "a.csv").write_text("set_id,x,y\nleft,0,1\nleft,0,2\nright,9,1\nright,9,2\n")
    (tmp_path / "b.csv").write_text("set_id,y,x\ncopy,1,9\ncopy,2,9\n")
    (closest, _) = setaudit.distance(tmp_path / "a.csv", tmp_path / "b.csv").summaries[0].closest
    assert (closest.label, closest.value) == ("right and copy", 0)
