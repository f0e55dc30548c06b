"""Running cells only as far as a verdict needs.

Each image of each cell has a random rank from 0 to 1, and a sample is all under some share. So in the order
of their ranks, the images of one cell or of any group of cells are an even shuffle.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from robustcheck.digests import digest
from robustcheck.gates.balance import is_sure_to_hold, least_recall, tiers
from robustcheck.gates.bounds import Check
from robustcheck.gates.live import LiveSubject
from robustcheck.gates.measurement import Measurement
from robustcheck.stats.sequential import Range, Strata, count_range
from robustcheck.tasks.classification import classified

# The images of a first look: in all, and at least in each cell, which the report shows.
_FIRST, _FIRST_OF_EACH = 96, 32
# Past this share, looking saves too little.
_LAST_SHARE = 0.8
# The losses at which a right clean answer counts as unsure, and as fairly sure.
_LOSSES = (0.05, 0.35)


class Pool:
    """The answers so far of some cells, for the images at `places`, in the order of their ranks."""

    def __init__(
        self,
        cells: Sequence[Measurement],
        places: NDArray[np.intp] | None = None,
        before: NDArray[np.bool_] | None = None,
    ) -> None:
        """`before` tells, for each cell and each of `places`, whether the baseline was right."""
        self.cells, self.before = cells, before
        self.places = cells[0].places if places is None else places
        self.total = len(cells) * len(self.places)
        self._ranks = np.array([cell.ranks[self.places] for cell in cells])

    def look(self) -> Self:
        """At what has run."""
        share = min(cell.estimate.share if cell.estimate else 1 for cell in self.cells)
        rows, columns = np.nonzero(self._ranks < share)
        order = np.argsort(self._ranks[rows, columns], kind="stable")
        answers = np.zeros((len(self.cells), self.cells[0].clean.images), bool)
        for row, cell in zip(answers, self.cells, strict=True):
            row[cell.seen] = cell.so_far.correct
        self.drawn = rows[order], columns[order]
        self.right: NDArray[np.bool_] = answers[self.drawn[0], self.places[self.drawn[1]]]
        return self

    @property
    def hits(self) -> float:
        """An estimate for all the images."""
        if self.before is None:
            return float(self.right.sum() * self.total / max(1, len(self.right)))
        gained = self.right.sum() - self.before[self.drawn].sum()
        return float(self.before.sum() + gained * self.total / max(1, len(self.right)))

    @cached_property
    def _strata(self) -> tuple[NDArray[Any], Strata]:
        """By how sure the clean answer was and, with a baseline, by its answer here and in the others."""
        clean = self.cells[0].clean
        sureness = np.where(clean.correct, 3 - np.digitize(clean.columns["loss"], _LOSSES), 0)[self.places]
        if self.before is None:
            among, guesses = np.broadcast_to(sureness, self._ranks.shape), np.arange(4) > 0
        else:
            ease = np.digitize(self.before.mean(0), (0.25, 0.5, 0.75))
            among, guesses = 16 * self.before + 4 * ease + sureness, np.arange(32) >= 16
        return among, Strata(np.bincount(among.ravel(), minlength=len(guesses)), guesses)

    @cached_property
    def _name(self) -> object:
        return digest([cell.id for cell in self.cells], self.places, self.before)

    def hits_range(self, name: object = None, parts: int = 1) -> Range:
        """`parts` pools of one `name` split one share of the error."""
        subject, (among, strata) = self.cells[0].subject, self._strata
        assert isinstance(subject, LiveSubject)
        assert subject.run.error_budget is not None
        tail = subject.run.error_budget.tail((subject.passes, name or self._name), len(self.cells))
        return count_range(self.right, among[self.drawn], strata, tail / parts)


def _advance(cells: Sequence[Measurement], growth: float) -> bool:
    """Run more images, by that factor. False once all have run."""
    first = max(_FIRST / len(cells), _FIRST_OF_EACH) / cells[0].clean.images
    share = max(first, growth * min(cell.sample(0).share for cell in cells))
    for cell in cells:
        if share < _LAST_SHARE:
            cell.sample(share)
        else:
            cell.complete()
    return any(cell.estimate for cell in cells)


def settle(
    pools: Sequence[Pool], template: Check, figure: Callable[[Sequence[float]], float]
) -> Check | None:
    """The check, once no figure in its range would give another verdict. None if that takes every image.

    `figure` takes each pool's right answers, and must move one way with all of them.
    """
    cells, growth = [cell for pool in pools for cell in pool.cells], 0.0
    while _advance(cells, growth):
        low, high = sorted(map(figure, zip(*(pool.look().hits_range() for pool in pools), strict=True)))
        images = sum(len(pool.right) for pool in pools)
        check = template.estimated(figure([pool.hits for pool in pools]), (low, high), images)
        if check.is_settled:
            return check
        # The range narrows with the root of the images. Each look has a cost, so stride towards the end.
        needed = ((high - low) / 2 / max(abs(check.value - check.limit), 1e-9)) ** 2
        growth = min(max(needed**0.8, 1.3), 3)
    return None


def settle_balance(cells: Sequence[Measurement], bound: float) -> bool:
    """Whether some of the images show that the balanced index is not clearly under the bound."""
    groups = tiers(clean := classified(cells[0].clean))
    pools = [Pool(cells, np.flatnonzero(np.isin(clean.targets, group))) for group in groups]
    name, growth = ("by class", *(cell.id for cell in cells)), 0.0
    while _advance(cells, growth):
        least = [pool.look().hits_range(name, len(pools))[0] for pool in pools]
        targets = np.concatenate([clean.targets[pool.places[pool.drawn[1]]] for pool in pools])
        right = np.concatenate([pool.right for pool in pools])
        if is_sure_to_hold(bound, clean, least_recall(clean, len(cells), targets, right, least)):
            return True
        growth = 1.3
    return False


def sample_all(cells: Sequence[Measurement]) -> None:
    """Enough of each for the report."""
    _advance(cells, 0)
