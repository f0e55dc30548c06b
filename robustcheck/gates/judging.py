"""Holding cells, alone or by their mean, against bounds."""

from collections.abc import Sequence
from numbers import Real
from statistics import mean

from robustcheck.errors import RobustcheckError
from robustcheck.gates.balance import balanced_index, is_clearly_under, is_uneven
from robustcheck.gates.bounds import RULES, Check, Limit
from robustcheck.gates.means import against_clean, mean_of, shares_right
from robustcheck.gates.measurement import Measurement, figure_from_hits
from robustcheck.gates.quick import settle_balance, settle_figure
from robustcheck.gates.subject import Subject
from robustcheck.stats.intervals import Paired
from robustcheck.tasks.classification import classified
from robustcheck.tasks.outcomes import Outcomes
from robustcheck.wording import Message


def figure_name(figure: str, metric: str) -> str:
    return figure.replace("score", metric).replace("_", " ")


def judge(limit: Limit, cells: Sequence[Measurement], title: str, confidence: float | None) -> Check:
    """A bound on the index holds for balanced accuracy's too: a rare class hardly moves the plain one."""
    check, figure = _judge_figure(limit, cells, title, confidence), RULES[limit.bound].figure
    if not (
        check.passed and figure in ("index", "degradation") and is_uneven(clean := classified(cells[0].clean))
    ):
        return check
    bound = limit.value if figure == "index" else 1 - limit.value / 100
    if cells[0].is_quick and settle_balance(cells, bound):
        return check
    if not is_clearly_under(bound, clean, after := shares_right(cells)):
        return check
    index = balanced_index(clean, after)
    title = title.replace(figure, f"balanced {figure}", 1)
    return Check(limit.bound, limit.value, title, index if figure == "index" else 100 * (1 - index))


def _judge_figure(limit: Limit, cells: Sequence[Measurement], title: str, confidence: float | None) -> Check:
    figure = RULES[limit.bound].figure
    if confidence is not None and not (isinstance(confidence, Real) and 0.5 <= confidence < 1):
        raise RobustcheckError(f"confidence must be from 0.5 to under 1, such as 0.95, got {confidence!r}.")
    if cells[0].is_quick and confidence is None and figure != "clean_score":
        if figure != "score":
            cells[0].require_index()
        clean = cells[0].clean
        return settle_figure(
            cells,
            Check(limit.bound, limit.value, title, 0),
            lambda counts: mean(figure_from_hits(figure, hits, clean) for hits in counts),
        )
    value = mean_of(cells, figure)
    if confidence is None:
        return Check(limit.bound, limit.value, title, value)

    def check_on(paired: Paired, images_needed: int | None = None) -> Check:
        interval = paired.interval(figure, confidence)
        return Check(limit.bound, limit.value, title, value, confidence, interval, images_needed)

    paired = against_clean(cells[0].clean.correct, cells[0].clean.copies, cells)
    if (check := check_on(paired)).passed:
        return check
    return check_on(paired, paired.images_until(lambda larger: check_on(larger).passed))


def balance_advice(clean: Outcomes, seen: Outcomes, checks: Sequence[Check]) -> list[str]:
    if not any("balanced" in check.figure for check in checks):
        return []
    before, after = classified(clean).accuracy_by_class, classified(seen).accuracy_by_class
    name = max(after, key=lambda each: before[each] - after[each])
    return [
        f"Over all images the bound holds, but not with each class counting equally: the recall of {name} "
        f"falls from {before[name]:.0%} to {after[name]:.0%}."
    ]


def clean_advice(subject: Subject, checks: Sequence[Check]) -> list[Message]:
    """The preflight's findings, if clean accuracy is far under a bound."""
    bounds = [check.limit for check in checks if check.bound in ("min_clean_accuracy", "min_accuracy")]
    return subject.advice() if subject.clean.score <= max(bounds, default=0) - 0.1 else []
