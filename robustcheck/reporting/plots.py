"""Which plots a report has, and the figures in each. Nothing here loads matplotlib."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from robustcheck.gates.means import mean_of, worst_of
from robustcheck.reporting.classes import ClassFigures, confusions
from robustcheck.reporting.comparison import ModelComparison, comparisons
from robustcheck.reporting.views import GridView, grid_views
from robustcheck.results.assembling import mean_interval
from robustcheck.results.schema import (
    CellRecord,
    Document,
    Figures,
)
from robustcheck.studies.sweeps import Sweep, sweeps

# More would not be legible.
MOST_MODELS = 12
MOST_CLASSES = 12
PERCENT = (0.0, 102.0)


class Line(NamedTuple):
    name: str
    x: list[float]
    y: list[float]
    band: list[tuple[float, float]] | None = None


class Chart(NamedTuple):
    """Lines over numbers or, with `rows`, dots beside those names."""

    title: str
    x_label: str
    y_label: str
    lines: list[Line]
    y_range: tuple[float, float] | None = None
    rows: list[str] | None = None


class Shading(NamedTuple):
    """A matrix of shares. Missing ones are None."""

    title: str
    x_label: str
    y_label: str
    columns: list[str]
    rows: list[str]
    values: Sequence[Sequence[float | None]]
    texts: list[list[str]]


class Plot(NamedTuple):
    file: str
    caption: str
    panels: Sequence[Chart | Shading]
    across: int
    scale: str = ""  # what a shading's colours stand for


def plots(document: Document) -> Iterator[Plot]:
    for number, group in enumerate(comparisons(grid_views(document)), 1):
        comparison = ModelComparison(group.views[:MOST_MODELS])
        title = comparison.title + (
            f" (the first {MOST_MODELS} models)" if len(group.views) > MOST_MODELS else ""
        )
        panels = [_accuracy(comparison, name) for name in comparison.corruptions]
        yield Plot(
            f"accuracy-{number}",
            f"{group.views[0].grid.metric.capitalize()} over severity, with its intervals: {title}",
            panels,
            5,
        )
        if comparison.rated:
            maps = [*map(_heat_map, comparison.rated)]
            yield Plot(
                f"index-{number}", f"Robustness index: {title}", maps, 3, "index (! failed, ~ estimate)"
            )
        if comparison.shared():
            caption = f"Mean index by corruption, with its intervals: {title}"
            yield Plot(f"corruptions-{number}", caption, [_by_corruption(comparison)], 1)
        matrices = [each for view in comparison.views for each in _confusion_matrices(view)]
        caption = f"Confusions, clean and in the worst cell: {title}"
        yield Plot(
            f"confusions-{number}", caption, matrices, 2 if len(matrices) <= 6 else 4, "share of the class"
        )
    trained = {each.model: each.training.curves for each in document.subjects if each.training}
    if trained:
        caption = "Training curves" + (
            f" of the first {MOST_MODELS} models" if len(trained) > MOST_MODELS else ""
        )
        yield Plot("training-1", caption, _curves(dict(list(trained.items())[:MOST_MODELS])), 2)
    groups = (each for study in (None, *document.studies) for each in _together(sweeps(document, study)))
    for number, (title, found) in enumerate(groups, 1):
        yield Plot(
            f"pollution-{number}", f"{title}: mean ±1 standard deviation over seeds", _pollution(found), 2
        )


def _together(found: list[Sweep]) -> Iterator[tuple[str, list[Sweep]]]:
    """For each recipe: each corruption's strengths, and then all corruptions at their strongest."""
    for recipe in dict.fromkeys(sweep.recipe for sweep in found):
        rows: dict[str, list[Sweep]] = {}
        for sweep in found:
            if sweep.recipe == recipe and len(sweep.doses) > 1:
                rows.setdefault(sweep.corruption, []).append(sweep)
        for corruption, row in rows.items():
            if len(row) > 1 or len(rows) == 1:
                yield f"{recipe} polluted with {corruption}", row[:MOST_MODELS]
        if len(rows) > 1:
            strongest = [max(row, key=lambda sweep: sweep.severity) for row in rows.values()]
            yield f"{recipe} polluted with each corruption at its strongest", strongest[:MOST_MODELS]


def _accuracy(comparison: ModelComparison, corruption: str) -> Chart:
    lines = []
    for view in comparison.views:
        cells: dict[int, Figures] = {0: view.subject.clean} | {
            s: cell for (name, s), cell in view.cells.items() if name == corruption
        }
        heights = [100 * cell.score for cell in cells.values()]
        band = [(100 * low, 100 * high) for low, high in (cell.score_interval for cell in cells.values())]
        lines.append(Line(view.grid.model, [*cells], heights, band))
    return Chart(corruption, "severity (0 is clean)", f"{comparison.views[0].grid.metric}, %", lines, PERCENT)


def _heat_map(view: GridView) -> Shading:
    def text(cell: CellRecord) -> str:
        return f"{'!' if cell.verdict == 'failed' else ''}{'~' if cell.estimate else ''}{cell.index:.2f}"

    cells = [[view.cells.get((name, severity)) for severity in view.severities] for name in view.corruptions]
    values = [[cell.index if cell else None for cell in row] for row in cells]
    texts = [[text(cell) if cell else "" for cell in row] for row in cells]
    return Shading(
        view.grid.model, "severity", "", [*map(str, view.severities)], view.corruptions, values, texts
    )


def _by_corruption(comparison: ModelComparison) -> Chart:
    rows, lines = comparison.shared(), []
    for view in comparison.rated:
        groups = [[view.cells[place] for place in places] for places in rows.values()]
        means = [mean_of(cells, "index") for cells in groups]
        lines.append(
            Line(
                view.grid.model,
                [*range(len(rows))],
                means,
                [mean_interval(g, view.subject, "index") for g in groups],
            )
        )
    return Chart(
        "", "", f"mean index (corrupted / clean {comparison.views[0].grid.metric})", lines, rows=[*rows]
    )


def _confusion_matrices(view: GridView) -> Iterator[Shading]:
    worst = worst_of([*view.cells.values()])
    classes = ClassFigures(view.subject, [worst])
    shown = sorted(classes.ranking()[:MOST_CLASSES])
    # Where classes are left out, so that mistakes still show, the commonest of those answers get columns too.
    true, predicted, counts = confusions(worst).T
    outside = np.isin(true, shown) & ~np.isin(predicted, shown)
    votes = np.bincount(predicted[outside], counts[outside])
    answers = shown + [int(label) for label in np.argsort(-votes, kind="stable")[:4] if votes[label]]
    has_others = len(answers) < len(classes.names)
    places = np.full(len(classes.names), len(answers))
    places[answers] = range(len(answers))
    names = [classes.names[label] for label in answers]
    rows = f"true class (the {len(shown)} weakest)" if len(shown) < len(classes.ranking()) else "true class"
    for title, figures in (("clean", view.subject.clean), (worst.name, worst)):
        true, predicted, counts = confusions(figures).T
        matrix = np.zeros((len(answers) + 1,) * 2)
        np.add.at(matrix, (places[true], places[predicted]), counts)
        matrix = matrix[: len(shown), : len(answers) + has_others]
        shares = matrix / matrix.sum(1, keepdims=True)
        texts = [[f"{count:.0f}" if count else "" for count in row] for row in matrix]
        columns = names + (["any other"] if has_others else [])
        yield Shading(
            f"{view.grid.model}\n{title}",
            "answer",
            rows,
            columns,
            names[: len(shown)],
            shares.tolist(),
            texts,
        )


def _curves(trained: dict[str, dict[str, list[float]]]) -> list[Chart]:
    charts = []
    for part, prefix in (("training", ""), ("validation", "validation_")):
        for name, label, scale in (("loss", "loss", 1), ("accuracy", "accuracy, %", 100)):
            lines = [
                Line(model, [*range(1, len(values) + 1)], [scale * value for value in values])
                for model, curves in trained.items()
                if (values := curves.get(prefix + name))
            ]
            charts += [Chart(f"{part} {name}", "epoch", label, lines)] if lines else []
    return charts


def _pollution(found: list[Sweep]) -> list[Chart]:
    charts = []
    for name, label, scale in (("accuracy", "accuracy, %", 100), ("loss", "loss", 1)):
        for images, prefix in (("corrupted", ""), ("clean", "clean_")):
            lines = []
            for sweep in found:
                spreads = [getattr(dose, prefix + name) for dose in sweep.doses]
                band = [(scale * (mean - (std or 0)), scale * (mean + (std or 0))) for mean, std in spreads]
                runs = min(dose.runs for dose in sweep.doses)
                title = f"{sweep.setting} ({runs} seed{'s' if runs > 1 else ''})"
                shares = [100 * dose.share for dose in sweep.doses]
                lines.append(Line(title, shares, [scale * each.mean for each in spreads], band))
            charts.append(
                Chart(f"{name} on {images} test images", "training images polluted, %", label, lines)
            )
        # One scale for both, or a tenth of a point on the clean images would look like a collapse.
        top = max(high for chart in charts[-2:] for line in chart.lines for _, high in line.band or [])
        span = PERCENT if name == "accuracy" else (0, 1.05 * top or 1)
        charts[-2:] = [chart._replace(y_range=span) for chart in charts[-2:]]
    return charts
