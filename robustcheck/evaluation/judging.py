"""Holding cells, alone or by their mean, against bounds and against the baseline."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from numbers import Real
from statistics import mean
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from robustcheck.errors import RobustcheckError
from robustcheck.gates.baselines import Baseline, Entry, shared_images
from robustcheck.gates.bounds import RULES, Check, Limit
from robustcheck.gates.flips import describe_flips
from robustcheck.gates.intervals import Paired
from robustcheck.gates.metrics import Metrics
from robustcheck.settings import Settings

if TYPE_CHECKING:
    from robustcheck.evaluation.cell import Cell
    from robustcheck.evaluation.subject import Subject


def against_clean(cells: Sequence[Cell]) -> Paired:
    return Paired.of(cells[0].clean.correct, np.mean([cell.corrupted.correct for cell in cells], axis=0))


def judge(limit: Limit, cells: Sequence[Cell], figure: str, confidence: float | None) -> Check:
    metric = RULES[limit.bound].metric
    if confidence is not None and not (isinstance(confidence, Real) and 0.5 <= confidence < 1):
        raise RobustcheckError(f"confidence must be from 0.5 to under 1, such as 0.95, got {confidence!r}.")
    value = mean(getattr(cell, metric) for cell in cells)
    if confidence is None:
        return Check(limit.bound, limit.value, figure, value)

    def check_on(paired: Paired, images_needed: int | None = None) -> Check:
        interval = paired.interval(metric, confidence)
        return Check(limit.bound, limit.value, figure, value, confidence, interval, images_needed)

    paired = against_clean(cells)
    if (check := check_on(paired)).passed:
        return check
    return check_on(paired, paired.images_until(lambda larger: check_on(larger).passed))


def clean_advice(subject: Subject, checks: Sequence[Check]) -> list[str]:
    """The preflight's findings, if clean accuracy is far under a bound."""
    bounds = [check.limit for check in checks if check.bound in ("min_clean_accuracy", "min_accuracy")]
    return subject.diagnosis if subject.clean.accuracy <= max(bounds, default=0) - 0.1 else []


class Change(NamedTuple):
    """How results moved since the baseline, on the images that both have."""

    paired: Paired
    lines: list[str]

    def record(self) -> dict[str, object]:
        return {
            **self.paired._asdict(),
            "drop": self.paired.drop,
            "drop_interval": self.paired.drop_interval(),
        }


class Baselines:
    """The run's baseline, read when it is first needed."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.saving = settings.save_baseline is not None

    @cached_property
    def _stored(self) -> Baseline:
        if self._settings.baseline is None:
            raise RobustcheckError(
                "check_baseline has no baseline. Make one with --robust-save-baseline FILE, "
                "then name it with --robust-baseline FILE or as baseline in [tool.robustcheck]."
            )
        return Baseline(self._settings.path(self._settings.baseline))

    def change(self, subject: Subject, cells: Sequence[Cell]) -> Change:
        """Of the mean of `cells`, or with none, of the clean images."""
        measured = [(self._facts(cell), cell.corrupted) for cell in cells] or [({}, subject.clean)]
        news = [
            Entry.of(subject.image_keys, now.correct, **subject.facts, **facts) for facts, now in measured
        ]
        pairs = [(self._stored.counterpart(new), new) for new in news]
        images = shared_images(pairs, limited=len(subject.data) < len(subject.data.whole))
        before, after = (np.array([pair[side].on(images) for pair in pairs]) for side in (0, 1))
        paired = Paired.of(before.mean(0), after.mean(0))
        low, high = paired.drop_interval()
        lines = [
            f"{before.mean():.1%} in the baseline and {after.mean():.1%} now: "
            f"a drop of {100 * paired.drop:.1f} points "
            f"(95% interval {100 * low:.1f} to {100 * high:.1f}), on {len(images)} images in both.",
            f"{(before & ~after).sum()} went from right to wrong and {(after & ~before).sum()} the other way"
            f"{', over all cells' * (len(cells) > 1)}. Sampling noise "
            f"{'is unlikely to' if paired.p_value < 0.05 else 'could'} explain that (p = "
            f"{paired.p_value:.2g}).",
        ]
        worst = int(np.argmax(before.sum(1) - after.sum(1)))
        if len(cells) > 1:
            lines.append(f"The largest drop is in {cells[worst].point}.")
        return Change(paired, lines + _flips(subject, before[worst], measured[worst][1], images))

    def _facts(self, cell: Cell) -> dict[str, object]:
        return {**cell.facts, "seed": self._settings.seed}


def _flips(subject: Subject, before: np.ndarray, now: Metrics, images: list[str]) -> list[str]:
    shared = set(images)
    return describe_flips(
        before, now, subject.data.ids, np.flatnonzero([key in shared for key in subject.image_keys])
    )


def judge_drops(
    baselines: Baselines, subject: Subject, groups: Sequence[tuple[Limit, Sequence[Cell], str]]
) -> tuple[list[Check], list[str], list[Change]]:
    """Each group's mean, and always the clean images: losing accuracy there would raise every index."""
    groups[0][1][0].require_index()
    if baselines.saving:
        for _, cells, _ in groups:
            for cell in cells:
                cell.complete()
        return [], [], []
    strictest = min((limit for limit, _, _ in groups), key=lambda limit: limit.value)
    checks, lines, changes = [], [], []
    for limit, cells, figure in [*groups, (strictest, [], "clean accuracy")]:
        changes.append(change := baselines.change(subject, cells))
        checks.append(Check(limit.bound, limit.value, f"{figure} drop", change.paired.drop))
        if not checks[-1].passed:
            lines += [f"{figure.capitalize()} was {change.lines[0]}", *change.lines[1:]]
    return checks, lines, changes
