"""The figures of one pass over the images."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robustcheck.data.labels import Labels
from robustcheck.gates.intervals import Interval, proportion_interval
from robustcheck.gates.outcomes import Outcomes


class Metrics:
    """Precision, recall and F1 are plain means over the classes that have images."""

    def __init__(self, outcomes: Outcomes, labels: Labels, copies: NDArray[np.int64] | None = None) -> None:
        self.outcomes = outcomes
        self.copies = np.ones(outcomes.images, np.int64) if copies is None else copies[: outcomes.images]
        targets = labels.targets[: outcomes.images]
        self._count(outcomes.predicted == targets, targets, labels.names)

    def _count(self, correct: NDArray[np.bool_], targets: NDArray[np.int64], names: list[str]) -> None:
        self.correct, self.targets, self.class_names = correct, targets, names
        self.images = len(correct)
        self.present, self.class_sizes = np.unique(targets, return_counts=True)

    def answers(self, places: NDArray[np.intp]) -> list[int]:
        return list(self.outcomes.predicted[places].tolist())

    def _per_class(self, outputs: NDArray[np.integer]) -> NDArray[np.int64]:
        return np.bincount(outputs, minlength=len(self.class_names))[self.present]

    @cached_property
    def class_hits(self) -> NDArray[np.int64]:
        return self._per_class(self.targets[self.correct])

    @cached_property
    def class_guesses(self) -> NDArray[np.int64]:
        return self._per_class(self.outcomes.predicted)

    @cached_property
    def distinct_class_sizes(self) -> NDArray[np.float64]:
        """How many distinct images each class is worth."""
        return self.class_sizes**2 / np.bincount(self.targets, self.copies)[self.present]

    @property
    def hits(self) -> int:
        return int(self.correct.sum())

    @property
    def accuracy(self) -> float:
        return self.hits / self.images

    @property
    def accuracy_interval(self) -> Interval:
        repeats = float(self.copies.mean())
        return proportion_interval(self.hits / repeats, self.images / repeats)

    @cached_property
    def top5_accuracy(self) -> float:
        return float(np.mean(self.outcomes.rank < 5))

    @property
    def balanced_accuracy(self) -> float:
        return self.recall

    @cached_property
    def calibration_error(self) -> float:
        """The mean gap between confidence and accuracy, over 15 equal ranges of confidence."""
        confidence = self.outcomes.confidence.astype(np.float64)
        ranges = np.ceil(confidence * 15).astype(int).clip(1, 15)
        return float(np.abs(np.bincount(ranges, confidence - self.correct)).sum() / self.images)

    @cached_property
    def loss(self) -> float:
        return float(self.outcomes.loss.mean(dtype=np.float64))

    @property
    def precision(self) -> float:
        """A class that is never predicted counts as 0."""
        return float(np.mean(self.class_hits / np.maximum(self.class_guesses, 1)))

    @property
    def recall(self) -> float:
        return float(np.mean(self.class_hits / self.class_sizes))

    @property
    def f1(self) -> float:
        return float(np.mean(2 * self.class_hits / (self.class_sizes + self.class_guesses)))

    @property
    def accuracy_by_class(self) -> dict[str, float]:
        shares = (self.class_hits / self.class_sizes).tolist()
        return {self.class_names[output]: share for output, share in zip(self.present, shares, strict=True)}

    @cached_property
    def confusions(self) -> NDArray[np.int64]:
        """The confusion matrix's entries above zero, as rows of (true class, predicted class, count)."""
        pairs, counts = np.unique([self.targets, self.outcomes.predicted], axis=1, return_counts=True)
        return np.column_stack([*pairs, counts])

    @property
    def confusion_matrix(self) -> NDArray[np.int64]:
        """Rows are true classes and columns predictions, both in the order of `class_names`."""
        matrix = np.zeros((len(self.class_names),) * 2, dtype=np.int64)
        truths, answers, counts = self.confusions.T
        matrix[truths, answers] = counts
        return matrix


class StoredMetrics(Metrics):
    """From a results file, which keeps which images were right, but only counts of the answers."""

    def __init__(
        self,
        figures: dict[str, Any],
        correct: NDArray[np.bool_],
        targets: NDArray[np.int64],
        names: list[str],
        copies: NDArray[np.int64],
    ) -> None:
        self.copies = copies
        self._count(correct, targets, names)
        self.confusions = np.array(figures["confusions"])
        self.class_guesses = self._per_class(np.repeat(*self.confusions.T[1:]))
        self.top5_accuracy, self.loss = figures["top5_accuracy"], figures["loss"]
        self.calibration_error = figures["calibration_error"]

    def answers(self, places: NDArray[np.intp]) -> list[int]:
        return []


# These take counts, so that 56 right of a clean 80 is exactly the 0.7 that a bound names.
def robustness_index(hits: float, clean_hits: int) -> float:
    return hits / clean_hits


def degradation_rate(hits: float, clean_hits: int) -> float:
    return 100 * (clean_hits - hits) / clean_hits


def figure_from_hits(metric: str, hits: float, clean: Metrics) -> float:
    """The accuracy, index or degradation of a cell with that many right answers."""
    if metric == "accuracy":
        return hits / clean.images
    return (robustness_index if metric == "index" else degradation_rate)(hits, clean.hits)
