"""Bounds, as numbers or tables, and their verdicts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from math import inf, isfinite
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

from robustcheck.errors import RobustcheckError, listing, unknown
from robustcheck.wording import Message, Text

if TYPE_CHECKING:  # It would load torch, which reading results does not need.
    from robustcheck.evaluation.grid import Point

# A number, or a table by corruption, group or severity whose values are bounds again.
Bound = float | Mapping[Any, Any] | None


class Rule(NamedTuple):
    figure: str
    lowest: float
    highest: float
    scale: str


RULES = {
    "min_clean_accuracy": Rule("clean_accuracy", 0, 1, "a fraction from 0 to 1"),
    "min_accuracy": Rule("accuracy", 0, 1, "a fraction from 0 to 1"),
    "min_clean_score": Rule("clean_score", 0, 1, "a fraction from 0 to 1"),
    "min_score": Rule("score", 0, 1, "a fraction from 0 to 1"),
    "min_recall": Rule("recall", 0, 1, "a fraction from 0 to 1"),
    "min_class_index": Rule("class index", 0, 2, "a ratio from 0 to 2, such as 0.7"),
    "max_class_drop": Rule("class drop", 0, 0.99, "a fraction under 1, where 0.02 is two points"),
    "min_index": Rule("index", 0, 2, "a ratio from 0 to 2, such as 0.7"),
    "max_degradation": Rule("degradation", -inf, 100, "a percentage of at most 100"),
    "min_worst_index": Rule("index", 0, 2, "a ratio from 0 to 2, such as 0.7"),
    "max_drop": Rule("drop", 0, 0.99, "a fraction under 1, where 0.02 is two points"),
    "max_mce": Rule("mce", 0, inf, "a percentage, such as 80"),
    "max_relative_mce": Rule("relative_mce", -inf, inf, "a percentage, such as 110"),
}


class Limit(NamedTuple):
    """One number of a bound, the table keys that lead to it, and the points that it governs."""

    bound: str
    value: float
    keys: tuple[str, ...]
    points: Sequence[Point]
    label: str | None = None  # the one class that it is for


@dataclass(frozen=True)
class Check:
    bound: str
    limit: float
    figure: str
    value: float
    # With these, it is the interval's worse end that must clear the limit.
    confidence: float | None = None
    interval: tuple[float, float] | None = None
    images_needed: int | None = None
    # In a quick run, the images that `value` is from. `interval` then holds the figure on all images.
    estimated_from: int | None = None

    def estimated(self, value: float, ends: tuple[float, float], images: int) -> Check:
        return replace(self, value=min(max(value, ends[0]), ends[1]), interval=ends, estimated_from=images)

    @property
    def is_settled(self) -> bool:
        return self.interval is None or self._clears(self.interval[0]) == self._clears(self.interval[1])

    def _clears(self, value: float) -> bool:
        return value >= self.limit if self.bound.startswith("min_") else value <= self.limit

    @property
    def passed(self) -> bool:
        return all(map(self._clears, (self.value, *(self.interval or ()))))

    def __str__(self) -> str:
        # Enough digits that a near miss does not read as 0.700 < 0.7.
        digits = next(n for n in count(3) if round(self.value, n) != self.limit or self.value == self.limit)
        signs = ("<", ">=") if self.bound.startswith("min_") else (">", "<=")
        holds = self._clears(self.value)
        text = f"{self.figure} {self.value:.{digits}f} {signs[holds]} {self.bound} {self.limit:g}"
        if self.estimated_from:
            text += f" (estimated from {self.estimated_from:,} images)"
        if self.interval and self.confidence:
            span = (
                f"its {100 * self.confidence:g}% interval is {self.interval[0]:.3f} to {self.interval[1]:.3f}"
            )
            text += f", but {span}" if holds and not self.passed else f", and {span}"
            if holds and not self.passed:
                enough = f"about {self.images_needed:,}" if self.images_needed else "no practical number of"
                text += f" ({enough} images would settle it)"
        return text


def limits(bounds: Mapping[str, Bound], points: Sequence[Point]) -> list[Limit]:
    """Spread each bound over `points`, so that every point has one number and every number a point."""
    given = {name: bound for name, bound in bounds.items() if bound is not None}
    if not given:
        raise RobustcheckError(f"A check with no bound would check nothing. Give one of {listing(bounds)}.")
    found = []
    for name, bound in given.items():
        is_by_class = name in ("min_recall", "min_class_index") and isinstance(bound, Mapping)
        if is_by_class and not bound:
            raise RobustcheckError(f"{name} names no class, so it would check nothing.")
        for label, each in bound.items() if isinstance(bound, Mapping) and is_by_class else [(None, bound)]:
            spread = _spread(name, each, (), points)
            found += [limit._replace(label=None if label is None else str(label)) for limit in spread]
    return found


def _spread(name: str, bound: object, keys: tuple[str, ...], points: Sequence[Point]) -> list[Limit]:
    place = name + "".join(f"[{key}]" for key in keys)
    if not isinstance(bound, Mapping):
        forms = "a number, or a dict by corruption, group or severity"
        return [Limit(name, checked_number(place, bound, RULES[name], forms), keys, points)]
    # TOML and JSON store a severity as text.
    table = {str(key): value for key, value in bound.items()}
    if len(table) < len(bound):
        raise RobustcheckError(f"{place} gives a severity twice, as a number and as text.")
    known = dict.fromkeys(str(part) for parts in zip(*points, strict=True) for part in parts)
    for key in table:
        if key not in known:
            raise unknown(f"key in {place}:", key, known, "A bound must match a cell of the declared grid.")
    governed: dict[str | None, list[Point]] = {}
    for point in points:
        # A point's fields run from the most specific to the least.
        governed.setdefault(next((str(part) for part in point if str(part) in table), None), []).append(point)
    if None in governed:
        raise RobustcheckError(f"{place} leaves out {listing(governed[None], 8)}. Give every cell a bound.")
    if idle := [key for key in table if key not in governed]:
        raise RobustcheckError(f"{place}[{idle[0]}] matches no cell: more specific keys cover them all.")
    return [limit for key in table for limit in _spread(name, table[key], (*keys, key), governed[key])]


def checked_number(place: str, bound: object, rule: Rule, forms: str = "a number") -> float:
    if isinstance(bound, bool) or not isinstance(bound, Real):
        raise RobustcheckError(f"{place} must be {forms}, got {bound!r}.")
    if not (isfinite(bound) and rule.lowest <= float(bound) <= rule.highest):
        raise RobustcheckError(f"{place} must be {rule.scale}, got {bound!r}.")
    return float(bound)


def enforce(subject: str, checks: Sequence[Check], explain: Callable[[], Sequence[Text]]) -> None:
    """Fail with the whole verdict on the first line, which is all that pytest's short summary shows."""
    __tracebackhide__ = True
    if line := failure_line(subject, checks):
        raise AssertionError(Message.lines([line, *explain()]))


def failure_line(subject: str, checks: Sequence[Check]) -> str | None:
    failed = [str(check) for check in checks if not check.passed]
    return f"{subject}: {'; '.join(failed)}" if failed else None
