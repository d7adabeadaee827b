"""How far an attack moves a set, against how far that set is from others of its class (appendix E.3)."""

from functools import cached_property

import numpy as np

from setaudit.arrays import Floats
from setaudit.commands.perturb.constants import natural_metric
from setaudit.commands.perturb.result import ClassDistance
from setaudit.commands.perturb.setting import Setting
from setaudit.distances.single import set_distance
from setaudit.threats.budgets import Add, Budget, Drop

MOST_SETS, PARTNERS = 32, 4
_WORK = {"hausdorff": 6e7, "emd": 2e7, "matching": 2e7}
"""The sample shrinks until its cost matrices hold about this many numbers."""


class WithinClass:
    """A seeded sample of sets, each compared with a few others of its class."""

    def __init__(self, setting: Setting) -> None:
        self._setting, self.metric = setting, natural_metric(setting)
        self._partners: dict[int, list[int]] = {}
        if (labels := setting.sets.labels) is None:
            return
        rng, sizes = np.random.default_rng(setting.options.seed), setting.sets.sizes
        cost = PARTNERS * float(np.mean(sizes.astype(float) ** 2)) * (1 + setting.sets.dim / 50)
        for position in rng.permutation(len(labels))[
            : int(min(MOST_SETS, _WORK[self.metric] / cost))
        ].tolist():
            others = np.setdiff1d(np.flatnonzero(labels == labels[position]), position)
            if len(others):
                self._partners[position] = rng.permutation(others)[:PARTNERS].tolist()

    def samples(self, position: int) -> bool:
        return position in self._partners

    def moved(self, before: Floats, after: Floats, budget: Budget) -> float:
        """For one element more or less, Proposition 3.6 is the exact EMD."""
        if self.metric == "emd" and isinstance(budget, Add | Drop) and budget.count == 1:
            return budget.distances(before, after, self._setting.space)["emd"]
        return set_distance(before, after, self.metric).value

    def compare(self, moved: dict[int, float]) -> tuple[ClassDistance, ...]:
        if not moved:
            return ()
        own, others = np.array([(value, self._spread[position]) for position, value in moved.items()]).T
        distance = ClassDistance(
            metric=self.metric,
            sets=len(own),
            perturbation=float(own.mean()),
            within_class=float(others.mean()),
            difference=float((own - others).mean()),
            deviation=float((own - others).std()),
        )
        return (distance,)

    @cached_property
    def _spread(self) -> dict[int, float]:
        sets = self._setting.sets
        return {
            position: float(
                np.mean([set_distance(sets[position], sets[one], self.metric).value for one in others])
            )
            for position, others in self._partners.items()
        }
