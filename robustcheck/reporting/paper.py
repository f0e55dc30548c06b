"""A study's figures beside those of the paper that it repeats."""

from collections.abc import Iterator

from robustcheck.reporting.blocks import Block, Entry, Heading, Paragraph, Table, Terms
from robustcheck.reporting.classes import class_names, confusions, hits_and_sizes
from robustcheck.results.schema import (
    Document,
    PublishedRecord,
    StudyRecord,
    SubjectRecord,
)
from robustcheck.studies.sweeps import Spread, Sweep, reading_name

# A published accuracy counts as reproduced within this much.
_CLOSE = 0.03

Row = list[str | Entry]


def spread_entry(spread: Spread, scale: float, digits: int) -> Entry:
    return Entry(spread.text(scale, digits), spread.mean)


def _clean_trained(document: Document, study: StudyRecord) -> Iterator[tuple[str, SubjectRecord]]:
    subjects = ((member.recipe, document.subject[member.subject]) for member in study.members)
    return (each for each in subjects if not each[1].is_polluted)


def class_shares(document: Document, study: StudyRecord) -> dict[str, dict[str, list[float]]]:
    """By class and recipe, each seed's accuracy on clean images."""
    shares: dict[str, dict[str, list[float]]] = {}
    for recipe, subject in _clean_trained(document, study):
        names = class_names(subject)
        counts = hits_and_sizes(confusions(subject.clean), len(names))
        for name, hits, size in zip(names, *counts, strict=True):
            if size:
                shares.setdefault(name, {}).setdefault(recipe, []).append(float(hits / size))
    return shares


def paper_blocks(document: Document, study: StudyRecord, found: list[Sweep]) -> Iterator[Block]:
    if study.paper:
        yield from (Heading(3, "Beside the paper"), Paragraph(study.paper))
    if groups := [rows for figure in study.published if (rows := _rows(figure, document, study, found))]:
        missed = [rows for rows in groups if rows[0][-1] != Entry("yes")]
        text = f"{len(missed)} of its {len(groups)} figures here did not reproduce"
        text += f" to within {100 * _CLOSE:g} points."
        if any(len(rows) > 1 for rows in missed):
            saved = sum(any(row[-1] == Entry("yes") for row in rows) for rows in missed)
            text += f" Another reading of the paper brings {saved} of those within that."
        yield Paragraph(text)
        headers = ["Model", "Test images", "Paper, %", "Ours, %", "Gap, points", "Reproduced"]
        yield Table(headers, [row for rows in groups for row in rows], text_columns=2)
    differences = list(study.differences)
    ours = document.subject[study.members[0].subject].images
    if study.paper_images not in (None, ours):
        differences.append(f"The paper tests on {study.paper_images:,} images. This run has {ours:,}.")
    if differences:
        yield Heading(3, "How this run differs from the paper's")
        yield Terms({str(number): text for number, text in enumerate(differences, 1)})


def _rows(figure: PublishedRecord, document: Document, study: StudyRecord, found: list[Sweep]) -> list[Row]:
    """The figure's own, then one for each other reading."""

    def row(model: str, images: str, ours: Spread) -> Row:
        gap = ours.mean - figure.accuracy
        return [
            model,
            images,
            Entry(f"{100 * figure.accuracy:.1f}", figure.accuracy),
            spread_entry(ours, 100, 1),
            Entry(f"{100 * gap:+.1f}", gap),
            Entry("yes") if abs(gap) <= _CLOSE else Entry("no", strong=True),
        ]

    keys = ("recipe", "corruption", "severity")
    for sweep in (
        each for each in found if all(getattr(figure, key) in (None, getattr(each, key)) for key in keys)
    ):
        if label := figure.label:
            shares = class_shares(document, study).get(label, {}).get(sweep.recipe)
            return [row(sweep.recipe, f"clean, class {label}", Spread.of(shares))] if shares else []
        for dose in (each for each in sweep.doses if each.share == figure.pollution):
            model = sweep.recipe + (
                f", {100 * dose.share:g}% polluted with {sweep.setting}" if dose.share else ""
            )
            if figure.images == "clean":
                return [row(model, "clean", dose.clean_accuracy)]
            rows = [row(model, sweep.setting, dose.accuracy)]
            own = [each.readings for title, each in _clean_trained(document, study) if title == model]
            for reading in figure.readings:
                name = reading_name(figure.corruption, figure.severity, reading.title)
                if values := [each[name] for each in own if name in each]:
                    rows.append(row(model, f"{sweep.setting}, read as: {reading.title}", Spread.of(values)))
            return rows
    return []
