"""Gathers of nearest neighbours are recovered as they run, and near misses are not."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from setaudit.network import ops
from setaudit.network.evaluate import evaluate
from tests.support.loading import eager, loaded, pools_of, random_sets


class Edges(nn.Module):
    def __init__(self, fetch, axis, largest):
        torch.manual_seed(0)
        super().__init__()
        self.fetch, self.axis, self.largest = fetch, axis, largest
        self.score, self.edge = nn.Linear(3, 3), nn.Linear(12, 2)

    def forward(self, x):
        chosen = (self.score(x) @ x.transpose(1, 2)).topk(5, self.axis, self.largest)[1]
        near = self.fetch(x, chosen.transpose(self.axis, 2)[..., 1:])
        return self.edge((near - x[:, :, None]).flatten(2)).relu().amax(1)


def flat(x, chosen, offset=lambda sets: sets):
    sets, size = x.shape[:2]
    rows = chosen + offset(torch.arange(sets)).view(-1, 1, 1) * size
    return x.reshape(-1, 3)[rows.reshape(-1)].view(sets, size, 4, 3)


def indexed(x, chosen):
    return x[torch.arange(x.shape[0]).view(-1, 1, 1).expand_as(chosen), chosen]


def along(x, chosen):
    return x.gather(1, chosen.flatten(1)[..., None].expand(-1, -1, 3)).view(x.shape[0], -1, 4, 3)


def over_pairs(x, chosen):
    return x[:, None].expand(-1, x.shape[1], -1, -1).gather(2, chosen[..., None].expand(-1, -1, -1, 3))


class Sorting(ops.Op):
    def __init__(self, count):
        self.count = count

    def compute(self, run, node, scores, values):
        best = np.argsort(-scores[0, ..., 0], axis=1)[:, : self.count]
        return values[0][best].reshape(1, len(best), -1)


@pytest.mark.parametrize(
    ("fetch", "axis", "largest", "route"),
    [
        (flat, 2, True, "legacy"),
        (flat, 1, False, "trace"),
        (flat, 2, False, "static"),
        (indexed, 2, False, "legacy"),
        (indexed, 1, True, "trace"),
        (along, 1, True, "legacy"),
        (over_pairs, 2, True, "trace"),
    ],
)
def test_neighbours_are_those_that_torch_fetches(fetch, axis, largest, route, tmp_path):
    module, sets = Edges(fetch, axis, largest), random_sets([9])
    model = loaded(module, route, tmp_path)
    (nearest,) = model.structure.net.opaque
    net = model.structure.net.rewrite(
        lambda node: replace(node, op=Sorting(node.op.count)) if isinstance(node.op, ops.Nearest) else None
    )

    assert "topk" in nearest.name.lower() and not model.exact
    assert (pools_of(model), model.structure.least_size) == (["max"], 5)
    assert np.allclose(evaluate(net, sets[0][None]), eager(module, sets), atol=1e-5)


@pytest.mark.parametrize(
    "fetch",
    [
        lambda x, chosen: flat(x, chosen, lambda sets: sets.flip(0)),
        lambda x, chosen: flat(x, chosen, lambda sets: sets * 0),
        lambda x, chosen: along(x, (chosen - 1).abs()),
    ],
)
def test_other_rows_are_no_neighbours(fetch, tmp_path):
    model = loaded(Edges(fetch, 2, True), "legacy", tmp_path)
    assert model.misread or not all(isinstance(node.op, ops.Nearest) for node in model.structure.net.opaque)
