"""The memory that a job may take, under a container's and a process's own limits."""

import resource

import numpy as np
import pytest

from setaudit.distances import limits
from tests.support.shell import run

MB = 1 << 20


@pytest.fixture
def system(tmp_path, monkeypatch):
    """A process in the cgroup /jobs/one that holds nothing yet."""
    monkeypatch.setattr(limits, "_PROCESS", tmp_path)
    monkeypatch.setattr(limits, "_CGROUPS", tmp_path)
    (tmp_path / "statm").write_text("0 0 0 0 0 0 0")
    return tmp_path


@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("0::/jobs/one", "jobs/one/memory.max"),
        ("0::/jobs/one", "jobs/memory.max"),
        ("4:memory:/jobs/one", "memory/jobs/one/memory.limit_in_bytes"),
    ],
)
def test_a_cgroup_limit_counts(system, line, file):
    (system / "cgroup").write_text(line)
    (system / file).parent.mkdir(parents=True)
    (system / file).write_text(f"{300 * MB}\n")
    (system / "memory.max").write_text("max\n")
    assert limits.memory_bytes() == 300 * MB


@pytest.mark.parametrize(
    "command", ["probe {model} sets.npy", "distance sets.npy", "shift {model} sets.npy sets.npy"]
)
def test_a_job_beyond_the_address_space_is_refused_before_it_starts(system, samples, monkeypatch, command):
    """The tables alone are too large, even if the solvers are loaded and take no more room."""
    monkeypatch.setattr("setaudit.distances.engine._SOLVER_BYTES", 0)
    monkeypatch.chdir(system)
    np.save("sets.npy", np.random.default_rng(0).normal(size=(3000, 2, 3)))
    monkeypatch.setattr(resource, "getrlimit", lambda kind: [300 * MB if kind == resource.RLIMIT_AS else -1])
    monkeypatch.delattr("setaudit.distances.engine.Runner")
    done = run(command.format(model=samples / "shapes_max.onnx") + " --sample all")
    assert done.code == 2 and "ulimit -v" in done.err and "--sample" in done.err
