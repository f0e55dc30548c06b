"""One model under one corruption at one severity: the `robustness` fixture."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robustcheck.corruptions.treatment import Treatment
from robustcheck.errors import RobustcheckError
from robustcheck.evaluation.grid import Grid
from robustcheck.evaluation.subject import Subject
from robustcheck.gates.bounds import RULES, Bound, Check, Point, enforce, limits
from robustcheck.gates.mce import Reference, alexnet
from robustcheck.gates.metrics import Metrics, degradation_rate, robustness_index


class Cell:
    """The model runs when the first figure is read."""

    def __init__(self, subject: Subject, grid: Grid, point: Point, rival: Subject | None) -> None:
        self.subject = subject
        self.grid = grid
        self.point = point
        self._rival = rival
        self.model = subject.model.name
        self.data = subject.data.name
        self.corruption, self.group, self.severity = point
        self.checks: list[Check] = []

    def __repr__(self) -> str:
        return f"<{self.model} {self.point}>"

    @property
    def suite(self) -> str:
        return self.grid.suite_for(self.subject).name + (" archive" if self.grid.archive else "")

    @property
    def treatment(self) -> Treatment:
        return self.grid.suite_for(self.subject).treatment(self.corruption, self.severity)

    @property
    def parameters(self) -> dict[str, Any]:
        return dict(self.treatment.parameters)

    @property
    def clean(self) -> Metrics:
        return self.subject.clean

    @cached_property
    def corrupted(self) -> Metrics:
        # A fault that clean images show too should not be blamed on a corruption.
        self.clean, self.reference  # noqa: B018
        return self.subject.measure(self.treatment)

    def complete(self) -> None:
        """Run the model on whichever images it has not seen."""
        self.corrupted  # noqa: B018

    @property
    def is_measured(self) -> bool:
        """Whether its figures can be read without running a model."""
        subjects = filter(None, (self.subject, self._rival))
        return all(each.has_measured(None) and each.has_measured(self.treatment) for each in subjects)

    @cached_property
    def reference(self) -> Reference | None:
        """What mCE sets this cell against: the model that the user named, or AlexNet on ImageNet."""
        if rival := self._rival:
            clean_accuracy = rival.clean.accuracy
            return Reference(rival.model.name, rival.measure(self.treatment).accuracy, clean_accuracy)
        on_imagenet = self.suite.startswith("imagenet-c") and self.subject.is_imagenet
        return alexnet(self.corruption, self.severity) if on_imagenet else None

    @property
    def images(self) -> int:
        return self.corrupted.images

    @property
    def accuracy(self) -> float:
        return self.corrupted.accuracy

    @property
    def clean_accuracy(self) -> float:
        return self.clean.accuracy

    @property
    def index(self) -> float:
        """Corrupted accuracy over clean accuracy."""
        clean_hits = self._clean_hits()
        return robustness_index(self.corrupted.hits, clean_hits)

    @property
    def degradation(self) -> float:
        """The share of clean accuracy that is lost, in percent."""
        clean_hits = self._clean_hits()
        return degradation_rate(self.corrupted.hits, clean_hits)

    @property
    def loss(self) -> float:
        return self.corrupted.loss

    @property
    def precision(self) -> float:
        return self.corrupted.precision

    @property
    def recall(self) -> float:
        return self.corrupted.recall

    @property
    def f1(self) -> float:
        return self.corrupted.f1

    @property
    def accuracy_by_class(self) -> dict[str, float]:
        return self.corrupted.accuracy_by_class

    @property
    def classes(self) -> list[str]:
        """The name of each of the model's outputs."""
        return list(self.clean.class_names)

    @property
    def confusion_matrix(self) -> NDArray[np.int64]:
        return self.corrupted.confusion_matrix

    def _clean_hits(self) -> int:
        if self.subject.refusal:
            raise RobustcheckError(f"{self.model} on {self.data} has no index: {self.subject.refusal}")
        return self.clean.hits

    def check(
        self,
        *,
        min_index: Bound = None,
        min_accuracy: Bound = None,
        max_degradation: Bound = None,
        min_clean_accuracy: Bound = None,
    ) -> None:
        """Fail unless every bound holds. Each is a number, or a table by corruption, group or severity."""
        __tracebackhide__ = True
        bounds = {
            "min_index": min_index,
            "min_accuracy": min_accuracy,
            "max_degradation": max_degradation,
            "min_clean_accuracy": min_clean_accuracy,
        }
        checks = []
        for limit in limits(bounds, self.grid.points):
            if self.point in limit.points:
                metric = RULES[limit.bound].metric
                checks.append(
                    Check(limit.bound, limit.value, metric.replace("_", " "), getattr(self, metric))
                )
        self.checks += checks
        context = (
            f"Accuracy is {self.clean_accuracy:.1%} on {self.images} clean images of {self.data}, "
            f"and {self.accuracy:.1%} under {self.treatment}."
        )
        enforce(f"{self.model} {self.point}", checks, context)
