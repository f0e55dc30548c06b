"""Any number of classes for each image. It is right where all its labels are."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from robustcheck.data.imageset import ImageSet
from robustcheck.data.labels import map_labels
from robustcheck.errors import RobustcheckError
from robustcheck.models.loaded import LoadedModel
from robustcheck.tasks.classification import by_output, require_width
from robustcheck.tasks.metrics import SHARED
from robustcheck.tasks.outcomes import Columns, Metrics, Outcomes
from robustcheck.tasks.scores import Reading, outside_unit_range
from robustcheck.tasks.task import Options, Part, Task, Trial

METRICS = Metrics(SHARED, accuracy=SHARED["accuracy"]._replace(title="All labels right"))


class LabelOutcomes(Outcomes):
    metrics, default, mean = METRICS, "map", "accuracy"

    @cached_property
    def confusions(self) -> NDArray[np.int64]:
        """A label that was missed goes to a class after the last."""
        classes, hits = np.arange(self.targets.shape[1]), (self.targets & self.columns["predicted"]).sum(0)
        missed = np.column_stack([classes, np.full_like(classes, len(classes)), self.targets.sum(0) - hits])
        rows: NDArray[np.int64] = np.concatenate([np.column_stack([classes, classes, hits]), missed])
        return rows[rows[:, 2] > 0]

    def is_of(self, classes: NDArray[np.int64]) -> NDArray[np.bool_]:
        return self.targets[:, classes]

    @property
    def class_guesses(self) -> NDArray[np.int64]:
        return np.asarray(self.columns["predicted"].sum(0)[self.present])


class MultiLabel(Task):
    name, outcomes = "multilabel", LabelOutcomes

    def __init__(self, model: LoadedModel, data: ImageSet, options: Options, trial: Trial) -> None:
        def find() -> tuple[int, bool]:
            first = trial.first_scores()
            if model.scores or outside_unit_range(first).any():
                return first.shape[1], model.scores == "probabilities"
            return first.shape[1], not any(outside_unit_range(each).any() for each in trial.unusual_scores())

        if not data.is_multilabel:
            raise RobustcheckError(
                f"{data.name} has one label for each image, so the task is classification."
            )
        self.width, gives_probabilities = trial.noted("scores of labels", find)
        require_width(model.name, self.width, model.num_classes)
        # One row for each class finds that class's output.
        each_once = replace(data, labels=np.arange(data.labels.shape[1]), parent=None)
        labels = map_labels(each_once, model.name, model.class_aliases, self.width)
        self._targets = np.zeros((len(data), self.width), bool)
        for column, output in zip(data.labels.T, labels.targets, strict=True):
            self._targets[:, output] |= column > 0
        self.labels = replace(labels, targets=np.zeros(len(data), np.int64))
        given = 0.5 if model.threshold is None else model.threshold
        own = dict(by_output(given, labels.names)) if isinstance(given, Mapping) else {}
        usual = 0.5 if isinstance(given, Mapping) else given
        thresholds = tuple((output, own.get(output, usual)) for output in labels.present.tolist())
        self.reading = Reading(gives_probabilities, None, thresholds, is_multilabel=True)
        self.row = [("outputs", "<f4", (self.width,))]

    def rows(self, scores: Tensor, places: NDArray[np.intp]) -> Columns:
        return {"outputs": scores.numpy()}

    def completed(self, rows: Columns, part: Part, clean: Callable[[], Columns]) -> Columns:
        """Outputs that the data has no column for say nothing."""
        shares, present = self.reading.probabilities(rows["outputs"]), self.labels.present
        targets, predicted = self._targets[part], np.zeros(shares.shape, bool)
        predicted[:, present] = shares[:, present] >= [threshold for _, threshold in self.reading.thresholds]
        loss = -np.log(np.where(targets, shares, 1 - shares)[:, present].clip(1e-12)).mean(1)
        return {
            **rows,
            "predicted": predicted,
            "loss": loss,
            "target": targets,
            "correct": (predicted == targets).all(1),
        }
