"""Gradients through the model file itself, by torch's autograd.

Each run makes the model's hard choices afresh, and the backward pass holds their indices fixed.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from setaudit.arrays import Floats, Ints
from setaudit.errors import InputError
from setaudit.model.gradients.network import Forward, Held, NoGradientError
from setaudit.model.gradients.tape import Tape
from setaudit.model.runtime.feeds import Batch, feeds_for, rows_of_output

if TYPE_CHECKING:
    from setaudit.model.runtime.model import Model

_BATCH_VALUES = 1 << 23
"""Roughly how many numbers one batch may compute on the CPU."""
_BYTES_PER_VALUE = 32
"""What a computed number may take on a GPU, with its gradient and the copies that smoothing makes."""


class _Layout(NamedTuple):
    size: int
    """The rows of each set, with any padding."""
    fill: float
    batch: int | None
    """The only number of sets that a run takes."""


def check_device(device: str) -> None:
    """Raise an `InputError` unless torch can use this device."""
    if device != "cpu" and (torch.device(device).index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"--device {device}: torch sees {torch.cuda.device_count()} CUDA devices. "
            "Use --device cpu, or install a build of torch with CUDA."
        )


class FileGradients:
    """With `unsquash`, gradients are those of the scores behind the output. `tokens` gives vectors' ids."""

    def __init__(
        self,
        model: Model,
        unsquash: bool,
        device: str = "cpu",
        tokens: Callable[[Floats], Ints] | None = None,
    ) -> None:
        check_device(device)
        self.model, self.device, self._unsquash, self._tokens = model, device, unsquash, tokens
        self._table = model.table.shape if tokens and model.table is not None else None
        self._source: Any = model.source
        self._graph: Any = None
        self._forward: Any = None
        self._moves: dict[int, float] = {}
        self._batches: dict[int, int] = {}
        self._needs_tape, self._copies = True, False

    @property
    def estimated(self) -> tuple[str, ...]:
        """The ONNX operators that ran natively on the way to a gradient."""
        return tuple(sorted(self._graph.estimated)) if self._graph else ()

    def batch(self, points: Floats, held: Held) -> int:
        """From what one set computes, and on a GPU from the memory that is free."""
        if len(points) not in self._batches:
            layout = self._layout(len(points))
            with _guarded(self.device):
                self._run(points[None], held, tape := Tape(self._table))
            cpu = self.device == "cpu"
            room = _BATCH_VALUES if cpu else torch.cuda.mem_get_info(self.device)[0] // _BYTES_PER_VALUE
            mixes = any(check.name == "batch" and check.status == "fail" for check in self.model.checks)
            shared = any(
                one.name in held and not one.positions("batch") for one in self.model.signature.inputs
            )
            fitting = layout.batch or max(1, room // max(tape.values, 1))
            self._batches[len(points)] = 1 if mixes or shared else fitting
        return self._batches[len(points)]

    def calibrate(self, points: Floats, nearby: Floats, held: Held) -> None:
        """Each call of a kernel has its own measure."""
        tapes = Tape(self._table), Tape(self._table)
        with _guarded(self.device):
            for sets, tape in zip((points, nearby), tapes, strict=True):
                self._run(sets, held, tape)
        self._moves = tapes[0].moves(tapes[1])

    def forward(self, points: Floats, held: Held, blur: float = 0.0) -> Forward:
        """See `Differentiable.forward`. Raises `NoGradientError`, as the gradient that it returns may."""
        tape = Tape(self._table) if blur or self._needs_tape else None
        with _guarded(self.device):
            leaves, output = self._run(points, held, tape)
            outputs = self._rows(output, points)
            top, scores = self._behind(tape, output, outputs, points) if tape else (output, outputs)
            if tape:
                tape.smooth({place: blur * move for place, move in self._moves.items()})
                names = {tape.calls[place].name for place in tape.squashed(output) if self._unsquash}
                self._needs_tape = bool(names - {"_log_softmax"} or tape.has_steps or self._table)

        def gradient(weights: Floats) -> Floats:
            try:
                with _guarded(self.device):
                    return self._gradient(top, weights, leaves, points)
            except NoGradientError:
                if self._copies:
                    raise
                self._copies = True  # code that was never trained may overwrite what autograd has saved
                return self.forward(points, held, blur).gradient(weights)

        return Forward(outputs, scores, gradient)

    def _run(self, points: Floats, held: Held, tape: Tape | None) -> tuple[list[Tensor], Tensor]:
        """The tensors that hold the elements, and the output."""
        model, layout = self.model, self._layout(points.shape[1])
        batch = Batch(points if self._tokens is None else self._tokens(points)[..., None], None, held)
        batch = batch.take(np.arange(layout.batch) % len(batch)) if layout.batch else batch
        batch = batch.padded(layout.size, layout.fill) if layout.size > points.shape[1] else batch
        feeds = {
            name: torch.from_numpy(one).to(self.device)
            for name, one in feeds_for(model.signature, batch).items()
        }
        leaves = [feeds[spec.name] for spec in model.signature.having("set")]
        for spec in model.signature.inputs:
            if spec.role == "set" and feeds[spec.name].is_floating_point():
                feeds[spec.name] = feeds[spec.name].requires_grad_().clone()  # the model may write to it
            feeds[spec.name] = feeds[spec.name].bfloat16() if spec.dtype == "bfloat16" else feeds[spec.name]
        with ExitStack() as stack:
            if self._copies:
                stack.enter_context(torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda one: one))
            self._load()
            if tape:
                stack.enter_context(tape)
            if self._graph:
                output = self._graph(feeds)[0]
            else:
                output = self._forward(*(feeds[one.name] for one in self._source.inputs))[model.output_name]
        return (tape.embedded[:1] if tape and self._table else leaves), output

    def _layout(self, size: int) -> _Layout:
        model = self.model
        return _Layout(model.padded_size(size) or size, model.native.pad_value or 0, model.native.fixed_batch)

    def _load(self) -> None:
        if self._source.format != "onnx":
            self._forward = self._forward or self._source.on_tensors(self.model.output_name, self.device)
        elif self._graph is None:
            from setaudit.model.gradients.onnx_graph import TorchGraph

            self._graph = TorchGraph(self._source.model, [self.model.output_name], self.device)

    def _places(self, output: Tensor, points: Floats) -> Ints:
        """Where in the flattened output each set's entries are."""
        layout, axis = self._layout(points.shape[1]), self.model.native.fit.element_axis
        count = layout.batch or len(points)
        places = rows_of_output(np.arange(output.numel()).reshape(output.shape), count, axis, layout.size)
        assert places is not None
        real = places if axis is None else places.reshape(count, layout.size, -1)[:, : points.shape[1]]
        return real[: len(points)]

    def _rows(self, output: Tensor, points: Floats) -> Floats:
        return output.detach().cpu().double().numpy().reshape(-1)[self._places(output, points)]

    def _behind(self, tape: Tape, output: Tensor, outputs: Floats, points: Floats) -> tuple[Tensor, Floats]:
        """The earliest tensor whose entries the output keeps in order, and its rows."""
        for place in tape.squashed(output) if self._unsquash else ():
            call = tape.calls[place]
            if call.before is call.x and call.x.numel() == output.numel():
                scores = self._rows(call.x, points)
                first, second = (
                    one.reshape(-1, one.shape[-1] if one.shape[-1] > 1 else one.size)
                    for one in (scores, outputs)
                )
                ranked = np.take_along_axis(second, first.argsort(axis=1), axis=1)
                if not (np.diff(ranked, axis=1) < -1e-5 * np.abs(ranked[:, 1:])).any():
                    return call.x, scores
        return output, outputs

    def _gradient(self, top: Tensor, weights: Floats, leaves: Sequence[Tensor], points: Floats) -> Floats:
        wanted = [leaf for leaf in leaves if leaf.requires_grad]
        if not (top.requires_grad and wanted):
            return np.zeros_like(points)
        seed = np.zeros(top.numel())
        seed[self._places(top, points)] = weights
        pull = torch.from_numpy(seed).reshape(top.shape).to(top)
        found = iter(torch.autograd.grad(top, wanted, pull, materialize_grads=True))
        parts = [
            next(found).cpu().double().numpy() if one.requires_grad else np.zeros(one.shape) for one in leaves
        ]
        size, signature = self._layout(points.shape[1]).size, self.model.signature
        for place, spec in enumerate(signature.having("set")):
            order = spec.positions("batch") + spec.positions("set", "flat") + spec.positions("feature")
            if self._table:
                part = parts[0].reshape(*self._token_shape(spec, parts[0], size), -1)
                parts[0] = part.transpose(*order, -1).reshape(-1, size, points.shape[2])
            else:
                parts[place] = parts[place].transpose(order).reshape(-1, size, spec.width)
        whole = np.concatenate(parts, axis=-1)[: len(points), : points.shape[1]]
        return np.nan_to_num(whole, posinf=0, neginf=0)

    def _token_shape(self, spec: Any, rows: Floats, size: int) -> list[int]:
        return [int(length) for length in spec.shape(rows.size // (size * self.model.dim), size)]


@contextmanager
def _guarded(device: str) -> Iterator[None]:
    """cuDNN is left out: it rounds to TF32, and has no gradient for a recurrent layer at inference."""
    try:
        with (
            nullcontext() if device == "cpu" else torch.backends.cudnn.flags(enabled=False),
            torch.enable_grad(),
            torch.jit.optimized_execution(False),
            warnings.catch_warnings(action="ignore"),
        ):
            yield
    except torch.OutOfMemoryError as error:
        raise InputError("The GPU ran out of memory. Free some, or use --device cpu.") from error
    except Exception as error:  # kernels, TorchScript and onnxruntime share no other base class
        raise NoGradientError(" ".join(str(error).split())[-160:]) from error
