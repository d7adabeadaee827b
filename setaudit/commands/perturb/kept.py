"""Certifies the elements of a segmenter, one by one."""

from collections.abc import Iterator, Sequence

import numpy as np

from setaudit import progress
from setaudit.commands.perturb.plan import Row
from setaudit.commands.perturb.propagation import LENIENCY, Certified, Propagator
from setaudit.commands.perturb.setting import Setting
from setaudit.figures import counted
from setaudit.model.rounding import lead_clearance, of_runtime
from setaudit.network.evaluate import evaluate
from setaudit.threats.threat import Move, Threat


class KeptElements:
    """An element counts if no move within the threat changes its class, and any labels agree with that."""

    def __init__(self, setting: Setting, rows: list[Row]) -> None:
        self._setting, net = setting, setting.model.structure.net
        scores = setting.output.score_net(net)
        self._proofs, self._squashed = Propagator(setting, rows, scores), net.output not in scores.nodes
        labels = setting.sets.element_labels
        self._labelled = labels is not None and bool((labels >= 0).any())
        self._total = int(np.count_nonzero(labels >= 0) if self._labelled else setting.sets.sizes.sum())  # type: ignore[operator]

    def certify(self, threat: Threat) -> Certified:
        """The counts for every set that there is time for."""
        proofs, sets = self._proofs, self._setting.sets
        if refusal := proofs.obstacle or proofs.refusal(threat):
            return Certified.refused(str(refusal))
        covered, counts, tried = proofs.covered(threat), np.zeros(len(sets), int), np.zeros(len(sets), bool)
        if not covered.any():
            return Certified.refused(proofs.uncovered(covered) or "")
        with progress.task("Certifying", int(covered.sum())) as advance:
            for position in np.flatnonzero(covered).tolist():
                if progress.time_left():
                    counts[position], tried[position] = self._count(position, threat), True
                advance(1)
        late = np.count_nonzero(covered & ~tried)
        reason = progress.unfinished(f"before the proofs for {counted(int(late), 'set')}") if late else None
        figures = {
            **self.shares(counts.tolist()),
            "certified_elements": tuple(counts.tolist()),
            "untried_rate": min(1.0, float(sets.sizes[~tried].sum() / self._total)),
            "change_reason": "The change of an output for each element is not bounded. Use --min-certified.",
        }
        return Certified(
            reason=str(reason or "") or proofs.uncovered(covered), elements=counts, figures=figures
        )

    def shares(self, counts: Sequence[int]) -> dict[str, float]:
        """The figure that these counts make."""
        key = "certified_accuracy" if self._labelled else "certified_rate"
        return {key: sum(counts) / self._total} if counts else {}

    def faults(self, threat: Threat, counts: Sequence[int]) -> Iterator[str]:
        """What is wrong with the counts that a report states."""
        proofs, sets = self._proofs, self._setting.sets
        if counts and (len(counts) != len(sets) or proofs.obstacle):
            yield f"The counts of certified elements do not fit these files. {proofs.obstacle or ''}".strip()
            return
        covered = proofs.covered(threat)
        for position, count in enumerate(counts):
            can = count > 0 and covered[position] and proofs.can_check(position, threat)
            if count and not (can and count <= self._count(position, threat, LENIENCY)):
                yield f"Set {sets.ids[position]} is stated to have {count} certified elements, and has fewer."

    def _count(self, position: int, threat: Threat, leniency: float = 1.0) -> int:
        assert isinstance(threat, Move)
        setting, proofs, precision = self._setting, self._proofs, self._setting.model.precision
        one, held = setting.sets.take([position]), proofs.held_rows(position)
        predictions = setting.output.predictions(setting.model.run_elements(one))
        scores = evaluate(proofs.net, one[0][None], held)[0]
        classes = np.arange(scores.shape[1])
        noise = of_runtime(proofs.net, one[0], held, precision)
        noise += self._squashed * precision * setting.output.stretch(len(classes))
        clearance = lead_clearance(scores, np.full(len(scores), noise), precision, self._squashed).max()
        claim = proofs.claim(position, 1.0 * (predictions[:, None] == classes), leniency * clearance)
        kept = proofs.certifier.kept_elements(claim, threat) & (predictions >= 0)
        return int(np.count_nonzero(kept & (predictions == one.labels_of(0)) if self._labelled else kept))
