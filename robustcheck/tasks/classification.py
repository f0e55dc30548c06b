"""One right class for each image."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from robustcheck.data.imageset import ImageSet
from robustcheck.data.labels import Labels, map_labels
from robustcheck.errors import RobustcheckError, unknown
from robustcheck.models.loaded import LoadedModel
from robustcheck.tasks.metrics import SHARED
from robustcheck.tasks.outcomes import Columns, Metrics, Outcomes, proportion
from robustcheck.tasks.scores import Reading, are_probabilities, rows_of
from robustcheck.tasks.task import Options, Part, Task, Trial
from robustcheck.wording import details

METRICS = Metrics(SHARED)


class ClassOutcomes(Outcomes):
    metrics, default, mean = METRICS, "accuracy", "accuracy"

    @cached_property
    def confusions(self) -> NDArray[np.int64]:
        width = len(self.class_names)
        pairs, counts = np.unique(self.targets * width + self.columns["predicted"], return_counts=True)
        return np.column_stack([*np.divmod(pairs, width), counts])

    def is_of(self, classes: NDArray[np.int64]) -> NDArray[np.bool_]:
        return np.asarray(self.targets[:, None] == classes)

    @cached_property
    def class_guesses(self) -> NDArray[np.int64]:
        _, answers, counts = self.confusions.T
        return np.bincount(answers, counts, len(self.class_names))[self.present].astype(np.int64)

    @cached_property
    def distinct_class_sizes(self) -> NDArray[np.float64]:
        """How many distinct images each class is worth."""
        return self.class_sizes**2 / np.bincount(self.targets, self.copies)[self.present]

    @property
    def confusion_matrix(self) -> NDArray[np.int64]:
        """Rows are true classes and columns predictions, both in the order of `class_names`."""
        matrix = np.zeros((len(self.class_names),) * 2, dtype=np.int64)
        truths, answers, counts = self.confusions.T
        matrix[truths, answers] = counts
        return matrix


def classified(outcomes: Outcomes) -> ClassOutcomes:
    if not isinstance(outcomes, ClassOutcomes):
        raise RobustcheckError("That has a meaning only where each image has one class.")
    return outcomes


@METRICS.add("Top 5", proportion)
def top5_accuracy(outcomes: ClassOutcomes) -> Any:
    return np.mean(outcomes.columns["rank"] < 5)


@METRICS.add("")
def balanced_accuracy(outcomes: ClassOutcomes) -> Any:
    return outcomes.recall


@METRICS.add("Calibration", is_score=False)
def calibration_error(outcomes: ClassOutcomes) -> Any:
    """The mean gap between confidence and accuracy, over 15 equal ranges of confidence."""
    confidence = outcomes.columns["confidence"].astype(np.float64)
    ranges = np.ceil(confidence * 15).astype(int).clip(1, 15)
    return np.abs(np.bincount(ranges, confidence - outcomes.correct)).sum() / outcomes.images


class Classification(Task):
    name, outcomes = "classification", ClassOutcomes

    def __init__(self, model: LoadedModel, data: ImageSet, options: Options, trial: Trial) -> None:
        """Only the model's first answers tell how many classes it has, and what its scores are."""

        def more(first: Tensor) -> Iterator[Tensor]:
            """Logits can lie from 0 to 1 for some images, but hardly for images as unlike as these."""
            yield from trial.unusual_scores()
            if first.shape[1] == 1:  # There, the answers themselves depend on it.
                yield from trial.all_scores()

        def find() -> tuple[int, bool]:
            first = trial.first_scores()
            is_found = not model.scores and are_probabilities(first, more(first))
            return first.shape[1], is_found or model.scores == "probabilities"

        self.width, gives_probabilities = trial.noted("scores", find)
        require_width(
            model.name, classes := max(2, self.width), model.num_classes and max(2, model.num_classes)
        )
        self.labels = labels = self._labels(model, data, classes)
        allowed = tuple(labels.present.tolist()) if options.masked else None
        self.reading = Reading(gives_probabilities, allowed, self._thresholds(model))
        # `rank` is how many classes scored above the right one.
        self.row = [("predicted", "<i4"), ("loss", "<f4"), ("confidence", "<f4"), ("rank", "<i4")]
        if options.needs_outputs or self.width <= 2:
            self.row.append(("outputs", "<f4", (self.width,)))

    def _labels(self, model: LoadedModel, data: ImageSet, width: int) -> Labels:
        return map_labels(data, model.name, model.class_aliases, width)

    def _thresholds(self, model: LoadedModel) -> tuple[tuple[int, float], ...]:
        names, given = self.labels.names, model.threshold
        if given is None or (self.width == 1 and not isinstance(given, Mapping)):
            return () if given is None else ((1, given),)
        if not isinstance(given, Mapping) or len(given) > 1:
            raise RobustcheckError(
                t"{model.name} has {self.width} outputs, so its threshold must name the one class that it is "
                t"for, such as {details(threshold={names[-1]: 0.3})}."
            )
        return by_output(given, names)

    def rows(self, scores: Tensor, places: NDArray[np.intp]) -> Columns:
        return rows_of(scores.numpy(), self.labels.targets[places], self.reading)

    def completed(self, rows: Columns, part: Part, clean: Callable[[], Columns]) -> Columns:
        targets = self.labels.targets[part]
        return {**rows, "target": targets, "correct": rows["predicted"] == targets}


def by_output(thresholds: Mapping[str, float], names: list[str]) -> tuple[tuple[int, float], ...]:
    for name in thresholds:
        if name not in names:
            raise unknown("class in threshold:", name, names)
    return tuple((names.index(name), value) for name, value in thresholds.items())


def require_width(model: str, width: int, expected: int | None) -> None:
    if expected not in (None, width):
        raise RobustcheckError(f"{model} gives {width} scores an image, but has {expected} classes.")
