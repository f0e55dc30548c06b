"""Which corruptions and severities a gate declares."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from robustcheck.corruptions.suites import TABLES, Suite, find_suite
from robustcheck.errors import RobustcheckError, listing, whole_number
from robustcheck.gates.bounds import Point
from robustcheck.models.spec import Model, as_model


@dataclass(frozen=True, eq=False)
class Grid:
    suite: Suite
    points: tuple[Point, ...]

    @property
    def key(self) -> tuple[object, ...]:
        """Equal for grids that declare the same cells."""
        return (
            self.suite.name,
            *((p, self.suite.treatment(p.corruption, p.severity).key) for p in self.points),
        )


def declare_grid(suite: object, corruptions: object = None, severities: object = None) -> Grid:
    if suite is None:
        raise RobustcheckError(
            f"No suite is given. Set suite= to a table of values or one of {listing(TABLES)}."
        )
    table = find_suite(suite)
    names = (
        table.rows if corruptions is None else dict.fromkeys(map(str, _as_list("corruptions", corruptions)))
    )
    wanted = None if severities is None else _severities(severities)
    points = []
    for name in names:
        for severity in wanted or range(1, len(table.row(name)) + 1):
            points.append(Point(name, table.treatment(name, severity).corruption.group, severity))
    return Grid(table, tuple(points))


def declare_models(models: object) -> list[Model]:
    specs = [as_model(model) for model in _as_list("models", models)]
    names = [spec.name for spec in specs]
    for name in names:
        if names.count(name) > 1:
            raise RobustcheckError(f"Two models are named {name!r}. Give each its own Model(..., name=...).")
    return specs


def _severities(severities: object) -> list[int]:
    return sorted({whole_number("severity", value, least=1) for value in _as_list("severities", severities)})


def _as_list(name: str, value: Any) -> list[Any]:
    # nn.Sequential is iterable, and callable.
    lone = isinstance(value, str | Mapping) or callable(value) or not isinstance(value, Iterable)
    items = [value] if lone else sorted(value, key=str) if isinstance(value, set) else list(value)
    if not items:
        raise RobustcheckError(f"{name} is empty, so no cells are selected and nothing would be tested.")
    return items
