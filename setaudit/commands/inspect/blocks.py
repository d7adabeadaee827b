"""Cuts a set network into pools and straight runs of layers."""

import math
from collections import Counter
from typing import Any

import numpy as np

from setaudit.commands.inspect.result import BlockInfo, LayerInfo
from setaudit.model.structure.summary import Structure
from setaudit.network import ops
from setaudit.network.functions import slope_range
from setaudit.network.network import Node
from setaudit.proofs.graph.reach import spectral_norm
from setaudit.proofs.grouped import grouped_constant

_KINDS = {
    ops.Affine: "linear",
    ops.Concat: "concatenate",
    ops.MatrixProduct: "matrix product",
    ops.Scale: "scale",
    ops.SetSoftmax: "softmax over the set",
    ops.Where: "where",
}
_PLUMBING = (ops.Select, ops.Spread)
_ROLES: dict[int, Any] = {0: "per set", 1: "per element"}


def blocks_of(structure: Structure) -> tuple[BlockInfo, ...]:
    """The blocks, each after those that feed it."""
    net, pools = structure.net, {pool.node: pool.kind for pool in structure.pools}
    varying = net.varying
    layers = [
        node for node in net.nodes if node in varying and node.inputs and not isinstance(node.op, _PLUMBING)
    ]
    sources = {node: _sources(node, varying) for node in layers}
    readers = Counter(source for found in sources.values() for source in found)
    runs: list[list[Node]] = []
    home: dict[Node, int] = {}
    for node in layers:
        before, *others = sources[node]
        straight = not others and before in home and readers[before] == 1 and before.order == node.order
        if not straight or node in pools or before in pools:
            runs.append([])
        home[node] = len(runs) - 1 if not runs[-1] else home[before]
        runs[home[node]].append(node)
    return tuple(
        BlockInfo(
            role="pool" if run[0] in pools else _ROLES.get(run[0].order, "per pair"),
            inputs=tuple(home[source] for source in sources[run[0]] if source in home),
            layers=tuple(_layer(node, pools.get(node)) for node in run),
        )
        for run in runs
    )


def _sources(node: Node, varying: frozenset[Node]) -> list[Node]:
    """The layers, or the input, that a node reads."""
    found = []
    for source in node.inputs:
        while isinstance(source.op, _PLUMBING):
            source = source.inputs[0]
        if source in varying:
            found.append(source)
    return list(dict.fromkeys(found))


def _layer(node: Node, pool: str | None) -> LayerInfo:
    kind = pool or _KINDS.get(type(node.op)) or getattr(node.op, "kind", "opaque")
    norm = None if pool else _norm(node.op)
    return LayerInfo(
        node=node.name,
        kind=kind,
        input_width=node.inputs[-1].width if len(node.inputs) == 1 or pool else node.width,
        width=node.width,
        norm=norm if norm is not None and math.isfinite(norm) else None,
    )


def _norm(op: ops.Op) -> float | None:
    if isinstance(op, ops.Affine):
        return spectral_norm(op) if np.isfinite(op.weight).all() else None
    if isinstance(op, ops.Scale):
        return float(np.abs(op.scale).max())
    if isinstance(op, ops.Activation):
        return float(np.abs(slope_range(op)).max())
    return grouped_constant(op) if isinstance(op, ops.Grouped) else None
