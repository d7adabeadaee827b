"""Reads a guarded file as a model. No analysis can follow a guard, but its inputs and pools are known."""

from dataclasses import replace

import numpy as np

from setaudit.errors import InputError
from setaudit.model.graph.onnx.source import OnnxSource
from setaudit.model.graph.source import Source
from setaudit.model.graph.tensor import Graph
from setaudit.model.guards.guard import recognised
from setaudit.model.guards.runner import GuardRunner, inner_model
from setaudit.model.runtime.candidates import Given
from setaudit.model.runtime.trial import Fit
from setaudit.model.structure.summary import DerivedMask
from setaudit.network import ops
from setaudit.network.network import Node, SetNet, make, spread


def guarded_fit(source: Source, given: Given, output: str | None) -> Fit | None:
    """The reading of a guarded file. None for any other file, or if the user reads the inputs otherwise."""
    if not isinstance(source, OnnxSource) or (guard := recognised(source.model)) is None:
        return None
    signature, padding = guard.layout.signature, guard.layout.padding
    axes = (None, signature.set_axis, signature.set_axis - len(signature.anchor.axes))
    roles = {one.name: one.role for one in signature.inputs}
    if (
        output not in (None, guard.output)
        or given.set_axis not in axes
        or given.roles.items() - roles.items()
    ):
        return None
    try:
        inner = inner_model(guard, source.path)
    except InputError:
        return None
    fit, net, derived = inner.native.fit, inner.structure.net, None
    if padding is not None and not signature.takes_tokens:
        same = make(ops.Binary("eq"), net.input, spread(make(ops.Const(np.full(net.input.width, padding)))))
        derived = DerivedMask(make(ops.Grouped("min", same.width), same, name="guard"), 0.0, padding)
    choice = ops.Opaque(f"is {guard}, and makes a hard choice", discontinuous=True)
    masked = signature.has_mask or padding is not None
    structure = replace(
        inner.structure,
        net=SetNet(net.input, Node(choice, (net.output,), guard.classes, 0, guard.output)),
        pools=tuple(replace(pool, masked=masked) for pool in inner.structure.pools),
        assumptions=(),
        only_size=None,
        size_reason=None,
        derived_mask=derived,
        squashing=None,
        least_size=1,
        ids=dict(guard.layout.ids) if not signature.takes_tokens else {},
        pad_token=int(padding) if signature.takes_tokens and padding is not None else None,
    )
    tensors = {guard.output: fit.tensor}
    return replace(
        fit,
        signature=signature,
        batch=signature.declared_batch or 2,
        size=min(fit.size, max(23, 4 * guard.core.least)),
        fixed=False,
        output=guard.output,
        structure=structure,
        graph=Graph(tensors, tensors, fit.trace),
        guard=GuardRunner(guard, inner),
    )
