import numpy as np
import pytest

import setaudit

pytestmark = pytest.mark.corpus

BENCHMARK = {
    "mean": {"emd": (840.01, 244.4)},
    "sum": {"matching": (39.282, 6.472)},
    "max": {"matching": (354.57, 84.16), "hausdorff": (2836.6, 238.4)},
    "attention": {"matching": (None, 349.9)},
    "pointnet": {"matching": (3054.8, 60.78), "hausdorff": (97755, 326.6)},
}


def published(corpus, name, **options):
    result = setaudit.bound(corpus / "models" / "published" / name / "model.onnx", **options)
    return {bound.metric: bound for bound in result.stated}


@pytest.mark.parametrize("name", BENCHMARK)
def test_benchmark_models(corpus, name):
    box = (-1, 1) if name == "attention" else None
    path = corpus / "models" / "benchmark" / f"{name}.onnx"
    for bound in setaudit.bound(path, size=100, box=box, metric=list(BENCHMARK[name])).stated:
        spectral, witness = BENCHMARK[name][bound.metric]
        assert bound.spectral == (spectral and pytest.approx(spectral, rel=1e-4))
        assert witness < bound.upper < (spectral or np.inf)


@pytest.mark.parametrize("name", ["pointnet_modelnet40", "centerpoint_pfe_waymo"])
def test_max_pool_models_have_a_hausdorff_bound(corpus, name):
    assert published(corpus, name, metric="hausdorff")["hausdorff"].status == "proved"


def test_a_mask_derived_from_the_data_is_an_assumption(corpus):
    bound = published(corpus, "dctr_pfn", metric="matching", size=20)["matching"]
    assert bound.status == "proved" and any("zero" in one or "0" in one for one in bound.assumptions)


def test_t_nets_need_a_box(corpus):
    assert "product" in published(corpus, "keras_pointnet_tnet", metric="hausdorff")["hausdorff"].reason
    boxed = published(corpus, "keras_pointnet_tnet", metric="hausdorff", box=(-1, 1))["hausdorff"]
    assert boxed.status == "proved" and boxed.too_large


@pytest.mark.parametrize(
    ("name", "word"),
    [("l1_qdeepsets", "round"), ("cms_deepdoublex_gru", "reordering")],
)
def test_models_without_a_bound_say_why(corpus, name, word):
    bound = published(corpus, name, metric="emd")["emd"]
    assert bound.status == "not_lipschitz" and word in bound.reason.lower()
