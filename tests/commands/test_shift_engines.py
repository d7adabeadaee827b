"""`shift` gives one result on threads, through a cache and on a cluster."""

from contextlib import contextmanager

import pytest

import setaudit
from setaudit import progress
from tests.support.probe import clouds, reference_wasserstein, tiny


@pytest.fixture(scope="module")
def arguments(tmp_path_factory):
    model = tiny(tmp_path_factory.mktemp("shift"), "max")
    return model.path, clouds(150, (2, 4)), clouds(140, (2, 4), seed=1, offset=0.3)


@pytest.fixture(scope="module")
def expected(arguments):
    return figures(setaudit.shift(*arguments, jobs=1))


def figures(result):
    return result.shifts[0].wasserstein, result.metrics[0].noise_floor


def after_first_block(action):
    """A context in which `action` is called once, when the first block of distances is done."""
    pending = [action]

    @contextmanager
    def listener(label, total):
        def advance(steps):
            if label == "Distances" and pending:
                assert steps < total
                pending.pop()()

        yield advance

    return progress.listening(listener)


def interrupt():
    raise KeyboardInterrupt


def test_threads_agree_with_nested_pot(arguments, expected):
    assert expected[0] == pytest.approx(reference_wasserstein(*arguments[1:], "hausdorff"), rel=1e-9)
    assert figures(setaudit.shift(*arguments, jobs=2)) == expected


def test_a_stopped_run_resumes_and_a_damaged_entry_is_recomputed(arguments, expected, tmp_path):
    with after_first_block(interrupt), pytest.raises(KeyboardInterrupt):
        setaudit.shift(*arguments, cache=tmp_path)
    (kept,) = tmp_path.iterdir()
    written, content = kept.stat().st_ino, kept.read_bytes()
    assert figures(setaudit.shift(*arguments, cache=tmp_path)) == pytest.approx(expected, rel=1e-12)
    assert kept.stat().st_ino == written
    assert len(list(tmp_path.iterdir())) > 1

    kept.write_bytes(content[:40] + bytes(len(content) - 40))
    assert figures(setaudit.shift(*arguments, cache=tmp_path)) == pytest.approx(expected, rel=1e-12)
    assert kept.read_bytes() != content[:40] + bytes(len(content) - 40)


def test_a_cluster_agrees_also_when_a_worker_stops(arguments, expected):
    distributed = pytest.importorskip("distributed")
    loopback = {
        "host": "127.0.0.1",
        "protocol": "tcp",
        "scheduler_port": 0,
        "dashboard_address": "127.0.0.1:0",
    }
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, processes=False, **loopback) as cluster:
        address = cluster.scheduler_address
        assert figures(setaudit.shift(*arguments, scheduler=address)) == pytest.approx(expected, rel=1e-12)
        assert all(worker.state.executed_count for worker in cluster.workers.values())

        worker = cluster.workers[0]
        with after_first_block(lambda: cluster.sync(worker.close)):
            result = setaudit.shift(*arguments, scheduler=address)
        assert len(cluster.scheduler.workers) == 1
        assert figures(result) == pytest.approx(expected, rel=1e-12)
