"""Which cells of the table a set network can speak for, on what conditions, and what each implies."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from setaudit.arrays import Floats
from setaudit.distances.metric import SET_DISTANCES, Metric
from setaudit.figures import counted
from setaudit.network import ops
from setaudit.network.backend import NUMPY
from setaudit.network.evaluate import Run, evaluate_nodes
from setaudit.network.interval import Interval
from setaudit.network.network import SetNet
from setaudit.proofs.graph.coupling import detour
from setaudit.proofs.graph.site import Cause, label
from setaudit.proofs.proof import Cell, Condition, cells_of
from setaudit.threats.domain import Domain

_LISTED = 3
_ROUND_UP = 1 + 1e-14


class Scope(Protocol):
    """A set network, and what its reader found out about when it is the model."""

    @property
    def net(self) -> SetNet: ...
    @property
    def assumptions(self) -> tuple[str, ...]: ...
    @property
    def least_size(self) -> int: ...
    @property
    def only_size(self) -> int | None: ...
    @property
    def size_reason(self) -> str | None: ...
    @property
    def derived_mask(self) -> Any:
        """None, or a mask whose `node` has the value `real` on every element that it keeps."""


def table_cells(structure: Scope, domain: Domain) -> list[Cell]:
    """Every metric's cells. A network that holds at one size only makes that size known."""
    if domain.size is None and domain.max_size is None:
        domain = replace(domain, size=structure.only_size)
    return [cell for metric in SET_DISTANCES for cell in cells_of(domain, metric.value)]


def refusal(structure: Scope, cell: Cell) -> tuple[Cause | None, str] | None:
    """Why no proof about the network can fill this cell."""
    if structure.net.opaque or structure.net.jumps:
        return obstacles(structure)
    least, only = structure.least_size, structure.only_size
    if cell.size is not None and cell.size < least:
        return None, f"The model needs sets of at least {least} elements."
    if only is not None and cell.size_range() != (only, only):
        return "unequal sizes", f"Proofs cover sets of exactly {only} elements only: {structure.size_reason}."
    return None


def obstacles(structure: Scope) -> tuple[Cause, str]:
    """Names a node for each of the first few reasons to stop, and those that jump first."""
    jumping = structure.net.jumps
    by_reason: dict[str, list[str]] = {}
    for node in dict.fromkeys([*jumping, *structure.net.opaque]):
        why = node.op.reason if isinstance(node.op, ops.Opaque) else f"({label(node)}) is discontinuous"
        by_reason.setdefault(why.rstrip("."), []).append(node.name)
    sentences = [_obstacle(why, list(dict.fromkeys(names))) for why, names in by_reason.items()]
    if more := len(sentences[_LISTED:]):
        sentences[_LISTED:] = [f"There {'is' if more == 1 else 'are'} {counted(more, 'more obstacle')}."]
    return "jump" if jumping else "opaque", " ".join(sentences)


def _obstacle(why: str, names: list[str]) -> str:
    others = f", like {counted(len(names) - 1, 'other node')}" if len(names) > 1 else ""
    return f"Node '{names[0]}' {why}{others}."


def conditions_of(structure: Scope, box: Interval | None) -> tuple[Condition, ...]:
    """What a proof on `box` asks of each set, beyond the sizes of its cell."""
    found, least = [], structure.least_size
    if least > 1:
        found.append(Condition("size", f"sets have at least {least} elements", lambda one: len(one) >= least))
    if mask := structure.derived_mask:

        def keeps_all(points: Floats) -> bool:
            return bool(np.all(evaluate_nodes([mask.node], Run(NUMPY, points[None]))[0] == mask.real))

        found.append(Condition("mask", f"the mask at node {mask.node.name} keeps every element", keeps_all))
    if box is not None:
        uniform = len(set(box.low)) == len(set(box.high)) == 1
        limits = f"[{box.low[0]:g}, {box.high[0]:g}]" if uniform else "its range of the box"
        found.append(Condition("box", f"every feature lies in {limits}", box.contains))
    return tuple(found)


class Implied(NamedTuple):
    """`upper` is the bound of the cell `source` times a factor."""

    upper: float
    source: Cell
    needs_box: bool = False


def implied(
    known: Mapping[Cell, float], cells: Sequence[Cell], box: Interval | None, across: bool = True
) -> dict[Cell, Implied]:
    """The least bound that follows for each of `cells`, `across` metrics too. A cell's own wins a tie."""
    found = {cell: Implied(upper, cell) for cell, upper in known.items() if upper < math.inf}
    pairs = [(a, b) for a in cells for b in cells if a != b and (across or a.metric == b.metric)]
    steps = [(a, b, *step) for a, b in pairs for step in _steps(a, b, box)]
    for _ in cells:
        for source, target, factor, needs_box in steps:
            if (start := found.get(source)) is None:
                continue
            upper = start.upper * factor * _ROUND_UP
            if upper < (found[target].upper if target in found else math.inf):
                found[target] = Implied(upper, start.source, start.needs_box or needs_box)
    return found


def _steps(source: Cell, target: Cell, box: Interval | None) -> Iterator[tuple[float, bool]]:
    """Each `c` with `source distance <= c * target distance` in the target cell, and if it needs the box."""
    smallest, largest = target.size_range()
    if smallest < source.size_range()[0] or largest > source.size_range()[1]:
        return
    one_size = smallest == largest
    match source.metric, target.metric:
        case a, b if a == b:
            yield 1.0, False
        case Metric.MATCHING, Metric.EMD if one_size:
            yield largest, False
        case Metric.HAUSDORFF, Metric.EMD if (
            largest < math.inf
        ):  # every element has a mass of 1 / largest or more
            yield largest, False
        case Metric.EMD, Metric.HAUSDORFF if largest <= 2:  # pairs that cover two such sets carry a plan
            yield 1.0, False
        case Metric.EMD | Metric.HAUSDORFF, Metric.MATCHING if one_size:
            yield (1 / largest if source.metric == Metric.EMD else 1.0), False
        case Metric.EMD | Metric.HAUSDORFF, Metric.MATCHING if detour(box) < math.inf:
            yield detour(box), True
