"""What every suite does alike: it works through the sets a chunk at a time, as far as the time allows."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from setaudit import progress
from setaudit.arrays import Ints
from setaudit.commands.perturb.plan import SHORTER, is_tight
from setaudit.commands.perturb.result import SuiteResult
from setaudit.commands.perturb.setting import Chunk, Setting
from setaudit.data.collection import SetCollection


class Suite:
    """One suite on one setting. It keeps a few numbers for each set, and no set."""

    runs = 0
    """How often the model runs on each set."""
    added = 0
    """How many elements a small set may gain."""

    def __init__(self, setting: Setting, name: str) -> None:
        self.setting, self.name = setting, name
        self.obstacle = "The elements are tokens." if setting.sets.tokens is not None else ""
        self.finished, self.shuffled = np.zeros(len(setting.sets), dtype=bool), False

    @property
    def seconds(self) -> float:
        """Roughly how long it takes."""
        return 0.0 if self.obstacle else self.runs * self.setting.seconds

    def carry_out(self) -> None:
        """If it may not end in time, the sets come in a random order."""
        self.shuffled = progress.time_left() < np.inf and is_tight(self.seconds)
        self._work(self.setting.in_time(self.setting.pieces(self.shuffled, self.added)))

    def repeat(self, shuffled: bool, finished: Ints) -> None:
        """Carry it out with the draws of a run that got through the sets at these positions."""
        self.shuffled = shuffled
        pieces = self.setting.pieces(shuffled, self.added)
        self._work(self.setting.chunk(one) for one in pieces if np.isin(one, finished).any())

    def result(self) -> SuiteResult:
        """The figures, which are about the finished sets."""
        setting, done = self.setting, int(self.finished.sum())
        if not done:
            reason = self.obstacle or str(progress.unfinished("before this suite"))
            return SuiteResult(suite=self.name, status="skipped", reason=reason)
        figures = {"status": "ran", "shuffled": self.shuffled, **self._figures()}
        if done < len(setting.sets):
            reason = str(progress.unfinished(f"after {done:,} of {len(setting.sets):,} sets"))
            ids = tuple(setting.sets.ids[self.finished].tolist())
            figures |= {"status": "partial", "reason": reason, "finished_sets": ids}
        return SuiteResult(suite=self.name, **figures)

    def worst(self) -> tuple[str, SetCollection, float | None, float | None]:
        """The name of the most damaging change, the sets after it, and their accuracy and flip rate."""
        raise NotImplementedError

    def _work(self, chunks: Iterable[Chunk]) -> None:
        with progress.task(f"Running {self.name}", self.runs * len(self.finished), SHORTER) as advance:
            for chunk in () if self.obstacle else chunks:
                for _ in self._measure(chunk):
                    if not progress.time_left():
                        return
                    advance(len(chunk.sets))
                self.finished[chunk.positions] = True

    def _measure(self, chunk: Chunk) -> Iterable[None]:
        """Yields before each run of the model, and keeps its figures only after the last."""
        raise NotImplementedError

    def _figures(self) -> dict[str, Any]:
        raise NotImplementedError

    def _finished_chunks(self) -> Iterable[Chunk]:
        pieces = self.setting.pieces(self.shuffled, self.added)
        return (self.setting.chunk(one) for one in pieces if self.finished[one].all())

    def _joined(self, parts: Iterable[tuple[Chunk, SetCollection]]) -> SetCollection:
        """The changed sets of the finished chunks, in the order of the data."""
        found = {
            at: (sets, index) for chunk, sets in parts for index, at in enumerate(chunk.positions.tolist())
        }
        ordered, own = [found[at] for at in sorted(found)], self.setting.sets.take(sorted(found))
        labelled = self.setting.output.per == "element" and own.element_labels is not None
        labels = np.concatenate([sets.labels_of(index) for sets, index in ordered]) if labelled else None
        return own.with_sets((sets[index] for sets, index in ordered), labels)
