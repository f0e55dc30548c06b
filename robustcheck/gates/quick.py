"""Running cells only as far as a verdict needs."""

from collections.abc import Callable, Sequence
from statistics import mean

from robustcheck.gates.balance import is_sure_to_hold, least_recall, tiers
from robustcheck.gates.bounds import Check
from robustcheck.gates.measurement import Measurement
from robustcheck.stats.sequential import looks
from robustcheck.tasks.classification import classified


def settle_balance(cells: Sequence[Measurement], bound: float) -> bool:
    """Whether some of the images show that the balanced index is not clearly under the bound."""
    groups = tiers(clean := classified(cells[0].clean))

    def least(size: int) -> float:
        return mean(
            least_recall(clean, cell.sample(size).outcomes, groups, cell.hits_range) for cell in cells
        )

    return any(is_sure_to_hold(bound, clean, least(size)) for size in looks(clean.images))


def settle(total: int, check_at: Callable[[int], Check]) -> Check:
    """The check at the first sample size where no figure in its range would give another verdict."""
    return next(check for check in map(check_at, looks(total)) if check.is_settled)


def settle_figure(
    cells: Sequence[Measurement], template: Check, figure: Callable[[Sequence[float]], float]
) -> Check:
    """`figure` takes each cell's right answers, and must move one way with all of them."""
    total = len(cells[0].subject.data)

    def check_at(size: int) -> Check:
        samples = [cell.sample(size) for cell in cells]
        ends = sorted(map(figure, zip(*(each.hits_range for each in samples), strict=True)))
        images = min(each.outcomes.images for each in samples)
        return template.estimated(figure([each.hits for each in samples]), (ends[0], ends[1]), images, total)

    return settle(total, check_at)
