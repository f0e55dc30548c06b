"""Holding cells, alone or by their mean, against the baseline."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from robustcheck.digests import digest
from robustcheck.errors import RobustcheckError
from robustcheck.gates.baselines import Baseline, Entry, shared_images
from robustcheck.gates.bounds import Check, Limit
from robustcheck.gates.flips import describe_flips
from robustcheck.gates.live import LiveSubject
from robustcheck.gates.measurement import Measurement
from robustcheck.gates.quick import settle
from robustcheck.gates.removals import Removal
from robustcheck.gates.subject import Subject
from robustcheck.settings import Settings
from robustcheck.stats.intervals import Interval, Paired
from robustcheck.tasks.outcomes import Outcomes
from robustcheck.wording import option


@dataclass(frozen=True)
class Change:
    """How the mean of `cells`, or with none the clean images, moved since the baseline."""

    subject: Subject
    cells: Sequence[Measurement]
    shared: NDArray[np.intp]  # the places of the images that the baseline has too
    stored: NDArray[np.bool_]  # for each cell, which of those were right
    now: Sequence[Outcomes]

    @cached_property
    def places(self) -> NDArray[np.intp]:
        """The shared images that have run."""
        return self.shared[self.shared < min(each.images for each in self.now)]

    @property
    def before(self) -> NDArray[np.bool_]:
        return self.stored[:, : len(self.places)]

    @cached_property
    def after(self) -> NDArray[np.bool_]:
        return np.array([each.correct[self.places] for each in self.now])

    @property
    def is_estimate(self) -> bool:
        return len(self.places) < len(self.shared)

    @property
    def drop(self) -> float:
        return int(self.before.sum() - self.after.sum()) / max(1, self.before.size)

    @cached_property
    def paired(self) -> Paired:
        return Paired.of(self.before.mean(0), self.after.mean(0))

    @property
    def evidence(self) -> Paired:
        return self.paired.without_copies(self.subject.clean.copies[self.places])

    @cached_property
    def interval(self) -> Interval:
        if not self.is_estimate:
            return self.evidence.drop_interval()
        # Counting flips, not right answers, is what lets an unchanged model settle early.
        low = high = 0
        for cell, stored, before, after in zip(self.cells, self.stored, self.before, self.after, strict=True):
            lost, gained = (
                cell.count_range(
                    (digest(self.shared, stored), way), int(flips.sum()), len(flips), len(stored)
                )
                for way, flips in enumerate((before & ~after, after & ~before))
            )
            low, high = low + lost[0] - gained[1], high + lost[1] - gained[0]
        return low / self.stored.size, high / self.stored.size

    def lines(self) -> list[str]:
        before, after, (low, high) = self.before, self.after, self.interval
        kind, images = "95% interval", f"{len(self.places)} images in both"
        flips = (
            f"{(before & ~after).sum()} went from right to wrong and {(after & ~before).sum()} the other way"
            f"{', over all cells' if len(self.cells) > 1 else ''}."
        )
        if self.is_estimate:
            kind, images = "on all images,", f"{len(self.places)} of the {len(self.shared)} images in both"
        else:
            chance = self.evidence.p_value
            could = "is unlikely to" if chance < 0.05 else "could"
            flips += f" Sampling noise {could} explain that (p = {chance:.2g})."
        lines = [
            f"{before.mean():.1%} in the baseline and {after.mean():.1%} now: "
            f"a drop of {100 * self.drop:.1f} "
            f"points ({kind} {100 * low:.1f} to {100 * high:.1f}), on {images}.",
            flips,
        ]
        worst = int(np.argmax(before.sum(1) - after.sum(1)))
        if len(self.cells) > 1:
            lines.append(f"The largest drop is in {self.cells[worst].point}.")
        return lines + describe_flips(before[worst], self.now[worst], self.subject.data.ids, self.places)


class Baselines:
    """The run's baseline, read when it is first needed."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._compared: set[str] = set()

    def uncompared(self) -> list[str] | None:
        """The baseline's cells that no check has come to. None before the first."""
        if not self._compared:
            return None
        entries = self._stored.entries.items()
        return [str(old) for key, old in entries if old.facts["corruption"] and key not in self._compared]

    @cached_property
    def _stored(self) -> Baseline:
        if self._settings.baseline is None:
            raise RobustcheckError(
                t"check_baseline has no baseline. Make one with {option('save_baseline', 'FILE')}, then "
                t"name it with {option('baseline', 'FILE')} or as baseline in [tool.robustcheck]. With "
                t"evaluate(), those are .save_baseline(FILE) and baseline=."
            )
        return Baseline(self._settings.path(self._settings.baseline))

    def judge(
        self, subject: Subject, groups: Sequence[tuple[Limit, Sequence[Measurement], str]]
    ) -> tuple[list[Check], list[str], list[Change]]:
        """Each group's mean, and always the clean images: losing accuracy there would raise every index."""
        groups[0][1][0].require_index()
        if self._settings.save_baseline is not None:
            for _, cells, _ in groups:
                for cell in cells:
                    cell.complete()
            return [], [], []
        strictest = min((limit for limit, _, _ in groups), key=lambda limit: limit.value)
        checks, lines, changes, problems = [], [], [], list[str]()
        for limit, cells, figure in [*groups, (strictest, [], f"clean {subject.metric}")]:
            check, change, removal = self._judge(
                subject, cells, Check(limit.bound, limit.value, f"{figure} drop", 0)
            )
            problems += filter(None, [removal.problem(change.drop, limit.value)])
            checks.append(check)
            changes.append(change)
            if not check.passed:
                first, *rest = change.lines()
                lines += [f"{figure.capitalize()} was {first}", *rest]
        if problems and all(check.passed for check in checks):
            raise RobustcheckError(
                f"{subject.name} on {subject.data.name} cannot be held to the baseline: {problems[0]}. "
                "Restore them. If that is intended, save the baseline again with the model that it is of."
            )
        return checks, lines, changes

    def _judge(
        self, subject: Subject, cells: Sequence[Measurement], template: Check
    ) -> tuple[Check, Change, Removal]:
        shared, stored, removal = self._counterparts(subject, cells)
        changes = []

        def check_on(now: Sequence[Outcomes]) -> Check:
            changes.append(change := Change(subject, cells, shared, stored, now))
            ends = change.interval if change.is_estimate else (change.drop, change.drop)
            return template.estimated(change.drop, ends, len(change.places), len(shared))

        if cells and cells[0].is_quick and not removal.gone:
            # A sample that has none of the baseline's images shows nothing.
            first = int(shared[0])
            check = settle(
                len(subject.data),
                lambda size: check_on(
                    [c.sample(size if size > first else len(subject.data)).outcomes for c in cells]
                ),
            )
        else:
            check = check_on([cell.corrupted for cell in cells] or [subject.clean])
        return check, changes[-1], removal

    def _counterparts(
        self, subject: Subject, cells: Sequence[Measurement]
    ) -> tuple[NDArray[np.intp], NDArray[np.bool_], Removal]:
        particulars = [{**cell.facts, "seed": self._settings.seed} for cell in cells] or [{}]
        news = [
            Entry.of(subject.image_keys, np.zeros(0, bool), **subject.facts, **each) for each in particulars
        ]
        pairs = [(self._stored.counterpart(new), new) for new in news]
        images = shared_images(pairs, limited=len(subject.data) < len(subject.data.whole))
        wanted = set(images)
        places = np.flatnonzero([key in wanted for key in subject.image_keys])
        olds = [old for old, _ in pairs]
        self._compared.update(old.key for old in olds)
        return places, np.array([old.on(images) for old in olds]), _removal(subject, olds, places)


def _removal(subject: Subject, olds: Sequence[Entry], shared: NDArray[np.intp]) -> Removal:
    available, stored = len(subject.data.whole), max(len(old.images) for old in olds)
    if len(subject.data) == available:
        clean = subject.clean
        classes = [clean.class_names[output] for output in np.unique(clean.targets[shared])]
        return Removal.of(olds, [subject.image_keys[at] for at in shared], classes)
    # Reading every file is what --robust-limit saves, so that waits for a sign that the set has changed.
    is_as_it_was = len(shared) == len(subject.data) and available >= stored
    if not is_as_it_was and isinstance(subject, LiveSubject):
        classes = [subject.clean.class_names[output] for output in subject.passes.task.labels.present]
        return Removal.of(olds, subject.data.whole.content_keys, classes)
    return Removal(gone := max(0, stored - available), stored, gone)
