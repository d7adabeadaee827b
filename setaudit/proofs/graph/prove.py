"""The bound that the rules give for one cell of the table."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from setaudit.network.interval import Sizes
from setaudit.network.network import SetNet
from setaudit.proofs.chain.shapes import InfeasibleError
from setaudit.proofs.graph import coupling as couplings
from setaudit.proofs.graph.chained import Chained
from setaudit.proofs.graph.coupling import Coupling
from setaudit.proofs.graph.reach import Norm, PaperNorm, Reach
from setaudit.proofs.graph.simplify import simplified
from setaudit.proofs.graph.site import NoBound
from setaudit.proofs.graph.walk import Walk, Walker
from setaudit.proofs.proof import ALLOWANCE
from setaudit.threats.domain import Box

PAPER, NORMS, CHAINS = "product of norms", "product of norms, by channel", "closed-form chain on the graph"
KINDS: dict[str, type[Reach]] = {PAPER: PaperNorm, NORMS: Norm, CHAINS: Chained}


@dataclass(frozen=True)
class Outcome:
    upper: float = math.inf
    walk: Walk | None = None
    obstacle: NoBound | None = None
    """None with an infinite `upper` means that the numbers overflowed."""


def graph_bound(net: SetNet, metric: str, sizes: Sizes, box: Box | None, method: str) -> Outcome:
    """The least bound over the couplings that the metric offers. `method` is a key of `KINDS`."""
    with np.errstate(all="ignore"):
        outcomes = list(_outcomes(_walker(net), metric, sizes, box, KINDS[method]))
    return min(outcomes, key=lambda outcome: outcome.upper)


@lru_cache(maxsize=2)
def _walker(net: SetNet) -> Walker:
    return Walker(simplified(net))


def _outcomes(
    walker: Walker, metric: str, sizes: Sizes, box: Box | None, kind: type[Reach]
) -> Iterator[Outcome]:
    if metric != "matching":
        yield _walked(
            walker, {"emd": couplings.emd, "hausdorff": couplings.hausdorff}[metric](sizes, box), kind
        )
    elif sizes[0] == sizes[1]:
        yield _walked(walker, couplings.matching_at_equal_size(sizes, box), kind)
    else:
        yield _walked(walker, couplings.padded_matching(sizes, box), kind)
        if couplings.clearance(box):
            yield _walked(walker, couplings.matching(sizes, box), kind)
            yield _by_range(walker, couplings.matching_at_equal_size(sizes, box), kind)


def _walked(walker: Walker, coupling: Coupling, kind: type[Reach]) -> Outcome:
    try:
        walk = walker.walk(coupling, kind)
        return Outcome(walk.bound * (1 + ALLOWANCE), walk)
    except NoBound as obstacle:
        return Outcome(obstacle=obstacle)
    except (InfeasibleError, OverflowError, np.linalg.LinAlgError):
        return Outcome()


def _by_range(walker: Walker, coupling: Coupling, kind: type[Reach]) -> Outcome:
    """Sets of different sizes are at least the box's clearance apart, and their outputs lie in one range."""
    equal = _walked(walker, coupling, kind)
    across = math.hypot(*walker.ranges(coupling)[walker.net.output].span) / couplings.clearance(coupling.box)
    return Outcome(max(equal.upper, across * (1 + ALLOWANCE)), equal.walk, equal.obstacle)
