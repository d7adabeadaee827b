"""Certificates where float64 cancels, against exact rational arithmetic, and what they rest on."""

from fractions import Fraction

import numpy as np
import onnx
import pytest

import setaudit
from setaudit.model.structure.summary import DerivedMask
from setaudit.network import ops
from setaudit.network.evaluate import evaluate
from setaudit.network.network import make
from setaudit.proofs.certify.certifier import Certifier, SetClaim
from setaudit.threats.threat import Edit, Move
from setaudit.tuning.slopes import tighten
from tests.support.bounds import act, affine, attend, binary, cube, dense, elements, net_of, pool, table

exactly = np.vectorize(Fraction, otypes=[object])


def exact_output(net, points):
    def rule(node, x):
        match node.op:
            case ops.Affine(weight=weight, bias=bias):
                return x @ exactly(weight).T + exactly(bias)
            case ops.Activation():
                return np.maximum(x, 0)
        return {"max": x.max(0), "sum": x.sum(0), "mean": x.sum(0) / len(x)}[node.op.kind]

    return net.forward(rule, {net.input: exactly(points)})[net.output][0]


def cancelling(x, rng):
    """Two affine maps: a huge bias or weight comes in, and goes again but for a small part."""
    size, base = 10 ** rng.uniform(6, 20), rng.normal(size=(2, x.width))
    weight, bias = np.vstack([base, base]), np.tile(rng.normal(size=2), 2)
    weight, bias = (weight * size, bias) if rng.random() < 0.5 else (weight, bias * size)
    weight[:2] += rng.normal(size=base.shape)
    wide, back = affine(x, weight, bias), rng.normal(size=(2, 2))
    return affine(act(wide) if rng.random() < 0.5 else wide, np.hstack([back, -back]), rng.normal(size=2))


@pytest.mark.parametrize("seed", range(60))
def test_no_bound_is_above_the_exact_value(seed):
    rng = np.random.default_rng(seed)
    latent = cancelling(elements(2), rng) if seed % 2 else dense(elements(2), 2, rng)
    pooled = pool(act(latent) if seed % 4 < 2 else latent, ["max", "sum", "mean"][seed % 3])
    net = net_of(dense(pooled if seed % 2 else cancelling(pooled, rng), 1, rng))
    points, corner = rng.normal(size=(3, 2)), np.ones((1, 2))
    certifier = Certifier(net, np.ones(2), cube(1, 1, 2), level="fast")
    changes = {
        Move(0.0): points,
        Move(1e-9): points + 5e-10,
        Edit(1, 0): points[1:],
        Edit(0, 1): np.vstack([points, corner]),
        Edit(0, 1, copies=True): points[[0, 0, 1, 2]],
    }
    for threat, changed in changes.items():
        for sign in (1, -1):
            limit = np.nextafter(float(sign * exact_output(net, changed)), np.inf)
            assert (
                certifier.surplus(
                    SetClaim(points, np.array([[sign * 1.0]]), np.array([limit])), threat, tighten
                )
                <= 0
            )


@pytest.mark.parametrize("sharpness", [20, 150, 250, 1500, 3000])
@pytest.mark.parametrize("tune", [None, tighten])
def test_sharp_attention_does_not_hide_a_bias(sharpness, tune):
    x = elements(2)
    pooled = attend(affine(x, [[sharpness, 0]]), act(affine(x, [[0, 1]])))
    net = net_of(affine(act(affine(pooled, [[-1]], 2)), [[-1]], 0.5))
    points, moved = np.array([[0.0, 5], [-0.1, 0]]), np.array([[-0.1, 5], [0, 0]])
    claim = SetClaim(points, np.ones((1, 1)), np.zeros(1))
    worst = evaluate(net, moved[None]).item()
    assert Certifier(net, np.ones(2), cube(-1, 1, 2)).surplus(claim, Move(0.1), tune) <= worst < 0


@pytest.mark.parametrize("seed", range(8))
def test_no_offer_of_slopes_proves_a_false_claim(seed):
    rng = np.random.default_rng(seed)
    net = net_of(dense(act(dense(pool(act(dense(elements(2), 5, rng)), "max"), 5, rng)), 1, rng))
    points = rng.normal(size=(4, 2))
    least = evaluate(net, points + rng.uniform(-0.7, 0.7, (500, 4, 2))).min()

    def wild(attempt):
        starts = {node: step.start(1) for node, step in attempt.region.steps.items()}
        for size in [*[30.0] * 40, np.nan]:
            slopes = {
                node: size * rng.normal(size=one.shape) for node, one in starts.items() if one is not None
            }
            attempt.offer(np.array([0]), slopes)

    claim = SetClaim(points, np.ones((1, 1)), np.array([least]))
    assert -np.inf < Certifier(net, np.ones(2), cube(-1, 1, 2)).surplus(claim, Move(1.0), wild) <= 0


def test_the_conditions_of_a_bound_can_be_tested_on_a_set():
    x = elements(1)
    mask = DerivedMask(binary("eq", x, affine(x, [[0]])), real=0.0, pad_value=0.0)
    output = make(ops.SortPool((-2,)), act(x, "exp"))
    proof = table(output, size=3, box=cube(-1, 1), derived_mask=mask)["emd", "equal"]

    def broken(*values):
        return [one.kind for one in proof.conditions if not one.holds(np.array(values)[:, None])]

    assert [broken(0.5, 1), broken(0.5), broken(0.5, 0), broken(0.5, 2)] == [[], ["size"], ["mask"], ["box"]]


def save(path, body):
    header = '<ir_version: 9, opset_import: ["": 18]> g (float[batch, n, 2] x) => (float[batch, 2] y)'
    onnx.save(
        onnx.parser.parse_model(f"{header} {{ axis = Constant<value = int64[1] {{1}}>() {body} }}"), path
    )
    return path


def test_a_certificate_states_the_mask_and_leaves_masked_sets_untried(tmp_path):
    model = save(
        tmp_path / "masked.onnx",
        """last = Constant<value = int64[1] {1}>() zero = Constant<value = float {0}>()
        key = Gather<axis = 2>(x, last) empty = Equal(key, zero) kept = Where(empty, zero, x)
        y = ReduceSum<keepdims = 0>(kept, axis)""",
    )
    data = {"sets": np.float32([[[5, 1], [4, 1]], [[5, 0], [4, 1]]]), "labels": np.zeros(2, int)}
    result = setaudit.perturb(model, data, attack="noise", eps=0.05, min_certified=1)
    (row,) = result.attacks
    assert (row.certified_sets, row.untried_rate, result.gates[0].status) == ((0,), 0.5, "unknown")
    assert any("mask" in one for one in row.conditions)


@pytest.mark.filterwarnings("ignore:`torch.jit.trace` is deprecated")
def test_sets_of_another_size_than_the_analysed_one_are_left_out_with_that_cause(tmp_path):
    torch = pytest.importorskip("torch")
    torch.jit.trace(lambda x: x.median(1)[0], torch.ones(2, 5, 2)).save(str(tmp_path / "median.pt"))
    data = {"sets": [np.tile([9.0, 1], (size, 1)) for size in (3, 5, 7)], "labels": np.zeros(3, int)}
    result = setaudit.perturb(tmp_path / "median.pt", data, attack="noise", eps=0.1, size=5, min_certified=1)
    assert (result.attacks[0].certified_sets, result.gates[0].status) == ((1,), "unknown")
    assert "2 sets. The proof assumes that sets have exactly 5 elements" in result.gates[0].detail


def test_work_that_is_skipped_is_not_tried_and_a_gate_asks_for_it(tmp_path, monkeypatch):
    model = save(tmp_path / "square.onnx", "h = Mul(x, x) y = ReduceMean<keepdims = 0>(h, axis)")
    data = {"sets": np.float32([[[1, 0.8], [1, 0.8]]]), "labels": np.zeros(1, int)}

    def perturb(**options):
        return setaudit.perturb(model, data, attack="noise", eps=0.02, box=(-9, 9), **options)

    monkeypatch.setattr("setaudit.commands.perturb.propagation.QUICK_WORK", 0)
    assert (perturb().attacks[0].certified_accuracy, perturb().attacks[0].untried_rate) == (0, 1)
    assert perturb(min_certified=1).gates[0].status == "pass"
    assert perturb(min_certified=1, certify="lipschitz").gates[0].status == "fail"
    monkeypatch.setattr("setaudit.proofs.certify.certifier.MAX_VALUES", 1)
    assert perturb(min_certified=1).gates[0].status == "unknown"
