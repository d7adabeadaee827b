"""Running ragged data, choosing outputs and roles, and fitting data to a model."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

import setaudit
from setaudit.data.collection import SetCollection
from setaudit.errors import InputError
from tests.support.exports import BATCH, SIZE
from tests.support.loading import eager, loaded, pools_of, random_sets
from tests.support.spellings import CASES, Parts


class Classifier(Parts):
    def forward(self, x):
        return self.rho(self.phi(x).amax(1)).log_softmax(-1)


class LiteralShapes(Classifier):
    def forward(self, x):
        return super().forward(x.reshape(BATCH * SIZE, 3).clamp(max=1e30).reshape(BATCH, SIZE, 3))


class SeveralBatchAxes(Parts):
    def forward(self, x):
        return self.rho(self.phi(x).mean(2))


class Segmenter(Parts):
    def forward(self, x):
        h = self.phi(x)
        return self.rho(h + h.amax(1, keepdim=True))


def case(name, route, folder, **options):
    module, example = CASES[name].build()
    return module, loaded(module, route, folder, example, **options)


@pytest.mark.parametrize(("build", "how"), [(Classifier, "size erased"), (LiteralShapes, "analysed graph")])
def test_a_fixed_size_file_runs_other_sizes_and_says_how(build, how, tmp_path):
    module = build()
    model = loaded(module, "static", tmp_path)
    sets = random_sets([4, SIZE, SIZE + 1, SIZE, SIZE])

    assert model.fixed_size == SIZE
    assert model.run(sets) == pytest.approx(eager(partial(Classifier.forward, module), sets), abs=1e-5)
    assert any(how in note for note in model.notes)


def test_a_fixed_size_file_pads_behind_its_mask(tmp_path):
    module, model = case("Lengths", "static", tmp_path)
    sets = random_sets([2, 5, SIZE])
    expected = eager(lambda x: module(x, torch.tensor([x.shape[1]])), sets)

    assert model.run(sets) == pytest.approx(expected, abs=1e-5)
    assert any("padded" in note for note in model.notes)


@pytest.mark.parametrize("batch", [1, 300])
def test_a_fixed_batch_takes_any_number_of_sets(batch, tmp_path):
    module, sets = Classifier(), random_sets([SIZE] * 7)
    model = loaded(module, "static", tmp_path, (torch.zeros(batch, SIZE, 3),))

    assert model.run(sets) == pytest.approx(eager(module, sets), abs=1e-5)


def test_a_flattened_set_keeps_the_likeliest_axis(tmp_path):
    module = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.Flatten(), torch.nn.Linear(40, 2))
    model = loaded(module, "static", tmp_path, (torch.zeros(BATCH, 5, 3),))

    assert (model.dim, model.fixed_size, model.invariant) == (3, 5, False)


def test_several_batch_axes(tmp_path):
    module, sets = SeveralBatchAxes(), random_sets([SIZE] * 9)
    model = loaded(module, "static", tmp_path, (torch.zeros(BATCH, 4, SIZE, 3),))

    assert pools_of(model) == ["mean"]
    assert model.run(sets) == pytest.approx(eager(lambda x: module(x[None]), sets), abs=1e-5)


@pytest.mark.parametrize("route", ["legacy", "script", "pt2"])
def test_logits_strips_the_final_log_softmax(route, tmp_path):
    module, sets = Classifier(), random_sets([4, 6])
    model = loaded(module, route, tmp_path, logits=True)

    assert model.structure.squashing is None
    assert model.run(sets) == pytest.approx(
        eager(lambda x: module.rho(module.phi(x).amax(1)), sets), abs=1e-5
    )


def test_a_per_element_output_points_to_a_pooled_tensor(tmp_path):
    module, sets = Segmenter(), random_sets([4, 6])
    with pytest.raises(InputError, match=r"a value for each element.*--output"):
        loaded(module, "trace", tmp_path).run(sets)
    with pytest.raises(InputError, match=r"no output or tensor named amx.*amax"):
        loaded(module, "trace", tmp_path, output="amx")

    model = loaded(module, "trace", tmp_path, output="amax")
    assert model.run(sets) == pytest.approx(eager(lambda x: module.phi(x).amax(1), sets), abs=1e-5)


def test_roles_can_be_overridden(tmp_path):
    _, weighted = case("MaskAsWeights", "legacy", tmp_path, input=("mask=set", "x=set"))
    _, other = case("TwoSets", "legacy", tmp_path, input=("y=set",))

    assert (weighted.dim, [one.role for one in weighted.signature.inputs]) == (4, ["set", "set"])
    assert (pools_of(other), other.signature.anchor.name) == (["max"], "y")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input": ("z=mask",)}, "inputs are x"),
        ({"input": ("x=sets",)}, "roles are"),
        ({"set_axis": 5}, "axis given"),
    ],
)
def test_wrong_overrides(options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        case("Sum", "legacy", tmp_path, **options)


def test_each_set_runs_with_its_own_context_until_held(tmp_path):
    module, model = case("TwoSets", "script", tmp_path)
    others = np.random.default_rng(1).normal(size=(2, 7, 3))
    sets = replace(random_sets([4, 4]), extras={"y": others})
    model = model.fitted_to(sets)

    def expected(chosen):
        return (
            module(torch.tensor(np.stack(list(sets))).float(), torch.tensor(others[chosen]).float())
            .detach()
            .numpy()
        )

    assert model.run(sets) == pytest.approx(expected([0, 1]), abs=1e-5)
    assert model.run_exact(model.hold(sets)) == pytest.approx(expected([0, 0]), abs=1e-5)


def test_tokens_are_embedded_with_the_models_table(tmp_path):
    module, model = case("PaddingToken", "legacy", tmp_path)
    stored = SetCollection(np.zeros((0, 0)), np.array([0, 2, 5]), np.arange(2), np.array([3, 4, 1, 1, 10]))
    sets = model.prepare(stored)

    assert sets[0] == pytest.approx(module.table.weight[[3, 4]].detach().numpy())
    assert model.run(sets)[1] == pytest.approx(
        module(torch.tensor([[1, 1, 10]]))[0].detach().numpy(), abs=1e-5
    )
    with pytest.raises(InputError, match="set 1 has token 11"):
        model.prepare(replace(stored, tokens=np.array([3, 4, 1, 1, 11])))


def test_the_data_settles_a_free_width(tmp_path):
    module, model = case("PairwiseDistances", "script", tmp_path)
    sets = random_sets([4], dim=5)

    assert (model.fitted_to(sets).dim, model.dim) == (5, 3)
    assert model.fitted_to(sets).run_exact(sets) == pytest.approx(eager(module, sets), abs=1e-5)


def test_data_that_does_not_fit(tmp_path):
    _, model = case("TopThreeMean", "legacy", tmp_path)

    with pytest.raises(InputError, match=r"have 4 features, but .* takes 3"):
        model.prepare(random_sets([5], dim=4))
    with pytest.raises(InputError, match=r"set 1 does not fit.*at least 3 elements"):
        model.run(random_sets([5, 2]))
    with pytest.raises(InputError, match="too large for the float32"):
        model.prepare(SetCollection.from_sets([np.full((3, 3), 1e300)]))


@pytest.mark.parametrize("offset", [0, 1e4])
def test_the_rounding_allowance_covers_the_error(offset, tmp_path):
    _, model = case("Deviation", "legacy", tmp_path)
    sets = random_sets([30] * 40)
    sets = model.as_seen(replace(sets, rows=sets.rows + offset))
    outputs = model.run(sets)
    errors = np.linalg.norm(outputs - model.run_exact(sets), axis=1)

    assert np.all(errors <= model.rounding(sets, outputs))
    assert model.rounding(sets, outputs).max() < 100 * errors.max()


class Cancelling(torch.nn.Module):
    def forward(self, x):
        return (1.7 * x[..., :1]).mean(1) - 1700


@pytest.mark.parametrize("seed", range(6))
def test_cancellation_is_not_taken_for_a_broken_bound(seed, tmp_path):
    sets = 1000 + 0.01 * np.random.default_rng(seed).normal(size=(60, 1, 3)) * [1, 0, 0]
    (probe,) = setaudit.probe(loaded(Cancelling(), "legacy", tmp_path).path, sets, metric="emd").probes

    assert probe.upper == pytest.approx(1.7)


class LargeBesideSmall(torch.nn.Module):
    def forward(self, x):
        return x.sum(1) * torch.tensor([1.0, 0, 0]) + torch.tensor([0, 1e6, 0])


def test_a_large_output_does_not_hide_a_conflict_in_a_small_one(tmp_path):
    sets = [np.ones((1, 3)), np.ones((2, 3))]
    (probe,) = setaudit.probe(loaded(LargeBesideSmall(), "legacy", tmp_path).path, sets, metric="emd").probes

    assert probe.zero_distance_conflicts == 1


class Huber(torch.nn.Module):
    def forward(self, x):
        return (torch.where(x.abs() < 1, x * x / 2, x.abs() - 0.5) + 1000).mean(1) - 1000


def test_a_rounding_staircase_is_no_jump(tmp_path):
    assert loaded(Huber(), "legacy", tmp_path).jump is None
