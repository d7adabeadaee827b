"""The JSON form of a claim and of multipliers."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from setaudit.arrays import Floats
from setaudit.proofs.chain.regimes import Claim
from setaudit.threats.domain import Box

VERSION = 1
Json = dict[str, Any]


def write_claim(claim: Claim) -> Json:
    box = None if claim.box is None else [claim.box.low.tolist(), claim.box.high.tolist()]
    size = None if claim.size is None or claim.sizes == "any" else int(claim.size)
    return {"version": VERSION, "metric": claim.metric, "sizes": claim.sizes, "size": size, "box": box}


def read_claim(certificate: Mapping[str, Any], features: int) -> Claim:
    if certificate["version"] != VERSION:
        raise ValueError(f"its version is not {VERSION}")
    sizes, size, box = certificate["sizes"], certificate["size"], certificate["box"]
    if sizes not in ("any", "equal", "at_most") or not (size is None or (type(size) is int and size > 0)):
        raise ValueError("its sizes are not valid")
    if box is not None:
        limits = np.array(box, np.float64)
        if limits.shape != (2, features) or not np.isfinite(limits).all() or np.any(limits[0] > limits[1]):
            raise ValueError(f"its box is not a range for each of {features} features")
        box = Box(*limits)
    return Claim(certificate["metric"], sizes, size, box)


def write_multipliers(multipliers: Sequence[Floats]) -> list[Json]:
    """For each gate, its largest multiplier and the others' ratios to it, as float32 in base 64."""
    return [
        {"scale": float(one.max()), "ratios": base64.b64encode((one / one.max()).astype("<f4")).decode()}
        for one in multipliers
    ]


def read_multipliers(gates: Sequence[Mapping[str, Any]]) -> list[Floats]:
    ratios = [np.frombuffer(base64.b64decode(gate["ratios"], validate=True), "<f4") for gate in gates]
    return [float(gate["scale"]) * one.astype(np.float64) for gate, one in zip(gates, ratios, strict=True)]
