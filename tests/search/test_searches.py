"""Searches on models whose worst case is known in closed form, and their checks of themselves."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from setaudit import perturb
from setaudit.commands.perturb.options import PerturbOptions
from setaudit.data.collection import SetCollection
from setaudit.options.build import declared_options
from setaudit.search.catalogue import CATALOGUE, Attack
from setaudit.search.features import categories
from setaudit.threats.threat import Move
from tests.support.exports import BATCH, SIZE, export

DIM, EPS = 12, 0.05
DIRECTION = torch.tensor([1.0, -1] * (DIM // 2)) / DIM**0.5
LEADS = np.array([0.3, 0.6, 0.85, 0.85, 1.3, 1.6, 2.0, 3.0]) * EPS
"""How far each set's mean lies along DIRECTION. A move of EPS can flip the first four, and no more."""


def sets_at(leads):
    points = np.random.default_rng(0).normal(size=(len(leads), 30, DIM)) / 2
    return points - points.mean(axis=1, keepdims=True) + leads[:, None, None] * DIRECTION.numpy()


class Side(nn.Module):
    """Class 1 if the mean lies along DIRECTION, with something in the way of the gradient."""

    def __init__(self, before=None, after=None):
        super().__init__()
        self.before, self.after = before or (lambda x: x), after or (lambda y: y)

    def forward(self, x):
        lead = (self.before(x) * DIRECTION).sum(-1).mean(1)
        return self.after(torch.stack([-lead, lead], 1))


def attacked(module, folder, route="legacy", leads=LEADS, **options):
    path = export(module, (torch.randn(BATCH, SIZE, DIM),), route, folder)
    options = {"attack": "pgd", "eps": EPS, "certify": "none", "max_accuracy_drop": 0.99, **options}
    result = perturb(path, (sets_at(leads), np.ones(len(leads), int)), **options)
    return result.attacks[0], result.exit_code


def ripple(x):
    return x + 1e-4 * torch.sin(1e5 * x)


def in_sorted_order(x):
    return x.gather(1, x[..., :1].argsort(1).expand(-1, -1, DIM))


MASKS = {
    "none": Side(),
    "ripple": Side(ripple),
    "ripple behind a sort": Side(lambda x: ripple(in_sorted_order(x))),
    "rounding": Side(lambda x: torch.round(500 * x) / 500),
    "rounding behind a sort": Side(lambda x: torch.round(500 * in_sorted_order(x)) / 500),
    "steep tanh": Side(after=lambda y: torch.tanh(1e4 * y)),
    "clipped softmax": Side(in_sorted_order, lambda y: (1e4 * y).softmax(1).clamp(0.1, 0.9)),
    "two sigmoids": Side(in_sorted_order, lambda y: torch.cat([1 - (p := (1e4 * y[:, 1:]).sigmoid()), p], 1)),
    "no rule": Side(lambda x: 50 * nn.functional.selu(x / 50 + 1) / 1.0507 - 50),
}


@pytest.mark.parametrize("name", MASKS)
def test_the_worst_case_is_found_behind_a_mask(name, tmp_path):
    row, _ = attacked(MASKS[name], tmp_path)
    assert row.accuracy == 0.5
    assert row.reliable


def test_a_model_that_shows_nothing_is_flagged_and_cannot_pass(tmp_path):
    row, code = attacked(Side(after=lambda y: (y > 0).float()), tmp_path, leads=LEADS[2:])
    assert not row.reliable and "nothing to follow" in str(row.doubts) and code == 3


def test_a_gradient_that_lies_is_flagged(tmp_path):
    row, code = attacked(Side(lambda x: 2 * in_sorted_order(x).detach() - x), tmp_path, "trace")
    assert row.accuracy == 0.5 and "mislead" in str(row.doubts) and code == 3


def test_a_search_with_too_few_steps_is_flagged(tmp_path):
    assert attacked(Side(), tmp_path, steps=2)[1] == 3


def test_a_rival_that_starts_far_behind_is_found(tmp_path):
    def three(y):
        return torch.stack([0 * y[:, 0] - 0.001, 0 * y[:, 0], 100 * y[:, 0]], 1)

    assert attacked(Side(after=three), tmp_path)[0].accuracy == 0.5


def test_a_random_model_is_broken_and_its_luck_is_not_counted(tmp_path):
    noisy = Side(lambda x: x + 0.01 * torch.randn_like(x))
    row, _ = attacked(
        noisy, tmp_path, "trace", np.array([0.5] * 4 + [1.3] * 4) * EPS, allow="repeatable", set_axis=1
    )
    assert row.accuracy == 0.5


@pytest.mark.parametrize(("angle", "accuracy"), [(19, 1), (21, 0.5), (41, 0), (None, 0)])
def test_the_worst_rotation_keeps_to_its_angle(angle, accuracy, tmp_path):
    class Upright(nn.Module):
        def forward(self, x):
            top = (x * x[..., 3:]).sum(1)[:, 2:3]
            return torch.cat([-top, top], 1)

    tilts = np.radians([20, 40])
    arms = np.stack([np.cos(tilts), 0 * tilts, np.sin(tilts), np.ones(2)], axis=1)
    sets = np.stack([arms, -arms, 0 * arms + [0, 1, 0, 0], 0 * arms - [0, 1, 0, 0]], axis=1)
    path = export(Upright(), (torch.randn(BATCH, SIZE, 4),), "legacy", tmp_path)
    row = perturb(path, (sets, np.ones(2, int)), attack="rotate-worst", angle=angle).attacks[0]
    assert row.accuracy == accuracy


@pytest.mark.parametrize("route", ["legacy", "trace"])
def test_tokens_are_swapped_along_the_gradient(route, tmp_path):
    class Words(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Embedding.from_pretrained(torch.arange(40.0)[:, None] * torch.ones(3))

        def forward(self, x):
            vectors = self.table(x)
            total = vectors.gather(1, vectors.argsort(1)).mean((1, 2))
            return torch.stack([total - 23.95, 23.95 - total], 1)

    path = export(Words(), (torch.randint(40, (BATCH, SIZE)),), route, tmp_path)
    tokens = np.concatenate([np.tile(np.arange(10, 31), 10), np.arange(40)])
    np.savez(tmp_path / "words.npz", token_ids=tokens, offsets=[0, 210, 250], labels=[1, 1])
    row = perturb(path, tmp_path / "words.npz", attack="pgd", eps=4.01 * 3**0.5, certify="none").attacks[0]
    assert row.accuracy == 0.5 and "gradients" in row.method


def test_categories_are_told_from_quantities():
    random = np.random.default_rng(0)
    one_hot = np.eye(4)[random.choice([0, 1, 3], 400)]
    others = [random.normal(size=400), random.choice([-211, 22, 130], 400), random.integers(28, size=400)]
    rows = np.column_stack([*others, one_hot, random.integers(2, size=400), np.zeros(400)])
    assert categories(rows, range(9)) == [("id", (1,)), ("one-hot", (3, 4, 5, 6)), ("flag", (7,))]
    assert categories(rows[:10], range(9)) == []


def test_flags_stay_valid_unless_the_user_gives_their_unit(tmp_path):
    sets = sets_at(LEADS)
    sets[..., 3] = sets[..., 3] > 0
    path, saved = export(Side(), (torch.randn(BATCH, SIZE, DIM),), "legacy", tmp_path), tmp_path / "out.npz"
    for attack, scale in [("pgd", None), ("add-worst", None), ("jitter", None), ("jitter", [1] * DIM)]:
        perturb(path, sets, attack=attack, eps=0.3, scale=scale, certify="none", save=saved)
        assert np.isin(np.load(saved)["points"][..., 3], (0, 1)).all() == (scale is None)


def test_the_recipe_for_a_new_attack(tmp_path, monkeypatch):
    """A proposer and a search, an entry in the catalogue, and a name among the choices."""

    def unchanged(sets: SetCollection, eps, domain, rng):
        return list(sets)

    def drift(search, eps):
        for _, which in search.rounds(1):
            search.offer(which, [search.clean[index] - 5 * eps * DIRECTION.numpy() for index in which])

    monkeypatch.setitem(CATALOGUE, "drift", Attack("eps", lambda eps, domain: Move(eps), unchanged, drift))
    declared = declared_options(PerturbOptions)
    spec = replace(declared["attack"].spec, choices=tuple(CATALOGUE))
    monkeypatch.setitem(declared, "attack", replace(declared["attack"], spec=spec))
    row, code = attacked(Side(), tmp_path, attack="drift", certify="auto", max_accuracy_drop=0.4)
    assert (row.accuracy, row.certified_accuracy, code) == (0.5, 0.5, 1)  # its steps were cut to eps
