"""Holding cells, alone or by their mean, against bounds."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real

from robustcheck.errors import RobustcheckError
from robustcheck.gates.balance import balanced_index, is_clearly_under, is_uneven
from robustcheck.gates.bounds import RULES, Check, Limit
from robustcheck.gates.chance import answers_refusal
from robustcheck.gates.classes import Verdict, judge_classes
from robustcheck.gates.means import against_clean, mean_interval, mean_of, shares_right
from robustcheck.gates.measurement import Measurement, figure_from_hits
from robustcheck.gates.quick import Pool, settle, settle_balance
from robustcheck.gates.subject import Subject
from robustcheck.stats.intervals import Interval, Paired
from robustcheck.tasks.classification import ClassOutcomes, classified
from robustcheck.tasks.outcomes import Outcomes
from robustcheck.wording import Message

_FLOORS = ("min_clean_accuracy", "min_accuracy", "min_clean_score", "min_score")


def judge_limit(limit: Limit, cells: Sequence[Measurement], before: str, confidence: float | None) -> Verdict:
    """`before` goes before the figure's name, as "mean" does."""
    if confidence is not None and not (isinstance(confidence, Real) and 0.5 <= confidence < 1):
        raise RobustcheckError(f"confidence must be from 0.5 to under 1, such as 0.95, got {confidence!r}.")
    figure, first = RULES[limit.bound].figure, cells[0]
    name = figure.replace("score", first.metric).replace("_", " ")
    title = " ".join(filter(None, [first.scope, "" if figure.startswith("clean") else before, name]))
    if figure in ("recall", "class index"):
        return judge_classes(limit, cells, title, confidence)
    return Verdict([judge(limit, cells, title, confidence)], [])


def judge(limit: Limit, cells: Sequence[Measurement], title: str, confidence: float | None) -> Check:
    """A bound on the index holds for balanced accuracy's too: a rare class hardly moves the plain one."""
    check, figure = _judge_figure(limit, cells, title, confidence), RULES[limit.bound].figure
    is_ratio = figure in ("index", "degradation") and cells[0].is_share_right
    if not (check.passed and is_ratio and is_uneven(clean := classified(cells[0].clean))):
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
    figure, first = RULES[limit.bound].figure, cells[0]
    if figure.endswith("accuracy") and "accuracy" not in first.clean.metrics:
        raise RobustcheckError(
            f"With no labels there is no accuracy. Bound the {first.metric} with min_score."
        )
    is_accuracy, value_name, figure = figure.endswith("accuracy"), figure, figure.replace("accuracy", "score")
    if cells[0].is_quick and confidence is None and figure != "clean_score":
        if figure != "score":
            cells[0].require_index()
        clean = cells[0].clean
        if settled := settle(
            [Pool(cells)],
            Check(limit.bound, limit.value, title, 0),
            lambda counts: figure_from_hits(figure, counts[0] / len(cells), clean),
        ):
            return settled
    check = Check(limit.bound, limit.value, title, value := mean_of(cells, value_name))
    if is_accuracy and check.passed and not first.clean.is_mean:
        _require_answers(first)
    if confidence is None:
        return check
    if not (is_accuracy or first.clean.is_mean):
        interval = mean_interval(first.clean, first.clean.copies, cells, figure, confidence)
        return replace(
            check,
            confidence=confidence,
            interval=interval,
            images_needed=_images_needed(check, interval, first),
        )

    def check_on(paired: Paired, images_needed: int | None = None) -> Check:
        interval = paired.interval(figure, confidence)
        return Check(limit.bound, limit.value, title, value, confidence, interval, images_needed)

    paired = against_clean(cells[0].clean.correct, cells[0].clean.copies, cells)
    if (check := check_on(paired)).passed:
        return check
    return check_on(paired, paired.images_until(lambda larger: check_on(larger).passed))


def _require_answers(cell: Measurement) -> None:
    """Its scores may rank well while it answers only the commonest class."""
    if isinstance(cell.clean, ClassOutcomes) and not cell.scope and (refusal := answers_refusal(cell.clean)):
        raise RobustcheckError(
            t"{cell.model} passes no bound on accuracy: {refusal.verdict}\n{refusal.cause}"
        )


def _images_needed(check: Check, interval: Interval, cell: Measurement) -> int | None:
    """The interval narrows with the root of their number."""
    room, margin = abs(check.value - check.limit), max(abs(end - check.value) for end in interval)
    return int(float(f"{cell.images * (margin / room) ** 2:.2g}")) if 0 < room < margin else None


def is_of_balance(checks: Sequence[Check]) -> bool:
    return any(
        f"balanced {figure}" in check.figure for check in checks for figure in ("index", "degradation")
    )


def balance_advice(clean: Outcomes, seen: Outcomes, checks: Sequence[Check]) -> list[str]:
    if not is_of_balance(checks):
        return []
    before, after = clean.accuracy_by_class, seen.accuracy_by_class
    name = max(after, key=lambda each: before[each] - after[each])
    return [
        f"Over all images the bound holds, but not with each class counting equally: the recall of {name} "
        f"falls from {before[name]:.0%} to {after[name]:.0%}."
    ]


def clean_advice(subject: Subject, checks: Sequence[Check]) -> list[Message]:
    """The preflight's findings, if clean accuracy is far under a bound."""
    bounds = [check.limit for check in checks if check.bound in _FLOORS]
    return subject.advice() if subject.clean.score <= max(bounds, default=0) - 0.1 else []
