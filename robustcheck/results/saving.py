"""Saving a run's results as the baseline, and saying what that accepts."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from robustcheck.errors import RobustcheckError, listing
from robustcheck.gates.baselines import Baseline, Entry, save_baseline
from robustcheck.results.schema import (
    Document,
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
        else [saved + (" No accuracy dropped." if not unmatched else "")]
    )


def entries_of(document: Document, above_chance: bool = False) -> Iterator[Entry]:
    classes = {each.id: [each.classes[at] for at in sorted(set(each.labels))] for each in document.subjects}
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
                yield Entry.of(
                    subject.image_keys[: figures.images], figures.correct, classes[subject.id], **facts
                )


def _accepted(old: Entry, new: Entry) -> str | None:
    images = sorted(set(old.images) & set(new.images))
    if reasons := new.differences(old) or ([] if images else ["no image is the same"]):
        change = f"{old.correct.mean():.1%} -> {new.correct.mean():.1%}"
        return f"  {new}: {change}, not comparable: {'; '.join(reasons)}"
    before, after = old.on(images), new.on(images)
    gone = len(old.images) - len(images)
    if Paired.of(before, after).drop > 0 or (gone and new.facts["corruption"] is None):
        rest = f"; the baseline's {gone} others are gone" if gone else ""
        return f"  {new}: {before.mean():.1%} -> {after.mean():.1%} on {len(images)} images{rest}"
    return None
