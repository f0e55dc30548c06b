"""What the first answers of a shuffle say, all but for certain, of how many of all are right.

A total is ruled out once betting against it has won 1 / tail times the stake (Waudby-Smith and Ramdas, 2024,
without replacement). Against the true total the game is fair, so by Ville's inequality that ever happens with
a chance of at most `tail`, however often one looks. Each bet is on an answer less a guess at it, from earlier
answers in its stratum. Bad guesses cost images, never the promise.
"""

from bisect import bisect_left
from collections.abc import Hashable
from math import log
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

ERROR = 0.001
# A cell's right answers, those among the baseline's images and those by class, alone and in its groups.
_COUNTS_PER_CELL = 8
# The stake is split over players who each bet one of these shares of what they have.
_BETS = np.array([0.95, 0.7, 0.4, 0.2, 0.1, 0.05, 0.025, 0.012, 0.006])[:, None]

Range = tuple[int, int]


class Strata(NamedTuple):
    """What is known of the answers before any is seen."""

    sizes: NDArray[np.int64]
    guesses: NDArray[Any]  # at each stratum's share of right ones


class ErrorBudget:
    """Splits the run's chance of error, so that all its ranges hold at once."""

    def __init__(self, cells: int) -> None:
        self._shares = self._left = _COUNTS_PER_CELL * cells
        self._holders: set[Hashable] = set()

    def tail(self, count: Hashable, cells: int) -> float:
        """For each end of the range of a count over that many cells. Counts beyond the plan get none."""
        if count not in self._holders and cells <= self._left:
            self._holders.add(count)
            self._left -= cells
        return ERROR * cells / self._shares / 2 if count in self._holders else 0


def count_range(right: NDArray[np.bool_], among: NDArray[Any], strata: Strata, tail: float) -> Range:
    """`right` are the answers so far, in their order, and `among` the stratum of each."""
    total, (guesses, usual) = int(strata.sizes.sum()), guesses_at(right, among, strata)
    wrong = _least(~right, 1 - guesses, 1 - usual, total, tail)
    return _least(right, guesses, usual, total, tail), total - wrong


def guesses_at(right: NDArray[np.bool_], among: NDArray[Any], strata: Strata) -> tuple[Any, Any]:
    """At each answer, and the mean of those at all that might have come in its place."""
    guesses, usual = np.empty((2, len(right)))
    seen, hits = np.zeros((2, len(strata.sizes)))
    start = 0
    while start < len(right):
        block = slice(start, start := start + max(8, start // 4))
        shares, left = (hits + strata.guesses) / (seen + 1), strata.sizes - seen
        guesses[block] = made = shares[among[block]]
        usual[block] = (shares @ left - made.cumsum() + made) / (left.sum() - np.arange(len(made)))
        seen += np.bincount(among[block], minlength=len(seen))
        hits += np.bincount(among[block], right[block], len(seen))
    return guesses, usual


def log_gains(right: NDArray[np.bool_], guesses: Any, usual: Any, total: int, hits: int) -> Any:
    """Of each player at each answer, from betting that more than `hits` of `total` are right."""
    fair = (hits - right.cumsum() + right) / (total - np.arange(len(right))) + 1 - usual
    payouts = right + 1 - guesses  # never negative, so no player can lose all
    return np.log1p(_BETS * (payouts / fair.clip(1e-12) - 1))


def _least(right: NDArray[np.bool_], guesses: Any, usual: Any, total: int, tail: float) -> int:
    found = int(right.sum())
    if not tail:
        return found

    def is_plausible(hits: int) -> bool:
        winnings = log_gains(right, guesses, usual, total, hits).sum(1)
        return bool(np.logaddexp.reduce(winnings) < log(len(_BETS) / tail))

    return bisect_left(range(found + total - len(right)), True, lo=found, key=is_plausible)
