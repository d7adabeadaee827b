"""Finds the best form in which a guard can hold the model, or says why there is none."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import onnx

from setaudit.commands.perturb.setting import Setting
from setaudit.errors import InputError
from setaudit.model.graph.onnx.lower import STANDARD_DOMAINS
from setaudit.model.graph.onnx.source import OnnxSource
from setaudit.model.guards import export
from setaudit.model.guards.cores import BlackBoxCore, Core
from setaudit.model.guards.guard import Guard
from setaudit.model.guards.layout import Layout
from setaudit.model.guards.runner import GuardRunner, inner_model, rounds
from setaudit.model.guards.writer import OLDEST_OPSET, OPSET, Part, Writer
from setaudit.model.runtime.model import Model
from setaudit.network import ops
from setaudit.network.evaluate import evaluate
from setaudit.network.rewrite.passes import cheapest

_COMPARED_SETS = 8
_EXPORT = (
    "Export it to ONNX with standard operators and a dynamic set axis: torch.onnx.export(model.eval(), "
    "(example,), 'model.onnx', dynamic_shapes=({0: 'batch', 1: 'n'},))."
)


def wrapped(setting: Setting) -> GuardRunner:
    """Some guard around the first form of the model that computes what the model does on the data."""
    model, structure = setting.model, setting.model.structure
    ids = {0: len(model.table)} if model.table is not None else structure.ids
    padding = structure.derived_mask.pad_value if structure.derived_mask else structure.pad_token
    layout = Layout(model.signature, padding if padding is None else float(padding), tuple(ids.items()))
    scores = setting.output.linear_scores(setting.outputs[:1])
    cause = f"{model.misread}." if model.misread else "no form of it could be written."
    if opaque := structure.net.opaque:
        cause = f"it is not ONNX, and node {opaque[0].name} {getattr(opaque[0].op, 'reason', '')}."
    for core in _cores(setting, layout, scores.shape[1]):
        guard = Guard(
            "leave-out", 1, None, core, layout.with_lengths(None, None), model.output_name, scores.shape[1]
        )
        try:
            if not core.is_sound():
                raise InputError("it has operators that are random or not standard.")
            runner = GuardRunner(guard, inner_model(guard, model.path))
            if _agrees(runner.inner, setting):
                return runner
            cause = "its scores change when it is written anew."
        except InputError as error:
            cause = str(error).removeprefix(f"{model.path}: ")
    raise InputError(f"{model.path}: cannot be guarded: {cause} {_EXPORT}")


def _cores(setting: Setting, layout: Layout, classes: int) -> Iterator[Core]:
    """The pools are cheapest. Then the model's own nodes, though the network is better than a fixed size."""
    model, structure = setting.model, setting.model.structure
    known = model.exact and not model.unprovable
    net = cheapest(setting.output.score_net(structure.net))
    if known and structure.only_size is None and not rounds(net):
        with suppress(ops.Unsupported):
            yield export.cut(net, layout, model.table)
    if not (known and model.fixed_size and structure.only_size is None):
        yield from _as_written(setting, layout, classes)
    if known:
        with suppress(ops.Unsupported):
            plain = layout.plain().with_lengths(None, structure.only_size)
            least = 1 if structure.only_size else structure.least_size
            yield BlackBoxCore(export.whole(net, layout, model.table), plain, least, classes, OPSET)
        yield from _as_written(setting, layout, classes)


def _as_written(setting: Setting, layout: Layout, classes: int) -> Iterator[Core]:
    """The nodes of an ONNX file, followed by the map from its output to class scores."""
    model = setting.model
    if not isinstance(model.source, OnnxSource):
        return
    proto = model.source.model
    opset = max(one.version for one in proto.opset_import if one.domain in STANDARD_DOMAINS)
    if opset < OLDEST_OPSET:
        try:
            proto, opset = onnx.version_converter.convert_version(proto, OLDEST_OPSET), OLDEST_OPSET
        except RuntimeError as error:
            raise InputError(
                f"{model.path}: cannot be guarded: opset {opset} is too old. {_EXPORT}"
            ) from error
    w, names = Writer(opset), [one.name for one in model.signature.inputs]
    part = Part.of(proto.graph.node, proto.graph.initializer, names, [model.output_name])
    (output,) = w.call(part, "file", layout.declare(w), object)
    scores = output.to(np.float32).reshape(-1, model.output_width)
    if model.output_width == 1 or setting.output.threshold is not None:
        weight, bias = setting.output.score_map(model.output_width)
        scores = w("Gemm", scores, weight.T, bias)
    least, fixed = 1 if model.fixed_size else model.native.least_size, model.native.fixed_batch
    for batch in dict.fromkeys([fixed and 1, fixed]):
        yield BlackBoxCore(
            w.part(scores), layout.with_lengths(batch, model.fixed_size), least, classes, opset
        )


def _agrees(inner: Model, setting: Setting) -> bool:
    """Whether `inner` gives the model's class scores, or those before its softmax, on some of the sets."""
    model, output, sizes = setting.model, setting.output, setting.sets.sizes
    usable = [at for at in setting.order[setting.finite[setting.order]] if not inner.refusal(int(sizes[at]))]
    if not (chosen := usable[:_COMPARED_SETS]):
        return True
    sets, expected = setting.sets.take(chosen), [output.linear_scores(setting.outputs[chosen])]
    if model.exact and not model.unprovable:
        net = output.score_net(model.structure.net)
        expected.append(
            np.vstack([evaluate(net, one[None], model.held(sets.take([at]))) for at, one in enumerate(sets)])
        )
    found, share = inner.run(sets), max(1e-3, 64 * model.precision)
    return any(np.median(np.abs(found - one).max(axis=1)) <= share * np.abs(one).max() for one in expected)
