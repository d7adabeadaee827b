"""No bound or certificate about a random model is false. `benchmarks.random_models` runs many more seeds."""

import dataclasses

import pytest

import setaudit
from tests.support.random_models_attack import ROUTES, faults_of


@pytest.mark.parametrize("seed", range(len(ROUTES)))
def test_nothing_proved_is_false(seed, tmp_path):
    faults, tally = faults_of(seed, tmp_path)
    assert not faults, faults[0]
    assert not [name for name in tally if name.startswith("refused")]


def test_the_attacks_expose_false_proofs(tmp_path, monkeypatch):
    bound, perturb = setaudit.bound, setaudit.perturb

    def too_low(*arguments, **options):
        result = bound(*arguments, **options)
        rows = [
            dataclasses.replace(row, upper=row.upper and row.upper / 10, lower=None) for row in result.bounds
        ]
        return dataclasses.replace(result, bounds=tuple(rows))

    def too_sure(*arguments, **options):
        result = perturb(*arguments, **options)
        row = dataclasses.replace(result.attacks[0], certified_sets=tuple(range(8)))
        return dataclasses.replace(result, attacks=(row,))

    monkeypatch.setattr(setaudit, "bound", too_low)
    monkeypatch.setattr(setaudit, "perturb", too_sure)
    faults = " ".join(fault for seed in range(4) for fault in faults_of(seed, tmp_path, "trace")[0])
    assert "is exceeded" in faults and "are certified" in faults
