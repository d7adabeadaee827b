import base64
import copy
import json
import subprocess
import sys
from functools import cache

import numpy as np
import pytest

from setaudit.model.runtime.load import load_model
from setaudit.network import ops
from setaudit.network.interval import Interval
from setaudit.network.network import SetNet
from setaudit.proofs.chain.check import CertificateError, check_certificate
from setaudit.tuning.bounds import chain_bound
from tests.conftest import ROOT
from tests.support.chains import RELU, affine, attended, cube, dense, pooled, ratio, searched_ratio

CASES = [
    ("mean", "emd", "fast", False),
    ("sum", "matching", "tight", False),
    ("max", "matching", "tight", True),
    ("max", "hausdorff", "fast", False),
    ("max", "hausdorff", "tight", True),
    ("attention", "matching", "fast", True),
]


def box_of(bound):
    return Interval(*np.array(bound.chain["box"])) if bound.on_box else None


def network(kind, gain=1.0):
    random = np.random.default_rng(0)
    first = dense(random, 2, 6)
    element = [affine(gain * first.weight, first.bias), RELU, dense(random, 6, 4)]
    head = [dense(random, 4, 5), RELU, dense(random, 5, 2)]
    if kind == "attention":
        return attended(2, element, [dense(random, 4, 3), ops.Activation("tanh"), dense(random, 3, 1)], head)
    return pooled(2, element, kind, head)


@cache
def proved(kind, metric, method, boxed):
    net = network(kind)
    return net, chain_bound(net, metric, "equal", 3, cube(2) if boxed else None, method)


def gates_in(part):
    if isinstance(part, dict) and "ratios" in part:
        return [part]
    children = part.values() if isinstance(part, dict) else part if isinstance(part, list) else []
    return [slopes for child in children for slopes in gates_in(child)]


def places_in(part):
    keys = part if isinstance(part, dict) else range(len(part)) if isinstance(part, list) else []
    return [place for key in keys for place in [(part, key), *places_in(part[key])]]


def checked_or_infinite(net, certificate):
    try:
        return check_certificate(net, certificate)
    except CertificateError:
        return np.inf


@pytest.mark.parametrize("case", CASES)
def test_a_certificate_survives_json_and_gives_the_same_bound_on_a_fresh_network(case):
    _, bound = proved(*case)
    text = json.dumps(bound.chain, allow_nan=False)
    assert check_certificate(network(case[0]), json.loads(text)) == bound.upper
    assert len(text) < 3000
    box = cube(2) if case[3] else None
    assert chain_bound(network(case[0]), case[1], "equal", 3, box, case[2]).chain == bound.chain


@pytest.mark.parametrize("case", CASES)
def test_edited_multipliers_are_refused_or_still_valid(case):
    (net, bound), random = proved(*case), np.random.default_rng(0)
    reached, refused = searched_ratio(net, case[1], "equal", 3, box_of(bound), random, 6, 40), 0
    for factor in [1e-6, 0.3, 0.6, 0.9, 0.99, 1.1] * 3:
        edited = copy.deepcopy(bound.chain)
        for slopes in gates_in(edited):
            ratios = np.frombuffer(base64.b64decode(slopes["ratios"]), "<f4")
            slopes["ratios"] = base64.b64encode(
                (ratios * random.uniform(0.9, 1.1, len(ratios))).astype("<f4")
            ).decode()
            slopes["scale"] *= factor
        found = checked_or_infinite(net, edited)
        assert found >= reached
        refused += found == np.inf
    assert 3 <= refused < 18


@pytest.mark.parametrize("case", [CASES[0], CASES[4], CASES[5]])
def test_any_damaged_proof_is_refused_or_still_valid(case):
    net, bound = proved(*case)
    reached = searched_ratio(net, case[1], "equal", 3, box_of(bound), np.random.default_rng(0), 6, 40)
    for number in range(len(places_in(bound.chain["proof"]))):
        for junk in (None, -1, 0, 7, float("nan"), "regions", "chain", "AAAA", [], {}, [[]]):
            edited = copy.deepcopy(bound.chain)
            part, key = places_in(edited["proof"])[number]
            part[key] = junk
            assert checked_or_infinite(net, edited) >= reached


@pytest.mark.parametrize(
    "edit",
    [
        {"metric": "hausdorff"},
        {"sizes": "any"},
        {"sizes": "all"},
        {"size": 0},
        {"size": 2.5},
        {"box": None},
        {"box": [[1, 1], [0, 0]]},
        {"box": [[0], [1]]},
        {"rule": "channels"},
        {"assumptions": ["anything"]},
        {"version": 2},
        {"proof": {"kind": "regions", "depth": 1, "cases": []}},
    ],
)
def test_an_edited_claim_is_refused(edit):
    net, bound = proved("max", "matching", "tight", True)
    with pytest.raises(CertificateError):
        check_certificate(net, bound.chain | edit)


@pytest.mark.parametrize("certificate", [{}, None, [], "text"])
def test_what_is_not_a_certificate_is_refused(certificate):
    with pytest.raises(CertificateError):
        check_certificate(network("mean"), certificate)


@pytest.mark.parametrize("case", CASES)
def test_a_certificate_never_lends_its_bound_to_a_steeper_model(case):
    _, bound = proved(*case)
    assert checked_or_infinite(network(case[0], gain=5), bound.chain) > 2 * bound.upper
    net = network(case[0])
    with pytest.raises(CertificateError, match="not a run"):
        check_certificate(SetNet(net.input, net.input), bound.chain)


def test_the_checker_imports_no_optimiser_and_nothing_heavy():
    script = "import sys, setaudit.proofs.chain.check; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True, cwd=ROOT
    )
    optimisers = {f"setaudit.tuning.chain.{name}" for name in ("tune", "multipliers", "propose", "cover")}
    assert not {*optimisers, "torch", "scipy"} & set(loaded.stdout.split())


@pytest.mark.corpus
@pytest.mark.parametrize(
    ("name", "metric", "fast", "tuned"),
    [
        ("mean", "emd", 473, 306),
        ("sum", "matching", 17.9, 10.7),
        ("max", "matching", 212, 132),
        ("max", "hausdorff", 515, 405),
    ],
)
def test_reference_models_are_bounded_between_their_witness_and_known_bounds(
    corpus, name, metric, fast, tuned
):
    folder = corpus / "models" / "benchmark"
    net, pairs = load_model(folder / f"{name}.onnx").structure.net, np.load(folder / f"{name}_witness.npz")
    key = metric.replace("emd", "matching")  # at equal sizes one pair serves both
    reached = ratio(net, pairs[f"{key}_X"], pairs[f"{key}_Y"], metric)
    assert chain_bound(net, metric, "equal", 100).upper <= fast
    assert reached <= chain_bound(net, metric, "equal", 100, None, "tight").upper <= tuned
