"""Exports random set models, and attacks each proved bound and certificate on the native runtime.

    python -m benchmarks.random_models [--first SEED] [--count N]

A seed fixes the model, its export route and the attacks, so a run can be split or resumed by seed.
Exits 1 if anything proved is false.
"""

import argparse
import tempfile
import time
from collections import Counter
from pathlib import Path

import torch

from tests.support.random_models_attack import faults_of


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=1000)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    totals, start = Counter(faults=0), time.process_time()
    for done, seed in enumerate(range(arguments.first, arguments.first + arguments.count), 1):
        with tempfile.TemporaryDirectory() as folder:
            try:
                faults, tally = faults_of(seed, Path(folder))
            except Exception as error:  # a crash is a fault too, and the other seeds still run
                faults, tally = [f"seed {seed}: {error!r}"], Counter()
        totals.update(tally, faults=len(faults))
        for fault in faults:
            print("FAULT", fault, flush=True)
        if done % 50 == 0 or done == arguments.count:
            spent = time.process_time() - start
            print(f"to seed {seed}, {spent:.0f} CPU seconds: {dict(sorted(totals.items()))}", flush=True)
    raise SystemExit(bool(totals["faults"]))


if __name__ == "__main__":
    main()
