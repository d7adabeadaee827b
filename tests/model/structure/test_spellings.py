"""However a layout, mask or pool is spelled and exported, the same structure is found."""

from itertools import product

import pytest
import torch

from setaudit.model.runtime.load import load_model
from setaudit.network import ops
from tests.support.exports import export
from tests.support.loading import eager, failed, pools_of, random_sets
from tests.support.spellings import CASES

SLOW_ROUTES = {
    "dynamo": ["SmoothActivations", "Bags", "ScatterMaxTwice", "TopThreeMean"],
    "pt2": ["MergedBatch", "EncoderLayer", "Lengths", "InPlace", "Bags", "SideOutputs"],
    "static": ["TiledBack", "Lengths", "TwoSets", "ScatterMean", "SetFirst", "Scalars"],
}
NOT_EXPORTED = {(name, "legacy") for name in ("ScatterMaxTwice", "CountedSegments", "AssignedUnderNoGrad")}
AMBIGUOUS = {
    ("GroupsOfPoints", "script")
}  # a scripted file records no shapes, and a simpler layout also runs
EXPECTED_FAILURES = {"LeakyMask": ["padding"], ("EncoderLayer", "legacy"): ["sizes"]}
EXPORTS = [
    *sorted(set(product(CASES, ["legacy", "script", "trace"])) - NOT_EXPORTED - AMBIGUOUS),
    *((name, route) for route, names in SLOW_ROUTES.items() for name in names),
]


@pytest.mark.parametrize(("name", "route"), EXPORTS)
def test_structure_is_found(name, route, tmp_path):
    case = CASES[name]
    module, example = case.build()
    model = load_model(export(module, example, route, tmp_path))

    assert pools_of(model) == case.pools
    assert [one.role for one in model.signature.inputs] == case.roles
    assert failed(model) == EXPECTED_FAILURES.get(name, EXPECTED_FAILURES.get((name, route), []))
    assert (model.invariant, model.invariant_evidence) == (True, "proved")
    if case.inputs == ("x",) and name != "SideOutputs":
        sets = random_sets([3, 4, 17])
        assert model.run(sets) == pytest.approx(eager(module, sets), abs=1e-4)
        assert model.run_exact(sets) == pytest.approx(eager(module, sets), abs=1e-4)


@pytest.mark.parametrize(
    ("name", "kinds"),
    [
        ("SmoothActivations", {"gelu", "gelu_tanh", "silu", "hardswish", "softplus", "selu"}),
        ("Scalars", {"softsign", "softplus"}),
        ("AveragePool", {"mish"}),
        ("FeatureMeanIsNoPool", {"layer_norm"}),
        ("UnitLength", {"l2_normalize"}),
    ],
)
def test_decomposed_layers_are_fused(name, kinds, tmp_path):
    net = load_model(export(*CASES[name].build(), "legacy", tmp_path, opset=11)).structure.net

    found = {
        node.op.kind for node in net.nodes if isinstance(node.op, ops.Activation | ops.Grouped | ops.Binary)
    }
    assert kinds <= found
    assert not found & {"mul", "div", "power", "erf"}


def test_a_set_as_large_as_its_width_keeps_its_axis(tmp_path):
    module, _ = CASES["Sum"].build()
    model = load_model(export(module, (torch.zeros(3, 3, 3),), "static", tmp_path))

    assert model.signature.anchor.describe_axes() == ("batch=3", "set=3", "3")
    assert pools_of(model) == ["sum"]


def test_distance_models_are_recognised(tmp_path):
    found = {
        name: load_model(export(*CASES[name].build(), "trace", tmp_path)).structure.pairwise_distances
        for name in ("PairwiseDistances", "EncoderLayer")
    }
    assert found == {"PairwiseDistances": True, "EncoderLayer": False}
