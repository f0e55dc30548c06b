"""One right class for each image. Means over classes are over those that have images."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from robustcheck.data.imageset import ImageSet
from robustcheck.data.labels import map_labels
from robustcheck.errors import RobustcheckError
from robustcheck.models.loaded import LoadedModel
from robustcheck.tasks.outcomes import Columns, Metrics, Outcomes, Task, Trial, proportion
from robustcheck.tasks.scores import are_probabilities, outside_unit_range, rows_of, to_logits
from robustcheck.wording import details

METRICS = Metrics()


class ClassOutcomes(Outcomes):
    metrics, metric = METRICS, "accuracy"

    @cached_property
    def present(self) -> NDArray[np.int64]:
        return np.unique(self.targets)

    def _per_class(self, outputs: NDArray[np.integer]) -> NDArray[np.int64]:
        return np.bincount(outputs, minlength=len(self.class_names))[self.present]

    @cached_property
    def class_sizes(self) -> NDArray[np.int64]:
        return self._per_class(self.targets)

    @cached_property
    def class_hits(self) -> NDArray[np.int64]:
        return self._per_class(self.targets[self.correct])

    @cached_property
    def class_guesses(self) -> NDArray[np.int64]:
        return self._per_class(np.repeat(*self.confusions.T[1:]))

    @cached_property
    def distinct_class_sizes(self) -> NDArray[np.float64]:
        """How many distinct images each class is worth."""
        return self.class_sizes**2 / np.bincount(self.targets, self.copies)[self.present]

    @property
    def accuracy_by_class(self) -> dict[str, float]:
        shares = (self.class_hits / self.class_sizes).tolist()
        return {self.class_names[output]: share for output, share in zip(self.present, shares, strict=True)}

    @cached_property
    def confusions(self) -> NDArray[np.int64]:  # type: ignore[override]
        width = len(self.class_names)
        pairs, counts = np.unique(self.targets * width + self.columns["predicted"], return_counts=True)
        return np.column_stack([*np.divmod(pairs, width), counts])

    @property
    def confusion_matrix(self) -> NDArray[np.int64]:
        """Rows are true classes and columns predictions, both in the order of `class_names`."""
        matrix = np.zeros((len(self.class_names),) * 2, dtype=np.int64)
        truths, answers, counts = self.confusions.T
        matrix[truths, answers] = counts
        return matrix


def classified(outcomes: Outcomes) -> ClassOutcomes:
    """For what has a meaning only with one right class for each image."""
    if not isinstance(outcomes, ClassOutcomes):
        raise RobustcheckError("That is only for classification.")
    return outcomes


@METRICS.add("Accuracy", proportion)
def accuracy(outcomes: ClassOutcomes) -> Any:
    return outcomes.hits / outcomes.images


@METRICS.add("Loss")
def loss(outcomes: ClassOutcomes) -> Any:
    return outcomes.columns["loss"].mean(dtype=np.float64)


@METRICS.add("Precision")
def precision(outcomes: ClassOutcomes) -> Any:
    """A class that is never predicted counts as 0."""
    return np.mean(outcomes.class_hits / np.maximum(outcomes.class_guesses, 1))


@METRICS.add("Recall")
def recall(outcomes: ClassOutcomes) -> Any:
    return np.mean(outcomes.class_hits / outcomes.class_sizes)


@METRICS.add("F1")
def f1(outcomes: ClassOutcomes) -> Any:
    return np.mean(2 * outcomes.class_hits / (outcomes.class_sizes + outcomes.class_guesses))


@METRICS.add("Top 5", proportion)
def top5_accuracy(outcomes: ClassOutcomes) -> Any:
    return np.mean(outcomes.columns["rank"] < 5)


@METRICS.add("")
def balanced_accuracy(outcomes: ClassOutcomes) -> Any:
    return outcomes.recall


@METRICS.add("Calibration")
def calibration_error(outcomes: ClassOutcomes) -> Any:
    """The mean gap between confidence and accuracy, over 15 equal ranges of confidence."""
    confidence = outcomes.columns["confidence"].astype(np.float64)
    ranges = np.ceil(confidence * 15).astype(int).clip(1, 15)
    return np.abs(np.bincount(ranges, confidence - outcomes.correct)).sum() / outcomes.images


class Classification(Task):
    name, outcomes = "classification", ClassOutcomes
    # `rank` is how many classes scored above the right one.
    row: ClassVar = [("predicted", "<i4"), ("loss", "<f4"), ("confidence", "<f4"), ("rank", "<i4")]

    def __init__(self, model: LoadedModel, data: ImageSet, masked: bool, trial: Trial) -> None:
        """Only the model's first answers tell how many classes it has, and what its scores are."""

        def more(first: Tensor) -> Iterator[Tensor]:
            """Logits can lie from 0 to 1 for some images, but hardly for images as unlike as these."""
            yield from trial.unusual_scores()
            if first.shape[1] == 1:  # There, the answers themselves depend on it.
                yield from trial.all_scores()

        def find() -> tuple[int, bool]:
            first = trial.first_scores()
            is_found = not model.scores and are_probabilities(first, more(first))
            return max(2, first.shape[1]), is_found or model.scores == "probabilities"

        self._model, self._ids = model.name, data.ids
        width, self._gives_probabilities = trial.noted("scores", find)
        self._require_width(width, model.num_classes and max(2, model.num_classes))
        self.labels = map_labels(data, model.name, model.class_aliases, width)
        self.allowed = self.labels.present if masked else None
        self.key = self._gives_probabilities, masked and self.labels.present.tolist()

    def _require_width(self, width: int, expected: int | None) -> None:
        if expected not in (None, width):
            raise RobustcheckError(
                f"{self._model} gives {width} scores an image, but has {expected} classes."
            )

    def rows(self, scores: Tensor, places: NDArray[np.intp], title: str) -> Columns:
        if self._gives_probabilities and len(outside := np.flatnonzero(outside_unit_range(scores))):
            raise RobustcheckError(
                t"The scores of {self._model} were taken for probabilities, but those for image "
                t"{self._ids[places[outside[0]]]} under {title} are not from 0 to 1. If they are logits, "
                t"give {details(scores='logits')}."
            )
        logits = to_logits(scores, self._gives_probabilities)
        self._require_width(logits.shape[1], len(self.labels.names))
        return rows_of(logits, self.labels.targets[places], self.allowed)

    def completed(self, rows: Columns) -> Columns:
        targets = self.labels.targets[: len(rows["predicted"])]
        return {**rows, "target": targets, "correct": rows["predicted"] == targets}
