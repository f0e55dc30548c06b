"""Saving a run's results as the baseline, and saying what that accepts."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from robustcheck.errors import RobustcheckError, listing
from robustcheck.gates.baselines import Baseline, Entry, Score, save_baseline
from robustcheck.results.schema import (
    Document,
    Figures,
    SliceFigures,
    SubjectRecord,
)
from robustcheck.stats.intervals import Paired
from robustcheck.wording import keywords, option


def save_results_as_baseline(document: Document, path: Path, previous: Path | None) -> list[str]:
    """Drops are counted from the file that is replaced or, if there is none, from `previous`."""
    distinct: dict[str, Entry] = {}
    for entry in entries_of(document, above_chance=True):
        first = distinct.setdefault(entry.key, entry)
        if first.images != entry.images or not np.array_equal(first.correct, entry.correct):
            raise RobustcheckError(
                t"{path} is left as it is: two different results are both {entry}. Give each model its own "
                t"{keywords(name='')}, and each data set its own path under the rootdir or its own "
                t"{option('data_path')} name."
            )
    entries = list(distinct.values())
    if not entries:
        raise RobustcheckError(f"{path} is left as it is: no cell has figures above chance to save.")
    before = Baseline(path if path.exists() or previous is None else previous)
    drops = [line for new in entries if (old := before.nearest(new)) and (line := _accepted(old, new))]
    unmatched = [new for new in entries if before.nearest(new) is None]
    limited = any(subject.images < subject.images_available for subject in document.subjects)
    save_baseline(path, entries, limited)
    cells = sum(entry.facts["corruption"] is not None for entry in entries)
    saved = f"Saved {cells} cell{'s' if cells != 1 else ''} and the clean images to {path.name}."
    if unmatched and before.entries:
        drops.append(
            f"  Whatever these are, as the baseline had nothing to set them against: {listing(unmatched, 5)}"
        )
    return (
        [f"{saved} That accepts:", *drops]
        if drops
        else [saved if unmatched else f"{saved} No {entries[0].facts['metric']} dropped."]
    )


def entries_of(document: Document, above_chance: bool = False) -> Iterator[Entry]:
    classes = {each.id: [each.classes[at] for at in each.present] for each in document.subjects}
    for cell in document.cells:
        subject = document.subject[cell.subject]
        if document.run and not (above_chance and subject.index_refused):
            # A cell's own precision is the metric of that name.
            corrupted = {
                **dict(subject),
                **dict(cell),
                "seed": document.run.seed,
                "precision": subject.precision,
            }
            for figures, facts in ((subject.clean, dict(subject)), (cell, corrupted)):
                places = (figures is cell and cell.places) or range(figures.images)
                keys = [subject.image_keys[at] for at in places]
                entry = Entry.of(keys, figures.correct, classes[subject.id], **facts)
                yield replace(entry, scores=_scores(figures, subject))


def _scores(figures: Figures, subject: SubjectRecord) -> dict[str, Score]:
    def hits(part: SliceFigures) -> dict[str, int] | None:
        found = {subject.classes[true]: count for true, answer, count in part.confusions if true == answer}
        return found if subject.task == "multilabel" else None

    if figures.draws is None and subject.task != "multilabel":
        return {}
    parts = {
        f"{name} {value}": each for name, values in figures.slices.items() for value, each in values.items()
    }
    return {
        scope: Score(each.score, each.images, each.draws, hits(each))
        for scope, each in {"": figures, **parts}.items()
        if each.score is not None
    }


def _accepted(old: Entry, new: Entry) -> str | None:
    images = sorted(set(old.images) & set(new.images))
    if reasons := new.differences(old) or ([] if images else ["no image is the same"]):
        change = f"{old.score:.1%} -> {new.score:.1%}"
        return f"  {new}: {change}, not comparable: {'; '.join(reasons)}"
    before, after = old.on(images), new.on(images)
    gone = len(old.images) - len(images)
    if new.scores and new.scores[""].draws:
        is_worse = new.score < old.score or gone
        return f"  {new}: {new.facts['metric']} {old.score:.1%} -> {new.score:.1%}" if is_worse else None
    if Paired.of(before, after).drop > 0 or (gone and new.facts["corruption"] is None):
        rest = f"; the baseline's {gone} others are gone" if gone else ""
        return f"  {new}: {before.mean():.1%} -> {after.mean():.1%} on {len(images)} images{rest}"
    return None
