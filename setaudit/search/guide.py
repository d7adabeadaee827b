"""What a search may know of the model beyond its outputs. Nothing learnt here counts until it is replayed."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from setaudit.arrays import Ints
from setaudit.errors import MissingExtraError, require
from setaudit.model.gradients.network import Differentiable, Held, NetworkGradients
from setaudit.network.rewrite.passes import cheapest
from setaudit.search.split import PiecewiseGradients, Split

if TYPE_CHECKING:
    from setaudit.search.verifier import Verifier


@dataclass(frozen=True)
class Effort:
    """How hard and where to search."""

    restarts: int
    steps: int
    queries_only: bool = False
    device: str = "cpu"

    @property
    def queries(self) -> int:
        """Runs of the model for each set, in a search without gradients."""
        return 2 * self.restarts * self.steps


class Guide:
    """The gradients and the split of one model. `covered` says that its network holds for all the sets."""

    def __init__(self, verifier: Verifier, classifies: bool, covered: bool, effort: Effort) -> None:
        self.model, self.domain, self.effort = verifier.model, verifier.domain, effort
        self._classifies, self.failure = classifies, ""
        self._dtype = np.float64 if self.model.dtype == "float64" else np.float32
        net = self.model.structure.net
        usable = not (effort.queries_only or net.opaque) and (self.model.exact or bool(net.jumps))
        self._net = net if usable else None
        self.smooth = self._net is not None and covered and not net.jumps and not verifier.is_random
        """The network is the model, and has no jump that a gradient would miss."""
        # The file is faster on pairs of elements, and alone can run on a GPU.
        plain = covered and effort.device == "cpu" and all(node.order < 2 for node in net.nodes)
        self._choices = [self._of_network] * usable
        if not effort.queries_only:
            self._choices.insert(int(plain and not verifier.is_random), self._of_file)
        if effort.device != "cpu":
            self._of_file()

    @cached_property
    def gradients(self) -> Differentiable | None:
        """None if the user asked for queries only, or for the reason in `failure`."""
        return self._choices.pop(0)() if self._choices else None

    def give_up(self, error: Exception) -> None:
        """Turn to the next source of gradients, as this one has failed."""
        self.failure = str(error)
        del self.gradients

    @cached_property
    def split(self) -> Split | None:
        """None if there is no network, or elements interact before its pools."""
        if self._net is None or self.model.per == "element":
            return None
        return Split.of(self._net, self._classifies, self._dtype)

    def _of_network(self) -> Differentiable:
        assert self._net is not None
        whole = NetworkGradients(cheapest(self._net), self._classifies, self._dtype)
        return PiecewiseGradients(whole, self.split) if self.split else whole

    def _of_file(self) -> Differentiable:
        try:
            require("torch", "torch", "A gradient search on this model")
        except MissingExtraError as error:
            raise MissingExtraError(f"{error} Or pass --search queries, which is weaker.") from error
        from setaudit.model.gradients.file import FileGradients

        vocabulary = self.domain.vocabulary if self.domain.discrete else None
        return FileGradients(
            self.model, self._classifies, self.effort.device, vocabulary.ids_of if vocabulary else None
        )


def rows_of(held: Held, which: Ints) -> Held:
    """The context of the sets `which`."""
    return {name: values[which] for name, values in held.items()}
