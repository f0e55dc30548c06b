"""Bounds, as numbers or tables, and their verdicts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from math import inf, isfinite
from numbers import Real
from typing import Any, NamedTuple

from robustcheck.errors import RobustcheckError, listing, unknown

# A number, or a table by corruption, group or severity whose values are bounds again.
Bound = float | Mapping[Any, Any] | None


class Point(NamedTuple):
    """A place in a grid."""

    corruption: str
    group: str
    severity: int

    def __str__(self) -> str:
        return f"{self.corruption}-{self.severity}"


class Rule(NamedTuple):
    metric: str
    lowest: float
    highest: float
    scale: str


RULES = {
    "min_clean_accuracy": Rule("clean_accuracy", 0, 1, "a fraction from 0 to 1"),
    "min_accuracy": Rule("accuracy", 0, 1, "a fraction from 0 to 1"),
    "min_index": Rule("index", 0, 2, "a ratio from 0 to 2, such as 0.7"),
    "max_degradation": Rule("degradation", -inf, 100, "a percentage of at most 100"),
    "min_worst_index": Rule("index", 0, 2, "a ratio from 0 to 2, such as 0.7"),
    "max_mce": Rule("mce", 0, inf, "a percentage, such as 80"),
    "max_relative_mce": Rule("relative_mce", -inf, inf, "a percentage, such as 110"),
}


class Limit(NamedTuple):
    """One number of a bound, the table keys that lead to it, and the points that it governs."""

    bound: str
    value: float
    keys: tuple[str, ...]
    points: Sequence[Point]


@dataclass(frozen=True)
class Check:
    bound: str
    limit: float
    figure: str
    value: float

    @property
    def passed(self) -> bool:
        return self.value >= self.limit if self.bound.startswith("min_") else self.value <= self.limit

    def __str__(self) -> str:
        # Enough digits that a near miss does not read as 0.700 < 0.7.
        digits = next(n for n in count(3) if round(self.value, n) != self.limit or self.value == self.limit)
        signs = ("<", ">=") if self.bound.startswith("min_") else (">", "<=")
        return f"{self.figure} {self.value:.{digits}f} {signs[self.passed]} {self.bound} {self.limit:g}"


def limits(bounds: Mapping[str, Bound], points: Sequence[Point]) -> list[Limit]:
    """Spread each bound over `points`, so that every point has one number and every number a point."""
    given = {name: bound for name, bound in bounds.items() if bound is not None}
    if not given:
        raise RobustcheckError(f"check() with no bound would check nothing. Give one of {listing(bounds)}.")
    return [limit for name, bound in given.items() for limit in _spread(name, bound, (), points)]


def _spread(name: str, bound: object, keys: tuple[str, ...], points: Sequence[Point]) -> list[Limit]:
    place = name + "".join(f"[{key}]" for key in keys)
    if not isinstance(bound, Mapping):
        return [Limit(name, _number(place, bound, RULES[name]), keys, points)]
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


def _number(place: str, bound: object, rule: Rule) -> float:
    if isinstance(bound, bool) or not isinstance(bound, Real):
        raise RobustcheckError(
            f"{place} must be a number, or a dict by corruption, group or severity, got {bound!r}."
        )
    if not (isfinite(bound) and rule.lowest <= float(bound) <= rule.highest):
        raise RobustcheckError(f"{place} must be {rule.scale}, got {bound!r}.")
    return float(bound)


def enforce(subject: str, checks: Sequence[Check], context: str) -> None:
    """Fail with the whole verdict on the first line, which is all that pytest's short summary shows."""
    __tracebackhide__ = True
    if failed := [check for check in checks if not check.passed]:
        raise AssertionError(f"{subject}: {'; '.join(map(str, failed))}\n{context}")
