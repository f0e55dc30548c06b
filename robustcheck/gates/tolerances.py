"""How far accuracy moves from one training seed to the next."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from robustcheck.errors import RobustcheckError
from robustcheck.evaluation.grid import Point


class Tolerances(NamedTuple):
    """Values for `max_drop`: a table for `robustness`, and a number for `robustness_summary`."""

    cells: dict[str, dict[int, float]]
    mean: float


def suggest_tolerances(
    points: Sequence[Point], accuracies: Sequence[Sequence[float]], images: int
) -> Tolerances:
    """`accuracies` has a row for each seed: its clean accuracy, then one for each of `points`."""
    if len(accuracies) < 3:
        raise RobustcheckError(
            f"Tolerances need at least 3 training seeds of one model, got {len(accuracies)}."
        )
    table = np.array(accuracies)
    clean, *spreads = table.std(0, ddof=1)
    # A few seeds can agree by luck, so no cell counts as steadier than the typical one.
    typical = float(np.median(spreads))

    def tolerance(spread: float) -> float:
        # Three deviations of the gap between two seeds. The same number bounds the clean images.
        return min(0.99, math.ceil(1000 * max(3 * math.sqrt(2) * max(spread, clean), 1 / images)) / 1000)

    cells: dict[str, dict[int, float]] = {}
    for point, spread in zip(points, spreads, strict=True):
        cells.setdefault(point.corruption, {})[point.severity] = tolerance(max(spread, typical))
    return Tolerances(cells, tolerance(table[:, 1:].mean(1).std(ddof=1)))
