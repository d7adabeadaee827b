"""Upper bounds against witnesses, and their cost: `python -m benchmarks.brackets CORPUS [--only NAME]...`.

The timing peer is eclipse-nn: `pip install --no-deps eclipse-nn`. The exit code is 1 if a target is missed.
"""

import argparse
import importlib.util
import runpy
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import setaudit
from setaudit.figures import lower, upper
from setaudit.model.runtime.load import load_model
from setaudit.network.network import SetNet
from setaudit.proofs.chain.extract import extract
from setaudit.proofs.chain.links import Linear
from setaudit.proofs.chain.problem import pose
from setaudit.threats.domain import Domain
from setaudit.tuning.bounds import chain_bound, prove


@dataclass(frozen=True)
class Row:
    """A model and metric, with the figures to reach where there are any."""

    name: str
    metric: str
    fast: float | None = None
    tuned: float | None = None
    witness: float | None = None
    gap: float | None = None
    seconds: float | None = None
    size: int = 100

    def model(self, corpus: Path) -> Path:
        published = corpus / "models" / "published" / self.name / "model.onnx"
        return published if published.exists() else corpus / "models" / "benchmark" / f"{self.name}.onnx"

    def box(self, corpus: Path) -> Any:
        """The unit cube for point clouds, and each feature's range in the data for lidar pillars."""
        if self.name != "centerpoint_pfe_waymo":
            return "-1,1"
        pillars = np.load(self.model(corpus).with_name("data.npz"))["input.1"]
        return np.stack([pillars.min(axis=(0, 1)), pillars.max(axis=(0, 1))], axis=1).tolist()


ROWS = (
    Row("mean", "emd", 473, 306, 244.4, 1.35, seconds=30),
    Row("sum", "matching", 17.9, 10.7, 6.472, 1.35, seconds=30),
    Row("max", "matching", 212, 132, 84.16, 1.75, seconds=30),
    Row("max", "hausdorff", 515, 405, 238.4, 1.35, seconds=30),
    Row("attention", "matching", witness=349.9, gap=25, seconds=30),
    Row("pointnet", "matching", 1018, 519, 60.78, 10, seconds=180),
    Row("pointnet", "hausdorff", 9981, 4963, 326.6, 10, seconds=180),
    Row("pointnet_modelnet40", "matching"),
    Row("pointnet_modelnet40", "hausdorff"),
    Row("centerpoint_pfe_waymo", "matching", size=20),
    Row("centerpoint_pfe_waymo", "hausdorff", size=20),
)


def timed(function: Callable[[], Any], clock: Callable[[], float] = time.process_time) -> tuple[Any, float]:
    start = clock()
    return function(), clock() - start


def bracket(corpus: Path, row: Row, **options: Any) -> Any:
    result = setaudit.bound(row.model(corpus), metric=row.metric, size=row.size, **options)
    return next(found for found in result.bounds if found.sizes == "equal")


def show(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def head(*titles: str) -> None:
    print()
    show("model", "metric", *titles)
    show("---", "---", *["--:"] * len(titles))


def brackets(corpus: Path, rows: Sequence[Row]) -> Iterator[str]:
    """Prints the brackets, and yields the targets missed."""
    head("spectral", "fast", "tight", "tight, box", "witness", "gap", "seconds")
    for row in rows:
        fast = bracket(corpus, row)
        tight = bracket(corpus, row, method="tight", effort=0.01)
        on_box = partial(bracket, corpus, row, method="tight", box=row.box(corpus))
        boxed, seconds = timed(on_box, time.perf_counter)
        uppers, gap = [fast.spectral, fast.upper, tight.upper, boxed.upper], boxed.upper / boxed.lower
        cells = ["none" if value is None else upper(value) for value in uppers]
        show(row.name, row.metric, *cells, lower(boxed.lower), f"{gap:.2f}", f"{seconds:.0f}")
        met = {
            "fast": row.fast is None or fast.upper <= row.fast,
            "tight": row.tuned is None or tight.upper <= 1.03 * row.tuned,
            "gap": row.gap is None or gap <= row.gap,
            "witness": row.witness is None or boxed.lower >= 0.9 * row.witness,
            "soundness": all(value is None or value >= (row.witness or 0) for value in uppers),
            "time": row.seconds is None or seconds <= row.seconds,
        }
        yield from (f"{row.name}, {row.metric}: {name}" for name, passed in met.items() if not passed)


def eclipse_fast() -> Callable[..., Any]:
    """Read from its file, because the package itself imports an SDP solver that this method never uses."""
    package = importlib.util.find_spec("eclipse_nn")
    if package is None or package.origin is None:
        sys.exit("The speed table needs eclipse-nn: pip install --no-deps eclipse-nn")
    return runpy.run_path(str(Path(package.origin).with_name("eclipsE_fast.py")))["ECLipsE_Fast"]


def race(corpus: Path, row: Row, peer: Callable[..., Any]) -> list[float]:
    """Median CPU seconds, taken in turns: the checked chain, the peer, and every cell of the table."""
    import torch

    torch.set_num_threads(1)
    structure = load_model(row.model(corpus)).structure
    links = pose(extract(structure.net), None, None).across
    weights = [torch.tensor(link.weight) for link in links if isinstance(link, Linear)]

    def fresh() -> SetNet:  # results are remembered for each network object
        return SetNet(structure.net.input, structure.net.output)

    runners = [
        lambda: chain_bound(fresh(), row.metric, "equal", row.size),
        lambda: peer(weights, [0] * len(weights), [1] * len(weights)),
        lambda: prove(replace(structure, net=fresh()), Domain(row.size), [row.metric]),
    ]
    repeats = 3 if max(map(len, weights)) > 256 else 21
    times = [[timed(runner)[1] for runner in runners] for _ in range(repeats)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def speed(corpus: Path, rows: Sequence[Row]) -> Iterator[str]:
    """Prints the times of the closed form, and yields the targets missed."""
    peer = eclipse_fast()
    head("chain, ms", "ECLipsE-Fast, ms", "ratio", "whole table, ms")
    for row in rows:
        if row.fast is not None:
            own, other, table = (1000 * seconds for seconds in race(corpus, row, peer))
            show(row.name, row.metric, f"{own:.1f}", f"{other:.1f}", f"{own / other:.2f}", f"{table:.0f}")
            if own > other:
                yield f"{row.name}, {row.metric}: slower than ECLipsE-Fast"


TABLES = {"speed": speed, "brackets": brackets}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--only", action="append", choices=sorted({row.name for row in ROWS}))
    parser.add_argument("--metric", choices=sorted({row.metric for row in ROWS}))
    parser.add_argument("--table", action="append", choices=list(TABLES))
    arguments = parser.parse_args()
    rows = [row for row in ROWS if not arguments.only or row.name in arguments.only]
    rows = [row for row in rows if arguments.metric in (None, row.metric)]
    with threadpool_limits(1):
        missed = [one for name in arguments.table or TABLES for one in TABLES[name](arguments.corpus, rows)]
    print("\n" + "\n".join(f"Missed: {one}" for one in missed) if missed else "\nEvery target is met.")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
