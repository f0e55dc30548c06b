"""How far a cell, or the mean of some, fell since the baseline."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import mean

import numpy as np
from numpy.typing import NDArray

from robustcheck.gates.baselines import Score
from robustcheck.gates.flips import describe_flips
from robustcheck.gates.measurement import Measurement
from robustcheck.gates.quick import Pool
from robustcheck.stats.bootstrap import as_draws, bootstrap_interval, bootstrap_p_value, paired
from robustcheck.stats.intervals import Interval, Paired
from robustcheck.tasks.outcomes import Outcomes

type Change = FullChange | SampledChange


@dataclass(frozen=True)
class FullChange:
    """How the mean of `cells`, or with none the clean images, moved since the baseline."""

    first: Measurement
    cells: Sequence[Measurement]
    places: NDArray[np.intp]  # of the images that the baseline has too
    before: NDArray[np.bool_]  # for each cell, which of those were right
    now: Sequence[Outcomes]

    @cached_property
    def after(self) -> NDArray[np.bool_]:
        return np.array([each.correct[self.places] for each in self.now])

    @property
    def drop(self) -> float:
        return int(self.before.sum() - self.after.sum()) / max(1, self.before.size)

    @cached_property
    def paired(self) -> Paired:
        return Paired.of(self.before.mean(0), self.after.mean(0))

    @property
    def evidence(self) -> Paired:
        return self.paired.without_copies(self.first.clean.copies[self.places])

    @cached_property
    def interval(self) -> Interval:
        return self.evidence.drop_interval()

    def lines(self) -> list[str]:
        before, after = self.before, self.after
        worst = int(np.argmax(before.sum(1) - after.sum(1)))
        return [
            _fall(before.mean(), self, "95% interval", f"{len(self.places)} images"),
            f"{_flips(before, after, self.cells)} {_noise(self.evidence.p_value)}",
            *self._worst(worst),
        ]

    def _worst(self, at: int) -> list[str]:
        flips = describe_flips(self.before[at], self.now[at], self.first.image_ids, self.places)
        return [f"The largest drop is in {self.cells[at].point}.", *flips] if len(self.cells) > 1 else flips


@dataclass(frozen=True)
class SampledChange:
    """In a quick run. The interval is the range for all the images."""

    pool: Pool
    drop: float
    interval: Interval

    @property
    def _stored(self) -> NDArray[np.bool_]:
        assert self.pool.before is not None
        return self.pool.before

    @property
    def paired(self) -> Paired:
        return Paired.of(self._stored[self.pool.drawn], self.pool.right)

    def lines(self) -> list[str]:
        pool, before = self.pool, self._stored[self.pool.drawn]
        rows, columns = pool.drawn
        worst = int(np.bincount(rows, before.astype(int) - pool.right).argmax())
        cell, ids = pool.cells[worst], pool.cells[0].image_ids
        places = np.searchsorted(cell.seen, pool.places[columns[rows == worst]])
        return [
            _fall(self._stored.mean(), self, "on all images,", f"{len(rows)} of the {pool.total} images"),
            _flips(before, pool.right, pool.cells),
            *([f"Among those, the largest drop is in {cell.point}."] if len(pool.cells) > 1 else []),
            *describe_flips(before[rows == worst], cell.so_far, [ids[at] for at in cell.seen], places),
        ]


@dataclass(frozen=True)
class ScoreChange(FullChange):
    """Of a metric that is not the share of right images. The baseline has no image that this run lacks."""

    scores: Sequence[Score]

    @cached_property
    def _now(self) -> list[Outcomes]:
        return [each if len(self.places) == each.images else each.at(self.places) for each in self.now]

    @cached_property
    def _drops(self) -> list[float]:
        return [old.value - new.score for old, new in zip(self.scores, self._now, strict=True)]

    @property
    def drop(self) -> float:
        return mean(self._drops)

    @cached_property
    def _draws(self) -> NDArray[np.float64]:
        olds = [as_draws(each.draws or []) for each in self.scores]
        both = paired(*olds, *(each.draws_of(each.chosen) for each in self._now))
        return np.asarray(both[: len(self.scores)].mean(0) - both[len(self.scores) :].mean(0))

    @cached_property
    def interval(self) -> Interval:
        return bootstrap_interval(self.drop, self._draws, self._now[0].step)

    def lines(self) -> list[str]:
        before = mean(each.value for each in self.scores)
        return [
            _fall(before, self, "95% interval", f"{len(self.places)} images"),
            _noise(bootstrap_p_value(self.drop, self._draws, self._now[0].step)),
            *self._worst(int(np.argmax(self._drops))),
        ]


def _fall(before: float, change: Change, kind: str, images: str) -> str:
    drop, (low, high) = change.drop, change.interval
    return (
        f"{before:.1%} in the baseline and {before - drop:.1%} now: a drop of {100 * drop:.1f} points "
        f"({kind} {100 * low:.1f} to {100 * high:.1f}), on {images} in both."
    )


def _flips(before: NDArray[np.bool_], after: NDArray[np.bool_], cells: Sequence[Measurement]) -> str:
    return (
        f"{(before & ~after).sum()} went from right to wrong and {(after & ~before).sum()} the other way"
        f"{', over all cells' if len(cells) > 1 else ''}."
    )


def _noise(chance: float) -> str:
    return f"Sampling noise {'is unlikely to' if chance < 0.05 else 'could'} explain that (p = {chance:.2g})."
