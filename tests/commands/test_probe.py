import dataclasses

import numpy as np
import onnxruntime
import pytest
from scipy.stats import pearsonr
from sklearn.neighbors import KNeighborsClassifier

import setaudit
from setaudit.commands.probe import coverage
from setaudit.commands.probe.options import ProbeOptions
from setaudit.commands.probe.run import run_probe
from setaudit.commands.session import Session
from setaudit.errors import InputError, InternalError
from tests.support.probe import clouds, identity, reference_distance, reference_pairs, saved, tiny


def only(result):
    (probe,) = result.probes
    return probe


def statuses(result):
    return {gate.name: gate.status for gate in result.gates}


def scale_bounds(monkeypatch, factor):
    best = coverage.best_proof

    def scaled(*arguments):
        proof = best(*arguments)
        return proof and dataclasses.replace(proof, upper=proof.upper * factor)

    monkeypatch.setattr(coverage, "best_proof", scaled)


@pytest.mark.parametrize("pool", ["mean", "sum", "max"])
def test_figures_match_a_direct_computation(tmp_path, pool):
    model, sets = tiny(tmp_path, pool), clouds(12, sizes=(2, 7))
    result = setaudit.probe(model.path, sets)
    assert [probe.metric for probe in result.probes] == ["emd", "hausdorff", "matching"]
    for probe in result.probes:
        i, j, distances, changes = np.array(reference_pairs(sets, [model(x) for x in sets], probe.metric)).T
        ratios = changes / distances
        assert probe.pairs == probe.solved == 66
        assert (probe.min_ratio, probe.max_ratio) == pytest.approx((ratios.min(), ratios.max()), rel=1e-4)
        assert probe.pearson == pytest.approx(pearsonr(distances, changes)[0], abs=1e-5)
        for quantile in probe.quantiles:
            assert quantile.ratio == pytest.approx(np.quantile(ratios, quantile.level), rel=1e-4)
        order = np.argsort(-ratios)[:10]
        assert [(pair.i, pair.j) for pair in probe.worst] == list(zip(i[order], j[order], strict=True))
        assert [pair.distance for pair in probe.worst] == pytest.approx(distances[order], rel=1e-9)


def test_a_sample_of_100_is_the_default_and_pairs_name_stored_sets(tmp_path):
    model, sets = tiny(tmp_path), clouds(130, sizes=(3, 3))
    probe = only(setaudit.probe(model.path, saved(tmp_path / "sets.npz", sets), metric="hausdorff"))
    assert probe.pairs == 4950
    for pair in probe.worst:
        assert pair.i < pair.j
        assert pair.distance == pytest.approx(reference_distance(sets[pair.i], sets[pair.j], "hausdorff"))


def test_each_set_runs_once(tmp_path, monkeypatch):
    session, sets = Session(tiny(tmp_path).path), clouds(9, sizes=(2, 5))
    run, counts = type(session.model).run, []
    assert session.model.jump is None
    monkeypatch.setattr(
        type(session.model), "run", lambda self, sets: counts.append(len(sets)) or run(self, sets)
    )
    run_probe(session, sets, ProbeOptions())
    assert counts == [9]


@pytest.mark.parametrize(
    ("pool", "sizes", "expected"),
    [
        ("mean", (4, 4), [1, None, 1 / 4]),
        ("mean", (2, 4), [1, None, None]),
        ("sum", (4, 4), [4, None, 1]),
        ("sum", (2, 4), [None, None, 1]),
        ("max", (4, 4), [4, np.sqrt(3), 1]),
        ("max", (2, 4), [4, np.sqrt(3), None]),
    ],
)
def test_the_bound_is_the_one_for_these_sizes(tmp_path, pool, sizes, expected):
    result = setaudit.probe(identity(tmp_path, pool, dim=3).path, clouds(10, sizes))
    assert [probe.upper for probe in result.probes] == pytest.approx(expected)
    assert all(probe.reason for probe in result.probes if probe.upper is None)


def test_a_stated_size_that_the_data_breaks_is_not_used(tmp_path):
    result = setaudit.probe(identity(tmp_path, "max").path, [[[0.0]] * 8, [[0.0]] * 7 + [[1.0]]], size=2)
    emd = result.probes[0]
    assert (emd.max_ratio, emd.upper) == pytest.approx((8, 8))
    assert "--size 2 leaves out 2 of 2 sets" in result.findings[0].text


def test_a_box_that_the_data_leaves_is_not_used(tmp_path):
    model = identity(tmp_path, inner="Sigmoid")
    inside = only(setaudit.probe(model.path, [[[4.0]], [[5.0]]], metric="emd", box="4,5"))
    outside = setaudit.probe(model.path, [[[-0.1]], [[0.1]], [[4.5]]], metric="emd", box="4,5")
    assert inside.max_ratio < inside.upper < only(outside).max_ratio < only(outside).upper
    assert "--box leaves out 2 of 3 sets" in outside.findings[0].text


def test_a_ratio_above_the_bound_is_an_internal_error(tmp_path, monkeypatch):
    model, sets = identity(tmp_path), [[[0.0], [1.0]], [[2.0], [3.0]]]
    assert only(setaudit.probe(model.path, sets, metric="emd")).max_ratio == 1
    scale_bounds(monkeypatch, 0.999)
    for options in ({}, {"top": 1}):
        with pytest.raises(InternalError, match="Sets 0 and 1"):
            setaudit.probe(model.path, sets, metric="emd", **options)


@pytest.mark.parametrize("top", [None, 2])
def test_rounding_is_neither_a_violation_nor_a_ratio(tmp_path, top):
    """The first two sets are 2e-12 apart, and the cast to float32 puts them a whole step apart."""
    midpoint = 1 + 2.0**-24
    sets = [[[midpoint - 1e-12]], [[midpoint + 1e-12]], [[3.0]]]
    result = setaudit.probe(identity(tmp_path).path, sets, metric="emd", top=top, max_ratio=2)
    probe = only(result)
    assert probe.max_ratio == pytest.approx(1, rel=1e-6)
    assert len(probe.worst) == 2
    assert probe.rounding_ratio > 1e4
    assert statuses(result) == {"max-ratio": "unknown"}


def test_a_reordered_copy_is_a_duplicate_and_no_conflict(tmp_path):
    sets = clouds(3, sizes=(200, 200))
    result = setaudit.probe(tiny(tmp_path, "sum").path, [*sets, sets[0][::-1]], max_ratio=1e6)
    assert [(probe.duplicates, probe.zero_distance_conflicts) for probe in result.probes] == [(1, 0)] * 3
    assert result.exit_code == 0


@pytest.mark.parametrize("top", [None, 1])
def test_different_outputs_at_distance_zero_fail_any_limit(tmp_path, top):
    model, sets = tiny(tmp_path, "sum"), clouds(4)
    sets.append(np.tile(sets[1], (2, 1)))
    result = setaudit.probe(model.path, sets, max_ratio=1e30, top=top)
    assert [probe.zero_distance_conflicts for probe in result.probes] == [1, 1, 0]
    assert list(statuses(result).values()) == ["fail", "fail", "pass"]
    (pair,) = result.probes[0].conflicts
    assert (pair.i, pair.j, pair.distance, pair.ratio) == (1, 4, 0, None)
    assert pair.output_distance == pytest.approx(np.linalg.norm(model(sets[1])), rel=1e-5)
    assert "sets 1 and 4" in result.findings[0].text


@pytest.mark.parametrize("finite", [0, 1, 3])
def test_non_finite_outputs_are_named_and_fail_the_gate(tmp_path, finite):
    sets = [[[-1.0]], [[-2.0]], *([[1.0 + k]] for k in range(finite))]
    result = setaudit.probe(identity(tmp_path, inner="Sqrt").path, sets, metric="emd", max_ratio=1e9)
    assert result.non_finite == (0, 1)
    assert only(result).pairs == finite * (finite - 1) // 2
    assert result.findings[0].severity == "problem"
    assert result.exit_code == 1
    assert "NaN" in setaudit.render(result, "markdown")


def test_top_gives_the_same_worst_pairs_and_no_statistics(tmp_path):
    model, data = (
        tiny(tmp_path, "max"),
        saved(tmp_path / "s.npz", clouds(40, (3, 6)), labels=np.arange(40) % 2),
    )
    top, full = (setaudit.probe(model.path, data, top=k).probes for k in (4, None))
    for few, every in zip(top, full, strict=True):
        assert [(p.i, p.j) for p in few.worst] == [(p.i, p.j) for p in every.worst[:4]]
        assert few.max_ratio == pytest.approx(every.max_ratio, rel=1e-12)
        assert 4 <= few.solved <= few.pairs == 780
        assert (few.pearson, few.min_ratio, few.neighbour_accuracy, few.quantiles) == (None, None, None, ())


@pytest.mark.parametrize(
    ("pool", "metric", "constant"), [("mean", "emd", 1), ("sum", "matching", 1), ("max", "hausdorff", 6**0.5)]
)
def test_at_pool_compares_latent_sets_with_the_pool(tmp_path, pool, metric, constant):
    model, sets = tiny(tmp_path, pool), clouds(8, sizes=(3, 6))
    pairs = reference_pairs([model.latent(x) for x in sets], [model.pooled(x) for x in sets], metric)
    probe = only(setaudit.probe(model.path, sets, metric=metric, at="pool"))
    assert probe.max_ratio == pytest.approx(
        max(change / distance for *_, distance, change in pairs), rel=1e-4
    )
    assert probe.upper == pytest.approx(constant, rel=1e-6)


def test_sets_are_compared_under_one_context(tmp_path):
    sets = clouds(2)
    data = saved(tmp_path / "s.npz", [*sets, sets[0]], context=np.arange(18.0).reshape(3, 6))
    result = setaudit.probe(tiny(tmp_path, context=True).path, data, metric="emd")
    assert (only(result).duplicates, only(result).zero_distance_conflicts) == (1, 0)
    assert "context of set 0" in result.notes[0]


def test_neighbours_suggest_the_aggregator_that_sees_the_label(tmp_path):
    """The label sets the share of high elements. Hausdorff cannot see that, and sizes mislead matching."""
    random, labels = np.random.default_rng(0), np.arange(60) % 2
    sets = [np.tile([5.0, 5 + label, 6.0], random.integers(1, 40))[:, None] for label in labels]
    result = setaudit.probe(identity(tmp_path).path, saved(tmp_path / "s.npz", sets, labels=labels))
    assert [probe.neighbour_accuracy for probe in result.probes[:2]] == pytest.approx([1, 29 / 59])
    assert (result.suggestion.aggregators, result.suggestion.clear) == (("mean",), True)


def test_neighbour_accuracy_matches_scikit_learn(tmp_path):
    sets, labels = clouds(20, (2, 5)), np.arange(20) % 3
    result = setaudit.probe(tiny(tmp_path).path, saved(tmp_path / "s.npz", sets, labels=labels))
    for probe in result.probes:
        table = [[reference_distance(x, y, probe.metric) for y in sets] for x in sets]
        predicted = KNeighborsClassifier(1, metric="precomputed").fit(table, labels).predict(None)
        assert probe.neighbour_accuracy == pytest.approx(np.mean(predicted == labels))


def test_tied_neighbours_share_the_vote(tmp_path):
    data = saved(tmp_path / "s.npz", [[[0.0]], [[1.0]], [[2.0]]], labels=[0, 0, 1])
    result = setaudit.probe(identity(tmp_path).path, data)
    assert [probe.neighbour_accuracy for probe in result.probes] == [0.5] * 3
    assert not result.suggestion.clear


@pytest.mark.parametrize("metric", ["procrustes", "hard-gw"])
def test_rigid_metrics_compare_within_each_size(tmp_path, metric):
    model, sets = tiny(tmp_path), clouds(4, (4, 4)) + clouds(3, (3, 3), seed=1)
    groups = [sets[:4], sets[4:]]
    pairs = [pair for group in groups for pair in reference_pairs(group, [model(x) for x in group], metric)]
    probe = only(setaudit.probe(model.path, sets, metric=metric))
    assert (probe.pairs, probe.unequal_pairs, probe.exact, probe.upper) == (9, 12, True, None)
    assert probe.max_ratio == pytest.approx(
        max(change / distance for *_, distance, change in pairs), rel=1e-4
    )


def test_a_turned_copy_is_a_conflict_for_a_model_that_sees_rotation(tmp_path):
    (one,) = clouds(1)
    result = setaudit.probe(tiny(tmp_path).path, [one, one[:, [1, 2, 0]]], metric="procrustes-proper")
    assert only(result).zero_distance_conflicts == 1


@pytest.mark.parametrize("top", [None, 1])
def test_an_inexact_distance_decides_a_gate_only_from_its_safe_end(tmp_path, top):
    model, sets = tiny(tmp_path), clouds(4, (12, 12))
    every = only(setaudit.probe(model.path, sets, metric="procrustes"))
    low = max(pair.output_distance / pair.distance for pair in every.worst)
    high = max(pair.output_distance / pair.lower for pair in every.worst)
    assert not every.exact
    assert every.min_ratio == every.worst[-1].ratio
    assert every.min_ratio_ceiling == min(pair.output_distance / pair.lower for pair in every.worst)
    for limit, code in ((0.99 * low, 1), (0.99 * high, 3), (1.01 * high, 0)):
        assert (
            setaudit.probe(model.path, sets, metric="procrustes", max_ratio=limit, top=top).exit_code == code
        )


def test_limits_can_differ_by_metric(tmp_path):
    model, sets = identity(tmp_path), [[[0.0], [1.0]], [[2.0], [3.0]]]
    assert statuses(setaudit.probe(model.path, sets, max_ratio=[0.6, "hausdorff=1"])) == {
        "max-ratio:emd": "fail",
        "max-ratio:hausdorff": "pass",
        "max-ratio:matching": "pass",
    }
    assert statuses(setaudit.probe(model.path, sets, max_ratio={"emd": 2})) == {"max-ratio:emd": "pass"}


def test_a_gate_without_any_ratio_is_unknown(tmp_path):
    assert setaudit.probe(identity(tmp_path).path, [[[1.0]], [[1.0]]], max_ratio=5).exit_code == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"first": 1}, "only one set"),
        ({"metric": "procrustes"}, "equal size"),
        ({"pool": 1}, "Add --at pool"),
        ({"at": "pool", "pool": 2}, r"Choose 1 \(mean\)"),
        ({"max_ratio": "emb=1"}, "METRIC=LIMIT"),
        ({"max_ratio": "emd=nan"}, "METRIC=LIMIT"),
        ({"max_ratio": "emd=1", "metric": "hausdorff"}, "nothing would be checked"),
    ],
)
def test_bad_usage_gets_a_remedy(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        setaudit.probe(identity(tmp_path).path, [[[0.0]], [[1.0], [2.0]]], **options)


@pytest.mark.corpus
@pytest.mark.parametrize("name", ["mean", "sum", "max"])
def test_witnesses_below_float32_resolution_do_not_refute_a_bound(corpus, name):
    folder = corpus / "models" / "benchmark"
    with np.load(folder / f"{name}_witness.npz") as stored:
        sets = [stored[key] for key in stored if stored[key].ndim == 2]
    result = setaudit.probe(folder / f"{name}.onnx", sets)
    assert [probe.zero_distance_conflicts for probe in result.probes] == [0, 0, 0]
    assert result.probes[0].upper is not None


@pytest.mark.parametrize("sizes", [(5, 5), (3, 7)])
def test_with_a_sample_of_the_pairs_the_largest_ratios_stay_exact(tmp_path, sizes):
    model, data = tiny(tmp_path, "max"), saved(tmp_path / "data.npz", clouds(40, sizes))
    whole, quick = (setaudit.probe(model.path, data, pairs=pairs) for pairs in ("all", 200))
    for full, part in zip(whole.probes, quick.probes, strict=True):
        assert [(one.i, one.j) for one in part.worst] == [(one.i, one.j) for one in full.worst]
        assert part.max_ratio == pytest.approx(full.max_ratio)
        assert part.pearson == pytest.approx(full.pearson, abs=0.15)
        assert (part.sampled_pairs, full.sampled_pairs) == (200, None)
    assert "estimated" in setaudit.render(quick, "markdown")


def test_outputs_for_each_element_are_compared_as_sets(samples):
    model, sets = samples / "fields/lamps.onnx", clouds(4, (3, 6))
    session = onnxruntime.InferenceSession(model)
    outputs = [session.run(None, {"points": one[None].astype(np.float32)})[0][0] for one in sets]
    for probe in setaudit.probe(model, sets).probes:
        ratios = [
            reference_distance(outputs[i], outputs[j], probe.metric)
            / reference_distance(sets[i], sets[j], probe.metric)
            for i in range(4)
            for j in range(i)
        ]
        assert probe.max_ratio == pytest.approx(max(ratios), rel=1e-4)
