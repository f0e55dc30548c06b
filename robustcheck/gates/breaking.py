"""The strength at which a model's index falls under a bound."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from robustcheck.corruptions.registry import find_corruption
from robustcheck.corruptions.treatment import Treatment
from robustcheck.errors import RobustcheckError, listing
from robustcheck.gates.balance import is_clearly_under
from robustcheck.gates.bounds import RULES, checked_number
from robustcheck.gates.subject import Subject
from robustcheck.tasks.classification import ClassOutcomes


def _widening(first: float, last: float) -> list[float]:
    """Steps of a tenth or less, to two digits."""
    return list(dict.fromkeys(float(f"{value:.2g}") for value in np.geomspace(first, last, 128)))


_SHARES = [step / 100 for step in range(101)]
# The strengths that are tried, from the mildest.
LADDERS: dict[str, Sequence[float]] = {
    **dict.fromkeys(("gaussian_noise", "speckle_noise"), (0.0, *_widening(0.005, 2))),
    **dict.fromkeys(("salt_and_pepper", "impulse_noise"), (0.0, *_widening(0.001, 1))),
    **dict.fromkeys(("dimming", "brightness"), _SHARES),
    **dict.fromkeys(("contrast", "pixelate"), _SHARES[:0:-1]),
    "shot_noise": _widening(10_000, 1),
    "gaussian_blur": (0.0, *_widening(0.2, 30)),
    "kernel_blur": range(1, 102, 2),
    "rotation": range(91),
    "jpeg_compression": range(100, 0, -1),
}


@dataclass(frozen=True)
class BreakingPoint:
    """`holds` is None if the mildest strength breaks the bound, and `breaks` if the harshest does not."""

    model: str
    corruption: str
    parameter: str
    min_index: float
    holds: float | None
    breaks: float | None
    rising: bool  # whether a larger value is the harsher one

    def __str__(self) -> str:
        holds = f"holds {'up' if self.rising else 'down'} to {self.parameter} {self.holds}"
        breaks = f"breaks at {self.parameter} {self.breaks}"
        parts = [part for part, value in ((holds, self.holds), (breaks, self.breaks)) if value is not None]
        return f"{self.model} under {self.corruption}: index {self.min_index:g} {' and '.join(parts)}"

    def check(self, *, holds_to: float) -> None:
        """Fail unless the bound holds at least as far as that strength."""
        __tracebackhide__ = True
        if self.holds is None or not (self.holds >= holds_to if self.rising else self.holds <= holds_to):
            raise AssertionError(f"{self}, short of {holds_to}")


def find_breaking_point(
    subject: Subject, corruption: str, min_index: float, values: Sequence[Any] | None
) -> BreakingPoint:
    bound = checked_number("min_index", min_index, RULES["min_index"])
    if subject.facts["archive"]:
        raise RobustcheckError(
            "An archive has only its five severities. Look for a breaking point without it."
        )
    if values is None and corruption not in LADDERS:
        find_corruption(corruption)
        raise RobustcheckError(
            f"{corruption} has no one scale of strength, as {listing(LADDERS)} have. "
            "For a corruption of your own with one parameter, give values=[...] from mild to harsh."
        )
    ladder = LADDERS[corruption] if values is None else np.asarray(list(values)).tolist()
    treatments = [Treatment.of(corruption, value) for value in ladder]
    steps = np.diff(ladder) if all(isinstance(value, int | float) for value in ladder) else np.zeros(1)
    scale = LADDERS.get(corruption, ladder)
    if not len(steps) or not ((steps > 0) if steps.any() and scale[-1] > scale[0] else (steps < 0)).all():
        raise RobustcheckError(
            f"values must be two or more numbers in order, from mild to harsh, got {values!r}."
        )

    @cache
    def is_broken(at: int) -> bool:
        clean, found = subject.clean, subject.measure(treatments[at])
        if not (clean.is_mean and isinstance(clean, ClassOutcomes)):
            return found.score / clean.score < bound
        return found.hits / clean.hits < bound or is_clearly_under(bound, clean, found.correct)

    # Accuracy can recover at a greater strength, so walk up in strides and only then bisect.
    stride, last = max(1, len(ladder) // 8), len(ladder) - 1
    if (first := subject.known_breaking_point(corruption, bound, ladder)) is None:
        first = next((at for at in (*range(0, last, stride), last) if is_broken(at)), last + 1)
        if first <= last:
            first = bisect_left(range(first), True, lo=max(0, first - stride), key=is_broken)
    holds = ladder[first - 1] if first else None
    breaks = ladder[first] if first <= last else None
    parameter = next(iter(treatments[0].corruption.rules.model_fields))
    return BreakingPoint(subject.name, corruption, parameter, bound, holds, breaks, bool(steps[0] > 0))
