"""Guarded files in plain onnxruntime, against the guards' definitions and against every planted element."""

import itertools

import numpy as np
import onnx
import pytest

import setaudit
from setaudit.model.graph.onnx.lower import nodes_within
from setaudit.model.guards.guard import recognised
from tests.support import onnx_text
from tests.support.guards import HOSTILE, TINY, answers, each_edit, grid_sets, outputs, tiny_model

GUARDS = {
    "leave-out": {"guard": "leave-out"},
    "vote": {"guard": "vote", "groups": 3},
    "leave-out for 2": {"guard": "leave-out", "count": 2, "groups": 6},
    "vote for 2": {"guard": "vote", "groups": 5, "count": 2},
}
SINGLES = np.array([*itertools.product([-2.0, -0.5, 0.5, 2.0, *HOSTILE], repeat=2)])[:, None]
PAIRS = np.array(
    [*itertools.combinations_with_replacement([(-9, 0), (4, 8), (4, -8), (1e12, 0), (np.nan, 1)], 2)]
)


def hardened(folder, model, sets, **options):
    return setaudit.harden(
        model, sets, save=folder / "guarded.onnx", **options
    ).chosen, folder / "guarded.onnx"


@pytest.mark.parametrize("guard", GUARDS)
@pytest.mark.parametrize("kind", TINY)
def test_nothing_planted_breaks_a_certified_set(tmp_path, kind, guard):
    sets = grid_sets(8)
    chosen, path = hardened(tmp_path, tiny_model(kind, tmp_path), sets, **GUARDS[guard])
    assert chosen.certified_sets
    for one in (sets[index] for index in chosen.certified_sets):
        attacked = [np.vstack([new, one]) for new in (SINGLES if chosen.count == 1 else PAIRS)]
        assert np.all(answers(path, attacked) == answers(path, [one]))


def leave_out(classify, points):
    """The guard as its definition states it."""

    def without_each(rows):
        return [np.delete(rows, at, axis=0) for at in range(len(rows))]

    whole = classify(points)
    stable = [
        found
        for rest in without_each(points)
        if (found := classify(rest)) != whole and all(classify(one) == found for one in without_each(rest))
    ]
    return min(stable, default=whole)


@pytest.mark.parametrize("kind", ["max", "mean", "min and sum", "attention", "centred"])
def test_leave_out_answers_and_certifies_as_defined(tmp_path, kind):
    model, random = tiny_model(kind, tmp_path), np.random.default_rng(0)
    sets = list(random.normal(size=(40, 5, 2)).astype(np.float32))
    chosen, path = hardened(tmp_path, model, sets, guard="leave-out")

    def classify(points):
        return answers(model, [points])[0]

    expected = [leave_out(classify, one) for one in sets]
    assert answers(path, sets).tolist() == expected
    stable = [
        len({classify(np.delete(one, at, 0)) for at in range(5)} | {classify(one)}) == 1 for one in sets
    ]
    assert chosen.certified_sets == tuple(np.flatnonzero(stable)) and 0 < sum(stable) < len(sets)
    planted = [np.vstack([one, [[-30, 0]]]).astype(np.float32) for one in sets]
    assert answers(path, planted).tolist() == [leave_out(classify, one) for one in planted]
    assert np.any(answers(path, planted) != answers(model, planted))


@pytest.mark.parametrize("guard", GUARDS)
@pytest.mark.parametrize("kind", ["max", "sees order"])
def test_the_file_is_standard_and_ignores_order_and_the_sign_of_zero(tmp_path, kind, guard):
    sets, random = np.array(grid_sets(30, [9])), np.random.default_rng(0)
    _, path = hardened(tmp_path, tiny_model(kind, tmp_path), sets[:2], **GUARDS[guard])
    onnx.checker.check_model(path, full_check=True)
    assert {node.domain for node in nodes_within(onnx.load(path).graph.node)} == {""}
    changed = np.where(sets == 0, -sets, sets)[:, random.permutation(9)]
    assert np.array_equal(answers(path, changed), answers(path, sets))
    assert np.array_equal([answers(path, [one])[0] for one in sets], answers(path, sets))


@pytest.mark.parametrize("guard", ["leave-out", "vote"])
def test_masked_rows_are_no_elements(tmp_path, guard):
    pool = "m = Unsqueeze(mask, two) t = Mul(h, m) p = ReduceSum<keepdims=0>(t, one)"
    model = tiny_model(pool, tmp_path, "float[batch,n,2] x, float[batch,n] mask", two=[2])
    sets = np.array(grid_sets(20, [7]), np.float32)
    _, path = hardened(tmp_path, model, sets, **GUARDS[guard])
    padded = np.concatenate([sets, np.full((20, 3, 2), 50, np.float32)], axis=1)
    mask = np.tile(np.arange(10) < 7, (20, 1)).astype(np.float32)
    assert np.array_equal(outputs(path, x=padded, mask=mask), outputs(path, x=sets, mask=mask[:, :7].copy()))


@pytest.mark.parametrize(
    ("kind", "guard"), [("max", "leave-out"), ("mean", "vote"), ("centred", "leave-out for 2")]
)
def test_a_file_with_any_node_edited_is_no_guard(tmp_path, kind, guard):
    _, path = hardened(tmp_path, tiny_model(kind, tmp_path), grid_sets(2), **GUARDS[guard])
    model = onnx.load(path)
    assert recognised(model) is not None
    assert not any(recognised(one) for one in each_edit(model, step=3))
    assert recognised(model) is not None


@pytest.mark.parametrize("suffix", ["onnx", "pt"])
def test_each_format_gives_the_same_guard(samples, tmp_path, suffix):
    data = np.load(samples / "shapes.npz")
    clouds, labels = data["points"][:20].astype(np.float32), data["labels"][:20]
    chosen, path = hardened(tmp_path, samples / f"shapes_max.{suffix}", (clouds, labels), guard="leave-out")
    name = onnx.load(path).graph.input[0].name
    planted = np.concatenate([clouds, np.full((20, 1, 3), 7, np.float32)], axis=1)
    right = outputs(path, **{name: planted}).argmax(axis=1) == labels
    assert chosen.certified_accuracy > 0.7 and right[list(chosen.certified_sets)].all()


def test_a_head_that_reads_the_size_makes_every_element_matter(tmp_path):
    """The class is 1 once the size exceeds 3.5 plus the two maxima. The planted element wins neither."""
    text = """g (float[b, n, 2] x) => (float[b, 2] y) {
      m = ReduceMax<keepdims=0>(x, one) s = Shape<start=1, end=2>(x) n = Cast<to=1>(s)
      a = MatMul(m, weights) c = Mul(n, second) d = Add(a, c) y = Add(d, bias) }"""
    constants = {"one": [1], "weights": [[1.0, 0], [1, 0]], "second": [0.0, 1], "bias": [3.5, 0]}
    points = np.vstack([np.eye(2), np.zeros((3, 2))])
    model = onnx_text.saved(onnx_text.parsed(text, **constants), tmp_path)
    chosen, path = hardened(tmp_path, model, [points, points], guard="leave-out")
    planted = np.vstack([points, [[-1, -1]]])
    assert chosen.certified_sets == (0, 1) and answers(model, [planted]) == 1
    assert answers(path, [planted]) == answers(path, [points]) == 0
