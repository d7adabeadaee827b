import numpy as np
import pytest

from setaudit.network import ops
from setaudit.network.evaluate import evaluate
from setaudit.network.interval import Interval
from setaudit.network.network import SetNet, make
from setaudit.proofs.chain.extract import with_one_pool
from setaudit.tuning.bounds import chain_bound, pair_constants
from tests.support.chains import (
    RELU,
    affine,
    attended,
    cube,
    dense,
    elements,
    pooled,
    ratio,
    run,
    searched_ratio,
    stacked,
)

METRICS = ("emd", "hausdorff", "matching")
REGIMES = [("any", None), ("equal", 3), ("at_most", 3), ("at_most", 2), ("equal", 1)]
SPLIT = affine([[1], [-1]])


def upper(net, metric, sizes="any", size=None, box=None, method="fast"):
    return chain_bound(net, metric, sizes, size, box, method).upper


def column(*values):
    return [[value] for value in values]


@pytest.mark.parametrize("method", ["fast", "tight"])
@pytest.mark.parametrize(
    ("kind", "metric", "sizes", "size", "x", "y"),
    [
        ("mean", "emd", "any", None, [1], [2, 3]),
        ("mean", "matching", "equal", 3, [1, 2, 3], [1, 2, 4]),
        ("mean", "hausdorff", "at_most", 2, [1], [2, 2]),
        ("sum", "matching", "equal", 2, [1, 2], [1, 3]),
        ("sum", "matching", "any", None, [1], [1, 3]),
        ("sum", "emd", "equal", 3, [1, 2, 3], [1, 2, 4]),
        ("sum", "hausdorff", "equal", 2, [1, 5], [2, 6]),
        ("max", "matching", "equal", 2, [1, 2], [1, 3]),
        ("max", "matching", "any", None, [-1], [-1, 3]),
        ("max", "emd", "at_most", 4, [1], [1, 1, 1, 2]),
        ("max", "hausdorff", "any", None, [1], [1, 2]),
        ("min", "emd", "equal", 3, [2, 2, 2], [2, 2, 1]),
        ("min", "hausdorff", "any", None, [2], [1, 2]),
    ],
)
def test_each_rule_is_attained(kind, metric, sizes, size, x, y, method):
    net = pooled(1, [affine([[2]]), RELU], kind, [affine([[3]], [1]), RELU, affine([[-5]])])
    reached = ratio(net, column(*x), column(*y), metric)
    assert reached <= upper(net, metric, sizes, size, method=method) <= reached * (1 + 1e-4)


@pytest.mark.parametrize(
    ("kind", "metric", "sizes", "size"),
    [
        ("mean", "hausdorff", "equal", 3),
        ("mean", "matching", "at_most", 3),
        ("sum", "emd", "at_most", 2),
        ("sum", "hausdorff", "at_most", 2),
        ("sum", "hausdorff", "equal", 3),
        ("sum", "matching", "any", None),
        ("max", "emd", "any", None),
        ("max", "matching", "at_most", 2),
        ("mean", "procrustes", "any", None),
    ],
)
def test_no_bound_where_none_exists(kind, metric, sizes, size):
    assert (
        chain_bound(pooled(1, [affine([[1]], [1]), RELU], kind), metric, sizes, size, cube(1), "tight")
        is None
    )


@pytest.mark.parametrize(("kind", "element"), [("max", []), ("min", [RELU]), ("mean", [RELU])])
def test_padding_needs_more_than_a_zero_at_the_origin(kind, element):
    assert chain_bound(pooled(1, element, kind), "matching", "any", None) is None


def test_padding_looks_at_the_way_from_the_box_to_the_origin():
    net = pooled(1, [affine([[1], [1]], [0, -1]), RELU, affine([[10, -10]])], "sum")
    assert (
        upper(net, "matching", box=cube(1, 2, 3), method="tight")
        >= ratio(net, [[2]], [[2], [2]], "matching")
        == 5
    )


@pytest.mark.parametrize(("kind", "constant"), [("max", 8), ("mean", 4)])
def test_a_box_away_from_the_origin_bounds_matching_across_sizes(kind, constant):
    net = pooled(1, [affine([[1]], [1])], kind)
    assert ratio(net, [[9]], [[9], [1]], "matching") == (constant if kind == "mean" else 0)
    assert ratio(pooled(1, [affine([[-1]])], kind), [[9]], [[9], [1]], "matching") == constant
    assert upper(net, "matching", box=cube(1, 1, 9)) == pytest.approx(constant)


@pytest.mark.parametrize("box", [None, cube(1, -3, 3)])
def test_the_head_sees_averages_that_no_element_gives(box):
    smaller = [affine([[1, 0], [1, -1]]), RELU, affine([[1, -1]])]
    net = pooled(1, [SPLIT, RELU], "mean", smaller)
    assert not evaluate(net, np.linspace(-3, 3, 13)[:, None, None]).any()
    assert upper(net, "emd", box=box, method="tight") >= ratio(net, column(-2, 1), column(-2, 0), "emd") == 1


def test_affine_maps_merge_through_a_mean_and_never_through_a_max():
    assert upper(pooled(1, [SPLIT], "mean", [affine([[1, 1]])]), "emd") < 1e-6
    spread = pooled(1, [SPLIT], "max", [affine([[1, 1]])])
    assert upper(spread, "matching", "equal", 2) == pytest.approx(1, rel=0.5)
    assert upper(spread, "matching", "equal", 2, method="tight") >= 1
    assert upper(spread, "hausdorff") == pytest.approx(
        ratio(spread, column(0, 1), column(-1, 2), "hausdorff")
    )


def test_hausdorff_grows_with_the_pooled_width_and_not_the_input_width():
    net = pooled(1, [affine([[1], [1]], [0, -1]), RELU, affine([[0.5, 0.5], [-0.5, 0.5]])], "max")
    reached = ratio(net, column(0.5, 2), column(0.4, 2.1), "hausdorff")
    assert reached == pytest.approx(1.25**0.5)
    assert reached <= upper(net, "hausdorff", box=cube(1, -3, 3), method="tight") <= reached * 1.001


def test_joined_pools_attain_their_constants():
    net = pooled(1, [], "max+mean")
    assert upper(net, "emd", "at_most", 3) == pytest.approx(ratio(net, [[0]], column(0, 0, 1), "emd"))
    assert upper(net, "emd", "at_most", 3) == pytest.approx(10**0.5)
    assert upper(net, "matching", "equal", 2) == pytest.approx(1.25**0.5)
    assert chain_bound(net, "hausdorff", "equal", 3) is None
    assert chain_bound(pooled(1, [], "max+sum"), "emd", "at_most", 3) is None


def test_few_elements_limit_how_many_channels_move_apart():
    net = pooled(9, [], "max")
    x = np.array([[9.0] + [0] * 8, [0, 9] + [0] * 7])
    assert upper(net, "hausdorff") == pytest.approx(3)
    assert upper(net, "hausdorff", "at_most", 2) == pytest.approx(ratio(net, x, x * 1.1, "hausdorff"))


def random_net(kind, seed):
    random = np.random.default_rng(seed)
    activations = [
        RELU,
        ops.Activation("gelu"),
        ops.Activation("leaky_relu", (np.array([-0.4]),)),
        ops.Activation("tanh"),
    ]
    one, two = activations[seed % 4], activations[seed // 2 % 4]
    scale = ops.Scale(random.normal(size=3), random.normal(size=3))
    element = [
        [dense(random, 2, 4), one, dense(random, 4, 3)],
        [dense(random, 2, 4, bias=0), RELU, dense(random, 4, 3, bias=0), two],
        [dense(random, 2, 3), scale, one, dense(random, 3, 3), two, scale],
        [ops.Select(np.array([1, 0, 1])), RELU, dense(random, 3, 3), ops.Grouped("softmax", 3)],
    ][seed % 4]
    head = [[], [dense(random, 3, 3), two, dense(random, 3, 2)], [one, dense(random, 3, 2)]][seed % 3]
    if kind == "stacked":
        return stacked(2, element, [dense(random, 6, 3), scale, RELU], own_first=seed % 2)
    return pooled(2, element, kind, [dense(random, 6, 3), *head] if "+" in kind else head)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", ["sum", "mean", "max", "min", "stacked", "max+mean", "sum+min"])
def test_no_searched_pair_is_above_a_bound(kind, seed):
    net, random, proved = random_net(kind, seed + len(kind)), np.random.default_rng(seed), 0
    box = [None, cube(2), Interval(np.array([0.5, -1]), np.array([1.5, 0.0])), cube(2, -2, 2)][seed]
    for metric in METRICS:
        for sizes, size in REGIMES[:4]:
            if tight := chain_bound(net, metric, sizes, size, box, "tight"):
                proved += 1
                assert tight.upper <= upper(net, metric, sizes, size, box)
                assert searched_ratio(net, metric, sizes, size, box, random, 2, 15) <= tight.upper
    assert proved >= 2


@pytest.mark.parametrize("own_first", [True, False])
def test_two_stacked_max_pools_are_rewritten_to_the_same_function(own_first):
    random = np.random.default_rng(0)
    second = [dense(random, 8, 5), ops.Scale(random.normal(size=5), random.normal(size=5)), RELU]
    net = stacked(3, [dense(random, 3, 4), RELU], second, own_first)
    rewritten, sets = with_one_pool(net), random.normal(size=(20, 6, 3))
    assert sum(isinstance(node.op, ops.Pool) for node in rewritten.nodes) == 1
    assert evaluate(rewritten, sets) == pytest.approx(evaluate(net, sets))


@pytest.mark.parametrize("last", [[ops.Activation("gelu")], [RELU, ops.Scale(-np.ones(1), np.zeros(1))]])
def test_stacked_pools_stay_apart_unless_the_layer_between_them_rises(last):
    assert chain_bound(stacked(1, [], [affine([[1, 1]]), *last]), "hausdorff", "any", None) is None


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("weight", [1e200, np.nan])
def test_weights_that_overflow_give_no_bound(weight):
    net = pooled(1, [affine([[weight]]), RELU, affine([[1e200]])], "max", [affine([[1], [2]])])
    for metric in METRICS:
        assert chain_bound(net, metric, "equal", 2, cube(1), "tight") is None
        assert pair_constants(net, metric, "equal", 2, cube(1)) is None


def test_other_shapes_are_left_alone():
    x = elements(2)
    residual = make(ops.Pool("mean"), make(ops.Binary("add"), x, run(x, [RELU])))
    heads = make(ops.Attention(np.arange(2)), x, x)
    for output in (residual, heads, make(ops.Pool("std"), x), run(x, [RELU])):
        assert chain_bound(SetNet(x, output), "emd", "any", None, cube(2)) is None


def test_a_box_is_named_only_when_the_bound_needs_it():
    assert not chain_bound(pooled(1, [RELU], "mean"), "emd", "any", None, cube(1)).on_box
    growing = pooled(1, [ops.Activation("exp")], "mean")
    assert chain_bound(growing, "emd", "any", None) is None
    bound = chain_bound(growing, "emd", "any", None, cube(1))
    assert bound.on_box and bound.upper == pytest.approx(np.e)


def test_the_range_of_a_sum_follows_the_size():
    net = pooled(1, [], "sum", [affine([[1]], [-2.5]), RELU, affine([[1]])])
    assert upper(net, "matching", "equal", 2, cube(1)) == 0
    assert upper(net, "matching", "equal", 3, cube(1)) == pytest.approx(1)
    assert upper(net, "matching", "any", None, cube(1)) == pytest.approx(1)


@pytest.mark.parametrize("size", [1, 2, 10])
def test_attention_with_equal_scores_is_the_mean(size):
    net = attended(1, [affine([[2]])], [affine([[0]])])
    assert chain_bound(net, "matching", "equal", size) is None
    assert upper(net, "matching", "equal", size, cube(1)) == pytest.approx(2 / size)
    assert upper(net, "emd", box=cube(1)) == pytest.approx(2)


def test_the_attention_bound_is_nearly_attained():
    net, others = attended(1, [], [affine([[2.3]])]), [-1] * 99
    reached = ratio(net, column(1, *others), column(1 - 1e-5, *others), "matching")
    assert reached <= upper(net, "matching", "equal", 100, cube(1)) <= 1.01 * reached
    assert reached <= upper(net, "matching", "equal", 100, cube(1), "tight") <= 1.01 * reached


@pytest.mark.parametrize("seed", range(3))
def test_no_searched_pair_is_above_an_attention_bound(seed):
    random = np.random.default_rng(seed)
    element = [
        dense(random, 2, 4),
        [RELU, ops.Activation("silu", (np.ones(1),))][seed % 2],
        dense(random, 4, 3),
    ]
    score = [dense(random, 3, 3), ops.Activation("tanh"), affine(4 * random.normal(size=(1, 3)))]
    net = attended(2, element, score, [dense(random, 3, 3), RELU, dense(random, 3, 2)])
    for metric, sizes in [("matching", "equal"), ("emd", "equal"), ("emd", "at_most"), ("emd", "any")]:
        size = None if sizes == "any" else 2 + seed
        assert searched_ratio(net, metric, sizes, size, cube(2), random) <= upper(
            net, metric, sizes, size, cube(2), "tight"
        )


@pytest.mark.parametrize(
    ("kind", "metric"), [("mean", "emd"), ("sum", "matching"), ("max", "hausdorff"), ("max", "emd")]
)
def test_pair_constants_bound_each_margin(kind, metric):
    random = np.random.default_rng(3)
    element, head = (
        [dense(random, 2, 5), RELU, dense(random, 5, 4)],
        [dense(random, 4, 4), RELU, dense(random, 4, 3)],
    )
    constants = pair_constants(pooled(2, element, kind, head), metric, "equal", 3)
    assert np.array_equal(constants, constants.T) and not np.diag(constants).any()
    for i, j in [(0, 1), (0, 2), (1, 2)]:
        margin = pooled(2, element, kind, [*head, affine([np.eye(3)[i] - np.eye(3)[j]])])
        assert searched_ratio(margin, metric, "equal", 3, None, random) <= constants[i, j]


def test_pair_constants_ignore_what_the_classes_share():
    net = pooled(1, [RELU], "mean", [affine([[100], [101], [104]])])
    assert pair_constants(net, "emd", "any", None) == pytest.approx(
        np.array([[0, 1, 4], [1, 0, 3], [4, 3, 0]]), rel=1e-4
    )
    assert pair_constants(net, "hausdorff", "any", None) is None
