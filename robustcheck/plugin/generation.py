"""From markers to tests."""

import re
from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING, Any

import pytest

from robustcheck.configuration import GRID_KEYS
from robustcheck.errors import RobustcheckError, listing, unknown
from robustcheck.plugin.project import Project
from robustcheck.plugin.workers import tell_of_gates

if TYPE_CHECKING:
    from robustcheck.evaluation.grid import Grid

MODEL, DATA, GRID, POINT = "_robust_model_spec", "_robust_data_source", "_robust_grid", "_robust_point"
STUDY = "_robust_study"


@dataclass(frozen=True, eq=False)
class Gate:
    grid: Grid
    # Equal for tests that declare the same models, data and cells.
    key: object


class DataSource:
    """pytest compares and hashes parameters, which arrays do not allow."""

    def __init__(self, source: object, task: str | None) -> None:
        self.source, self.task = source, task
        self.key = source if isinstance(source, str | PathLike) else id(source)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DataSource) and (self.key, self.task) == (other.key, other.task)

    def __hash__(self) -> int:
        return hash(self.key)


class Generator:
    def __init__(self, project: Project) -> None:
        self._project = project

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if {MODEL, DATA, GRID}.isdisjoint(metafunc.fixturenames):
            return
        if GRID in metafunc.fixturenames:
            self._project.has_gates = True
            tell_of_gates(metafunc.config)
        try:
            self._parametrize(metafunc)
        except RobustcheckError as error:
            raise pytest.fail.Exception(f"{metafunc.definition.name}: {error}", pytrace=False) from None

    def _parametrize(self, metafunc: pytest.Metafunc) -> None:
        from robustcheck.evaluation.grid import declare_grid, declare_models

        marked = _merged_marks(node := metafunc.definition)
        self._project.marks_read[node.parent, node.name] = {*map(id, node.iter_markers("robustcheck"))}
        given = {**self._project.configuration.defaults, **marked}
        if STUDY in metafunc.fixturenames:
            self._parametrize_study(metafunc, marked, given)
            return
        if marked.get("study") is not None:
            raise RobustcheckError("The marker gives study=, but only the robustness_study fixture runs one.")
        models, data = [], None
        if _is_ours(metafunc, MODEL, "robust_model", "models", marked, given):
            models = declare_models(given["models"])
            metafunc.parametrize(MODEL, models, indirect=True, ids=[_test_id(model.name) for model in models])
        if _is_ours(metafunc, DATA, "robust_data", "data", marked, given):
            data = DataSource(given["data"], given.get("task"))
            metafunc.parametrize(DATA, [data], indirect=True, ids=[pytest.HIDDEN_PARAM])
        if GRID in metafunc.fixturenames:
            grid = declare_grid(given, self._project.root, models)
            gate = Gate(grid, key=(*(model.name for model in models), data, grid.key, grid.method))
            metafunc.parametrize(GRID, [gate], indirect=True, ids=[pytest.HIDDEN_PARAM])
            if POINT in metafunc.fixturenames:
                metafunc.parametrize(
                    POINT, grid.points, indirect=True, ids=[_test_id(p) for p in grid.points]
                )

    def _parametrize_study(
        self, metafunc: pytest.Metafunc, marked: dict[str, Any], given: dict[str, Any]
    ) -> None:
        if {"robust_model", "robust_data"} & set(metafunc.fixturenames):
            raise RobustcheckError("robustness_study has its own models and data. Give it a test of its own.")
        if given.get("study") is None:
            raise RobustcheckError("Nothing gives study. Set study= in the robustcheck marker.")
        if others := [key for key, value in marked.items() if key != "study" and value is not None]:
            raise RobustcheckError(
                f"A study's own file says what it runs. Take {listing(others)} off the marker."
            )
        design = self._project.design(given["study"])
        metafunc.parametrize(STUDY, [design], indirect=True, ids=[_test_id(design.name)])
        metafunc.parametrize(GRID, [Gate(design.grid, key=design)], indirect=True, ids=[pytest.HIDDEN_PARAM])


def _merged_marks(node: pytest.Item) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for mark in node.iter_markers("robustcheck"):  # the closest first
        if mark.args:
            raise RobustcheckError(f"The robustcheck marker takes keywords only: {listing(GRID_KEYS)}.")
        for key in mark.kwargs:
            if key not in GRID_KEYS:
                raise unknown("marker argument", key, GRID_KEYS)
        merged = {**mark.kwargs, **merged}
    return merged


def _is_ours(
    metafunc: pytest.Metafunc,
    private: str,
    public: str,
    key: str,
    marked: dict[str, Any],
    given: dict[str, Any],
) -> bool:
    """Whether the test uses our `public` fixture, which then needs `key`."""
    if private not in metafunc.fixturenames:
        if public in metafunc.fixturenames and marked.get(key) is not None:
            raise RobustcheckError(
                f"The marker gives {key}=, but your {public} fixture would be tested instead. Keep one."
            )
        return False
    if given.get(key) is None:
        raise RobustcheckError(
            f"Nothing gives {key}. Set {key}= in the robustcheck marker or in [tool.robustcheck], "
            f"or define a {public} fixture."
        )
    return True


def _test_id(name: object) -> str:
    """Only characters that -k can match."""
    return re.sub(r"[^\w:.+/-]", "_", str(name))
