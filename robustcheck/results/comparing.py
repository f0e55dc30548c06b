"""Two results files, cell by cell, on the images that both have."""

from dataclasses import replace
from typing import NamedTuple

from robustcheck.errors import RobustcheckError
from robustcheck.gates.baselines import shared_images
from robustcheck.gates.removals import Removal
from robustcheck.results.saving import entries_of
from robustcheck.results.schema import (
    Document,
)
from robustcheck.stats.intervals import Paired, copies_of


class Move(NamedTuple):
    title: str
    cell: str
    paired: Paired
    evidence: Paired  # without copies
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
            paired = Paired.of(first.on(images), second.on(images))
            # Two subsets of one set of images differ, and nothing has left.
            removal = Removal.of([first], first.images if limited else images, second.classes)
            title = f"{facts['model']} on {facts['data']}"
            moves.append(Move(title, cell, paired, paired.without_copies(copies_of(images)), removal))
    known = {*map(str, before.values())}
    return Comparison(
        moves, problems + [f"{name} is only in the second file." for name in by_name if name not in known]
    )


def has_estimates(*documents: Document) -> bool:
    return any(cell.estimate for document in documents for cell in document.cells)
