"""The proved Lipschitz constants that hold between a set and its attacked form."""

from functools import cached_property

import numpy as np

from setaudit.commands.bound.proofs import best_proof, proofs_for
from setaudit.commands.perturb.plan import Row
from setaudit.commands.perturb.setting import Setting
from setaudit.distances.metric import SET_DISTANCES, Metric
from setaudit.proofs.proof import Proof
from setaudit.threats.domain import Domain


class Constants:
    """The bounds for the sizes that a run's attacks lead to, proved when first asked for."""

    def __init__(self, setting: Setting, rows: list[Row]) -> None:
        self._setting = setting
        sizes = np.unique(setting.sets.sizes).tolist()
        self._largest = max([sizes[-1], *(row.budget.size_after(sizes[-1]) for row in rows)])
        self._size = sizes[0] if len(sizes) == 1 else None
        self._found: dict[tuple[int, int], dict[str, Proof]] = {}

    def between(self, before: int, after: int) -> dict[str, Proof]:
        """The least bound in each metric that has one for these two sizes."""
        if (before, after) not in self._found:
            found = _best(self._general, before, after)
            if not found and before == after and self._size is None:
                found = _best(self._proofs(before, before), before, after)
            self._found[before, after] = found
        return self._found[before, after]

    def reason(self, same_size: bool) -> str:
        """Why `between` finds nothing: what stands in the way for the metric that suits the pools."""
        kinds = [pool.kind for pool in self._setting.model.structure.pools]
        metric, regime = Metric.for_pools(kinds), "equal" if same_size else "at_most"
        reasons: dict[str, str | None] = {
            proof.sizes: proof.reason for proof in self._general if proof.metric == metric
        }
        reason = reasons.get(regime) or reasons["any"] or "The proofs do not cover these sizes."
        return f"No Lipschitz bound applies. For {metric.label}: {reason}"

    @cached_property
    def _general(self) -> tuple[Proof, ...]:
        return self._proofs(self._size, self._largest)

    def _proofs(self, size: int | None, largest: int) -> tuple[Proof, ...]:
        domain = Domain(size, largest, self._setting.box_of_proofs)
        return proofs_for(self._setting.session, domain, SET_DISTANCES)


def _best(proofs: tuple[Proof, ...], before: int, after: int) -> dict[str, Proof]:
    found = {metric: best_proof(proofs, metric, before, after) for metric in SET_DISTANCES}
    return {metric: proof for metric, proof in found.items() if proof is not None}
