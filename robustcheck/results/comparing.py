"""Two results files, cell by cell, on the images that both have."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from robustcheck.errors import RobustcheckError
from robustcheck.gates.baselines import Entry, shared_images
from robustcheck.gates.removals import Removal
from robustcheck.results.saving import entries_of
from robustcheck.results.schema import (
    Document,
)
from robustcheck.stats.bootstrap import as_draws, bootstrap_interval, bootstrap_p_value, paired
from robustcheck.stats.intervals import Interval, Paired, copies_of


class Move(NamedTuple):
    title: str
    cell: str
    images: int
    before: float
    drop: float
    interval: Interval  # of the drop
    p_value: float
    removal: Removal


class Comparison(NamedTuple):
    moves: list[Move]
    problems: list[str]  # for each cell that could not be compared


def compare(old: Document, new: Document) -> Comparison:
    # Two runs of one model each are about those two, whatever they are called.
    names = [{subject.model for subject in each.subjects} for each in (old, new)]
    renamed = (
        {"model": " -> ".join(min(each) for each in names)}
        if len(names[0] ^ names[1]) == 2 == sum(map(len, names))
        else {}
    )
    before, after = (
        {entry.key: entry for entry in (replace(e, facts=e.facts | renamed) for e in entries_of(each))}
        for each in (old, new)
    )
    by_name = {str(entry): entry for entry in after.values()}
    limited = any(each.run and each.run.limit for each in (old, new)) or has_estimates(old, new)
    steps = {each.metric: each.clean.step for each in new.subjects}
    moves, problems = [], []
    for key, first in before.items():
        if not (second := after.get(key) or by_name.get(str(first))):
            problems.append(f"{first} is only in the first file.")
        elif differences := second.differences(first):
            problems.append(f"{first} cannot be compared: {'; '.join(differences)}.")
        else:
            try:
                images = shared_images([(first, second)], limited)
            except RobustcheckError:
                problems.append(f"{first} has too few of the same images in both files.")
                continue
            facts = first.facts
            cell = f"{facts['corruption']}-{facts['severity']}" if facts["corruption"] else "clean"
            suites = {each.facts["suite"] for each in before.values()} - {None}
            cell += f" ({facts['suite']})" if len(suites) > 1 and bool(facts["suite"]) else ""
            # Two subsets of one set of images differ, and nothing has left.
            removal = Removal.of([first], first.images if limited else images, second.classes)
            if figures := _moved(first, second, images, steps.get(facts["metric"], 0)):
                moves.append(
                    Move(f"{facts['model']} on {facts['data']}", cell, len(images), *figures, removal)
                )
            else:
                problems.append(f"{first} cannot be compared: its {facts['metric']} is of other images.")
    known = {*map(str, before.values())}
    return Comparison(
        moves, problems + [f"{name} is only in the second file." for name in by_name if name not in known]
    )


def _moved(
    old: Entry, new: Entry, images: list[str], step: float
) -> tuple[float, float, Interval, float] | None:
    if not (old.scores and (before := old.scores[""].draws) and (after := new.scores[""].draws)):
        counts = Paired.of(old.on(images), new.on(images))
        evidence = counts.without_copies(copies_of(images))
        return (
            (counts.kept + counts.lost) / counts.images,
            counts.drop,
            evidence.drop_interval(),
            evidence.p_value,
        )
    if not len(old.images) == len(new.images) == len(images):
        return None
    drop, draws = old.score - new.score, np.subtract(*paired(as_draws(before), as_draws(after)))
    return old.score, drop, bootstrap_interval(drop, draws, step), bootstrap_p_value(drop, draws, step)


def has_estimates(*documents: Document) -> bool:
    return any(cell.estimate for document in documents for cell in document.cells)
