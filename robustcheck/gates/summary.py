"""One model over the whole declared grid: the `robustness_summary` fixture."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

from robustcheck.errors import RobustcheckError
from robustcheck.evaluation.grid import Grid
from robustcheck.gates.bounds import RULES, Bound, Check, Limit, limits
from robustcheck.gates.breaking import BreakingPoint, find_breaking_point
from robustcheck.gates.cell import Cell
from robustcheck.gates.changes import Baselines
from robustcheck.gates.classes import Verdict
from robustcheck.gates.drops import Change
from robustcheck.gates.judged import Judged, slices_of
from robustcheck.gates.judging import is_of_balance, judge_limit
from robustcheck.gates.mce import mean_corruption_error
from robustcheck.gates.means import against_clean, mean_interval, mean_of, means_by_group, worst_of
from robustcheck.gates.quick import Pool, sample_all, settle
from robustcheck.gates.subject import ReferenceModel, Subject
from robustcheck.stats.intervals import Interval
from robustcheck.wording import Text, keywords


class Summary(Judged):
    """Reading a figure runs whichever cells have not run yet."""

    def __init__(
        self, subject: Subject, grid: Grid, reference: ReferenceModel | None, baselines: Baselines
    ) -> None:
        super().__init__()
        self.subject, self.grid, self._baselines = subject, grid, baselines
        self.model, self.data, self.metric = subject.name, subject.data.name, subject.metric
        self.cells = [Cell(subject, grid, point, reference, baselines) for point in grid.points]
        self.title = f"{self.model} over {len(self.cells)} cells"
        self.baseline_change: Change | None = None
        self.breaking_points: list[BreakingPoint] = []

    @cached_property
    def slices(self) -> dict[str, dict[str, Summary]]:
        """By name and value. Each has a summary's figures, and its checks count as this one's."""

        def part(name: str, value: str) -> Summary:
            made = copy.copy(self)
            made.cells = [cell.slices[name][value] for cell in self.cells]
            return made

        return slices_of(self.subject, part)

    @property
    def was_read(self) -> bool:
        return any(cell.was_read for cell in self.cells)

    @property
    def uses_grid(self) -> bool:
        """False for a test that only looked for breaking points, which need no cell."""
        return bool(self.checks) or not self.breaking_points or all(cell.is_measured for cell in self.cells)

    def finish(self) -> None:
        if self.checks and self.cells[0].is_quick:
            with self.subject.undisturbed():
                sample_all(self.cells)
        elif self.uses_grid:
            for cell in self.cells:
                cell.finish()

    @property
    def clean_accuracy(self) -> float:
        return float(self.cells[0].clean_accuracy)

    @property
    def clean_score(self) -> float:
        return self.cells[0].clean_score

    @property
    def mean_score(self) -> float:
        return mean_of(self.cells, "score")

    @property
    def mean_accuracy(self) -> float:
        return mean_of(self.cells, "accuracy")

    @property
    def mean_index(self) -> float:
        return mean_of(self.cells, "index")

    @property
    def mean_accuracy_interval(self) -> Interval:
        return against_clean(self.cells[0].clean.correct, self.cells[0].clean.copies, self.cells).interval(
            "score"
        )

    @property
    def mean_score_interval(self) -> Interval:
        return self._interval("score")

    @property
    def mean_index_interval(self) -> Interval:
        self.cells[0].require_index()
        return self._interval("index")

    def _interval(self, figure: str) -> Interval:
        clean = self.cells[0].clean
        return mean_interval(clean, clean.copies, self.cells, figure)

    @property
    def worst(self) -> Cell:
        return worst_of(self.cells)

    @property
    def mean_index_by_group(self) -> dict[str, float]:
        return means_by_group(self.cells, "index")

    @property
    def mean_score_by_group(self) -> dict[str, float]:
        return means_by_group(self.cells, "score")

    @property
    def mean_accuracy_by_group(self) -> dict[str, float]:
        return means_by_group(self.cells, "accuracy")

    @property
    def mce(self) -> float:
        """Mean corruption error, in percent of the reference model's. Lower is better."""
        return self._mce((cell.accuracy for cell in self.suite_cells), relative=False)

    @property
    def relative_mce(self) -> float:
        return self._mce((cell.accuracy for cell in self.suite_cells), relative=True)

    @property
    def suite_cells(self) -> list[Cell]:
        """The cells that make up the suite itself, or none if the grid leaves any of them out."""
        suite = self.cells[0].table
        cells = [cell for cell in self.cells if cell.corruption in suite.members]
        return cells if len(cells) == sum(len(suite.row(name)) for name in suite.members) else []

    def require_mce(self) -> None:
        """It runs one cell at most."""
        if not (cells := self.suite_cells) or cells[0].scope:
            raise RobustcheckError(
                t"mCE is defined over the whole of suite {self.cells[0].suite}, and this grid is a part. "
                t"Leave out {keywords(corruptions='')} and {keywords(severities='')}, or bound the mean "
                t"index."
            )
        if cells[0].reference is None:
            raise RobustcheckError(
                t"mCE needs a reference model. AlexNet is that only for ImageNet's 1,000 classes under "
                t"imagenet-c, unmasked. Name one with {keywords(reference='')}."
            )

    def _mce(self, accuracies: Iterable[float], relative: bool) -> float:
        self.require_mce()
        return mean_corruption_error(self.suite_cells, accuracies, relative)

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
        min_worst_index: Bound = None,
        max_mce: float | None = None,
        max_relative_mce: float | None = None,
        confidence: float | None = None,
    ) -> None:
        """Bound means: a number that of the whole grid, a table's entry that of the cells it matches."""
        bounds = {name: bound for name, bound in locals().items() if name in RULES}
        __tracebackhide__ = True
        spread = limits(bounds, self.grid.points)
        with self.subject.undisturbed():
            verdicts = [self._judge(limit, confidence) for limit in spread]
        if all(check.passed for each in verdicts for check in each.checks):
            self.cells[0].require_passable()
        self._enforce(verdicts, self._explain)

    def _explain(self, checks: list[Check]) -> list[Text]:
        self.finish()
        is_balanced = is_of_balance(checks)
        worst = min(self.cells, key=lambda cell: cell.so_far.recall if is_balanced else cell.so_far.score)
        return [f"The worst cell is {worst.point}.", *worst.explain(checks)]

    def check_baseline(self, *, max_drop: Bound = None, max_class_drop: Bound = None) -> None:
        """Fail if the mean score or a class's recall fell by more, or the clean images' did."""
        __tracebackhide__ = True
        spread = limits({"max_drop": max_drop, "max_class_drop": max_class_drop}, self.grid.points)
        with self.subject.undisturbed():
            found = self._baselines.judge([(limit, self._under(limit), _mean(limit)) for limit in spread])
        self.baseline_change = found.changes[0] if len(found.changes) == 1 else None
        self._enforce(found.verdicts, lambda _: found.lines)

    def breaking_point(
        self, corruption: str, *, min_index: float, values: Sequence[float] | None = None
    ) -> BreakingPoint:
        """Find the strength at which the index falls under `min_index`. It need not be one in the grid."""
        if self.cells[0].scope:
            raise RobustcheckError("A breaking point is of all the images, not of a slice.")
        self.cells[0].require_index()
        self.breaking_points.append(find_breaking_point(self.subject, corruption, min_index, values))
        return self.breaking_points[-1]

    def _under(self, limit: Limit) -> list[Cell]:
        return [cell for cell in self.cells if cell.point in limit.points]

    def _judge(self, limit: Limit, confidence: float | None) -> Verdict:
        if limit.bound.endswith("mce"):
            return Verdict([self._judge_mce(limit, confidence)], [])
        if limit.bound == "min_worst_index":
            cells = self._under(limit)
            checks = [judge_limit(limit, [cell], "worst", confidence).checks[0] for cell in cells]
            checks = [
                replace(each, figure=f"{each.figure} ({cell.point})")
                for each, cell in zip(checks, cells, strict=True)
            ]
            return Verdict([min(checks, key=lambda check: (check.passed, check.value))], [])
        return judge_limit(limit, self._under(limit), _mean(limit), confidence)

    def _judge_mce(self, limit: Limit, confidence: float | None) -> Check:
        if limit.keys or confidence is not None:
            raise RobustcheckError(f"{limit.bound} must be one number, and has no interval for confidence=.")
        relative, images = limit.bound != "max_mce", len(self.subject.data)
        check = Check(limit.bound, limit.value, "relative mCE" if relative else "mCE", 0)
        if self.cells[0].is_quick and (cells := self.suite_cells):
            pools = [Pool([cell]) for cell in cells]
            if settled := settle(
                pools, check, lambda counts: self._mce((n / images for n in counts), relative)
            ):
                return settled
        return replace(check, value=self.relative_mce if relative else self.mce)


def _mean(limit: Limit) -> str:
    return " ".join([*(f"severity {key}" if key.isdecimal() else key for key in limit.keys), "mean"])
