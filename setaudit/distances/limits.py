"""The largest jobs that are accepted, and the memory that there is. Checks run before any allocation."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from setaudit.errors import InputError

MAX_COSTS = 10_000**2
"""Entries in one pair's cost matrix, for every metric but Hausdorff, which keeps no matrix."""
MAX_TABLE = 15_000**2
"""Distances kept in memory for one metric."""
MAX_TOP_SETS = 100_000
"""Sets in a search for the largest ratios, which keeps no table."""

_PROCESS, _CGROUPS = Path("/proc/self"), Path("/sys/fs/cgroup")
_MAPPED_UNUSED = 256 << 20
"""Address space that threads and libraries reserve, and never touch."""


def check_set_sizes(m: int, n: int, metrics: Sequence[str], source: str | None = None) -> None:
    """Refuse a pair of sets that is too large for exact transport."""
    refused = [metric for metric in metrics if metric != "hausdorff"]
    if refused and m * n > MAX_COSTS:
        raise InputError(
            f"{_prefix(source)}sets of {m:,} and {n:,} elements are too large for {' and '.join(refused)}: "
            f"the product of the two sizes may be at most {MAX_COSTS:,}. Subsample each set with "
            "--points (such as --points 2048), or use --metric hausdorff, which has no limit."
        )


def check_table(entries: int, source: str | None = None) -> None:
    """Refuse a table of distances that is too large to keep on any machine."""
    if entries > MAX_TABLE:
        raise InputError(
            f"{_prefix(source)}a table of {entries:,} distances is above the limit of {MAX_TABLE:,}. "
            "Use fewer sets with --sample (such as --sample 1000)."
        )


def check_top_sets(count: int, source: str | None = None) -> None:
    """Refuse a search for the largest ratios among too many sets."""
    if count > MAX_TOP_SETS:
        raise InputError(
            f"{_prefix(source)}--top searches at most {MAX_TOP_SETS:,} sets, and there are {count:,}. "
            "Use fewer with --sample."
        )


def check_memory(needed: float, what: str, smaller: str, source: str | None = None) -> None:
    """Refuse work that needs more bytes than are left. `smaller` names the flags that cut it."""
    left, limit = min(_memory_left())
    if needed > max(left, 1 << 20):
        raise InputError(
            f"{_prefix(source)}{what} would take about {needed / 2**20:,.0f} MB of memory, and {limit} "
            f"leaves {max(left, 0) >> 20:,} MB. Use {smaller}."
        )


def memory_bytes() -> int:
    """What this process may still allocate, under the machine's, its cgroup's and its own limits."""
    return max(min(_memory_left())[0], 0)


def _memory_left() -> Iterator[tuple[int, str]]:
    yield sys.maxsize, "this machine"
    if not hasattr(os, "sysconf"):
        return
    import resource

    page, mapped, resident, written = os.sysconf("SC_PAGE_SIZE"), 0, 0, 0
    yield os.sysconf("SC_PHYS_PAGES") * page, "this machine"
    with suppress(OSError):
        mapped, resident, _, _, _, written, _ = map(int, (_PROCESS / "statm").read_text().split())
    for limit in _cgroup_limits():
        yield limit - resident * page, "the container's memory limit (cgroup)"
    for kind, used, name in (
        (resource.RLIMIT_AS, mapped * page + _MAPPED_UNUSED, "the address-space limit (ulimit -v)"),
        (resource.RLIMIT_DATA, written * page, "the data limit (ulimit -d)"),
    ):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            yield limit - used, name


def _cgroup_limits() -> Iterator[int]:
    """The memory limits of this process's cgroup and of those above it, in versions 2 and 1."""
    lines = []
    with suppress(OSError):
        lines = (_PROCESS / "cgroup").read_text().splitlines()
    for group in {"/", *(line.split(":", 2)[-1] for line in lines if "::" in line or "memory" in line)}:
        own = PurePosixPath(group.lstrip("/"))
        for folder in (own, *own.parents):
            for file in (folder / "memory.max", "memory" / folder / "memory.limit_in_bytes"):
                with suppress(OSError, ValueError):  # a cgroup without a limit has no file, or holds "max"
                    yield int((_CGROUPS / file).read_text())


def _prefix(source: str | None) -> str:
    return f"{source}: " if source else ""
