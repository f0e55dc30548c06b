"""What a report says about a study."""

from collections.abc import Iterator

from robustcheck.reporting.blocks import Block, Entry, Heading, Paragraph, Table, Terms
from robustcheck.reporting.classes import class_names, confusions, hits_and_sizes
from robustcheck.reporting.results import Record
from robustcheck.reporting.sweeps import MOST, Dose, Spread, Sweep, sweeps

# A published accuracy counts as reproduced within this much.
_CLOSE = 0.03
_MOST_CLASSES = 20


def study_sentences(document: Record, study: Record) -> list[str]:
    first = next(each for each in document["subjects"] if each["id"] == study["members"][0]["subject"])
    done = len(study["members"])
    count = f"{done} of {study['trainings']}" if done < study["trainings"] else str(done)
    return [
        f"{count} training{'s' * (count != '1')}, each tested on {first['images']:,} images of "
        f"{first['data']}.",
        "Figures are means ± one standard deviation over seeds.",
    ]


def answer(sweep: Sweep) -> str:
    clean, enough = sweep.doses[0], sweep.enough
    if enough is clean:
        return "No share of pollution helped."
    cost = 100 * (enough.clean_cost or 0)
    return (
        f"{100 * enough.share:g}% is the least pollution that gets {MOST:.0%} of the best gain: from "
        f"{clean.accuracy.mean:.1%} to {enough.accuracy.mean:.1%} on corrupted images, and clean accuracy "
        f"{'falls' if cost >= 0 else 'rises'} by {abs(cost):.1f} points."
    )


def study_tables(found: list[Sweep]) -> Iterator[tuple[str, str, Table]]:
    """A title, a finding and a table, for each setting or, with no pollution, for each recipe."""

    def row(name: Entry, dose: Dose) -> list[str | Entry]:
        accuracies = (_entry(each, 100, 1) for each in (dose.accuracy, dose.clean_accuracy))
        return [
            name,
            Entry(str(dose.runs), dose.runs),
            *accuracies,
            *(_entry(each, 1, 2) for each in (dose.loss, dose.clean_loss)),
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


def _entry(spread: Spread, scale: float, digits: int) -> Entry:
    return Entry(spread.text(scale, digits), spread.mean)


def study_blocks(document: Record, study: Record) -> Iterator[Block]:
    found = sweeps(document, study)
    yield Heading(2, f"Study {study['name']}")
    yield Paragraph(" ".join(study_sentences(document, study)))
    for title, finding, table in study_tables(found):
        yield Heading(3, title)
        if finding:
            yield Paragraph(finding)
        yield table
    yield from _class_blocks(document, study)
    if study["paper"]:
        yield from (Heading(3, "Beside the paper"), Paragraph(study["paper"]))
    if rows := [row for figure in study["published"] if (row := _beside(figure, found))]:
        missed = sum(row[-1] != Entry("yes") for row in rows)
        yield Paragraph(
            f"{missed} of its {len(rows)} figures here did not reproduce to within {100 * _CLOSE:g} points."
        )
        yield Table(
            ["Model", "Test images", "Paper, %", "Ours, %", "Gap, points", "Reproduced"], rows, text_columns=2
        )
    if study["differences"]:
        yield Heading(3, "How this run differs from the paper's")
        yield Terms({str(number): text for number, text in enumerate(study["differences"], 1)})


def _beside(figure: Record, found: list[Sweep]) -> list[str | Entry] | None:
    for sweep in found:
        if any(
            figure[key] not in (None, getattr(sweep, key)) for key in ("recipe", "corruption", "severity")
        ):
            continue
        for dose in (each for each in sweep.doses if each.share == figure["pollution"]):
            ours = dose.clean_accuracy if figure["images"] == "clean" else dose.accuracy
            gap = ours.mean - figure["accuracy"]
            return [
                sweep.recipe + f", {100 * dose.share:g}% polluted with {sweep.setting}" * bool(dose.share),
                "clean" if figure["images"] == "clean" else sweep.setting,
                Entry(f"{100 * figure['accuracy']:.1f}", figure["accuracy"]),
                _entry(ours, 100, 1),
                Entry(f"{100 * gap:+.1f}", gap),
                Entry("yes") if abs(gap) <= _CLOSE else Entry("no", strong=True),
            ]
    return None


def _class_blocks(document: Record, study: Record) -> Iterator[Block]:
    subjects = {subject["id"]: subject for subject in document["subjects"]}
    shares: dict[str, dict[str, list[float]]] = {}
    for member in study["members"]:
        if not (subject := subjects[member["subject"]])["training"]["recipe"]["pollution"]:
            names = class_names(subject)
            for name, hits, size in zip(
                names, *hits_and_sizes(confusions(subject["clean"]), len(names)), strict=True
            ):
                if size:
                    shares.setdefault(name, {}).setdefault(member["recipe"], []).append(float(hits / size))
    if 0 < len(shares) <= _MOST_CLASSES:
        recipes = list(dict.fromkeys(recipe for each in shares.values() for recipe in each))
        rows = [
            [name, *(_entry(Spread.of(each[r]), 100, 1) if r in each else "" for r in recipes)]
            for name, each in shares.items()
        ]
        yield from (
            Heading(3, "Clean accuracy by class in %, trained on clean images"),
            Table(["Class", *recipes], rows),
        )
