"""Which gate tests were declared, which the filters keep, and which a whole run would hold."""

from collections.abc import Generator, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import pytest

from robustcheck.errors import RobustcheckError, unknown
from robustcheck.plugin.generation import DATA, GRID, MODEL, POINT, STUDY
from robustcheck.plugin.markers import MarkerCheck
from robustcheck.plugin.options import FILTERS
from robustcheck.plugin.project import Project

if TYPE_CHECKING:
    from robustcheck.evaluation.grid import Point


def parameters(item: pytest.Item) -> dict[str, Any]:
    return item.callspec.params if isinstance(item, pytest.Function) and hasattr(item, "callspec") else {}


class Selector:
    def __init__(self, project: Project, markers: MarkerCheck) -> None:
        self._project = project
        self._markers = markers
        self._config = project.config
        self._filters = {
            name: wanted for name in FILTERS if (wanted := self._config.getoption(f"robust_{name}"))
        }
        self._declared: list[pytest.Item] = []
        self.expected: list[dict[str, Any]] = []
        self.notes: list[str] = []

    # Innermost, to see tests before --lf or a node id drops them: neither calls pytest_deselected.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_pycollect_makeitem(self) -> Generator[None, Any, Any]:
        made = yield
        for item in made if isinstance(made, list) else [made]:
            if not {MODEL, DATA, GRID}.isdisjoint(parameters(item)):
                self._declared.append(item)
        return made

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, session: pytest.Session, items: list[pytest.Item]) -> None:
        if session.testsfailed:  # Errors in collection say more than what follows from them.
            return
        try:
            self._markers.check(items)
            self._check_data_names()
            if self._filters:
                self._apply_filters(items)
            self._check_ready(any(GRID in parameters(item) for item in items))
        except RobustcheckError as error:
            raise pytest.UsageError(str(error)) from None

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        # A gate that -m or a path leaves out whole is no part of this run. One that -k drops is.
        narrowed = self._filters or self._config.getoption("keyword") or self._config.getoption("deselect")
        chosen = {parameters(item)[GRID].key for item in session.items if GRID in parameters(item)}
        gates = (item for item in self._declared if GRID in parameters(item))
        expected = {item.nodeid: item for item in gates if narrowed or parameters(item)[GRID].key in chosen}
        self.expected = [
            {"name": name, "whole_grid": POINT not in parameters(item) or _is_summary(item), "of": _of(item)}
            for name, item in expected.items()
        ]
        if (cells := {cell for item in session.items for cell in _cells(item)}) and not session.testsfailed:
            with suppress(RobustcheckError):  # Settings that cannot be used have stopped the run already.
                run = self._project.run
                run.plan(len({subject for subject, _, _ in cells}), len(cells))
                for _, grid, point in cells:
                    run.selected.setdefault(grid, set()).add(point)
                for item in session.items:
                    for role, spec in _declared_models(item).items():
                        run.origins.setdefault(id(spec), f"{role} of {item.nodeid}")

    def _check_data_names(self) -> None:
        given = [parameters(item) for item in self._declared]
        # A fixture or a recipe may use any name.
        if not given or any(
            (GRID in each and DATA not in each) or (MODEL in each and each[MODEL].scheme == "zoo")
            for each in given
        ):
            return
        self._project.configuration.check_data_names(each[DATA].key for each in given if DATA in each)

    def _apply_filters(self, items: list[pytest.Item]) -> None:
        for name, wanted in self._filters.items():
            known = dict.fromkeys(value for item in self._declared for value in _covered(item, name))
            for value in wanted:
                if value not in known:
                    advice = "Select a fixture's models with -k." if name == "models" and not known else ""
                    raise unknown(f"value for --robust-{name}:", value, known, advice)
        dropped = [item for item in items if not self._keeps(item)]
        items[:] = [item for item in items if self._keeps(item)]
        self._config.hook.pytest_deselected(items=dropped)
        if not any(GRID in parameters(item) or MODEL in parameters(item) for item in items):
            raise RobustcheckError("No cells are selected: the --robust filters together match no test.")
        summaries = sum(map(_is_summary, dropped))
        if summaries and (trimming := [f"--robust-{name}" for name in self._filters if name != "models"]):
            self.notes.append(
                f"{' and '.join(trimming)} deselected {summaries} robustness_summary "
                f"test{'s' if summaries > 1 else ''}: a summary needs the whole grid."
            )

    def _keeps(self, item: pytest.Item) -> bool:
        given = parameters(item)
        for name, wanted in self._filters.items():
            if name == "models":
                if (GRID in given or MODEL in given) and set(wanted).isdisjoint(_covered(item, name)):
                    return False
            elif GRID in given and (
                _is_summary(item) or STUDY in given or set(wanted).isdisjoint(_covered(item, name))
            ):
                return False
        return True

    def _check_ready(self, any_gate: bool) -> None:
        """Find what would spoil the run before any model trains."""
        if not any_gate:
            wanted = ("report", "save_baseline", "baseline", "results")
            if any(self._config.getoption(f"robust_{name}") for name in wanted):
                raise RobustcheckError(
                    "No cells are selected, so there is nothing to report, save or compare: "
                    "no selected test takes the robustness, robustness_summary or robustness_study fixture."
                )
            return
        if not self._project.is_dry:
            self._project.session.open()
        if (run := self._project.run).settings.results is None:
            run.device_type  # noqa: B018 - checks the device, or the cluster


def _is_summary(item: pytest.Item) -> bool:
    return "robustness_summary" in getattr(item, "fixturenames", ())


def _of(item: pytest.Item) -> str | None:
    """The name of a test's model or study, unless a user's fixture gives that."""
    given = parameters(item)
    return next((given[key].name for key in (MODEL, STUDY) if key in given), None)


def _declared_models(item: pytest.Item) -> dict[str, object]:
    given = parameters(item)
    found = {"model": given.get(MODEL), "reference": GRID in given and given[GRID].grid.reference}
    return {role: spec for role, spec in found.items() if spec}


def _cells(item: pytest.Item) -> list[tuple[object, object, Point]]:
    """The cells that a test can read, each after what tells its model and data, and its grid, from others."""
    given = parameters(item)
    if GRID not in given or STUDY in given:  # A study gives its own account.
        return []
    grid = given[GRID].grid
    if MODEL not in given or DATA not in given:  # A user's fixture can give each test another.
        subject: object = item.nodeid
    else:
        model = given[MODEL] if given[MODEL].is_published else id(given[MODEL])
        subject = model, given[DATA], grid.method.masked, grid.method.archive, grid.method.corrupt_at
    return [(subject, grid.key, point) for point in (grid.points if _is_summary(item) else [given[POINT]])]


def _covered(item: pytest.Item, name: str) -> Iterable[str]:
    """The values of one filter that a test covers."""
    given = parameters(item)
    if name == "models":
        return [given[MODEL].name] if MODEL in given else []
    points = [given[POINT]] if POINT in given else given[GRID].grid.points if GRID in given else []
    return [point.corruption if name == "corruptions" else str(point.severity) for point in points]
