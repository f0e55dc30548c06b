"""One model over the whole declared grid: the `robustness_summary` fixture."""

from statistics import mean

from robustcheck.evaluation.cell import Cell
from robustcheck.evaluation.grid import Grid
from robustcheck.evaluation.subject import Subject
from robustcheck.gates.bounds import RULES, Bound, Check, Limit, enforce, limits


class Summary:
    """Reading a figure runs whichever cells have not run yet."""

    def __init__(self, subject: Subject, grid: Grid) -> None:
        self.subject = subject
        self.grid = grid
        self.model = subject.model.name
        self.data = subject.data.name
        self.cells = [Cell(subject, grid, point) for point in grid.points]
        self.checks: list[Check] = []

    def __repr__(self) -> str:
        return f"<{self.model} over {len(self.cells)} cells>"

    def complete(self) -> None:
        for cell in self.cells:
            cell.complete()

    @property
    def clean_accuracy(self) -> float:
        return self.subject.clean.accuracy

    @property
    def mean_accuracy(self) -> float:
        return mean(cell.accuracy for cell in self.cells)

    @property
    def mean_index(self) -> float:
        return mean(cell.index for cell in self.cells)

    @property
    def worst(self) -> Cell:
        """The cell with the lowest accuracy, and so the lowest index."""
        return min(self.cells, key=lambda cell: cell.accuracy)

    def check(
        self,
        *,
        min_index: Bound = None,
        min_accuracy: Bound = None,
        max_degradation: Bound = None,
        min_clean_accuracy: Bound = None,
    ) -> None:
        """Bound means: a number that of the whole grid, a table's entry that of the cells it matches."""
        __tracebackhide__ = True
        bounds = {
            "min_index": min_index,
            "min_accuracy": min_accuracy,
            "max_degradation": max_degradation,
            "min_clean_accuracy": min_clean_accuracy,
        }
        checks = [self._judge(limit) for limit in limits(bounds, self.grid.points)]
        self.checks += checks
        context = (
            f"Accuracy is {self.clean_accuracy:.1%} on clean images of {self.data}. "
            f"The worst cell is {self.worst.point}, at {self.worst.accuracy:.1%}."
        )
        enforce(f"{self.model} over {len(self.cells)} cells", checks, context)

    def _judge(self, limit: Limit) -> Check:
        metric = RULES[limit.bound].metric
        value = mean(getattr(cell, metric) for cell in self.cells if cell.point in limit.points)
        scope = " ".join(f"severity {key}" if key.isdecimal() else key for key in limit.keys)
        figure = "clean accuracy" if metric == "clean_accuracy" else f"{scope} mean {metric}".strip()
        return Check(limit.bound, limit.value, figure, value)
