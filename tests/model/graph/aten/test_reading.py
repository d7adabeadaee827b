"""TorchScript and .pt2 files are read as torch runs them, and what has no rule gives no proof."""

import io
import json
import math
import textwrap
import zipfile

import numpy as np
import pytest
import torch
from torch import nn

import setaudit
from setaudit.model.graph.open import open_model
from setaudit.model.graph.tensor import Tensor
from setaudit.model.graph.trace import Trace, tracing
from tests.support.exports import BATCH, SIZE, export

pytestmark = pytest.mark.filterwarnings("ignore")


def scripted(folder, body, arguments="x"):
    """A TorchScript file with this `forward`."""
    lines = textwrap.indent(body.replace("; ", "\n"), "    ")
    torch.jit.CompilationUnit(f"def forward({arguments}):\n{lines}\n").forward.save(str(folder / "model.pt"))
    return folder / "model.pt"


def upper(path, metric="emd", **options):
    """The least bound that is proved, at any size or at the one given."""
    rows = setaudit.bound(path, metric=metric, **options).bounds
    return min((row.upper for row in rows if row.status == "proved"), default=None)


def example():
    return (torch.randn(BATCH, SIZE, 3),)


FAR = "(x - 9).relu()"
"""Zero on the inputs that the runtime is compared on, unless they are large."""
HIDDEN = {
    "view without a mark": f"h = x.clone(); g = torch.atleast_3d(h).add_(50 * {FAR}); return h.mean(1), g",
    "view from a list": f"h = x + 0; torch.broadcast_tensors([-x, h])[1].add_(50 * {FAR}); return h.mean(1)",
    "out argument": f"h = x.clone(); g = torch.abs(x, out=h); g.add_(50 * {FAR}); return h.mean(1)",
    "new storage": f"h = x.clone(); g = x * 2; g.set_(h); g.add_(50 * {FAR}); return h.mean(1), g",
    "list reversed": f"both = [x, x + 50 * {FAR}]; both.reverse(); return both[0].mean(1)",
    "grad mode": f"return (x if torch.is_grad_enabled() else x + 50 * {FAR}).mean(1)",
    "requires grad": f"return (x if x.requires_grad else x + 50 * {FAR}).mean(1)",
    "type of the input": f"return (x + 50 * {FAR} if x.double().dtype == torch.float64 else x).mean(1)",
    "same object": f"return (x + 50 * {FAR} if x.contiguous() is x else x).mean(1)",
    "count of a selection": "return x.mean(1) * (1 + 50 * len(x[x > 9]))",
    "shape of a selection": "return x.mean(1) + 50 * torch.ones_like(x[x > 9]).sum()",
    "bytes that wrap": f"return (x + {FAR} * (torch.ones_like(x, dtype=torch.uint8) - 207)).mean(1)",
    "not a number": "return (x + torch.nan_to_num((9 - x).sqrt() * 0, 99.)).mean(1)",
    "8-bit float": f"return (x + 50 * {FAR}.to(24).float()).mean(1)",
    "number kept from a write": f"m = 50 * {FAR}.mean(); v = float(m); m.zero_(); return x.mean(1) + v",
}


@pytest.mark.parametrize("name", HIDDEN)
def test_a_steep_part_far_from_the_usual_inputs_is_not_missed(name, tmp_path):
    path = scripted(tmp_path, HIDDEN[name])
    model, low = torch.jit.load(path), torch.full((1, 1, 3), 8.9)
    with torch.no_grad():
        ratio = float((model(low + 2)[0] - model(low.clone())[0]).norm()) / math.sqrt(12)
    assert ratio > 20
    assert (upper(path) or math.inf) >= ratio


@pytest.mark.parametrize(
    "body",
    [
        "return x.mean(1) * (50. if len([0] * x.size(1)) == 40 else 1.)",
        "return x.mean(1) * (50. if x.size(1) in [40, 41] else 1.)",
        "return x.mean(1) * (50. if '{}'.format(x.size(1)) == '40' else 1.)",
        "return x.mean(1) * (50. if len(torch.unsafe_split(x, 1, 1)) == 40 else 1.)",
    ],
)
def test_a_size_that_python_code_singles_out_is_not_missed(body, tmp_path):
    rows = setaudit.bound(scripted(tmp_path, body), metric="emd").bounds
    assert all(row.upper >= 50 or (row.sizes == "equal" and row.size != 40) for row in rows if row.upper)


@pytest.mark.parametrize(
    ("order", "metric", "expected"), [("1", "matching", 1), ("float('inf')", "hausdorff", 3**0.5)]
)
def test_a_norm_over_two_axes_is_a_matrix_norm(order, metric, expected, tmp_path):
    path = scripted(tmp_path, f"return torch.linalg.norm(x, {order}, dim=[1, 2]).unsqueeze(1)")
    assert expected <= upper(path, metric, size=4) <= 1.001 * 3**0.5


class Normed(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.RMSNorm(3)

    def forward(self, x):
        return self.norm(x).mean(1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_default_eps_follows_the_type(dtype, tmp_path):
    path = export(Normed().to(dtype), (example()[0].to(dtype),), "trace", tmp_path)
    assert upper(path) == pytest.approx(torch.finfo(dtype).eps ** -0.5, rel=1e-3)


def test_a_scatter_leaves_out_what_its_index_does_not_cover(tmp_path):
    body = "return x.new_zeros([3, 3]).scatter_add(0, batch[:, None], x)"
    source = open_model(scripted(tmp_path, body, "x, batch"))
    with tracing(Trace()) as trace:
        inputs = {"x": Tensor("input", (), (5, 3), "float"), "batch": Tensor("input", (), (5,), "int")}
        result = source.lower(inputs, trace).outputs["output"]
    assert "only a part of its source" in result.guess.attrs["reason"]


def test_writing_to_a_converted_copy_changes_neither_the_input_nor_the_model(tmp_path):
    body = "gain = torch.tensor([2, 2, 2]).float().mul_(2); return (x.double().mul_(gain) + x).mean(1)"
    assert upper(scripted(tmp_path, body)) == pytest.approx(5)


def test_writing_one_view_from_another_has_no_rule(tmp_path):
    body = "h = torch.cat([x, x], 2) * 0; return x.mean(1) + h[..., 1:].add_(h[..., :-1]).mean(1)[:, :3]"
    (row,) = setaudit.bound(scripted(tmp_path, body), metric="emd").bounds
    assert row.upper is None and "memory that another tensor shares" in row.reason


def test_a_hook_on_the_whole_model_gives_no_proof(tmp_path):
    def steepen(module, inputs: tuple[torch.Tensor], output: torch.Tensor):
        return output + 1e4 * (output - 900).relu()

    model = Normed()
    model.register_forward_hook(steepen)
    assert upper(export(model, example(), "script", tmp_path)) is None


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(1))

    def forward(self, x):
        self.calls += 1
        return x.mean(1) * (1 + (self.calls - 1000).relu())


class Remembering(nn.Module):
    seen: list[int]

    def __init__(self):
        super().__init__()
        self.seen = [0]

    def forward(self, x):
        self.seen.append(1)
        return x.mean(1) * (1 + len(self.seen) // 100000)


@pytest.mark.parametrize("route", ["decomposed", "pt2", "script", "list"])
def test_a_model_with_state_gives_no_proof(route, tmp_path):
    if route == "decomposed":
        program = torch.export.export(Counting(), example()).run_decompositions({})
        torch.export.save(program, path := tmp_path / "model.pt2")
    else:
        path = export(
            *((Remembering(), example(), "script") if route == "list" else (Counting(), example(), route)),
            tmp_path,
        )
    assert upper(path) is None


def test_a_custom_operator_is_refused_though_nothing_reads_its_result(tmp_path):
    @torch.library.custom_op("setaudit_tests::scale_and_assert", mutates_args=("x",))
    def scale(x: torch.Tensor) -> None:
        x.mul_(7)

    class Scaled(nn.Module):
        def forward(self, x):
            scale(h := x + 1)
            return h.mean(1)

    with pytest.raises(setaudit.InputError, match="scale_and_assert"):
        setaudit.inspect(export(Scaled(), example(), "pt2", tmp_path))


class Blocks(nn.Module):
    def __init__(self, device):
        super().__init__()
        self.device, self.first, self.second = device, nn.Linear(3, 4), nn.Linear(4, 4)

    def forward(self, x):
        with torch.no_grad():
            h = self.first(x).relu()
            with torch.autocast(self.device, torch.bfloat16, enabled=self.device == "cpu"):
                g = self.second(h)
        return (h + g.float()).mean(1), 3, None


def test_context_blocks_run_as_in_torch_and_leave_the_bound_alone(tmp_path):
    uppers, (x,) = [], example()
    for device in ("cpu", "cuda"):
        torch.manual_seed(0)
        path = export(model := Blocks(device), (x,), "pt2", tmp_path)
        (output,) = open_model(path).runner()({"x": x.numpy()}).values()
        assert np.array_equal(output, model(x)[0].numpy())
        uppers.append(upper(path))
    assert uppers[0] and uppers[0] == pytest.approx(uppers[1])


@pytest.mark.parametrize(
    "entries",
    [
        ["serialized_exported_program.json", "serialized_state_dict.pt", "version"],
        ["m/archive_format", "m/models/model.json", "m/data/weights/model.pt"],
    ],
)
def test_an_older_pt2_is_refused_with_the_version_needed(entries, tmp_path):
    with zipfile.ZipFile(tmp_path / "old.pt2", "w") as archive:
        for name in entries:
            archive.writestr(name, json.dumps({}))
    with pytest.raises(setaudit.InputError, match=r"torch 2\.9 or newer"):
        setaudit.inspect(tmp_path / "old.pt2")


class Encoded(nn.Module):
    def __init__(self, **options):
        super().__init__()
        layer = nn.TransformerEncoderLayer(4, 2, 6, 0.0, layer_norm_eps=0.1, batch_first=True, **options)
        self.lift, self.body = nn.Linear(3, 4), nn.TransformerEncoder(layer, 2)

    def forward(self, x, padding):
        real = (~padding).unsqueeze(-1).float()
        return (self.body(self.lift(x), src_key_padding_mask=padding) * real).sum(1) / real.sum(1)


@pytest.mark.parametrize(
    ("route", "options"),
    [("script", {}), ("trace", {}), ("trace", {"norm_first": True, "activation": "gelu"})],
)
def test_a_fused_encoder_has_the_bound_of_its_plain_form(route, options, tmp_path):
    torch.manual_seed(0)
    model, inputs = Encoded(**options), (*example(), torch.zeros(BATCH, SIZE, dtype=torch.bool))
    plain = setaudit.bound(export(model, inputs, "trace", tmp_path), metric="emd", box=(-1, 1))
    with torch.no_grad():  # a trace then holds the fused layers, on nested tensors
        fused = setaudit.bound(export(model, inputs, route, tmp_path), metric="emd", box=(-1, 1))
    assert [(pool.kind, pool.masked) for pool in fused.model.pools] == [("attention", True)] * 2 + [
        ("mean", True)
    ]
    assert fused.bounds[0].upper and fused.bounds[0].upper == pytest.approx(plain.bounds[0].upper, rel=1e-6)


class Paired(nn.Module):
    def forward(self, pair: tuple[torch.Tensor, torch.Tensor]):
        x, mask = pair
        return x.size(1), 2 * (x * mask[..., None]).sum(1) / mask.sum(1, keepdim=True), "done"


class Keyed(nn.Module):
    def forward(self, batch):
        return Paired()((batch["x"], batch["mask"]))[1]


class Listed(nn.Module):
    def forward(self, parts):
        return Paired()(parts)[1]


@pytest.mark.parametrize("form", ["scripted tuple", "traced dict", "traced list", "exported tuple"])
def test_nested_inputs_and_outputs_that_are_not_tensors(form, tmp_path):
    pair, path = (*example(), torch.ones(BATCH, SIZE)), tmp_path / "model"
    if form == "exported tuple":
        torch.export.save(torch.export.export(Paired(), (pair,)), stream := io.BytesIO())
        path.write_bytes(stream.getvalue())
    elif form == "scripted tuple":
        torch.jit.script(Paired()).save(path)
    elif form == "traced dict":
        torch.jit.trace(Keyed(), (dict(zip(["x", "mask"], pair, strict=True)),)).save(path)
    else:
        torch.jit.trace(Listed(), (list(pair),)).save(path)
    assert upper(path) == pytest.approx(2)
