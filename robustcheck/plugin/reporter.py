"""Gathering the tests' reports into the terminal summary and the report folder."""

import json
from typing import TYPE_CHECKING

import pytest

from robustcheck.errors import RobustcheckError
from robustcheck.plugin.project import Project
from robustcheck.plugin.recording import ENTRY
from robustcheck.plugin.selection import Selector
from robustcheck.plugin.workers import Controller

if TYPE_CHECKING:
    from robustcheck.results.schema import Document

_STOPS = {
    pytest.ExitCode.USAGE_ERROR: "pytest refused the command line or the configuration.",
    pytest.ExitCode.INTERNAL_ERROR: "pytest stopped on an internal error.",
    pytest.ExitCode.NO_TESTS_COLLECTED: "No test was selected.",
}


class Reporter:
    def __init__(self, project: Project, selector: Selector, controller: Controller) -> None:
        self._project = project
        self._config = project.config
        self._selector = selector
        self._controller = controller
        self._has_tests = False
        self._errors: list[str] = []
        self._document: Document | None = None
        self._closing: list[str] = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> None:
        # A folder that only pyproject.toml names waits until the run is known to hold a gate.
        if self._config.getoption("robust_report"):
            self._project.withdraw_report()

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._errors.append(f"{report.nodeid} could not be collected.")

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, crashitem: str) -> None:
        self._errors.append(f"A worker crashed in {crashitem}.")

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not hasattr(report, ENTRY):
            return
        from robustcheck.results.schema import Entry

        entry = json.loads(getattr(report, ENTRY))
        # An xdist controller collects nothing, and learns of the selection from its workers.
        self._selector.expected = entry.get("expected", self._selector.expected)
        self._selector.notes = entry.get("notes", self._selector.notes)
        self._has_tests, results = True, self._project.session.results
        for part in (parts := [*map(Entry.model_validate, entry["parts"])]):
            results.add(part)
        outcome = (
            "xfailed"
            if report.skipped and hasattr(report, "wasxfail")
            else entry.get("outcome", report.outcome)
        )
        message = entry.get("message") or (report.longreprtext if report.failed else None)
        results.add_test(
            report.nodeid,
            outcome,
            message,
            [each for part in parts if not part.studies for each in part.judged],
        )

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: pytest.ExitCode) -> None:
        config = self._config
        if hasattr(config, "workerinput") or self._project.is_dry:
            return
        is_interrupted = exitstatus == pytest.ExitCode.INTERRUPTED
        errors = [*self._errors, *([_STOPS[exitstatus]] if exitstatus in _STOPS else [])]
        is_gated = self._has_tests or self._selector.expected or config.getoption("robust_report")
        # A run that broke before its first gate must not leave the last run's green report standing.
        has_gates = self._project.has_gates or self._controller.has_gates
        if not (is_gated or self._errors or ((errors or is_interrupted) and has_gates)):
            return
        from robustcheck.results.schema import DeclaredTest

        ours = self._project.session
        ours.errors, ours.partial, ours.is_interrupted = (
            errors,
            self._partial_reasons(is_interrupted),
            is_interrupted,
        )
        ours.results.declared = {test["name"]: DeclaredTest(**test) for test in self._selector.expected}
        # An interrupted test makes no report, and a study's may have hours of trainings behind it.
        for entry in (entry for study in self._project.studies.values() for entry in study.entries):
            ours.results.add(entry)
        try:
            # Tests that compare with the project's own baseline may be among those that were not asked for.
            is_due = bool(config.getoption("robust_baseline")) or self._project.is_whole_suite
            document, self._closing, problem = ours.finish(is_due)
            if problem and (errors or is_interrupted or not document.errors):
                self._note(problem, exitstatus)
            if document.errors:
                session.exitstatus = exitstatus or pytest.ExitCode.TESTS_FAILED
            self._document = document if self._has_tests else None
            if self._has_tests or ours.configuration.location("report"):
                self._closing += ours.report(document)
        except RobustcheckError as error:
            self._note(error, exitstatus)
            session.exitstatus = exitstatus or pytest.ExitCode.TESTS_FAILED

    def _note(self, error: RobustcheckError, exitstatus: pytest.ExitCode) -> None:
        if exitstatus != pytest.ExitCode.USAGE_ERROR:  # pytest has printed that cause.
            self._closing.append(str(error))

    def _partial_reasons(self, is_interrupted: bool) -> list[str]:
        reasons = []
        if self._config.getoption("lf", False):
            # It skips whole files unseen, so what it left out cannot be counted.
            reasons.append("--lf runs only the last failures")
        if is_interrupted:
            reasons.append("pytest was interrupted")
        return reasons or ([] if self._has_tests or self._selector.expected else ["no gate test ran"])

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if not (self._document or self._closing):
            return
        terminalreporter.section("robustcheck")
        lines: list[str] = []
        if self._document:
            from robustcheck.reporting.terminal import terminal_lines

            lines += terminal_lines(self._document, self._config.get_terminal_writer().markup)
        for line in [*lines, *self._selector.notes, *self._closing]:
            terminalreporter.write_line(line)
