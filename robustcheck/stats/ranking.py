"""Figures of how well scores rank a class's images above the others. Arrays are images × classes."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


def levels_of(scores: NDArray[Any]) -> NDArray[np.int32]:
    """0 for each class's highest score, 1 for its next, and so on. A part of the images needs no new sort."""
    return np.stack([np.unique(-column, return_inverse=True)[1] for column in scores.T], 1).astype(np.int32)


class Ranking(NamedTuple):
    """For each class and level of score, from the highest: how many of its images, and how many others."""

    own: NDArray[np.int64]
    others: NDArray[np.int64]

    @classmethod
    def of(cls, is_own: NDArray[np.bool_], levels: NDArray[np.int32]) -> Ranking:
        width, depth = levels.shape[1], int(levels.max()) + 1
        places = levels + depth * np.arange(width)
        own, every = (np.bincount(each, minlength=width * depth) for each in (places[is_own], places.ravel()))
        return cls(own.reshape(width, depth), (every - own).reshape(width, depth))

    def aurocs(self) -> NDArray[np.float64]:
        """A tie counts a half. NaN for a class that has all the images."""
        beaten = self.others * (2 * self.own.cumsum(1) - self.own)
        with np.errstate(invalid="ignore"):
            return np.asarray(beaten.sum(1) / (2 * self.own.sum(1) * self.others.sum(1)))

    def _precisions(self) -> Any:
        return self.own.cumsum(1) / (self.own + self.others).cumsum(1).clip(1)

    def average_precisions(self) -> NDArray[np.float64]:
        return np.asarray((self.own * self._precisions()).sum(1) / self.own.sum(1))

    def recalls_at(self, precision: float) -> NDArray[np.float64]:
        """The highest of any threshold that has at least that precision."""
        return np.asarray((self.own.cumsum(1) * (self._precisions() >= precision)).max(1) / self.own.sum(1))


def auroc_noise(own: Any, others: Any) -> Any:
    """The standard deviation of a guesser's AUROC on that many images (Mann and Whitney)."""
    return np.sqrt((own + others + 1) / (12 * own * others))
