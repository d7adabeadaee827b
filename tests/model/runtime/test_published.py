"""Models that other people trained and exported."""

import runpy

import numpy as np
import pytest
import torch

import setaudit
from setaudit.model.runtime.load import load_model
from tests.support.exports import export

pytestmark = pytest.mark.corpus

ANSWERS = {
    "pointnet_modelnet40": (["max"], True, None),
    "centerpoint_pfe_waymo": (["max", "max"], True, None),
    "dctr_pfn": (["sum*"], True, None),
    "keras_pointnet_tnet": (["max", "max", "max"], True, None),
    "l1_qdeepsets": (["mean"], True, "Round"),
    "cms_particlenet_hlt_ak4": (["mean*"], True, "TopK"),
    "cms_deepdoublex_gru": ([], False, "gru"),
}


@pytest.mark.parametrize("name", ANSWERS)
def test_structure(name, corpus):
    pools, invariant, obstacle = ANSWERS[name]
    result = setaudit.inspect(corpus / "models" / "published" / name / "model.onnx")

    assert [pool.kind + "*" * pool.masked for pool in result.model.pools] == pools
    assert result.model.invariant is invariant
    assert obstacle in result.obstacles[0].node if obstacle else not result.obstacles


@pytest.mark.parametrize(
    ("name", "dim", "sizes"), [("dctr_pfn", 7, [5, 9, 30]), ("cms_particlenet_hlt_ak4", 25, [6, 17, 30])]
)
def test_models_without_data_can_be_probed_and_perturbed(name, dim, sizes, corpus):
    path = corpus / "models" / "published" / name / "model.onnx"
    sets = [np.random.default_rng(size).normal(size=(size, dim)) for size in sizes]

    assert all(one.pairs == 3 and one.max_ratio > 0 for one in setaudit.probe(path, sets).probes)
    assert all(one.flip_rate is not None for one in setaudit.perturb(path, sets).attacks)


@pytest.mark.corpus
@pytest.mark.parametrize("name", ["dgcnn", "pointnet2", "pct"])
def test_the_batch_of_a_traced_example_is_not_taken_for_features(corpus, tmp_path, name):
    module = runpy.run_path(str(corpus / "models/modern/nets.py"), run_name="nets")["NETS"][name]()
    model = load_model(export(module, (torch.randn(2, 3, 64),), "trace", tmp_path))
    assert [axis.role for axis in model.signature.anchor.axes] == ["batch", "feature", "set"]
