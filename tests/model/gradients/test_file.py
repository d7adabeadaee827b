"""Gradients through model files, against torch's autograd on the module that was exported."""

import numpy as np
import pytest
import torch
from torch import nn

from setaudit.errors import InputError
from setaudit.model.gradients.file import FileGradients
from setaudit.model.runtime.load import load_model
from tests.support.exports import BATCH, SIZE, export


class Neighbours(nn.Module):
    """Channels first, with a nearest-neighbour gather, a ReLU in place and a clipped softmax."""

    def __init__(self):
        super().__init__()
        self.edge, self.head = nn.Linear(3, 8), nn.Linear(8, 4)

    def scores(self, x):
        x = x.transpose(1, 2)
        index = ((x[:, :, None] - x[:, None]) ** 2).sum(-1).topk(2, largest=False)[1][:, :, 1:]
        return 500 * self.head(self.edge(x.gather(1, index.expand(-1, -1, 3)) - x).relu_().max(1)[0])

    def forward(self, x):
        return self.scores(x).softmax(-1).clamp(0.01, 0.99)


class Branching(nn.Module):
    """A loop and a branch that depend on the data, and a scatter."""

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 3)

    def forward(self, x):
        for _ in range(int((x > 0).sum()) % 2 + 1):
            x = torch.tanh(self.layer(x))
        if bool(x.sum() > 0):
            x = x * x
        return torch.zeros_like(x).scatter_add(1, (x > 0.2).long(), x)[:, 0]


class Overwriting(nn.Module):
    def forward(self, x):
        y = torch.exp(x)
        y += 1
        return y.mean(1)


def check(reference, path, channels_first=False, unsquash=False):
    gradients, random = FileGradients(load_model(path), unsquash), np.random.default_rng(0)
    for _ in range(3):
        points = random.normal(size=(BATCH, SIZE, 3))
        x = torch.tensor(points, dtype=torch.float32, requires_grad=True)
        scores = reference(x.transpose(1, 2) if channels_first else x)
        weights = random.normal(size=scores.shape)
        (expected,) = torch.autograd.grad((scores * torch.tensor(weights)).sum(), x)
        forward = gradients.forward(points, {})
        np.testing.assert_allclose(forward.scores, scores.detach(), rtol=1e-4, atol=1e-3)
        np.testing.assert_allclose(forward.gradient(weights), expected, rtol=1e-3, atol=1e-3)
        assert expected.any() and not gradients.estimated


@pytest.mark.parametrize("route", ["legacy", "script", "pt2"])
def test_the_scores_behind_a_clipped_softmax_have_gradients_through_neighbours(route, tmp_path):
    torch.manual_seed(0)
    module = Neighbours()
    check(module.scores, export(module, (torch.randn(BATCH, 3, SIZE),), route, tmp_path), True, True)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", ["onnx", "pt"])
def test_control_flow_is_followed(suffix, tmp_path):
    torch.manual_seed(0)
    module, path = Branching().eval(), tmp_path / f"model.{suffix}"
    if suffix == "pt":
        torch.jit.script(module).save(path)
    else:
        torch.onnx.export(torch.jit.script(module), (torch.randn(BATCH, SIZE, 3),), path, dynamo=False)
    check(module, path)


def test_a_model_may_overwrite_what_autograd_saved(tmp_path):
    path = export(Overwriting(), (torch.randn(BATCH, SIZE, 3),), "trace", tmp_path)
    check(lambda x: (x.exp() + 1).mean(1), path)


def test_blur_gives_a_losing_element_a_gradient_and_leaves_values_alone(tmp_path):
    class Largest(nn.Module):
        def forward(self, x):
            return x.relu().amax(1)

    model = load_model(export(Largest(), (torch.randn(BATCH, SIZE, 3),), "legacy", tmp_path))
    gradients, points = FileGradients(model, False), np.linspace(0.9, 1, 3 * SIZE).reshape(1, SIZE, 3)
    gradients.calibrate(points, points + 0.1, {})
    sharp, blurred = (gradients.forward(points, {}, blur) for blur in (0, 1))
    assert np.array_equal(sharp.outputs, blurred.outputs)
    assert not sharp.gradient(np.ones((1, 3)))[0, :-1].any()
    spread = blurred.gradient(np.ones((1, 3)))[0]
    assert (np.diff(spread, axis=0) > 0).all() and spread.sum(axis=0) == pytest.approx(1)


def test_a_missing_gpu_is_refused():
    with pytest.raises(InputError, match="--device cpu"):
        FileGradients(None, False, "cuda:99")
