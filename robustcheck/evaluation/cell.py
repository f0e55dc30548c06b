"""One model under one corruption at one severity: the `robustness` fixture."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robustcheck.corruptions.treatment import Treatment
from robustcheck.evaluation.changes import Baselines, Change
from robustcheck.evaluation.grid import Grid
from robustcheck.evaluation.judging import against_clean, balance_advice, clean_advice, judge
from robustcheck.evaluation.quick import Glance, glance
from robustcheck.evaluation.subject import Rival, Subject
from robustcheck.files import portable
from robustcheck.gates.bounds import RULES, Bound, Check, Point, enforce, limits
from robustcheck.gates.flips import describe_flips
from robustcheck.gates.intervals import Interval
from robustcheck.gates.mce import Reference, alexnet
from robustcheck.gates.metrics import Metrics, degradation_rate, robustness_index


class Cell:
    """The model runs when the first figure is read."""

    def __init__(
        self, subject: Subject, grid: Grid, point: Point, rival: Rival | None, baselines: Baselines
    ) -> None:
        self.subject = subject
        self.grid = grid
        self.point = point
        self._rival = rival
        self.model = subject.model.name
        self.data = subject.data.name
        self.corruption, self.group, self.severity = point
        self._baselines = baselines
        self.checks: list[Check] = []
        self.baseline_change: Change | None = None
        self._glance: Glance | None = None

    def __repr__(self) -> str:
        return f"<{self.title}>"

    @property
    def title(self) -> str:
        return f"{self.model} {self.point}"

    @property
    def suite(self) -> str:
        return self.grid.suite_for(self.subject).name + (" archive" if self.grid.archive else "")

    @property
    def treatment(self) -> Treatment:
        return self.grid.suite_for(self.subject).treatment(self.corruption, self.severity)

    @property
    def parameters(self) -> dict[str, Any]:
        return dict(self.treatment.parameters)

    @cached_property
    def facts(self) -> dict[str, Any]:
        """What was done to the images."""
        signature = self.subject.signature(self.treatment)
        return {
            "suite": self.suite,
            "corruption": self.corruption,
            "severity": self.severity,
            "parameters": portable(self.parameters),
            "corruption_version": self.treatment.corruption.version,
            "jpeg_pass": self.treatment.saved_at,
            **({"signature": signature} if signature else {}),
        }

    @cached_property
    def clean(self) -> Metrics:
        """Every figure starts here, so this is where a changed model is noticed."""
        for subject in filter(None, (self.subject, self._rival)):
            subject.forget_if_changed()
        if self.subject.workshop.cluster:
            self._send_ahead()
        return self.subject.clean

    def _send_ahead(self) -> None:
        """Tests ask for one cell at a time, and a cluster needs them all at once.

        That waits for a second cell, since a fixture may make its model anew for each test.
        """
        grid = self.grid
        suite, selected = (
            grid.suite_for(self.subject),
            self.subject.workshop.selected.get(grid.key, grid.points),
        )
        for subject in (each for each in (self.subject, self._rival) if isinstance(each, Subject)):
            passes = subject.passes
            passes.cells_read[grid.key] += 1
            if (count := passes.cells_read[grid.key]) <= 2:
                points = [self.point] if count == 1 else [each for each in grid.points if each in selected]
                passes.send_ahead(suite.treatment(each.corruption, each.severity) for each in points)

    @cached_property
    def corrupted(self) -> Metrics:
        # A fault that clean images show too should not be blamed on a corruption.
        self.reference  # noqa: B018
        return self.subject.measure(self.treatment)

    def complete(self) -> None:
        """Run the model on whichever images it has not seen."""
        self.corrupted  # noqa: B018

    def glance(self, at_least: int) -> Glance:
        """In a quick run: run the model on the first images only."""
        self.clean  # noqa: B018
        self._glance = glance(self, at_least)
        if not self._glance.is_estimate:
            self.complete()
        return self._glance

    def finish(self, judged: bool = False) -> None:
        """After a test. In a quick run, a cell that was judged needs no more than it has."""
        if self.subject.allowance and (judged or self.checks):
            self.glance(0)
        else:
            self.complete()

    @property
    def estimate(self) -> Glance | None:
        """What is known of a cell that stopped early."""
        unfinished = self._glance and self._glance.is_estimate and "corrupted" not in vars(self)
        return self._glance if unfinished else None

    @property
    def so_far(self) -> Metrics:
        return self.estimate.sample if self.estimate else self.corrupted

    @property
    def was_read(self) -> bool:
        return "clean" in vars(self)

    @property
    def is_measured(self) -> bool:
        return "corrupted" in vars(self) or self._glance is not None

    @cached_property
    def reference(self) -> Reference | None:
        """What mCE sets this cell against: the model that the user named, or AlexNet on ImageNet."""
        self.clean  # noqa: B018
        if self._rival:
            return self._rival.as_reference(self.treatment)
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
        self.require_index()
        return robustness_index(self.corrupted.hits, self.clean.hits)

    @property
    def degradation(self) -> float:
        """The share of clean accuracy that is lost, in percent."""
        self.require_index()
        return degradation_rate(self.corrupted.hits, self.clean.hits)

    @property
    def accuracy_interval(self) -> Interval:
        """At 95%, as are the others."""
        return self.corrupted.accuracy_interval

    @property
    def clean_accuracy_interval(self) -> Interval:
        return self.clean.accuracy_interval

    @property
    def index_interval(self) -> Interval:
        self.require_index()
        return against_clean([self]).ratio_interval()

    @property
    def top5_accuracy(self) -> float:
        return self.corrupted.top5_accuracy

    @property
    def balanced_accuracy(self) -> float:
        return self.corrupted.balanced_accuracy

    @property
    def calibration_error(self) -> float:
        return self.corrupted.calibration_error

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

    def require_index(self) -> None:
        self.clean  # noqa: B018
        self.subject.require_index()

    def check(
        self,
        *,
        min_index: Bound = None,
        min_accuracy: Bound = None,
        max_degradation: Bound = None,
        min_clean_accuracy: Bound = None,
        confidence: float | None = None,
    ) -> None:
        """Fail unless every bound holds. Each is a number, or a table by corruption, group or severity.

        With `confidence`, the whole of that interval must be within the bound.
        """
        __tracebackhide__ = True
        bounds = {
            "min_index": min_index,
            "min_accuracy": min_accuracy,
            "max_degradation": max_degradation,
            "min_clean_accuracy": min_clean_accuracy,
        }
        checks = [
            judge(limit, [self], RULES[limit.bound].metric.replace("_", " "), confidence)
            for limit in limits(bounds, self.grid.points)
            if self.point in limit.points
        ]
        if all(check.passed for check in checks):
            self.require_index()
        self.checks += checks
        enforce(self.title, checks, lambda: self.explain(checks))

    def check_baseline(self, *, max_drop: Bound) -> None:
        """Fail if its accuracy, or clean accuracy, fell by more than `max_drop`: 0.02 is two points."""
        __tracebackhide__ = True
        (limit,) = (
            each for each in limits({"max_drop": max_drop}, self.grid.points) if self.point in each.points
        )
        checks, lines, changes = self._baselines.judge(self.subject, [(limit, [self], "accuracy")])
        self.checks += checks
        self.baseline_change = next(iter(changes), None)
        enforce(self.title, checks, lambda: lines)

    def explain(self, checks: list[Check]) -> list[str]:
        if self.subject.allowance:
            self.glance(0)
        seen = self.so_far
        part = f" on {seen.images} of them" if self.estimate else ""
        before = self.clean.correct[: seen.images]
        return [
            f"Accuracy is {self.clean_accuracy:.1%} on {self.clean.images} clean images of {self.data}, "
            f"and {seen.accuracy:.1%}{part} under {self.treatment}.",
            *balance_advice(self.clean, seen, checks),
            *(
                clean_advice(self.subject, checks)
                or describe_flips(before, seen, self.subject.data.ids, np.arange(seen.images))
            ),
        ]
