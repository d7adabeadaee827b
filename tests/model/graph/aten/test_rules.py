"""Each ATen rule against torch. A case maps x [batch, n, 3] to a tensor that is summed over the set."""

import pytest
import torch
import torch.nn.functional as F

from tests.support.loading import eager, loaded, random_sets

torch.manual_seed(0)
NAMES = {"torch": torch, "F": F, "w": torch.randn(3, 3), "v": torch.randn(3), "p": torch.rand(3) + 0.5}
METHODS = "abs atan ceil cos erf exp expm1 floor neg round sigmoid sign sin square tanh trunc"
LAYERS = "celu elu gelu hardsigmoid hardswish hardtanh leaky_relu logsigmoid mish relu6"
LAYERS += " selu silu softplus softsign"
CASES = [
    *(f"x.{name}()" for name in METHODS.split()),
    *(f"F.{name}(4 * x)" for name in LAYERS.split()),
    *(f"x.exp().{name}()" for name in ["log", "log1p", "sqrt", "rsqrt", "reciprocal"]),
    *(
        f"x.{name}(-1, keepdim=True)"
        for name in ["sum", "mean", "amax", "amin", "prod", "logsumexp", "std", "var"]
    ),
    *(f"x.norm(p={order}, dim=-1)" for order in [1, 2, "float('inf')"]),
    *(f"(x {test} v) * x" for test in ["<", "<=", ">", ">="]),
    "torch.where((x < v) & ~(x < -1) | (x > 1), x, v)",
    "torch.add(x, v, alpha=2) - (1 - x) / p",
    "x.div(p, rounding_mode='floor') + x % 2",
    "x.clamp(-0.2, 0.5) + torch.maximum(x, v) + torch.minimum(x, -x)",
    "F.softplus(x, beta=3)",
    "x.softmax(-1) + x.log_softmax(-1) + x.log_softmax(1).exp() * x",
    "F.glu(torch.cat([x, x * v], -1))",
    "F.layer_norm(x, (3,), p, v) + F.rms_norm(x, (3,), p, 0.1)",
    "F.group_norm(x.mT, 1, p, v).mT.relu() + F.instance_norm(x.mT).mT.relu()",
    "F.pad(x, (1, -1), value=2.0)",
    "x[..., ::2].sum(-1) + x[..., [2, 0]][..., 0] + x.index_select(2, torch.tensor([1]))[..., 0]",
    "torch.stack(x.unbind(-1)[::-1], -1) + x.chunk(3, -1)[1] + x.narrow(2, -1, 1)",
    "x.sort(-1, descending=True)[0] * v + x.median(-1, keepdim=True)[0]",
    "x.tile(2).unflatten(-1, (3, 2)).movedim(-1, -2).flatten(2)",
    "torch.baddbmm(x, x, w.expand(x.shape[0], 3, 3), beta=2, alpha=3)",
    "torch.einsum('bni,bmi,bmj->bnj', x, x, x)",
    "torch.cat(torch.std_mean(x, -1, keepdim=True) + torch.var_mean(x, -1, keepdim=True), -1)",
    "F.cosine_similarity(x, v, -1)",
    "x.index_put((x[..., 0] > 0,), torch.tensor(2.0))",
    "torch.cdist(x, x).amax(2)",
    "F.scaled_dot_product_attention(x, x @ w, x)",
    "x.new_ones(3) * x + torch.full_like(x, 2) + torch.eye(3)[0]",
]


class Case(torch.nn.Module):
    def __init__(self, expression):
        super().__init__()
        self.expression = expression

    def forward(self, x):
        return eval(self.expression, {**NAMES, "x": x}).sum(1)


@pytest.mark.parametrize("expression", CASES)
def test_rule_matches_torch(expression, tmp_path):
    module = Case(expression)
    model = loaded(module, "trace", tmp_path)
    sets = model.as_seen(random_sets([2, 5, 5, 11]))

    assert not model.structure.net.opaque
    assert model.run_exact(sets) == pytest.approx(eager(module, sets), rel=1e-3, abs=1e-3)
