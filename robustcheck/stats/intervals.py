"""Confidence intervals from two results on the same images.

A mean over cells enters with fractional results, which keeps its intervals on the safe side.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import betainc, betaincinv, ndtri

Interval = tuple[float, float]


def proportion_interval(hits: float, images: float, confidence: float = 0.95) -> Interval:
    """Clopper and Pearson's, which never covers less than it says."""
    tail = (1 - confidence) / 2
    low = betaincinv(hits, images - hits + 1, tail) if hits > 0 else 0
    high = betaincinv(hits + 1, images - hits, 1 - tail) if hits < images else 1
    return float(low), float(high)


class Paired(NamedTuple):
    """Of `images`, how many were right both times, only before, and only after."""

    images: float
    kept: float
    lost: float
    gained: float

    @classmethod
    def of(cls, before: ArrayLike, after: ArrayLike) -> Paired:
        first, second = np.asarray(before, float), np.asarray(after, float)
        kept = np.minimum(first, second)
        return cls(len(first), float(kept.sum()), float((first - kept).sum()), float((second - kept).sum()))

    def without_copies(self, copies: NDArray[np.int64]) -> Paired:
        """The same shares of as many distinct images as would be as exact: Kish's effective sample size."""
        return Paired(*(count / float(copies.mean()) for count in self))

    @property
    def drop(self) -> float:
        return (self.lost - self.gained) / self.images

    def interval(self, figure: str, confidence: float = 0.95) -> Interval:
        """Of a figure that has clean images before, and corrupted ones after."""
        if figure in ("score", "clean_score"):
            hits = self.kept + (self.gained if figure == "score" else self.lost)
            return proportion_interval(hits, self.images, confidence)
        low, high = self.ratio_interval(confidence)
        return (low, high) if figure == "index" else (100 * (1 - high), 100 * (1 - low))

    def ratio_interval(self, confidence: float = 0.95) -> Interval:
        """Of after / before: Bonett and Price's (2006) combination of two Wilson intervals."""
        either = self.kept + self.lost + self.gained
        after, before = self.kept + self.gained, self.kept + self.lost
        together = math.sqrt((self.lost + self.gained + 2) / ((after + 1) * (before + 1)))
        apart = sum(math.sqrt((1 - (hits + 1) / (either + 2)) / (hits + 1)) for hits in (after, before))
        z = float(ndtri((1 + confidence) / 2)) * together / apart

        def wilson(hits: float, side: int) -> float:
            return 2 * hits + z**2 + side * z * math.sqrt(z**2 + 4 * hits * max(0, 1 - hits / either))

        return max(0, wilson(after, -1)) / wilson(before, 1), wilson(after, 1) / wilson(before, -1)

    def drop_interval(self) -> Interval:
        """Of before − after: Bonett and Price's (2012) adjusted Wald interval, at 95%."""
        lost, gained = ((count + 1) / (self.images + 2) for count in (self.lost, self.gained))
        spread = math.sqrt((lost + gained - (lost - gained) ** 2) / (self.images + 2))
        margin = float(ndtri(0.975)) * spread
        return max(-1, lost - gained - margin), min(1, lost - gained + margin)

    @property
    def p_value(self) -> float:
        """McNemar's exact test: how likely flips this lopsided are, if each goes either way at even odds."""
        more, fewer = max(self.lost, self.gained), min(self.lost, self.gained)
        return min(1.0, 2 * float(betainc(more, fewer + 1, 0.5))) if more else 1.0

    def images_until(self, settled: Callable[[Paired], bool]) -> int | None:
        """About how many images would settle a question, if these shares held."""
        for step in range(1, 200):
            if settled(larger := Paired(*(count * 1.06**step for count in self))):
                return int(float(f"{larger.images * 1.03:.2g}"))
        return None


def index_gap_p_value(*models: tuple[NDArray[Any], NDArray[Any]], copies: Any = 1) -> float:
    """How likely two equally robust models are to show this gap in index, on the same images.

    Each gives its clean and its corrupted result for every image. This is the delta method, with a
    continuity correction of one image.
    """
    indexes, pulls = [], []
    for clean, corrupted in models:
        indexes.append(corrupted.sum() / clean.sum())
        pulls.append((corrupted - indexes[-1] * clean) / clean.sum())
    gap = abs(indexes[0] - indexes[1]) - np.mean(copies) / min(clean.sum() for clean, _ in models)
    spread = math.sqrt((copies * np.square(pulls[0] - pulls[1])).sum())
    return math.erfc(gap / max(spread, 1e-12) / math.sqrt(2)) if gap > 0 else 1.0


def copies_of(keys: Sequence[str]) -> NDArray[np.int64]:
    """For each image, how often the set holds it. Copies count in a figure, but add no evidence."""
    # A later copy's key ends in its number.
    contents = [key.partition("-")[0] for key in keys]
    counts = Counter(contents)
    return np.array([counts[content] for content in contents], np.int64)
