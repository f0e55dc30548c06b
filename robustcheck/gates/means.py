"""A grid's figures, from cells that are live or saved."""

from collections.abc import Sequence
from statistics import mean
from typing import Any, Protocol

import numpy as np

from robustcheck.stats.intervals import Paired


class Figured(Protocol):
    @property
    def group(self) -> str: ...

    @property
    def score(self) -> float: ...

    @property
    def correct(self) -> Any: ...


def mean_of(cells: Sequence[Figured], figure: str) -> float:
    return float(mean(getattr(cell, figure) for cell in cells))


def means_by_group(cells: Sequence[Figured], figure: str) -> dict[str, float]:
    groups = dict.fromkeys(cell.group for cell in cells)
    return {group: mean_of([cell for cell in cells if cell.group == group], figure) for group in groups}


def worst_of[Cell: Figured](cells: Sequence[Cell]) -> Cell:
    """The lowest score, and so the lowest index."""
    return min(cells, key=lambda cell: cell.score)


def shares_right(cells: Sequence[Figured]) -> Any:
    """For each image."""
    return np.mean([cell.correct for cell in cells], axis=0)


def against_clean(clean: Any, copies: Any, cells: Sequence[Figured]) -> Paired:
    """`clean` tells which clean images were right."""
    return Paired.of(clean, shares_right(cells)).without_copies(copies)
