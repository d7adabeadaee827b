"""The data of the first paper's experiments, cut into training, validation and test sets."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from setaudit.data.collection import SetCollection

CLOUD_POINTS = 100
BINS = 10
BIN_SETS = 200
DOMAINS = ("books", "dvd", "electronics", "kitchen")


@dataclass(frozen=True)
class Splits:
    train: SetCollection
    validation: SetCollection
    test: SetCollection


class Corpus:
    """The data sets under `folder/data`, each read when it is first needed."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder / "data"

    @cached_property
    def modelnet(self) -> Splits:
        """Clouds of 100 points, each with zero mean and unit variance."""
        centred = [cloud - cloud.mean(axis=0) for cloud in self._clouds]
        return _hold_out(self._clouds.with_sets((one / one.std()).astype(np.float32) for one in centred))

    @cached_property
    def modelnet_raw(self) -> Splits:
        """The clouds as stored. On exactly centred ones, the mean of an affine map would be a constant."""
        return _hold_out(self._clouds)

    @cached_property
    def polarity(self) -> Splits:
        return _as_stored(self._polarity)

    @cached_property
    def imdb_binary(self) -> Splits:
        sets = self._read("imdb_binary/imdb_binary.npz")
        degrees, tokens = np.unique(sets.rows[:, 0], return_inverse=True)
        return _as_stored(replace(sets, rows=degrees[:, None], tokens=tokens))

    def amazon(self, domain: str) -> Splits:
        return _as_stored(_where(self._amazon, "domain", DOMAINS.index(domain)))

    @cached_property
    def size_bins(self) -> list[SetCollection]:
        """2,000 Polarity snippets that no size model trains on, in ten bins from short to long."""
        return _by_size(self._held_out_and_rest[0])

    def size_bin(self, index: int, seed: int) -> Splits:
        """200 training and 50 validation snippets from the same tenth of the sizes as a held-out bin."""
        drawn, _ = _cut(_shuffled(self._held_out_and_rest[1], seed), BINS * (BIN_SETS + 50))
        train, validation = _cut(_shuffled(_by_size(drawn)[index], seed), BIN_SETS)
        return Splits(train, validation, self.size_bins[index])

    @cached_property
    def _held_out_and_rest(self) -> tuple[SetCollection, SetCollection]:
        return _cut(_shuffled(self._polarity, seed=0), BINS * BIN_SETS)

    @cached_property
    def _clouds(self) -> SetCollection:
        sets = self._read("modelnet10/modelnet10_voxelsurface_256.npz")
        return sets.with_sets(cloud[:CLOUD_POINTS] for cloud in sets)

    @cached_property
    def _polarity(self) -> SetCollection:
        return self._read("polarity/polarity.npz")

    @cached_property
    def _amazon(self) -> SetCollection:
        return self._read("amazon4/amazon4.npz")

    def _read(self, name: str) -> SetCollection:
        with np.load(self._folder / name) as stored:
            extras = {key: stored[key] for key in ("split", "domain") if key in stored}
            fields = {"labels": stored["labels"], "extras": extras, "ids": np.arange(len(stored["labels"]))}
            if "points" in stored:
                return SetCollection.from_sets(stored["points"], **fields)
            if "values" in stored:
                return SetCollection(stored["values"].astype(np.float64), stored["offsets"], **fields)
            table, tokens = stored["table"].astype(np.float64), stored["token_ids"].astype(np.int64)
            return SetCollection(table, stored["offsets"], tokens=tokens, **fields)


def _where(sets: SetCollection, column: str, value: object) -> SetCollection:
    return sets.take(np.flatnonzero(sets.extras[column] == value))


def _as_stored(sets: SetCollection) -> Splits:
    return Splits(*(_where(sets, "split", name) for name in ("train", "val", "test")))


def _hold_out(sets: SetCollection) -> Splits:
    """Validates on a tenth of the training sets."""
    train = _shuffled(_where(sets, "split", "train"), seed=0)
    validation, train = _cut(train, len(train) // 10)
    return Splits(train, validation, _where(sets, "split", "test"))


def _shuffled(sets: SetCollection, seed: int) -> SetCollection:
    return sets.take(np.random.default_rng(seed).permutation(len(sets)))


def _cut(sets: SetCollection, count: int) -> tuple[SetCollection, SetCollection]:
    return sets.take(np.arange(count)), sets.take(np.arange(count, len(sets)))


def _by_size(sets: SetCollection) -> list[SetCollection]:
    return [sets.take(part) for part in np.array_split(np.argsort(sets.sizes, kind="stable"), BINS)]
