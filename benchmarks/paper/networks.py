"""The networks of appendix D of "On the Lipschitz Continuity of Set Aggregation Functions"."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from setaudit.data.collection import SetCollection

WIDTH = 64


class SetNetwork(nn.Module):
    """`last(relu(hidden(pool(phi(x)))))`. A deep `phi` has two layers and a shallow one is affine."""

    def __init__(self, dim: int, classes: int, pool: str, deep: bool, dropout: float) -> None:
        super().__init__()
        self.pool = pool
        self.phi = nn.Sequential(nn.Linear(dim, WIDTH))
        if deep:
            self.phi.extend([nn.ReLU(), nn.Dropout(dropout), nn.Linear(WIDTH, WIDTH)])
        if pool == "attention":
            self.score = nn.Sequential(nn.Linear(WIDTH, WIDTH, False), nn.Tanh(), nn.Linear(WIDTH, 1, False))
        self.hidden = nn.Linear(WIDTH, WIDTH)
        self.last = nn.Sequential(nn.ReLU(), nn.Dropout(dropout), nn.Linear(WIDTH, classes))

    def forward(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """The logits and the second-to-last layer, for `[batch, n, dim]`."""
        hidden = self.hidden(self._aggregate(self.phi(points)))
        return self.last(hidden), hidden

    def logits(self, sets: SetCollection) -> Tensor:
        """The logits of a training batch. Each distinct token goes through `phi` once."""
        if sets.tokens is None:
            return self(torch.from_numpy(sets.rows).float().view(len(sets), -1, sets.dim))[0]
        distinct, position = torch.from_numpy(sets.tokens).unique(return_inverse=True)
        latent = self.phi(torch.from_numpy(sets.rows)[distinct].float())
        starts = torch.from_numpy(sets.offsets[:-1])
        return self.last(self.hidden(functional.embedding_bag(position, latent, starts, mode=self.pool)))

    def _aggregate(self, latent: Tensor) -> Tensor:
        match self.pool:
            case "sum":
                return latent.sum(dim=1)
            case "mean":
                return latent.mean(dim=1)
            case "max":
                return latent.max(dim=1).values
        return (self.score(latent).softmax(dim=1) * latent).sum(dim=1)
