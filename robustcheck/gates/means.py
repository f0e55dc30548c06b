"""A grid's figures, from cells that are live or saved."""

from collections.abc import Sequence
from statistics import mean
from typing import Any, Protocol

import numpy as np

from robustcheck.stats.bootstrap import as_draws, bootstrap_interval, paired
from robustcheck.stats.intervals import Interval, Paired


class Figured(Protocol):
    @property
    def group(self) -> str: ...

    @property
    def score(self) -> float: ...

    @property
    def correct(self) -> Any: ...

    @property
    def draws(self) -> Any:
        """The score in each draw of the bootstrap. None where it is the share of right images."""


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


def index_draws(clean: Any, cells: Sequence[Figured]) -> tuple[Any, Any]:
    """Of the cells' mean score, and of their mean index."""
    before, *after = paired(*(as_draws(each.draws) for each in (clean, *cells)))
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.mean(after, axis=0), np.mean(after, axis=0) / before


def mean_interval(
    clean: Any, copies: Any, cells: Sequence[Figured], figure: str, confidence: float = 0.95
) -> Interval:
    """`figure` is score, clean_score, index or degradation. `clean` is the clean images' figures."""
    if clean.draws is None:
        return against_clean(clean.correct, copies, cells).interval(figure, confidence)
    score, (scores, indexes) = mean_of(cells, "score"), index_draws(clean, cells)
    if figure.endswith("score"):
        score, scores = (score, scores) if figure == "score" else (clean.score, as_draws(clean.draws))
        low, high = bootstrap_interval(score, scores, clean.step, confidence)
        return max(low, 0 if score >= 0 else -1), min(high, 1)
    low, high = bootstrap_interval(score / clean.score, indexes, clean.step / clean.score, confidence)
    return (low, high) if figure == "index" else (100 * (1 - high), 100 * (1 - low))
