"""One model under one corruption at one severity: the `robustness` fixture."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from robustcheck.errors import RobustcheckError
from robustcheck.evaluation.grid import Grid, Point
from robustcheck.gates.bounds import RULES, Bound, Check, limits
from robustcheck.gates.changes import Baselines
from robustcheck.gates.drops import Change
from robustcheck.gates.flips import describe_flips, describe_labels
from robustcheck.gates.judged import Judged, slices_of
from robustcheck.gates.judging import balance_advice, clean_advice, judge_limit
from robustcheck.gates.measurement import Measurement
from robustcheck.gates.quick import sample_all
from robustcheck.gates.subject import ReferenceModel, Subject, places_of
from robustcheck.tasks.outcomes import Outcomes
from robustcheck.wording import Text


class Cell(Measurement, Judged):
    def __init__(
        self,
        subject: Subject,
        grid: Grid,
        point: Point,
        reference: ReferenceModel | None,
        baselines: Baselines,
    ) -> None:
        Measurement.__init__(self, subject, grid, point, reference)
        Judged.__init__(self)
        self.title, self._baselines = f"{self.model} {point}", baselines
        self.baseline_change: Change | None = None

    @cached_property
    def slices(self) -> dict[str, dict[str, Cell]]:
        """By name and value. Each has a cell's figures and checks."""
        return slices_of(self.subject, lambda name, value: Slice(self, name, value, self._baselines))

    def finish(self) -> None:
        """After a test. In a quick run, a cell that was judged needs no more than it has."""
        if not (self.is_quick and self.checks):
            self.complete()
        elif self.is_measured:
            self.sample(0)
        else:
            sample_all([self])

    def check(
        self,
        *,
        min_index: Bound = None,
        min_accuracy: Bound = None,
        max_degradation: Bound = None,
        min_clean_accuracy: Bound = None,
        min_score: Bound = None,
        min_clean_score: Bound = None,
        min_recall: Bound = None,
        min_class_index: Bound = None,
        confidence: float | None = None,
    ) -> None:
        """Fail unless every bound holds. Each is a number, or a table by corruption, group or severity.

        `min_recall` and `min_class_index` hold for every class, or are dicts of such bounds by class.
        With `confidence`, the whole of that interval must be within the bound.
        """
        bounds = {name: bound for name, bound in locals().items() if name in RULES}
        __tracebackhide__ = True
        spread = [limit for limit in limits(bounds, self.grid.points) if self.point in limit.points]
        with self.subject.undisturbed():
            verdicts = [judge_limit(limit, [self], "", confidence) for limit in spread]
        if all(check.passed for each in verdicts for check in each.checks):
            self.require_passable()
        self._enforce(verdicts, self.explain)

    def check_baseline(self, *, max_drop: Bound = None, max_class_drop: Bound = None) -> None:
        """Fail if its score or a class's recall fell by more, here or on clean images. 0.02 is two points."""
        __tracebackhide__ = True
        spread = limits({"max_drop": max_drop, "max_class_drop": max_class_drop}, self.grid.points)
        with self.subject.undisturbed():
            found = self._baselines.judge(
                [(limit, [self], "") for limit in spread if self.point in limit.points]
            )
        self.baseline_change = next(iter(found.changes), None)
        self._enforce(found.verdicts, lambda _: found.lines)

    def explain(self, checks: list[Check]) -> list[Text]:
        if self.is_quick and not self.is_measured:
            sample_all([self])
        seen, ids = self.so_far, self.image_ids
        part = f" on {seen.images} of them" if self.estimate else ""
        before, title = self.clean.correct[self.seen], self.clean.chosen.title or self.metric
        flips = describe_flips(before, seen, [ids[at] for at in self.seen], np.arange(seen.images))
        advice: Sequence[Text] = clean_advice(self.subject, checks)
        return [
            f"{title} is {self.clean.score:.1%} on {self.clean.images} clean images "
            f"of {f'{self.data} {self.scope}'.strip()}, and {seen.score:.1%}{part} under {self.treatment}.",
            *balance_advice(self.clean, seen, checks),
            *(advice or [*describe_labels(self.clean, seen), *flips]),
        ]


class Slice(Cell):
    """Some of a cell's images. Its checks count as that cell's."""

    def __init__(self, whole: Cell, name: str, value: str, baselines: Baselines) -> None:
        super().__init__(whole.subject, whole.grid, whole.point, None, baselines)
        self._whole, self._part, self.scope = whole, (name, value), f"{name} {value}"
        self.checks, self.notes = whole.checks, whole.notes

    @cached_property
    def places(self) -> NDArray[np.intp]:
        return places_of(self.subject, *self._part)

    @cached_property
    def clean(self) -> Outcomes:
        return self.subject.sliced(self._whole.clean, None, *self._part)

    @cached_property
    def corrupted(self) -> Outcomes:
        return self.subject.sliced(self._whole.corrupted, self.treatment, *self._part)

    @property
    def is_quick(self) -> bool:
        return False

    @property
    def slices(self) -> dict[str, dict[str, Cell]]:
        raise RobustcheckError("A slice has no slices. Declare one whose function tells both things.")

    def require_passable(self) -> None:
        self._whole.require_index()

    def require_index(self) -> None:
        self.require_passable()
        if reason := self.subject.slice_refusal(self.clean, *self._part):
            raise RobustcheckError(
                f"{self.model} has no index on {self.scope}: {reason} Bound it with min_score."
            )
