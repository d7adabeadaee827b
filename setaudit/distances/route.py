"""Chooses between the libraries, which start at once, and the kernels, which may need compiling first."""

import os
import sys
from collections.abc import Sequence

import numpy as np

from setaudit import progress
from setaudit.arrays import Floats, Ints
from setaudit.distances.kernels import store
from setaudit.distances.single import FLOORS
from setaudit.distances.threads import available_cores
from setaudit.distances.transport import REPLICATED_SIZE
from setaudit.options.common import RIGID_METRICS

HAUSDORFF_CELLS = 1 << 23
"""Above this, a search without a matrix beats the kernels to a Hausdorff distance alone."""
_TRIVIAL_SECONDS = 0.002
_WORTH_NOTING_SECONDS = 1.0
_IMPORT_SECONDS = {"scipy.optimize": 0.3, "ot": 0.7}


def choose_kernels(m: Ints, n: Ints, pairs: int, dim: int, metrics: Sequence[str]) -> tuple[str, ...]:
    """The kernels for `pairs` pairs with sizes like `m` and `n`, or none if the libraries finish sooner.

    Jobs that are each too small to pay for compiling add up, and the one that tips the sum compiles.
    The choice does not look at `--jobs`.
    """
    metrics = [metric for metric in metrics if metric not in RIGID_METRICS]
    if not metrics or not len(m) or os.environ.get("NUMBA_DISABLE_JIT", "0") not in ("", "0"):
        return ()
    names = kernels_for(metrics, m, n)
    seconds = pairs * float(_library_seconds(m, n, dim, metrics).mean())
    if seconds < _TRIVIAL_SECONDS:
        return ()
    imports = {"scipy.optimize"}
    if "emd" in metrics and (np.lcm(m, n)[m != n] > REPLICATED_SIZE).any():
        imports.add("ot")
    seconds += sum(_IMPORT_SECONDS[module] for module in imports if module not in sys.modules)
    if seconds <= store.load_seconds():
        return ()
    compiling = store.compile_seconds(names)
    if 2 * compiling > progress.time_left():
        return ()
    shared = seconds / min(available_cores(), 2)
    if shared >= compiling:
        return names
    if seconds >= _WORTH_NOTING_SECONDS and store.add_forgone(shared) >= compiling:
        return names
    return ()


def kernels_for(metrics: Sequence[str], m: Ints, n: Ints) -> tuple[str, ...]:
    """The kernels that these metrics need at these sizes, in the order in which they run."""
    needed = {
        "matrix": True,
        "assignment": "matching" in metrics or ("emd" in metrics and (m == n).any()),
        "transport": "emd" in metrics and (m != n).any(),
        "floor": any(name in metrics for name in FLOORS.values()),
    }
    return tuple(name for name, used in needed.items() if used)


def pair_seconds(m: Ints, n: Ints, dim: int, metrics: Sequence[str]) -> float:
    """Rough CPU time for a pair with sizes like these, in a job that is large enough for the kernels."""
    cells = m * n.astype(np.float64)
    plain, seconds = set(metrics) - set(RIGID_METRICS), np.zeros(len(cells))
    if plain == {"hausdorff"}:
        seconds += np.where(cells > HAUSDORFF_CELLS, 3e-6 * (m + n), cells * (1.5e-9 + dim * 1e-10))
    elif plain:
        simplex = 6e-8 * cells * (m != n) * ("emd" in plain)
        seconds += cells * (1.5e-9 + dim * 1e-10) + 1e-9 * cells**1.15 + simplex
    rigid = sum(metric in RIGID_METRICS for metric in metrics)
    seconds += rigid * (m == n) * np.minimum(0.02 + 4e-6 * cells, 1e-5 * cells)
    return float(seconds.mean()) if len(cells) else 0.0


def _library_seconds(m: Ints, n: Ints, dim: int, metrics: Sequence[str]) -> Floats:
    """Rough CPU time for each pair, fitted on the machine that also timed the compiler."""
    cells = m * n.astype(np.float64)
    seconds = 3e-5 + cells * (2e-9 + dim * 1e-10)
    if set(metrics) == {"hausdorff"}:
        return np.where(cells > HAUSDORFF_CELLS, 0.0, seconds)
    if metrics[0] in FLOORS.values():
        return 1.5 * seconds
    assignment, transport = 2e-5 + 2e-9 * cells**1.35, 2e-4 + 1.2e-7 * cells
    unequal = ("matching" in metrics) * assignment / 4 + ("emd" in metrics) * transport
    return seconds + np.where(m == n, assignment, unequal)
