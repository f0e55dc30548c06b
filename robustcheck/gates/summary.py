"""One model over the whole declared grid: the `robustness_summary` fixture."""

from collections.abc import Iterable, Sequence

from robustcheck.errors import RobustcheckError
from robustcheck.evaluation.grid import Grid
from robustcheck.gates.bounds import RULES, Bound, Check, Limit, enforce, limits
from robustcheck.gates.breaking import BreakingPoint, find_breaking_point
from robustcheck.gates.cell import Cell
from robustcheck.gates.changes import Baselines, Change
from robustcheck.gates.judging import figure_name, judge
from robustcheck.gates.mce import mean_corruption_error
from robustcheck.gates.means import against_clean, mean_of, means_by_group, worst_of
from robustcheck.gates.quick import settle_figure
from robustcheck.gates.subject import ReferenceModel, Subject
from robustcheck.stats.intervals import Interval
from robustcheck.wording import Text, keywords


class Summary:
    """Reading a figure runs whichever cells have not run yet."""

    def __init__(
        self, subject: Subject, grid: Grid, reference: ReferenceModel | None, baselines: Baselines
    ) -> None:
        self.subject, self.grid, self._baselines = subject, grid, baselines
        self.model, self.data, self.metric = subject.name, subject.data.name, subject.metric
        self.cells = [Cell(subject, grid, point, reference, baselines) for point in grid.points]
        self.title = f"{self.model} over {len(self.cells)} cells"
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
        return float(self.cells[0].clean_accuracy)

    @property
    def mean_accuracy(self) -> float:
        return mean_of(self.cells, "accuracy")

    @property
    def mean_index(self) -> float:
        return mean_of(self.cells, "index")

    @property
    def mean_accuracy_interval(self) -> Interval:
        return self._interval("score")

    @property
    def mean_index_interval(self) -> Interval:
        self.cells[0].require_index()
        return self._interval("index")

    def _interval(self, figure: str) -> Interval:
        clean = self.cells[0].clean
        return against_clean(clean.correct, clean.copies, self.cells).interval(figure)

    @property
    def worst(self) -> Cell:
        return worst_of(self.cells)

    @property
    def mean_index_by_group(self) -> dict[str, float]:
        return means_by_group(self.cells, "index")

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
        if not (cells := self.suite_cells):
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

    def _explain(self, checks: list[Check]) -> list[Text]:
        self.finish()
        is_balanced = any("balanced" in check.figure for check in checks)
        worst = min(self.cells, key=lambda cell: cell.so_far.recall if is_balanced else cell.so_far.score)
        return [f"The worst cell is {worst.point}.", *worst.explain(checks)]

    def check_baseline(self, *, max_drop: Bound) -> None:
        """Fail if mean accuracy, or clean accuracy, fell by more than `max_drop`: 0.02 is two points."""
        __tracebackhide__ = True
        spread = limits({"max_drop": max_drop}, self.grid.points)
        groups = [(limit, self._under(limit), _title(limit, self.metric)) for limit in spread]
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

    def _under(self, limit: Limit) -> list[Cell]:
        return [cell for cell in self.cells if cell.point in limit.points]

    def _judge(self, limit: Limit, confidence: float | None) -> Check:
        figure = RULES[limit.bound].figure
        if figure.endswith("mce"):
            if limit.keys or confidence is not None:
                raise RobustcheckError(
                    f"{limit.bound} must be one number, and has no interval for confidence=."
                )
            title, images = "mCE" if figure == "mce" else "relative mCE", len(self.subject.data)
            if self.cells[0].is_quick and (cells := self.suite_cells):
                return settle_figure(
                    cells,
                    Check(limit.bound, limit.value, title, 0),
                    lambda counts: self._mce((hits / images for hits in counts), figure != "mce"),
                )
            return Check(limit.bound, limit.value, title, getattr(self, figure))
        if limit.bound == "min_worst_index":
            checks = [
                judge(limit, [cell], f"worst index ({cell.point})", confidence) for cell in self._under(limit)
            ]
            return min(checks, key=lambda check: (check.passed, check.value))
        return judge(limit, self._under(limit), _title(limit, figure_name(figure, self.metric)), confidence)


def _title(limit: Limit, figure: str) -> str:
    scope = " ".join(f"severity {key}" if key.isdecimal() else key for key in limit.keys)
    return figure if figure.startswith("clean") else f"{scope} mean {figure}".strip()
