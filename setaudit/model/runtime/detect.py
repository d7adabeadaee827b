"""Chooses how to read a model's inputs, trusting flags first, then the file, the data and trial runs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

from setaudit.errors import InputError
from setaudit.model.runtime.trial import Fit, Trials
from setaudit.model.structure.candidates import Given, guessed_widths, signatures
from setaudit.model.structure.computation import MIXES_BATCH
from setaudit.model.structure.findings import joins_inputs
from setaudit.model.structure.guesses import fits_guess, guess_shapes, widths_to_try
from setaudit.model.structure.signature import Signature
from setaudit.network.ops import Opaque

_SIZES = (23, 101)
"""Primes, so that a size baked into the file cannot pass for the traced one."""
_MOST_FITS = 8
_MOST_RETRIES = 24
_LARGEST_BAKED = 1 << 14


def detect(trials: Trials, given: Given, size: int | None) -> Fit:
    """`size` is the only set size that matters, if there is one."""
    source = trials.source
    stated = [length for one in source.inputs for length in one.shape or () if isinstance(length, int)]
    examples = [length for length in stated if length > 1] if source.sizes_are_examples else []
    search = _Search(trials, given, size, examples)
    if trials.declares_shapes:
        fit = search.best(signatures(source.inputs, given, source.sizes_are_examples))
    else:
        fit = next(filter(None, map(search.best, search.guessed())), None)
    if fit is None:
        raise _nothing_fits(trials)
    return fit


@dataclass(frozen=True)
class _Search:
    trials: Trials
    given: Given
    size: int | None
    examples: list[int]

    @property
    def sizes(self) -> list[int]:
        return [*([self.size] if self.size and self.size > 1 else []), *_SIZES, *self.examples]

    def best(self, candidates: Iterable[Signature]) -> Fit | None:
        fits: list[Fit] = []
        per_element = False  # a reading that analysis followed to the end gave only unpooled outputs
        for rank, signature in enumerate(candidates):
            if len(fits) == _MOST_FITS or (fits and self._guesses_more(signature, fits[0].signature)):
                break
            fit = self._fit(signature, thorough=rank < _MOST_RETRIES and not fits)
            if fit and self._is_convincing(fit):
                return fit
            per_element |= not fits and self.trials.followed_unpooled and self.trials.declares_shapes
            fits += [fit] if fit and not per_element else []
        return max(fits, key=partial(_merit, self.trials), default=None) if len(fits) != 1 else fits[0]

    def guessed(self) -> Iterator[Iterable[Signature]]:
        """Groups of guesses, by feature width: those that run at a usual size, then a few of the others."""
        widths = widths_to_try(self.trials.source.lengths(), self.given)
        for width in widths:
            yield filter(self._runs, self._guesses(width, widths))
        for width in widths[:3]:
            yield islice(self._guesses(width, widths), _MOST_RETRIES)

    def _guesses(self, width: int, widths: Sequence[int]) -> Iterator[Signature]:
        for guess in guess_shapes(self.trials.source.inputs, width, widths, self.given):
            readings = islice(signatures(guess, self.given, examples=False), _MOST_FITS)
            yield from (signature for signature in readings if fits_guess(signature, guess))

    def _guesses_more(self, signature: Signature, other: Signature) -> bool:
        inputs = self.trials.source.inputs
        return guessed_widths(signature, inputs) > guessed_widths(other, inputs)

    def _runs(self, signature: Signature) -> bool:
        return bool(self.trials.outputs(signature, signature.declared_batch or 2, self.sizes[0]))

    def _fit(self, signature: Signature, thorough: bool) -> Fit | None:
        """`thorough` also tries the numbers in the file, one of which may be a baked size."""
        fit = self.trials.fit(signature, self.sizes, self.examples)
        if fit is None and thorough and not signature.declared_size:
            fit = self.trials.fit(signature, *self._baked(signature))
        if fit and signature.takes_tokens and fit.structure.table is None:
            return None
        if fit and fit.trace.window and not self.size and not signature.declared_size:
            windowed = self.trials.fit(signature, [fit.trace.window], [fit.batch])
            return windowed if windowed and self._is_convincing(windowed) else fit
        return fit

    def _baked(self, signature: Signature) -> tuple[list[int], list[int]]:
        """Set sizes and batch sizes that the numbers in the file suggest."""
        numbers = [n for n in dict.fromkeys(self.trials.source.lengths()) if 1 < n <= _LARGEST_BAKED]
        numbers = numbers[:_MOST_RETRIES]
        batches = [n for n in numbers if n <= 256][:6]
        divisors = batches if signature.anchor.positions("flat") else [signature.width]
        parts = [n // by for n in numbers for by in divisors if n % by == 0 and n > by]
        return [*sorted(numbers), *parts], batches

    def _is_convincing(self, fit: Fit) -> bool:
        structure, signature = fit.structure, fit.signature
        masks_work = not signature.having("mask", "padding") or any(pool.masked for pool in structure.pools)
        widths = [one.width for one in signature.having("set")]
        one_set = all(one.name in self.given.roles for one in signature.having("set")[1:])
        one_set = one_set or joins_inputs(structure.net, widths)
        batch_as_features = signature.anchor.axes[0].role == "feature"  # unless nothing else fits
        forgiven = {MIXES_BATCH} if len(signature.anchor.positions("batch")) == 1 else set()
        followed = {
            node.op.reason for node in structure.net.opaque if isinstance(node.op, Opaque)
        } <= forgiven
        return bool(structure.pools) and followed and masks_work and one_set and not batch_as_features


def _merit(trials: Trials, fit: Fit) -> tuple[int, ...]:
    """Chooses among readings that analysis cannot follow to the end. The likeliest wins a tie."""
    net, pools = fit.structure.net, fit.structure.pools
    pooling = any(pool.kind != "other" for pool in pools)
    masked = any(pool.masked for pool in pools)
    followed = pooling and not net.opaque
    usual_batch = len(fit.signature.anchor.positions("batch")) < 2
    return net.input in net.nodes, followed, usual_batch, masked, trials.ignores_order(fit), pooling


def _nothing_fits(trials: Trials) -> InputError:
    path, options = trials.source.path, trials.options
    if trials.unpooled and (trials.declares_shapes or trials.followed_unpooled):
        return InputError(
            f"{path}: {trials.unpooled} has a value for each element, not one for each set. "
            "Name a pooled output or internal tensor with --output, or the set axis with --set-axis."
        )
    told = options.input or options.set_axis is not None
    how = "with the roles and axis given" if told else "in any layout tried"
    cause = f" The first error was: {trials.first_error.rstrip('.')}." if trials.first_error else ""
    return InputError(
        f"{path}: does not run as a set model with a float output {how}.{cause} Say what the inputs are "
        "with --input NAME=ROLE, --set-axis and --size, or export it to ONNX, which records their shapes."
    )
