"""The quick part of `benchmarks.zoo_soundness`: export routes agree, and no search breaks a bound."""

import json
import subprocess
import sys

import pytest
import torch
from torch import nn

from benchmarks.zoo_soundness import agree, at_size, audit_export
from tests.support.exports import BATCH, SIZE, export

CORPUS_MODELS = ["pointnet", "tnet"]


class Aligned(nn.Module):
    """A max pool over convolutions, after a learned turn of the elements."""

    def __init__(self):
        super().__init__()
        self.turn, self.head = nn.Linear(3, 9), nn.Linear(4, 2)
        self.body = nn.Sequential(nn.Conv1d(3, 4, 1), nn.BatchNorm1d(4), nn.ReLU())

    def forward(self, x):
        turned = x @ self.turn(x.mean(1)).tanh().view(-1, 3, 3)
        return self.head(self.body(turned.transpose(1, 2)).amax(2))


class Padded(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head = nn.Linear(3, 4), nn.Linear(4, 2)

    def forward(self, x, mask):
        h = nn.functional.gelu(self.body(x)) * mask.unsqueeze(2)
        return self.head(h.sum(1) / mask.sum(1, keepdim=True))


class Words(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(12, 4), nn.Linear(4, 2)

    def forward(self, ids):
        return self.head(self.table(ids).sum(1).tanh())


def assert_sound(paths):
    first, *others = (audit_export(path, effort=0.01) for path in paths)
    assert at_size(first) and all(agree(at_size(first), at_size(other), 1e-4) for other in others)
    searched = [bound for one in (first, *others) for bound in one.values() if bound.sizes == "equal"]
    assert all(0 < bound.lower <= bound.upper for bound in searched)


@pytest.mark.parametrize(("model", "route"), [(Aligned, "trace"), (Padded, "script"), (Words, "pt2")])
def test_formats_agree_and_no_search_breaks_a_bound(model, route, tmp_path):
    torch.manual_seed(0)
    x = torch.randn(BATCH, SIZE, 3)
    example = {
        Aligned: (x,),
        Padded: (x, torch.ones(BATCH, SIZE)),
        Words: (torch.randint(12, (BATCH, SIZE)),),
    }
    module = model()
    assert_sound([export(module, example[model], one, tmp_path) for one in ("legacy", route)])


@pytest.mark.corpus
def test_models_of_the_zoo(corpus, tmp_path):
    command = [sys.executable, corpus / "zoo" / "make_zoo.py", tmp_path, "--formats", "legacy17,trace"]
    subprocess.run([*command, *CORPUS_MODELS], check=True, capture_output=True)
    for name in CORPUS_MODELS:
        exports = json.loads((tmp_path / "manifest.json").read_text())[name]["exports"].values()
        assert_sound([tmp_path / one["file"] for one in exports])
