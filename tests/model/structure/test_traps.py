"""Models that look provable and are not. None may get a structure that it does not have."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import setaudit
from setaudit.data.collection import SetCollection
from setaudit.errors import InputError
from setaudit.model.runtime.load import load_model
from tests.support.exports import BATCH, SIZE, export
from tests.support.loading import eager, failed, loaded, pools_of, random_sets
from tests.support.spellings import CASES, Parts


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class BakedDivisor(Parts):
    def forward(self, x):
        return self.rho(self.phi(x).sum(1) / 9.0)


class FixedWindow(Parts):
    def forward(self, x):
        return self.rho(F.max_pool1d(self.phi(x).transpose(1, 2), 9).squeeze(2))


class SizeBranch(Parts):
    def forward(self, x):
        if x.shape[1] > 40:
            return self.rho(self.phi(x).sum(1))
        return self.rho(self.phi(x).mean(1))


class CappedCount(Parts):
    def forward(self, x):
        return self.rho(self.phi(x).sum(1) / torch.ones_like(x[..., :1]).sum(1).clamp(max=100))


class Prefix(Parts):
    def forward(self, x):
        return self.rho(self.phi(x[:, :200]).mean(1))


class FirstElement(Parts):
    def forward(self, x):
        return self.rho(self.phi(x).mean(1) + 0.1 * self.phi(x[:, 0]))


class Positional(Parts):
    def forward(self, x):
        return self.rho(self.phi(x + torch.arange(x.shape[1])[:, None]).mean(1))


class Neighbours(Parts):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(3, 6, 3, padding=1)

    def forward(self, x):
        return self.rho(self.conv(x.transpose(1, 2)).amax(2))


class WriteThroughView(Parts):
    def forward(self, x):
        h = self.phi(x)
        h[:, :, :2].mul_(50)
        return self.rho(h.mean(1))


class DataBranch(Parts):
    def forward(self, x):
        h = self.phi(x).mean(1)
        if bool(x.amax() > 20):
            h = -h
        return self.rho(h)


class HardGate(Parts):
    def forward(self, x):
        return self.rho((self.phi(x) * (x[..., :1] > 0)).mean(1))


class Rounded(Parts):
    def forward(self, x):
        return self.rho(torch.round(4 * self.phi(x)).mean(1))


class HardTopK(Parts):
    def forward(self, x):
        h = self.phi(x)
        chosen = self.score(h).topk(2, dim=1)[1]
        return self.rho(h.gather(1, chosen.expand(-1, -1, 6)).mean(1))


class BatchStatistics(Parts):
    def forward(self, x):
        z = self.phi(x).mean(1)
        return self.rho(z - z.mean(0))


class UnknownOperator(Parts):
    def forward(self, x):
        return self.rho(self.phi(x).cumsum(-1).amax(1))


class LeftInTraining(Parts):
    def forward(self, x):
        return self.rho(F.dropout(self.phi(x), 0.5, True).mean(1))


def proved(model, **options):
    return [cell for cell in setaudit.bound(model.path, **options).bounds if cell.status == "proved"]


def test_a_baked_divisor_is_not_a_mean(tmp_path):
    assert pools_of(loaded(BakedDivisor(), "legacy", tmp_path)) == ["sum"]


def test_a_baked_divisor_is_not_resized(tmp_path):
    model = loaded(BakedDivisor(), "static", tmp_path)

    assert pools_of(model) == ["mean"]
    with pytest.raises(
        InputError, match=r"only sets of 9 elements, not 10.*stand for the set size.*--points 9"
    ):
        model.run(random_sets([10]))


def test_a_capped_count_is_not_a_mean(tmp_path):
    module = CappedCount()
    model, sets = loaded(module, "script", tmp_path), random_sets([5, 150])

    assert pools_of(model) == ["sum"]
    assert model.run_exact(sets) == pytest.approx(eager(module, sets), abs=1e-4)


@pytest.mark.parametrize("route", ["legacy", "script"])
def test_a_fixed_window_is_a_pool_only_at_its_size(route, tmp_path):
    anywhere = loaded(FixedWindow(), route, tmp_path)
    at_size = loaded(FixedWindow(), route, tmp_path, size=SIZE)

    assert (anywhere.invariant, anywhere.structure.only_size) == (False, SIZE)
    assert (at_size.invariant, pools_of(at_size)) == (True, ["max"])
    assert {cell.sizes for cell in proved(at_size, size=SIZE)} == {"equal"}


def test_a_branch_on_the_size_is_proved_only_for_the_stated_size(tmp_path):
    assert pools_of(loaded(SizeBranch(), "script", tmp_path, size=40)) == ["mean"]
    model = loaded(SizeBranch(), "script", tmp_path, size=41)

    assert pools_of(model) == ["sum"]
    assert {cell.sizes for cell in proved(model, size=41)} == {"equal"}
    assert list(model.covers(random_sets([40, 41]))) == [False, True]


@pytest.mark.parametrize("route", ["legacy", "script"])
def test_a_slice_beyond_the_traced_size_is_noticed(route, tmp_path):
    assert {cell.sizes for cell in proved(loaded(Prefix(), route, tmp_path), size=50)} == {"equal"}


@pytest.mark.parametrize("route", ["legacy", "script"])
@pytest.mark.parametrize("module", [FirstElement, Positional, Neighbours])
def test_order_dependence_comes_with_its_input(module, route, tmp_path):
    model = loaded(module(), route, tmp_path)
    (check,) = (check for check in model.checks if check.name == "order")
    first, second = model.run(SetCollection.from_sets(check.sets))

    assert model.invariant is False
    assert model.structure.net.opaque
    assert sorted(map(tuple, check.sets[0])) == sorted(map(tuple, check.sets[1]))
    assert np.linalg.norm(first - second) == pytest.approx(check.change, rel=1e-3)


@pytest.mark.parametrize("route", ["script", "trace", "pt2"])
def test_a_write_through_a_view_is_not_lost(route, tmp_path):
    model = loaded(WriteThroughView(), route, tmp_path)

    assert model.structure.net.opaque[0].name == "mul_"
    assert not proved(model)


@pytest.mark.parametrize(
    ("module", "node"), [(DataBranch, "If"), (HardGate, "gt"), (Rounded, "round"), (HardTopK, "topk")]
)
def test_a_discontinuity_is_named_and_shown(module, node, tmp_path):
    source = module()
    model = loaded(source, "script", tmp_path)
    jump = model.jump
    first, second = eager(source, [jump.x, jump.y])

    assert jump.node == node
    assert jump.step < 1e-4
    assert np.linalg.norm(first - second) > 100 * jump.step
    assert not proved(model)


def test_a_derived_mask_covers_only_real_elements(tmp_path):
    model = load_model(export(*CASES["MaskFromNorm"].build(), "legacy", tmp_path))
    sets = SetCollection.from_sets([[[1, 0, 0], [0, 2, 0]], [[1, 0, 0], [0, 0, 0]]])

    assert list(model.covers(sets)) == [True, False]
    assert all(any("non-zero" in one for one in cell.assumptions) for cell in proved(model))
    assert model.jump.change > 100 * model.jump.step


def test_batch_statistics_are_found_and_sets_run_alone(tmp_path):
    module = BatchStatistics()
    model, sets = loaded(module, "legacy", tmp_path), random_sets([5, 5, 5])

    assert failed(model) == ["batch"]
    assert model.run(sets) == pytest.approx(eager(module, sets), abs=1e-5)
    assert not proved(model)


@pytest.mark.parametrize("route", ["legacy", "trace", "pt2"])
def test_an_unknown_operator_is_named_and_the_model_still_runs(route, tmp_path):
    module = UnknownOperator()
    model, sets = loaded(module, route, tmp_path), random_sets([4, 6])
    cells = setaudit.bound(model.path).bounds

    assert (pools_of(model), model.invariant, model.invariant_evidence) == (["max"], True, "observed")
    assert all(cell.upper is None for cell in cells)
    assert any("cumsum" in cell.reason.lower() for cell in cells)
    assert model.run(sets) == pytest.approx(eager(module, sets), abs=1e-5)


@pytest.mark.parametrize("route", ["script", "dynamo"])
def test_training_mode_is_found(route, tmp_path):
    model = loaded(LeftInTraining(), route, tmp_path)

    assert failed(model) == ["inference mode", "repeatable"]
    assert model.invariant is None
    assert not proved(model)


class Gain(Parts):
    def forward(self, x, mask, discount):
        h = self.phi(x) * mask.unsqueeze(-1)
        return self.rho(h.sum(1) / mask.sum(1, keepdim=True)) * discount.unsqueeze(-1)


class Flagged(Parts):
    def forward(self, x, mask, flag):
        h = self.phi(x) * (1 + 50 * (~flag).float().unsqueeze(-1))
        return self.rho((h * mask.unsqueeze(-1)).sum(1))


@pytest.mark.parametrize(
    ("module", "extra", "role"),
    [
        (Gain, torch.ones(BATCH, dtype=torch.int64), "context"),
        (Flagged, torch.ones(BATCH, SIZE).bool(), "set"),
    ],
)
def test_an_input_beside_the_mask_is_not_pinned(module, extra, role, tmp_path):
    example = (torch.randn(BATCH, SIZE, 3), torch.ones(BATCH, SIZE), extra)
    model = loaded(module(), "legacy", tmp_path, example)

    assert [one.role for one in model.signature.inputs] == ["set", "mask", role]


class MaskFromSum(Parts):
    def forward(self, x):
        return self.rho((self.phi(x) * (x.sum(-1, keepdim=True) != 0)).sum(1))


def test_a_mask_that_drops_more_than_zero_rows_says_so(tmp_path):
    model = loaded(MaskFromSum(), "legacy", tmp_path)

    assert "such as (1, -1, 0)" in model.structure.assumptions[0]
    assert not model.covers(SetCollection.from_sets([[[1, -1, 0], [1, 2, 3]]]))[0]


class ZeroedMaximum(Parts):
    def forward(self, x, mask):
        return self.rho(((self.phi(x) + 2) * mask.unsqueeze(-1)).amax(1))


def test_padding_that_only_sometimes_leaks_limits_a_fixed_size_proof(tmp_path):
    model = loaded(
        ZeroedMaximum(), "static", tmp_path, (torch.randn(BATCH, SIZE, 3), torch.ones(BATCH, SIZE))
    )

    assert not model.pads
    assert {cell.sizes for cell in proved(model)} == {"equal"}


class Counting(Parts):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.ones(()))

    def forward(self, x):
        self.calls.add_(1e-7)
        return self.rho(self.phi(x).mean(1)) * self.calls


class LargeBatches(Parts):
    def forward(self, x):
        z = self.phi(x).mean(1)
        if x.size(0) > 16:
            z = z - z.mean(0)
        return self.rho(z)


class AliasedByBranch(Parts):
    def forward(self, x):
        h = self.phi(x)
        g = h if bool(x.max() > 50) else h.clone()
        g.mul_(50)
        return self.rho(h.mean(1))


class Unsorted(Parts):
    def forward(self, x):
        return self.rho(self.phi(x).topk(3, dim=1, sorted=False)[0][:, 0])


@pytest.mark.parametrize("module", [Counting, LargeBatches, AliasedByBranch, Unsorted])
def test_behaviour_that_a_few_runs_miss_is_not_proved(module, tmp_path):
    assert not proved(loaded(module(), "script", tmp_path))


class SigmoidInPlace(Parts):
    def forward(self, x):
        return self.rho(self.phi(x).mean(1)).sigmoid_()


def test_logits_never_falls_back_to_an_earlier_tensor(tmp_path):
    with pytest.raises(InputError, match="--logits cannot reach"):
        loaded(SigmoidInPlace(), "script", tmp_path, logits=True)
