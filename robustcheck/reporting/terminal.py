"""The degradation tables of the terminal summary."""

from collections.abc import Callable, Iterator
from textwrap import wrap

from tabulate import tabulate

from robustcheck.reporting.studies import study_sentences, study_tables
from robustcheck.reporting.views import (
    GridView,
    about,
    grid_views,
    number,
    one_line,
    shortened,
    verdict_sentences,
)
from robustcheck.results.schema import (
    CellRecord,
    Document,
    StudyRecord,
)
from robustcheck.studies.sweeps import sweeps

# pytest's TerminalWriter.markup: text, then styles as keywords.
Markup = Callable[..., str]

_WIDTH = 80
_COLOURS = {"failed": "red", "passed": "green", "xfailed": "yellow"}


def terminal_lines(document: Document, markup: Markup) -> Iterator[str]:
    for study in document.studies:
        yield from _study_lines(document, study, markup)
    for view in (views := grid_views(document)):
        yield from (markup(line, bold=True) for line in wrapped([view.title]))
        yield from wrapped(view.sentences)
        if reason := view.subject.not_cached:
            yield from wrapped([f"Its outcomes are not cached: {reason}."])
        yield from _tables(view, markup)
        yield ""
    yield from wrapped([*filter(None, {each.speed_advice for each in document.subjects})])
    yield from wrapped([f"{point.text}." for point in document.breaking_points])
    if any(view.cells for view in views):
        quick = any(cell.estimate for cell in document.cells)
        yield (
            "Ranges are 95% intervals"
            + ("; after a ~, they hold the full run's figure at 99.9%" if quick else "")
            + "."
        )
        metrics = " or ".join(dict.fromkeys(view.grid.metric for view in views))
        yield f"Cells give {metrics} in % and the index (corrupted / clean). ! marks a failure."
    if document.tests or document.partial or document.errors:
        colour = _COLOURS.get(document.verdict, "yellow")
        yield from (markup(line, **{colour: True}) for line in wrapped(verdict_sentences(document)))


def _study_lines(document: Document, study: StudyRecord, markup: Markup) -> Iterator[str]:
    yield from (markup(line, bold=True) for line in wrapped([f"Study {study.name}"]))
    yield from (*wrapped(study_sentences(document, study)), "")
    for title, finding, table in study_tables(sweeps(document, study)):
        yield from (markup(line, bold=True) for line in wrapped([title]))
        rows = [[shortened(each.text, 30) for each in row] for row in table.entries]
        alignment = ["left", *["right"] * (len(table.headers) - 1)]
        yield from tabulate(
            rows, [*map(str.lower, table.headers)], colalign=alignment, disable_numparse=True
        ).splitlines()
        yield from (*wrapped([finding]), "")


def wrapped(sentences: list[str]) -> list[str]:
    return [
        line for sentence in sentences for line in wrap(one_line(sentence), _WIDTH, break_on_hyphens=False)
    ]


def _tables(view: GridView, markup: Markup) -> Iterator[str]:
    """As many severities side by side as fit."""

    def entry(cell: CellRecord | None, paint: Markup) -> str:
        if cell is None:
            return "-"
        text = f"{about(cell)}{cell.score * 100:.1f} {number(cell.index, '.2f')}"
        colour = _COLOURS.get(cell.verdict)
        return paint(("!" if cell.verdict == "failed" else "") + text, **{colour: True}) if colour else text

    if not view.cells:
        return
    names = {name: shortened(name, 30) for name in view.corruptions}
    widest = max(len(entry(cell, lambda text, **_: text)) for cell in view.cells.values())
    columns = (_WIDTH - max(10, *map(len, names.values()))) // (widest + 2)
    for start in range(0, len(view.severities), columns):
        severities = view.severities[start : start + columns]
        rows = [
            [short, *(entry(view.cells.get((name, s)), markup) for s in severities)]
            for name, short in names.items()
        ]
        alignment = ["left", *["right"] * len(severities)]
        table = tabulate(rows, ["severity", *map(str, severities)], colalign=alignment, disable_numparse=True)
        yield from table.splitlines()
