"""What a report says, and in what order."""

from collections.abc import Iterator, Sequence

from robustcheck.errors import assignments
from robustcheck.reporting.blocks import Block, Entry, Folded, Heading, Paragraph, Picture, Table, Terms
from robustcheck.reporting.classes import ClassFigures
from robustcheck.reporting.comparison import ModelComparison, comparisons
from robustcheck.reporting.failures import failure_blocks
from robustcheck.reporting.studies import study_blocks
from robustcheck.reporting.views import (
    GridView,
    SliceView,
    about,
    figure,
    grid_views,
    number,
    verdict_sentences,
)
from robustcheck.results.schema import (
    CellRecord,
    CheckRecord,
    Document,
    Figures,
    Provenance,
)

# With more models than this, those that passed are folded away.
_OPEN_MODELS = 3
_WEAKEST = 5

_TERMS = {
    "Accuracy": "the share of images whose highest score is the right class.",
    "Index": "corrupted accuracy / clean accuracy. At 1, nothing is lost.",
    "Degradation": "100 × (clean − corrupted accuracy) / clean accuracy, in percent.",
    "From baseline": "accuracy now less the baseline's, in points, on the images that both have.",
    "mCE": "error in percent of a reference model's, summed over severities and averaged over corruptions. "
    "Relative mCE first takes off each model's clean error. AlexNet's figures are for all of ImageNet-C.",
    "Loss": "mean cross-entropy.",
    "Precision, recall, F1": "plain means over the classes that have images.",
    "Top 5": "the share of images whose right class is among the five highest scores.",
    "Calibration": "the mean gap between confidence and accuracy, over 15 ranges of confidence.",
    "Ranges": "95% intervals. The index's is paired: both accuracies are of the same images.",
    "~": "an estimate from a quick run, on only some of the images. Its range is for the figure on all of "
    "them. With probability 99.9% or more, all such ranges in a run hold at once.",
    "Beyond noise": "whether the highest index differs from the next by more than the choice of images "
    "explains: a paired test, at 5% over the table's rows. It does not cover the training seed.",
    "Verdict": "passed where a bound was tested and held; saved where a baseline was; else measured.",
}


_METRICS = {
    "AUROC": "the chance that an image of a class scores above one that is not of it, as a mean over "
    "classes.",
    "mAP": "average precision, as a mean over classes.",
    "Agreement": "the share of images that get the answer which they get when clean.",
}


def outline(document: Document, pictures: Sequence[Picture] = ()) -> Iterator[Block]:
    views = grid_views(document)
    yield Heading(1, f"Robustness report: {document.verdict}")
    yield Paragraph(" ".join(verdict_sentences(document)))
    if len(views) > 1:
        yield _overview(views)
    yield from failure_blocks(document, views)
    for study in document.studies:
        yield from study_blocks(document, study)
    for view in views:
        if len(views) > _OPEN_MODELS and not view.has_failed:
            yield Folded(view.title, list(_model_blocks(view)))
        else:
            yield Heading(2, view.title)
            yield from _model_blocks(view)
    for comparison in comparisons(views):
        if len(comparison.views) > 1:
            yield from _comparison_blocks(comparison)
    if points := document.breaking_points:
        yield Heading(2, "Breaking points")
        yield from (Paragraph(point.text) for point in points)
    if measured := [view for view in views if view.cells]:
        yield from _class_blocks(measured)
    if pictures:
        yield Heading(2, "Plots")
        yield from pictures
    if document.run:
        yield from _provenance_blocks(document, document.run)
        others = {
            name: text
            for name, text in _METRICS.items()
            if any(s.metric == name.lower() for s in document.subjects)
        }
        if any(each.metric != "accuracy" for each in document.subjects):
            others["Score"] = (
                "the chosen metric. The index, degradation and baseline go by it in place of accuracy."
            )
        yield from (Heading(2, "Terms"), Terms(_TERMS | others))


def _verdict(verdict: str) -> Entry:
    return Entry(verdict, strong=verdict == "failed")


def _overview(views: list[GridView]) -> Table:
    def row(view: GridView) -> list[str | Entry]:
        grid, worst = view.grid, view.worst
        return [
            grid.model,
            f"{grid.data}, {grid.suite}",
            figure(view.subject.clean, "score", ".1%"),
            figure(grid, "mean_score", ".1%"),
            figure(grid, "mean_index", ".3f"),
            worst.name if worst else "n/a",
            _verdict(view.verdict),
        ]

    headers = [
        "Model",
        "Data and suite",
        "Clean",
        f"Mean {views[0].grid.metric}",
        "Mean index",
        "Worst cell",
        "Verdict",
    ]
    return Table(headers, [*map(row, views)], text_columns=2)


def _model_blocks(view: GridView) -> Iterator[Block]:
    yield Paragraph(" ".join(view.sentences))
    rows: list[list[str | Entry]] = []
    for check in view.grid.checks:
        value = Entry(f"{'~' if check.estimated_from else ''}{check.value:.3f}", check.value)
        rows.append([check.figure, _bound(check), value, _verdict("passed" if check.passed else "failed")])
    if rows:
        yield Table(["Over the grid", "Bound", "Value", "Verdict"], rows, text_columns=2)
    if not view.cells:
        return
    change = " / points from the baseline" if any(cell.baseline for cell in view.cells.values()) else ""
    yield Paragraph(f"By severity: {view.grid.metric} / index / degradation{change}.")
    yield Table(
        ["Corruption", *map(str, view.severities)],
        [[name, *(_brief(view.cells.get((name, s))) for s in view.severities)] for name in view.corruptions],
    )
    yield Folded("Every cell, with its parameters, intervals and bounds", [_cells_table(view)])
    if view.slices:
        yield _slices_table(view)


def _slices_table(view: GridView) -> Table:
    def row(part: SliceView) -> list[str | Entry]:
        clean, mean = part.clean.score, part.mean
        index = mean / clean if mean is not None and clean and not part.clean.index_refused else None
        worst = "n/a" if mean is None else min(part.scores, key=lambda name: part.scores[name] or 0)
        figures = (
            (part.clean.images, ","),
            (clean, ".1%"),
            (mean, ".1%"),
            (index, ".3f"),
            (part.scores.get(worst), ".1%"),
        )
        return [part.title, worst, *(Entry(number(value, style), value) for value, style in figures)]

    parts = sorted(view.slices, key=lambda each: 2 if each.mean is None else each.mean)
    headers = [
        "Slice",
        "Worst cell",
        "Images",
        "Clean",
        f"Mean {view.grid.metric}",
        "Mean index",
        "In the worst cell",
    ]
    return Table(headers, [*map(row, parts)], text_columns=2)


def _brief(cell: CellRecord | None) -> str | Entry:
    if cell is None:
        return "-"
    parts = [f"{about(cell)}{cell.score:.1%}"]
    if cell.index is not None and cell.degradation is not None:
        parts += [f"{cell.index:.2f}", f"{round(cell.degradation)}%"]
    if cell.baseline:
        parts.append(_change(cell).text)
    failed = cell.verdict == "failed"
    return Entry(" / ".join(parts) + (" failed" if failed else ""), cell.score, failed, cell.id)


def _change(cell: CellRecord) -> Entry:
    if not cell.baseline:
        return Entry("")
    points = -100 * cell.baseline.drop
    return Entry(f"{round(points, 1) + 0:+.1f}", points)


def _cells_table(view: GridView) -> Table:
    title = view.subject.metrics.get(metric := view.subject.metric) or metric
    plain = {each: name for name, each in view.subject.metrics.items() if each and name != metric}

    def figures(record: Figures, *against_clean: str | Entry) -> list[str | Entry]:
        first = [Entry(f"{record.images:,}", record.images), figure(record, "score", ".1%", True)]
        return [*first, *against_clean, *(figure(record, name, ".3f") for name in plain.values())]

    rows = [["clean", "", *figures(view.subject.clean, "", ""), "", "", ""]]
    for cell in view.cells.values():
        rows.append(
            [
                cell.name,
                assignments(cell.parameters),
                *figures(cell, figure(cell, "index", ".3f", True), figure(cell, "degradation", ".1f")),
                _change(cell),
                ", ".join(dict.fromkeys(map(_bound, cell.checks))),
                _verdict(cell.verdict),
            ]
        )
    headers = ["Cell", "Parameters", "Images", title, "Index", "Degradation, %", *plain]
    return Table([*headers, "From baseline", "Bounds", "Verdict"], rows, text_columns=2)


def _bound(check: CheckRecord) -> str:
    return f"{check.bound} {check.limit:g}"


def _comparison_blocks(comparison: ModelComparison) -> Iterator[Block]:
    if not (standings := comparison.standings()):
        return
    yield Heading(2, f"Models side by side on {comparison.title}")
    names = [view.grid.model for view in comparison.rated]
    # Letters keep the table narrow where there are many models.
    labels = names if len(names) <= 4 else [f"M{number}" for number in range(1, len(names) + 1)]
    yield Paragraph(
        "The mean index over the severities that every model has. The index is relative to each model's own "
        "clean accuracy, so the most robust need not be the most accurate."
    )
    if labels != names:
        yield Terms(dict(zip(labels, names, strict=True)))
    rows: list[list[str | Entry]] = []
    for name, indexes, leader, is_clear in standings:
        mark, best = "~" if is_clear is None else "", leader if is_clear else None
        noise = {True: "yes", False: "no", None: "not tested on estimates"}[is_clear]
        figures = (Entry(f"{mark}{index:.3f}", index, at == best) for at, index in enumerate(indexes))
        rows.append([name, "tie" if leader is None else labels[leader], noise, *figures])
    yield Table(["Corruption", "Most robust", "Beyond noise", *labels], rows, text_columns=3)


def _class_blocks(views: list[GridView]) -> Iterator[Block]:
    yield Heading(2, "Classes")
    yield Paragraph("On the clean images, and the mean over the corrupted cells.")
    scores = []
    for view in views:
        row: list[str | Entry] = [view.title]
        for name in ("precision", "recall", "f1"):
            mean = sum(cell.value(name) for cell in view.cells.values()) / len(view.cells)
            row += [figure(view.subject.clean, name, ".3f"), Entry(f"{about(view.grid)}{mean:.3f}", mean)]
        scores.append(row)
    kinds = [f"{name}, {kind}" for name in ("Precision", "Recall", "F1") for kind in ("clean", "corrupted")]
    yield Table(["Model", *kinds], scores)
    for view in views:
        classes = ClassFigures(view.subject, list(view.cells.values()))
        rows: list[list[str | Entry]] = [
            [
                each.name,
                each.taken_for,
                Entry(f"{each.images:,}", each.images),
                Entry(f"{each.clean:.1%}", each.clean),
                Entry(f"{about(view.grid)}{each.corrupted:.1%}", each.corrupted),
            ]
            for each in classes.weakest(_WEAKEST)
        ]
        table = Table(["Class", "Most often taken for", "Images", "Clean", "Corrupted"], rows, text_columns=2)
        title = f"The weakest classes of {view.title}"
        if len(views) > _OPEN_MODELS:
            yield Folded(title, [table])
        else:
            yield Heading(3, title)
            yield table


def _provenance_blocks(document: Document, run: Provenance) -> Iterator[Block]:
    facts = {
        **dict(run),
        "versions": ", ".join(f"{name} {version}" for name, version in run.versions.items()),
    }
    yield Heading(2, "What was run")
    yield Terms({key.title(): str(value) for key, value in facts.items() if value is not None})
    rows: list[list[str | Entry]] = [
        [
            each.model,
            each.weights_digest,
            each.data,
            each.data_digest,
            ", ".join(each.ran_as) or "cache",
            Entry(f"{each.images:,}", each.images),
        ]
        for each in document.subjects
    ]
    table = Table(["Model", "Weights", "Data", "Digest", "Ran as", "Images"], rows, text_columns=5)
    yield table if len(rows) <= 10 else Folded("Models and data", [table])
