"""Putting what a gate test measured on its report, in the process that ran it."""

import json
import re
from collections.abc import Generator
from types import CodeType
from typing import TYPE_CHECKING, Any

import pytest

from robustcheck.errors import RobustcheckError
from robustcheck.plugin.fixtures import JUDGED, STUDIED
from robustcheck.plugin.generation import GRID
from robustcheck.plugin.project import Project
from robustcheck.plugin.selection import Selector, parameters

if TYPE_CHECKING:
    from robustcheck.results.schema import Entry

# The report's attribute. It holds one JSON string, which crosses from an xdist worker unharmed.
ENTRY = "robustcheck_entry"
# Of a test that raised nothing: "passed" is only for one that held a figure against something.
_OUTCOME = pytest.StashKey[str]()


class Recorder:
    def __init__(self, project: Project, selector: Selector) -> None:
        self._project = project
        self._selector = selector
        self._first = True
        self._sent: dict[object, int] = {}

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        __tracebackhide__ = True
        yield
        given, study = [each for _, each in item.stash.get(JUDGED, [])], item.stash.get(STUDIED, None)
        if not (given or study):
            return
        from robustcheck.gates.subject import require_index
        from robustcheck.usercode import can_fail

        read = [each for each in given if each.was_read]
        is_checked = any(each.checks for each in given)
        is_asserted = not is_checked and bool(read or (study and study.entries)) and can_fail(_code_of(item))
        is_saving = self._project.run.settings.save_baseline is not None
        item.stash[_OUTCOME] = "passed" if is_checked or is_asserted else "saved" if is_saving else "measured"
        # A test that read no figure must still not pass on images that cannot be read.
        for each in given:
            each.finish()
        # Whatever was done with a figure: an assertion may lie in code that cannot be read.
        for each in read:
            require_index(each.subject)
        if study:
            study.sweeps  # noqa: B018

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        error = call.excinfo
        is_expected = error and hasattr(report, "wasxfail") and GRID in parameters(item)
        if (
            error
            and is_expected
            and (error.errisinstance(RobustcheckError) or _is_at_chance(item) or _has_clean_drop(item))
        ):
            # xfail expects a bound to fail. Here nothing was measured.
            report.outcome = "failed"
            del report.wasxfail
        if error and report.failed and error.errisinstance(RobustcheckError):
            # The message is the whole story; our stack would bury it.
            report.longrepr = error.getrepr(style="value", chain=False)
        ours = error and (error.errisinstance(RobustcheckError) or GRID in parameters(item))
        if error and ours and (crash := getattr(report.longrepr, "reprcrash", None)):
            # The short summary has little room, and these class names would take it from the verdict.
            crash.message = re.sub(r"^(AssertionError|[\w.]*RobustcheckError): ", "", crash.message)
        if GRID in parameters(item) and (call.when == "call" or not report.passed):
            parts = self._entries(item) if call.when == "call" else []
            entry: dict[str, Any] = {"parts": [each.model_dump() for each in parts]}
            if self._first:
                self._first = False
                entry.update(expected=self._selector.expected, notes=self._selector.notes)
            if report.failed and hasattr(report.longrepr, "addsection"):
                command = self._project.rerun_command(item, _is_comparing(item))
                report.longrepr.addsection("rerun", command)  # type: ignore[union-attr]
            if report.passed:
                entry["outcome"] = item.stash.get(_OUTCOME, "measured")
            if error:
                entry["message"] = (str(error.value).splitlines() or [error.typename])[0]
            setattr(report, ENTRY, json.dumps(entry))
        return report

    def _entries(self, item: pytest.Item) -> list[Entry]:
        if study := item.stash.get(STUDIED, None):
            entries, self._sent[study] = study.entries[self._sent.get(study, 0) :], len(study.entries)
            return entries
        judged = item.stash.get(JUDGED, [])
        # record_property would warn under the default JUnit family.
        item.user_properties += [
            (name, getattr(each, name)) for _, each in judged for name in _properties(each)
        ]
        return [self._project.session.journal.entry(judged)] if judged else []


def _properties(item: Any) -> list[str]:
    """For JUnit: what a cell or summary is about, and the figures that exist."""
    is_cell = not hasattr(item, "cells")
    names = ["model", "data", "corruption", "severity"] if is_cell else ["model", "data"]
    if all(cell.is_measured and not cell.estimate for cell in ([item] if is_cell else item.cells)):
        names += ["metric", "clean_score", *(["images", "score", "loss"] if is_cell else ["mean_score"])]
        if "accuracy" in item.subject.clean.metrics:
            names += ["clean_accuracy", "accuracy" if is_cell else "mean_accuracy"]
        if item.subject.refusal is None:
            names += ["index", "degradation"] if is_cell else ["mean_index"]
    return names


def _is_comparing(item: pytest.Item) -> bool:
    """By its code, since a test that failed may not have got that far."""
    return any("check_baseline" in code.co_names for code in _code_of(item))


def _code_of(item: pytest.Item) -> list[CodeType]:
    from robustcheck.usercode import code_of_test

    return code_of_test(getattr(item, "obj", None), (getattr(item, "funcargs", None) or {}).values())


def _has_clean_drop(item: pytest.Item) -> bool:
    """No other cell will fail for it."""
    checks = (check for _, each in item.stash.get(JUDGED, []) for check in each.checks)
    return any(
        not each.passed and each.bound.endswith("_drop") and "clean " in each.figure for each in checks
    )


def _is_at_chance(item: pytest.Item) -> bool:
    return any(each.was_read and each.subject.refusal for _, each in item.stash.get(JUDGED, []))
