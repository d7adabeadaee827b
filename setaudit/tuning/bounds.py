"""Lipschitz bounds: proposes proofs, and has `proofs` check them."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from setaudit import progress
from setaudit.arrays import Floats
from setaudit.network.interval import Interval
from setaudit.network.network import SetNet
from setaudit.proofs.chain.check import Json, checked_pair_constants, write_claim
from setaudit.proofs.chain.extract import extract
from setaudit.proofs.chain.links import Link
from setaudit.proofs.chain.problem import Problem, pose
from setaudit.proofs.chain.regimes import Claim, reductions
from setaudit.proofs.chain.shapes import InfeasibleError
from setaudit.proofs.proof import Proof
from setaudit.proofs.scope import Scope
from setaudit.proofs.table import Derivation, fill_table, least_chain
from setaudit.threats.domain import Domain
from setaudit.tuning import multipliers, propose

_PAIR_STEPS = 40
_PROPOSERS = {
    "closed-form chain": propose.closed_form,
    "tuned chain": propose.tuned,
    "regions": propose.on_regions,
}


def prove(
    structure: Scope, domain: Domain, metrics: Sequence[str], method: str = "fast"
) -> tuple[Proof, ...]:
    """One proof for each of `metrics` and each size regime that the domain makes known."""
    return fill_table(structure, domain, metrics, method, _proposals)


def chain_bound(
    net: SetNet, metric: str, sizes: str, size: int | None, box: Interval | None = None, method: str = "fast"
) -> Derivation | None:
    """The least bound by a chain. None unless the network has one pool, and a rule for these sizes."""
    return least_chain(net, Claim(metric, sizes, size, box), method, _proposals)


def pair_constants(
    net: SetNet, metric: str, sizes: str, size: int | None, box: Interval | None = None
) -> Floats | None:
    """`L[i, j]` bounds the change of output i minus output j for each unit of distance, if a chain does."""
    return checked_pair_constants(net, Claim(metric, sizes, size, box), _for_all_channels)


def _for_all_channels(links: Sequence[Link]) -> Sequence[Floats]:
    return multipliers.for_channels(links, np.ones(links[-1].outputs), _PAIR_STEPS).multipliers


def _proposals(net: SetNet, claim: Claim, effort: str) -> Iterator[tuple[str, Json]]:
    if (model := extract(net)) is None:
        return
    for method in _PROPOSERS if effort == "tight" else ["closed-form chain"]:
        for reduction in reductions(model, claim):
            if method != "closed-form chain" and not progress.time_left():
                return
            problem = pose(model, reduction.box, reduction.size)
            if problem.box is not None and method != "regions" and not problem.is_narrowed:
                problem = pose(model, None, reduction.size)  # the same chains, which are solved already
            if (proof := _proposed(problem, reduction.rule, method)) is not None:
                steps = {"rule": reduction.rule, "assumptions": list(reduction.assumptions), "proof": proof}
                yield method, write_claim(claim) | steps


@lru_cache(maxsize=32)
def _proposed(problem: Problem, rule: str, method: str) -> Json | None:
    if not problem.is_bounded:
        return None
    try:
        with np.errstate(all="ignore"):
            return _PROPOSERS[method](problem, rule)
    except InfeasibleError:
        return None
