"""Running cells only as far as a verdict needs."""

from collections.abc import Callable, Sequence
from functools import partial
from statistics import mean
from typing import TYPE_CHECKING, NamedTuple

from robustcheck.gates.balance import is_sure_to_hold, least_recall, tiers
from robustcheck.gates.bounds import Check
from robustcheck.gates.early import Range, looks
from robustcheck.gates.metrics import Metrics

if TYPE_CHECKING:
    from robustcheck.evaluation.cell import Cell


class Glance(NamedTuple):
    """A cell's first images, and what they say of its right answers over all `total`."""

    sample: Metrics
    total: int
    hits_range: Range

    @property
    def hits(self) -> float:
        return self.sample.hits * self.total / self.sample.images

    @property
    def is_estimate(self) -> bool:
        return self.sample.images < self.total


def glance(cell: Cell, at_least: int) -> Glance:
    """Takes the largest sample that costs no more than `at_least` images do."""
    subject, total = cell.subject, len(cell.subject.data)
    free = max(at_least, subject.passes.known(cell.treatment))
    sizes = looks(total)
    sample = subject.measure(cell.treatment, max((size for size in sizes if size <= free), default=sizes[0]))
    return Glance(sample, total, _range(cell, sample.hits, sample.images, total))


def _range(cell: Cell, found: int, seen: int, among: int) -> Range:
    """Of a cell's right answers, in all or in one tier of classes. These split one share of the error."""
    subject, count = cell.subject, len(tiers(cell.clean))
    assert subject.allowance is not None
    parts = 1 if count == 1 else 2 if among == len(subject.data) else 2 * count
    return subject.allowance.range(
        (subject.passes, cell.treatment.key), found, seen, among, len(subject.data), parts
    )


def settle_balance(cells: Sequence[Cell], bound: float) -> bool:
    """Whether some of the images show that the balanced index is not clearly under the bound."""
    clean = cells[0].clean
    groups = tiers(clean)
    return any(
        is_sure_to_hold(
            bound,
            clean,
            mean(
                least_recall(clean, cell.glance(size).sample, groups, partial(_range, cell)) for cell in cells
            ),
        )
        for size in looks(clean.images)
    )


def settle(total: int, check_at: Callable[[int], Check]) -> Check:
    """The check at the first sample size where no figure in its range would give another verdict."""
    return next(check for check in map(check_at, looks(total)) if check.is_settled)


def settle_figure(
    cells: Sequence[Cell], template: Check, figure: Callable[[Sequence[float]], float]
) -> Check:
    """`figure` takes each cell's right answers, and must move one way with all of them."""
    total = len(cells[0].subject.data)

    def check_at(size: int) -> Check:
        glances = [cell.glance(size) for cell in cells]
        ends = sorted(map(figure, zip(*(each.hits_range for each in glances), strict=True)))
        images = min(each.sample.images for each in glances)
        return template.estimated(figure([each.hits for each in glances]), (ends[0], ends[1]), images, total)

    return settle(total, check_at)
