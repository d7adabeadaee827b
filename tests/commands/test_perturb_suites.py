"""The corruption suites in `perturb`: their figures, gates and report."""

import copy
import itertools
import tracemalloc

import numpy as np
import pytest
from sklearn import metrics

import setaudit
from setaudit import progress
from setaudit.commands.perturb import setting
from setaudit.commands.perturb.gates import tracked
from setaudit.commands.perturb.options import PerturbOptions
from setaudit.commands.perturb.run import setting_for, suites_for
from setaudit.commands.perturb.section import section
from setaudit.commands.session import Session
from setaudit.errors import InputError
from setaudit.report.document import Curves, HeatMap, PointSets
from setaudit.report.plain import plain
from tests.support import onnx_text
from tests.support.perturb import faults, read_sets
from tests.support.probe import clouds, identity, saved, tiny

SETS = clouds(24, (8, 10))
SUITE = {"suite": "pointcloud-c"}


def statuses(result):
    return {gate.name: gate.status for gate in result.gates}


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    folder = tmp_path_factory.mktemp("suites")
    model = identity(folder, "max", dim=3)
    labels = [model(one).argmax() for one in SETS]
    data = saved(folder / "data.npz", SETS, labels=labels)
    return model, data, labels, setaudit.perturb(model.path, data, save=folder / "worst.npz", **SUITE)


def test_only_the_suite_runs_and_the_saved_sets_give_its_worst_figure(case):
    model, data, labels, result = case
    (suite,), after = result.suites, read_sets(result.saved.path)
    table = np.array([row.accuracies for row in suite.rows])
    assert result.attacks == () and table.shape == (7, 5) and suite.mce is None and not suite.published
    assert (
        suite.mean_error
        == pytest.approx(1 - table.mean())
        == pytest.approx(np.mean(suite.set_errors), abs=1e-4)
    )
    assert table.min() == metrics.accuracy_score(labels, [model(one).argmax() for one in after]) < 1
    assert "not the published benchmark: counts are scaled" in suite.notes[0]
    both = setaudit.perturb(model.path, data, attack="drop", suite=["modelnet-c", "pointcloud-c"])
    assert both.suites[1] == suite and len(both.suites[0].rows) == 13 and len(both.attacks) == 1


def test_limits_on_a_suite_a_corruption_and_a_severity(case):
    model, data, _, result = case
    error, rotate = result.suites[0].mean_error, result.suites[0].rows[2]
    limits = [error + 1e-9, f"rotate={rotate.mean_error - 1e-3}", "pointcloud-c:rotate:1=1", "shear=1"]
    assert statuses(
        setaudit.perturb(model.path, data, max_corruption_error=limits, max_flip_rate=1, **SUITE)
    ) == {
        "max-flip-rate": "unknown",
        "max-corruption-error": "pass",
        "max-corruption-error:rotate": "fail",
        "max-corruption-error:rotate:1": "pass",
        "max-corruption-error:shear": "unknown",
    }
    assert (
        setaudit.perturb(model.path, data, max_corruption_error=[1, "pointcloud-c=0"], **SUITE).exit_code == 1
    )
    figures = {one.name: one.figure.value for one in tracked(result)}
    assert figures["pointcloud-c rotate error"] == pytest.approx(rotate.mean_error)


@pytest.mark.parametrize(
    "limit", ["jiter=0.1", "jitter", "jitter=", "jitter=2", "jitter:6=0.1", "jitter=x", 5]
)
def test_a_bad_limit_is_refused(case, limit):
    with pytest.raises(InputError, match="--max-corruption-error"):
        setaudit.perturb(case[0].path, case[1], max_corruption_error=limit, **SUITE)


def test_what_was_not_measured_never_passes(case):
    model, data, _, _ = case
    assert setaudit.perturb(model.path, data, attack="drop", max_corruption_error=1).exit_code == 3
    assert setaudit.perturb(model.path, data, require_safe=True, **SUITE).exit_code == 3
    on_a_line = setaudit.perturb(model.path, data, coordinates="0", max_corruption_error=1, **SUITE)
    assert on_a_line.exit_code == 3 and "--coordinates" in on_a_line.gates[0].detail
    unlabelled = setaudit.perturb(model.path, SETS, max_corruption_error=1, **SUITE)
    flips = [row.flip_rates for row in unlabelled.suites[0].rows]
    assert unlabelled.exit_code == 3 and np.allclose(
        flips, [1 - np.array(one.accuracies) for one in case[3].suites[0].rows]
    )


def test_a_model_of_fixed_size_gets_what_it_can_take(tmp_path):
    text = "m (float[b, 8, 3] x) => (float[b, 3] y) { flat = Flatten(x) y = MatMul(flat, w) }"
    model = onnx_text.saved(onnx_text.parsed(text, w=np.concatenate(clouds(1, (24, 24)))), tmp_path)
    sets = clouds(8, (8, 8))
    data = saved(tmp_path / "data.npz", sets, labels=[one.sum(axis=0).argmax() for one in sets])
    result = setaudit.perturb(
        model, data, set_axis=1, allow="order", max_corruption_error=[1, "jitter=1", "add_local=1"], **SUITE
    )
    assert [row.name for row in result.suites[0].rows] == ["scale", "jitter", "rotate"]
    assert len(result.suites[0].skipped) == 4 and "leaves out dropout_global" in setaudit.render(
        result, "markdown"
    ).replace("\\", "")
    assert list(statuses(result).values()) == ["unknown", "pass", "unknown"]


def test_the_error_of_a_regression_model(tmp_path):
    model = tiny(tmp_path, outputs=2)
    targets = np.array([model(one) for one in SETS])
    data = saved(tmp_path / "data.npz", SETS, targets=targets)
    result = setaudit.perturb(model.path, data, save=tmp_path / "out.npz", **SUITE)
    name, severity = result.saved.attack.split(":")
    (row,) = (one for one in result.suites[0].rows if one.name == name)
    gaps = np.linalg.norm([model(one) for one in read_sets(tmp_path / "out.npz")] - targets, axis=1)
    assert row.errors[int(severity) - 1] == pytest.approx(np.sqrt(np.mean(gaps**2)), rel=1e-4)
    assert "RMS error at each severity" in setaudit.render(result, "markdown")


def test_a_segmenter_is_scored_on_the_original_points(tmp_path):
    model = onnx_text.saved(
        onnx_text.parsed("m (float[b, n, 3] x) => (float[b, n, 3] y) { y = Tanh(x) }"), tmp_path
    )
    labels = np.concatenate(SETS).argmax(axis=1)
    labels[::5] = -1
    data = saved(tmp_path / "data.npz", SETS, labels=labels)
    result = setaudit.perturb(model, data, save=tmp_path / "out.npz", **SUITE)
    rows = {row.name: row for row in result.suites[0].rows}
    assert all(rows[name].accuracies == rows[name].mious == (1,) * 5 for name in rows if "_" in name)
    with np.load(tmp_path / "out.npz") as file:
        truth, predicted = file["element_labels"], file["values"].argmax(axis=1)
    name, severity = result.saved.attack.split(":")
    expected = metrics.jaccard_score(truth[truth >= 0], predicted[truth >= 0], average="macro")
    assert (
        rows[name].mious[int(severity) - 1] == pytest.approx(expected) and faults(result, plain(result)) == []
    )


def test_mce_needs_the_marks_of_modelnet40(tmp_path):
    model, sets = tiny(tmp_path, "max", outputs=40), clouds(3, (1024, 1024))
    sets = [one / np.linalg.norm(one, axis=1).max() for one in sets]
    data = saved(tmp_path / "data.npz", sets, labels=[model(sets[0]).argmax(), 0, 39])
    (suite,) = setaudit.perturb(model.path, data, task="classification", **SUITE).suites
    dgcnn = np.array([0.906, 0.684, 0.785, 0.752, 0.793, 0.705, 0.725])
    means = np.array([np.mean(row.accuracies) for row in suite.rows])
    assert suite.mce == pytest.approx(np.mean((1 - means) / (1 - dgcnn))) and not suite.published
    assert suite.relative_mce == pytest.approx(np.mean((1 / 3 - means) / (0.926 - dgcnn)))
    named = saved(
        tmp_path / "named.npz", sets, labels=[0, 1, 39], class_names=[f"c{one}" for one in range(40)]
    )
    assert setaudit.perturb(model.path, named, task="classification", **SUITE).suites[0].mce is None


@pytest.mark.parametrize(
    "work", [SUITE | {"max_corruption_error": 1}, {"attack": "jitter", "max_flip_rate": 1}]
)
def test_unfinished_work_is_a_random_sample_that_passes_nothing_and_verifies(case, monkeypatch, work):
    """The clock runs out as the third chunk is taken."""
    chunk, count = setting.Setting.chunk, itertools.count()

    def counted(self, positions):
        if next(count) == 2:
            patch.setattr(progress, "time_left", lambda: 0.0)
        return chunk(self, positions)

    with monkeypatch.context() as patch:
        patch.setattr(setting.Setting, "chunk", counted)
        patch.setattr(setting.Setting, "seconds", 50.0)
        patch.setattr("setaudit.commands.perturb.run._within_reach", lambda one: one)
        result = setaudit.perturb(case[0].path, case[1], time_limit=100, **work)
    (row,) = result.suites or result.attacks
    assert row.status == "partial" and row.shuffled and 4 <= len(row.finished_sets) < max(row.finished_sets)
    assert result.exit_code == 3 and faults(result, plain(result)) == []


EDITS = {
    "accuracy": lambda suite: suite["rows"][0]["accuracies"].__setitem__(0, 0.123),
    "mean error": lambda suite: suite.update(mean_error=0.0),
    "a row's error": lambda suite: suite["rows"][2].update(mean_error=0.0),
    "a row left out": lambda suite: suite["rows"].pop(),
    "published": lambda suite: suite.update(published=True),
    "mCE": lambda suite: suite.update(mce=0.5),
    "skipped": lambda suite: suite.update(status="skipped"),
    "name": lambda suite: suite.update(suite="modelnet-c"),
}


@pytest.mark.parametrize("edit", [None, *EDITS])
def test_only_an_honest_report_verifies(case, edit):
    report = copy.deepcopy(plain(case[3]))
    EDITS.get(edit, len)(report["suites"][0])
    assert bool(faults(case[3], report)) == bool(edit)


def test_memory_does_not_grow_with_the_sets(case, monkeypatch):
    monkeypatch.setattr(setting, "_CHUNK_VALUES", 10_000)
    options, peaks = PerturbOptions(suite=("pointcloud-c",)), []
    for count in (16, 64):
        session = Session(case[0].path, options)
        (suite,) = suites_for(
            own := setting_for(session, session.sets(clouds(count, (400, 400)), options), options)
        )
        assert own.reading
        tracemalloc.start()
        suite.carry_out()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


def test_the_page_draws_a_heat_map_a_roc_curve_and_a_segmented_cloud(case, samples):
    fields, options = (
        samples / "fields",
        {"attack": "jitter", "eps": 0.3, "repeats": 1, "first": 20, "certify": "none"},
    )
    bags, lamps = (
        setaudit.perturb(fields / f"{one}.onnx", fields / f"{one}.npz", **options)
        for one in ("bags", "lamps")
    )
    (heat,) = (one for one in section(case[3]) if isinstance(one, HeatMap))
    assert heat.rows[0] == max(case[3].suites[0].rows, key=lambda row: row.mean_error).name
    (roc,) = (one for one in section(bags) if isinstance(one, Curves))
    areas = [metrics.auc(one.x, one.y) for one in roc.series]
    assert areas == pytest.approx([bags.attacks[0].clean_auc, bags.attacks[0].auc])
    (cloud,) = (one for one in section(lamps) if isinstance(one, PointSets))
    assert sum(cloud.changes[0].segments.flipped) == lamps.attacks[0].fragile[0].flipped_elements
    for result, words in ((case[3], ">severity<"), (bags, ">jitter eps 0.3<"), (lamps, ">class changed<")):
        assert words in setaudit.render(result, "html").partition("<svg")[2]
