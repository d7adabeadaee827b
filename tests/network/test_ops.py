"""Every operation has each rule or refuses it, and a new one needs nothing but the recipe."""

from dataclasses import dataclass, is_dataclass

import numpy as np
import pytest

from setaudit.network import ops
from setaudit.network.backend import NUMPY
from setaudit.network.evaluate import Run, evaluate, evaluate_nodes, gradient_of, values_of
from setaudit.network.interval import Interval
from setaudit.network.network import SetNet, make
from setaudit.network.ops.linear import merged
from setaudit.network.ops.pointwise import activated, added, multiplied
from setaudit.network.rewrite import passes
from setaudit.network.rewrite.match import argument, operands
from setaudit.network.rewrite.rewriter import Rewriter
from setaudit.proofs.certify import rules as relaxations
from setaudit.proofs.certify.certifier import Certifier, SetClaim
from setaudit.proofs.graph import rules, site
from setaudit.threats.threat import Move
from tests.support.bounds import (
    act,
    affine,
    binary,
    cube,
    dense,
    elements,
    net_of,
    pool,
    random_network,
    ratio,
    table,
)
from tests.support.perturb import FED_BACK, GRAPHS, graph

OPERATIONS = [one for one in map(vars(ops).get, ops.__all__) if is_dataclass(one) and issubclass(one, ops.Op)]


@pytest.mark.parametrize("rule", ["compute", "gradient", "interval", "expand"])
@pytest.mark.parametrize("operation", OPERATIONS)
def test_each_rule_is_given_or_refused(operation, rule):
    assert (getattr(operation, rule) is not getattr(ops.Op, rule)) != bool(operation.refuses.get(rule))


def test_every_operation_is_exported_and_has_a_lipschitz_rule_or_an_expansion():
    def below(base):
        return {one for child in base.__subclasses__() for one in {child, *below(child)}}

    own = {one for one in below(ops.Op) if is_dataclass(one) and one.__module__.startswith(ops.__name__)}
    assert own == set(OPERATIONS)
    without = own - set(rules.RULES) - {ops.Input, ops.Opaque}
    assert [one for one in without if "expand" in one.refuses and not issubclass(one, ops.Fused)] == [
        ops.Nearest
    ]


@pytest.mark.parametrize("seed", range(150))
def test_passes_keep_the_function_and_expansions_end_in_relaxations(seed):
    rng = np.random.default_rng(seed)
    net, sets = net_of(random_network(rng)), rng.normal(size=(2, 4, 2))
    spellings = [passes.standard(net), passes.cheapest(net), net.rewrite(passes.split_maxout)]
    try:
        spellings.append(passes.lower(net))
    except ops.Unsupported as refusal:
        assert isinstance(refusal.node.op, ops.Where | ops.SortPool) or refusal.node.op.kind in (
            "sort",
            "product",
        )
    else:
        assert {type(node.op) for node in spellings[-1].nodes} <= {ops.Input, *relaxations.RULES}
    for spelling in spellings:
        np.testing.assert_allclose(evaluate(spelling, sets), evaluate(net, sets), rtol=1e-7, atol=1e-9)


def test_merging_remembers_what_cancelled():
    there = ops.Affine(np.array([[1e9], [1e9 + 1]]), np.array([5.0, 5.0]))
    both = merged(there, ops.Affine(np.array([[-1.0, 1.0]]), np.zeros(1)), 1)
    assert (both.weight.item(), both.bias.item()) == (1, 0)
    assert (both.weight_size.item(), both.bias_size.item()) == (2e9 + 1, 10)


@pytest.mark.parametrize("kind", ["max", "min"])
@pytest.mark.parametrize("count", [2, 3, 4])
@pytest.mark.parametrize("pooling", ["mean", "max"])
def test_a_maxout_gets_one_bound_however_it_is_spelled(kind, count, pooling):
    rng = np.random.default_rng(count)
    weights, biases, x = (
        rng.normal(size=(4, count, 3)),
        rng.normal(size=(4, count)),
        dense(elements(2), 3, rng),
    )
    maps = [affine(x, weights[:, one], biases[:, one]) for one in range(count)]
    apart = maps[0]
    for one in maps[1:]:
        apart = binary(kind, apart, one)
    stacked = make(ops.Grouped(kind, count), affine(x, weights.reshape(-1, 3), biases.ravel()))
    head, points = rng.normal(size=(2, 4)), rng.normal(size=(3, 2))
    outputs = [affine(pool(one, pooling), head) for one in (apart, stacked)]
    first, second = ({key: proof.upper for key, proof in table(one, size=3).items()} for one in outputs)
    assert first["emd", "equal"] and first == pytest.approx(second)
    claim = SetClaim(points, np.array([[1.0, -1.0]]), np.zeros(1))
    exact = evaluate(net_of(outputs[0]), points[None])[0] @ claim.rows[0]
    for one in outputs:
        assert (
            exact - 1e-3
            < Certifier(net_of(one), np.ones(2), cube(-1, 1, 2)).surplus(claim, Move(1e-6))
            <= exact
        )


@dataclass(frozen=True, eq=False)
class Hypot(ops.Local):
    """The recipe's first step: a class with its rules."""

    def compute(self, run, node, a, b):
        return run.xp.sqrt(a * a + b * b)

    def gradient(self, at):
        return [at.gradient * one / at.output for one in at.inputs]

    def interval(self, sizes, a, b):
        return Interval(np.hypot(a.clearance, b.clearance), np.hypot(a.magnitude, b.magnitude))

    def expand(self, a, b):
        return activated("power", added(multiplied(a, a), multiplied(b, b)), 0.5)


def fuse_hypot(rewriter, node):
    """The rewriting rule that builds it from what the readers give."""
    total = argument(node, "power", 0.5)
    sides = [argument(one, "power", 2) for one in operands(total, "add")] if total else []
    return rewriter.make(Hypot(), *sides) if sides and all(sides) else None


def hypot_rule(at, op, a, b):
    """Its Lipschitz rule: each partial derivative lies in [-1, 1]."""
    return site.added(*(at.multiplied(change, Interval.of(-1.0, 1.0), "") for change in (a, b)))


def test_the_recipe_for_a_new_operation(monkeypatch):
    x = elements(1)
    squares = [act(affine(x, [[weight]], bias), "power", 2) for weight, bias in [(3, 0), (0, 4)]]
    spelled = net_of(pool(act(binary("add", *squares), "power", 0.5), "mean"))
    net = SetNet(x, Rewriter([fuse_hypot]).rewrite(spelled.output))
    assert isinstance(net.output.inputs[0].op, Hypot)

    run = Run(NUMPY, np.ones((1, 1, 1)))
    assert evaluate(net, run.sets).item() == 5
    assert gradient_of(net, run, values_of(net, run), np.ones((1, 1))).item() == pytest.approx(9 / 5)
    assert net.intervals(cube(0, 1))[net.output].high == 5
    claim = SetClaim(run.sets[0], np.ones((1, 1)), np.zeros(1))
    assert 4.9 < Certifier(net, np.ones(1), cube(0, 1)).surplus(claim, Move(0.01)) <= np.hypot(2.97, 4)

    assert table(net.output)["emd", "any"].upper is None
    assert ratio(net.output, [0.99], [1], "emd") <= table(net.output, box=cube(0, 1))["emd", "any"].upper
    monkeypatch.setitem(rules.RULES, Hypot, hypot_rule)
    assert table(net.output)["emd", "any"].upper == pytest.approx(3)


@pytest.mark.parametrize("name", GRAPHS | FED_BACK)
def test_a_large_set_in_pieces_gives_what_it_does_whole(name, monkeypatch):
    random = np.random.default_rng(0)
    net, sets, sizes = graph(name, random), random.normal(size=(2, 11, 2)), set()
    whole = evaluate(net, sets)
    monkeypatch.setattr("setaudit.network.evaluate._LEAST_PIECE", 4)
    monkeypatch.setattr("setaudit.network.evaluate._PIECE_VALUES", 0)

    def watch(node, value):
        sizes.update(value.shape[1:2] * (node is net.input))
        return value

    np.testing.assert_allclose(evaluate_nodes([net.output], Run(NUMPY, sets), watch)[0], whole, atol=1e-12)
    assert sizes == ({11} if name in (*FED_BACK, "attention", "logsumexp") else {4, 3})
