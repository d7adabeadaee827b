"""Attacks what setaudit proves about a random model. Only setaudit's public functions are used.

Searches run on the torch module. What they find counts once the exported file's own runtime confirms it.
"""

import itertools
import logging
import math
import re
import warnings
from collections import Counter

import numpy as np
import onnxruntime
import torch
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

import setaudit
from tests.support.exports import BATCH, SIZE, export
from tests.support.random_models import DIM, random_model

ROUTES = ["legacy", "trace", "script"] * 5 + ["static", "static", "pt2", "pt2", "dynamo"]
"""Taken in turn. The last two routes are slow."""
SETS, STEPS, PAIRS = 8, 20, 48
INTERACTIONS = {
    "self-attention": "Attention(",
    "matrix products": " @ ",
    "neighbours": "gather(",
    "a class token": "g[:, 1:]",
    "top-k pools": "h.topk(2, 1)",
}


class Subject:
    """A random model and its exported file."""

    def __init__(self, model, route, folder, rng):
        self.model, self.rng, self.static = model, rng, route == "static"
        with torch.enable_grad():  # without it attention is fused, which ONNX cannot export
            self.path = export(
                model.module, model.example, route, folder, opset=int(rng.choice([14, 17, 20]))
            )
        self.size = SIZE if self.static else int(rng.choice([2, 3, 5]))
        self.runtime = _runtime(self.path)

    def eager(self, x):
        return self.model.module(*self.model.inputs(x))

    def native(self, x):
        """The file's outputs for sets of one size."""
        x = torch.as_tensor(x, dtype=torch.float32)
        if not self.static:
            return np.float64(self.runtime(*self.model.inputs(x)))
        batches = torch.cat([x, x[:1].expand(-len(x) % BATCH, -1, -1)]).split(BATCH)
        return np.concatenate([self.runtime(*self.model.inputs(one)) for one in batches], dtype=float)[
            : len(x)
        ]

    def noise(self, x):
        """How far each output moves when the inputs move by a few rounding steps."""
        x = np.asarray(x)
        y, shaken = self.native(x), self.native(x * (1 + 1e-6 * self.rng.normal(size=x.shape)))
        return 2 * np.linalg.norm(shaken - y, axis=1) + 2e-6 * (1 + np.linalg.norm(y, axis=1))

    def uniform(self, *shape):
        return torch.tensor(self.rng.uniform(-1, 1, (*shape, DIM)), dtype=torch.float32)


def _runtime(path):
    if path.suffix != ".onnx":
        return torch.jit.load(path) if path.suffix == ".pt" else torch.export.load(path).module()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    names = [one.name for one in session.get_inputs()]
    return lambda *inputs: session.run(
        None, {name: x.numpy() for name, x in zip(names, inputs, strict=True)}
    )[0]


def distance(x, y, metric):
    if metric == "hausdorff":
        costs = cdist(x, y)
        return max(costs.min(0).max(), costs.min(1).max())
    if metric == "emd":
        count = math.lcm(len(x), len(y))
        costs = cdist(*(np.repeat(one, count // len(one), 0) for one in (x, y))) / count
    else:
        costs = cdist(*(np.pad(one, [(0, max(len(x), len(y)) - len(one)), (0, 0)]) for one in (x, y)))
    return costs[linear_sum_assignment(costs)].sum()


def _gradient(objective, x):
    x = x.detach().requires_grad_()
    with torch.enable_grad():
        return torch.autograd.grad(objective(x).sum(), x)[0].nan_to_num(0, 0, 0)


def _unit(x, *axes):
    return x / x.norm(dim=axes, keepdim=True).clamp_min(1e-20)


def steep_pairs(subject, limit):
    """Batches of pairs in the box: from ascent at several scales, across jumps, and of unequal sizes."""
    n, inside = subject.size, lambda x: x.clamp(-limit, limit)
    scales = torch.tensor([0.05, 1, 1, 8, 100, 1]).clamp(max=limit).repeat(PAIRS // 6)[:, None, None]
    x = subject.uniform(PAIRS, n) * scales
    x[5::6] = x[5::6, :1] + 0.01 * x[5::6]  # clusters
    both = inside(torch.stack([x, x + 0.1 * scales * subject.uniform(PAIRS, n)]))

    def ratio(both):
        first, second = subject.eager(both.flatten(0, 1)).chunk(2)
        moved = ((both[0] - both[1]).square().sum(2) + 1e-12).sqrt()
        spent = torch.cat([moved[: PAIRS // 2].amax(1), moved[PAIRS // 2 :].sum(1)])
        return ((first - second).square().sum(1) + 1e-20).log() / 2 - spent.log()

    for step in range(STEPS):
        first, second = _gradient(ratio, both)
        gap = (both[0] - both[1]).norm(dim=(1, 2), keepdim=True)
        together = 0.3 * scales * 0.85**step * _unit(first + second, 1, 2)
        apart = 0.2 * 0.9**step * gap * _unit(first - second, 1, 2)
        both = inside(both + torch.stack([together + apart, together - apart]))
    yield both[0], both[1]

    low, high = (inside(subject.uniform(PAIRS, n) * scales) for _ in range(2))
    for _ in range(11):  # keep the half of a segment over which the output moves more
        start, middle, end = subject.eager(torch.cat([low, (low + high) / 2, high])).chunk(3)
        left = ((middle - start).norm(dim=1) > (end - middle).norm(dim=1))[:, None, None]
        low, high = torch.where(left, low, (low + high) / 2), torch.where(left, (low + high) / 2, high)
    yield low, high

    if not subject.static:
        x = inside(x[:12])
        yield x, torch.cat([x, x], 1)
        yield x[:, :-1], torch.cat([x[:, :-1], x[:, :1]], 1)
        yield x[:, :-1], torch.cat([x[:, :-1], 0 * x[:, :1]], 1)
        yield x[:, 1:], x
        yield x[:, :1].expand(-1, 12, -1), torch.cat([x[:, :1].expand(-1, 11, -1), x[:, 1:2]], 1)


def _covers(row, first, second):
    least = max([1, *(int(n) for text in row.assumptions for n in re.findall(r"at least (\d+) el", text))])
    fits = {
        "any": True,
        "equal": first == second == row.size,
        "at_most": max(first, second) <= (row.size or 0),
    }
    return fits[row.sizes] and min(first, second) >= least


def attack_bounds(subject, tally):
    limit = subject.rng.choice([math.inf, 1.0, 10.0], p=[0.45, 0.4, 0.15])
    options = {"method": "tight", "effort": 0.01} if subject.rng.random() < 0.1 else {}
    options |= {"box": (-limit, limit)} if limit < math.inf else {}
    options |= {"size" if subject.static or subject.rng.random() < 0.6 else "max_size": subject.size}
    rows = [row for row in setaudit.bound(subject.path, **options).bounds if row.status == "proved"]
    tally.update({"bounds": len(rows), "models with a bound": bool(rows)})
    closest = 0
    for x, y in steep_pairs(subject, limit) if rows else ():
        if not (covering := [row for row in rows if _covers(row, x.shape[1], y.shape[1])]):
            continue
        change = (
            np.linalg.norm(subject.native(x) - subject.native(y), axis=1)
            - subject.noise(x)
            - subject.noise(y)
        )
        pairs = list(zip(x.double().numpy(), y.double().numpy(), strict=True))
        spans = {
            metric: [distance(*pair, metric) for pair in pairs] for metric in {row.metric for row in covering}
        }
        for row in covering:
            share = np.nan_to_num(change / (row.upper * np.array(spans[row.metric]) + 1e-30), nan=0, posinf=0)
            closest = max(closest, share.max())
            if share.max() > 1.001:
                yield f"{row.metric} bound ({row.sizes}, {options}) is exceeded {share.max():.4g} times"
    tally["models with a bound attained to half"] += bool(closest > 0.5)


def _margins(outputs, labels):
    outputs = torch.as_tensor(outputs)
    own = torch.nn.functional.one_hot(torch.as_tensor(labels), outputs.shape[1]).bool()
    return outputs[own] - outputs.masked_fill(own, -math.inf).amax(1)


def _flips(subject, sets, labels):
    return _margins(subject.native(sets), labels).numpy() < -subject.noise(sets)


def smallest_flips(subject, sets, labels):
    """For each set, the shortest move found that changes its class; and all the moved sets."""
    ladder = torch.tensor([0.01, 0.03, 0.06, 0.12, 0.25, 0.5, 1]).repeat_interleave(SETS)[:, None, None]
    start, wanted = sets.repeat(7, 1, 1), labels.repeat(7)
    move = torch.zeros_like(start)
    for step in range(STEPS // 2):
        slope = _gradient(lambda move: _margins(subject.eager(start + move), wanted), move)
        move = move - ladder * 0.7**step * _unit(slope, 2)
        move = move * (ladder / move.norm(dim=2, keepdim=True).clamp_min(1e-20)).clamp(max=1)
    share = torch.ones_like(ladder)
    for step in range(1, 8):
        shorter = share - 0.5**step
        flipped = _margins(subject.eager(start + shorter * move), wanted) < -1e-4
        share = torch.where(flipped[:, None, None], shorter, share)
    moved = start + share * move
    radii = np.where(_flips(subject, moved, wanted), (moved - start).norm(dim=2).amax(1), math.inf)
    return radii.reshape(7, SETS).min(0), moved


def edits(subject, sets, attack, limit):
    """`[variants, SETS, n, DIM]`: ways to add, drop or replace one element, with new ones from the box."""
    corners = torch.tensor(list(itertools.product([-1.0, 1.0], repeat=DIM)))
    points = (limit * torch.cat([corners, subject.uniform(24)]))[:, None, None].expand(-1, SETS, 1, -1)
    fewer = [torch.cat([sets[:, :at], sets[:, at + 1 :]], 1) for at in range(subject.size)]
    if attack == "drop-worst":
        return torch.stack(fewer)
    if attack == "duplicate":
        return torch.stack([torch.cat([sets, one], 1) for one in sets.split(1, 1)])
    return torch.stack(
        [torch.cat([kept, one], 1) for kept in (fewer if attack == "replace" else [sets]) for one in points]
    )


def attack_certificates(subject, folder, tally):
    """The budget is set where some sets are known to flip, so that a certificate for one of them is false."""
    rng = subject.rng
    attack = rng.choice(
        ["pgd", "replace", *["pgd", "add-worst", "drop-worst", "duplicate"] * (not subject.static)]
    )
    limit = float(rng.choice([0.2, 1.0]))
    subject.size = max(subject.size, 3)
    sets = limit * subject.uniform(SETS, subject.size)
    clean = subject.native(sets)
    labels = torch.tensor(clean.argmax(1))
    if attack == "pgd":
        radii, changed = smallest_flips(subject, sets, labels)
        eps = 1.001 * float(min(np.sort(radii)[2], 0.5))
        flipped, options = radii <= eps, {"eps": eps}
        changed = changed.unflatten(0, (-1, SETS)) - sets
        changed = sets + 0.999 * eps * _unit(changed, 3)
    else:
        changed, options = edits(subject, sets, attack, limit), {"count": 1, "box": (-limit, limit)}
        flipped = _flips(subject, changed.flatten(0, 1), labels.repeat(len(changed))).reshape(-1, SETS).any(0)
    np.savez(folder / "sets.npz", points=sets.numpy(), labels=labels.numpy())
    level = rng.choice(["fast", "tight", "exhaustive"]).item()
    options |= {"certify": level, "steps": 1, "restarts": 1, "repeats": 1}
    result = setaudit.perturb(
        subject.path, folder / "sets.npz", attack=str(attack), task="classification", **options
    )
    (row,) = result.attacks
    tally.update({"certificates": len(row.certified_sets), "sets flipped": int(flipped.sum())})
    if false := [index for index in row.certified_sets if flipped[index]]:
        yield f"sets {false} are certified against {attack} ({options}), and flip"
    for one in result.sets if attack == "pgd" else ():
        tally["radii"] += bool(one.certified_radius)
        for name in (name for name, code in INTERACTIONS.items() if code in subject.model.source):
            tally[f"radii through {name}"] += bool(one.certified_radius)
        if (one.certified_radius or 0) > radii[one.set]:
            yield f"set {one.set} is certified to {one.certified_radius}, and flips at {radii[one.set]}"
    outputs = subject.native(changed.flatten(0, 1)).reshape(len(changed), SETS, -1)
    noise = subject.noise(changed.flatten(0, 1)).reshape(-1, SETS) + subject.noise(sets)
    largest = np.nan_to_num(np.linalg.norm(outputs - clean, axis=2) - noise, nan=0, posinf=0).max()
    allowed = row.allowed_change if attack == "pgd" else None  # of an edit, it covers only the one made
    for proved in filter(None, [allowed, getattr(row, "certified_change", None)]):
        tally["limits on the change"] += 1
        if largest > 1.001 * proved.max:
            yield f"{attack} ({options}) moves an output by {largest}, above the proved {proved.max}"


def faults_of(seed, folder, route=None):
    """What is false among the proofs about this seed's model, and counts of what was attacked."""
    route, tally = route or ROUTES[seed % len(ROUTES)], Counter()
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"), torch.no_grad():
            model = random_model(seed, folder)
            try:
                subject = Subject(model, route, folder, np.random.default_rng([seed, 1]))
                subject.native(subject.uniform(3, subject.size))
            except Exception:  # this exporter or its runtime lacks an operator
                route = "trace"
                subject = Subject(model, route, folder, np.random.default_rng([seed, 1]))
            tally.update(["models", f"route {route}"])
            faults = []
            for attack in (attack_bounds(subject, tally), attack_certificates(subject, folder, tally)):
                try:
                    faults += attack
                except setaudit.InternalError as error:
                    faults.append(f"setaudit finds a fault of its own: {error}")
                except setaudit.InputError as error:
                    tally[f"refused: {str(error).partition(': ')[2][:60]}"] += 1
    finally:
        logging.disable(logging.NOTSET)
    return [f"seed {seed}, {route}: {fault}\n{model.source}" for fault in faults], tally
