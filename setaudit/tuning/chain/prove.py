"""The least checked bound of a model with one pool, for a metric and a size regime."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from setaudit.network.network import SetNet
from setaudit.proofs.chain.certificate import Json, write_claim
from setaudit.proofs.chain.check import CertificateError, check_certificate
from setaudit.proofs.chain.extract import Pooled, extract
from setaudit.proofs.chain.problem import Problem, pose
from setaudit.proofs.chain.regimes import Claim, reductions
from setaudit.proofs.chain.shapes import InfeasibleError
from setaudit.threats.domain import Box
from setaudit.tuning.chain import propose

_PROPOSERS = {
    "closed-form chain": propose.closed_form,
    "tuned chain": propose.tuned,
    "regions": propose.on_regions,
}


@dataclass(frozen=True, eq=False)
class ChainBound:
    upper: float
    assumptions: tuple[str, ...]
    certificate: Json
    box: Box | None
    """None if the bound holds for all elements."""
    method: str


def chain_bound(
    net: SetNet, metric: str, sizes: str, size: int | None, box: Box | None = None, method: str = "fast"
) -> ChainBound | None:
    """None if the network has another shape, or no rule bounds this metric for these sizes."""
    if (model := extract(net)) is None:
        return None
    anywhere = Claim(metric, sizes, size, None)
    claims = [anywhere] if box is None else [anywhere, replace(anywhere, box=box)]
    methods = list(_PROPOSERS) if method == "tight" else ["closed-form chain"]
    found = [bound for claim in claims for one in methods for bound in _bounds(net, model, claim, one)]
    return min(found, key=lambda bound: bound.upper, default=None)


def _bounds(net: SetNet, model: Pooled, claim: Claim, method: str) -> Iterator[ChainBound]:
    for reduction in reductions(model, claim):
        problem = pose(model, reduction.box, reduction.size)
        if problem.box is not None and method != "regions" and not problem.is_narrowed:
            problem = pose(model, None, reduction.size)  # the same chains, which are solved already
        proof = _proposed(problem, reduction.rule, method)
        if proof is None:
            continue
        steps = {"rule": reduction.rule, "assumptions": list(reduction.assumptions), "proof": proof}
        certificate = write_claim(claim) | steps
        try:
            upper = check_certificate(net, certificate)
        except CertificateError:
            continue
        yield ChainBound(upper, reduction.assumptions, certificate, claim.box, method)


@lru_cache(maxsize=32)
def _proposed(problem: Problem, rule: str, method: str) -> Json | None:
    if not problem.is_bounded:
        return None
    try:
        with np.errstate(all="ignore"):
            return _PROPOSERS[method](problem, rule)
    except InfeasibleError:
        return None
