"""The one lifecycle behind pytest, the command and `evaluate`: open, evaluate, judge, save, report."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from robustcheck.configuration import Configuration
from robustcheck.errors import RobustcheckError
from robustcheck.gates.baselines import Baseline
from robustcheck.gates.bounds import failure_line
from robustcheck.reporting import folder as report_folder
from robustcheck.results.assembling import Results
from robustcheck.results.file import is_in
from robustcheck.results.saving import save_results_as_baseline
from robustcheck.results.schema import Document
from robustcheck.wording import option

if TYPE_CHECKING:  # These load torch, which an xdist controller and a run that cannot start do without.
    from robustcheck.evaluation.grid import Grid
    from robustcheck.gates.cell import Cell
    from robustcheck.gates.evaluator import Evaluator
    from robustcheck.gates.summary import Summary
    from robustcheck.models.spec import Model
    from robustcheck.parallel.worker import Worker
    from robustcheck.results.journal import Journal


class Ending(NamedTuple):
    document: Document
    lines: list[str]
    problem: RobustcheckError | None  # with the baseline


class Session:
    def __init__(
        self, configuration: Configuration, worker: Callable[[], Worker | None] = lambda: None
    ) -> None:
        self.configuration, self._worker = configuration, worker
        self.results = Results(configuration.root)
        self.partial: list[str] = []  # why tests were left out
        self.errors: list[str] = []  # outside any test
        self.is_interrupted = False

    @property
    def folder(self) -> Path | None:
        """The report's, unless it holds the results that this run judges."""
        folder = self.configuration.location("report")
        return None if folder and is_in(self.configuration.location("results"), folder) else folder

    def withdraw_report(self) -> None:
        if folder := self.folder:
            report_folder.withdraw_report(folder)

    def open(self) -> None:
        """Find what would spoil the run's end before any model loads."""
        self.withdraw_report()
        if (folder := self.configuration.location("report")) != self.folder:
            raise RobustcheckError(
                t"The report would replace the results in {folder}. Give another {option('report', 'DIR')}."
            )
        if path := self.configuration.location("save_baseline"):
            Baseline(path)  # Only a baseline may be saved over.

    @contextmanager
    def running(self) -> Iterator[None]:
        """Open it, and note what stops it."""
        try:
            self.open()
            with closing(self.configuration.settings):
                yield
        except KeyboardInterrupt:
            self.partial, self.is_interrupted = ["the run was interrupted"], True
            raise
        except BaseException as error:
            self.errors.append((str(error).splitlines() or [type(error).__name__])[0])
            raise

    @cached_property
    def evaluator(self) -> Evaluator:
        from robustcheck.gates.evaluator import Evaluator
        from robustcheck.results.replaying import Replay

        settings = self.configuration.settings
        return (Evaluator if settings.results is None else Replay)(settings, self._worker())

    @cached_property
    def journal(self) -> Journal:
        from robustcheck.results.journal import Journal

        return Journal(self.evaluator)

    def summaries(self, specs: Sequence[Model], data: object, grid: Grid) -> Iterator[Summary]:
        self.evaluator.plan(len(specs), len(specs) * len(grid.points))
        images = self.evaluator.data(data, grid.method.task)
        return (self.evaluator.summary(spec, images, grid) for spec in specs)

    def record(self, summary: Summary, item: Cell | Summary, is_test: bool) -> None:
        self.results.add(entry := self.journal.entry([(summary, item)]))
        if is_test:
            message = failure_line(item.title, item.checks)
            outcome = "failed" if message else "passed" if item.checks else "saved"
            self.results.add_test(item.title, outcome, message, entry.judged)

    def save_baseline(self, path: Path, previous: Path | None) -> list[str]:
        if self.errors or self.results.conflicts or self.is_interrupted:
            raise RobustcheckError(f"{path} is left as it is: the run did not finish cleanly.")
        lines = save_results_as_baseline(self.results.document(), path, previous)
        self.results.is_saved = True
        return lines

    def finish(self, is_comparison_due: bool) -> Ending:
        """Save the baseline, or see that it was used. A problem there fails a run that has not failed yet."""
        results, baseline = self.results, self.configuration.location("baseline")
        document = results.document(self.partial, errors := [*self.errors, *results.conflicts])
        lines, has_failed = [], document.verdict == "failed"
        try:
            if path := self.configuration.location("save_baseline"):
                lines = self.save_baseline(path, baseline)
                document = results.document(self.partial, errors)
            elif baseline and results.uncompared is None and not (has_failed or results.is_saved):
                if is_comparison_due and not document.partial:
                    raise RobustcheckError(
                        f"Nothing was compared with the baseline {baseline.name}. "
                        "Call check_baseline(max_drop=...) in a test, or leave the baseline out."
                    )
                lines = [f"No test of this run compared with the baseline {baseline.name}."]
        except RobustcheckError as problem:
            if not (has_failed or self.is_interrupted):
                document = results.document(self.partial, [*errors, str(problem)])
            return Ending(document, lines, problem)
        return Ending(document, lines, None)

    def report(self, document: Document) -> list[str]:
        """Gives the lines that say where it is."""
        settings = (
            self.configuration.settings if document.cells else None
        )  # They may be what stopped the run.
        return report_folder.publish(
            document, self.folder, self.results.flipped, self.configuration.here, settings
        )
