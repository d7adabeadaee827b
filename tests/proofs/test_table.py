import math

import numpy as np
import pytest

from setaudit.model.structure.summary import Structure
from setaudit.network import ops
from setaudit.network.network import Node, make, spread
from setaudit.proofs.table import reprove
from setaudit.threats.domain import Domain
from tests.support.bounds import (
    act,
    affine,
    attend,
    binary,
    concat,
    cube,
    dense,
    elements,
    net_of,
    pool,
    table,
)

M, WIDTH = 5, 6


def deep_set(kind, bias=True):
    """A network, and the product of its spectral norms."""
    rng = np.random.default_rng(0)
    first = dense(elements(3), 4, rng, bias)
    second = dense(act(first), WIDTH, rng, bias)
    head = dense(pool(second, kind), 2, rng)
    return head, math.prod(np.linalg.norm(node.op.weight, 2) for node in (first, second, head))


def figures(proofs, key="upper"):
    return {cell: getattr(proof, key) for cell, proof in proofs.items() if getattr(proof, key) is not None}


def everywhere(metric, factor):
    return {(metric, sizes): factor for sizes in ("any", "equal", "at_most")}


AT_SIZE = {("emd", "equal"): M, ("matching", "equal"): 1}
FACTORS = {
    ("mean", True): everywhere("emd", 1) | {("matching", "equal"): 1 / M},
    ("sum", True): AT_SIZE,
    ("sum", False): AT_SIZE | everywhere("matching", 1),
    ("max", True): AT_SIZE | everywhere("hausdorff", math.sqrt(WIDTH)) | {("emd", "at_most"): M},
}


@pytest.mark.parametrize(("kind", "bias"), FACTORS)
def test_the_table_of_the_paper(kind, bias):
    output, product = deep_set(kind, bias)
    expected = {cell: factor * product for cell, factor in FACTORS[kind, bias].items()}
    spectral, fast = table(output, M, method="spectral"), table(output, M)
    assert figures(spectral) == pytest.approx(expected, rel=1e-8)
    assert figures(fast, "spectral") == figures(spectral)
    assert all(expected[cell] > upper for cell, upper in figures(fast).items())
    assert all(f"'{kind}'" in proof.reason for proof in fast.values() if proof.upper is None)


def test_rows_follow_the_sizes_that_are_known():
    output, _ = deep_set("mean")
    assert {sizes for _, sizes in table(output)} == {"any"}
    assert [table(output, None, max_size=7)["emd", sizes].size for sizes in ("equal", "at_most")] == [7, 7]
    assert [table(output, 3, max_size=7)["emd", sizes].size for sizes in ("equal", "at_most")] == [3, 7]


def test_the_mean_of_two_elements_has_a_hausdorff_bound():
    output = pool(elements(), "mean")
    assert table(output, 2)["hausdorff", "at_most"].upper == pytest.approx(1)
    assert table(output, 3)["hausdorff", "equal"].upper is None


def test_a_box_away_from_the_origin_gives_matching_bounds_and_says_so():
    proof = table(pool(elements(), "min"), box=cube(1, 4))["matching", "any"]
    assert proof.upper == pytest.approx(3)
    assert proof.assumptions == ("every feature lies in [1, 4]",)
    assert table(pool(elements(), "min"), box=cube(0, 4))["matching", "any"].upper is None


@pytest.mark.parametrize("method", ["spectral", "fast"])
def test_spelling_does_not_change_a_bound(method):
    rng, x = np.random.default_rng(0), elements(3)
    weight, last = rng.normal(size=(4, 3)), rng.normal(size=(2, 4))
    scale, after, order = rng.normal(size=4), rng.normal(size=4), np.array([2, 0, 3, 1])
    scaled = make(ops.Scale(scale, np.ones(4)), affine(x, weight))
    apart = affine(make(ops.Scale(after, np.zeros(4)), act(make(ops.Select(order), scaled))), last)
    folded = affine(act(affine(x, (scale[:, None] * weight)[order], 1)), last * after)
    tables = [table(concat(pool(one, "mean"), pool(one, "max")), M, method=method) for one in (apart, folded)]
    assert figures(tables[0]) == pytest.approx(figures(tables[1]), rel=1e-9)


def test_straight_runs_inside_a_graph_use_the_chain():
    rng = np.random.default_rng(0)
    x = dense(elements(3), 16, rng)
    inner = dense(act(dense(act(dense(x, 16, rng)), 16, rng)), 16, rng)
    proof = table(dense(pool(binary("add", x, inner), "mean"), 4, rng))["emd", "any"]
    assert proof.upper < 0.5 * proof.spectral


def test_attention_and_products_need_a_box():
    x = elements(2)
    transformed = make(ops.MatrixProduct(1, 1, 2, 1), x, spread(pool(x, "max")), name="bmm")
    for output, node in [(attend(affine(x, [[1, 1]]), x), "attention"), (pool(transformed, "max"), "bmm")]:
        assert f"'{node}'" in table(output, M)["matching", "equal"].reason
        boxed = table(output, M, cube(-1, 1, 2))["matching", "equal"]
        assert boxed.upper > 0 and boxed.spectral is None


def test_obstacles_are_named_with_jumps_first():
    x = elements()
    unknown = Node(ops.Opaque("is a GRU, which has no rule"), (x,), 1, 1, "gru")
    proofs = table(pool(act(unknown, "round"), "mean"), M)
    assert not figures(proofs)
    assert proofs["emd", "any"].reason.startswith(
        "Node 'round' (round) is discontinuous. Node 'gru' is a GRU"
    )
    assert "'round'" in table(pool(act(x, "round"), "mean"))["hausdorff", "any"].reason


def test_a_step_at_the_wall_of_the_box_is_not_rounded_away():
    x = elements()
    share = affine(x, 1 / 49)  # 49 * (1 / 49) is just below 1
    one = spread(make(ops.Const(np.ones(1))))
    for step in (act(share, "floor"), binary("le", one, share)):
        output = pool(binary("add", x, step), "mean")
        assert not figures(table(output, M, cube(0, 49)))
        assert net_of(output).intervals(cube(0, 49))[step].high == 1


def test_assumptions_and_sizes_of_the_structure_are_honoured():
    output = pool(elements(), "mean")
    proofs = table(output, only_size=7, size_reason="7 is baked in", assumptions=("no element is 0",))
    assert set(figures(proofs)) == {("emd", "equal"), ("matching", "equal")}
    assert proofs["emd", "equal"].assumptions == ("no element is 0",)
    assert "7 is baked in" in proofs["emd", "at_most"].reason
    assert not figures(table(output, 8, only_size=7))
    top = make(ops.SortPool((-1, -3)), elements())
    assert "at least 3" in table(top, 2)["emd", "equal"].reason
    assert table(top, 4)["emd", "equal"].least_size == 3


def test_context_may_be_added_but_not_multiplied():
    x, context = elements(), spread(Node(ops.Held("z"), (), 1, 0))
    proof = table(pool(act(binary("add", x, context)), "mean"))["emd", "any"]
    assert proof.upper == pytest.approx(1)
    assert table(pool(binary("mul", x, context), "mean"), box=cube(-1, 1))["emd", "any"].upper is None


def test_overflow_is_no_bound():
    x = elements()
    for _ in range(3):
        x = act(affine(x, 1e150))
    proof = table(pool(x, "mean"))["emd", "any"]
    assert proof.upper is None and "too large" in proof.reason


@pytest.mark.parametrize("method", ["spectral", "fast"])
@pytest.mark.parametrize("kind", ["mean", "max", "logsumexp"])
def test_certificates_give_their_bounds_back(kind, method):
    output, box = deep_set(kind)[0], cube(1, 2, 3)
    structure = Structure(net_of(output), ())
    proofs = [proof for proof in table(output, M, box, method).values() if proof.upper is not None]
    again = [reprove(structure, Domain(M, None, box), proof.cell, proof.certificate) for proof in proofs]
    assert [proof.upper for proof in again] == pytest.approx([proof.upper for proof in proofs], rel=1e-9)
