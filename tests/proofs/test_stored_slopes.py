"""Stored slopes prove a certificate again without tuning, and a damaged file proves nothing false."""

import io
import zipfile
from functools import partial

import numpy as np
import pytest

from setaudit.proofs.certify.certifier import Certifier, SetClaim
from setaudit.threats.threat import Move
from setaudit.tuning.slopes import tighten
from setaudit.tuning.stored import SlopeFile
from tests.support.chains import cube
from tests.support.perturb import deep_set

ROWS = np.array([[1.0, -1.0, 0.0]])


def problem(seed):
    """A function from a limit and a tuner to the surplus."""
    random = np.random.default_rng(seed)
    certifier, points = Certifier(deep_set(random), np.ones(2), cube(2)), random.normal(size=(6, 2))
    return lambda limit, tune=None: certifier.surplus(
        SetClaim(points, ROWS, np.array([limit])), Move(1.0), tune
    )


def best_limit(surplus):
    """A limit that tuning proves, and the default slopes do not."""
    limits = surplus(0.0) + np.geomspace(2, 1e-4, 15)
    return next(limit for limit in limits if surplus(limit, tighten) > 0)


@pytest.mark.parametrize("seed", range(3))
def test_stored_slopes_prove_the_same_without_tuning(seed, tmp_path, monkeypatch):
    surplus, written = problem(seed), SlopeFile(tmp_path / "slopes.zip")
    limit = best_limit(surplus)
    tuned = surplus(limit, partial(written.record, "set", tighten))
    written.write()
    monkeypatch.delattr("setaudit.tuning.slopes.best_slopes")
    read = SlopeFile(tmp_path / "slopes.zip")
    assert surplus(limit, partial(read.replay, "set")) == tuned > 0
    assert surplus(limit, partial(read.replay, "another set")) == surplus(limit) < 0


def test_a_missing_or_edited_file_proves_nothing_false(tmp_path):
    surplus, path, random = problem(0), tmp_path / "slopes.zip", np.random.default_rng(0)
    replay, limit = partial(SlopeFile(path).replay, "set"), best_limit(surplus)
    assert surplus(limit, replay) < 0
    path.write_bytes(b"not a zip file")
    assert surplus(limit, replay) < 0

    written = SlopeFile(path)
    surplus(limit, partial(written.record, "set", tighten))
    written.write()
    with zipfile.ZipFile(path) as archive:
        arrays = dict(np.load(io.BytesIO(archive.read("set/0.npz"))))
    edits = [
        lambda a: -50 * a,
        lambda a: a + 3,
        lambda a: a * np.nan,
        lambda a: a[None],
        lambda a: a * 1j,
        np.ravel,
    ]
    for _ in range(100):
        key, stream = random.choice(list(arrays)), io.BytesIO()
        np.savez(stream, **{**arrays, key: random.choice(edits)(arrays[key])})
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("set/0.npz", stream.getvalue())
        assert surplus(limit + 10, replay) < -5
