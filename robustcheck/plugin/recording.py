"""Putting what a gate test measured on its report, in the process that ran it."""

import json
import re
from collections.abc import Generator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pytest

from robustcheck.errors import RobustcheckError
from robustcheck.plugin.fixtures import JUDGED, STUDIED
from robustcheck.plugin.generation import GRID
from robustcheck.plugin.project import Project
from robustcheck.plugin.selection import Selector, parameters

if TYPE_CHECKING:
    from robustcheck.reporting.records import Journal

# The report's attribute. It holds one JSON string, which crosses from an xdist worker unharmed.
ENTRY = "robustcheck_entry"


class Recorder:
    def __init__(self, project: Project, selector: Selector) -> None:
        self._project = project
        self._selector = selector
        self._first = True
        self._sent: dict[object, int] = {}

    @cached_property
    def _journal(self) -> Journal:
        from robustcheck.reporting.records import Journal

        return Journal(self._project.run)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        __tracebackhide__ = True
        yield
        # A test that read no figure must still not pass on images that cannot be read.
        for _, judged in item.stash.get(JUDGED, []):
            judged.finish()
        if study := item.stash.get(STUDIED, None):
            study.sweeps  # noqa: B018

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        error = call.excinfo
        if (
            error
            and error.errisinstance(RobustcheckError)
            and hasattr(report, "wasxfail")
            and GRID in parameters(item)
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
            entry = self._entry(item) if call.when == "call" else {}
            if self._first:
                self._first = False
                entry.update(expected=self._selector.expected, notes=self._selector.notes)
            if report.failed and hasattr(report.longrepr, "addsection"):
                report.longrepr.addsection("rerun", self._project.rerun_command(item))  # type: ignore[union-attr]
            if error:
                entry["message"] = (str(error.value).splitlines() or [error.typename])[0]
            setattr(report, ENTRY, json.dumps(entry))
        return report

    def _entry(self, item: pytest.Item) -> dict[str, Any]:
        from robustcheck.reporting.records import properties

        if study := item.stash.get(STUDIED, None):
            entries, self._sent[study] = study.entries[self._sent.get(study, 0) :], len(study.entries)
            return {"parts": entries}
        judged = item.stash.get(JUDGED, [])
        # record_property would warn under the default JUnit family.
        item.user_properties += [pair for _, each in judged for pair in properties(each).items()]
        return self._journal.entry(judged)
