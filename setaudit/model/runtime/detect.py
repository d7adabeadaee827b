"""Chooses how to read a model's inputs, trusting flags first, then the file, the data and trial runs."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

import numpy as np

from setaudit.errors import InputError
from setaudit.model.graph.source import Declared
from setaudit.model.graph.tensor import kind_of
from setaudit.model.runtime.candidates import (
    Given,
    fits_guess,
    guess_shapes,
    guessed_widths,
    lone_masks,
    shapes_of_data,
    signatures,
    widths_to_try,
)
from setaudit.model.runtime.trial import Fit, Trials
from setaudit.model.structure.computation import MIXES_BATCH
from setaudit.model.structure.findings import joins_inputs
from setaudit.model.structure.signature import MASK_NAME, Signature
from setaudit.network import ops

_SIZES = (23, 101)
"""Primes, so that a size baked into the file cannot pass for the traced one."""
_MOST_FITS = 8
_MOST_RETRIES = 24
_LARGEST_BAKED = 1 << 14
_PATIENCE = 4.0
"""CPU seconds that may go on inputs which the model refuses."""
_COORDINATES, _CLOUD = 3, 32


def detect(trials: Trials, given: Given, size: int | None) -> tuple[Fit, ...]:
    """The best reading, and then any with another set axis that nothing speaks against.

    `size` is the only set size that matters, if there is one.
    """
    source = trials.source
    if all(one.shape is not None for one in source.inputs):
        search = _Search(trials, given, size, source.inputs, source.sizes_are_examples)
        fits = search.best(search.declared(), trusted=True) or search.unpooled()
    else:
        search = _Search(trials, given, size, shapes_of_data(source.inputs, given), True)
        fits = search.best(search.declared(), trusted=True) if search.inputs else ()
        search = _Search(trials, given, size, source.inputs, False)
        fits = fits or next(filter(None, map(search.best, search.guessed())), ()) or search.unpooled()
    if not fits:
        raise _nothing_fits(trials)
    return fits


class _Search:
    """`examples` says that the lengths of `inputs` are those of an example, and others may run too."""

    def __init__(
        self, trials: Trials, given: Given, size: int | None, inputs: Sequence[Declared], examples: bool
    ) -> None:
        self.trials, self.given, self.size, self.inputs, self.free = trials, given, size, inputs, examples
        stated = [length for one in inputs for length in one.shape or () if isinstance(length, int)]
        self.examples = [length for length in stated if length > 1] if examples else []
        self.sizes = [*([size] if size and size > 1 else []), *_SIZES, *self.examples]
        self.per_element: list[Fit] = []
        self.patience = trials.wasted + _PATIENCE

    def declared(self) -> Iterator[Signature]:
        return signatures(self.inputs, self.given, self.free)

    def guessed(self) -> Iterator[Iterable[Signature]]:
        """Groups of guesses, by feature width: those that run at a usual size, then a few of the others."""
        widths = widths_to_try(self.trials.source.lengths(), self.given)
        running = (filter(self._runs, self._guesses(width, widths)) for width in widths)
        others = (islice(self._guesses(width, widths), _MOST_RETRIES) for width in widths[:3])
        return chain(running, others)

    def best(self, candidates: Iterable[Signature], trusted: bool = False) -> tuple[Fit, ...]:
        """With `trusted` shapes, a per-element reading that is followed to the end beats any doubtful one."""
        fits: list[Fit] = []
        misfits: list[Fit] = []
        followed = None
        for rank, signature in enumerate(candidates):
            if len(fits) == _MOST_FITS or len(misfits) == _MOST_RETRIES or self.trials.wasted > self.patience:
                break
            if fits and self._guesses_more(signature, fits[0].signature):
                continue
            fit = self._fit(signature, thorough=rank < _MOST_RETRIES and not (fits or followed))
            if fit and fit.element_axis is not None:
                self.per_element.append(fit)
                if not (fits or followed) and (trusted or fit.structure.pools) and self._is_convincing(fit):
                    followed = fit
            elif fit and self._is_convincing(fit):
                return (fit,)
            elif fit and not (followed and trusted):
                (fits if self._roles_fit(fit) else misfits).append(fit)
        return self._ranked(fits or misfits[:_MOST_FITS]) or ((followed,) if followed else ())

    def unpooled(self) -> tuple[Fit, ...]:
        return self._ranked(([*filter(self._roles_fit, self.per_element)] or self.per_element)[:_MOST_FITS])

    def _ranked(self, fits: Sequence[Fit]) -> tuple[Fit, ...]:
        """Chooses among readings that analysis cannot follow to the end. The likeliest wins a tie."""
        fits = [fit for fit in fits if not any(_shows_a_batch(other, fit) for other in fits)]
        if len(fits) < 2:
            return tuple(fits)
        merits = {fit: self._merit(fit) for fit in fits}
        best = max(fits, key=merits.__getitem__)
        if best.signature.width <= _COORDINATES and best.size >= _CLOUD:
            return (best,)
        tied = [fit for fit in fits if merits[fit][:-1] == merits[best][:-1]]
        rivals = {fit.signature.set_axis: fit for fit in tied[::-1] if _is_transposed(fit, best)}
        return best, *rivals.values()

    def _merit(self, fit: Fit) -> tuple[bool, ...]:
        """Evidence for a reading, strongest first. The last is too weak to rule out another axis."""
        net, pools = fit.structure.net, fit.structure.pools
        pooling = any(pool.kind != "other" for pool in pools)
        unknown = net.forward(lambda node, *inputs: any(inputs) or isinstance(node.op, ops.Opaque))
        weighted = any(  # weights can only be applied along the features
            isinstance(node.op, ops.Affine) and node.order and len(np.unique(node.op.weight)) > 3
            for node in net.nodes
            if not unknown[node]
        )
        return (
            net.input in net.nodes,
            pooling and not net.opaque,
            len(fit.signature.anchor.positions("batch")) < 2,
            any(pool.masked for pool in pools),
            not lone_masks(fit.signature.inputs),
            self.trials.ignores_order(fit),
            not any(fit.indices.get(one.name) for one in fit.signature.having("set")),
            weighted,
            pooling and fit.size > _COORDINATES,
        )

    def _roles_fit(self, fit: Fit) -> bool:
        """A mask that is not named so must act as one. Indices are not the set while floats are held."""
        signature = fit.signature
        picking = {name for name in fit.indices if name not in self.given.roles}
        masks = [one.name for one in signature.having("mask", "padding") if not MASK_NAME.search(one.name)]
        only_indices = not signature.takes_tokens and all(
            one.name in picking and kind_of(one.dtype) == "int" for one in signature.having("set")
        )
        held = any(kind_of(one.dtype) == "float" for one in signature.having("context"))
        doubted = set(masks) - set(self.given.roles)
        masks_work = not doubted or (not picking & doubted and self.trials.hides_padding(fit))
        return masks_work and not (only_indices and held)

    def _guesses(self, width: int, widths: Sequence[int]) -> Iterator[Signature]:
        for guess in guess_shapes(self.inputs, width, widths, self.given):
            if self.trials.wasted > self.patience:
                return
            readings = islice(signatures(guess, self.given, examples=False), _MOST_FITS)
            yield from (signature for signature in readings if fits_guess(signature, guess))

    def _guesses_more(self, signature: Signature, other: Signature) -> bool:
        return guessed_widths(signature, self.inputs) > guessed_widths(other, self.inputs)

    def _runs(self, signature: Signature) -> bool:
        return self.trials.outputs(signature, signature.declared_batch or 2, self.sizes[0]) is not None

    def _fit(self, signature: Signature, thorough: bool) -> Fit | None:
        """`thorough` also tries the numbers in the file, one of which may be a baked size."""
        fit = self.trials.fit(signature, self.sizes, self.examples)
        if fit is None and thorough and not signature.declared_size:
            fit = self._fit_at_baked_size(signature)
        if fit and signature.takes_tokens and fit.structure.table is None:
            return None
        if fit and fit.trace.window and not self.size and not signature.declared_size:
            windowed = self.trials.fit(signature, [fit.trace.window], [fit.batch])
            return windowed if windowed and self._is_convincing(windowed) else fit
        return fit

    def _fit_at_baked_size(self, signature: Signature) -> Fit | None:
        """Tries the set and batch sizes that the file's numbers suggest. A wrong pair may run by accident."""
        numbers = [n for n in dict.fromkeys(self.trials.source.lengths()) if 1 < n <= _LARGEST_BAKED]
        numbers = numbers[:_MOST_RETRIES]
        batches = [n for n in numbers if n <= 256][:6]
        divisors = batches if signature.anchor.positions("flat") else [signature.width]
        parts = [n // by for n in numbers for by in divisors if n % by == 0 and n > by]
        first = None
        for size in dict.fromkeys([*sorted(numbers), *parts]):
            if self.trials.wasted > self.patience:
                break
            fit = self.trials.fit(signature, [size], batches)
            if fit and self._is_convincing(fit):
                return fit
            first = first or fit
        return first

    def _is_convincing(self, fit: Fit) -> bool:
        structure, signature = fit.structure, fit.signature
        masks_work = not signature.having("mask", "padding") or any(pool.masked for pool in structure.pools)
        masks_work &= not lone_masks([one for one in signature.inputs if one.name not in self.given.roles])
        widths = [one.width for one in signature.having("set")]
        one_set = all(one.name in self.given.roles for one in signature.having("set")[1:])
        one_set = one_set or joins_inputs(structure.net, widths)
        batch_as_features = signature.anchor.axes[0].role == "feature"  # unless nothing else fits
        forgiven = {MIXES_BATCH} if len(signature.anchor.positions("batch")) == 1 else set()
        unread = [node.op for node in structure.net.opaque if not isinstance(node.op, ops.Nearest)]
        reasons = {op.reason for op in unread if isinstance(op, ops.Opaque)}
        pooling = bool(structure.pools) or fit.element_axis is not None
        return pooling and reasons <= forgiven and masks_work and one_set and not batch_as_features


def _shows_a_batch(fit: Fit, other: Fit) -> bool:
    """Whether `fit` ran with another length of the first axis, which `other` takes for features."""
    first, second = fit.signature.anchor, other.signature.anchor
    alike = first.name == second.name and fit.signature.set_axis == other.signature.set_axis
    roles = first.axes[0].role, second.axes[0].role
    return alike and roles == ("batch", "feature") and fit.batch != second.axes[0].length


def _is_transposed(fit: Fit, other: Fit) -> bool:
    """Whether the two readings differ in which axis of one input lists the elements, but not the sets."""
    first, second = fit.signature.anchor, other.signature.anchor
    same_batch = first.name == second.name and first.positions("batch") == second.positions("batch")
    return same_batch and fit.signature.set_axis != other.signature.set_axis


def _nothing_fits(trials: Trials) -> InputError:
    path, options = trials.source.path, trials.options
    declared = all(one.shape is not None for one in trials.source.inputs)
    if trials.no_output and declared:
        return InputError(f"{path}: {trials.no_output}")
    told = options.input or options.set_axis is not None
    how = "with the roles and axis given" if told else "in any layout tried"
    cause = f" The first error was: {trials.first_error.rstrip('.')}." if trials.first_error else ""
    cause = f" In one that runs, {trials.no_output}" if trials.no_output else cause
    shapes = " It records no shapes: give DATA with an array named after each input, or export it to ONNX."
    return InputError(
        f"{path}: does not run as a set model with a float output {how}.{cause} Say what the inputs are "
        f"with --input NAME=ROLE, --set-axis and --size.{'' if declared else shapes}"
    )
