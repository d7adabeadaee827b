"""Where an ONNX model's weights may lie, and which of its outputs are audited."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from setaudit.errors import InputError
from setaudit.model.graph.open import open_model
from setaudit.model.runtime.load import load_model, model_sha256
from tests.support.loading import random_sets
from tests.support.onnx_text import parsed, saved

WEIGHT = np.array([[0, 2], [-3, 0], [0, 0]], np.float32)
SETS = random_sets([4, 4])
PLACES = ("initializer", "constant", "subgraph", "function", "function default", "sparse", "sparse constant")


def outside(array, folder, name="w.bin", **entries):
    """A tensor whose bytes are in a file of this folder."""
    tensor = numpy_helper.from_array(array, "w")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "w.bin").write_bytes(tensor.raw_data)
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": name, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def model_with(tensor, place="initializer", indices=(1, 2)):
    """The largest `x @ w` of a set, with `w` stored in this place."""
    text = "g (float[B,N,3] x) => (float[B,2] y) { h = MatMul(x, w) y = ReduceMax<keepdims=0, axes=[1]>(h) }"
    model = parsed(text, 17, yes=True)
    graph, constant = model.graph, helper.make_node("Constant", [], ["w"], value=tensor)
    sparse = helper.make_sparse_tensor(tensor, numpy_helper.from_array(np.array(indices)), [3, 2])
    if place == "initializer":
        graph.initializer.append(tensor)
    elif place == "sparse":
        graph.sparse_initializer.append(sparse)
    elif place == "sparse constant":
        graph.node.insert(0, helper.make_node("Constant", [], ["w"], sparse_value=sparse))
    elif place == "constant":
        graph.node.insert(0, constant)
    elif place == "subgraph":
        tensor.name, result = "inner", helper.make_tensor_value_info("copy", onnx.TensorProto.FLOAT, [3, 2])
        branch = helper.make_graph(
            [helper.make_node("Identity", ["inner"], ["copy"])], "b", [], [result], [tensor]
        )
        graph.node.insert(0, helper.make_node("If", ["yes"], ["w"], then_branch=branch, else_branch=branch))
    else:
        function = helper.make_function("local", "Weight", [], ["w"], [constant], model.opset_import)
        if place == "function default":
            function.attribute_proto.append(helper.make_attribute("held", tensor))
            function.node[0].attribute[0].ClearField("t")
            function.node[0].attribute[0].ref_attr_name = "held"
        model.functions.append(function)
        model.opset_import.append(helper.make_opsetid("local", 1))
        graph.node.insert(0, helper.make_node("Weight", [], ["w"], domain="local"))
    return model


def assert_reads_the_weight(path):
    model = load_model(path)
    expected = np.stack([(one @ WEIGHT).max(0) for one in SETS])

    assert model.run(SETS) == pytest.approx(expected, abs=1e-5)
    assert model.run_exact(SETS) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("place", PLACES)
def test_weights_come_from_the_models_folder_and_are_hashed(place, tmp_path, monkeypatch):
    values, folder = WEIGHT[WEIGHT != 0] if "sparse" in place else WEIGHT, tmp_path / "model"
    path = saved(model_with(outside(values, folder), place), folder)
    outside(100 * values, tmp_path)
    monkeypatch.chdir(tmp_path)
    before = model_sha256(path)

    assert_reads_the_weight(path)
    assert open_model(path).files == (path, folder / "w.bin")
    outside(2 * values, folder)
    assert model_sha256(path) != before


@pytest.mark.parametrize(("call", "slope"), [("Inner(x)", 3), ("Outer<a=5.0>(x)", 5), ("Outer(x)", None)])
def test_a_functions_default_attribute_is_not_lost(call, slope, tmp_path):
    header = '<domain: "local", opset_import: ["" : 17, "local" : 1]>'
    model = parsed(
        f"g (float[B,N,3] x) => (float[B,3] y) {{ h = local.{call} y = ReduceMean<keepdims=0, axes=[1]>(h) }}"
        f" {header} Inner <a: float = 3.0> (u) => (v) {{ v = LeakyRelu<alpha: float = @a>(u) }}"
        f" {header} Outer <a> (u) => (v) {{ v = local.Inner<a: float = @a>(u) }}",
        17,
    )
    model.opset_import.append(helper.make_opsetid("local", 1))
    loaded = load_model(saved(model, tmp_path))

    assert bool(loaded.structure.net.opaque) == (slope is None)
    if slope:
        expected = [np.where(one < 0, slope * one, one).mean(0) for one in SETS]
        assert loaded.run_exact(SETS) == pytest.approx(np.stack(expected), abs=1e-5)


def test_sparse_weights_may_be_indexed_by_coordinates(tmp_path):
    values = numpy_helper.from_array(WEIGHT[WEIGHT != 0], "w")

    assert_reads_the_weight(saved(model_with(values, "sparse", [[0, 1], [1, 0]]), tmp_path))


@pytest.mark.parametrize("linked_weights", [True, False])
def test_links_are_followed_to_where_the_models_link_leads(linked_weights, tmp_path):
    store, view = tmp_path / "store", tmp_path / "view"
    target = saved(model_with(outside(WEIGHT, store)), store, "blob")
    view.mkdir()
    (view / "m.onnx").symlink_to(target)
    if linked_weights:
        (view / "w.bin").symlink_to((store / "w.bin").rename(store / "other blob"))

    assert_reads_the_weight(view / "m.onnx")


@pytest.mark.parametrize("name", ["../w.bin", "{}/w.bin", "link.bin", "up/w.bin"])
def test_no_path_or_link_leaves_the_folder(name, tmp_path):
    folder = tmp_path / "model"
    path = saved(model_with(outside(WEIGHT, tmp_path, name.format(tmp_path))), folder)
    (folder / "link.bin").symlink_to(tmp_path / "w.bin")
    (folder / "up").symlink_to(tmp_path)

    with pytest.raises(InputError, match="leads out of the model's folder"):
        open_model(path)


@pytest.mark.parametrize("entries", [{"offset": -4}, {"offset": 4}, {"length": 99}, {"length": "all"}])
def test_weights_that_do_not_fit_their_file_are_refused(entries, tmp_path):
    with pytest.raises(InputError, match=r"w\.bin cannot be read"):
        open_model(saved(model_with(outside(WEIGHT, tmp_path, **entries)), tmp_path))


@pytest.mark.parametrize("large", ["w.bin", "model.onnx"])
def test_a_model_over_two_gigabytes_is_refused_as_such(large, tmp_path):
    path = saved(model_with(outside(WEIGHT, tmp_path)), tmp_path)
    with (tmp_path / large).open("r+b") as stream:
        stream.truncate(3 * 2**30)  # a hole, which takes no room on the disk

    with pytest.raises(InputError, match=r"3\.0 GB.*at most 2 GB"):
        open_model(path)


@pytest.mark.parametrize(
    ("outputs", "audited"),
    [
        ("seq(map(int64, float)) named, string[B,2] text, seq(float[B,2]) all", "y"),
        ("seq(float[B,2]) all, float[B,2] z", "z"),
    ],
)
def test_outputs_that_are_not_numbers_are_passed_over(outputs, audited, tmp_path):
    model = parsed(
        f"g (float[B,N,3] x) => ({outputs}) {{ h = MatMul(x, w) y = ReduceMax<keepdims=0, axes=[1]>(h)"
        " named = ai.onnx.ml.ZipMap<classlabels_int64s=[0, 1]>(y) text = Cast<to=8>(y)"
        " all = SequenceConstruct(y) z = Identity(y) }",
        17,
        w=WEIGHT,
    )
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 1))
    path = saved(model, tmp_path)

    assert load_model(path).output_name == audited
    assert_reads_the_weight(path)
