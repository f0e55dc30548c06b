"""What every kind of report says about a results document."""

import re
from collections import Counter
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from robustcheck.errors import listing
from robustcheck.reporting.blocks import Entry
from robustcheck.results.assembling import verdict_of
from robustcheck.results.schema import (
    CellRecord,
    Document,
    Figures,
    GridRecord,
    SliceFigures,
    SubjectRecord,
)


class SliceView(NamedTuple):
    title: str
    clean: SliceFigures
    scores: dict[str, float | None]  # by cell

    @property
    def mean(self) -> float | None:
        known = [each for each in self.scores.values() if each is not None]
        return fmean(known) if len(known) == len(self.scores) else None


@dataclass(frozen=True)
class GridView:
    grid: GridRecord
    subject: SubjectRecord
    cells: dict[tuple[str, int], CellRecord]  # those with figures, by corruption and severity

    @property
    def corruptions(self) -> list[str]:
        return list(dict.fromkeys(corruption for corruption, _ in self.cells))

    @property
    def severities(self) -> list[int]:
        return sorted({severity for _, severity in self.cells})

    @property
    def title(self) -> str:
        return f"{self.grid.model} on {self.grid.data}, suite {self.grid.suite}"

    @property
    def verdict(self) -> str:
        verdict = verdict_of(each.verdict for each in (self.grid, *self.cells.values()))
        return verdict if self.grid.complete or verdict == "failed" else "partial"

    @property
    def has_failed(self) -> bool:
        return self.verdict == "failed"

    @property
    def worst(self) -> CellRecord | None:
        return next((cell for cell in self.cells.values() if cell.id == self.grid.worst), None)

    @property
    def sentences(self) -> list[str]:
        grid, subject = self.grid, self.subject
        images = f"{subject.images:,}"
        if subject.images < subject.images_available:
            images += f" of {subject.images_available:,}"
        height, width = subject.working_size
        clean = with_interval(subject.clean, "score", ".1%")
        size = f"{height}x{width}"
        if subject.sizes_vary:
            own = (
                "their own sizes"
                if subject.corrupt_at == "native"
                else f"a shorter side of {min(height, width)}"
            )
            size = f"{own} (median {size})"
        lines = [f"Clean {grid.metric} {clean} on {images} images at {size}."]
        if subject.preprocessing.get("transform") or subject.corrupt_at != "input":
            steps = (
                "your transform" if subject.preprocessing.get("transform") else "the model's resize and crop"
            )
            lines.append(f"They were corrupted at that size, before {steps}.")
        if subject.task == "consistency":
            lines.append(
                "No labels: a corrupted image is right where the model answers as it did when clean."
            )
        if repeats := sum("-" in key for key in subject.image_keys):
            lines.append(f"{repeats:,} of them are copies of others, which do not narrow the intervals.")
        if grid.suite_follows_size:
            lines.append(f"No suite was named: {grid.suite} is the default at that size.")
        if subject.absent_classes_masked:
            lines.append("Masked: the model could only answer with classes that the data has.")
        if subject.precision != "fp32":
            lines.append(f"The model computed in {subject.precision}.")
        if sizes := sorted(cell.images for cell in self.cells.values() if cell.estimate):
            span = f"{sizes[0]:,}" + (f" to {sizes[-1]:,}" if sizes[0] < sizes[-1] else "")
            lines.append(
                f"Quick: {len(sizes)} of {len(self.cells)} cells are estimates (~), from {span} images each."
            )
        if subject.index_refused:
            lines.append(f"No index: {' '.join(subject.index_refused.splitlines())}")
        if not grid.complete:
            lines.append(f"Partial: {len(self.cells)} of {len(grid.declared)} cells, so no mean is given.")
        elif grid.mean_index is not None and (worst := self.worst):
            lines.append(
                f"Mean {grid.metric} {with_interval(grid, 'mean_score', '.1%')}, "
                f"mean index {with_interval(grid, 'mean_index', '.3f')}, "
                f"worst {about(worst)}{worst.index:.3f} ({worst.name})."
            )
            if grid.groups and len(grid.groups) > 1:
                means = ", ".join(
                    f"{name} {about(grid)}{each.mean_index:.3f}" for name, each in grid.groups.items()
                )
                lines.append(f"Mean index by group: {means}.")
        if changes := [each.baseline for each in (grid, *self.cells.values()) if each.baseline]:
            lines.append(
                f"Against the baseline, on {min(each.images for each in changes):,} images in "
                f"both, the largest drop is {100 * max(0, *(each.drop for each in changes)):.1f} points."
            )
        if grid.mce is not None:
            relative = number(grid.relative_mce, ".1f")
            lines.append(
                f"mCE {about(grid)}{grid.mce:.1f}, relative mCE {about(grid)}{relative}, "
                f"against {grid.mce_reference}."
            )
        if scored := [each for each in self.slices if each.mean is not None]:
            lowest = min(scored, key=lambda each: each.mean or 0)
            lines.append(
                f"The worst slice is {lowest.title}: mean {grid.metric} {lowest.mean:.1%} on "
                f"{lowest.clean.images:,} images, against {number(lowest.clean.score, '.1%')} clean."
            )
        return [*lines, *dict.fromkeys(note for each in (grid, *self.cells.values()) for note in each.notes)]

    @property
    def slices(self) -> list[SliceView]:
        """Over the cells that ran in full."""
        cells = [cell for cell in self.cells.values() if cell.slices]
        return [
            SliceView(f"{name} {value}", clean, {cell.name: cell.slices[name][value].score for cell in cells})
            for name, values in (self.subject.clean.slices.items() if cells else ())
            for value, clean in values.items()
        ]


def grid_views(document: Document) -> list[GridView]:
    """A study with pollution, or with many trainings, is told by its means, so those have no views."""
    averaged = set[str]()
    for study in document.studies:
        members = [member.subject for member in study.members]
        if study.trainings > 12 or any(document.subject[each].is_polluted for each in members):
            averaged |= set(members)
    cells = {cell.id: cell for cell in document.cells}
    return [
        GridView(
            grid,
            document.subject[grid.subject],
            {(c.corruption, c.severity): cells[c.id] for c in grid.declared if c.id in cells},
        )
        for grid in document.grids
        if grid.subject not in averaged
    ]


def verdict_sentences(document: Document) -> list[str]:
    counts = Counter(test.outcome for test in document.tests)
    tally = ", ".join(f"{count} {outcome}" for outcome, count in sorted(counts.items()))
    lines = [f"Gate tests: {tally}." if tally else "No gate test judged these figures."]
    if document.partial:
        lines.append(f"Partial run: {'; '.join(document.partial_reasons)}.")
    if counts["measured"]:
        lines.append("A test that only measured has no bound and no assert.")
    if document.saved:
        lines.append("The figures were saved as the baseline, so nothing was compared with one.")
    if cells := document.uncompared:
        lines.append(f"No test compared {len(cells)} of the baseline's cells: {listing(cells, 5, '; ')}.")
    return [*lines, *document.errors]


def with_interval(record: Figures | GridRecord, name: str, style: str) -> str:
    if (value := getattr(record, name)) is None:
        return "n/a"
    low, high = getattr(record, f"{name}_interval")
    return f"{about(record)}{value:{style}} ({low:{style}} to {high:{style}})"


def figure(record: Figures | GridRecord, name: str, style: str, ranged: bool = False) -> Entry:
    if (value := getattr(record, name, None)) is None:
        return Entry("n/a")
    return Entry(with_interval(record, name, style) if ranged else f"{about(record)}{value:{style}}", value)


def one_line(text: str) -> str:
    """A name with no line break, no terminal code, and no byte of a file name that is not text."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", "\ufffd", " ".join(text.split()))


def shortened(text: str, most: int) -> str:
    """Names often differ only at their ends, so the middle goes."""
    text = one_line(text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-((most - 1) // 2) :]}"


def about(record: Figures | GridRecord) -> str:
    """The mark of a figure from only some of the images."""
    return "~" if record.estimate else ""


def number(value: float | None, style: str) -> str:
    return "n/a" if value is None else format(value, style)
