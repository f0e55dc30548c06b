"""Running cells only as far as a verdict needs."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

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
    allowance = subject.allowance
    assert allowance is not None
    free = max(at_least, subject.passes.known(cell.treatment))
    sizes = looks(total)
    sample = subject.measure(cell.treatment, max((size for size in sizes if size <= free), default=sizes[0]))
    name = (subject.passes, cell.treatment.key)
    return Glance(sample, total, allowance.range(name, sample.hits, sample.images, total, total))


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
