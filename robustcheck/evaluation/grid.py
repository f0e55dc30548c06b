"""Which cells a gate declares, and under what protocol."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from robustcheck.corruptions.suites import Suite, default_suite, find_suite
from robustcheck.data.archives import Archive, open_archive
from robustcheck.data.decoding import Size
from robustcheck.errors import RobustcheckError, whole_number
from robustcheck.evaluation.method import Method, declare_method
from robustcheck.models.spec import Model, as_model
from robustcheck.wording import details


class Point(NamedTuple):
    """A place in a grid."""

    corruption: str
    group: str
    severity: int

    def __str__(self) -> str:
        return f"{self.corruption}-{self.severity}"


@dataclass(frozen=True, eq=False)
class Grid:
    # One suite, or the two defaults, which have the same points: the working size picks one later.
    suites: dict[str, Suite]
    points: tuple[Point, ...]
    method: Method
    reference: Model | None

    @property
    def follows_size(self) -> bool:
        return len(self.suites) > 1

    def suite_for(self, working_size: Callable[[], Size]) -> Suite:
        """The size is asked for only where it decides, since finding it decodes the images."""
        return self.suites[default_suite(*working_size()) if self.follows_size else next(iter(self.suites))]

    @cached_property
    def key(self) -> tuple[object, ...]:
        """Equal for grids that declare the same cells."""
        return tuple(
            (name, point, suite.treatment(point.corruption, point.severity).key)
            for name, suite in self.suites.items()
            for point in self.points
        )


def declare_grid(given: Mapping[str, Any], root: Path, models: Sequence[Model]) -> Grid:
    """`given` holds the marker's arguments."""
    archive = open_archive(folder) if (folder := _path(given, "archive", root)) else None
    suites = _suites(given.get("suite"), archive)
    names = suites[0].members
    if given.get("corruptions") is not None:
        names = list(dict.fromkeys(map(str, _as_list("corruptions", given["corruptions"]))))
        suites = [suite.with_guests(names) for suite in suites]
    if (photographs := _path(given, "frost_photographs", root)) and "frost" in names:
        if archive:
            raise RobustcheckError("An archive's frost is already made. Leave out frost_photographs.")
        suites = [suite.with_frost(photographs) for suite in suites]
    wanted = None if given.get("severities") is None else _severities(given["severities"])
    points = []
    for name in names:
        for severity in wanted or range(1, len(suites[0].row(name)) + 1):
            points.append(Point(name, suites[0].treatment(name, severity).corruption.group, severity))
            if archive:
                archive.locate(name, severity)
    reference = given.get("reference")
    if reference is not None:
        reference = next((model for model in models if model.name == reference), None) or as_model(reference)
    return Grid(
        {suite.name: suite for suite in suites}, tuple(points), declare_method(given, archive), reference
    )


def _suites(suite: object, archive: Archive | None) -> list[Suite]:
    if archive and suite not in (None, archive.suite):
        raise RobustcheckError(
            f"{archive.folder} is an archive of suite {archive.suite}, got suite={suite!r}."
        )
    if archive:
        return [find_suite(archive.suite)]
    return [find_suite(each) for each in (("imagenet-c", "cifar-c") if suite is None else [suite])]


def _path(given: Mapping[str, Any], key: str, root: Path) -> Path | None:
    path = given.get(key)
    if path is not None and not (isinstance(path, str | PathLike) and path):
        raise RobustcheckError(f"{key} must be a folder's path, got {path!r}.")
    return path and root / Path(path).expanduser()


def declare_models(models: object) -> list[Model]:
    specs = [as_model(model) for model in _as_list("models", models)]
    names = [spec.name for spec in specs]
    for name in names:
        if names.count(name) > 1:
            raise RobustcheckError(t"Two models are named {name!r}. Give each its own {details(name=...)}.")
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
