"""Copies of an image. Each counts in a figure, but they add no evidence: they all get one answer."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray


def copies_of(keys: Sequence[str]) -> NDArray[np.int64]:
    """For each image, how often the set holds it. A later copy's key ends in its number."""
    contents = [key.partition("-")[0] for key in keys]
    counts = Counter(contents)
    return np.array([counts[content] for content in contents], np.int64)
