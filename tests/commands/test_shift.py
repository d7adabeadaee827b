import numpy as np
import pytest
from scipy.stats import pearsonr

import setaudit
from setaudit.cli.main import main
from setaudit.errors import InputError
from tests.support.probe import clouds, identity, reference_wasserstein, saved, tiny

METRICS = ["emd", "hausdorff", "matching"]


def numbers(*values):
    """Sets of one number each."""
    return [np.array([[float(value)]]) for value in values]


def test_distances_match_nested_pot(tmp_path):
    source = clouds(9, sizes=(2, 6))
    targets = [clouds(count, (1, 7), seed=count, offset=count / 9) for count in (9, 14, 1)]
    result = setaudit.shift(tiny(tmp_path).path, source, *targets, metric=METRICS)
    expected = [reference_wasserstein(source, target, metric) for metric in METRICS for target in targets]
    assert [one.wasserstein for one in result.shifts] == pytest.approx(expected, rel=1e-9)
    assert [one.target for one in result.shifts[:3]] == ["target 1", "target 2", "target 3"]
    assert all(one.exact and one.accuracy_drop is None for one in result.shifts)


def test_a_translation_moves_the_collection_by_its_length(tmp_path):
    source = clouds(8, sizes=(2, 5))
    result = setaudit.shift(
        tiny(tmp_path).path, source, [one + np.array([3, 0, 4]) for one in source], source[::-1]
    )
    assert [one.wasserstein for one in result.shifts] == pytest.approx([5, 0])
    assert "target 1 lies 5 from" in result.findings[0].text


@pytest.mark.parametrize(
    ("pool", "sizes", "metric", "bounded"),
    [
        ("mean", (2, 5), "emd", True),
        ("max", (2, 5), "hausdorff", True),
        ("sum", (4, 4), "matching", True),
        ("sum", (2, 5), "matching", False),
    ],
)
def test_the_default_metric_is_the_model_s_own(tmp_path, pool, sizes, metric, bounded):
    (ground,) = setaudit.shift(tiny(tmp_path, pool).path, clouds(6, sizes), clouds(6, sizes, seed=1)).metrics
    assert (ground.metric, ground.upper is not None, ground.reason is None) == (metric, bounded, bounded)


def test_the_noise_floor_is_the_distance_between_two_halves(tmp_path):
    """However the four sets are halved, the halves are 6.5 or 9.5 apart."""
    model, source = identity(tmp_path), numbers(0, 1, 4, 16)
    floors = {
        setaudit.shift(model.path, source, source, seed=seed).metrics[0].noise_floor for seed in range(8)
    }
    assert floors == {6.5, 9.5}
    assert setaudit.shift(model.path, source[:1], source).metrics[0].noise_floor is None


def test_bins_by_size_with_accuracy_and_correlation(tmp_path):
    model, sets = tiny(tmp_path, "max"), clouds(42, sizes=(1, 12))
    labels = np.array([model(one[:2]).argmax() for one in sets])
    data = saved(tmp_path / "s.npz", sets, labels=labels)
    bins = np.array_split(np.argsort([len(one) for one in sets], kind="stable"), 4)
    accuracy = [np.mean([model(sets[k]).argmax() == labels[k] for k in one]) for one in bins]
    members = [[sets[k] for k in one] for one in bins]
    distances = [reference_wasserstein(members[0], one, "hausdorff") for one in members[1:]]
    drops = accuracy[0] - np.array(accuracy[1:])

    result = setaudit.shift(model.path, data, by_size=4)
    assert [one.wasserstein for one in result.shifts] == pytest.approx(distances, rel=1e-9)
    assert [one.accuracy_drop for one in result.shifts] == pytest.approx(drops)
    assert result.metrics[0].pearson == pytest.approx(pearsonr(distances, drops)[0])
    last = setaudit.shift(model.path, data, by_size=4, reference=4)
    assert (last.source.name, last.shifts[0].target) == ("bin 4", "bin 1")
    assert last.shifts[0].wasserstein == pytest.approx(distances[-1])


def test_groups_of_a_column(tmp_path):
    columns = {"domain": [2, 0, 1, 0, 1, 2], "domain_names": ["books", "dvd", "toys"]}
    model, data = identity(tmp_path), saved(tmp_path / "s.npz", numbers(7, 0, 2, 1, 3, 8), **columns)
    result = setaudit.shift(model.path, data, by="domain", max_shift=3)
    assert {one.target: one.wasserstein for one in result.shifts} == {"dvd": 2, "toys": 7}
    assert {gate.name: gate.status for gate in result.gates} == {
        "max-shift:dvd": "pass",
        "max-shift:toys": "fail",
    }
    result = setaudit.shift(model.path, data, by="domain", reference="toys")
    assert {one.target: one.wasserstein for one in result.shifts} == {"books": 7, "dvd": 5}


@pytest.mark.parametrize(
    ("head", "last"),
    [([[2]], None), ([[2]], "Sigmoid"), ([[-1, 1]], None), ([[-1, 1]], "Softmax"), ([[-1, 1]], "LogSoftmax")],
)
def test_the_theorem_s_terms_for_every_kind_of_binary_output(tmp_path, head, last):
    """Each model's probability is sigmoid(2 x), whose constant is 1/2."""
    model = identity(tmp_path, head=head, last=last)
    source = saved(tmp_path / "s.npz", numbers(-1, 1), labels=[0, 1])
    near = saved(tmp_path / "near.npz", numbers(-0.75, 1.25), labels=[1, 1])
    result = setaudit.shift(model.path, source, near, numbers(4, 6))
    first, second = (one.error_bound for one in result.shifts)
    wrong = 1 / (1 + np.exp([2, -1.5, 2.5]))
    assert first.lipschitz >= 0.5
    assert first.lipschitz == pytest.approx(0.5, rel=1e-5) or last == "LogSoftmax"
    assert (first.source_error, first.target_error) == pytest.approx((wrong[0], wrong[1:].mean()), rel=1e-5)
    assert first.known_terms == pytest.approx(wrong[0] + 2 * first.lipschitz * 0.25, rel=1e-5)
    assert (first.vacuous, second.vacuous, second.target_error) == (False, True, None)
    assert [one.accuracy_drop for one in result.shifts] == [0.5, None]
    shown = " ".join(setaudit.render(result, "markdown").split())
    assert "is unknown" in shown
    assert "For target 2 the bound exceeds 1" in shown


def test_no_theorem_for_many_classes_or_varying_context(tmp_path):
    data = saved(tmp_path / "s.npz", clouds(4), labels=[0, 1, 0, 1], context=np.arange(24.0).reshape(4, 6))
    assert setaudit.shift(tiny(tmp_path).path, data, data).shifts[0].error_bound is None
    assert setaudit.shift(tiny(tmp_path, outputs=2).path, data, data).shifts[0].error_bound is not None
    result = setaudit.shift(tiny(tmp_path, outputs=2, context=True).path, data, data)
    assert result.shifts[0].error_bound is None
    assert "context" in result.metrics[0].reason


def test_the_box_of_the_data_holds_the_targets_too(tmp_path):
    model = identity(tmp_path, inner="Sigmoid")
    result = setaudit.shift(model.path, numbers(4, 5), numbers(-1, 1), box="data")
    assert result.metrics[0].upper >= 0.25
    assert not any("--box" in finding.text for finding in result.findings)


def test_a_target_that_lacks_a_class_keeps_the_source_s_numbers(tmp_path):
    source = saved(tmp_path / "s.npz", numbers(-1, 1), labels=["cat", "dog"])
    target = saved(tmp_path / "t.npz", numbers(1, 2), labels=["dog", "dog"])
    assert setaudit.shift(identity(tmp_path).path, source, target).shifts[0].accuracy == 1


def test_non_finite_outputs_count_as_wrong(tmp_path):
    source = saved(tmp_path / "s.npz", numbers(1, 2), labels=[1, 1])
    target = saved(tmp_path / "t.npz", numbers(1, -1), labels=[1, 0])
    result = setaudit.shift(identity(tmp_path, inner="Sqrt").path, source, target, max_accuracy_drop=0.4)
    assert (result.targets[0].non_finite, result.shifts[0].accuracy_drop, result.exit_code) == ((1,), 0.5, 1)
    assert result.findings[0].severity == "problem"


def test_labels_that_do_not_fit_leave_the_accuracy_gate_undecided(tmp_path):
    data = saved(tmp_path / "s.npz", clouds(3), labels=[0, 1, 9])
    result = setaudit.shift(tiny(tmp_path).path, data, data, max_accuracy_drop=1)
    assert (result.source.accuracy, result.exit_code) == (None, 3)
    assert "0 to 9" in result.notes[0]


@pytest.mark.parametrize("metric", ["procrustes", "hard-gw"])
def test_rigid_metrics_match_brute_force(tmp_path, metric):
    source, target = clouds(4, (4, 4)), clouds(3, (4, 4), seed=1)
    (shift,) = setaudit.shift(tiny(tmp_path).path, source, target, metric=metric).shifts
    assert shift.exact
    assert shift.wasserstein == pytest.approx(reference_wasserstein(source, target, metric), rel=1e-9)


def test_an_inexact_distance_decides_the_gate_only_from_its_safe_end(tmp_path):
    arguments = (tiny(tmp_path).path, clouds(2, (12, 12)), clouds(2, (12, 12), seed=1))
    (shift,) = setaudit.shift(*arguments, metric="procrustes").shifts
    assert not shift.exact
    for limit, code in ((0.99 * shift.lower, 1), (1.01 * shift.lower, 3), (shift.wasserstein, 0)):
        assert setaudit.shift(*arguments, metric="procrustes", max_shift=limit).exit_code == code


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "nothing to compare"),
        ({"by_size": 9}, "cannot fill 9 bins"),
        ({"by_size": 2, "points": 1}, "no bins by size"),
        ({"by_size": 2, "by": "site"}, "Drop one"),
        ({"by": "sight"}, "Choose from site"),
        ({"by": "site", "first": 2}, "has 1 value"),
        ({"by": "site", "reference": "c"}, "Choose from a, b"),
        ({"reference": "a"}, "split source"),
        ({"by": "site", "metric": "procrustes"}, "equal size"),
    ],
)
def test_bad_usage_gets_a_remedy(tmp_path, options, message):
    sets = [np.ones((size, 1)) for size in (1, 2, 3, 4)]
    data = saved(tmp_path / "s.npz", sets, site=["a", "a", "b", "b"])
    with pytest.raises(InputError, match=message):
        setaudit.shift(identity(tmp_path).path, data, **options)


def test_the_command_gates_each_target(tmp_path, capsys):
    files = [str(saved(tmp_path / f"{start}.npz", numbers(start, start + 1))) for start in (0, 1, 5)]
    assert main(["shift", str(identity(tmp_path).path), *files[:2], "--max-shift", "2"]) == 0
    assert main(["shift", str(identity(tmp_path).path), *files, "--max-shift", "2"]) == 1
    assert "Noise floor" in capsys.readouterr().out


def test_the_task_decides_whether_there_is_an_accuracy_or_a_theorem(tmp_path):
    model, data = identity(tmp_path), saved(tmp_path / "s.npz", numbers(-1, 1), labels=[0, 1])
    regression = setaudit.shift(model.path, data, data, task="regression")
    assert (regression.source.accuracy, regression.probability) == (None, None)
    assert "--task" in regression.notes[0]
    assert setaudit.shift(model.path, numbers(0), numbers(1)).probability is None
    (shift,) = setaudit.shift(model.path, numbers(0), numbers(1), task="classification").shifts
    assert (shift.error_bound.shift_term, shift.error_bound.source_error) == (pytest.approx(0.5), None)
