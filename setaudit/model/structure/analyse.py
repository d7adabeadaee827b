"""From a tensor graph to the structure of one of its outputs."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from setaudit.model.graph.tensor import Tensor
from setaudit.model.graph.trace import Trace, tracing
from setaudit.model.structure import findings, raw
from setaudit.model.structure.assumptions import assumptions
from setaudit.model.structure.follow import Follower
from setaudit.model.structure.masks import FoundMasks, counts_elements, find_masks, position_below_length
from setaudit.model.structure.padding import follow_padding
from setaudit.model.structure.signature import Signature
from setaudit.model.structure.summary import Structure
from setaudit.model.structure.views import select, widen
from setaudit.network import ops
from setaudit.network.network import Node, SetNet, ancestry, make, spread
from setaudit.network.rewrite import activations, algebra, counts, norms, pools
from setaudit.network.rewrite.match import ABSORBED, argument, linear, operands, pooled, unspread
from setaudit.network.rewrite.rewriter import Rewriter

_FUSING = (*algebra.BASIC, *counts.RULES, *activations.RULES, *norms.RULES, *pools.RULES)
_LEFTOVERS = {
    raw.Position: "uses the elements' positions, so order may matter",
    raw.SetIndex: "is a batch vector that is used for something other than pooling",
    raw.Token: "holds integers that are used other than as ids into one table",
}


@dataclass(frozen=True)
class Analysis:
    structure: Structure
    pooled: bool
    """The output has no set axis."""
    splits_batch: bool
    """A batch of one set may be easier to follow."""
    doubtful_lengths: bool
    """An input that was taken for the lengths is not used as lengths are."""


def analyse(
    output: Tensor,
    trace: Trace,
    signature: Signature,
    batch: int,
    size: int,
    fixed: bool,
    unproved: Collection[Tensor] = (),
) -> Analysis:
    """`output` was lowered for `batch` sets of `size` elements; if `fixed`, no other size runs.

    `unproved` are the tests for NaN or infinity that may come out true.
    """
    follower = Follower(signature, batch, size, unproved)
    with tracing(trace):
        view = follower.follow(output)
        traced = select(view.node, widen(view.index, view.factors, range(view.index.ndim)))
    tidier = Rewriter([*algebra.BASIC, position_below_length])
    tidied = tidier.rewrite(traced)
    doubtful = not all(counts_elements(tidied, one.name) for one in signature.having("lengths"))
    masks = find_masks(tidied, follower.elements.width)
    floors: dict[str, float] = {}
    masked, result = _finish(tidied, masks, follower.elements, floors)
    if not any(isinstance(node.op, ops.Opaque) for node in ancestry([result])):
        tests = follower.taken_for_finite.items()
        tested = {
            test: _finish(tidier.rewrite(node), masks, follower.elements, floors)[1] for test, node in tests
        }
        if failed := [test for test, node in tested.items() if not findings.is_finite(node)]:
            return analyse(output, trace, signature, batch, size, fixed, [*unproved, *failed])
        if output.guess:  # rewriting dropped the opaque node, as from a product with 0
            result = follower.resting_on(output.guess, result)
    net = SetNet(follower.elements, result)

    least = max(findings.least_size(net), min(trace.least_size, 2))
    padding = follow_padding(masked) if signature.has_mask or masks.swaps else None
    found = findings.find_pools(
        net, output, padding.leaky if padding else None, trace.visited, size if fixed else None
    )
    reason = trace.size_dependence or (findings.baked_arithmetic(masked, size) if fixed else trace.baked_size)
    if trace.least_size > least:
        reason = reason or f"the graph computes differently below {trace.least_size} elements"
    if padding and fixed and (leaks := [pool.node.name for pool in found if not pool.masked]):
        reason = reason or f"smaller sets are padded, and the padding reaches pool {leaks[0]}"
    reason = None if net.opaque else reason
    fill = bool(padding and padding.finite_fill)
    structure = Structure(
        net=net,
        pools=found,
        assumptions=tuple(assumptions(signature, masks, net, least, fill, floors)),
        only_size=size if reason else None,
        size_reason=reason,
        derived_mask=masks.derived,
        squashing=findings.squashing(net.output),
        pairwise_distances=findings.reads_only_distances(net),
        least_size=least,
        table=follower.table,
        ids=follower.ids,
        pad_token=masks.pad_token,
    )
    per_set = all(factor.role != "set" for factor in view.factors)
    return Analysis(structure, per_set, follower.splits_batch, doubtful)


def _finish(tidied: Node, masks: FoundMasks, elements: Node, floors: dict[str, float]) -> tuple[Node, Node]:
    """The node with its masks spelled one way, and then as a function of a set that has no padding."""
    masked = Rewriter(algebra.BASIC).rewrite(tidied, masks.swaps) if masks.swaps else tidied
    fused = Rewriter([*_FUSING, partial(_guarded_softmax, floors)]).rewrite(
        masked, _without_padding(masked, elements)
    )
    return masked, Rewriter([*algebra.BASIC, *algebra.FINAL]).rewrite(fused)


def _guarded_softmax(floors: dict[str, float], r: Rewriter, node: Node) -> Node | None:
    """`e / (sum(e) + tiny)` with `e = exp(s - relu(max(s)))`, as torch_geometric's softmax is traced.

    float32 absorbs the guard unless all the scores are very low. `floors` gains how low, if they can be.
    """
    powers, divisor = operands(node, "div") or (node, node)
    exponent = argument(powers, "exp")
    if not (
        exponent and operands(exponent, "sub") and node.order == 1 and isinstance(divisor.op, ops.Spread)
    ):
        return None
    (scores, shift), (gain, guard, total) = exponent.inputs, linear(unspread(divisor))
    top = argument(unspread(shift), "relu")
    if not (top and pooled(top, "max") == (scores, 0) and pooled(total, "sum") == (powers, 0)):
        return None
    if gain != 1 or not 0 < guard < ABSORBED**2:
        return None
    floor = math.ceil(math.log(guard / ABSORBED))
    if findings.ranges_before(scores)[scores].low.min() < floor:
        floors[node.name] = floor
    return r.make(ops.SetSoftmax(0), scores)


def _without_padding(output: Node, elements: Node) -> dict[Node, Node]:
    """What each raw leaf becomes for a set that has no padding."""
    swaps: dict[Node, Node] = {}
    for node in ancestry([output]):
        if isinstance(node.op, raw.Mask):
            swaps[node] = spread(make(ops.Const(np.ones(1))))
        elif isinstance(node.op, raw.Length):
            swaps[node] = make(ops.Count(), name=node.name)
        elif type(node.op) in _LEFTOVERS:
            swaps[node] = replace(node, op=ops.Opaque(_LEFTOVERS[type(node.op)]), inputs=(elements,))
    return swaps
