"""Which axis, output and roles are chosen, and when the choice is in doubt."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import setaudit
from setaudit.commands.session import Session
from setaudit.errors import InputError
from setaudit.model.runtime.load import load_model
from setaudit.options.data import DataOptions
from tests.support.exports import BATCH, SIZE, export
from tests.support.loading import loaded, random_sets, written

POOL = "y = ReduceMax<keepdims = 0>(x, second) "
RNG = np.random.default_rng(0)


def subjects(model):
    return [doubt.subject for doubt in model.doubts]


def roles(model):
    return [one.role for one in model.signature.inputs]


@pytest.mark.parametrize(
    ("stored", "options", "dim", "doubts"),
    [
        ((12, 5), {}, 5, []),
        ((5, 12), {}, 5, ["axis"]),
        ((5, 12), {"channels": "first"}, 5, []),
        ((5, 12), {"channels": "last"}, 12, []),
        ((5, 12), {"set_axis": 1}, 12, []),
    ],
)
def test_data_settles_the_axis_unless_it_is_stored_as_the_model_takes_it(
    stored, options, dim, doubts, tmp_path
):
    body = "one = Constant<value = int64 {1}>() two = Add(one, one) a = CumSum(x, one) b = CumSum(a, two) "
    path = written(tmp_path, body + "c = Sin(b) y = ReduceSum<keepdims = 0>(c, both)", "float[1, 5, 12] x")
    sets = RNG.normal(size=(3, *stored))
    result = setaudit.probe(path, sets, metric="emd", allow="order", max_ratio=1e9, **options)

    assert (result.model.dim, subjects(result.model), result.exit_code) == (dim, doubts, 3 if doubts else 0)


def test_data_turns_a_wrong_guess_round(tmp_path):
    body = "one = Constant<value = int64 {1}>() two = Add(one, one) a = CumSum(x, one) b = CumSum(a, two) "
    path = written(tmp_path, body + "c = Sin(b) y = ReduceSum<keepdims = 0>(c, both)", "float[1, 12, 5] x")
    model = setaudit.probe(path, RNG.normal(size=(3, 5, 12)), metric="emd").model

    assert (load_model(path).dim, subjects(load_model(path))) == (5, ["axis"])
    assert (model.dim, model.size, subjects(model)) == (12, 5, [])


@pytest.mark.parametrize(
    ("earlier", "kind", "doubts"),
    [
        ("e = Constant<value = float[1] {3}>()", "float[1]", []),
        ("e = ArgMax<axis = 1>(y)", "int64[batch, 1]", []),
        ("e = Tanh(x)", "float[batch, n, 2]", ["output"]),
        ("u = Unsqueeze(y, second) e = Sub(x, u)", "float[batch, n, 2]", ["output"]),
        ("m = ReduceMin<keepdims = 0>(x, second) e = ArgMax<axis = 1>(m)", "int64[batch, 1]", ["output"]),
    ],
)
def test_an_earlier_output_that_says_more_is_a_doubt(earlier, kind, doubts, tmp_path):
    path = written(tmp_path, POOL + earlier, outputs=f"{kind} e, float[batch, 2] y")
    result = setaudit.bound(path, metric="hausdorff", max_bound=10)

    assert (result.model.output, subjects(result.model), result.exit_code) == ("y", doubts, 3 * len(doubts))
    assert setaudit.bound(path, metric="hausdorff", max_bound=10, output="y").exit_code == 0


def test_labels_settle_the_output(tmp_path):
    model = load_model(
        written(tmp_path, POOL + "e = Tanh(x)", outputs="float[batch, n, 2] e, float[batch, 2] y")
    )
    sets = random_sets([3, 3], dim=2)

    def chosen(**labels):
        fitted = model.fitted_to(replace(sets, **{key: np.array(one) for key, one in labels.items()}))
        return fitted.output_name, subjects(fitted)

    assert chosen(labels=[0, 1]) == ("y", [])
    assert chosen(labels=[0, 5]) == ("y", ["output"])
    assert chosen(element_labels=[0, 1, -1, 1, 0, 0]) == ("e", [])
    assert chosen(element_labels=[0, 1, 7, 1, 0, 0]) == ("y", ["output"])


def test_with_only_decisions_the_scores_behind_them_are_suggested(tmp_path):
    path = written(tmp_path, POOL + "e = ArgMax<axis = 1>(y)", outputs="int64[batch, 1] e")

    with pytest.raises(InputError, match=r"outputs \(e\).*--output, such as y,"):
        load_model(path)


@pytest.mark.parametrize("given", [True, False])
def test_a_mask_of_classes_is_context_and_zeros_are_no_stand_in(given, tmp_path):
    body = "p = ReduceMax<keepdims = 0>(x, second) y = Mul(p, valid_classes)"
    path = written(tmp_path, body, "float[batch, n, 2] x, float[batch, 2] valid_classes")
    data = {"x": RNG.normal(size=(4, 5, 2))} | ({"valid_classes": np.ones((4, 2))} if given else {})
    result = setaudit.probe(path, data, metric="hausdorff", max_ratio=10)

    assert [one.role for one in result.model.inputs] == ["set", "context"]
    assert (subjects(result.model), result.exit_code) == (([], 0) if given else (["context"], 3))


class Atoms(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.each = nn.Embedding(6, 4), nn.Linear(8, 5)

    def forward(self, kind, x, heavy):
        h = self.each(torch.cat([x, self.table(kind), heavy.float()[..., None]], -1))
        return h.cumsum(-1).amax(1)


class IdInColumn(Atoms):
    def forward(self, x):
        return self.each(torch.cat([x[..., :2], x[..., :2], self.table(x[..., 2].long())], -1)).tanh().mean(1)


@pytest.mark.parametrize("route", ["legacy", "trace"])
def test_ids_and_flags_are_features_and_no_masks(route, tmp_path):
    kind = torch.zeros(BATCH, SIZE, dtype=torch.int64)
    model = loaded(Atoms(), route, tmp_path, (kind, torch.randn(BATCH, SIZE, 3), kind > 0))

    assert (roles(model), model.discrete) == (["set"] * 3, {0: "id", 4: "flag"})
    assert model.invariant


@pytest.mark.parametrize("route", ["legacy", "script"])
def test_an_id_in_a_float_column(route, tmp_path):
    model = loaded(IdInColumn(), route, tmp_path, (torch.rand(BATCH, SIZE, 3),))

    assert (model.discrete, model.invariant) == ({2: "id"}, True)
    with pytest.raises(InputError, match="feature 2 holds the id 6"):
        model.fitted_to(random_sets([2]).with_sets([[[0, 0, 1], [0, 0, 6]]]))


def test_an_edge_list_is_not_the_set(tmp_path):
    body = "ends = Gather(edges, start) near = Gather(x, ends) h = Tanh(near) y = ReduceMean(h, zero)"
    model = load_model(written(tmp_path, body, "int64[2, e] edges, float[n, 3] x"))

    assert (roles(model), model.dim, model.invariant) == (["context", "set"], 3, False)
    assert any("edges holds indices" in note for note in model.notes)


def test_a_size_that_only_a_reshape_knows(tmp_path):
    body = "shape = Constant<value = int64[3] {-1, 30, 6}>() wide = Concat<axis = 2>(x, x, x) "
    model = load_model(
        written(tmp_path, body + "h = Reshape(wide, shape) y = ReduceMax<keepdims = 0>(h, second)")
    )

    assert (model.dim, model.fixed_size, model.invariant) == (2, 30, True)


class TwoStreams(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Conv1d(13, 4, 1), nn.Conv1d(17, 4, 1)

    def forward(self, tracks, tracks_mask, towers, towers_mask):
        first, second = self.a(tracks).tanh() * tracks_mask, self.b(towers).tanh() * towers_mask
        return first.sum(2) * second.sum(2)


def test_a_scripted_model_takes_its_shapes_from_the_data_and_each_set_in_turn(tmp_path):
    module, shapes = (
        TwoStreams(),
        {"tracks": (13, 7), "tracks_mask": (1, 7), "towers": (17, 4), "towers_mask": (1, 4)},
    )
    data = {name: RNG.normal(size=(3, *shape)) ** ("mask" not in name) for name, shape in shapes.items()}
    example = [torch.tensor(one).float() for one in data.values()]
    session = Session(export(module, example, "script", tmp_path))
    session.sets(data, DataOptions())

    assert [one.model.signature.anchor.name for one in session.for_each_set()] == ["tracks", "towers"]
    for one in session.for_each_set():
        sets = one.sets(data, DataOptions())
        assert one.model.run(sets) == pytest.approx(module(*example).detach().numpy(), abs=1e-4)
