"""Jacobians of the element run on every cell of a box, and the constants that follow from them."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce

import numpy as np

from setaudit import progress
from setaudit.arrays import Floats, Ints
from setaudit.network import ops
from setaudit.network.functions import slope_range
from setaudit.network.interval import Interval
from setaudit.network.network import Node
from setaudit.proofs.chain.arrangement import TooManyCellsError, estimate_count, list_cells
from setaudit.proofs.chain.cells import Cells, Stage, free_widths, stages_of
from setaudit.proofs.chain.enclosure import Enclosure, enclosure_of
from setaudit.proofs.chain.links import layers_of
from setaudit.proofs.chain.shapes import Shape

MAX_FEATURES = 6
"""With more features that vary, the cells that can be afforded are too large to help."""
_VERTICES_PER_WEIGHT = 150
_VERTICES = (4 * 10**6, 2 * 10**7)
"""The effort spent on regions follows the size of the element run, within these limits."""
_MAX_PRODUCTS = 35 * 10**10
"""Cells times weights of the element run."""
_GRID = 2**15
_WIDE = 10**8
"""Cells times channels from which the last layer is bounded in a cheaper way."""
_BATCH_VALUES = 2**17
_CASE_PRODUCTS = 6 * 10**10
"""Multiplications allowed for the cases after the first. Stopping early only leaves the level higher."""
_ROUND = 4096
_WORTH_THREADS = 16
_THREADS = min(os.cpu_count() or 1, 8)
"""More would mostly wait for the interpreter."""


@dataclass(frozen=True, eq=False)
class Viewpoint:
    """A place in the element run at which Jacobians are measured."""

    layers: Sequence[ops.Op]
    """From the exact stages to that place."""
    end: int
    """How many nodes of the run the Jacobians account for."""
    rising: ops.Activation | None = None
    """A last activation whose slopes, from 0 up to each cell's largest, a max pool absorbs."""


@dataclass(frozen=True, eq=False)
class Regions:
    """The linear regions of the first `len(stages)` activations, or a grid if there are no stages."""

    run: Sequence[Node]
    box: Interval
    stages: Sequence[Stage]
    cells: Cells

    @cached_property
    def exact(self) -> Viewpoint:
        return Viewpoint((), self.stages[-1].end if self.stages else 0)

    @cached_property
    def rest(self) -> list[ops.Op]:
        return layers_of(self.run[self.exact.end :])

    def whole(self, selects: bool) -> Viewpoint:
        """The end of the run. `selects` says that a max or min pool comes next."""
        last = self.rest[-1] if self.rest else None
        if selects and isinstance(last, ops.Activation) and np.all(slope_range(last)[0] >= 0):
            return Viewpoint(self.rest[:-1], len(self.run), last)
        return Viewpoint(self.rest, len(self.run))

    def enclose(self, index: Ints, view: Viewpoint) -> Enclosure:
        found = enclosure_of(self.cells.take(index), self.stages, self.box).through(view.layers)
        if view.rising is None:
            return found
        steepest = found.slopes(view.rising)[1]
        return replace(found, jacobians=found.jacobians * steepest[:, None], radii=found.radii * steepest)

    def norms(self, index: Ints, view: Viewpoint, shape: Shape) -> Floats:
        """For these cells, a bound on the Jacobian's norm when outputs are measured by `shape`."""
        parts = [self.enclose(batch, view).norms(shape) for batch in self.batches(index, view)]
        return np.concatenate([np.zeros(0), *parts])

    def batches(self, index: Ints, view: Viewpoint) -> Iterator[Ints]:
        widest = max((node.width for node in self.run[: view.end]), default=1)
        size = max(_BATCH_VALUES // widest, 64)
        return (index[start : start + size] for start in range(0, len(index), size))

    @cached_property
    def channel_constants(self) -> Floats:
        """A Lipschitz constant of each of the run's channels on the box."""
        view, width = self.whole(selects=True), self.run[-1].width
        is_wide = len(self.cells) * width > _WIDE
        batches = list(self.batches(np.arange(len(self.cells)), view))
        longest = partial(self._longest, view=view, is_wide=is_wide)
        return reduce(np.maximum, over_batches("Bounding each channel", longest, batches), np.zeros(width))

    def _longest(self, index: Ints, view: Viewpoint, is_wide: bool) -> Floats:
        if is_wide and view.layers and isinstance(last := view.layers[-1], ops.Affine):
            longest = self.enclose(index, Viewpoint(view.layers[:-1], view.end)).longest_after(last)
            return longest if view.rising is None else longest * slope_range(view.rising)[1]
        found = self.enclose(index, view)
        return (found.lengths() + found.radii).max(axis=0)


def regions_of(run: Sequence[Node], box: Interval, depth: int) -> Regions:
    """Raises `TooManyCellsError` if `depth` stages do not exist or cost far more than is allowed."""
    stages, limit = stages_of(run, box)[:depth], _cell_limit(run, box)
    if len(stages) != depth or not limit:
        raise TooManyCellsError
    if not depth:
        return Regions(run, box, (), Cells.grid(free_widths(box), min(_GRID, limit)))
    expected = estimate_count(stages, box, limit)
    return Regions(run, box, stages, list_cells(stages, box, 3 * limit // 2, expected))


def affordable_depth(run: Sequence[Node], box: Interval) -> int:
    """How many stages are expected to have few enough regions."""
    stages, limit = stages_of(run, box), _cell_limit(run, box)
    for depth in range(len(stages)):
        try:
            estimate_count(stages[: depth + 1], box, limit)
        except TooManyCellsError:
            return depth
    return len(stages)


def _cell_limit(run: Sequence[Node], box: Interval) -> int:
    features = len(free_widths(box))
    if not run or not 0 < features <= MAX_FEATURES:
        return 0
    weights = sum(layer.weight.size for layer in layers_of(run) if isinstance(layer, ops.Affine))
    vertices = min(max(_VERTICES_PER_WEIGHT * weights, _VERTICES[0]), _VERTICES[1])
    return min(vertices // 2**features, _MAX_PRODUCTS // max(weights, 1))


@dataclass(frozen=True, eq=False)
class Case:
    """`|change of output|^2 <= y^T shape y` for a change y at the view's place."""

    view: Viewpoint
    shape: Shape

    @property
    def cost(self) -> int:
        """About what one region takes, counted in multiplications."""
        return 3 * self.shape.factor.size + 1000 * len(self.shape.diagonal)


def bounds_of(regions: Regions, index: Ints, cases: Sequence[Case]) -> Floats:
    """A bound for each of these regions. Later cases are tried only on those that set the maximum."""
    first = partial(regions.norms, view=cases[0].view, shape=cases[0].shape)
    batches = np.split(index, range(_ROUND, len(index), _ROUND))
    bounds = np.concatenate(list(over_batches("Checking regions", first, batches)))
    tried, spent = np.ones(len(index), np.int64), 0
    while spent < _CASE_PRODUCTS:
        top = largest(bounds, _ROUND)
        if tried[top[0]] == len(cases):
            break
        for number, case in reversed(list(enumerate(cases))):
            due = top[tried[top] == number]
            bounds[due] = np.minimum(bounds[due], regions.norms(index[due], case.view, case.shape))
            tried[due] += 1
            spent += len(due) * case.cost
    return bounds


def largest(values: Floats, count: int) -> Ints:
    """The positions of the `count` largest values, the largest first."""
    top = np.argpartition(-values, count)[:count] if count < len(values) else np.arange(len(values))
    return top[np.argsort(-values[top], kind="stable")]


def over_batches(label: str, work: Callable[[Ints], Floats], batches: Sequence[Ints]) -> Iterator[Floats]:
    """`work` of each batch, in order, on several threads. The results do not depend on their number."""
    from threadpoolctl import threadpool_limits

    def quietly(batch: Ints) -> Floats:
        with np.errstate(all="ignore"):  # threads do not inherit this; the checker refuses what overflows
            return work(batch)

    with progress.task(label, sum(map(len, batches))) as advance, ExitStack() as stack:
        results: Iterator[Floats] = map(quietly, batches)
        if len(batches) >= _WORTH_THREADS:
            stack.enter_context(threadpool_limits(1, user_api="blas"))
            threads = ThreadPoolExecutor(_THREADS)
            stack.callback(threads.shutdown, cancel_futures=True)
            results = threads.map(quietly, batches)
        for batch, result in zip(batches, results, strict=True):
            yield result
            advance(len(batch))
