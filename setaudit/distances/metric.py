"""The set distances as objects, with the facts about each that proofs, searches and reports rely on."""

from collections import Counter
from collections.abc import Iterable
from enum import StrEnum
from fractions import Fraction

import numpy as np

from setaudit.arrays import Floats


class Metric(StrEnum):
    """A distance between sets. It equals its name, so `Metric(name)` takes either.

    The facts from `pool` onwards are about the three distances that are not `rigid`.
    """

    EMD = "emd"
    HAUSDORFF = "hausdorff"
    MATCHING = "matching"
    PROCRUSTES = "procrustes"
    PROCRUSTES_PROPER = "procrustes-proper"
    HARD_GW = "hard-gw"

    def __repr__(self) -> str:
        return repr(self.value)

    @classmethod
    def for_pools(cls, kinds: Iterable[str]) -> "Metric":
        """The distance that suits a model with pools of these kinds. Mixed and other pools take EMD."""
        found = {"max" if kind == "min" else kind for kind in kinds}
        return next((metric for metric in (cls.HAUSDORFF, cls.MATCHING) if found == {metric.pool}), cls.EMD)

    @classmethod
    def for_shapes(cls, mirrored: bool) -> "Metric":
        """The distance between shapes, under which a mirror image is the same shape or is not."""
        return cls.PROCRUSTES if mirrored else cls.PROCRUSTES_PROPER

    @property
    def label(self) -> str:
        """The name within a sentence."""
        return {Metric.EMD: "EMD", Metric.HAUSDORFF: "Hausdorff"}.get(self, self.value)

    @property
    def rigid(self) -> bool:
        """It ignores rigid motions, and compares only sets of one size."""
        return self not in (Metric.EMD, Metric.HAUSDORFF, Metric.MATCHING)

    @property
    def averages(self) -> bool:
        """It is the mean move under a transport plan, so it sees only each element's share of its set."""
        return self is Metric.EMD

    @property
    def ignores_counts(self) -> bool:
        """It is the largest gap to a nearest partner, so it ignores how often an element occurs."""
        return self is Metric.HAUSDORFF

    @property
    def pads(self) -> bool:
        """It is the total move under a one-to-one matching, with the smaller set padded by the origin."""
        return self is Metric.MATCHING

    def of_steps(self, steps: Floats) -> float:
        """An upper bound on the distance of a set from itself after each element has moved its step."""
        if self is Metric.HARD_GW:
            return float(2 * (len(steps) - 1) * steps.sum())
        if self.rigid:
            return float(np.linalg.norm(steps))
        return float(steps.mean() if self.averages else steps.sum() if self.pads else steps.max())

    @property
    def pool(self) -> str:
        """The pool that is Lipschitz for this distance at any set size."""
        return self._one_of("mean", "max", "sum")

    @property
    def stable_pooling(self) -> str:
        """That pool in words, with its condition."""
        return self._one_of("mean pooling", "max pooling", "sum pooling of features that are 0 at the origin")

    @property
    def free_edit(self) -> str:
        """A change that moves a set by 0, as a clause after "when"."""
        return self._one_of(
            "every element is repeated", "an element is repeated", "the origin is added to the set"
        )

    @property
    def blind_spot(self) -> str:
        """What the distance does not see, as a phrase after "cannot tell"."""
        return self._one_of(
            "a set from the same set with every element repeated",
            "how often an element occurs",
            "a set from the same set with zero vectors added",
        )

    def is_zero(self, first: Floats, second: Floats) -> bool:
        """Whether two sets are at distance 0. Decided by counting, with no arithmetic to round."""
        x, y = (Counter(map(tuple, one.tolist())) for one in (first, second))
        if self.ignores_counts:
            return x.keys() == y.keys()
        if self.averages:
            return all(Fraction(x[row], x.total()) == Fraction(y[row], y.total()) for row in x | y)
        return all(x[row] == y[row] for row in x | y if any(row))

    def _one_of(self, emd: str, hausdorff: str, matching: str) -> str:
        return {Metric.EMD: emd, Metric.HAUSDORFF: hausdorff, Metric.MATCHING: matching}[self]


SET_DISTANCES = tuple(metric for metric in Metric if not metric.rigid)
"""The distances that bounds are proved for."""
