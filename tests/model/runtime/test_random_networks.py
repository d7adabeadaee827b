"""Random set networks: the set network equals the runtime, and no searched ratio passes a proved bound."""

import numpy as np
import pytest
import torch
from torch import nn

import setaudit
from setaudit.distances.single import set_distance
from tests.support.loading import eager, loaded, random_sets

WIDTH, SIZE = 5, 4
ACTIVATIONS = [nn.ReLU, nn.Tanh, nn.GELU, nn.SiLU, nn.ELU, nn.Mish, nn.Hardswish, nn.Softplus, nn.LeakyReLU]
POOLS = {
    "sum": lambda h: h.sum(1),
    "mean": lambda h: h.sum(1) / h.shape[1],
    "max": lambda h: h.amax(1),
    "min": lambda h: h.min(1)[0],
    "logsumexp": lambda h: h.logsumexp(1),
    "std": lambda h: h.std(1),
    "sort": lambda h: h.sort(1, descending=True)[0][:, 1],
}


class Block(nn.Module):
    def __init__(self, rng, per_element):
        super().__init__()
        self.form = rng.choice(["plain", "residual", "norm", *["pooled back"] * per_element])
        self.pool = rng.choice(["mean", "max", "sum"])
        self.layer = nn.Sequential(nn.Linear(WIDTH, WIDTH), ACTIVATIONS[rng.integers(len(ACTIVATIONS))]())
        self.norm = nn.LayerNorm(WIDTH, eps=0.5)

    def forward(self, h):
        if self.form == "pooled back":
            return self.layer(h - POOLS[self.pool](h)[:, None])
        if self.form == "residual":
            return h + self.layer(h)
        return self.layer(self.norm(h) if self.form == "norm" else h)


class Network(nn.Module):
    def __init__(self, rng):
        super().__init__()
        self.pools = rng.choice(list(POOLS), rng.integers(1, 3), replace=False)
        self.phi = nn.Sequential(nn.Linear(3, WIDTH), *(Block(rng, True) for _ in range(rng.integers(3))))
        self.rho = nn.Sequential(
            nn.Linear(len(self.pools) * WIDTH, WIDTH), *(Block(rng, False) for _ in range(rng.integers(2)))
        )

    def forward(self, x):
        h = self.phi(x)
        return self.rho(torch.cat([POOLS[kind](h) for kind in self.pools], -1))


def searched_ratio(module, metric):
    """Gradient ascent on the float64 module itself, confirmed with the exact distance."""
    x = torch.randn(24, SIZE, 3, dtype=torch.float64, requires_grad=True)
    step = (0.1 * torch.randn_like(x)).requires_grad_()
    optimiser = torch.optim.Adam([x, step], lr=0.05, maximize=True)
    for _ in range(40):
        moved = step.norm(dim=2)
        distance = moved.amax(1) if metric == "hausdorff" else moved.sum(1)
        optimiser.zero_grad()
        ((module(x + step) - module(x)).norm(dim=1) / distance + 1e-12).log().sum().backward()
        optimiser.step()
    with torch.no_grad():
        changes = (module(x + step) - module(x)).norm(dim=1).numpy()
        pairs = zip(x.numpy(), (x + step).numpy(), strict=True)
        return max(changes / [set_distance(a, b, metric).value for a, b in pairs])


@pytest.mark.parametrize("seed", range(18))
def test_random_network(seed, tmp_path):
    torch.manual_seed(seed)
    module, sets = Network(np.random.default_rng(seed)), random_sets([2, SIZE, 13], seed=seed)
    model = loaded(module, ["legacy", "trace", "legacy", "trace", "static", "pt2"][seed % 6], tmp_path)
    sets = sets if model.structure.only_size is None else random_sets([model.fixed_size])

    assert model.exact
    assert model.run_exact(sets) == pytest.approx(eager(module, sets), rel=1e-4, abs=1e-4)
    assert model.run(sets) == pytest.approx(eager(module, sets), rel=1e-4, abs=1e-4)
    if model.structure.only_size is None:
        cells = setaudit.bound(model.path, size=SIZE).bounds
        uppers = {cell.metric: cell.upper for cell in cells if cell.sizes == "equal" and cell.upper}
        assert "matching" in uppers
        for metric in uppers.keys() - {"emd"}:
            assert searched_ratio(module.double(), metric) <= uppers[metric]
