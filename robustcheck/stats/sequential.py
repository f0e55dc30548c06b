"""What the first images of a shuffle say for certain, or all but, about all of them.

A count over all images, such as the right answers in a cell, gets an exact range at each of a fixed series of
sample sizes. The run's whole chance of error is split evenly over counts, sizes and the two ends of a range.
So all the run's ranges hold at once, wherever each cell stops, and with them the verdicts that they settle.
"""

from bisect import bisect_left
from collections.abc import Hashable
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.special import gammaln

ERROR = 0.001
# A cell's right answers, and the images that it has lost and gained since the baseline.
_COUNTS_PER_CELL = 3

Range = tuple[int, int]


def looks(images: int) -> list[int]:
    """The sample sizes. The last is all the images."""
    sizes = [96]
    while sizes[-1] < 0.75 * images:
        sizes.append(16 * -(-sizes[-1] * 5 // 64))
    return [*sizes[:-1], images]


class ErrorBudget:
    """Hands each count its share of the error. Counts beyond those planned get none."""

    def __init__(self, cells: int) -> None:
        self._shares = _COUNTS_PER_CELL * cells
        self._holders: set[Hashable] = set()

    def range(self, name: Hashable, found: int, seen: int, among: int, images: int, parts: int = 1) -> Range:
        """`found` of `seen` were counted, out of `among`. The cell has `images`.

        `parts` counts of one name split its share.
        """
        if len(self._holders) < self._shares:
            self._holders.add(name)
        tails = 2 * parts * self._shares * max(1, len(looks(images)) - 1)
        return count_range(found, seen, among, ERROR / tails if name in self._holders else 0)


@lru_cache(maxsize=4096)
def count_range(found: int, seen: int, among: int, tail: float) -> Range:
    """The totals that a hypergeometric test at the level `tail` does not rule out, on either side."""
    return _least(found, seen, among, tail), among - _least(seen - found, seen, among, tail)


def _least(found: int, seen: int, among: int, tail: float) -> int:
    def log_choices(things: int, chosen: Any) -> Any:
        return gammaln(things + 1) - gammaln(chosen + 1) - gammaln(things - chosen + 1)

    def is_plausible(total: int) -> bool:
        # The slack makes rounding widen a range, never narrow it.
        counts = np.arange(found, min(seen, total) + 1)
        ways = log_choices(total, counts) + log_choices(among - total, seen - counts)
        return bool(np.exp(ways - log_choices(among, seen)).sum() >= tail * (1 - 1e-6))

    return bisect_left(range(among - seen + found), True, lo=found, key=is_plausible)
