"""Random set models, written as torch source code so that every exporter can take them.

To cover another layer, add a line of code to one of the lists. It replaces `h`, whose last axis keeps its
width. Each `{name}` becomes a new draw from `PARTS`, and `{act}` an activation.
"""

import importlib.util
import re
from dataclasses import dataclass

import numpy as np
import torch

from tests.support.exports import BATCH, SIZE

DIM, WIDTH, CLASSES = 3, 4, 3

PARTS = {
    "linear": f"nn.Linear({WIDTH}, {WIDTH})",
    "wide": f"nn.Linear({WIDTH}, {2 * WIDTH})",
    "narrow": f"nn.Linear({2 * WIDTH}, {WIDTH})",
    "square": f"nn.Linear({WIDTH}, {WIDTH**2})",
    "score": f"nn.Linear({WIDTH}, 1)",
    "conv": f"nn.Conv1d({WIDTH}, {WIDTH}, 1, groups=2)",
    "batch_norm": f"nn.BatchNorm1d({WIDTH})",
    "layer_norm": f"nn.LayerNorm({WIDTH}, eps=0.3)",
    "group_norm": f"nn.GroupNorm(2, {WIDTH}, eps=0.3)",
    "attention": f"nn.MultiheadAttention({WIDTH}, 2, batch_first=True)",
    "vector": f"nn.Parameter(torch.randn({WIDTH}))",
    "token": f"nn.Parameter(torch.randn(1, 1, {WIDTH}))",
    "matrix": f"nn.Parameter(torch.randn({WIDTH}, {WIDTH}))",
}
ACTIVATIONS = [
    *["F.relu"] * 4, "torch.tanh", "torch.sigmoid", "F.gelu", "F.silu", "F.elu", "F.selu", "F.mish",
    "F.softplus", "F.leaky_relu", "F.hardswish", "F.hardsigmoid", "F.hardtanh", "F.relu6", "F.logsigmoid",
    "F.softsign", "torch.abs", "torch.sin", "torch.erf", "torch.atan",
]  # fmt: skip
LAYERS = [
    *["h = {act}({linear}(h))"] * 8,
    "h = {act}(h * 3.0) * {vector}",
    "h = h + {act}({linear}(h))",
    "h = {act}(h) - {act}({linear}(h))",
    "h = {narrow}(torch.cat([h, {act}(h)], -1))",
    "h = {layer_norm}(h)",
    "h = F.normalize(h, dim=-1, eps=0.5)",
    "h = F.glu({wide}(h))",
    "h = h * torch.sigmoid({linear}(h))",
    "h = torch.tanh(h) * torch.cos({linear}(h))",
    "h = h * {linear}(h)",
    "h = h.pow(2) - h",
    "h = h / (1 + h.abs().sum(-1, keepdim=True))",
    "h = (h * h + 0.1).sqrt() + (h.abs() + 0.5).log()",
    "h = torch.exp(-h * h)",
    "h = torch.maximum({linear}(h), {linear}(h))",
    "h = torch.minimum(h, {vector})",
    "h = torch.stack({wide}(h).chunk(2, -1), -1).amax(-1)",
    "h = h.clamp(-0.3, 0.6)",
    "h = F.leaky_relu(h, -1.5)",
    "h = F.elu(h, 3.0) + F.celu(h, 0.5)",
    "h = F.softplus(h, 4.0)",
    "h = F.gelu(h, approximate='tanh')",
    "h = (3 * h).softmax(-1)",
    "h = h.log_softmax(-1)",
    "h = h.sort(-1)[0]",
    "h = h - h.amax(-1, keepdim=True)",
    "h = h + h.norm(p=1, dim=-1, keepdim=True)",
    "h = F.pad(h[..., 1:], [1, 0], value=0.5)",
    "h = torch.einsum('...i,ij->...j', h, {matrix})",
    "h = torch.where(h > 0, h, 0.2 * h)",
    "h = torch.nan_to_num(h)",
    "h = {linear}(h); h.mul_(2.0); h.relu_()",
    "h = h + (h - 5).relu() * 20",
    "h = h.double().mul(1.5).float()",
]
"""For elements and for pooled values."""
TRAPS = [
    "h = torch.where(h > 4, h + 1, h)",
    "h = h + (h / 50).round()",
    "h = h * (h.abs() < 30).float()",
    "h = F.softplus(h, 1.0, 4.0)",
    "h = h + torch.nan_to_num((h + 6).sqrt(), 3.0)",
    "h = h + 0; g = h[..., :2]; g.add_(30 * (g - 5).relu())",
    "h = h + 0; g = torch.broadcast_tensors(h, h.relu())[0]; g.add_(30 * (g - 5).relu())",
    "h = h + (h - 5).relu().pow(2)",
]
"""Layers that jump or grow steep far from the usual inputs."""
ELEMENT_LAYERS = [
    "h = {act}({batch_norm}({conv}(h.transpose(1, 2)))).transpose(1, 2)",
    "h = {act}({linear}(h.reshape(-1, 4))).reshape(h.shape[0], -1, 4)",
    "h = {act}(h - h.mean(1, keepdim=True))",
    "h = {act}({linear}(h) + {linear}(h.amax(1, keepdim=True)))",
    "h = {narrow}(torch.cat([h, h.amax(1, keepdim=True).expand_as(h)], -1)).relu()",
    "h = h - 0.3 * h.sum(1, keepdim=True)",
    "h = h * torch.sigmoid(h.mean(1, keepdim=True))",
    "h = {group_norm}(h.transpose(1, 2)).transpose(1, 2)",
    "h = h + {attention}(h, h, h)[0]",
    "h = {act}(h[:, :, None] - h[:, None]).mean(2)",
    *[
        "h = {layer_norm}(h + {attention}(h, h, h)[0]); h = h + {act}({linear}(h))",
        "a = (h @ {linear}(h).transpose(1, 2)).softmax(-1); a = a / (1e-9 + a.sum(1, keepdim=True)); "
        "h = h + {act}(h - a.transpose(1, 2) @ h)",
        "g = torch.cat([{token}.expand(h.shape[0], -1, -1), h], 1); g = g + {attention}(g, g, g)[0]; "
        "h = g[:, 1:] + g[:, :1]",
        "h = h @ {square}(h.amax(1)).view(-1, 4, 4)",
        "i = (h[:, :, None] - h[:, None]).pow(2).sum(-1).topk(2, -1, False)[1].flatten(1); "
        "g = h.gather(1, i[..., None].expand(-1, -1, 4)).view(h.shape[0], -1, 2, 4); "
        "h = {act}({linear}(g - h[:, :, None]) + h[:, :, None]).amax(2)",
    ]
    * 2,
]
POOLS = [
    *["h.sum(1)", "h.mean(1)", "h.amax(1)", "h.max(1)[0]"] * 2,
    "h.min(1)[0]",
    "h.sum(1) / h.shape[1]",
    "h.logsumexp(1)",
    "h.std(1)",
    "h.var(1, unbiased=False)",
    "h.norm(dim=1)",
    "h.sort(1, descending=True)[0][:, 1]",
    "h.topk(2, 1)[0].mean(1)",
    "({score}(h).softmax(1) * h).sum(1)",
    "({score}(torch.tanh({linear}(h)) * torch.sigmoid({linear}(h))).softmax(1) * h).sum(1)",
    "((2 * h).softmax(1) * h).sum(1)",
    "F.adaptive_avg_pool1d(h.transpose(1, 2), 1).flatten(1)",
    "h.amax(1) - h.amin(1)",
    "torch.linalg.norm(h, float('inf'), dim=(1, 2))[:, None] * {vector}",
]
MASKED_POOLS = [
    "(h * mask[..., None]).sum(1)",
    "(h * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)",
    "h.masked_fill(mask[..., None] == 0, float('-inf')).amax(1)",
    "(h.relu() * mask[..., None]).amax(1)",
    "({score}(h).masked_fill(mask[..., None] == 0, float('-inf')).softmax(1) * h).sum(1)",
]

SOURCE = """import torch
import torch.nn.functional as F
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        {parts}

    def forward(self, {inputs}):
        {steps}
"""


@dataclass(frozen=True)
class RandomModel:
    module: torch.nn.Module
    source: str
    masked: bool

    def inputs(self, x):
        """The arguments for sets `[batch, n, DIM]` without padding."""
        return (x, torch.ones_like(x[..., 0])) if self.masked else (x,)

    @property
    def example(self):
        return self.inputs(torch.randn(BATCH, SIZE, DIM))


def random_source(rng):
    def some(choices, most):
        return [rng.choice(TRAPS if rng.random() < 0.04 else choices) for _ in range(rng.integers(most + 1))]

    def part(match):
        if match[1] == "act":
            return rng.choice(ACTIVATIONS)
        parts.append(f"self.part{len(parts)} = {PARTS[match[1]]}")
        return f"self.part{len(parts) - 1}"

    masked = rng.random() < 0.2
    pools = rng.choice(MASKED_POOLS if masked else POOLS, 1 + (rng.random() < 0.25))
    parts = [
        f"self.first = nn.Linear({DIM}, {WIDTH}, bias={rng.random() < 0.7})",
        f"self.join = nn.Linear({len(pools) * WIDTH}, {WIDTH})",
        f"self.last = nn.Linear({WIDTH}, {CLASSES})",
    ]
    steps = [
        "h = self.first(x)",
        *some(LAYERS + ELEMENT_LAYERS, 3),
        f"h = self.join(torch.cat([{', '.join(pools)}], -1))",
        *some(LAYERS, 2),
        "return self.last(h)",
    ]
    indent = "\n" + " " * 8
    steps = re.sub(r"\{(\w+)\}", part, indent.join(steps).replace("; ", indent))
    return SOURCE.format(parts=indent.join(parts), inputs="x, mask" if masked else "x", steps=steps), masked


def random_model(seed, folder):
    """The model of this seed. Its source is written to `folder`, where the script compiler looks for it."""
    rng = np.random.default_rng(seed)
    source, masked = random_source(rng)
    path = folder / f"random_model_{seed}.py"
    path.write_text(source)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    spec.loader.exec_module(code := importlib.util.module_from_spec(spec))
    torch.manual_seed(seed)
    model = RandomModel(code.Net().eval(), source, masked)
    aligned = rng.random() < 0.3  # weights of one sign make a bound nearly exact, so that a small slip shows
    for name, weight in model.module.state_dict().items():
        if weight.is_floating_point():
            weight.mul_(rng.uniform(1, 2.5)).add_(0.2 * torch.rand_like(weight) * (weight.ndim == 1))
            if aligned and weight.ndim > 1 and not name.startswith("last"):
                weight.abs_()
    usual = model.module(*model.inputs(2 * torch.rand(32, SIZE, DIM) - 1))
    model.module.last.bias.data.sub_(usual.detach().nanmean(0).nan_to_num())  # so that every class occurs
    return model
