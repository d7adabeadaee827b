"""Table 2 and appendix E.3: the drop in accuracy under perturbations. Table 3: the clean accuracy."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import setaudit
from benchmarks.paper import training
from benchmarks.paper.corpus import Splits
from benchmarks.paper.lab import Lab, print_table, spread
from setaudit.data.collection import SetCollection

PAPER_NOISE = 0.2
GROUND = {"mean": "emd", "max": "hausdorff"}


def table2(lab: Lab) -> None:
    clouds, words = lab.corpus.modelnet, lab.corpus.polarity
    scales = (PAPER_NOISE, _matched_noise(words.train))
    add = partial(_attacked, sets=clouds.test, attack="add")
    noise = partial(_attacked, sets=words.test, attack="noise", eps=scales)
    drops, distances = [], []
    for pool, metric in GROUND.items():
        added = lab.each("add", lab.models(training.MODELNET_DEEP, clouds, pool), add)
        noisy = lab.each("noise", lab.models(training.POLARITY_DEEP, words, pool), noise)
        attacks = [*zip(*added, strict=True), *zip(*noisy, strict=True)]
        drops.append([pool, *(spread([run["drop"] for run in runs], scale=100) for runs in attacks)])
        distances.append([metric, *(f"{figure:.2f}" for figure in added[0][0]["distances"][metric])])
    header = ["pool", "ModelNet10, add", *(f"Polarity, U(0, {eps:g})" for eps in scales)]
    print_table("Table 2. Drop in accuracy, in points", header, drops)
    header = ["metric", "perturbation", "within class", "difference", "its deviation"]
    print_table(
        "Appendix E.3. The added element's distance against the distance within the class", header, distances
    )


def table3(lab: Lab) -> None:
    columns = {
        "ModelNet10": (training.MODELNET_DEEP, lab.corpus.modelnet),
        "Polarity": (training.POLARITY_DEEP, lab.corpus.polarity),
        "IMDB-BINARY": (training.IMDB_BINARY, lab.corpus.imdb_binary),
    }
    rows = [
        [pool, *(lab.test_accuracy(*one, pool) for one in columns.values())]
        for pool in ("sum", "mean", "max")
    ]
    print_table("Table 3. Test accuracy, in percent", ["pool", *columns], rows)

    found = [_neighbours(lab, *one) for one in columns.values()]
    rows = [[key, *(one[key] for one in found)] for key in found[0]]
    print_table("Appendix E.6. Nearest-neighbour accuracy among 300 training sets", ["", *columns], rows)


def _matched_noise(words: SetCollection) -> float:
    """The eps at which a noise vector has the mean squared length of a word's vector."""
    mean_square = np.mean(words.rows**2, axis=1)[words.tokens].mean()
    return round(math.sqrt(3 * mean_square), 2)


def _attacked(model: Path, sets: SetCollection, **options: Any) -> list[dict[str, Any]]:
    return [
        {
            "drop": attack.accuracy_drop,
            "distances": {
                one.metric: [one.perturbation, one.within_class, one.difference, one.deviation]
                for one in attack.class_distances
            },
        }
        for attack in setaudit.perturb(model, sets, certify="none", repeats=1, **options).attacks
    ]


def _neighbours(lab: Lab, recipe: training.Recipe, splits: Splits) -> dict[str, str]:
    """The figures concern the data alone, so any model will do."""

    def measure() -> dict[str, str]:
        result = setaudit.probe(lab.models(recipe, splits, "mean")[0], splits.train, sample=300)
        suggested = " or ".join(result.suggestion.aggregators)
        scores = {probe.metric: f"{100 * probe.neighbour_accuracy:.1f}" for probe in result.probes}
        return scores | {"suggests": suggested if result.suggestion.clear else f"{suggested} (within noise)"}

    return lab.kept(f"neighbours-{recipe.name}", measure)
