"""Markers that reach no gate. Each looks like one, and tests nothing."""

import inspect
from collections.abc import Generator, Iterator
from difflib import get_close_matches
from typing import Any

import pytest

from robustcheck.errors import RobustcheckError
from robustcheck.plugin.project import Project


def _idle(node: Any) -> str:
    return (
        f"The robustcheck marker on {node.nodeid} tests nothing: no test under it takes the robustness, "
        "robustness_summary or robustness_study fixture. A test's name starts with test."
    )


class MarkerCheck:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._collected: list[pytest.Collector] = []
        self._passed_over: list[tuple[str, object]] = []

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if report.passed and any(mark.name == "robustcheck" for mark in collector.own_markers):
            self._collected.append(collector)
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_pycollect_makeitem(
        self, collector: pytest.Collector, name: str, obj: object
    ) -> Generator[None, Any, Any]:
        made = yield
        if made is None and (inspect.isfunction(obj) or inspect.isclass(obj)):
            marks = vars(obj).get("pytestmark", [])
            is_local = obj.__module__ == getattr(getattr(collector, "module", None), "__name__", None)
            for each in (marks if isinstance(marks, list) else [marks]) if is_local else []:
                if getattr(mark := getattr(each, "mark", each), "name", None) == "robustcheck":
                    self._passed_over.append((f"{collector.nodeid}::{name}", mark))
        return made

    def check(self, items: list[pytest.Item]) -> None:
        for problem in self._problems(items):
            raise RobustcheckError(problem)

    def _problems(self, items: list[pytest.Item]) -> Iterator[str]:
        read = self._project.marks_read
        used = {mark for marks in read.values() for mark in marks}
        # Naming one test leaves the classes beside it uncollected, and they may use the marker.
        is_whole = not any("::" in argument for argument in self._project.config.args)
        for item in items:
            own = read.get((item.parent, getattr(item, "originalname", "")))
            for node, mark in item.iter_markers_with_node():
                if mark.name != "robustcheck":
                    if (
                        own is not None
                        and mark.kwargs
                        and get_close_matches(mark.name, ["robustcheck"], cutoff=0.85)
                    ):
                        yield f"{node.nodeid} has the marker {mark.name}. Did you mean robustcheck?"
                elif own is not None and id(mark) not in own:
                    yield (
                        f"A robustcheck marker on {item.nodeid} came after its grid was made, as one in "
                        "pytest.param() or from a hook does. Put it on a test function, class or module."
                    )
                elif id(mark) not in used and (is_whole or node is item):
                    yield _idle(node)
        for node in self._collected if is_whole else []:
            if any(mark.name == "robustcheck" and id(mark) not in used for mark in node.own_markers):
                yield _idle(node)
        for name, unread in self._passed_over if is_whole else []:
            if id(unread) not in used:
                yield f"{name} has a robustcheck marker, but pytest does not take it for a test. Rename it."
