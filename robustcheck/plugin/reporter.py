"""Gathering the tests' reports into the terminal summary and the report folder."""

import json

import pytest

from robustcheck.errors import RobustcheckError, unused_baseline
from robustcheck.plugin.project import Project
from robustcheck.plugin.recording import ENTRY
from robustcheck.plugin.selection import Selector
from robustcheck.plugin.workers import Foreman
from robustcheck.reporting.results import Record, Results

_STOPS = {
    pytest.ExitCode.USAGE_ERROR: "pytest refused the command line or the configuration.",
    pytest.ExitCode.INTERNAL_ERROR: "pytest stopped on an internal error.",
    pytest.ExitCode.NO_TESTS_COLLECTED: "No test was selected.",
}


class Reporter:
    def __init__(self, project: Project, selector: Selector, foreman: Foreman) -> None:
        self._project = project
        self._config = project.config
        self._selector = selector
        self._foreman = foreman
        self._results = Results(project.root)
        self._errors: list[str] = []
        self._document: Record | None = None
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
        entry = json.loads(getattr(report, ENTRY))
        # An xdist controller collects nothing, and learns of the selection from its workers.
        self._selector.expected = entry.get("expected", self._selector.expected)
        self._selector.notes = entry.get("notes", self._selector.notes)
        for part in entry.get("parts", [entry]):
            self._results.add(part)
        outcome = (
            "xfailed"
            if report.skipped and hasattr(report, "wasxfail")
            else entry.get("outcome", report.outcome)
        )
        message = entry.get("message") or (report.longreprtext if report.failed else None)
        self._results.add_test(report.nodeid, outcome, message, entry.get("judged", []))

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: pytest.ExitCode) -> None:
        config = self._config
        if hasattr(config, "workerinput") or self._project.is_dry:
            return
        # An interrupted test makes no report, and a study's may have hours of trainings behind it.
        for study in self._project.studies.values():
            for entry in study.entries:
                self._results.add(entry)
        self._results.declared = {test["name"]: test for test in self._selector.expected}
        errors = [
            *self._errors,
            *self._results.conflicts,
            *([_STOPS[exitstatus]] if exitstatus in _STOPS else []),
        ]
        gated = bool(self._results.tests or self._selector.expected or config.getoption("robust_report"))
        # A run that broke before its first gate must not leave the last run's green report standing.
        broke = errors or exitstatus == pytest.ExitCode.INTERRUPTED
        if not (gated or self._errors or (broke and (self._project.has_gates or self._foreman.has_gates))):
            return
        partial = self._partial_reasons(exitstatus)
        document = self._results.document(partial, errors)
        try:
            self._require_comparison(document)
            self._save(document, exitstatus)
        except RobustcheckError as error:
            if document["verdict"] == "failed" or exitstatus == pytest.ExitCode.INTERRUPTED:
                self._note(error, exitstatus)
            else:
                errors.append(str(error))
        if len(errors) > len(document["errors"]) or self._results.is_saved:
            document = self._results.document(partial, errors)
        if errors:
            session.exitstatus = exitstatus or pytest.ExitCode.TESTS_FAILED
        self._document = document if self._results.tests else None
        try:
            self._write(document)
        except RobustcheckError as error:
            self._note(error, exitstatus)
            session.exitstatus = exitstatus or pytest.ExitCode.TESTS_FAILED

    def _note(self, error: RobustcheckError, exitstatus: pytest.ExitCode) -> None:
        if exitstatus != pytest.ExitCode.USAGE_ERROR:  # pytest has printed that cause.
            self._closing.append(str(error))

    def _write(self, document: Record) -> None:
        if self._project.configuration.location("report") or self._results.tests:
            self._closing += self._project.configuration.publish(document, self._results.flipped)

    def _require_comparison(self, document: Record) -> None:
        configuration = self._project.configuration
        is_idle = not (self._results.has_compared or configuration.location("save_baseline"))
        if not (is_idle and (path := configuration.location("baseline"))) or document["verdict"] == "failed":
            return
        # The tests that compare with the project's own baseline may be among those that were not asked for.
        if document["partial"] or not (
            self._config.getoption("robust_baseline") or self._project.is_whole_suite
        ):
            self._closing.append(f"No test of this run compared with the baseline {path.name}.")
        else:
            raise unused_baseline(path)

    def _save(self, document: Record, exitstatus: pytest.ExitCode) -> None:
        if path := self._project.configuration.location("save_baseline"):
            from robustcheck.reporting.saving import save_results_as_baseline

            if document["errors"] or exitstatus == pytest.ExitCode.INTERRUPTED:
                raise RobustcheckError(f"{path} is left as it is: the run did not finish cleanly.")
            self._closing += save_results_as_baseline(
                document, path, self._project.configuration.location("baseline")
            )
            self._results.is_saved = True

    def _partial_reasons(self, exitstatus: pytest.ExitCode) -> list[str]:
        reasons = []
        if self._config.getoption("lf", False):
            # It skips whole files unseen, so what it left out cannot be counted.
            reasons.append("--lf runs only the last failures")
        if exitstatus == pytest.ExitCode.INTERRUPTED:
            reasons.append("pytest was interrupted")
        if not (self._results.tests or self._results.declared or reasons):
            reasons.append("no gate test ran")
        return reasons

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
