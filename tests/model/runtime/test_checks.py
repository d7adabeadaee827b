"""The model's checks find what random sets miss, and take no rounding for a fault."""

from dataclasses import FrozenInstanceError, replace

import numpy as np
import pytest

import setaudit
from setaudit.commands.session import Session
from setaudit.data.collection import SetCollection
from setaudit.errors import InputError
from setaudit.model.graph.onnx.source import OnnxSource
from setaudit.model.graph.open import open_model
from setaudit.model.runtime.load import load_model
from setaudit.options.common import DomainOptions, ModelOptions
from tests.support.loading import failed, random_sets, written

MEAN = "y = ReduceMean<keepdims = 0>(h, second)"
FIRST = "first = Gather<axis = 1>(x, start) "


def misread(monkeypatch, folder, truth, read="h = Identity(x)"):
    """A file that is analysed as `read`, while its runtime computes `truth`."""
    runner = open_model(written(folder, f"{truth} {MEAN}", name="truth")).runner()
    monkeypatch.setattr(OnnxSource, "runner", lambda *_: runner)
    return written(folder, f"{read} {MEAN}")


SPIKE = "gap = Sub(x, #7.25) far = Abs(gap) near = Less(far, #0.001) h = Where(near, #50, x)"


@pytest.mark.parametrize(
    ("truth", "scale"),
    [
        ("h = Clip(x, #-300000, #300000)", "1e+06"),
        ("h = Clip(x, #-8, #8)", "10"),
        ("size = Abs(x) tiny = Less(size, #0.00001) h = Where(tiny, #0, x)", "1e-06"),
    ],
)
def test_a_misreading_at_one_scale_withdraws_the_proofs(truth, scale, monkeypatch, tmp_path):
    result = setaudit.bound(misread(monkeypatch, tmp_path, truth), metric="emd", max_bound=2)
    (check,) = (one for one in result.model.checks if one.status == "fail")

    assert (check.name, result.bounds[0].upper) == ("graph", None)
    assert f"scaled by {scale}." in check.detail
    assert result.exit_code != 0


@pytest.mark.parametrize("where", ["nowhere", "data", "box", "search"])
def test_a_misreading_is_found_where_the_user_looks(where, monkeypatch, tmp_path):
    session = Session(misread(monkeypatch, tmp_path, SPIKE))
    sets = SetCollection.from_sets([np.zeros((3, 2)), np.full((4, 2), 7.25)])
    before = session.model
    if where == "data":
        session.fit(sets)
    elif where == "box":
        session.domain(DomainOptions(box=(0, 7.25)))
    elif where == "search":
        assert session.confront(sets.take([0])) is None
        assert "60.5" in session.confront(sets)

    assert (session.model.unprovable is None) == (where == "nowhere")
    assert before.unprovable is None
    with pytest.raises(FrozenInstanceError):
        before.dim = 1


def test_a_finite_output_where_the_network_has_none_is_a_mismatch(monkeypatch, tmp_path):
    root = "s = Add(x, #9) r = Sqrt(s) "
    path = misread(
        monkeypatch, tmp_path, root + "bad = IsNaN(r) h = Where(bad, #0, r)", root + "h = Identity(r)"
    )
    model = load_model(path)

    assert failed(model) == []
    assert failed(model.fitted_to(SetCollection.from_sets([[[-10.0, 0]]]))) == ["graph"]


def test_order_is_tested_at_large_scales(tmp_path):
    body = FIRST + "over = Sub(first, #5000) y = Relu(over)"
    model = load_model(written(tmp_path, body))
    (check,) = (one for one in model.checks if one.status == "fail")
    first, second = model.run(SetCollection.from_sets(check.sets))

    assert (check.name, model.invariant) == ("order", False)
    assert np.linalg.norm(first - second) == pytest.approx(check.change)


def test_order_is_tested_with_the_context_of_the_data(tmp_path):
    body = FIRST + "over = Sub(c, #3) gate = Relu(over) extra = Mul(gate, first) h = Tanh(x) "
    body += "m = ReduceMax<keepdims = 0>(h, second) y = Add(m, extra)"
    model = load_model(written(tmp_path, body, "float[batch, n, 2] x, float[batch, 1] c"))
    context = np.where(np.arange(200) == 77, 4.0, 1.0)[:, None]
    sets = random_sets([6] * 200, dim=2)

    assert model.fitted_to(replace(sets, extras={"c": context * 0 + 1})).invariant is True
    assert model.fitted_to(replace(sets, extras={"c": context})).invariant is False


def test_order_is_tested_at_the_largest_stated_size(tmp_path):
    path = written(
        tmp_path, f"stop = Constant<value = int64[1] {{150}}>() h = Slice(x, zero, stop, second) {MEAN}"
    )

    assert setaudit.bound(path, metric="emd", max_size=150).model.invariant is True
    assert setaudit.bound(path, metric="emd", max_size=160).model.invariant is False


def test_padding_is_tested_on_the_data(tmp_path):
    body = "m = Unsqueeze(mask, third) off = Sub(m, #1) fill = Mul(off, #10000) h = Add(x, fill) "
    path = written(
        tmp_path,
        body + "y = ReduceMax<keepdims = 0>(h, second)",
        "float[batch, n, 2] x, float[batch, n] mask",
    )
    model, sets = load_model(path), random_sets([5, 8], dim=2)

    assert failed(model.fitted_to(sets)) == []
    assert failed(model.fitted_to(replace(sets, rows=sets.rows - 1e5))) == ["padding"]


@pytest.mark.parametrize(
    "body",
    [
        "e = Exp(x) s = Add(e, #1) l = Log(s) h = Tanh(l) " + MEAN,
        "s = Mul(x, #30) h = Sin(s) " + MEAN,
        "e = Exp(x) below = Sub(e, #1) up = Greater(x, #0) h = Where(up, x, below) " + MEAN,
        "s = Sigmoid(x) h = Sub(s, #0.5) " + MEAN,
        "s = Mul(x, #16) h = Round(s) " + MEAN,
        "s = Add(x, #6) h = Sqrt(s) y = ReduceMax<keepdims = 0>(h, second)",
        "q = Mul(x, x) a = ReduceMean<keepdims = 0>(q, second) m = ReduceMean<keepdims = 0>(x, second) "
        "b = Mul(m, m) y = Sub(a, b)",
    ],
)
def test_rounding_and_overflow_are_no_mismatch(body, tmp_path):
    model, rng = load_model(written(tmp_path, body)), np.random.default_rng(0)
    sets = SetCollection.from_sets([40 + 0.001 * rng.normal(size=(size, 2)) for size in (1, 7, 3000)])

    assert model.fitted_to(sets).within([500], (np.full(2, -1.0), np.ones(2)), None).unprovable is None


def test_an_exact_tie_between_ranks_is_not_order(tmp_path):
    body = "s = Gather<axis = 2>(x, start) v, i = TopK<axis = 1>(s, second) j = Unsqueeze(i, third) "
    model = load_model(written(tmp_path, body + "h = GatherND<batch_dims = 1>(x, j) " + MEAN))
    tied = SetCollection.from_sets([[[0.5, 1.5], [0.5, -2.0]]])

    assert not np.allclose(model.run(tied), model.run(tied.with_sets([tied[0][::-1]])))
    assert model.fitted_to(tied).invariant is True


def test_an_allowed_failure_is_reported_and_proves_nothing(tmp_path):
    path = written(tmp_path, FIRST + "m = ReduceMax<keepdims = 0>(x, second) y = Add(m, first)")
    sets, options = list(random_sets([5] * 4, dim=2)), {"metric": "emd", "max_ratio": 1e6}
    allowed = setaudit.probe(path, sets, allow="order", **options)

    assert (setaudit.probe(path, sets, **options).exit_code, allowed.exit_code) == (3, 0)
    assert allowed.model.invariant is False
    assert "order check failed" in load_model(path, ModelOptions(allow=("order",))).unprovable
    assert setaudit.inspect(path, allow="order").findings[0].severity == "warning"


@pytest.mark.parametrize("layout", ["batch, n, 2", "4, 6, 2"])
def test_the_outputs_of_elements_must_follow_them(layout, tmp_path):
    inputs, sets = f"float[{layout}] x", random_sets([6, 6, 6, 6, 6] if "6" in layout else [3, 5, 3], dim=2)
    centred = "m = ReduceMean(x, second) h = Sub(x, m) y = Transpose<perm = [0, 2, 1]>(h)"
    model = load_model(written(tmp_path, centred, inputs))
    expected = np.concatenate([one - one.mean(axis=0) for one in sets])

    assert (model.per, model.output_width, model.invariant, model.exact) == ("element", 2, True, True)
    assert model.run_elements(sets) == pytest.approx(expected, abs=1e-6)
    assert model.run_exact(sets) == pytest.approx(expected)
    with pytest.raises(InputError, match="a value for each element"):
        setaudit.shift(model.path, sets, sets)

    running = "one = Constant<value = int64 {1}>() y = CumSum(x, one)"
    assert load_model(written(tmp_path, running, inputs), ModelOptions(set_axis=1)).invariant is False


@pytest.mark.parametrize(("pool", "empty"), [("Sum", [1.0, 1.0]), ("Mean", None), ("Max", None)])
def test_an_empty_set_runs_only_where_it_has_a_meaning(pool, empty, tmp_path):
    model = load_model(written(tmp_path, f"p = Reduce{pool}<keepdims = 0>(x, second) y = Add(p, #1)"))
    sets = SetCollection.from_sets([np.zeros((0, 2)), np.ones((2, 2))])

    assert (model.refusal(0) is None) == (empty is not None)
    assert empty is None or model.fitted_to(sets).run(sets).tolist() == [empty, [3, 3]]
