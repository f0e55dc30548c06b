"""One model under one corruption at one severity: the `robustness` fixture."""

import numpy as np

from robustcheck.evaluation.grid import Grid, Point
from robustcheck.gates.bounds import RULES, Bound, Check, enforce, limits
from robustcheck.gates.changes import Baselines, Change
from robustcheck.gates.flips import describe_flips
from robustcheck.gates.judging import balance_advice, clean_advice, figure_name, judge
from robustcheck.gates.measurement import Measurement
from robustcheck.gates.subject import ReferenceModel, Subject
from robustcheck.wording import Text


class Cell(Measurement):
    def __init__(
        self,
        subject: Subject,
        grid: Grid,
        point: Point,
        reference: ReferenceModel | None,
        baselines: Baselines,
    ) -> None:
        super().__init__(subject, grid, point, reference)
        self.title, self._baselines = f"{self.model} {point}", baselines
        self.checks: list[Check] = []
        self.baseline_change: Change | None = None

    def __repr__(self) -> str:
        return f"<{self.title}>"

    def finish(self, judged: bool = False) -> None:
        """After a test. In a quick run, a cell that was judged needs no more than it has."""
        if self.is_quick and (judged or self.checks):
            self.sample(0)
        else:
            self.complete()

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
            judge(limit, [self], figure_name(RULES[limit.bound].figure, self.metric), confidence)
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
        checks, lines, changes = self._baselines.judge(self.subject, [(limit, [self], self.metric)])
        self.checks += checks
        self.baseline_change = next(iter(changes), None)
        enforce(self.title, checks, lambda: lines)

    def explain(self, checks: list[Check]) -> list[Text]:
        if self.is_quick:
            self.sample(0)
        seen = self.so_far
        part = f" on {seen.images} of them" if self.estimate else ""
        before = self.clean.correct[: seen.images]
        return [
            f"{self.metric.capitalize()} is {self.clean_score:.1%} on {self.clean.images} clean images "
            f"of {self.data}, and {seen.score:.1%}{part} under {self.treatment}.",
            *balance_advice(self.clean, seen, checks),
            *(
                clean_advice(self.subject, checks)
                or describe_flips(before, seen, self.subject.data.ids, np.arange(seen.images))
            ),
        ]
