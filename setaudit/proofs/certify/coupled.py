"""The region of moved elements, for models in which the elements interact.

Every value is a zonotope. Some of its unknowns belong to one element or pair, so that a score of the first
attention layer needs only those of its two elements. Others are shared by the whole set: the errors of pooled
values, and, where there is room, the moves of all the elements.
"""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from setaudit.arrays import Floats
from setaudit.network import ops
from setaudit.network.interval import Interval
from setaudit.network.network import Node, SetNet, ancestry
from setaudit.proofs.certify import interactions
from setaudit.proofs.certify.interactions import JointMaximum, RuleSite
from setaudit.proofs.certify.mixing import carried, range_after
from setaudit.proofs.certify.region import Region, Unbounded
from setaudit.proofs.certify.rules import Propagation, relax
from setaudit.proofs.certify.steps import LinearStep, MatrixMap, Rectifier, dot
from setaudit.proofs.certify.zonotope import BALL, Unknowns, Zonotope, largest_errors, reach

BLOCK_VALUES = 1 << 23
"""How many numbers the blocks of one value may hold. Beyond that, the least important join the slack."""
MOST_UNKNOWNS = 2048
_NEGLIGIBLE = 1e-3
"""An error below this share of a value's typical radius gets no unknown."""


def values_in(node: Node, size: int) -> int:
    """How many numbers the node holds for a set of `size` elements."""
    return int(size**node.order * node.width)


def feeds_back(net: SetNet) -> bool:
    """Whether some value of an element depends on other elements."""
    return any(one.order < node.order and one in net.varying for node in net.nodes for one in node.inputs)


def shares_moves(net: SetNet, size: int, features: int) -> bool:
    """Whether every value keeps its dependence on the move of every element."""
    largest = max(values_in(node, size) for node in net.nodes)
    return feeds_back(net) and 2 * size * features <= min(MOST_UNKNOWNS, BLOCK_VALUES // largest)


class Coupled(Region):
    """Element `i` becomes `points[i] + units * u` for any `u` of norm at most 1. `net` is `fused`."""

    def __init__(self, net: SetNet, points: Floats, units: Floats, context: Propagation) -> None:
        pools = [node for node in net.nodes if not node.order and any(one.order for one in node.inputs)]
        super().__init__(context, pools)
        self._input, self._points, self._units = net.input, points, units
        self._readers = Counter(source for node in net.nodes for source in node.inputs)
        self._only_summed = set(net.nodes) - {
            source
            for node in net.nodes
            for source in node.inputs
            if not (source.order and isinstance(node.op, ops.Affine) and 8 * node.width <= source.width)
        }
        self._largest = max(values_in(node, len(points)) for node in net.nodes)
        size, moves = len(points), np.diag(units)[units > 0]
        if shares_moves(net, size, len(moves)):
            key, block = Unknowns(BALL, (), len(moves)), np.einsum("ij,gd->igjd", np.eye(size), moves)
        else:
            key, block = Unknowns(BALL, (0,), len(moves)), moves[:, None].repeat(size, axis=1)
        self.start(net.input, points, {key: block.reshape(-1, *points.shape)} if len(moves) else {})
        self.relax_all(node for node in net.nodes if node is not net.input)

    def visit(self, node: Node) -> None:
        """Relaxes `node`, and works out its zonotope. Those of elements are freed after their last use."""
        ranges = [self.ranges[source] for source in node.inputs]
        room = min(MOST_UNKNOWNS, BLOCK_VALUES // values_in(node, self.context.elements))
        forms = [_within(self.forms[source], room) for source in node.inputs]
        if rule := interactions.RULES.get(type(node.op)):
            step, known = rule(RuleSite(node, self.context, ranges, forms, self._magnitude), node.op)
        else:
            step, known = relax(node, self.context, *ranges)
        line = step.parallel if isinstance(step, Rectifier | JointMaximum) else step
        assert isinstance(line, LinearStep)
        form = self._through(line, node, forms, 0 if node in self._only_summed else room)
        found = form.range
        if known is not None:
            known = known.outwards(self.context.rounding)
            found = Interval(np.fmax(found.low, known.low), np.fmin(found.high, known.high))
        if not (found.is_finite and np.isfinite(form.radius).all()):
            raise Unbounded
        self.steps[node], self.ranges[node], self.forms[node] = step, found, form
        self._readers.subtract(node.inputs)
        for source in set(node.inputs):
            if source.order and not self._readers[source]:
                del self.forms[source]

    def quick_bound(self, node: Node, rows: Floats) -> Floats:
        """The better of the zonotope and the backward pass. Each row has the shape of the value."""
        batches = np.array_split(rows, min(len(rows), 1 + 4 * len(rows) * self._largest // BLOCK_VALUES))
        backwards = np.concatenate([self.full_bound(node, batch, {}) for batch in batches])
        if node.order:
            return backwards
        return np.fmax(backwards, range_after(MatrixMap(rows), self.forms[node], self.context.rounding).low)

    def least_at_pools(self, coefficients: Mapping[Node, Floats]) -> Floats:
        ends = ((rows, self.ranges[pool]) for pool, rows in coefficients.items())
        return np.sum([(rows * np.where(rows > 0, x.low, x.high)).sum(axis=1) for rows, x in ends], axis=0)

    def least_at_leaves(self, coefficients: Mapping[Node, Floats]) -> tuple[Floats, dict[Node, Floats]]:
        pulled = coefficients[self._input]
        scaled = pulled * self._units
        norms = np.linalg.norm(scaled, axis=-1, keepdims=True)
        worst = self._points - self._units * scaled / np.where(norms > 0, norms, 1.0)
        return dot(pulled, self._points) - norms.sum(axis=(1, 2)), {self._input: worst}

    def _magnitude(self, node: Node) -> float:
        """The largest value among pairs on the way to `node`, which may cancel in it."""
        earlier = ancestry([node], {one for one in self.ranges if one.order < node.order})
        return max(float(self.ranges[one].magnitude.max()) for one in earlier if one.order == node.order)

    def _through(self, step: LinearStep, node: Node, inputs: list[Zonotope], room: int) -> Zonotope:
        """The zonotope of a step's output. Its largest errors become unknowns, which can cancel later."""
        blocks: dict[Unknowns, Floats] = {}
        centre = step.push([form.centre for form in inputs])
        slack = np.zeros(centre.shape) + self.context.rounding * (np.abs(step.bias) + step.terms)
        for one, form in zip(step.maps, inputs, strict=True):
            pushed, lost = carried(one, form)
            slack += lost
            blocks |= {key: blocks[key] + block if key in blocks else block for key, block in pushed.items()}
        form = Zonotope.of(
            centre, blocks, slack + (0 if step.error is None else step.error), self.context.rounding
        )
        if node.width == 1 and node.order > 1:
            return form
        room -= sum(map(len, blocks.values()))
        count = min(room, int((form.slack > _NEGLIGIBLE * form.radius.mean()).sum(axis=-1).max()))
        if count <= 0:
            return form
        blocks[Unknowns(object(), tuple(range(node.order)))] = block = largest_errors(form.slack, count)
        spare = self.context.rounding * (np.abs(centre) + form.radius)
        return Zonotope(centre, blocks, form.slack - block.sum(axis=0) + spare, form.radius + spare)


def _within(form: Zonotope, room: int) -> Zonotope:
    """The same with at most `room` unknowns, if the moves allow. The least useful blocks go first."""
    excess = sum(map(len, form.blocks.values())) - room
    if excess <= 0:
        return form
    blocks, slack = dict(form.blocks), form.slack
    reaches = {key: reach({key: block}, axis=0) for key, block in blocks.items() if not key.ball}
    for key in sorted(reaches, key=lambda key: reaches[key].sum() / len(blocks[key])):
        if excess > 0:
            excess, slack = excess - len(blocks.pop(key)), slack + reaches[key]
    return Zonotope(form.centre, blocks, slack, form.radius)
