"""Each of ONNX's own operator test cases is matched or declined: none gives a wrong value, or raises."""

import importlib
import pkgutil
import warnings
from collections import Counter

import numpy as np
import onnx
import onnx.backend.test.case.node as node_cases
import pytest

from setaudit.model.graph.onnx import lower, rules
from setaudit.model.graph.size import traced
from setaudit.model.graph.tensor import Tensor, kind_of
from setaudit.model.graph.trace import Trace, tracing
from setaudit.model.structure.analyse import analyse
from setaudit.model.structure.signature import Axis, InputSpec, Signature
from setaudit.network.evaluate import evaluate

OPERATORS = {*rules.RULES, "Constant", "If", "Loop"}
SET = InputSpec("unused", "set", "float32", (Axis("set"), Axis("feature", 2)))
MOST_ENTRIES = 4000


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


@pytest.fixture(scope="module")
def cases():
    """Each case that has only tensors and operators with rules, as (name, model, inputs, outputs)."""
    wanted = {name.lower() for name in OPERATORS} | {"batchnorm", "instancenorm", "groupnormalization"}
    with warnings.catch_warnings(action="ignore"):
        for module in pkgutil.iter_modules(node_cases.__path__):
            if module.name.replace("_", "") in wanted:
                importlib.import_module(f"{node_cases.__name__}.{module.name}")
    found = []
    for case in node_cases._NodeTestCases:
        inputs, outputs = ([as_array(one) for one in part] for part in case.data_sets[0])
        tensors = all(isinstance(one, np.ndarray | np.generic) for one in inputs + outputs)
        if tensors and {node.op_type for node in case.model.graph.node} <= OPERATORS:
            names = [one.name for one in case.model.graph.input]
            found.append((case.name, case.model, dict(zip(names, inputs, strict=True)), outputs))
    return found


def values_of(model, inputs, computed):
    """Each output, or None if it is declined. The `computed` inputs are context, and the others constants."""
    specs = [
        InputSpec(name, "context", "float32", tuple(Axis("feature", n) for n in inputs[name].shape))
        for name in computed
    ]
    with tracing(Trace()) as trace:
        tensors = {name: rules.stored(np.asarray(array)) for name, array in inputs.items()}
        for spec in specs:
            array = inputs[spec.name]
            tensors[spec.name] = Tensor("input", (), array.shape, kind_of(array.dtype), {"spec": spec})
        outputs = lower.lower(model, tensors, trace).outputs.values()
    held = {name: inputs[name].astype(np.float64).reshape(1, -1) for name in computed}
    for output in outputs:
        if output.is_constant and not output.guess:
            yield output.value
            continue
        net = analyse(output, trace, Signature((SET, *specs)), 1, 99991, True).structure.net
        shape = [traced(length) for length in output.shape]
        yield None if net.opaque else evaluate(net, np.zeros((1, 1, 2)), held).reshape(shape)


def verdict(model, inputs, outputs, computed):
    pairs = [
        pair for pair in zip(values_of(model, inputs, computed), outputs, strict=True) if pair[0] is not None
    ]
    for got, wanted in pairs:
        # The rules compute exactly, and the cases in their own types.
        tolerance = {"float16": 4e-3, "bfloat16": 3e-2}.get(wanted.dtype.name, 1e-4)
        if got.shape != wanted.shape or not np.allclose(
            got.astype(np.float64), wanted.astype(np.float64), tolerance, tolerance, equal_nan=True
        ):
            return "wrong"
    return "matched" if pairs else "declined"


def computable(inputs, outputs):
    """The choices of inputs to treat as computed. A set's elements are finite, and there are some."""
    usable = [
        name
        for name, array in inputs.items()
        if array.dtype.kind not in "OUS" and array.size and np.isfinite(array.astype(np.float64)).all()
    ]
    if any(one.size > MOST_ENTRIES for one in [*inputs.values(), *outputs]) or usable[:1] != list(inputs)[:1]:
        return []
    floats = [name for name in usable[1:] if kind_of(inputs[name].dtype) == "float"]
    return [usable[:1], usable[:1] + floats][: 1 + bool(floats)] if usable else []


def test_no_case_is_wrong_and_most_are_matched(cases, monkeypatch):
    monkeypatch.delattr(lower._Walker, "_fold")  # onnxruntime would answer for the rules
    wrong, tally = [], Counter()
    for name, model, inputs, outputs in cases:
        on_constants = verdict(model, inputs, outputs, [])
        computed = [verdict(model, inputs, outputs, names) for names in computable(inputs, outputs)]
        wrong += [name] * ("wrong" in (on_constants, *computed))
        tally.update(cases=1, matched="matched" in (on_constants, *computed), computed="matched" in computed)

    assert wrong == []
    assert tally["matched"] >= 840
    assert tally["computed"] >= 740
