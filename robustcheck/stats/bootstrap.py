"""A bootstrap over images, whose draws pair up between passes and between runs.

How often a draw holds an image is a Poisson number that follows from the image's content alone. So copies
go in and out together, and a baseline need keep only each draw's figure. With few draws, Student's quantile
makes up for the rough spread (Lam's cheap bootstrap, 2022).
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray
from scipy.special import pdtr, stdtr, stdtrit

from robustcheck.stats.intervals import Interval

type Draws = NDArray[np.float64]  # each draw's figure, or NaN where it has none

_POISSON = pdtr(np.arange(12), 1)


def seeds_of(keys: Sequence[str]) -> NDArray[np.uint64]:
    """A later copy's key ends in its number."""
    return np.array([xxhash.xxh3_64_intdigest(key.partition("-")[0].encode()) for key in keys], np.uint64)


def draw_count(images: int) -> int:
    """A user's metric can take as long as the model does."""
    return min(200, max(32, 300_000 // images))


def drawn_places(seeds: NDArray[np.uint64], count: int) -> Iterator[NDArray[np.intp]]:
    for draw in range(1, count + 1):
        bits = seeds + np.uint64(draw * 0x9E3779B97F4A7C15 % 2**64)  # SplitMix64
        bits = (bits ^ bits >> 30) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ bits >> 27) * np.uint64(0x94D049BB133111EB)
        yield np.repeat(np.arange(len(seeds)), np.searchsorted(_POISSON, (bits ^ bits >> 31) / 2**64))


def as_draws(values: Sequence[float | None]) -> Draws:
    return np.array(values, np.float64)


def as_stored(draws: Draws) -> list[float | None]:
    return [None if np.isnan(value) else round(value, 5) for value in draws.tolist()]


def paired(*passes: Draws) -> Any:
    """As rows, of the draws that they all have."""
    return np.array([each[: min(map(len, passes))] for each in passes])


def _spread(value: float, draws: Draws) -> tuple[float, int]:
    usable = draws[np.isfinite(draws)]
    return (float(np.sqrt(np.mean((usable - value) ** 2))), len(usable)) if len(usable) else (1.0, 1)


def bootstrap_interval(value: float, draws: Draws, step: float, confidence: float = 0.95) -> Interval:
    """`step` is what one image can move the figure by. With no error in sight, no draw would show one."""
    (spread, count), tail = _spread(value, draws), (1 - confidence) / 2
    margin = max(float(stdtrit(count, 1 - tail)) * spread, -float(np.log(tail)) * step)
    return value - margin, value + margin


def bootstrap_p_value(value: float, draws: Draws, step: float) -> float:
    """Of the figure's being 0: the level at which its interval would end there."""
    spread, count = _spread(value, draws)
    tail = max(float(stdtr(count, -abs(value) / max(spread, 1e-12))), float(np.exp(-abs(value) / step)))
    return min(1.0, 2 * tail)
