"""Holding cells, alone or by their mean, against the baseline."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from robustcheck.digests import digest
from robustcheck.errors import RobustcheckError
from robustcheck.gates.baselines import Baseline, Entry, Score, shared_images
from robustcheck.gates.bounds import Check, Limit
from robustcheck.gates.classes import Share, Verdict, judge_shares, shares_of
from robustcheck.gates.drops import Change, FullChange, SampledChange, ScoreChange
from robustcheck.gates.live import LiveSubject
from robustcheck.gates.measurement import Measurement
from robustcheck.gates.quick import Pool, settle
from robustcheck.gates.removals import Removal
from robustcheck.gates.subject import Subject
from robustcheck.parallel.worker import Worker
from robustcheck.settings import Settings
from robustcheck.tasks.outcomes import Outcomes
from robustcheck.wording import option


class Comparison(NamedTuple):
    verdicts: list[Verdict]
    lines: list[str]
    changes: list[Change]  # of the corrupted images, for each bound on the score


class _Counterparts(NamedTuple):
    olds: list[Entry]
    shared: NDArray[np.intp]  # the places of the images that the baseline has too, among a cell's
    stored: NDArray[np.bool_]  # for each cell, which of those were right
    removal: Removal


class Baselines:
    """The run's baseline, read when it is first needed."""

    def __init__(self, settings: Settings, worker: Worker | None = None) -> None:
        self._settings, self._worker = settings, worker
        self._compared: set[str] = set()
        self._blamed: dict[str, object] = {}  # by a drop on the clean images, the cell that failed for it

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

    def judge(self, groups: Sequence[tuple[Limit, Sequence[Measurement], str]]) -> Comparison:
        """Each group's mean, and always the clean images: a loss there would raise every index."""
        (first := groups[0][1][0]).require_passable()
        found, problems = Comparison([], [], []), list[str]()
        if self._settings.save_baseline is not None:
            for cell in (cell for _, cells, _ in groups for cell in cells):
                cell.complete()
            return found
        strictest = {limit.bound: limit for limit, _, _ in sorted(groups, key=lambda group: -group[0].value)}
        for limit, cells, before in [*groups, *((each, [], "clean") for each in strictest.values())]:
            theirs = self._counterparts(first, cells)
            figure = first.metric.replace("_", " ") if limit.bound == "max_drop" else "recall"
            title = " ".join(filter(None, [first.scope, before, figure]))
            if limit.bound == "max_drop":
                check, change = _judge_score(
                    first, cells, theirs, Check(limit.bound, limit.value, f"{title} drop", 0)
                )
                verdict, drop = Verdict([check], []), change.drop
                start, *rest = change.lines() if not check.passed else [""]
                lines = [f"{title[0].upper()}{title[1:]} was {start}", *rest] if start else []
                found.changes.extend([change] if cells else [])
            else:
                verdict, lines = (
                    judge_shares(limit, _class_drops(first, cells, theirs), f"drop in {title}"),
                    [],
                )
                drop = verdict.checks[0].value
            problems += filter(None, [theirs.removal.problem(drop, limit.value)])
            if not cells and not (failed := verdict.checks[0]).passed and not self._is_first(first, failed):
                pointer = f"The clean images of {first.model} fell too, which fails once"
                verdict, lines = Verdict([], [f"{pointer}: {failed}."]), []
            found.verdicts.append(verdict)
            found.lines.extend(lines)
        if problems and all(check.passed for each in found.verdicts for check in each.checks):
            raise RobustcheckError(
                f"{first.model} on {first.data} cannot be held to the baseline: {problems[0]}. "
                "Restore them. If that is intended, save the baseline again with the model that it is of."
            )
        return found

    def _is_first(self, cell: Measurement, check: Check) -> bool:
        """Of the run's cells to meet that drop on the clean images, which would fail them all."""
        if (name := digest(cell.subject.id, cell.scope, check.bound)) not in self._blamed:
            self._blamed[name] = cell if not self._worker or self._worker.claims(name) else None
        return self._blamed[name] is cell

    def _counterparts(self, first: Measurement, cells: Sequence[Measurement]) -> _Counterparts:
        subject = first.subject
        particulars = [{**cell.facts, "seed": self._settings.seed} for cell in cells] or [{}]
        news = [
            Entry.of(subject.image_keys, np.zeros(0, bool), **subject.facts, **each) for each in particulars
        ]
        pairs = [(self._stored.counterpart(new), new) for new in news]
        wanted = set(shared_images(pairs, limited=len(subject.data) < len(subject.data.whole)))
        is_shared = np.array([key in wanted for key in subject.image_keys])
        olds = [old for old, _ in pairs]
        self._compared.update(old.key for old in olds)
        removal, shared = (
            _removal(subject, olds, np.flatnonzero(is_shared)),
            np.flatnonzero(is_shared[first.places]),
        )
        if not len(shared):
            raise RobustcheckError(f"The baseline has no image of {first.scope}. Save it again.")
        if first.scope:  # Any image that is gone may have been of this slice.
            removal = removal._replace(stored=len(shared) + removal.gone)
        keys = [subject.image_keys[at] for at in first.places[shared]]
        return _Counterparts(olds, shared, np.array([old.on(keys) for old in olds]), removal)


def _stored_scores(first: Measurement, theirs: _Counterparts) -> list[Score]:
    """The baseline has those only for all its images."""
    ours, title = set(first.subject.image_keys), f"The {first.metric} of {first.model}"
    if gone := max(len(set(old.images) - ours) for old in theirs.olds):
        raise RobustcheckError(
            t"{title} can be compared only on all the baseline's images, and this run lacks {gone}. Restore "
            t"them, run without {option('limit')}, or save the baseline again with the model that it is of."
        )
    scores = [old.scores.get(first.scope) for old in theirs.olds]
    if not all(each and each.images == len(theirs.shared) for each in scores):
        raise RobustcheckError(
            f"The baseline has no {first.metric} for the images of {first.scope}. Save it again."
        )
    return [*filter(None, scores)]


def _judge_score(
    first: Measurement, cells: Sequence[Measurement], theirs: _Counterparts, template: Check
) -> tuple[Check, Change]:
    if cells and first.is_quick and not theirs.removal.gone:
        pool, stored = Pool(cells, theirs.shared, theirs.stored), int(theirs.stored.sum())
        if check := settle([pool], template, lambda counts: (stored - counts[0]) / pool.total):
            assert check.interval is not None
            return check, SampledChange(pool, check.value, check.interval)
    now = [cell.corrupted for cell in cells] or [first.clean]
    facts = first, cells, theirs.shared, theirs.stored, now
    change = FullChange(*facts) if now[0].is_mean else ScoreChange(*facts, _stored_scores(first, theirs))
    return replace(template, value=change.drop), change


def _class_drops(first: Measurement, cells: Sequence[Measurement], theirs: _Counterparts) -> list[Share]:
    """A missing image counts against each class, since the baseline does not say whose it was."""
    clean, now = first.clean, [cell.corrupted for cell in cells] or [first.clean]
    is_of = clean.is_of(clean.present)[theirs.shared]
    if clean.targets.ndim == 1:
        after = np.mean([each.correct[theirs.shared] for each in now], axis=0)
        lost = (theirs.stored.mean(0) - after) @ is_of
    else:
        names, scores = [clean.class_names[output] for output in clean.present], _stored_scores(first, theirs)
        parts = [each if len(theirs.shared) == each.images else each.at(theirs.shared) for each in now]
        before = [[(each.hits or {}).get(name, 0) for name in names] for each in scores]
        after = [[hits_by_class(each).get(name, 0) for name in names] for each in parts]
        lost = np.mean(before, axis=0) - np.mean(after, axis=0)
    return shares_of(first, lost + theirs.removal.right, is_of.sum(0) + theirs.removal.gone)


def hits_by_class(outcomes: Outcomes) -> dict[str, int]:
    return {
        outcomes.class_names[c]: int(n) for c, n in zip(outcomes.present, outcomes.class_hits, strict=True)
    }


def _removal(subject: Subject, olds: Sequence[Entry], shared: NDArray[np.intp]) -> Removal:
    available, stored = len(subject.data.whole), max(len(old.images) for old in olds)
    if len(subject.data) == available:
        clean = subject.clean
        targets = clean.targets[shared]
        present = np.unique(targets) if targets.ndim == 1 else np.flatnonzero(targets.any(0))
        classes = [clean.class_names[output] for output in present]
        return Removal.of(olds, [subject.image_keys[at] for at in shared], classes)
    # Reading every file is what --robust-limit saves, so that waits for a sign that the set has changed.
    is_as_it_was = len(shared) == len(subject.data) and available >= stored
    if not is_as_it_was and isinstance(subject, LiveSubject):
        classes = [subject.clean.class_names[output] for output in subject.passes.task.labels.present]
        return Removal.of(olds, subject.data.whole.content_keys, classes)
    return Removal(gone := max(0, stored - available), stored, gone)
