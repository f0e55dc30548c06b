"""One model over the whole declared grid: the `robustness_summary` fixture."""

from collections.abc import Iterable, Iterator, Sequence
from statistics import mean

from robustcheck.errors import RobustcheckError
from robustcheck.evaluation.breaking import BreakingPoint, find_breaking_point
from robustcheck.evaluation.cell import Cell
from robustcheck.evaluation.changes import Baselines, Change
from robustcheck.evaluation.grid import Grid
from robustcheck.evaluation.judging import against_clean, judge
from robustcheck.evaluation.quick import settle_figure
from robustcheck.evaluation.subject import Rival, Subject
from robustcheck.gates.bounds import RULES, Bound, Check, Limit, enforce, limits
from robustcheck.gates.intervals import Interval
from robustcheck.gates.mce import Comparison, mean_corruption_error


class Summary:
    """Reading a figure runs whichever cells have not run yet."""

    def __init__(self, subject: Subject, grid: Grid, rival: Rival | None, baselines: Baselines) -> None:
        self.subject = subject
        self.grid = grid
        self.model = subject.model.name
        self.data = subject.data.name
        self.cells = [Cell(subject, grid, point, rival, baselines) for point in grid.points]
        self._baselines = baselines
        self.checks: list[Check] = []
        self.baseline_change: Change | None = None
        self.breaking_points: list[BreakingPoint] = []

    def __repr__(self) -> str:
        return f"<{self.title}>"

    @property
    def was_read(self) -> bool:
        return any(cell.was_read for cell in self.cells)

    @property
    def uses_grid(self) -> bool:
        """False for a test that only looked for breaking points, which need no cell."""
        return bool(self.checks) or not self.breaking_points or all(cell.is_measured for cell in self.cells)

    def finish(self) -> None:
        for cell in self.cells if self.uses_grid else []:
            cell.finish(judged=bool(self.checks))

    @property
    def clean_accuracy(self) -> float:
        return self.cells[0].clean_accuracy

    @property
    def mean_accuracy(self) -> float:
        return mean(cell.accuracy for cell in self.cells)

    @property
    def mean_index(self) -> float:
        return mean(cell.index for cell in self.cells)

    @property
    def mean_accuracy_interval(self) -> Interval:
        return against_clean(self.cells).interval("accuracy")

    @property
    def mean_index_interval(self) -> Interval:
        self.cells[0].require_index()
        return against_clean(self.cells).ratio_interval()

    @property
    def worst(self) -> Cell:
        """The cell with the lowest accuracy, and so the lowest index."""
        return min(self.cells, key=lambda cell: cell.accuracy)

    @property
    def mean_index_by_group(self) -> dict[str, float]:
        return self._by_group("index")

    @property
    def mean_accuracy_by_group(self) -> dict[str, float]:
        return self._by_group("accuracy")

    def _by_group(self, metric: str) -> dict[str, float]:
        groups = dict.fromkeys(cell.group for cell in self.cells)
        return {group: mean(getattr(c, metric) for c in self.cells if c.group == group) for group in groups}

    @property
    def mce(self) -> float:
        """Mean corruption error, in percent of the reference model's. Lower is better."""
        return mean_corruption_error(self._comparisons(cell.accuracy for cell in self.suite_cells))

    @property
    def relative_mce(self) -> float:
        return mean_corruption_error(self._comparisons(cell.accuracy for cell in self.suite_cells), True)

    @property
    def suite_cells(self) -> list[Cell]:
        """The cells that make up the suite itself, or none if the grid leaves any of them out."""
        suite = self.grid.suite_for(self.subject)
        cells = [cell for cell in self.cells if cell.corruption in suite.members]
        return cells if len(cells) == sum(len(suite.row(name)) for name in suite.members) else []

    def require_mce(self) -> None:
        """It runs one cell at most."""
        if not (cells := self.suite_cells):
            raise RobustcheckError(
                f"mCE is defined over the whole of suite {self.cells[0].suite}, and this grid is a part. "
                "Leave out corruptions= and severities=, or bound the mean index."
            )
        if cells[0].reference is None:
            raise RobustcheckError(
                "mCE needs a reference model. AlexNet is that only for ImageNet's 1,000 classes under "
                "imagenet-c, unmasked. Name one with reference=."
            )

    def _comparisons(self, accuracies: Iterable[float]) -> Iterator[Comparison]:
        self.require_mce()
        for cell, accuracy in zip(self.suite_cells, accuracies, strict=True):
            assert cell.reference is not None
            yield Comparison(cell.corruption, accuracy, cell.clean_accuracy, cell.reference)

    def check(
        self,
        *,
        min_index: Bound = None,
        min_accuracy: Bound = None,
        max_degradation: Bound = None,
        min_clean_accuracy: Bound = None,
        min_worst_index: Bound = None,
        max_mce: float | None = None,
        max_relative_mce: float | None = None,
        confidence: float | None = None,
    ) -> None:
        """Bound means: a number that of the whole grid, a table's entry that of the cells it matches."""
        __tracebackhide__ = True
        bounds = {
            "min_index": min_index,
            "min_accuracy": min_accuracy,
            "max_degradation": max_degradation,
            "min_clean_accuracy": min_clean_accuracy,
            "min_worst_index": min_worst_index,
            "max_mce": max_mce,
            "max_relative_mce": max_relative_mce,
        }
        checks = [self._judge(limit, confidence) for limit in limits(bounds, self.grid.points)]
        if all(check.passed for check in checks):
            self.cells[0].require_index()
        self.checks += checks
        enforce(self.title, checks, lambda: self._explain(checks))

    def _explain(self, checks: list[Check]) -> list[str]:
        self.finish()
        is_balanced = any("balanced" in check.figure for check in checks)
        worst = min(self.cells, key=lambda cell: cell.so_far.recall if is_balanced else cell.so_far.accuracy)
        return [f"The worst cell is {worst.point}.", *worst.explain(checks)]

    def check_baseline(self, *, max_drop: Bound) -> None:
        """Fail if mean accuracy, or clean accuracy, fell by more than `max_drop`: 0.02 is two points."""
        __tracebackhide__ = True
        spread = limits({"max_drop": max_drop}, self.grid.points)
        groups = [(limit, self._under(limit), _figure(limit, "accuracy")) for limit in spread]
        checks, lines, changes = self._baselines.judge(self.subject, groups)
        self.checks += checks
        self.baseline_change = changes[0] if len(changes) == 2 else None
        enforce(self.title, checks, lambda: lines)

    def breaking_point(
        self, corruption: str, *, min_index: float, values: Sequence[float] | None = None
    ) -> BreakingPoint:
        """Find the strength at which the index falls under `min_index`. It need not be one in the grid."""
        self.cells[0].require_index()
        self.breaking_points.append(find_breaking_point(self.subject, corruption, min_index, values))
        return self.breaking_points[-1]

    @property
    def title(self) -> str:
        return f"{self.model} over {len(self.cells)} cells"

    def _under(self, limit: Limit) -> list[Cell]:
        return [cell for cell in self.cells if cell.point in limit.points]

    def _judge(self, limit: Limit, confidence: float | None) -> Check:
        metric = RULES[limit.bound].metric
        if metric.endswith("mce"):
            if limit.keys or confidence is not None:
                raise RobustcheckError(
                    f"{limit.bound} must be one number, and has no interval for confidence=."
                )
            figure = "mCE" if metric == "mce" else "relative mCE"
            if self.subject.allowance and (cells := self.suite_cells):
                images = len(self.subject.data)
                return settle_figure(
                    cells,
                    Check(limit.bound, limit.value, figure, 0),
                    lambda counts: mean_corruption_error(
                        self._comparisons(hits / images for hits in counts), relative=metric != "mce"
                    ),
                )
            return Check(limit.bound, limit.value, figure, getattr(self, metric))
        if limit.bound == "min_worst_index":
            checks = [
                judge(limit, [cell], f"worst index ({cell.point})", confidence) for cell in self._under(limit)
            ]
            return min(checks, key=lambda check: (check.passed, check.value))
        return judge(limit, self._under(limit), _figure(limit, metric), confidence)


def _figure(limit: Limit, metric: str) -> str:
    scope = " ".join(f"severity {key}" if key.isdecimal() else key for key in limit.keys)
    return "clean accuracy" if metric == "clean_accuracy" else f"{scope} mean {metric}".strip()
