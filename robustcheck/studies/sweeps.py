"""Models trained from one recipe with different pollution and seeds, as means and standard deviations."""

import json
from collections.abc import Sequence
from statistics import mean, stdev
from typing import NamedTuple

from robustcheck.errors import assignments
from robustcheck.results.schema import (
    CellRecord,
    Document,
    Figures,
    Parameters,
    StudyRecord,
    SubjectRecord,
)

# "Most of the robustness": this much of the largest gain that any share gives.
MOST = 0.9


class Spread(NamedTuple):
    """Over seeds. With one seed there is no deviation."""

    mean: float
    std: float | None

    @classmethod
    def of(cls, values: Sequence[float]) -> Spread:
        return cls(mean(values), stdev(values) if len(values) > 1 else None)

    def text(self, scale: float, digits: int) -> str:
        return " ± ".join(f"{scale * each:.{digits}f}" for each in self if each is not None)


class Dose(NamedTuple):
    """One share of pollution. `accuracy` and `loss` are on the corrupted test images."""

    share: float
    runs: int
    accuracy: Spread
    clean_accuracy: Spread
    loss: Spread
    clean_loss: Spread
    # In accuracy, against the means of the models trained on clean images, if there are any.
    gain: float | None
    clean_cost: float | None


class Sweep(NamedTuple):
    recipe: str
    corruption: str
    severity: int
    parameters: Parameters
    doses: list[Dose]

    @property
    def setting(self) -> str:
        return f"{self.corruption} {assignments(self.parameters, ' ')}".strip()

    @property
    def enough(self) -> Dose:
        """The least pollution that gets most of the robustness. That is none, where none of it helps."""
        best = max(dose.gain or 0 for dose in self.doses)
        return next(dose for dose in self.doses if (dose.gain or 0) >= MOST * best)


def reading_name(corruption: str | None, severity: int | None, title: str) -> str:
    return f"{corruption}-{severity}, {title}"


def sweeps(document: Document, study: StudyRecord | None = None) -> list[Sweep]:
    """Of a study's models, or of those that are in no study. A clean one is a share of 0 in every setting."""
    in_studies = {member.subject for each in document.studies for member in each.members}
    titles = {member.subject: member.recipe for member in study.members} if study else {}
    groups: dict[str, dict[float, dict[int, tuple[CellRecord, SubjectRecord]]]] = {}
    for cell in document.cells:
        subject = document.subject[cell.subject]
        if not subject.training or (subject.id not in titles if study else subject.id in in_studies):
            continue
        recipe = subject.training.recipe
        if isinstance(pollution := recipe.pollution, list):
            continue
        if not pollution or (pollution.corruption, pollution.parameters) == (
            cell.corruption,
            cell.parameters,
        ):
            family = titles.get(subject.id) or recipe.model_dump(exclude={"seed", "pollution"})
            setting = [cell.suite, cell.corruption, cell.severity, cell.parameters]
            key = json.dumps([family, subject.data_digest, setting], sort_keys=True)
            groups.setdefault(key, {}).setdefault(pollution.share if pollution else 0, {})[recipe.seed] = (
                cell,
                subject,
            )
    found = []
    for runs in groups.values():
        cell, subject = next(iter(runs[min(runs)].values()))
        assert subject.training is not None
        title = titles.get(subject.id) or subject.training.recipe.architecture
        doses = [_dose(share, [*runs[share].values()]) for share in sorted(runs)]
        if (clean := doses[0]).share == 0:
            doses = [
                each._replace(
                    gain=each.accuracy.mean - clean.accuracy.mean,
                    clean_cost=clean.clean_accuracy.mean - each.clean_accuracy.mean,
                )
                for each in doses
            ]
        found.append(Sweep(title, cell.corruption, cell.severity, cell.parameters, doses))
    return found


def _dose(share: float, runs: list[tuple[CellRecord, SubjectRecord]]) -> Dose:
    sides: tuple[Sequence[Figures], ...] = [cell for cell, _ in runs], [subject.clean for _, subject in runs]
    accuracy, clean_accuracy, loss, clean_loss = (
        Spread.of([each.value(name) for each in side]) for name in ("accuracy", "loss") for side in sides
    )
    return Dose(share, len(runs), accuracy, clean_accuracy, loss, clean_loss, None, None)
