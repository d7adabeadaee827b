"""Chooses which stored sets are used: --split, then --first, then --sample."""

import numpy as np

from setaudit.arrays import Ints
from setaudit.data.labels import texts_of
from setaudit.data.reading import Reading, listing
from setaudit.data.stored import Source
from setaudit.errors import InputError

MAX_SELECTED = 10_000_000


def select(source: Source, reading: Reading, default_sample: int | None) -> tuple[Ints, list[str]]:
    """The increasing indices of the chosen sets, and a phrase for each step that narrowed them."""
    options = reading.options
    in_split = None if options.split is None else _in_split(source, options.split, reading)
    steps = [] if in_split is None else [f"split {options.split}"]
    count = source.count if in_split is None else len(in_split)
    if options.first is not None and options.first < count:
        steps.append(f"first {options.first:,} of {count:,}")
        count = options.first
    unset = options.sample is None and options.first is None
    sample = default_sample if unset else _sample_size(options.sample)
    if min(count, sample or count) > MAX_SELECTED:
        raise reading.error(f"more than the limit of {MAX_SELECTED:,} sets are selected. Use --sample.")
    if sample is not None and sample < count:
        steps.append(f"sample of {sample:,} from {count:,} (seed {options.seed})")
        chosen = np.sort(np.random.default_rng(options.seed).choice(count, sample, replace=False))
    else:
        chosen = np.arange(count)
    return chosen if in_split is None else in_split[chosen], steps


def _sample_size(sample: int | str | None) -> int | None:
    if sample is None or sample == "all":
        return None
    if not str(sample).isdecimal() or int(sample) < 1:
        raise InputError(f"--sample is {sample!r}. Give a positive number of sets, or all.")
    return int(sample)


def _in_split(source: Source, split: str, reading: Reading) -> Ints:
    if "split" not in source.per_set:
        raise reading.error(
            f"has no splits, so --split {split} selects nothing. Drop it, or add a `split` array or column."
        )
    splits = texts_of(source.per_set["split"].whole).ravel()
    ids = np.flatnonzero(splits == split)
    if len(ids) == 0 or len(splits) != source.count:
        raise reading.error(f"has no split {split!r}. Choose from: {listing(np.unique(splits))}.")
    return ids
