"""Figures by class, from the confusions of one or more cells."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from robustcheck.results.schema import (
    CellRecord,
    Figures,
    SubjectRecord,
)


class WeakClass(NamedTuple):
    name: str
    images: int
    clean: float
    corrupted: float
    taken_for: str


def class_names(subject: SubjectRecord) -> list[str]:
    return list(subject.class_titles or subject.classes)


def confusions(figures: Figures) -> NDArray[np.int64]:
    """Rows of (true class, predicted class, count)."""
    return np.asarray(figures.confusions, np.int64).reshape(-1, 3)


def hits_and_sizes(rows: NDArray[np.int64], classes: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    true, predicted, counts = rows.T
    hits, sizes = (np.bincount(true, each, classes) for each in (counts * (true == predicted), counts))
    return hits.astype(np.int64), sizes.astype(np.int64)


class ClassFigures:
    """Over `cells` together."""

    def __init__(self, subject: SubjectRecord, cells: Sequence[CellRecord]) -> None:
        self.names = class_names(subject)
        self._rows = np.concatenate([confusions(cell) for cell in cells])
        clean_hits, self._images = hits_and_sizes(confusions(subject.clean), len(self.names))
        hits, self._seen = hits_and_sizes(self._rows, len(self.names))
        self._clean, self._corrupted = clean_hits / self._images.clip(1), hits / self._seen.clip(1)

    def ranking(self) -> list[int]:
        """From the lowest corrupted accuracy. Among equals, the class that had more to lose comes first."""
        order = np.lexsort((-self._clean, self._corrupted))
        return [int(label) for label in order if self._seen[label]]

    def weakest(self, count: int) -> list[WeakClass]:
        found = []
        for label in self.ranking()[:count]:
            mistakes = self._rows[(self._rows[:, 0] == label) & (self._rows[:, 1] != label)]
            taken_for = (
                self.names[np.bincount(mistakes[:, 1], mistakes[:, 2]).argmax()] if len(mistakes) else ""
            )
            shares = float(self._clean[label]), float(self._corrupted[label])
            found.append(WeakClass(self.names[label], int(self._images[label]), *shares, taken_for))
        return found
