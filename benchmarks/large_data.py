"""Memory and time on large data: `python -m benchmarks.large_data CORPUS`. Writes and removes a 2 GB file."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

MODEL = Path(__file__).resolve().parents[1] / "sample_models" / "shapes_max.onnx"
FILE_BYTES = 2 << 30
SCAN_POINTS = 50_000
LOAD_WHOLE = "import sys, numpy; numpy.load(sys.argv[1])[:100].sum()"
TABLE_SETS = 8000
LOAD_TABLE = "import sys, numpy; numpy.loadtxt(sys.argv[1], delimiter=',', skiprows=1)"
SCIPY_HAUSDORFF = """
import sys, numpy
from scipy.spatial.distance import directed_hausdorff as directed
x, y = (numpy.fromfile(path, "<f4").reshape(-1, 4)[:, :3].astype(float) for path in sys.argv[1:])
print(repr(max(directed(x, y)[0], directed(y, x)[0])))
"""


@dataclass(frozen=True)
class Run:
    code: int
    output: str
    wall: float
    cpu: float
    megabytes: float


def run(label: str, *arguments: object) -> Run:
    """Run Python with these arguments in a new process, and print what it cost."""
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        wall = time.perf_counter() - start
        output.seek(0)
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
        done = Run(process.returncode, output.read(), wall, usage.ru_utime + usage.ru_stime, peak)
    print(f"{label:<44}{done.code:>5}{done.cpu:>8.2f}{done.wall:>8.2f}{done.megabytes:>9.0f}", flush=True)
    return done


def write_large(path: Path, size: int) -> None:
    """Random float32 sets of `size` points, written a few at a time to keep this process small."""
    rng = np.random.default_rng(0)
    count = -(-FILE_BYTES // (size * 12))
    with path.open("wb") as stream:
        header = {"descr": "<f4", "fortran_order": False, "shape": (count, size, 3)}
        np.lib.format.write_array_header_1_0(stream, header)
        for start in range(0, count, 256):
            rng.random((min(256, count - start), size, 3), dtype=np.float32).tofile(stream)


def probe_large(folder: Path, size: int) -> list[str]:
    path, report = folder / "large.npy", folder / "probe.json"
    write_large(path, size)
    probe = run(
        f"probe, 100 sets of {size} from 2 GiB", "-m", "setaudit", "probe", MODEL, path, "--json", report
    )
    run("  numpy.load of the same file", "-c", LOAD_WHOLE, path)
    path.unlink()
    if probe.code != 0 or json.loads(report.read_text())["data"][0]["sets"] != 100:
        return [f"probe did not run on 100 sets: {probe.output}"]
    return [f"probe took {probe.megabytes:.0f} MB"] if probe.megabytes >= 500 else []


def compare_scans(folder: Path, corpus: Path) -> list[str]:
    """Two disjoint random parts of one lidar frame."""
    frame = np.fromfile(next((corpus / "formats").glob("kitti*.bin")), "<f4").reshape(-1, 4)
    frame = np.random.default_rng(0).permutation(frame)
    scans, report = (folder / "a.bin", folder / "b.bin"), folder / "distance.json"
    for index, scan in enumerate(scans):
        frame[index * SCAN_POINTS : (index + 1) * SCAN_POINTS].tofile(scan)
    command = ("-m", "setaudit", "distance", *scans, "--json", report, "--metric")
    run("distance, Hausdorff, two scans of 50,000", *command, "hausdorff")
    ours = json.loads(report.read_text())["distances"][0]
    peer = float(run("  scipy directed_hausdorff, both ways", "-c", SCIPY_HAUSDORFF, *scans).output)
    refusal = run("distance, EMD, the same scans (refused)", *command, "emd")
    print(f"\nHausdorff: {ours['value']!r} (SciPy: {peer!r})")
    problems = []
    if not ours["exact"] or not np.isclose(ours["value"], peer, rtol=1e-12, atol=0):
        problems.append("the Hausdorff distance is not SciPy's")
    if refusal.code != 2 or "--points" not in refusal.output or refusal.cpu >= 2:
        problems.append(f"EMD was not refused at once: {refusal.output}")
    return problems


def sample_table(folder: Path) -> list[str]:
    """A CSV of about 36 MB, of which 20 sets are used."""
    path, rng = folder / "large.csv", np.random.default_rng(0)
    with path.open("w") as stream:
        stream.write("set_id,x,y,z,label\n")
        for index in range(TABLE_SETS):
            np.savetxt(stream, rng.normal(size=(128, 3)), f"{index},%.6f,%.6f,%.6f,{index % 10}")
    label = f"distance, 20 sets from {path.stat().st_size / 1e6:.0f} MB of CSV"
    done = run(label, "-m", "setaudit", "distance", path, "--sample", 20, "--metric", "hausdorff")
    run("  numpy.loadtxt of the same file", "-c", LOAD_TABLE, path)
    return (
        [f"the table took {done.megabytes:.0f} MB: {done.output}"]
        if done.code or done.megabytes >= 200
        else []
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="a folder with a KITTI frame as formats/kitti*.bin")
    parser.add_argument("--size", type=int, default=128, help="points per set in the large file")
    arguments = parser.parse_args()
    print(f"{'':<44}{'exit':>5}{'CPU s':>8}{'wall s':>8}{'peak MB':>9}")
    with tempfile.TemporaryDirectory() as folder:
        problems = probe_large(Path(folder), arguments.size) + compare_scans(Path(folder), arguments.corpus)
        problems += sample_table(Path(folder))
    sys.exit("\n".join(problems) or None)


if __name__ == "__main__":
    main()
