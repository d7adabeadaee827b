"""`pgd` beside plain PGD and APGD at equal budget: accuracy left, CPU time, and the cost of one step.

    python -m benchmarks.attacks CORPUS [modern|formats|benchmark|published|steps]... [--sets N]

The peers run on torch modules where the corpus has their code, and otherwise on the ONNX file's operators
in torch. Their results are counted on the model's own runtime, as those of `pgd` are.
"""

import argparse
import runpy
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor

import setaudit
from setaudit.data.collection import SetCollection
from setaudit.model.gradients.file import FileGradients
from setaudit.model.gradients.network import NetworkGradients
from setaudit.model.gradients.onnx_graph import TorchGraph
from setaudit.model.runtime.load import load_model
from setaudit.network.rewrite.passes import cheapest

Net = Callable[[Tensor], Tensor]
MODERN = ("dgcnn", "pointnet2", "pointnet_tnet", "pct", "self_attention")
PUBLISHED = {"pointnet_modelnet40": (0.01, 8), "keras_pointnet_tnet": (0.5, 3), "l1_qdeepsets": (0.02, 100)}
"""Each model's eps, and how many of its sets are attacked."""
CHECKPOINTS = (22, 41, 57, 70, 80, 87, 93, 99)


def unit(x: Tensor) -> Tensor:
    return x / x.norm(dim=-1, keepdim=True).clamp_min(1e-30)


def within(x: Tensor, clean: Tensor, eps: float) -> Tensor:
    return clean + (x - clean) * (eps / (x - clean).norm(dim=-1, keepdim=True).clamp_min(1e-30)).clamp(max=1)


def slope(net: Net, x: Tensor, labels: Tensor, loss: Callable[[Tensor], Tensor]) -> tuple[Tensor, ...]:
    """The loss, its gradient, and which sets are wrong."""
    scores = net(x := x.detach().requires_grad_())
    values = loss(scores)
    return values.detach(), torch.autograd.grad(values.sum(), x)[0], scores.argmax(1) != labels


def plain(net: Net, clean: Tensor, labels: Tensor, eps: float) -> Tensor:
    """20 steps of eps / 4 on the margin. Each set keeps its first wrong point."""

    def margin(scores: Tensor) -> Tensor:
        return scores.scatter(1, labels[:, None], -1e30).amax(1) - scores.gather(1, labels[:, None])[:, 0]

    x = clean
    for _ in range(20):
        _, gradient, wrong = slope(net, x, labels, margin)
        x = torch.where(wrong[:, None, None], x, within(x + eps / 4 * unit(gradient), clean, eps))
    return x


def apgd_run(net: Net, clean: Tensor, labels: Tensor, eps: float, target: Tensor | None) -> Tensor:
    """100 steps of APGD: on cross-entropy, or on the difference of logits ratio towards `target`."""

    def loss(scores: Tensor) -> Tensor:
        if target is None:
            return torch.nn.functional.cross_entropy(scores, labels, reduction="none")
        ranked, rows = scores.sort(1, descending=True).values, torch.arange(len(scores))
        return (scores[rows, target] - scores[rows, labels]) / (ranked[:, 0] - ranked[:, 2:4].mean(1) + 1e-12)

    x = previous = clean + eps * unit(torch.randn_like(clean))
    value, gradient, wrong = slope(net, x, labels, loss)
    found, best, best_gradient, record, then = (
        x.clone(),
        x.clone(),
        gradient.clone(),
        value.clone(),
        value.clone(),
    )
    size, rises = torch.full((len(x), 1, 1), 2 * eps), torch.zeros(len(x))
    halved, since = torch.ones(len(x), dtype=torch.bool), 0
    for step in range(1, 101):
        ahead = within(x + size * unit(gradient), clean, eps)
        x, previous = (
            within(x + 0.75 * (ahead - x) + 0.25 * (x - previous), clean, eps) if step > 1 else ahead,
            x,
        )
        last, (value, gradient, now) = value, slope(net, x, labels, loss)
        found[now & ~wrong], wrong, rises = x[now & ~wrong], wrong | now, rises + (value > last)
        better = value > record
        best[better], best_gradient[better], record[better] = x[better], gradient[better], value[better]
        if step in CHECKPOINTS:
            halved = (rises <= 0.75 * (step - since)) | (~halved & (record <= then))
            size[halved] /= 2
            x[halved], gradient[halved] = best[halved], best_gradient[halved]
            rises, then, since = torch.zeros(len(x)), record.clone(), step
    return found


def apgd(net: Net, clean: Tensor, labels: Tensor, eps: float) -> Tensor:
    """Untargeted, then towards each of the 9 likeliest rivals, each time on the sets that are left."""
    found, ranked = clean.clone(), net(clean).argsort(1, descending=True)
    for rank in range(min(10, ranked.shape[1])):
        left = net(found).argmax(1) == labels
        if left.any():
            found[left] = apgd_run(net, clean[left], labels[left], eps, ranked[left, rank] if rank else None)
    return found


def from_onnx(path: Path) -> Net:
    """The file's logits as a function of `[sets, n, dim]`. Rounding passes gradients straight through."""
    model = onnx.load(path)
    last, name = model.graph.node[-1], model.graph.input[0].name
    for node in model.graph.node:
        node.op_type = "StraightRound" if node.op_type == "Round" else node.op_type
    from setaudit.model.gradients.onnx_rules import RULES

    RULES["StraightRound"] = lambda x: x + (x.round() - x).detach()
    graph = TorchGraph(model, [last.input[0] if last.op_type == "Softmax" else model.graph.output[0].name])
    return lambda x: graph({name: x.clone()})[0]  # the graph takes the same tensor for the same values


def module_of(corpus: Path, name: str) -> Any:
    """A modern model as a torch module, which takes `[sets, dim, n]`."""
    module = runpy.run_path(str(corpus / "modern/nets.py"), run_name="nets")["NETS"][name]()
    module.load_state_dict(
        {key: torch.tensor(one) for key, one in np.load(corpus / f"modern/weights/{name}.npz").items()}
    )
    return module.eval().requires_grad_(False)


def modern_net(corpus: Path, name: str) -> Net:
    if name == "self_attention":
        return from_onnx(corpus / "modern/self_attention.onnx")
    module = module_of(corpus, name)
    return lambda x: module(x.transpose(1, 2))


def data_of(path: Path, count: int) -> tuple[np.ndarray, np.ndarray]:
    arrays = np.load(path)
    (sets,) = (one for one in arrays.values() if one.ndim == 3)
    return sets[:count].astype(np.float32), arrays["labels"][:count].astype(np.int64)


def timed(work: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[Any, float]:
    start = time.process_time()
    return work(*arguments, **options), time.process_time() - start


def compare(name: str, path: Path, net: Net | None, data: tuple[np.ndarray, np.ndarray], eps: float) -> None:
    """Print one row: the sets that stay right after each attack, and CPU seconds."""
    points, labels = data
    model = load_model(path)

    def right(sets: Any) -> np.ndarray:
        return model.run(SetCollection.from_sets(np.asarray(sets))).argmax(1) == labels

    result, seconds = timed(setaudit.perturb, path, data, attack="pgd", eps=eps, certify="none")
    row, cells = result.attacks[0], []
    for peer in (plain, apgd) if net else ():
        torch.manual_seed(0)
        found, taken = timed(peer, net, torch.tensor(points), torch.tensor(labels), eps)
        cells += [str((right(found) & right(points)).sum()), f"{taken:.1f}"]
    ours = [round((row.accuracy or 0) * len(points)), f"{seconds:.1f}", row.reliable]
    print(
        "|",
        " | ".join(map(str, [name, eps, len(points), right(points).sum(), *ours, *cells])),
        "|",
        flush=True,
    )


def exports(module: Any, example: Tensor, folder: Path) -> Iterator[Path]:
    torch.jit.trace(module, (example,)).save(str(folder / "model.pt"))
    yield folder / "model.pt"
    program = torch.export.export(module, (example,), dynamic_shapes=({0: torch.export.Dim.AUTO},))
    torch.export.save(program, folder / "model.pt2")
    yield folder / "model.pt2"


def step_costs(corpus: Path, count: int) -> None:
    """One forward and backward pass as `pgd` takes it, plain and smoothed, over the same in plain torch."""
    points, labels = data_of(corpus / "modern/clouds.npz", count)
    x, y, sets = torch.tensor(points), torch.tensor(labels), points.astype(np.float64)
    for name in MODERN:
        model, net = load_model(corpus / f"modern/{name}.onnx"), modern_net(corpus, name)
        network = model.structure.net
        is_plain = not network.opaque and all(node.order < 2 for node in network.nodes)
        ours: Any = (
            NetworkGradients(cheapest(network), True, np.float32) if is_plain else FileGradients(model, True)
        )
        size = ours.batch(sets[0], {})
        ours.calibrate(sets[:4], sets[:4] + 0.02, {})

        def step(blur: float, ours: Any = ours, size: int = size) -> None:
            for part in np.split(sets, range(size, len(sets), size)):
                (forward := ours.forward(part, {}, blur)).gradient(forward.scores)

        calls: list[Any] = [(slope, net, x, y, lambda scores: scores[:, 0]), (step, 0.0), (step, 0.1)]
        peer, *costs = np.min([[timed(*call)[1] for call in calls] for _ in range(7)], axis=0)
        print(f"| {name} | {1000 * peer:.1f} | {costs[0] / peer:.2f} | {costs[1] / peer:.2f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("parts", nargs="*", default=["modern", "formats", "benchmark", "published", "steps"])
    parser.add_argument("--sets", type=int, default=60)
    given = parser.parse_args()
    corpus, parts = given.corpus / "models", given.parts
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    clouds = data_of(corpus / "modern/clouds.npz", given.sets)
    compare("warm-up", corpus / "modern/pct.onnx", None, (clouds[0][:2], clouds[1][:2]), 0.05)
    print("| model | eps | sets | clean | pgd | s | reliable | plain PGD | s | APGD | s |")
    for name in MODERN if "modern" in parts else ():
        for eps in (0.02, 0.05):
            compare(name, corpus / f"modern/{name}.onnx", modern_net(corpus, name), clouds, eps)
    for name in MODERN[:4] if "formats" in parts else ():
        with tempfile.TemporaryDirectory() as folder:
            example = torch.tensor(clouds[0][:2]).transpose(1, 2).contiguous()
            for path in exports(module_of(corpus, name), example, Path(folder)):
                compare(name + path.suffix, path, None, clouds, 0.05)
    for name in ("max", "mean", "sum", "attention", "pointnet") if "benchmark" in parts else ():
        path, count = corpus / f"benchmark/{name}.onnx", 20 if name == "pointnet" else 100
        compare(
            name,
            path,
            from_onnx(path) if name == "max" else None,
            data_of(path.with_name("clouds.npz"), count),
            0.05,
        )
    for name, (eps, count) in PUBLISHED.items() if "published" in parts else ():
        net = from_onnx(path := corpus / f"published/{name}/model.onnx")
        points, labels = data_of(path.with_name("data.npz"), count)
        if name == "keras_pointnet_tnet":  # it numbers its classes differently from its data
            labels = net(torch.tensor(points)).argmax(1).numpy()
        compare(name, path, net, (points, labels), eps)
    if "steps" in parts:
        step_costs(corpus, given.sets)


if __name__ == "__main__":
    main()
