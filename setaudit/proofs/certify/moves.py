"""The region in which every element moves at most a given distance."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass

import numpy as np

from setaudit.arrays import Floats, Ints
from setaudit.network import ops
from setaudit.network.network import Node, SetNet
from setaudit.proofs.certify.region import Region
from setaudit.proofs.certify.rules import Propagation
from setaudit.proofs.certify.steps import LinearStep, Maximum, dot
from setaudit.proofs.certify.zonotope import BALL, Blocks, Zonotope, reach


@dataclass(frozen=True, eq=False)
class _Side:
    """One side of a max pool: each channel is bounded by an affine function of one element's unknowns."""

    constant: Floats
    blocks: Blocks
    """Arrays `[unknowns, width]`."""
    groups: list[tuple[int, Ints]]
    """Each element that occurs, with its channels."""


class Moves(Region):
    """Element `i` becomes `points[i] + units * u` for any `u` of norm at most 1."""

    def __init__(self, net: SetNet, points: Floats, units: Floats, context: Propagation) -> None:
        super().__init__(context, net.pools)
        self.net, self.points, self.units = net, points, units
        self._last = _affine_before_maximum(net)
        self._sides: dict[Node, tuple[_Side, _Side]] = {}
        self.start(net.input, points, {BALL: np.diag(units)[units > 0, None]})
        self.relax_all(node for node in net.nodes if node is not net.input)

    def form_into(self, node: Node, source: Node) -> Zonotope:
        """The widest layer only needs ranges: `_side` recovers the unknowns of the few leading elements."""
        form = super().form_into(node, source)
        return form.folded() if node in self._last else form

    def least_at_leaves(self, coefficients: Mapping[Node, Floats]) -> tuple[Floats, dict[Node, Floats]]:
        pulled = coefficients[self.net.input]
        scaled = pulled * self.units
        norms = np.linalg.norm(scaled, axis=-1, keepdims=True)
        worst = self.points - self.units * scaled / np.where(norms > 0, norms, 1.0)
        return dot(pulled, self.points) - norms.sum(axis=(1, 2)), {self.net.input: worst}

    def least_at_pools(self, coefficients: Mapping[Node, Floats]) -> Floats:
        """The better of the elements' zonotopes and the pools' plain ranges."""
        unknowns: dict[Hashable, Floats] = {}
        by_forms, by_ranges = np.zeros(()), np.zeros(())
        for pool, rows in coefficients.items():
            positive, negative = np.maximum(rows, 0), np.minimum(rows, 0)
            by_ranges = by_ranges + positive @ self.ranges[pool].low + negative @ self.ranges[pool].high
            if isinstance(self.steps[pool], Maximum):
                for part, side in zip((positive, negative), self._sides_of(pool), strict=True):
                    by_forms = by_forms + self._through_side(part, side, unknowns)
            else:
                by_forms = by_forms + self._through_sum(rows, pool, unknowns)
        loss = reach(unknowns, axis=1).sum(axis=0) if unknowns else 0.0
        return np.maximum(by_forms - loss, by_ranges)

    def _through_sum(self, rows: Floats, pool: Node, unknowns: dict[Hashable, Floats]) -> Floats:
        """Adds the rows' coefficients `[elements, unknowns, rows]` to `unknowns`, and returns the rest."""
        form, size = self.forms[pool.inputs[0]], self.context.elements
        rows = rows / size if getattr(pool.op, "kind", "") == "mean" else rows
        for key, block in form.blocks.items():
            product = (block.reshape(-1, pool.width) @ rows.T).reshape(*block.shape[:2], len(rows))
            product = np.broadcast_to(product.swapaxes(0, 1), (size, len(block), len(rows)))
            unknowns[key] = unknowns[key] + product if key in unknowns else product
        return rows @ form.centre.sum(axis=0) - np.abs(rows) @ form.slack.sum(axis=0)

    def _through_side(self, rows: Floats, side: _Side, unknowns: dict[Hashable, Floats]) -> Floats:
        columns = np.ascontiguousarray(rows.T)
        for key, block in side.blocks.items():
            if key not in unknowns:
                unknowns[key] = np.zeros((self.context.elements, len(block), len(rows)))
            unknowns[key] = np.require(unknowns[key], requirements="W")
        for element, channels in side.groups:
            picked = columns[channels]
            for key, block in side.blocks.items():
                unknowns[key][element] += block[:, channels] @ picked
        return rows @ side.constant

    def _sides_of(self, pool: Node) -> tuple[_Side, _Side]:
        """The default relaxation of `Maximum`, from below and from above."""
        if pool not in self._sides:
            step = self.steps[pool]
            assert isinstance(step, Maximum)
            share = step.shares(step.level)[0]
            self._sides[pool] = (
                self._side(pool.inputs[0], step.leaders[0], -1.0, np.ones(pool.width), 0.0),
                self._side(pool.inputs[0], step.rivals[0], 1.0, share, step.level - share * step.bottoms[0]),
            )
        return self._sides[pool]

    def _side(self, node: Node, elements: Ints, sign: float, slope: Floats, offset: Floats | float) -> _Side:
        centre, blocks, slack = self._picked(node, elements)
        return _Side(
            offset + slope * (centre + sign * slack),
            {key: block * slope for key, block in blocks.items()},
            [(int(one), np.flatnonzero(elements == one)) for one in np.unique(elements)],
        )

    def _picked(self, node: Node, elements: Ints) -> tuple[Floats, Blocks, Floats]:
        """The centre, blocks and slack of channel `k` of element `elements[k]`, for every `k`."""
        channels = np.arange(node.width)
        form = self.forms[node]
        if node not in self._last:
            blocks = {key: _in_full(block, form)[:, elements, channels] for key, block in form.blocks.items()}
            return form.centre[elements, channels], blocks, form.slack[elements, channels]
        step = self.steps[node]
        assert isinstance(node.op, ops.Affine) and isinstance(step, LinearStep)
        before, weight = self.forms[node.inputs[0]], node.op.weight
        blocks = {
            key: np.einsum("gkw,kw->gk", _in_full(block, before)[:, elements], weight)
            for key, block in before.blocks.items()
        }
        slack = np.einsum("kw,kw->k", before.slack[elements], np.abs(weight))
        slack += self.context.rounding * (step.terms + np.abs(form.centre[elements, channels]))
        return form.centre[elements, channels], blocks, slack


def _in_full(block: Floats, form: Zonotope) -> Floats:
    return np.broadcast_to(block, (len(block), *form.centre.shape))


def _affine_before_maximum(net: SetNet) -> set[Node]:
    """The per-element affine layers that feed nothing but max pools."""
    layers = {node for node in net.nodes if node.order and isinstance(node.op, ops.Affine)}
    for node in net.nodes:
        if not (isinstance(node.op, ops.Pool) and node.op.kind == "max"):
            layers -= set(node.inputs)
    return layers
