"""`bound` on a model with an output for each element, whose outputs it compares as sets."""

import numpy as np
import onnxruntime
import pytest

import setaudit
from tests.support.onnx_text import parsed, saved
from tests.support.probe import reference_distance


def segmenter(folder, pool, inner="Identity", **weights):
    text = f"""parts (float[b, n, 2] x) => (float[b, n, 2] y) {{
      mapped = MatMul(x, first)
      h = {inner}(mapped)
      whole = {pool}(h, axes)
      back = MatMul(whole, second)
      y = Add(h, back)
    }}"""
    return saved(parsed(text, axes=[1], **weights), folder)


def test_a_shift_of_the_whole_set_attains_the_bound(tmp_path):
    """`y = x + mean(x) / 2` moves every output by 1.5 times a shift."""
    path = segmenter(tmp_path, "ReduceMean", first=np.eye(2), second=np.eye(2) / 2)
    result = setaudit.bound(path, size=5)
    found = {bound.metric: bound for bound in result.stated}
    assert result.outputs_as_sets and found["hausdorff"].status == "unknown"
    assert [found[name].upper for name in ("emd", "matching")] == pytest.approx([1.5, 1.5])
    assert 1.49 < found["emd"].lower <= found["emd"].upper
    (tmp_path / "report.json").write_text(setaudit.render(result, "json"))
    assert setaudit.verify(tmp_path / "report.json").exit_code == 0


@pytest.mark.parametrize("pool", ["ReduceMax", "ReduceMean", "ReduceSum"])
def test_no_pair_of_sets_breaks_a_bound(tmp_path, pool):
    rng = np.random.default_rng(0)
    path = segmenter(tmp_path, pool, "Relu", first=rng.normal(size=(2, 2)), second=rng.normal(size=(2, 2)))
    runtime = onnxruntime.InferenceSession(path)
    proved = [bound for bound in setaudit.bound(path, size=3, box=(0.5, 2)).bounds if bound.upper]
    assert len(proved) >= 2
    for trial in range(150):
        x = rng.uniform(0.6, 1.9, (rng.integers(1, 4), 2))
        y = x + rng.uniform(-0.1, 0.1, (len(x) if trial % 2 else 1, 2))
        y = y if trial % 3 else y[rng.integers(len(x), size=rng.integers(1, 4))]
        outputs = [runtime.run(None, {"x": np.float32(one[None])})[0][0].astype(float) for one in (x, y)]
        for bound in (one for one in proved if one.cell.holds_sizes(len(x), len(y))):
            limit = bound.upper * reference_distance(x, y, bound.metric)
            assert reference_distance(*outputs, bound.metric) <= limit + 1e-5
