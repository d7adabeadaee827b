"""Rows that a model appends to its set, such as a transformer's class token."""

import pytest
import torch
from torch import nn

import setaudit
from tests.support.exports import BATCH, SIZE, export
from tests.support.loading import eager, loaded, random_sets


class WithTokens(nn.Module):
    def __init__(self, compute, count=1):
        torch.manual_seed(0)
        super().__init__()
        self.compute, self.first, self.last = compute, nn.Linear(3, 4), nn.Linear(4, 3)
        self.tokens, self.places = (
            nn.Parameter(torch.randn(1, count, 4)),
            nn.Parameter(torch.randn(SIZE + 1, 4)),
        )
        self.block = nn.TransformerEncoderLayer(4, 2, 6, 0.0, batch_first=True, norm_first=True)
        self.attention = nn.MultiheadAttention(4, 2, batch_first=True)

    def forward(self, x):
        return self.last(self.compute(self, self.tokens.expand(x.shape[0], -1, -1), self.first(x)))


class Masked(WithTokens):
    def forward(self, x, mask):
        tokens, hidden = self.tokens.expand(x.shape[0], -1, -1), mask == 0
        rows = torch.cat([tokens, self.first(x)], 1)
        hidden = self.compute(torch.zeros_like(hidden[:, :1]), hidden)
        return self.last(self.attention(tokens, rows, rows, key_padding_mask=hidden)[0][:, 0])


def cat(*parts):
    return torch.cat(parts, 1)


def attended(net, rows, **options):
    return rows + net.attention(rows, rows, rows, **options)[0]


INVARIANT = {
    "encoder": lambda net, t, h: net.block(cat(t, h))[:, 0],
    "two layers": lambda net, t, h: attended(net, attended(net, cat(t, h)))[:, 0],
    "token last": lambda net, t, h: attended(net, cat(h, t))[:, -1],
    "both ends": lambda net, t, h: attended(net, cat(t, h, -t))[:, 0],
    "class attention": lambda net, t, h: net.attention(t, *[cat(t, h)] * 2)[0][:, 0],
    "registers dropped": lambda net, t, h: attended(net, cat(t, h))[:, t.shape[1] :].amax(1),
    "mean of all rows": lambda net, t, h: attended(net, cat(t, h)).mean(1),
    "pooled token": lambda net, t, h: cat(h.mean(1, keepdim=True), h).tanh().logsumexp(1),
}
BY_POSITION = {
    "first element": lambda net, t, h: attended(net, cat(t, h))[:, 1],
    "token at the other end": lambda net, t, h: attended(net, cat(h, t))[:, 0],
    "one element dropped": lambda net, t, h: cat(t, h)[:, :-1].mean(1),
    "positions": lambda net, t, h: attended(net, cat(t, h) + net.places)[:, 0],
    "misaligned": lambda net, t, h: (cat(t, h) * cat(h, t)).sum(1),
    "causal": lambda net, t, h: attended(
        net, cat(t, h), attn_mask=torch.ones(SIZE + 1, SIZE + 1).triu(1) > 0
    )[:, -1],
    "rows as features": lambda net, t, h: cat(t, h).reshape(h.shape[0], 4, -1).sum(2),
}


def assert_exact(model, sizes):
    assert model.exact, [node.op.reason for node in model.structure.net.opaque]
    sets = random_sets(sizes)
    assert model.run_exact(sets) == pytest.approx(model.run(sets), abs=1e-4)


@pytest.mark.parametrize(("route", "count"), [("static", 1), ("trace", 2)])
@pytest.mark.parametrize("name", INVARIANT)
def test_the_network_computes_what_the_file_does(name, route, count, tmp_path):
    model = loaded(WithTokens(INVARIANT[name], count), route, tmp_path)

    assert_exact(model, [SIZE] * 3 if route == "static" else [2, 5, 9])
    assert route == "static" or model.structure.only_size is None


@pytest.mark.parametrize("name", ["mean of all rows", "token last"])
def test_a_fixed_file_runs_other_sizes_as_its_source_does_or_not_at_all(name, tmp_path):
    module, sets = WithTokens(INVARIANT[name]), random_sets([4])
    model = loaded(module, "static", tmp_path)

    assert model.refusal(4) or model.run(sets) == pytest.approx(eager(module, sets), abs=1e-4)


@pytest.mark.parametrize("route", ["legacy", "pt2", "dynamo"])
def test_an_encoder_is_read_from_every_exporter(route, tmp_path):
    assert_exact(loaded(WithTokens(INVARIANT["encoder"]), route, tmp_path, size=SIZE), [SIZE] * 3)


@pytest.mark.parametrize("route", ["static", "trace"])
def test_padding_is_hidden_only_if_the_mask_is_joined_as_the_rows_are(route, tmp_path):
    example = torch.randn(BATCH, SIZE, 3), torch.ones(BATCH, SIZE)
    model = loaded(Masked(cat), route, tmp_path, example)
    assert_exact(model, [2, 5, 9])
    assert all(pool.masked for pool in model.structure.pools)
    assert not loaded(Masked(lambda token, rows: cat(rows, token)), route, tmp_path, example).exact


@pytest.mark.parametrize("name", ["two layers", "class attention"])
def test_the_certified_change_holds_under_attack_and_is_nearly_attained(name, tmp_path):
    path = export(WithTokens(INVARIANT[name]), (torch.randn(BATCH, SIZE, 3),), "trace", tmp_path)
    result = setaudit.perturb(path, random_sets([4] * 4), attack="pgd", eps=[0.003, 0.2], task="embedding")
    small, large = ((row.output_change, row.certified_change) for row in result.attacks)

    assert small[0].max <= small[1].max <= 1.3 * small[0].max
    assert large[0].max <= large[1].max


@pytest.mark.parametrize("route", ["static", "trace"])
@pytest.mark.parametrize("name", BY_POSITION)
def test_a_model_that_sees_positions_stays_opaque(name, route, tmp_path):
    assert loaded(WithTokens(BY_POSITION[name]), route, tmp_path, set_axis=1, size=SIZE).structure.net.opaque
