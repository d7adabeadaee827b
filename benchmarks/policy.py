"""How steady, sharp and timely the policy of `init` is.

python -m benchmarks.policy CORPUS [steady|sharp|limits|memory]... [--against CHECKOUT]

`--against` names a checkout of another release, whose default audit is timed beside this one's.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

import setaudit
from benchmarks.robustness import show, table
from setaudit.figures import percent

ROOT = Path(__file__).parents[1]
POOLS = ("max", "mean", "sum", "attention")
POLICIES, AUDITS, SETS = 2, 4, 40
"""For each model: policies, audits of each under new seeds and again on fresh samples, and their sets."""


def subjects(corpus: Path) -> dict[str, tuple[Path, Path]]:
    samples, folder = ROOT / "sample_models", corpus / "models/benchmark"
    found = {
        f"{data}_{pool}": (samples / f"{data}_{pool}.onnx", samples / f"{data}.npz")
        for data in ("shapes", "digits")
        for pool in POOLS
    }
    return found | {f"benchmark {pool}": (folder / f"{pool}.onnx", folder / "clouds.npz") for pool in POOLS}


class Population:
    """The labelled sets of a file, from which samples are written."""

    def __init__(self, path: Path) -> None:
        file = np.load(path)
        self.sets = file["points"] if "points" in file else np.split(file["values"], file["offsets"][1:-1])
        self.labels, self.rng = file["labels"], np.random.default_rng(0)

    def sample(self, count: int, path: str, apart_from: Any = ()) -> np.ndarray:
        chosen = self.rng.choice(np.setdiff1d(np.arange(len(self.labels)), apart_from), count, replace=False)
        sets = [self.sets[one] for one in chosen]
        offsets = np.cumsum([0, *map(len, sets)])
        np.savez(path, values=np.vstack(sets), offsets=offsets, labels=self.labels[chosen])
        return chosen


def red_gates(*files: Any, **options: Any) -> list[str]:
    result = setaudit.audit(*files, config="setaudit.toml", **options)
    return [gate.name for gate in result.gates if gate.status != "pass"]


def steady(corpus: Path) -> None:
    """Red audits of an unchanged model. A fresh sample shares no set with the policy's."""
    table("model", "gates", "red under new seeds", "red on fresh samples", "which")
    for name, (model, data) in subjects(corpus).items():
        population, seeds, fresh, which = Population(data), 0, 0, Counter()
        for _ in range(POLICIES):
            first = population.sample(SETS, "first.npz")
            gates = len(setaudit.init(model, "first.npz", force=True).limits)
            for seed in range(1, AUDITS + 1):
                population.sample(SETS, "fresh.npz", first)
                reds = red_gates(seed=seed), red_gates(model, "fresh.npz", seed=seed)
                seeds, fresh = seeds + bool(reds[0]), fresh + bool(reds[1])
                which.update(reds[0] + reds[1])
        show(name, gates, f"{seeds} of {POLICIES * AUDITS}", f"{fresh} of {POLICIES * AUDITS}", dict(which))


def worsen(model: Path, data: Any, eps: float, loss: float) -> float:
    """Writes `worse.onnx`, with noise on its weights that costs about `loss` of the accuracy under `pgd`."""

    def accuracy(noise: float) -> float:
        proto, rng = onnx.load(model), np.random.default_rng(0)
        for tensor in proto.graph.initializer:
            if (weights := numpy_helper.to_array(tensor)).ndim == 2:
                weights = weights + noise * weights.std() * rng.normal(size=weights.shape)
                tensor.CopyFrom(numpy_helper.from_array(weights.astype(np.float32), tensor.name))
        onnx.save(proto, "worse.onnx")
        return setaudit.perturb("worse.onnx", data, attack="pgd", eps=eps, certify="none").attacks[0].accuracy

    before, low, high = accuracy(0), 0.0, 0.6
    for _ in range(8):
        lost = before - accuracy(middle := (low + high) / 2)
        if abs(lost - loss) < 0.01:
            break
        low, high = (middle, high) if lost < loss else (low, middle)
    return lost


def sharp(corpus: Path) -> None:
    """A worse model on fresh samples of 200 sets, and against a baseline. Only gates on `pgd` count."""
    table("model", "eps", "detects", "lost", "red", "lost", "against a baseline")
    for name in ("digits_max", "benchmark max"):
        model, data = subjects(corpus)[name]
        population, red, others = Population(data), 0, {"skip": ["bound", "probe"]}
        first = population.sample(200, "first.npz")
        policy = setaudit.init(model, "first.npz", force=True)
        approved = setaudit.audit(config="setaudit.toml", **others)
        Path("approved.json").write_text(setaudit.render(approved))
        (eps,) = (row.eps for row in approved.attacks if row.attack == "pgd")
        slightly = worsen(model, "first.npz", eps, 0.1)
        compared = setaudit.audit("worse.onnx", config="setaudit.toml", baseline="approved.json", **others)
        (change,) = (one for one in compared.baseline.changes if re.fullmatch("pgd.* accuracy", one.figure))
        population.sample(min(len(population.labels) - 200, 600), "others.npz", first)
        lost = worsen(model, "others.npz", eps, 0.25)
        for seed in range(20):
            population.sample(200, "fresh.npz", first)
            gates = red_gates("worse.onnx", "fresh.npz", seed=seed, attack="pgd", certify="none", **others)
            red += any(re.fullmatch(r"min-attacked-accuracy(:pgd.*)?", gate) for gate in gates)
        show(
            name,
            eps,
            percent(policy.detects),
            percent(lost),
            f"{red} of 20",
            percent(slightly),
            change.status,
        )


def process(*words: Any, checkout: Path = ROOT) -> tuple[subprocess.CompletedProcess, float]:
    start, command = time.monotonic(), [sys.executable, "-m", "setaudit", *map(str, words)]
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": str(checkout)}
    )
    return done, time.monotonic() - start


def published(corpus: Path) -> tuple[Path, Path]:
    folder = corpus / "models/published/pointnet_modelnet40"
    return folder / "model.onnx", folder / "data.npz"


def limits(corpus: Path) -> None:
    """Each command as a whole process on the published PointNet, under `--time-limit 20`."""
    table("command", "wall seconds", "exit code", "gates")
    (model, data), hard = published(corpus), "--attack pgd --attack add-worst"
    for line in (
        "bound {model} {data} --method tight --max-bound 1e9",
        "probe {model} {data} --sample all --max-ratio 1e9",
        f"perturb {{model}} {{data}} {hard} --certify exhaustive --max-flip-rate 1",
        "perturb {model} {data} --suite modelnet-c --max-corruption-error 1",
        "shift {model} {data} {data} --max-shift 1e9",
        "symmetry {model} {data} --require permutation",
        "distance {data}",
        "harden {model} {data} --count 2",
        "init {model} {data}",
        f"audit {{model}} {{data}} {hard} --max-ratio 1e9 --max-flip-rate 1",
        "verify audit.json",
    ):
        words = line.format(model=model, data=data).split()
        forms = ["--json", f"{words[0]}.json", "--html", "report.html"]
        done, seconds = process(*words, "--no-config", "--time-limit", 20, *forms)
        gates = json.loads(Path(forms[1]).read_text())["gates"] if done.returncode in (0, 1, 3) else []
        outcome = dict(Counter(gate["status"] for gate in gates)) or done.stderr[-200:] * bool(
            done.returncode
        )
        show(re.sub(r" \{\w+\}", "", line), f"{seconds:.1f}", done.returncode, outcome)


def against(corpus: Path, checkout: Path) -> None:
    """Both releases audit the published PointNet in turns, under the policy that the other one wrote."""
    table("release", "wall seconds", "gates")
    process("init", *published(corpus), "--force", checkout=checkout)
    for one in (checkout, ROOT) * 3:
        done, seconds = process("audit", "--json", "-", checkout=one)
        report = json.loads(done.stdout)
        gates = {gate["name"]: (gate["status"], gate["value"]) for gate in report["gates"]}
        show(report["versions"]["setaudit"], f"{seconds:.1f}", gates)


_MEASURED = """
import resource, sys
from setaudit.cli.main import main
from setaudit.distances import engine
def note(needed, *words, check=engine.check_memory):
    needs.append((needed, int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize()))
    check(needed, *words)
needs, engine.check_memory = [], note
main()
print(max(needs)[0], 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - needs[0][1], file=sys.stderr)
"""


def memory(corpus: Path) -> None:
    """The estimate, and the peak above what the process held when it made the estimate."""
    table("command", "sets", "estimate, MB", "peak, MB", "peak over estimate")
    model, rng = ROOT / "sample_models/shapes_max.onnx", np.random.default_rng(0)
    for count in (1000, 3000):
        for name in ("a", "b"):
            np.save(f"{name}.npy", rng.uniform(-1, 1, (count, 8, 3)))
        for words in (["probe", model, "a.npy"], ["distance", "a.npy"], ["shift", model, "a.npy", "b.npy"]):
            command = [sys.executable, "-c", _MEASURED, *words, "--sample", "all", "--no-config"]
            done = subprocess.run(command, capture_output=True, text=True, check=True)
            estimate, peak = (float(one) / 2**20 for one in done.stderr.split()[-2:])
            show(words[0], f"{count:,}", f"{estimate:.0f}", f"{peak:.0f}", f"{peak / estimate:.2f}")


def main() -> None:
    parts = {part.__name__: part for part in (steady, sharp, limits, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=lambda text: Path(text).resolve())
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--against", type=lambda text: Path(text).resolve(), metavar="CHECKOUT")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name in given.parts or (() if given.against else parts):
            parts[name](given.corpus)
        if given.against:
            against(given.corpus, given.against)


if __name__ == "__main__":
    main()
