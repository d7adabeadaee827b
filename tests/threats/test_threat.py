"""The budgets refuse what is not allowed, and their distances hold against exact solvers."""

from dataclasses import replace

import numpy as np
import pytest

from setaudit.commands.perturb.options import ATTACKS
from setaudit.data.collection import SetCollection
from setaudit.search.catalogue import CATALOGUE
from setaudit.threats import blind
from setaudit.threats.domain import Domain
from setaudit.threats.threat import Edit, Move, Rigid, survivors
from tests.support.chains import cube
from tests.support.distances import reference
from tests.support.probe import clouds

SETS = SetCollection.from_sets(np.clip(one, -2, 2) for one in clouds(6, (3, 7)))


def space(scale=(1, 1, 1), confined=False, dtype=np.float32, box=None):
    def cast(rows):
        return rows.astype(dtype).astype(float)

    box = box or cube(3, -2, 2)
    elements = SETS.rows if confined else np.vstack([SETS.rows, box.low, box.high])
    fields = {"scale": np.array(scale, float), "elements": elements, "cast": cast, "coordinates": (0, 1, 2)}
    return Domain(box=box if confined else None, **fields)


def allowed(budget, change, **options):
    after = SETS.with_sets(change(one.copy()) for one in SETS)
    return budget.enforce(SETS, after, space(**options))[1]


def test_every_attack_can_be_chosen():
    assert set(CATALOGUE) == set(ATTACKS)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("radius", [0.3, 1e-3, 1e-9])
def test_moves_stay_in_budget_after_rounding(dtype, radius):
    valid = space((1, 0.1, 0), confined=True, dtype=dtype)
    before = SETS.with_sets(valid.cast(one) for one in SETS)
    wild = before.with_sets(one + 5 for one in before)
    after, _ = Move(radius).enforce(before, wild, valid)
    steps = after.rows - before.rows
    lengths = np.linalg.norm(steps[:, :2] / [1, 0.1], axis=1)
    assert lengths.max() <= radius and not steps[:, 2].any() and after.rows.max() <= 2
    assert np.array_equal(after.rows, valid.cast(after.rows))
    assert radius < 0.3 or lengths.max() > 0.9 * radius


def test_a_move_to_nan_is_not_made():
    after, _ = Move(np.inf).enforce(SETS, SETS.with_sets(one * np.nan for one in SETS), space())
    assert np.array_equal(after.rows, SETS.rows)


@pytest.mark.parametrize(
    ("budget", "change"),
    [
        (Edit(added=1), lambda one: np.vstack([one, [0, 0, 2.5]])),
        (Edit(added=1), lambda one: np.vstack([one, [0, 0, np.nan]])),
        (Edit(added=1), lambda one: np.vstack([one, one[:2]])),
        (Edit(added=1), lambda one: np.vstack([one / 2, one[:1]])),
        (Edit(added=1, copies=True), lambda one: np.vstack([one, one[:1] / 2])),
        (Edit(dropped=1), lambda one: one[2:]),
        (Edit(dropped=1), lambda one: one[1:] / 2),
        (Edit(1, 1), lambda one: np.vstack([one[:2] / 2, one[2:]])),
        (Edit(1, 1), lambda one: np.vstack([[9, 9, 9], one[1:]])),
        (Rigid(proper=False), lambda one: one * 1.01),
        (Move(1), lambda one: one[1:]),
    ],
)
def test_a_proposal_beyond_the_budget_is_refused(budget, change):
    assert not allowed(budget, change).any()


def test_a_new_element_needs_real_values_in_frozen_features():
    assert not allowed(Edit(added=1), lambda one: np.vstack([one, [0, 0, 0.125]]), scale=(1, 1, 0)).any()
    assert allowed(
        Edit(added=1), lambda one: np.vstack([one, [0, 0, SETS.rows[0, 2]]]), scale=(1, 1, 0)
    ).all()


def test_drawn_elements_are_in_a_box_that_the_type_cannot_represent():
    valid = space(confined=True, box=cube(3, -0.1, 0.1))
    rows = valid.cast(valid.draw(200, np.random.default_rng(0)))
    assert valid.allows_new(rows).all() and rows.max() > 0.0999


@pytest.mark.parametrize("name", [name for name, attack in CATALOGUE.items() if not attack.search])
@pytest.mark.parametrize("count", [1, 3])
def test_blind_attacks_keep_to_their_budgets_and_distances(name, count):
    attack, valid = CATALOGUE[name], space((1, 0.5, 2))
    amount = {"eps": 0.1 * count, "count": count, None: None}[attack.takes]
    budget = attack.budget(amount, valid)
    proposed = SETS.with_sets(attack.propose(SETS, amount, valid, np.random.default_rng(0)))
    after, applied = budget.enforce(SETS, proposed, valid)
    assert applied.all()
    np.testing.assert_allclose(after.rows, proposed.rows, atol=1e-6)
    for old, new in zip(SETS, after, strict=True):
        for metric, bound in budget.distances(old, new, valid).items():
            exact = reference(old, new, metric)
            assert exact <= bound + 1e-9
            if (
                count == 1
                and name in ("add", "drop", "replace")
                and (name, metric) != ("replace", "hausdorff")
            ):
                assert exact == pytest.approx(bound)


def test_noise_is_uniform_on_the_positive_cube():
    sets = SetCollection.from_sets([np.zeros((4000, 3))])
    (noise,) = blind.noise(sets, 0.2, space(), np.random.default_rng(0))
    assert noise.min() >= 0 and noise.max() <= 0.2 and noise.mean() == pytest.approx(0.1, abs=0.003)


def test_survivors_of_a_set_with_repeats():
    before = np.array([[1.0], [1], [2], [1], [3]])
    assert survivors(before, before[[0, 3, 4]]).tolist() == [True, True, False, False, True]
    assert survivors(before, before[[4, 0]]).sum() == 1


def test_a_stated_place_for_new_elements_does_not_confine_moves():
    stated = {"add_box": cube(3, -0.5, 3), "add_element": np.array([1.0, -1, 7.5])}
    domain = replace(space(scale=(1, 1, 0), confined=True), **stated)
    assert (domain.region.low.tolist(), domain.region.high.tolist()) == ([-0.5] * 3, [2] * 3)
    assert domain.largest.tolist() == [1, -0.5, 2] and domain.allows_new(domain.largest[None]).all()
    before, after = np.array([[0.0, 0, 0]]), np.array([[-3.0, 0, 0]])
    assert domain.project(before, after, 5).tolist() == [[-2, 0, 0]]
    assert not domain.allows_new(np.array([[-1.0, 0, 2]])).any()
