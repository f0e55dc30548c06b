"""What a report says about a study."""

from collections.abc import Iterator

from robustcheck.reporting.blocks import Block, Entry, Heading, Paragraph, Table
from robustcheck.reporting.paper import class_shares, paper_blocks, spread_entry
from robustcheck.results.schema import (
    Document,
    StudyRecord,
)
from robustcheck.studies.sweeps import MOST, Dose, Spread, Sweep, sweeps

_MOST_CLASSES = 20


def study_sentences(document: Document, study: StudyRecord) -> list[str]:
    first = document.subject[study.members[0].subject]
    done = len(study.members)
    count = f"{done} of {study.trainings}" if done < study.trainings else str(done)
    return [
        f"{count} training{'s' if count != '1' else ''}, each tested on {first.images:,} images of "
        f"{first.data}.",
        "Figures are means ± one standard deviation over seeds.",
    ]


def answer(sweep: Sweep) -> str:
    clean, enough = sweep.doses[0], sweep.enough
    if enough is clean:
        return "No share of pollution helped."
    cost = round(100 * (enough.clean_cost or 0), 1)
    change = f"{'falls' if cost > 0 else 'rises'} by {abs(cost):.1f} points" if cost else "stays the same"
    return (
        f"{100 * enough.share:g}% is the least pollution that gets {MOST:.0%} of the best gain: from "
        f"{clean.accuracy.mean:.1%} to {enough.accuracy.mean:.1%} on corrupted images, "
        f"and clean accuracy {change}."
    )


def study_tables(found: list[Sweep]) -> Iterator[tuple[str, str, Table]]:
    """A title, a finding and a table, for each setting or, with no pollution, for each recipe."""

    def row(name: Entry, dose: Dose) -> list[str | Entry]:
        accuracies = (spread_entry(each, 100, 1) for each in (dose.accuracy, dose.clean_accuracy))
        return [
            name,
            Entry(str(dose.runs), dose.runs),
            *accuracies,
            *(spread_entry(each, 1, 2) for each in (dose.loss, dose.clean_loss)),
        ]

    headers = ["Runs", "Corrupted, %", "Clean, %", "Loss", "Clean loss"]
    for recipe in dict.fromkeys(sweep.recipe for sweep in found):
        own = [sweep for sweep in found if sweep.recipe == recipe]
        for sweep in own:
            if len(sweep.doses) > 1:
                rows = [row(Entry(f"{100 * d.share:g}%", d.share, d is sweep.enough), d) for d in sweep.doses]
                yield f"{recipe}, {sweep.setting}", answer(sweep), Table(["Polluted", *headers], rows)
        if rows := [
            row(Entry(f"{s.corruption}-{s.severity}"), s.doses[0])[:4]
            for s in own
            if len(s.doses) == 1 < s.doses[0].runs
        ]:
            yield f"{recipe}, trained on clean images", "", Table(["Cell", *headers[:3]], rows)


def study_blocks(document: Document, study: StudyRecord) -> Iterator[Block]:
    found = sweeps(document, study)
    yield Heading(2, f"Study {study.name}")
    yield Paragraph(" ".join(study_sentences(document, study)))
    for title, finding, table in study_tables(found):
        yield Heading(3, title)
        if finding:
            yield Paragraph(finding)
        yield table
    yield from _class_blocks(document, study)
    yield from paper_blocks(document, study, found)


def _class_blocks(document: Document, study: StudyRecord) -> Iterator[Block]:
    shares = class_shares(document, study)
    if 0 < len(shares) <= _MOST_CLASSES:
        recipes = list(dict.fromkeys(recipe for each in shares.values() for recipe in each))
        rows = [
            [name, *(spread_entry(Spread.of(each[r]), 100, 1) if r in each else "" for r in recipes)]
            for name, each in shares.items()
        ]
        yield from (
            Heading(3, "Clean accuracy by class in %, trained on clean images"),
            Table(["Class", *recipes], rows),
        )
