"""What a bound in one cell of the table implies for the others."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from setaudit.proofs.graph.coupling import detour
from setaudit.proofs.proof import Cell
from setaudit.threats.domain import Box

_ROUND_UP = 1 + 1e-14


class Implied(NamedTuple):
    """`upper` is the bound of the cell `source` times a factor."""

    upper: float
    source: Cell
    needs_box: bool = False


def implied(known: Mapping[Cell, float], cells: Sequence[Cell], box: Box | None) -> dict[Cell, Implied]:
    """The least bound that follows for each of `cells`. A cell's own bound wins a tie."""
    found = {cell: Implied(upper, cell) for cell, upper in known.items() if upper < math.inf}
    steps = [(a, b, *step) for a in cells for b in cells if a != b for step in _steps(a, b, box)]
    for _ in cells:
        for source, target, factor, needs_box in steps:
            if (start := found.get(source)) is None:
                continue
            upper = start.upper * factor * _ROUND_UP
            if upper < (found[target].upper if target in found else math.inf):
                found[target] = Implied(upper, start.source, start.needs_box or needs_box)
    return found


def _steps(source: Cell, target: Cell, box: Box | None) -> Iterator[tuple[float, bool]]:
    """Each `c` with `source distance <= c * target distance` in the target cell, and if it needs the box."""
    smallest, largest = target.size_range()
    if smallest < source.size_range()[0] or largest > source.size_range()[1]:
        return
    one_size = smallest == largest
    match source.metric, target.metric:
        case a, b if a == b:
            yield 1.0, False
        case "matching", "emd" if one_size:
            yield largest, False
        case "hausdorff", "emd" if largest < math.inf:  # every element has a mass of 1 / largest or more
            yield largest, False
        case "emd", "hausdorff" if largest <= 2:  # pairs that cover two such sets carry a plan
            yield 1.0, False
        case "emd" | "hausdorff", "matching" if one_size:
            yield (1 / largest if source.metric == "emd" else 1.0), False
        case "emd" | "hausdorff", "matching" if detour(box) < math.inf:
            yield detour(box), True
