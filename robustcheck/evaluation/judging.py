"""Holding cells, alone or by their mean, against bounds."""

from collections.abc import Sequence
from numbers import Real
from statistics import mean
from typing import TYPE_CHECKING

import numpy as np

from robustcheck.errors import RobustcheckError
from robustcheck.evaluation.quick import settle_figure
from robustcheck.gates.bounds import RULES, Check, Limit
from robustcheck.gates.intervals import Paired
from robustcheck.gates.metrics import figure_from_hits

if TYPE_CHECKING:
    from robustcheck.evaluation.cell import Cell
    from robustcheck.evaluation.subject import Subject


def against_clean(cells: Sequence[Cell]) -> Paired:
    return Paired.of(cells[0].clean.correct, np.mean([cell.corrupted.correct for cell in cells], axis=0))


def judge(limit: Limit, cells: Sequence[Cell], figure: str, confidence: float | None) -> Check:
    metric = RULES[limit.bound].metric
    if confidence is not None and not (isinstance(confidence, Real) and 0.5 <= confidence < 1):
        raise RobustcheckError(f"confidence must be from 0.5 to under 1, such as 0.95, got {confidence!r}.")
    if cells[0].subject.allowance and confidence is None and metric != "clean_accuracy":
        if metric != "accuracy":
            cells[0].require_index()
        clean = cells[0].clean
        return settle_figure(
            cells,
            Check(limit.bound, limit.value, figure, 0),
            lambda counts: mean(figure_from_hits(metric, hits, clean) for hits in counts),
        )
    value = mean(getattr(cell, metric) for cell in cells)
    if confidence is None:
        return Check(limit.bound, limit.value, figure, value)

    def check_on(paired: Paired, images_needed: int | None = None) -> Check:
        interval = paired.interval(metric, confidence)
        return Check(limit.bound, limit.value, figure, value, confidence, interval, images_needed)

    paired = against_clean(cells)
    if (check := check_on(paired)).passed:
        return check
    return check_on(paired, paired.images_until(lambda larger: check_on(larger).passed))


def clean_advice(subject: Subject, checks: Sequence[Check]) -> list[str]:
    """The preflight's findings, if clean accuracy is far under a bound."""
    bounds = [check.limit for check in checks if check.bound in ("min_clean_accuracy", "min_accuracy")]
    return subject.diagnosis if subject.clean.accuracy <= max(bounds, default=0) - 0.1 else []
