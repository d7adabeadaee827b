"""Roundabout spellings that libraries export, each beside a near miss that must not be taken for it."""

import numpy as np
import pytest
import torch
from torch import nn

import setaudit
from setaudit.data.collection import SetCollection
from setaudit.model.runtime.load import load_model
from tests.support.exports import BATCH, SIZE, export
from tests.support.loading import eager, loaded, pools_of, random_sets
from tests.support.spellings import Parts

ROWS = (torch.randn(BATCH * SIZE, 3), torch.arange(BATCH).repeat_interleave(SIZE))


class Given(Parts):
    def __init__(self, compute):
        torch.manual_seed(0)
        super().__init__()
        self.compute, self.table = compute, nn.Embedding(7, 6)

    def forward(self, x):
        return self.rho(self.compute(self, x))


class GivenTwo(Given):
    def forward(self, x, index):
        return self.rho(self.compute(self, x, index))


def upper(model, metric, **options):
    cells = setaudit.bound(model.path, metric=metric, **options).bounds
    return min(cell.upper for cell in cells if cell.upper is not None)


def assert_exact(model, sets):
    assert model.exact
    assert model.run_exact(sets) == pytest.approx(model.run(sets), abs=1e-4)


@pytest.mark.parametrize("route", ["static", "trace"])
@pytest.mark.parametrize(
    "each",
    [
        lambda net, x: torch.stack([net.phi(x[:, i]) for i in range(SIZE)], 1),
        lambda net, x: torch.stack([net.phi(row) for row in x.transpose(0, 1).unbind()]).transpose(0, 1),
        lambda net, x: torch.cat([net.phi(part) for part in x.split(1, 1)], 1),
    ],
)
def test_a_layer_unrolled_over_the_elements_has_the_plain_bound(each, route, tmp_path):
    plain = upper(loaded(Given(lambda net, x: net.phi(x).mean(1)), route, tmp_path), "emd", size=SIZE)
    model = loaded(Given(lambda net, x: each(net, x).mean(1)), route, tmp_path, size=SIZE)

    assert (pools_of(model), model.structure.only_size) == (["mean"], SIZE)
    assert upper(model, "emd", size=SIZE) == pytest.approx(plain)


@pytest.mark.parametrize(
    "each",
    [
        lambda net, x, i: net.phi(x[:, min(i, SIZE - 2)]),
        lambda net, x, i: net.phi(x[:, i]) * (1.000001 if i == 4 else 1),
        lambda net, x, i: net.phi(x[:, i] - x[:, 0]),
    ],
)
def test_a_loop_that_treats_one_position_differently_stays_opaque(each, tmp_path):
    module = Given(lambda net, x: torch.stack([each(net, x, i) for i in range(SIZE)], 1).mean(1))

    assert loaded(module, "static", tmp_path, set_axis=1).structure.net.opaque


def scattered(kind, values, batch, first=None):
    """A pool by a batch vector that starts from zeros, and from `first` too if given."""
    rows, pooled = batch[:, None].expand_as(values), values.new_zeros(BATCH, values.shape[1])
    if first is not None:
        pooled = pooled.scatter_reduce(0, rows, (torch.zeros(1) + first).expand_as(values), kind)
    return pooled.scatter_reduce(0, rows, values, kind)


def flat(compute, folder):
    return load_model(export(GivenTwo(compute), ROWS, "legacy", folder, opset=18))


@pytest.mark.parametrize(
    ("kind", "first", "pools"),
    [
        ("amax", torch.min, ["max"]),
        ("amin", torch.max, ["min"]),
        ("amax", torch.max, None),
        ("amax", lambda h: (h + 1).min(), None),
    ],
)
def test_a_pool_may_start_from_a_value_that_cannot_win(kind, first, pools, tmp_path):
    def compute(net, x, batch):
        h = net.phi(x) - 0.2
        return scattered(kind, h, batch, first(h))

    model = flat(compute, tmp_path)

    if pools is None:
        assert model.structure.net.opaque
    else:
        assert pools_of(model) == pools
        assert_exact(model, random_sets([1, 5, 5]))


@pytest.mark.parametrize(("squash", "conditional"), [(torch.tanh, False), (torch.clone, True)])
def test_a_guarded_softmax_by_a_batch_vector_is_attention(squash, conditional, tmp_path):
    def compute(net, x, batch):
        h = net.phi(x)
        scores = squash(net.score(h))
        powers = (scores - scattered("amax", scores, batch, scores.min())[batch]).exp()
        return scattered("sum", powers / (scattered("sum", powers, batch) + 1e-16)[batch] * h, batch)

    model = flat(compute, tmp_path)

    assert pools_of(model) == ["attention"]
    assert any("score above -20" in one for one in model.structure.assumptions) == conditional
    assert_exact(model, random_sets([1, 5, 5]))


def test_a_scatter_into_some_columns_is_not_a_pool_of_all(tmp_path):
    def compute(net, x, batch):
        return torch.zeros(BATCH, 6).scatter_add(0, batch[:, None], net.phi(x)[:, :1])

    assert flat(compute, tmp_path).structure.net.opaque


def test_a_proof_passes_through_embedded_ids(tmp_path):
    module = GivenTwo(lambda net, x, ids: (net.phi(x) + net.table(ids)).relu().mean(1))
    model = loaded(module, "legacy", tmp_path, (torch.randn(BATCH, SIZE, 3), torch.ones(BATCH, SIZE).long()))
    singles = SetCollection.from_sets([[[0.1, 0.2, 0.3, one]] for one in range(-7, 7)])
    steps = np.linalg.norm(np.diff(model.run(singles), axis=0), axis=1)

    assert model.structure.ids == {3: 7}
    assert_exact(model, singles)
    assert steps.max() <= upper(model, "emd")


def test_ids_that_are_context_cost_nothing(tmp_path):
    module = GivenTwo(lambda net, x, ids: net.phi(x).mean(1) + net.table(ids))
    model = loaded(module, "legacy", tmp_path, (torch.randn(BATCH, SIZE, 3), torch.ones(BATCH).long()))
    held = upper(model, "emd")

    assert [one.role for one in model.signature.inputs] == ["set", "context"]
    assert held == pytest.approx(
        upper(loaded(Given(lambda net, x: net.phi(x).mean(1)), "legacy", tmp_path), "emd")
    )


@pytest.mark.parametrize(
    ("keep", "reach"),
    [
        (lambda x: 1 - ((x * x).sum(-1) < 0.01).float(), 0.1),
        (lambda x: x.norm(dim=-1) > 1e-3, 1e-3),
        (lambda x: x.abs().amax(-1) >= 0.05, 0.05),
        (lambda x: (x * x).sum(-1) > 0.2, None),
        (lambda x: x[..., 0].abs() > 0.01, None),
        (lambda x: x.sum(-1).abs() > 0.01, None),
    ],
)
def test_a_small_threshold_on_a_norm_is_a_mask(keep, reach, tmp_path):
    module = Given(lambda net, x: (net.phi(x) * keep(x).unsqueeze(-1)).sum(1))
    model = loaded(module, "legacy", tmp_path)
    mask = model.structure.derived_mask

    assert (mask and mask.reach) == (reach and pytest.approx(reach))
    if reach:
        sets = SetCollection.from_sets([[[1, 0, 0], [0, share * reach, 0]] for share in (1.1, 0.9)])
        assert pools_of(model) == ["sum*"]
        assert list(model.covers(sets)) == [True, False]
        assert f"such as ({0.99 * reach:g}, 0, 0)" in model.structure.assumptions[0]


def of_distances(net, x):
    squares = ((x[:, :, None] - x[:, None]) ** 2).sum(-1, keepdim=True)
    return net.phi(squares.expand(-1, -1, -1, 3)).mean((1, 2))


@pytest.mark.parametrize(
    ("compute", "claimed"),
    [(of_distances, True), (lambda net, x: of_distances(net, x) + net.phi(x).mean(1), False)],
)
def test_distances_are_claimed_only_if_nothing_else_reads_the_coordinates(compute, claimed, tmp_path):
    module, sets = Given(compute), random_sets([5])
    mirrored = np.allclose(eager(module, sets), eager(module, [-sets[0]]), atol=1e-6)

    assert loaded(module, "legacy", tmp_path).structure.pairwise_distances == claimed == mirrored


def test_reductions_that_only_choose_elements_are_not_pools(tmp_path):
    def compute(net, x):
        far = (x - x.mean(1, keepdim=True)).norm(dim=-1)
        chosen = (far / far.amax(1, keepdim=True)).topk(3)[1]
        return net.phi(x.gather(1, chosen[..., None].expand(-1, -1, 3))).amax(1) + net.phi(x).sum(1)

    assert pools_of(loaded(Given(compute), "legacy", tmp_path)) == ["sum"]
