"""Spreads a long pass over regions across the cores. The results do not depend on their number."""

from collections.abc import Callable, Iterator, Sequence
from threading import Event

import numpy as np

from setaudit import progress
from setaudit.arrays import Floats, Ints
from setaudit.distances.threads import available_cores, in_threads

_WORTH_THREADS = 16
_MOST_THREADS = 8
"""More would mostly wait for the interpreter."""


def over_batches(label: str, work: Callable[[Ints], Floats], batches: Sequence[Ints]) -> Iterator[Floats]:
    """`work` of each batch, in order, behind a progress bar."""
    with progress.task(label, sum(map(len, batches))) as advance:
        for batch, result in _results(work, batches):
            yield result
            advance(len(batch))


def _results(work: Callable[[Ints], Floats], batches: Sequence[Ints]) -> Iterator[tuple[Ints, Floats]]:
    if len(batches) < _WORTH_THREADS:
        yield from ((batch, work(batch)) for batch in batches)
        return
    from threadpoolctl import threadpool_limits

    def quietly(batch: Ints, stop: Event) -> Floats:
        with np.errstate(all="ignore"):  # threads do not inherit this; the checker refuses what overflows
            return work(batch)

    with threadpool_limits(1, user_api="blas"):
        yield from in_threads(quietly, batches, min(available_cores(), _MOST_THREADS))
