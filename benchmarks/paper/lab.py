"""What the experiments share: the data, the trained models and the work folder."""

import json
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import setaudit
from benchmarks.paper.corpus import Corpus, Splits
from benchmarks.paper.training import Recipe, trained
from setaudit.data.collection import SetCollection
from setaudit.files import atomic_write


@dataclass(frozen=True)
class Lab:
    corpus: Corpus
    work: Path
    images: Path
    seeds: int

    @property
    def cache(self) -> Path:
        """Distances between input sets do not depend on the model, so all seeds share them."""
        return self.work / "distances"

    def models(self, recipe: Recipe, splits: Splits, pool: str) -> list[Path]:
        """One model for each seed."""
        return [trained(self.work, recipe, splits, pool, seed) for seed in range(self.seeds)]

    def each(self, name: str, models: Sequence[Path], measure: Callable[[Path], Any]) -> list[Any]:
        """`measure` of each model."""
        return [self.kept(f"{name}-{model.stem}", partial(measure, model)) for model in models]

    def test_accuracy(self, recipe: Recipe, splits: Splits, pool: str) -> str:
        models = self.models(recipe, splits, pool)
        return spread(
            self.each("accuracy", models, lambda model: accuracies(model, splits.test)[0]), scale=100
        )

    def kept(self, name: str, measure: Callable[[], Any]) -> Any:
        """The outcome of `measure`, which is called only if no earlier run has stored it."""
        path = self.work / "results" / f"{name}.json"
        if not path.exists():
            started = time.process_time()
            outcome = json.dumps(measure())
            with atomic_write(path) as stream:
                stream.write(outcome.encode())
            print(f"{name}: {time.process_time() - started:.1f} CPU s", file=sys.stderr)
        return json.loads(path.read_text())


def accuracies(model: Path, *collections: SetCollection, **options: Any) -> list[float]:
    """The accuracy on each collection. A source of one set keeps the distances of `shift` cheap."""
    result = setaudit.shift(model, collections[0].take([0]), *collections, metric="hausdorff", **options)
    return [target.accuracy for target in result.targets]


def spread(values: Sequence[float], digits: int = 1, scale: float = 1.0) -> str:
    """The mean and the standard deviation over seeds."""
    scaled = scale * np.array(values, dtype=float)
    return f"{scaled.mean():.{digits}f} ± {scaled.std(ddof=min(1, len(scaled) - 1)):.{digits}f}"


def print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """A Markdown table."""
    print(f"\n{title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |", flush=True)
