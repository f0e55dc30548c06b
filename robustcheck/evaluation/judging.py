"""Holding cells, alone or by their mean, against bounds."""

from collections.abc import Sequence
from numbers import Real
from statistics import mean
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from robustcheck.errors import RobustcheckError
from robustcheck.evaluation.quick import settle_balance, settle_figure
from robustcheck.gates.balance import balanced_index, is_clearly_under, is_uneven
from robustcheck.gates.bounds import RULES, Check, Limit
from robustcheck.gates.intervals import Paired
from robustcheck.gates.metrics import Metrics, figure_from_hits

if TYPE_CHECKING:
    from robustcheck.evaluation.cell import Cell
    from robustcheck.evaluation.subject import Subject


def against_clean(cells: Sequence[Cell]) -> Paired:
    return Paired.of(cells[0].clean.correct, _shares_right(cells)).without_copies(cells[0].clean.copies)


def _shares_right(cells: Sequence[Cell]) -> NDArray[np.float64]:
    shares: NDArray[np.float64] = np.mean([cell.corrupted.correct for cell in cells], axis=0)
    return shares


def judge(limit: Limit, cells: Sequence[Cell], figure: str, confidence: float | None) -> Check:
    """A bound on the index holds for balanced accuracy's too: a rare class hardly moves the plain one."""
    check, metric = _judge_figure(limit, cells, figure, confidence), RULES[limit.bound].metric
    if not (check.passed and metric in ("index", "degradation") and is_uneven(clean := cells[0].clean)):
        return check
    bound = limit.value if metric == "index" else 1 - limit.value / 100
    if cells[0].subject.allowance and settle_balance(cells, bound):
        return check
    if not is_clearly_under(bound, clean, after := _shares_right(cells)):
        return check
    index = balanced_index(clean, after)
    figure = figure.replace(metric, f"balanced {metric}", 1)
    return Check(limit.bound, limit.value, figure, index if metric == "index" else 100 * (1 - index))


def _judge_figure(limit: Limit, cells: Sequence[Cell], figure: str, confidence: float | None) -> Check:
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


def balance_advice(clean: Metrics, seen: Metrics, checks: Sequence[Check]) -> list[str]:
    if not any("balanced" in check.figure for check in checks):
        return []
    before, after = clean.accuracy_by_class, seen.accuracy_by_class
    name = max(after, key=lambda each: before[each] - after[each])
    return [
        f"Over all images the bound holds, but not with each class counting equally: the recall of {name} "
        f"falls from {before[name]:.0%} to {after[name]:.0%}."
    ]


def clean_advice(subject: Subject, checks: Sequence[Check]) -> list[str]:
    """The preflight's findings, if clean accuracy is far under a bound."""
    bounds = [check.limit for check in checks if check.bound in ("min_clean_accuracy", "min_accuracy")]
    return subject.diagnosis if subject.clean.accuracy <= max(bounds, default=0) - 0.1 else []
