"""Recomputes a bound from its stored proof and the network. It does no search, and trusts no optimiser."""

import base64
import json
import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from setaudit.arrays import Floats
from setaudit.network.interval import Interval
from setaudit.network.network import SetNet
from setaudit.proofs.chain.arrangement import TooManyCellsError
from setaudit.proofs.chain.attention import weight_cap, worst_derivative
from setaudit.proofs.chain.closed_form import closed_forms, least_extents
from setaudit.proofs.chain.extract import extract
from setaudit.proofs.chain.links import Linear, Link, chain_of
from setaudit.proofs.chain.problem import Problem, pose
from setaudit.proofs.chain.regimes import Claim, reductions
from setaudit.proofs.chain.regions import Case, bounds_of
from setaudit.proofs.chain.shapes import PRODUCT_ERROR, InfeasibleError, Shape, shape_after

ALLOWANCE = 1e-8
"""The share by which every bound is raised at the end, beyond the allowances of each layer."""
VERSION = 1
Json = dict[str, Any]


def write_claim(claim: Claim) -> Json:
    """The keys of a stored proof that say what it is about."""
    box = None if claim.box is None else [claim.box.low.tolist(), claim.box.high.tolist()]
    size = None if claim.size is None or claim.sizes == "any" else int(claim.size)
    return {"version": VERSION, "metric": claim.metric, "sizes": claim.sizes, "size": size, "box": box}


def read_claim(certificate: Mapping[str, Any], features: int) -> Claim:
    """What a stored proof is about. Raises `ValueError` if that is not valid."""
    if certificate["version"] != VERSION:
        raise ValueError(f"its version is not {VERSION}")
    sizes, size, box = certificate["sizes"], certificate["size"], certificate["box"]
    if sizes not in ("any", "equal", "at_most") or not (size is None or (type(size) is int and size > 0)):
        raise ValueError("its sizes are not valid")
    if box is not None:
        limits = np.array(box, np.float64)
        if limits.shape != (2, features) or not np.isfinite(limits).all() or np.any(limits[0] > limits[1]):
            raise ValueError(f"its box is not a range for each of {features} features")
        box = Interval(*limits)
    return Claim(certificate["metric"], sizes, size, box)


def write_multipliers(multipliers: Sequence[Floats]) -> list[Json]:
    """For each vector, its largest multiplier and the others' ratios to it, as float32 in base 64."""
    return [
        {"scale": float(one.max()), "ratios": base64.b64encode((one / one.max()).astype("<f4")).decode()}
        for one in multipliers
    ]


def read_multipliers(stored: Sequence[Mapping[str, Any]]) -> list[Floats]:
    """The reverse of `write_multipliers`."""
    ratios = [np.frombuffer(base64.b64decode(one["ratios"], validate=True), "<f4") for one in stored]
    return [float(one["scale"]) * part.astype(np.float64) for one, part in zip(stored, ratios, strict=True)]


class CertificateError(ValueError):
    """A certificate proves nothing about this network."""


def check_certificate(net: SetNet, certificate: Mapping[str, Any]) -> float:
    """The bound that `certificate` proves for its own metric, sizes and box."""
    try:
        bound = _checked(net, certificate)
    except KeyError as error:
        raise CertificateError(f"the certificate has no valid {error}") from error
    except TooManyCellsError as error:
        raise CertificateError("the certificate's regions cannot be listed for this model") from error
    except (ValueError, TypeError, IndexError, OverflowError) as error:
        raise CertificateError(f"the certificate does not hold: {error}") from error
    if not 0 <= bound < math.inf:
        raise CertificateError("the certificate gives no finite bound")
    return bound


def _checked(net: SetNet, certificate: Mapping[str, Any]) -> float:
    if (model := extract(net)) is None:
        raise ValueError("the model is not a run of layers, a pool and a run of layers")
    for reduction in reductions(model, read_claim(certificate, net.input.width)):
        if [reduction.rule, list(reduction.assumptions)] == [certificate["rule"], certificate["assumptions"]]:
            problem = pose(model, reduction.box, reduction.size)
            constant = _constant(problem, reduction.rule, json.dumps(certificate["proof"]))
            return reduction.factor * constant * (1 + ALLOWANCE)
    raise ValueError("its rule does not apply to this model, metric and sizes")


@lru_cache(maxsize=16)
def _constant(problem: Problem, rule: str, text: str) -> float:
    proof = json.loads(text)
    if not problem.is_bounded:
        raise ValueError("a layer has no finite slope")
    if proof["kind"] == "regions" and problem.box is None:
        raise ValueError("regions need a box")
    with np.errstate(all="ignore"):
        return _RULES[rule, proof["kind"]](problem, proof)


def _shape(links: Sequence[Link], stored: Sequence[Json]) -> Shape:
    return shape_after(links, read_multipliers(stored))


def _across(problem: Problem, proof: Json) -> float:
    return _shape(problem.across, proof["chain"]).radius


def _apart(problem: Problem, proof: Json) -> float:
    return _shape(problem.apart, proof["chain"]).radius


def _channel_constants(problem: Problem, proof: Json) -> Floats:
    """For each channel, the least constant that any of the chains, or the regions, give."""
    links = problem.element_chain
    found = [_shape(links, stored).extents for stored in proof["element"]]
    if proof["kind"] == "regions":
        found.append(problem.regions(proof["depth"]).channel_constants)
    return np.minimum.reduce(found)


def _channels(problem: Problem, proof: Json) -> float:
    return _shape(problem.head_from(_channel_constants(problem, proof)), proof["head"]).radius


def _across_regions(problem: Problem, proof: Json) -> float:
    """On a convex set, the largest norm of the Jacobian is a Lipschitz constant."""
    regions, cases = problem.regions(proof["depth"]), []
    for stored in proof["cases"]:
        view = problem.view(regions, stored["whole"])
        cases.append(Case(view, _shape(problem.backward(view.end), stored["chain"])))
    return float(bounds_of(regions, np.arange(len(regions.cells)), cases).max())


def _score_spans(problem: Problem, proof: Json) -> tuple[float, float]:
    """The box's diameter times the score's constant, and the largest difference of two scores."""
    assert problem.box is not None
    diameter = float(np.linalg.norm(problem.box.high - problem.box.low))
    pull = diameter * _shape(problem.score_chain, proof["score"]).radius
    return pull, min(pull, float(problem.ranges[problem.model.pool.inputs[0]].span[0]))


def _attention(problem: Problem, proof: Json) -> float:
    """Two values differ by at most the diameter times the constant of their own chain."""
    assert problem.size is not None
    pull, span = _score_spans(problem, proof)
    cap = weight_cap(problem.size, np.array(-span), np.array(-span))
    factor = worst_derivative(np.array(1.0), np.array(pull if problem.size > 1 else 0.0), cap)
    return float(factor) * _across(problem, proof)


def _transport(problem: Problem, proof: Json) -> float:
    """No element weighs more than `min(size, e^span)` times its share of the set."""
    pull, span = _score_spans(problem, proof)
    return _across(problem, proof) * min(problem.size or math.inf, float(np.exp(span))) * (1 + pull)


def _attention_regions(problem: Problem, proof: Json) -> float:
    return problem.attention(_shape(problem.backward(problem.value_end), proof["chain"])).constant()


_RULES: dict[tuple[str, str], Callable[[Problem, Json], float]] = {
    ("across", "chain"): _across,
    ("across", "regions"): _across_regions,
    ("apart", "chain"): _apart,
    ("channels", "chain"): _channels,
    ("channels", "regions"): _channels,
    ("attention", "chain"): _attention,
    ("attention", "regions"): _attention_regions,
    ("transport", "chain"): _transport,
}


def checked_pair_constants(
    net: SetNet, claim: Claim, propose: Callable[[Sequence[Link]], Sequence[Floats]]
) -> Floats | None:
    """`L[i, j]` bounds the change of output i minus output j for each unit of distance.

    `propose` gives multipliers for a chain. None if the network has another shape, or no chain
    bounds the claim.
    """
    if (model := extract(net)) is None:
        return None
    found = []
    for reduction in reductions(model, claim):
        constants = _of_pairs(pose(model, reduction.box, reduction.size), reduction.rule, propose)
        if constants is not None:
            found.append(reduction.factor * constants * (1 + ALLOWANCE))
    return np.minimum.reduce(found) if found else None


@lru_cache(maxsize=8)
def _of_pairs(
    problem: Problem, rule: str, propose: Callable[[Sequence[Link]], Sequence[Floats]]
) -> Floats | None:
    if rule not in ("across", "channels") or not problem.is_bounded:
        return None
    width = problem.model.net.output.width
    centring = Linear.of(np.eye(width) - 1 / width)  # keeps every difference, and drops what all share
    try:
        if rule == "across":
            links = chain_of([*problem.after(0), centring], problem.model.net.input.width)
        else:
            constants = least_extents(closed_forms(problem.element_chain))
            links = chain_of([*problem.boxed(constants), centring], 1)
        return _differences(shape_after(links, propose(links)))
    except InfeasibleError:
        return None


def _differences(shape: Shape) -> Floats:
    """`sqrt((e_i - e_j)^T S (e_i - e_j))`."""
    matrix = shape.matrix()
    sums = np.add.outer(np.diag(matrix), np.diag(matrix))
    squares = np.abs(sums - 2 * matrix) + PRODUCT_ERROR * sums
    np.fill_diagonal(squares, 0)
    return np.sqrt(squares)
