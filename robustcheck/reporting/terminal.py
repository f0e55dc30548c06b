"""The degradation tables of the terminal summary."""

from collections.abc import Callable, Iterator
from textwrap import wrap

from tabulate import tabulate

from robustcheck.reporting.results import Record
from robustcheck.reporting.views import GridView, about, grid_views, number, verdict_sentences

# pytest's TerminalWriter.markup: text, then styles as keywords.
Markup = Callable[..., str]

_WIDTH = 80
_COLUMNS = 5


def terminal_lines(document: Record, markup: Markup) -> Iterator[str]:
    for view in grid_views(document):
        yield from (markup(line, bold=True) for line in _wrapped([view.title]))
        yield from _wrapped(view.sentences)
        for start in range(0, len(view.severities), _COLUMNS):
            yield from _table(view, view.severities[start : start + _COLUMNS], markup).splitlines()
        yield ""
    yield from _wrapped([f"{point['text']}." for point in document["breaking_points"]])
    if document["cells"]:
        yield "Ranges are 95% intervals."
        yield "Cells give accuracy in % and the index (corrupted / clean). ! marks a failure."
    if document["tests"] or document["partial"] or document["errors"]:
        colour = {"failed": "red", "passed": "green"}.get(document["verdict"], "yellow")
        yield from (markup(line, **{colour: True}) for line in _wrapped(verdict_sentences(document)))


def _wrapped(sentences: list[str]) -> list[str]:
    return [line for sentence in sentences for line in wrap(sentence, _WIDTH, break_on_hyphens=False)]


def _table(view: GridView, severities: list[int], markup: Markup) -> str:
    def entry(cell: Record | None) -> str:
        if cell is None:
            return "-"
        text = f"{about(cell)}{cell['accuracy'] * 100:.1f} {number(cell['index'], '.2f')}"
        return markup(f"!{text}", red=True) if cell["verdict"] == "failed" else text

    rows = [[name, *(entry(view.cells.get((name, s))) for s in severities)] for name in view.corruptions]
    alignment = ["left", *["right"] * len(severities)]
    return tabulate(rows, ["severity", *map(str, severities)], colalign=alignment, disable_numparse=True)
