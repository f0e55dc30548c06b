"""`robustcheck.evaluate`: the same grid without pytest."""

import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from robustcheck.configuration import Configuration
from robustcheck.errors import RobustcheckError
from robustcheck.evaluation.grid import declare_grid, declare_models
from robustcheck.gates.cell import Cell
from robustcheck.gates.summary import Summary
from robustcheck.gates.tolerances import Tolerances, suggest_tolerances
from robustcheck.reporting.folder import write_report
from robustcheck.reporting.terminal import terminal_lines
from robustcheck.results.file import as_json
from robustcheck.results.schema import Document
from robustcheck.session import Session
from robustcheck.settings import Settings, StrPath
from robustcheck.wording import in_evaluate


class Evaluation:
    """`cells` are like the `robustness` fixture; `summaries`, by model name, like `robustness_summary`."""

    def __init__(self, session: Session) -> None:
        self.summaries: dict[str, Summary] = {}
        self.cells: list[Cell] = []
        self._session = session

    @property
    def document(self) -> Document:
        """A cell or summary that has been checked counts as a test."""
        for summary in self.summaries.values():
            summary.finish()
            items: list[Cell | Summary] = [summary, *summary.cells]
            for item in items:
                self._session.record(summary, item, is_test=bool(item.checks))
        return self._session.finish(is_comparison_due=bool(self._session.results.tests)).document

    def to_dict(self) -> dict[str, Any]:
        """What results.json holds."""
        return as_json(self.document)

    def write(self, folder: StrPath) -> None:
        """Write results.json and the reports."""
        session = self._session
        for line in write_report(
            self.document, Path(folder), session.results.flipped, session.configuration.settings
        ):
            print(line, file=sys.stderr)

    def save_baseline(self, path: StrPath) -> list[str]:
        """Add these cells to a baseline file. Gives the lines that say which drops that accepts."""
        for cell in self.cells:
            cell.complete()
        self.document  # noqa: B018 - It records them.
        return self._session.save_baseline(Path(path), None)

    def suggest_tolerances(self) -> Tolerances:
        """Values for `max_drop`, where the models are one model trained with three or more seeds."""
        rows = [[each.clean_score, *(cell.score for cell in each.cells)] for each in self.summaries.values()]
        return suggest_tolerances(self.cells[0].grid.points, rows, self.cells[0].images)

    def __str__(self) -> str:
        return "\n".join(terminal_lines(self.document, lambda text, **styles: text))


def evaluate(
    models: object,
    data: object,
    suite: str | Mapping[str, Any] | None = None,
    corruptions: Iterable[str] | None = None,
    severities: Iterable[int] | None = None,
    *,
    corrupt_at: str | int | None = None,
    task: str | None = None,
    metric: object = None,
    slices: object = None,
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
    given = {**locals(), "no_cache": not cache}
    table = {"data_paths": data_paths or {}, "cache_limit": cache_limit}
    evaluation = Evaluation(session := Session(Configuration(Path.cwd(), Path.cwd(), given.get, table=table)))
    try:
        with session.running():
            if report is not None and quick:
                raise RobustcheckError(
                    "A report now would run every image. With quick=True, call .write() after the checks."
                )
            specs = declare_models(models)
            for summary in session.summaries(specs, data, declare_grid(given, Path.cwd(), specs)):
                evaluation.summaries[summary.model] = summary
                evaluation.cells += summary.cells
                for cell in [] if quick else summary.cells:
                    cell.complete()
                    session.record(summary, cell, is_test=False)
        if report is not None:
            evaluation.write(report)
    except BaseException as error:
        if isinstance(error, RobustcheckError):
            error.args = (error.message.spelled(in_evaluate),)
        if folder := session.folder:
            with suppress(RobustcheckError):  # The first error says more.
                write_report(
                    session.finish(is_comparison_due=False).document, folder, session.results.flipped
                )
        raise
    return evaluation
