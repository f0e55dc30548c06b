"""One pass's outcomes, a row for each image, as they are held and stored."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from robustcheck.evaluation.cache import Cache
from robustcheck.gates.outcomes import Outcomes
from robustcheck.models.running import Places

# `image` stands for an image's content together with its right output.
ROW = np.dtype(
    [("image", "<u8"), ("predicted", "<i4"), ("loss", "<f4"), ("confidence", "<f4"), ("rank", "<i4")]
)


class Rows:
    def __init__(self, count: int) -> None:
        self.table = np.zeros(count, ROW)
        self.known = np.zeros(count, bool)
        self._home: tuple[Cache, str] | None = None

    def outcomes(self, images: int | None = None) -> Outcomes:
        return Outcomes(*(self.table[field][:images] for field in Outcomes._fields))

    def missing(self, images: int | None = None) -> Places:
        return np.flatnonzero(~self.known[:images])

    def enter(self, places: Places, outcomes: Outcomes) -> None:
        for field, column in outcomes._asdict().items():
            self.table[field][places] = column
        self.known[places] = True

    def load(self, cache: Cache, key: str, contents: Iterable[str], targets: NDArray[np.int64]) -> None:
        """Take what the cache knows of these images, and save there from now on."""
        self._home = cache, key
        names = zip(contents, targets.tolist(), strict=True)
        images = self.table["image"]
        images[:] = [xxhash.xxh3_64_intdigest(content.encode(), target) for content, target in names]
        if len(stored := _stored(cache, key)):
            places = np.searchsorted(stored["image"], images).clip(max=len(stored) - 1)
            self.known = stored["image"][places] == images
            self.table[self.known] = stored[places[self.known]]

    def save(self) -> None:
        if self._home:
            cache, key = self._home
            # Other runs, and other sets of images, may have added to the entry.
            rows = np.concatenate([self.table[self.known], _stored(cache, key)])
            cache.write(key, rows[np.unique(rows["image"], return_index=True)[1]].tobytes())


def _stored(cache: Cache, key: str) -> NDArray[Any]:
    return np.frombuffer(cache.read(key) or b"", ROW)
