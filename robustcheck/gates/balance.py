"""The index of balanced accuracy, in which a rare class counts as much as a common one."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from robustcheck.tasks.classification import ClassOutcomes

# How often noise alone fails a model whose balanced index is exactly at the bound.
LEVEL = 0.001


def is_uneven(clean: ClassOutcomes) -> bool:
    """With classes of one size, the balanced index is the index."""
    return bool(clean.class_sizes.min() < clean.class_sizes.max())


def _by_class(clean: ClassOutcomes, values: NDArray[Any]) -> NDArray[np.float64]:
    """Each class's mean."""
    return np.bincount(clean.targets, values)[clean.present] / clean.class_sizes


def balanced_index(clean: ClassOutcomes, after: NDArray[Any]) -> float:
    """`after` is each image's share of right answers under the corruption."""
    return float(_by_class(clean, after).mean() / clean.recall)


def is_clearly_under(bound: float, clean: ClassOutcomes, after: NDArray[Any]) -> bool:
    """A one-sided test that each class's right answers less `bound` times its clean ones sum to under 0."""
    margins = after - bound * clean.correct
    means, squares = _by_class(clean, margins), _by_class(clean, margins**2)
    return is_uneven(clean) and bool(means.sum() + _noise(bound, clean, means, squares) < 0)


def _noise(bound: float, clean: ClassOutcomes, means: Any, squares: Any) -> float:
    # One lost and one gained image are added to each class, as a few images can all agree by luck.
    sizes = clean.distinct_class_sizes
    spread = sizes * squares + bound**2 + 1 - (sizes * means + 1 - bound) ** 2 / (sizes + 2)
    return float(-ndtri(LEVEL) * np.sqrt(np.sum(spread / (sizes + 2) / sizes)))


def is_sure_to_hold(bound: float, clean: ClassOutcomes, least_recall: float) -> bool:
    """Whether any results with at least that balanced accuracy pass, however little they scatter."""
    calmest = (1 - bound) / 2
    shortfall = len(clean.present) * (bound * clean.recall - least_recall)
    return bool(shortfall <= _noise(bound, clean, calmest, calmest**2))


def tiers(clean: ClassOutcomes) -> list[NDArray[np.intp]]:
    """The outputs, in groups whose classes are within a factor of two in size."""
    steps = np.log2(clean.class_sizes / clean.class_sizes.min()).astype(int)
    return [clean.present[steps == step] for step in np.unique(steps)]


def least_recall(
    clean: ClassOutcomes, cells: int, targets: NDArray[Any], right: NDArray[np.bool_], least: Sequence[int]
) -> float:
    """The lowest balanced accuracy over that many cells which a sample of their images leaves open.

    `least` are the fewest right answers that each tier can have.
    """
    width = len(clean.class_names)
    sizes, seen, found = (
        np.bincount(each, minlength=width) for each in (clean.targets, targets, targets[right])
    )
    sizes *= cells
    total = 0.0
    for group, hits in zip(tiers(clean), least, strict=True):
        # At worst the unseen right answers are in the largest classes, where they count least.
        outputs = group[np.argsort(-sizes[group])]
        unseen = hits - found[outputs].sum()
        placed = np.diff(np.minimum(np.cumsum((sizes - seen)[outputs]), unseen), prepend=0)
        total += np.sum((found[outputs] + placed) / sizes[outputs])
    return total / len(clean.present)
