"""Runs a suite of corruptions, each at five severities, and scores the model on it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from setaudit.arrays import Floats, Ints
from setaudit.commands.perturb.result import SkippedRow, SuiteRow
from setaudit.commands.perturb.segments import ElementSetting
from setaudit.commands.perturb.setting import Chunk, Setting
from setaudit.commands.perturb.statistics import finite_or_none, mean_iou
from setaudit.commands.perturb.suites.suite import Suite
from setaudit.data.collection import SetCollection
from setaudit.model.output import NO_CLASS
from setaudit.threats.corruptions import CORRUPTIONS, SEVERITIES, SIZE, Clouds, lies_apart

DGCNN = {
    "clean": 0.926,
    "scale": 0.906,
    "jitter": 0.684,
    "rotate": 0.785,
    "dropout_global": 0.752,
    "dropout_local": 0.793,
    "add_global": 0.705,
    "add_local": 0.725,
}
"""The accuracies on ModelNet40 by which PointCloud-C divides."""
_BOXED = (
    "Nine of these corruptions end by fitting each cloud's bounding box to a cube. A model that was trained "
    "on clouds scaled in another way loses accuracy from that alone."
)
_CLASSES, _TEST_CLOUDS = 40, 2468

Sums = dict[str, Any]


class CorruptionSuite(Suite):
    """`pointcloud-c` or `modelnet-c`."""

    def __init__(self, setting: Setting, name: str) -> None:
        super().__init__(setting, name)
        self._columns = setting.domain.coordinates
        if not self.obstacle and len(self._columns) not in (2, 3):
            self.obstacle = (
                "It needs 2 or 3 free features that are coordinates. Name them with --coordinates."
            )
        refusals = {row: self.obstacle or self._refusal(row) for row in CORRUPTIONS[name]}
        self._skipped = tuple(SkippedRow(name=row, reason=why) for row, why in refusals.items() if why)
        self._rows = [row for row, why in refusals.items() if not why]
        self._centred = not self.obstacle and lies_apart(setting.sets, self._columns)
        self._in_unit_ball, self.runs = True, len(self._rows) * len(SEVERITIES)
        self._sums: dict[tuple[str, int], Sums] = defaultdict(lambda: defaultdict(int))
        self._errors = np.zeros(len(setting.sets))

    def worst(self) -> tuple[str, SetCollection, float | None, float | None]:
        """The corruption and severity that lose the most accuracy, or else flip or move the most."""

        def damage(cell: tuple[str, int]) -> tuple[float, ...]:
            one = _figures(self._sums[cell])
            return -(one.get("accuracies") or 0), one.get("flip_rates") or 0, one["output_changes"] or 0

        cell = max(self._sums, key=damage)
        parts = ((one, self._corrupted(self._clouds(one), one, *cell)[0]) for one in self._finished_chunks())
        found = _figures(self._sums[cell])
        return f"{cell[0]}:{cell[1]}", self._joined(parts), found.get("accuracies"), found.get("flip_rates")

    def _refusal(self, row: str) -> str | None:
        corruption, sizes = CORRUPTIONS[self.name][row], np.unique(self.setting.sets.sizes).tolist()
        if corruption.grows < 0 and sizes[-1] == 1:
            return "A set of one element has none to spare."
        after = {corruption.size_after(size, severity) for size in sizes for severity in SEVERITIES}
        return next(filter(None, map(self.setting.model.refusal, sorted(after))), None)

    def _clouds(self, chunk: Chunk) -> Clouds:
        return Clouds(chunk.sets, self._columns, self._centred)

    def _corrupted(self, clouds: Clouds, chunk: Chunk, row: str, severity: int) -> tuple[SetCollection, Ints]:
        return clouds.corrupted(CORRUPTIONS[self.name][row], severity, self.setting.rng(row, chunk, severity))

    def _measure(self, chunk: Chunk) -> Iterator[None]:
        clouds, found = self._clouds(chunk), {}
        for cell in ((row, severity) for row in self._rows for severity in SEVERITIES):
            yield
            sets, origins = self._corrupted(clouds, chunk, *cell)
            with np.errstate(invalid="ignore", over="ignore"):
                found[cell] = _sums(self.setting, chunk, sets, origins, self.setting.verifier.run(sets))
        self._in_unit_ball &= clouds.in_unit_ball
        for cell, (sums, errors) in found.items():
            self._errors[chunk.positions] += errors / self.runs
            for key, value in sums.items():
                self._sums[cell][key] += value

    def _figures(self) -> dict[str, Any]:
        rows = tuple(map(self._row, self._rows))
        errors = [row.mean_error for row in rows if row.mean_error is not None]
        figures: dict[str, Any] = {"rows": rows, "skipped": self._skipped}
        figures["status"] = "partial" if self._skipped else "ran"
        if len(errors) == len(rows):
            figures["mean_error"] = float(np.mean(errors))
            figures["set_errors"] = tuple(self._errors[self.finished].round(4).tolist())
        differences = [*self._differences()]
        notes = [f"This is not the published benchmark: {'; '.join(differences)}."] * bool(differences)
        if self.name == "pointcloud-c" and errors and not self._skipped and self._is_like_modelnet40():
            figures |= _against_dgcnn(rows, float(self.setting.right[self.finished].mean()))
            notes.append(
                "The mCE takes the data for ModelNet40, and divides by DGCNN's published errors on it."
            )
        if self.name == "modelnet-c":
            notes.append(_BOXED)
        return {**figures, "published": not differences, "notes": tuple(notes)}

    def _row(self, name: str) -> SuiteRow:
        cells = [_figures(self._sums[name, severity]) for severity in SEVERITIES]
        series: Any = {
            key: tuple(one[key] for one in cells) for key in cells[0] if all(key in one for one in cells)
        }
        error = float(1 - np.mean(series["accuracies"])) if "accuracies" in series else None
        return SuiteRow(name=name, mean_error=error, **series)

    def _is_like_modelnet40(self) -> bool:
        """Nothing in a file says where it is from, so this asks for every mark that the data can bear."""
        setting, names = self.setting, set(self.setting.sets.class_names or ())
        named = not names or {"airplane", "xbox"} <= names or all(one.isdecimal() for one in names)
        scored = setting.output.per == "set" and setting.model.output_width == _CLASSES
        clouds = (setting.sets.sizes == SIZE).all() and len(self._columns) == 3 and self._in_unit_ball
        return bool(named and scored and clouds and setting.labels is not None)

    def _differences(self) -> Iterator[str]:
        if (self.setting.sets.sizes != SIZE).any():
            yield f"counts are scaled from {SIZE:,} points to each set's size"
        if not self._in_unit_ball:
            middle = "its centre" if self._centred else "the origin"
            yield f"lengths are scaled to each set's radius about {middle}"
        if len(self._columns) == 2:
            yield "the points lie in a plane"
        if self._skipped:
            yield f"{len(self._skipped)} of its corruptions could not run"
        if self.name == "modelnet-c":
            yield "occlusion and lidar need meshes, and density_inc repeats points for want of a denser cloud"
        if not self._is_like_modelnet40() or self.finished.sum() != _TEST_CLOUDS:
            yield f"the data is not ModelNet40's {_TEST_CLOUDS:,} test clouds"


def _sums(
    setting: Setting, chunk: Any, sets: SetCollection, origins: Ints, outputs: Floats
) -> tuple[Sums, Floats]:
    """What the figures are ratios of, and each set's error. A segmenter counts the original elements."""
    output, labels, owner = setting.output, chunk.sets.labels, np.arange(len(sets))
    sums: Sums = {}
    if isinstance(setting, ElementSetting):
        own = origins >= 0
        owner, outputs, clean = np.repeat(owner, sets.sizes)[own], outputs[own], chunk.values[origins[own]]
        labels = chunk.sets.element_labels[origins[own]] if setting.labelled else None
        sums |= {} if labels is None else {"classes": setting.counts(labels, outputs)}
    else:
        clean, labels = chunk.goal.clean, None if setting.labels is None else setting.labels[chunk.positions]
        if setting.reading.targets is not None:
            targets = setting.reading.targets[chunk.positions]
            given = np.isfinite(targets)
            sums |= {
                "squares": np.where(given, (outputs - targets) ** 2, 0).sum(axis=0),
                "given": given.sum(axis=0),
            }
    sums |= {"outputs": len(outputs), "change": np.linalg.norm(outputs - clean, axis=1).sum()}
    if not output.classifies:
        return sums, np.zeros(len(sets))
    predictions = output.predictions(outputs)
    sums["flipped"] = np.count_nonzero((predictions != output.predictions(clean)) | (predictions == NO_CLASS))
    if labels is None:
        return sums, np.zeros(len(sets))
    wrong, counted = (
        np.bincount(owner, (labels >= 0) & one, len(sets)) for one in (predictions != labels, True)
    )
    return sums | {"wrong": wrong.sum(), "labelled": counted.sum()}, wrong / np.maximum(counted, 1)


def _figures(sums: Sums) -> dict[str, float | None]:
    """The entries of a `SuiteRow` for one severity."""
    figures = {"output_changes": finite_or_none(sums["change"] / sums["outputs"])}
    if "flipped" in sums:
        figures["flip_rates"] = float(sums["flipped"] / sums["outputs"])
    if sums.get("labelled"):
        figures["accuracies"] = float((sums["labelled"] - sums["wrong"]) / sums["labelled"])
        figures |= {"mious": mean_iou(sums["classes"])} if "classes" in sums else {}
    if np.any(sums.get("given", 0)):
        figures["errors"] = finite_or_none(np.sqrt((sums["squares"] / np.maximum(sums["given"], 1)).sum()))
    return figures


def _against_dgcnn(rows: Sequence[SuiteRow], clean: float) -> dict[str, float]:
    errors, theirs = np.array([(row.mean_error, 1 - DGCNN[row.name]) for row in rows]).T
    relative = (errors - (1 - clean)) / (theirs - (1 - DGCNN["clean"]))
    return {"mce": float(np.mean(errors / theirs)), "relative_mce": float(relative.mean())}
