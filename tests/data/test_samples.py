import re

import numpy as np
import onnxruntime
import pytest

from tests.support.data import load


@pytest.mark.filterwarnings("ignore:`torch.jit.load` is deprecated")
@pytest.mark.parametrize("pool", ["sum", "mean", "max", "attention"])
@pytest.mark.parametrize(("data", "column"), [("digits", 1), ("shapes", 2)])
def test_the_sample_models_score_what_their_readme_says(samples, data, column, pool):
    sets = load(samples / f"{data}.npz", split="test")
    session = onnxruntime.InferenceSession(samples / f"{data}_{pool}.onnx")
    logits = np.concatenate([session.run(None, {"points": one[None].astype("f4")})[0] for one in sets])
    stated = re.search(rf"`{pool}` \| (\d+) \| (\d+)", (samples / "README.md").read_text())
    assert np.sum(logits.argmax(axis=1) == sets.labels) == int(stated[column])

    torch = pytest.importorskip("torch")
    scripted = torch.jit.load(samples / f"{data}_{pool}.pt")
    np.testing.assert_allclose(scripted(torch.tensor(sets[0][None]).float())[0], logits[0], atol=1e-4)
