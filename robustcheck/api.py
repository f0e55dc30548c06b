"""`robustcheck.evaluate`: the same grid without pytest."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from robustcheck.errors import RobustcheckError, unused_baseline
from robustcheck.evaluation.cell import Cell
from robustcheck.evaluation.grid import declare_grid, declare_models
from robustcheck.evaluation.run import Run
from robustcheck.evaluation.summary import Summary
from robustcheck.gates.bounds import failure_line
from robustcheck.gates.tolerances import Tolerances, suggest_tolerances
from robustcheck.reporting.folder import withdraw_report, write_report
from robustcheck.reporting.reading import is_in
from robustcheck.reporting.records import Journal
from robustcheck.reporting.replaying import start_run
from robustcheck.reporting.results import Record, Results
from robustcheck.reporting.saving import save_results_as_baseline
from robustcheck.reporting.terminal import terminal_lines
from robustcheck.settings import Settings, StrPath
from robustcheck.wording import for_evaluate


class Evaluation:
    """`cells` are like the `robustness` fixture; `summaries`, by model name, like `robustness_summary`."""

    def __init__(self, run: Run) -> None:
        self.summaries: dict[str, Summary] = {}
        self.cells: list[Cell] = []
        self._journal = Journal(run)
        self._settings = run.settings
        self._results = Results(run.settings.root)

    def _add(self, summary: Summary, lazily: bool) -> None:
        self.summaries[summary.model] = summary
        self.cells += summary.cells
        for cell in [] if lazily else summary.cells:
            cell.complete()
            self._results.add(self._journal.entry([(summary, cell)]))

    def _write_stopped(self, folder: Path, error: BaseException) -> None:
        """The last run's report must not stay in place of this one's."""
        with suppress(RobustcheckError):  # The first error says more.
            write_report(self._results.stopped_by(error), folder, self._results.flipped)

    def to_dict(self) -> Record:
        """What results.json holds. A cell or summary that has been checked counts as a test."""
        for summary in self.summaries.values():
            summary.finish()
            items: list[Cell | Summary] = [summary, *summary.cells]
            for item in items:
                self._results.add(entry := self._journal.entry([(summary, item)]))
                if item.checks:
                    message = failure_line(item.title, item.checks)
                    self._results.add_test(
                        item.title, "failed" if message else "passed", message, entry["judged"]
                    )
        baseline, results = self._settings.baseline, self._results
        is_unused = baseline and results.tests and not (results.has_compared or results.is_saved)
        return results.document(
            errors=[str(unused_baseline(Path(baseline)))] if baseline and is_unused else []
        )

    def write(self, folder: StrPath) -> None:
        """Write results.json and the reports."""
        document = self.to_dict()
        for line in write_report(document, Path(folder), self._results.flipped, self._settings):
            print(line, file=sys.stderr)

    def save_baseline(self, path: StrPath) -> list[str]:
        """Add these cells to a baseline file. Gives the lines that say which drops that accepts."""
        for cell in self.cells:
            cell.complete()
        lines = save_results_as_baseline(self.to_dict(), Path(path), None)
        self._results.is_saved = True
        return lines

    def suggest_tolerances(self) -> Tolerances:
        """Values for `max_drop`, where the models are one model trained with three or more seeds."""
        rows = [
            [each.clean_accuracy, *(cell.accuracy for cell in each.cells)] for each in self.summaries.values()
        ]
        return suggest_tolerances(self.cells[0].grid.points, rows, self.cells[0].images)

    def __str__(self) -> str:
        return "\n".join(terminal_lines(self.to_dict(), lambda text, **styles: text))


@contextmanager
def _reworded() -> Iterator[None]:
    try:
        yield
    except RobustcheckError as error:
        error.args = (for_evaluate(str(error)),)
        raise


@_reworded()
def evaluate(
    models: object,
    data: object,
    suite: str | Mapping[str, Any] | None = None,
    corruptions: Iterable[str] | None = None,
    severities: Iterable[int] | None = None,
    *,
    mask_absent_classes: bool = False,
    archive: StrPath | None = None,
    reference: object = None,
    frost_photographs: StrPath | None = None,
    seed: int = 0,
    limit: int | None = None,
    device: str = "auto",
    data_paths: Mapping[str, StrPath] | None = None,
    cache_dir: StrPath | None = None,
    cache: bool = True,
    cache_limit: int = Settings.cache_limit,
    precision: str = "fp32",
    quick: bool = False,
    baseline: StrPath | None = None,
    report: StrPath | None = None,
    report_images: bool = False,
    results: StrPath | None = None,
    ray: str | None = None,
    ray_cpus: int | None = None,
    ray_gpus: float | None = None,
) -> Evaluation:
    """Measure every cell of a grid. Arguments are the marker's and the options'.

    With `quick`, a cell runs when it is checked, as far as that needs. Write the report after the checks.
    Relative paths start at the working directory. [tool.robustcheck] is not read.
    """
    if report is not None:
        if results is not None and is_in(Path(results).expanduser(), Path(report)):
            raise RobustcheckError(f"The report would replace the results in {report}. Give another report=.")
        withdraw_report(Path(report))
        if quick:
            raise RobustcheckError(
                "A report now would run every image. With quick=True, call .write() after the checks."
            )
    specs = declare_models(models)
    given = {
        "suite": suite,
        "corruptions": corruptions,
        "severities": severities,
        "mask_absent_classes": mask_absent_classes,
        "archive": archive,
        "reference": reference,
        "frost_photographs": frost_photographs,
    }
    grid = declare_grid(given, Path.cwd(), specs)
    with closing(
        Settings(
            Path.cwd(),
            seed,
            limit,
            device,
            data_paths or {},
            cache_dir,
            cache,
            baseline,
            precision=precision,
            cache_limit=cache_limit,
            quick=quick,
            report_images=report_images,
            results=results,
            ray=ray,
            ray_cpus=ray_cpus,
            ray_gpus=ray_gpus,
        )
    ) as settings:
        run = start_run(settings)
        evaluation = Evaluation(run)
        run.workshop.plan(len(specs), len(specs) * len(grid.points))
        try:
            images = run.data(data)
            for spec in specs:
                evaluation._add(run.summary(spec, images, grid), lazily=quick)
        except BaseException as error:
            if report is not None:
                evaluation._write_stopped(Path(report), error)
            raise
    if report is not None:
        evaluation.write(report)
    return evaluation
