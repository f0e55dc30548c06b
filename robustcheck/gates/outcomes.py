"""What a model made of each image. Every figure derives from this."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Outcomes(NamedTuple):
    predicted: NDArray[np.integer]
    loss: NDArray[np.float32]
    confidence: NDArray[np.float32]
    rank: NDArray[np.integer]  # how many classes scored above the right one

    @property
    def images(self) -> int:
        return len(self.predicted)
