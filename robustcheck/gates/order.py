"""Whether a model's clean answers show that its classes are in another order than was assumed."""

import re
from collections.abc import Iterator, Sequence
from itertools import count
from math import log
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln

from robustcheck.data.labels import Labels
from robustcheck.errors import listing
from robustcheck.stats.ranking import auroc_noise
from robustcheck.tasks.classification import ClassOutcomes
from robustcheck.tasks.outcomes import Outcomes

# A class's images are taken to spread over the outputs in unknown shares, with this many images' worth of
# belief on its own. Unlike a count of right answers, that lets no large class outvote the rest.
_BELIEF = 7
# Another order must be this many times as likely, after each class that it moves has paid for its choice.
_ODDS = 1000


class Order(NamedTuple):
    outputs: NDArray[np.int64]  # for each class of `Labels.present`; −1 where the answers leave it open
    accuracy: float


def _support(answers: Any) -> Any:
    """The log of the likelihood that an output is a class's own, if it got that many of its images."""
    return gammaln(answers + _BELIEF + 1) - gammaln(answers + 1) - gammaln(_BELIEF + 1)


def better_order(clean: ClassOutcomes, labels: Labels) -> Order | None:
    width, truths = len(labels.names), np.searchsorted(labels.present, clean.targets)
    # Only the pairs that occur: a whole matrix of many classes would not fit in memory.
    pairs, which = np.unique(truths * width + clean.columns["predicted"], return_inverse=True)
    classes, answers = np.divmod(pairs, width)
    support = _support(np.bincount(which, 1 / clean.copies))

    def total(outputs: NDArray[np.int64]) -> float:
        return float(support[outputs[classes] == answers].sum())

    def net(start: NDArray[np.int64], outputs: NDArray[np.int64]) -> float:
        moves = np.count_nonzero(outputs != start)
        return total(outputs) - moves * log(width) - log(10) * (start is not labels.present)

    # Single classes are moved from the assumed order, and from the likeliest of the usual ones.
    starts = labels.present, max(_usual_orders(labels.titles, labels.present, width), key=total)
    start, best = max(
        ((each, _best_match(classes, answers, support, each, width)) for each in starts),
        key=lambda pair: net(*pair),
    )
    accuracy = float(np.mean(best[truths] == clean.columns["predicted"]))
    is_clear = net(start, best) - total(labels.present) > log(_ODDS)
    return Order(best, accuracy) if is_clear and accuracy > clean.accuracy else None


def better_label_order(clean: Outcomes, labels: Labels) -> NDArray[np.int64] | None:
    """For each class of `Labels.present`, an output that ranks its images far better than its own does."""
    from scipy.optimize import linear_sum_assignment
    from scipy.stats import rankdata

    truths, rows = clean.targets[:, labels.present], np.arange(len(labels.present))
    own = truths.sum(0)[:, None].clip(1, clean.images - 1)
    aurocs = (truths.T @ rankdata(clean.outputs, axis=0) - own * (own + 1) / 2) / (own * (clean.images - own))
    noise = auroc_noise(own / clean.copies.mean(), (clean.images - own) / clean.copies.mean())
    # Each class that moves pays for it, and a class with no images to go by stays.
    aurocs[~truths.any(0) | truths.all(0)] = 0.5
    aurocs[rows, labels.present] += np.maximum(0.05, 3 * noise[:, 0])
    outputs: NDArray[np.int64] = linear_sum_assignment(aurocs, maximize=True)[1]
    return None if np.array_equal(outputs, labels.present) else outputs


def _usual_orders(
    titles: Sequence[str], present: NDArray[np.int64], width: int
) -> Iterator[NDArray[np.int64]]:
    """Those that loaders give. Being few, they show even with one image of each class."""

    def naturally(title: str) -> list[Any]:
        return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d+)", title.lower()))]

    yield present
    for key in (str, str.lower, naturally):
        ranks = np.argsort(sorted(range(len(titles)), key=lambda at: key(titles[at])))
        yield from (ranks, np.argsort(ranks))  # The second undoes a sorting that the data went through.
    yield from (
        present + shift for shift in (-1, 1) if 0 <= present.min() + shift <= present.max() + shift < width
    )


def _best_match(
    classes: Any, answers: Any, support: Any, present: NDArray[np.int64], width: int
) -> NDArray[np.int64]:
    is_own, rows = answers == present[classes], np.arange(len(present))
    staying = np.bincount(classes[is_own], support[is_own], len(present)) + log(width)
    if not (support > staying[classes]).any():
        return present
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import min_weight_full_bipartite_matching

    # Each class can stay, move to an output that it got, or give way into a column of its own.
    weights = 1 + np.concatenate([staying, support[~is_own], np.zeros(len(rows))])
    places = (
        np.concatenate([rows, classes[~is_own], rows]),
        np.concatenate([present, answers[~is_own], width + rows]),
    )
    outputs = min_weight_full_bipartite_matching(coo_array((weights, places)).tocsr(), maximize=True)[1]
    return np.asarray(np.where(outputs < width, outputs, -1), np.int64)


def describe_order(order: Order, labels: Labels) -> str:
    moved = sorted(zip(order.outputs.tolist(), labels.present.tolist(), labels.titles, strict=True))
    moves = [f"output {new} is {title!r}" for new, old, title in moved if new not in (old, -1)]
    unplaced = [repr(title) for new, _, title in moved if new == -1]
    rest = f" No output answers for {listing(unplaced, 5)}: look for a mistyped label." if unplaced else ""
    return f"Accuracy is {order.accuracy:.0%} with the classes in another order: {listing(moves, 10)}.{rest}"


def class_list(outputs: NDArray[np.int64], labels: Labels) -> list[str]:
    """What `classes=` must be for that order."""
    placed = dict(zip(outputs.tolist(), labels.titles, strict=True))
    unplaced = [title for output, title in zip(outputs, labels.titles, strict=True) if output == -1]
    taken = set(labels.titles)
    is_numbered = all(title.isdecimal() for title in taken)
    spare = (
        name
        for number in count()
        if (name := f"{number}" if is_numbered else f"absent {number}") not in taken
    )
    return [
        placed.get(output) or (unplaced.pop(0) if unplaced else next(spare))
        for output in range(len(labels.names))
    ]
