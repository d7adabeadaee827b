"""From a tensor graph to the structure of one of its outputs."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from setaudit.model.graph.tensor import Tensor
from setaudit.model.graph.trace import Trace, tracing
from setaudit.model.structure import findings, raw, tokens
from setaudit.model.structure.follow import Follower
from setaudit.model.structure.masks import (
    FoundMasks,
    counts_elements,
    find_masks,
    follow_padding,
    position_below_length,
)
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
_ROLES = {
    "mask": "input {} only marks padding, with 0 and 1",
    "padding": "input {} only marks padding, with 0 and 1",
    "lengths": "input {} is the number of elements",
}


@dataclass(frozen=True)
class Analysis:
    """The structure of one output, and what it says about the reading of the inputs."""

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
    follower, lowered = Follower(signature, batch, size, unproved), replace(trace)
    with tracing(trace):
        view = follower.follow(output)
        traced = select(view.node, widen(view.index, view.factors, range(view.index.ndim)))
    if follower.joins and not output.guess:
        with tracing(lowered):
            apart = tokens.separated(output, follower.joins, size)
        if apart:
            return analyse(apart, lowered, signature, batch, size, fixed)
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
    reason = reason if all(isinstance(node.op, ops.Nearest) for node in net.opaque) else None
    fill = bool(padding and padding.finite_fill)
    structure = Structure(
        net=net,
        pools=found,
        assumptions=tuple(_assumptions(signature, masks, net, least, fill, floors)),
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


def _assumptions(
    signature: Signature, masks: FoundMasks, net: SetNet, least: int, fill: bool, floors: Mapping[str, float]
) -> Iterator[str]:
    """What every proof must repeat. `fill`: a large number, not infinity, hides padding from some pool."""
    held = {node.op.name for node in net.nodes if isinstance(node.op, ops.Held)}
    for one in signature.inputs:
        if one.name in held:
            yield f"input {one.name}, of shape {list(one.features)}, is the same for both sets"
        elif one.role in _ROLES:
            yield _ROLES[one.role].format(one.name)
    if masks.derived:
        yield _derived(masks)
    if fill:
        yield "values stay within the large number that the mask gives padded rows"
    for name, floor in floors.items():
        yield f"each set has a score above {floor}, which makes the guard in softmax {name} negligible"
    if masks.pad_token is not None:
        yield f"token {masks.pad_token} is padding, and not an element"
    if signature.takes_tokens:
        yield "distances are between the embedded vectors of the tokens"
    if least > 1:
        yield f"sets have at least {least} elements"


def _derived(masks: FoundMasks) -> str:
    assert masks.derived is not None
    value = masks.derived.pad_value
    kind = "non-zero" if value == 0 else f"not the padding value {value:g}"
    text = f"the mask at node {masks.derived.node.name} keeps every element, so each is {kind}"
    if masks.also_dropped is None:
        return text
    shown = ", ".join(f"{feature:g}" for feature in masks.also_dropped[:6]) + ", ..." * (
        len(masks.also_dropped) > 6
    )
    return f"{text}, and none is another of the rows that it drops, such as ({shown})"
