"""How far a cell, or the mean of some, fell since the baseline."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import mean

import numpy as np
from numpy.typing import NDArray

from robustcheck.digests import digest
from robustcheck.gates.baselines import Score
from robustcheck.gates.flips import describe_flips
from robustcheck.gates.measurement import Measurement
from robustcheck.stats.bootstrap import as_draws, bootstrap_interval, bootstrap_p_value, paired
from robustcheck.stats.intervals import Interval, Paired
from robustcheck.tasks.outcomes import Outcomes


@dataclass(frozen=True)
class Change:
    """How the mean of `cells`, or with none the clean images, moved since the baseline."""

    first: Measurement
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
        return self.paired.without_copies(self.first.clean.copies[self.places])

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
            flips += f" {_noise(self.evidence.p_value)}"
        lines = [
            f"{before.mean():.1%} in the baseline and {after.mean():.1%} now: "
            f"a drop of {100 * self.drop:.1f} "
            f"points ({kind} {100 * low:.1f} to {100 * high:.1f}), on {images}.",
            flips,
        ]
        worst = int(np.argmax(before.sum(1) - after.sum(1)))
        if len(self.cells) > 1:
            lines.append(f"The largest drop is in {self.cells[worst].point}.")
        return lines + describe_flips(before[worst], self.now[worst], self.first.image_ids, self.places)


@dataclass(frozen=True)
class ScoreChange(Change):
    """Of a metric that is not the share of right images. The baseline has no image that this run lacks."""

    scores: Sequence[Score]

    @cached_property
    def _now(self) -> list[Outcomes]:
        return [each if len(self.shared) == each.images else each.at(self.shared) for each in self.now]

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
        before, (low, high) = mean(each.value for each in self.scores), self.interval
        lines = [
            f"{before:.1%} in the baseline and {before - self.drop:.1%} now: a drop of {100 * self.drop:.1f} "
            f"points (95% interval {100 * low:.1f} to {100 * high:.1f}), on {len(self.shared)} images in "
            f"both.",
            _noise(bootstrap_p_value(self.drop, self._draws, self._now[0].step)),
        ]
        worst = int(np.argmax(self._drops))
        if len(self.cells) > 1:
            lines.append(f"The largest drop is in {self.cells[worst].point}.")
        return lines + describe_flips(self.before[worst], self.now[worst], self.first.image_ids, self.places)


def _noise(chance: float) -> str:
    return f"Sampling noise {'is unlikely to' if chance < 0.05 else 'could'} explain that (p = {chance:.2g})."
