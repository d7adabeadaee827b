"""torch's own samples of each operator, against the rules: every result matches torch's, or is opaque.

A seeded few of each operator's samples are run. Set SETAUDIT_ALL_SAMPLES=1 to run them all, in every type.
"""

import os
import random
import warnings
from collections import Counter
from functools import cache

import numpy as np
import pytest
import torch
from scipy import special

from setaudit.model.graph.aten.rules import RULES
from setaudit.model.graph.aten.script import ScriptWalker, node_names, nodes_of
from setaudit.model.graph.aten.values import is_ordinary, leaves, mapped, to_numpy, type_name
from setaudit.model.graph.tensor import Tensor, kind_of
from setaudit.model.graph.trace import Trace, UnsupportedError, tracing
from setaudit.model.structure.signature import InputSpec
from setaudit.network.backend import NUMPY
from setaudit.network.functions import FUNCTIONS

EVERYTHING = bool(os.environ.get("SETAUDIT_ALL_SAMPLES"))
SAMPLES = {torch.float32: 4, torch.int64: 2, torch.bool: 2, torch.uint8: 2}
OTHER_NAMES = {
    "T", "__getitem__", "__rdiv__", "__rmod__", "__rpow__", "__rsub__", "bool", "byte", "double", "half",
    "int", "logsigmoid", "long", "normalize", "softmin", "softsign", "tanhshrink",
}  # fmt: skip
BINARY = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "max": np.maximum,
    "min": np.minimum, "eq": np.equal, "lt": np.less, "le": np.less_equal,
}  # fmt: skip
REDUCE = {
    "sum": np.sum, "mean": np.mean, "max": np.max, "min": np.min, "product": np.prod,
    "logsumexp": special.logsumexp,
}  # fmt: skip


class DeclinedError(Exception):
    pass


def scattered(base, index, source, kind, include_base):
    index, result = np.broadcast_to(index, source.shape).astype(int), base.copy()
    for at in np.ndindex(base.shape):
        landing = list(source[:, *at[1:]][index[:, *at[1:]] == at[0]])
        if landing:
            result[at] = REDUCE[kind](landing + [base[at]] * include_base)
    return result


def primitive(x, *inputs):
    """The meaning of each primitive, in numpy."""
    first, attrs = inputs[0] if inputs else None, x.attrs
    kind, axis = attrs.get("kind"), attrs.get("axis")
    if x.op == "opaque" and not (attrs.get("false_if_finite") and np.isfinite(first).all()):
        raise DeclinedError
    return {
        "opaque": lambda: np.zeros(x.shape),
        "constant": lambda: x.value,
        "copy": lambda: first,
        "reshape": lambda: first.reshape(x.shape),
        "transpose": lambda: first.transpose(attrs["order"]),
        "expand": lambda: np.broadcast_to(first, x.shape),
        "narrow": lambda: first.take(range(attrs["start"], attrs["stop"]), axis),
        "take": lambda: first.take(attrs["indices"], axis),
        "lookup": lambda: first.take(inputs[1].astype(int), axis),
        "concat": lambda: np.concatenate(inputs, axis),
        "binary": lambda: BINARY[kind](*inputs),
        "unary": lambda: FUNCTIONS[kind].apply(NUMPY, *inputs),
        "where": lambda: np.where(*inputs),
        "reduce": lambda: REDUCE[kind](first, axis=tuple(attrs["axes"]), keepdims=True),
        "softmax": lambda: getattr(special, kind)(np.atleast_1d(first), axis).reshape(x.shape),
        "sort": lambda: np.flip(np.sort(np.atleast_1d(first), axis), [axis] * attrs["descending"]).reshape(
            x.shape
        ),
        "matmul": lambda: first @ inputs[1],
        "scatter": lambda: scattered(*inputs, **attrs),
    }[x.op]()


def evaluate(x, known):
    if x not in known:
        known[x] = np.asarray(primitive(x, *(evaluate(one, known) for one in x.inputs)), np.float64)
    return known[x]


def compare(function, sample, computed, tally):
    """The faults in one sample, of whose tensors the first `computed` are inputs and the rest constants."""
    parts = (sample.input, sample.args, sample.kwargs)
    tensors = [one for one in leaves(parts) if isinstance(one, torch.Tensor)][:computed]
    if not tensors or not all(0 < one.numel() <= 2000 and is_ordinary(one) for one in tensors):
        return

    def call(*given):
        swaps = {id(old): new for old, new in zip(tensors, given, strict=True)}
        first, args, kwargs = mapped(lambda leaf: swaps.get(id(leaf), leaf), parts)
        return tuple(leaves(function(first, *args, **kwargs)))

    given = [one.clone() for one in tensors]
    try:
        expected = call(*given)
        graph = torch.jit.trace(call, [one.clone() for one in tensors], check_trace=False).graph
    except (RuntimeError, TypeError):  # torch cannot trace it
        return
    specs = [InputSpec("x", "context", type_name(one.dtype), ()) for one in tensors]
    with tracing(Trace()) as trace:
        inputs = [
            Tensor("input", (), tuple(one.shape), kind_of(one.dtype), {"spec": spec})
            for one, spec in zip(tensors, specs, strict=True)
        ]
        walker = ScriptWalker(node_names(graph), trace)
        try:
            results = list(leaves(walker.walk(graph, inputs)))
        except UnsupportedError:
            return
    known = {x: to_numpy(one).astype(np.float64) for x, one in zip(inputs, tensors, strict=True)}
    for result, real in zip(results, expected, strict=True):
        for x, one in zip(inputs, given, strict=True) if is_ordinary(real) else ():
            shared = real.numel() and real.untyped_storage().data_ptr() == one.untyped_storage().data_ptr()
            if shared and x not in walker.calls.views(result):
                yield "shares memory unnoticed"
        try:
            found, wanted = evaluate(walker.calls.read(result), known), to_numpy(real).astype(np.float64)
        except DeclinedError:
            continue
        close = 5e-2 if real.dtype == torch.half else 1e-3
        finite = np.isfinite(wanted)
        if found.shape != wanted.shape or not np.allclose(found[finite], wanted[finite], close, close):
            yield f"gives {found.ravel()[:4]} for {wanted.ravel()[:4]}"
        tally.update(node.kind().removeprefix("aten::") for node in nodes_of(graph))


@cache
def operators():
    try:
        from torch.testing._internal.common_methods_invocations import op_db
    except ImportError as error:
        pytest.skip(f"torch's operator samples cannot be imported: {error}")
    return [
        one for one in op_db if {one.name.split(".")[-1], one.name.replace(".", "_")} & {*RULES, *OTHER_NAMES}
    ]


def test_each_sample_matches_or_is_declined():
    faults, tally, rng = [], Counter(), random.Random(0)
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"), torch.no_grad():
        for operator in (one for one in operators() if EVERYTHING or not one.name.startswith("masked.")):
            types = [one for one in SAMPLES if operator.supports_dtype(one, "cpu")]
            for dtype in types if EVERYTHING or len(types) < 2 else [types[0], rng.choice(types[1:])]:
                samples = list(operator.sample_inputs("cpu", dtype))
                forms = [(operator.op, 1), (operator.op, None), (operator.inplace_variant, None)]
                trials = [(one, sample, count) for sample in samples for one, count in forms if one]
                for function, sample, count in (
                    trials if EVERYTHING else rng.sample(trials, min(SAMPLES[dtype], len(trials)))
                ):
                    faults += [
                        f"{operator.name} {dtype} {fault}: {sample.summary()}"
                        for fault in compare(function, sample, count, tally)
                    ]
    assert not faults, "\n".join(faults)
    assert len(tally.keys() & RULES.keys()) > 0.65 * len(RULES), sorted(RULES.keys() - tally.keys())
