import threading

import numpy as np
import pytest

from setaudit.data.collection import SetCollection
from setaudit.distances import blocks, compiled, limits
from setaudit.distances.engine import listed, pairwise
from setaudit.distances.job import Job
from setaudit.distances.single import set_distance
from setaudit.distances.top import top_ratios
from setaudit.errors import InputError, InternalError
from setaudit.options.engine import EngineOptions
from tests.support.distances import collection, force_route, on_progress, reference_table

SETS = collection("normal", [5, 30, 30, 41] * 12)


@pytest.fixture(autouse=True)
def kernels(monkeypatch):
    force_route(monkeypatch, "kernels")
    monkeypatch.setattr(blocks, "_TILE_ELEMENTS", (512, 512))


@pytest.fixture
def solved(monkeypatch):
    """The size of each block that is really solved."""
    sizes, solve = [], Job.solve

    def counting(job, block, *rest):
        sizes.append(len(block.i))
        return solve(job, block, *rest)

    monkeypatch.setattr(Job, "solve", counting)
    return sizes


def values(sets=SETS, **options):
    return np.array([table.value for table in pairwise(sets, options=EngineOptions(**options)).values()])


def interrupt(done, total):
    if done > total / 3:
        raise KeyboardInterrupt


def test_threads_change_no_bit():
    assert np.array_equal(values(jobs=1), values(jobs=3))


def test_two_collections_and_listed_pairs():
    other = collection("normal", range(20, 45, 2), seed=1)
    table = pairwise(SETS, other, ["emd"])["emd"].value
    np.testing.assert_allclose(table, reference_table(SETS, other, "emd"), rtol=1e-9)
    i, j = np.random.default_rng(0).integers(table.shape, size=(3000, 2)).T
    assert np.array_equal(listed(SETS, other, i, j, ["emd"])["emd"].value, table[i, j])


def test_no_pairs():
    assert listed(SETS, SETS, [], [])["emd"].value.shape == (0,)
    assert values(SETS.take([0])).tolist() == [[[0.0]]] * 3


def test_rigid_metrics_skip_unequal_sizes():
    sets = collection("normal", (5, 6, 5))
    tables = pairwise(sets, None, ["procrustes", "emd"])
    rigid = tables["procrustes"]
    assert np.array_equal(np.isnan(rigid.value), sets.sizes[:, None] != sets.sizes)
    assert np.array_equal(rigid.exact, ~np.isnan(rigid.lower))
    assert rigid.value[2, 0] == set_distance(sets[0], sets[2], "procrustes").value
    assert np.isfinite(tables["emd"].value).all()


def test_progress_counts_every_pair():
    seen = []
    with on_progress(lambda done, total: seen.append((done, total))):
        values()
    assert len(seen) > 5 and seen[-1] == (48 * 47 // 2,) * 2


def test_an_interrupt_stops_the_threads(solved):
    def at_once(done, total):
        raise KeyboardInterrupt

    with on_progress(at_once), pytest.raises(KeyboardInterrupt):
        values(collection("normal", [30] * 300), jobs=2)
    assert sum(solved) < 300 * 299 / 4
    assert not [thread for thread in threading.enumerate() if thread.name == "setaudit-distances"]


def test_a_kernel_that_gives_up_is_an_error(monkeypatch):
    real = compiled.kernel

    def give_up(pairs, *rest):
        pairs["transport"] = np.nan

    monkeypatch.setattr(compiled, "kernel", lambda name: give_up if name == "transport" else real(name))
    with pytest.raises(InternalError, match="did not converge"):
        values()


def test_an_interrupted_run_resumes_from_its_cache(tmp_path, solved):
    expected = values()
    count = len(solved)
    with on_progress(interrupt), pytest.raises(KeyboardInterrupt):
        values(cache=tmp_path, jobs=1)
    kept = len(list(tmp_path.iterdir()))
    solved.clear()
    assert np.array_equal(values(cache=tmp_path, jobs=2), expected)
    assert 0 < kept < count and len(solved) == count - kept


@pytest.mark.parametrize(
    "damage",
    [
        lambda own, other: b"",
        lambda own, other: own[:-8],
        lambda own, other: own + b"\0" * 8,
        lambda own, other: own[:40] + bytes([own[40] ^ 1]) + own[41:],
        lambda own, other: other,
    ],
)
def test_a_damaged_entry_is_recomputed(tmp_path, solved, damage):
    expected = values(cache=tmp_path)
    entry, other, *_ = sorted(tmp_path.iterdir())
    intact = entry.read_bytes()
    entry.write_bytes(damage(intact, other.read_bytes()))
    solved.clear()
    assert np.array_equal(values(cache=tmp_path), expected)
    assert len(solved) == 1 and entry.read_bytes() == intact


def test_the_cache_follows_the_content(tmp_path, solved):
    values(cache=tmp_path)
    count = len(solved)
    changed = SETS.with_sets([SETS[0] + 1e-6, *list(SETS)[1:]])
    solved.clear()
    cached = values(changed, cache=tmp_path)
    assert 0 < len(solved) < count
    assert np.array_equal(cached, values(changed))
    swapped = pairwise(changed, None, ["matching", "hausdorff", "emd"], EngineOptions(cache=tmp_path))
    assert np.array_equal(swapped["emd"].value, cached[0])


def test_a_file_is_no_cache(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="--cache needs a folder"):
        values(cache=tmp_path / "file")


def single_elements(count):
    return SetCollection(np.zeros((count, 1)), np.arange(count + 1), np.arange(count))


def test_limits_refuse_before_any_work(solved):
    scans = collection("normal", (10_001, 10_000, 3))
    with pytest.raises(InputError, match="--points"):
        pairwise(scans)
    with pytest.raises(InputError, match="--points"):
        listed(scans, scans, [2, 0], [0, 1], ["matching"])
    with pytest.raises(InputError, match="--points"):
        set_distance(scans[0], scans[1], "emd")
    with pytest.raises(InputError, match="--sample"):
        pairwise(single_elements(15_001))
    with pytest.raises(InputError, match="--sample"):
        top_ratios(single_elements(100_001), np.zeros((100_001, 1)), "emd", 1)
    assert not solved


def test_a_table_must_fit_in_memory(monkeypatch):
    monkeypatch.setattr(limits, "_memory_left", lambda: [(10**6, "this machine")])
    with pytest.raises(InputError, match=r"memory.*--sample"):
        pairwise(single_elements(400))


def test_one_large_set_among_small_ones_is_accepted():
    sets = collection("normal", (10_001, 1))
    assert values(sets)[0, 0, 1] == pytest.approx(np.linalg.norm(sets[0] - sets[1], axis=1).mean())
