"""Bounds on each class. One with few images fails only beyond noise, and is otherwise named as too small."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from robustcheck.errors import RobustcheckError, listing
from robustcheck.gates.bounds import Check, Limit
from robustcheck.gates.measurement import Measurement
from robustcheck.stats.intervals import proportion_interval

FEWEST_IMAGES = 10
# How often noise alone may fail some small class.
_LEVEL = 0.01
_SHOWN = 5


class Share(NamedTuple):
    """A class's figure is `part / base`."""

    name: str
    part: float
    base: float
    images: float  # how many distinct ones the base is worth


class Verdict(NamedTuple):
    checks: list[Check]
    notes: list[str]


def judge_classes(
    limit: Limit, cells: Sequence[Measurement], title: str, confidence: float | None
) -> Verdict:
    """The mean over `cells` of each class's recall or index."""
    clean = cells[0].clean
    hits = np.mean([cell.corrupted.class_hits for cell in cells], axis=0)
    shares = shares_of(cells[0], hits, clean.class_sizes if limit.bound == "min_recall" else clean.class_hits)
    if limit.label is not None:
        name = clean.class_names[clean.output_of(limit.label)]
        shares = [each for each in shares if each.name == name]
    return judge_shares(limit, shares, title, confidence)


def shares_of(cell: Measurement, counts: Any, bases: Any) -> list[Share]:
    clean, repeats = cell.clean, float(cell.clean.copies.mean())
    return [
        Share(clean.class_names[output], float(count), float(base), base / repeats)
        for output, count, base in zip(clean.present, counts, bases, strict=True)
    ]


def judge_shares(
    limit: Limit, shares: Sequence[Share], title: str, confidence: float | None = None
) -> Verdict:
    def check(share: Share, level: float | None) -> Check:
        value, figure = share.part / share.base, f"{title} of {share.name}"
        if level is None:
            return Check(limit.bound, limit.value, figure, value)
        low, high = proportion_interval(min(1, max(0, value)) * share.images, share.images, level)
        return Check(limit.bound, limit.value, figure, value, level, (min(low, value), max(high, value)))

    small = [each for each in shares if each.images < FEWEST_IMAGES]
    checks = [check(each, confidence) for each in shares if each.images >= FEWEST_IMAGES]
    unjudged = []
    for each in small:
        if each.base and (wide := check(each, 1 - 2 * _LEVEL / len(small))).is_settled and not wide.passed:
            checks.append(check(each, None))
        else:
            unjudged.append(f"{each.name} ({each.base:g})")
    kind = "images that are right when clean" if limit.bound == "min_class_index" else "images"
    note = f"Too small to judge by {limit.bound}, with under {FEWEST_IMAGES} {kind}: {listing(unjudged, 10)}."
    if not checks:
        raise RobustcheckError(f"{note} So that bound would check nothing. Add images.")
    checks.sort(key=lambda each: (each.passed, each.value if limit.bound.startswith("min") else -each.value))
    failed = [each for each in checks if not each.passed]
    return Verdict(failed[:_SHOWN] or checks[:1], [note] if unjudged else [])
