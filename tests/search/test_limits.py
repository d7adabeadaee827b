"""Searches on sets that are run in pieces, and searches that a time limit cuts short."""

import itertools

import numpy as np
import pytest
import torch
from torch import nn

from setaudit import progress
from setaudit.data.collection import SetCollection
from setaudit.model.output import interpret
from setaudit.model.runtime.load import load_model
from setaudit.search import split
from setaudit.search.catalogue import CATALOGUE
from setaudit.search.features import domain_for
from setaudit.search.goal import Goal
from setaudit.search.guide import Effort, Guide
from setaudit.search.search import Logbook, Search
from setaudit.search.verifier import Verifier
from setaudit.threats.domain import Domain
from tests.support.exports import BATCH, SIZE, export

POOLS = {
    "max": lambda h: h.amax(1),
    "mixed": lambda h: h.mean(1) + h.amax(1) + h.sum(1) / 9,
    "attention": lambda h: (h[..., :1].softmax(1) * h).sum(1),
    "centred": lambda h: (h - h.mean(1, keepdim=True)).relu().amax(1),
}
POINTS = np.random.default_rng(0).normal(size=(3, 11, 3)).astype(np.float32).astype(np.float64)


class Pooled(nn.Module):
    def __init__(self, pool):
        super().__init__()
        torch.manual_seed(0)
        self.each, self.pool, self.head = nn.Linear(3, 8), pool, nn.Linear(8, 4)

    def forward(self, x):
        return self.head(self.pool(self.each(x).tanh()))


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    example = (torch.randn(BATCH, SIZE, 3),)
    return {
        name: load_model(export(Pooled(pool), example, "legacy", tmp_path_factory.mktemp(name)))
        for name, pool in POOLS.items()
    }


def search_for(model, attack, amount, task="embedding"):
    sets = SetCollection.from_sets(POINTS)
    outputs, verifier = model.run(sets), Verifier(model, domain_for(model, sets, Domain()))
    goal = Goal(interpret(model, sets, outputs, task, None).output, outputs)
    log = Logbook(Guide(verifier, goal.output.classifies, True, Effort(restarts=2, steps=2)))
    threat = CATALOGUE[attack].budget(amount, verifier.domain)
    return Search(verifier, sets, goal, threat, np.random.default_rng(0), log)


@pytest.fixture
def in_threes(monkeypatch):
    monkeypatch.setattr(split, "PIECE_VALUES", 3 * 8)


@pytest.mark.parametrize("name", ["max", "mixed", "attention"])
def test_gradients_taken_in_pieces_are_those_of_autograd(name, models, in_threes):
    guide, x = search_for(models[name], "pgd", 0.1).guide, torch.tensor(POINTS, requires_grad=True)
    assert len(guide.split.pieces(11)) > 3
    scores, weights = Pooled(POOLS[name]).double()(x), np.random.default_rng(0).normal(size=(3, 4))
    (expected,) = torch.autograd.grad(scores, x, torch.tensor(weights))
    guide.gradients.calibrate(POINTS, POINTS + 0.1, {})
    forward = guide.gradients.forward(POINTS, {})
    np.testing.assert_allclose(forward.outputs, scores.detach(), atol=1e-5)
    np.testing.assert_allclose(forward.gradient(weights), expected, atol=1e-5)
    smoothed = guide.gradients.forward(POINTS, {}, 0.1).gradient(weights)
    assert np.corrcoef(smoothed.ravel(), expected.ravel())[0, 1] > 0.8


@pytest.mark.parametrize("name", ["max", "mixed", "attention"])
def test_greedy_removal_in_pieces_is_that_of_brute_force(name, models, in_threes):
    search, module = search_for(models[name], "drop-worst", 3), Pooled(POOLS[name]).double()
    CATALOGUE["drop-worst"].search(search, 3)
    for points, clean, found in zip(POINTS, search.goal.clean, search.best, strict=True):
        for _ in range(3):
            tried = np.stack([np.delete(points, one, axis=0) for one in range(len(points))])
            points = tried[
                np.linalg.norm(module(torch.tensor(tried)).detach().numpy() - clean, axis=1).argmax()
            ]
        np.testing.assert_array_equal(found, points)


@pytest.mark.parametrize("name", ["max", "centred"])
@pytest.mark.parametrize(
    ("attack", "amount"), [("pgd", 0.01), ("add-worst", 1), ("drop-worst", 1), ("rotate-worst", None)]
)
def test_whenever_time_runs_out_the_unbroken_sets_are_reported(name, attack, amount, models, monkeypatch):
    for allowed in itertools.count():
        polls = itertools.count()
        monkeypatch.setattr(progress, "time_left", lambda polls=polls, most=allowed: next(polls) < most)
        search = search_for(models[name], attack, amount, "classification")
        CATALOGUE[attack].search(search, amount)
        search.result()
        if next(polls) <= allowed:
            break
        assert len(search.log.unfinished) == len(search.unbroken)
        assert any(doubt.subject == "coverage" for doubt in search.log.doubts) == bool(len(search.unbroken))
    assert allowed > 3 and not search.log.unfinished
