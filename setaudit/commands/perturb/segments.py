"""`perturb` on a segmenter: every figure counts the original elements that remain after an attack."""

from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from setaudit.arrays import Floats, Ints
from setaudit.commands.describe import rows_of
from setaudit.commands.perturb import summary
from setaudit.commands.perturb.plan import Row
from setaudit.commands.perturb.result import AttackResult, ClassDrop, Counterexample, FragileSet
from setaudit.commands.perturb.setting import Chunk, Setting
from setaudit.commands.perturb.statistics import class_counts, clopper_pearson, finite_or_none, mean_iou
from setaudit.commands.perturb.tally import EXAMPLES
from setaudit.data.collection import SetCollection
from setaudit.errors import InputError
from setaudit.model.output import NO_CLASS, Interpretation, interpret
from setaudit.report.document import Segments, SetChange
from setaudit.search.elements import ElementGoal, ElementReplay, ElementVerifier, carried, origins
from setaudit.search.verifier import Replay

_SAMPLE = 64
"""The sets on which the output's meaning is decided."""
_DRAWN = 400
"""A plot shows about this many of a set's elements."""
_NO_PROOF = "No Lipschitz bound covers an output for each element."


@dataclass(frozen=True, eq=False)
class ElementChunk(Chunk):
    """Its sets' `element_labels` are the data's, or else the clean predictions."""

    values: Floats


class ElementSetting(Setting):
    """Outputs are held for one chunk at a time, as there is one for each element."""

    @cached_property
    def reading(self) -> Interpretation:
        """What the outputs mean. Its `labels` are those of a sample of the elements."""
        sets, task = self.sets, self.options.task
        if task not in ("auto", "segmentation"):
            raise InputError(
                f"{self.model.path}: the output has scores for each element, which --task {task} does not "
                "fit. Pass --task segmentation, or choose a pooled output with --output."
            )
        sample = sets.take(np.unique(np.linspace(0, len(sets) - 1, _SAMPLE).astype(int)))
        values, labels = self.model.run_elements(sample), sample.element_labels
        if labels is not None and (labels >= 0).any():
            values, labels = values[labels >= 0], labels[labels >= 0]
        else:
            labels = None
        if sets.element_labels is not None and (last := sets.element_labels.max()) >= max(values.shape[1], 2):
            raise InputError(
                f"{sets.origin.path or 'DATA'}: the labels run up to {last}, and the output has classes 0 to "
                f"{max(values.shape[1], 2) - 1}. Number the labels as the model does."
            )
        stated = "auto" if task == "auto" and labels is None else "classification"
        found = interpret(
            self.model, replace(sample, labels=labels, targets=None), values, stated, self.options.threshold
        )
        if not found.output.classifies:
            raise InputError(
                f"{self.model.path}: the output for each element is read as {found.output.task}, and perturb "
                "judges only class scores for each element. If it holds those, pass --task segmentation."
            )
        return replace(found, output=replace(found.output, per="element"))

    @cached_property
    def verifier(self) -> ElementVerifier:
        """Scores each attacked set by its wrong elements."""
        return ElementVerifier(self.model, self.domain, self.output)

    @cached_property
    def labelled(self) -> bool:
        """Whether any element has a label."""
        return self.sets.element_labels is not None and bool((self.sets.element_labels >= 0).any())

    @cached_property
    def finite(self) -> Any:
        """Every set is attacked: an element whose output is not finite counts as wrong."""
        return np.ones(len(self.sets), dtype=bool)

    @cached_property
    def counts_by_set(self) -> Ints:
        """Each set's `class_counts` before any attack."""
        return np.stack(
            [
                self.counts(chunk.sets.labels_of(index), values)
                for chunk in map(self.chunk, self.pieces())
                for index, values in enumerate(np.split(chunk.values, chunk.sets.offsets[1:-1]))
            ]
        )

    @cached_property
    def clean_counts(self) -> Ints:
        """The `class_counts` of all the sets before any attack."""
        return np.asarray(self.counts_by_set.sum(axis=0))

    @property
    def clean_accuracy(self) -> float | None:
        """The share of the labelled elements that are right."""
        return float(self.clean_counts[0].sum() / self.clean_counts[1].sum()) if self.labelled else None

    def counts(self, labels: Ints, values: Floats) -> Ints:
        """The `class_counts` of these outputs."""
        return class_counts(labels, self.output.predictions(values), max(values.shape[1], 2))

    def chunk(self, positions: Ints) -> ElementChunk:
        """The sets at these positions, with their clean outputs."""
        sets = self.sets.take(positions)
        values = self.verifier.run(sets)
        aims = sets.element_labels if self.labelled else np.maximum(self.output.predictions(values), 0)
        sets = sets.with_sets(sets, element_labels=aims)
        return ElementChunk(positions, sets, ElementGoal.of(self.output, sets, values), values)


class ElementTally:
    """Counts for each draw and set of one row, and the few worst sets themselves."""

    def __init__(self, setting: ElementSetting, row: Row, draws: int) -> None:
        self.setting, self.row = setting, row
        shape = draws, len(setting.sets)
        self.applied, self.changed = np.zeros((2, *shape), dtype=bool)
        self.finished, self.shuffled = np.zeros(len(setting.sets), dtype=bool), False
        self.remaining, self.flipped, self.labelled, self.right = np.zeros((4, *shape), dtype=np.int64)
        self.change = np.zeros(shape)
        self._counts = np.zeros((*shape, *setting.clean_counts.shape), dtype=np.int32)
        self.examples: list[tuple[int, int, Floats]] = []
        """The draw, the position and the attacked set."""
        self.first_draw: dict[int, tuple[Floats, Ints]] = {}
        """Every attacked set with its labels, kept only if they are to be saved."""

    def part(self, positions: Ints) -> "ElementTally":
        """The tally of the sets at these positions, as if there were no others."""
        part, places = copy(self), {old: new for new, old in enumerate(positions.tolist())}
        part.setting = cast(ElementSetting, self.setting.part(positions))
        for name in ("applied", "changed", "remaining", "flipped", "labelled", "right", "change", "_counts"):
            setattr(part, name, getattr(self, name)[:, positions])
        part.examples = [(draw, places[old], after) for draw, old, after in self.examples if old in places]
        part.first_draw = {places[old]: one for old, one in self.first_draw.items() if old in places}
        return part

    def record(self, draw: int, chunk: Any, replay: Replay) -> None:
        """Count what one draw did to an `ElementChunk`."""
        setting, offsets = self.setting, chunk.sets.offsets
        outputs = replay.values if isinstance(replay, ElementReplay) else setting.verifier.run(replay.sets)
        self.applied[draw, chunk.positions] = replay.applied
        for index, values in enumerate(np.split(outputs, replay.sets.offsets[1:-1])):
            at, after = (draw, int(chunk.positions[index])), replay.sets[index]
            places = origins(self.row.budget, chunk.sets[index], after)
            labels = carried(chunk.sets.labels_of(index), places)
            counts = setting.counts(labels, values)
            old, new = chunk.values[offsets[index] + places[places >= 0]], values[places >= 0]
            predictions = setting.output.predictions(new)
            flipped = (predictions != setting.output.predictions(old)) | (predictions == NO_CLASS)
            self._counts[at] = counts
            self.changed[at] = not np.array_equal(chunk.sets[index], after)
            self.right[at], self.labelled[at] = counts[:2].sum(axis=1)
            self.remaining[at], self.flipped[at] = len(new), flipped.sum()
            with np.errstate(invalid="ignore"):
                self.change[at] = np.nan_to_num(
                    np.linalg.norm(new - old, axis=1).max(initial=0), nan=np.inf, posinf=np.inf
                )
            if draw == 0 and setting.options.save:
                self.first_draw[at[1]] = after, labels
            if self.flipped[at]:
                self.examples.append((*at, after))
        worst = {one[1]: one for one in sorted(self.examples, key=lambda one: self.flipped[one[:2]])}
        self.examples = sorted(worst.values(), key=lambda one: -self.flipped[one[:2]])[:EXAMPLES]

    def saved(self) -> tuple[SetCollection, float | None, float | None]:
        """The first draw's sets, with their accuracy and flip rate. New elements have the label -1."""
        attacked, carried_over = zip(*(one for _, one in sorted(self.first_draw.items())), strict=True)
        labels = np.concatenate(carried_over) if self.setting.labelled else None
        accuracy = None if labels is None else _share(self.right[0], self.labelled[0])
        sets = self.setting.sets.with_sets(attacked, element_labels=labels)
        return sets, accuracy, _share(self.flipped[0], self.remaining[0])

    def about(self, draw: int, position: int) -> dict[str, Any]:
        """The fields of a `FragileSet`."""
        return {
            "set": int(self.setting.sets.ids[position]),
            **dict.fromkeys(("label", "prediction", "attacked_prediction")),
            "output_change": finite_or_none(self.change[draw, position]),
            "flipped_elements": int(self.flipped[draw, position]),
        }

    def _drawn(self, position: int, after: Floats) -> SetChange:
        setting, sets = self.setting, self.setting.sets.take([position])
        before, places = sets[0], origins(self.row.budget, sets[0], after)
        old, new = (
            setting.output.predictions(setting.verifier.run(sets.with_sets([one]))) for one in (before, after)
        )
        flipped, step = (places >= 0) & (new != old[places]), -(-len(before) // _DRAWN)
        shown = (places < 0) | (places % step == 0) | (flipped & (flipped.sum() <= _DRAWN // 4))
        names = {NO_CLASS: "not finite", **dict(enumerate(sets.class_names or ()))}
        before_classes, after_classes = (
            [names.get(one, str(one)) for one in labels.tolist()] for labels in (old[::step], new[shown])
        )
        segments = Segments(before_classes, after_classes, flipped[shown].tolist())
        return SetChange(
            f"set {sets.ids[0]}", rows_of(before[::step]), rows_of(after[shown]), segments=segments
        )

    def summarise(self, method: str) -> AttackResult:
        """The row's figures."""
        row, setting = summary.coverage(self, method), self.setting
        if row.status == "skipped":
            return row
        most = self.flipped.max(axis=0)
        fragile = [one for one in np.argsort(-most, kind="stable")[: summary.FRAGILE].tolist() if most[one]]
        sizes = np.cumsum([after.size + setting.sets[position].size for _, position, after in self.examples])
        shares = self.right.sum(axis=0) / np.maximum(self.labelled.sum(axis=0), 1)
        return replace(
            row,
            flip_rate=_share(self.flipped, self.remaining),
            by_set={
                "change": self.change.max(axis=0),
                "counts": self._counts.mean(axis=0),
                "clean_counts": setting.counts_by_set,
                "flipped": self.flipped.mean(axis=0),
                "remaining": self.remaining.mean(axis=0),
            },
            segmented=self._drawn(*self.examples[0][1:]) if self.examples else None,
            set_accuracies=tuple(shares.round(4).tolist()),
            allowance_reason=_NO_PROOF,
            fragile=tuple(
                FragileSet(**self.about(int(self.flipped[:, one].argmax()), one)) for one in fragile
            ),
            counterexamples=tuple(
                Counterexample(
                    **self.about(draw, position),
                    before=rows_of(setting.sets[position]),
                    after=rows_of(after),
                    tokens=None,
                )
                for (draw, position, after), size in zip(self.examples, sizes, strict=True)
                if size <= summary.EXAMPLE_VALUES
            ),
            **element_figures(setting, self._counts.sum(axis=1, dtype=np.int64)),
        )


def element_figures(setting: ElementSetting, counts: Ints) -> dict[str, Any]:
    """The accuracy and mIoU that follow from each draw's `class_counts`."""
    clean, total, names = setting.clean_counts, counts.sum(axis=0), setting.sets.class_names or ()
    if setting.clean_accuracy is None or not counts[:, 1].any(axis=1).all():
        return {}
    accuracy = float(total[0].sum() / total[1].sum())
    classes = (
        ClassDrop(
            label=label,
            name=names[label] if label < len(names) else str(label),
            sets=int(clean[1, label]),
            clean_accuracy=float(clean[0, label] / clean[1, label]),
            accuracy=float(total[0, label] / total[1, label]),
            certified_accuracy=None,
        )
        for label in np.flatnonzero(total[1]).tolist()
    )
    return {
        "accuracy": accuracy,
        "population_interval": clopper_pearson(accuracy, len(setting.sets)),
        "accuracy_drop": setting.clean_accuracy - accuracy,
        "clean_miou": mean_iou(clean),
        "miou": float(np.mean([mean_iou(one) for one in counts])),
        "class_counts": tuple(tuple(map(tuple, one)) for one in counts.tolist()),
        "classes": tuple(classes),
    }


def _share(hits: Ints, totals: Ints) -> float | None:
    return float(hits.sum() / totals.sum()) if totals.any() else None
