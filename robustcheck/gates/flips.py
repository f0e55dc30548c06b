"""What changed between two results on the same images, in words."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from robustcheck.errors import listing
from robustcheck.tasks.outcomes import Outcomes


def describe_flips(
    before: NDArray[np.bool_], now: Outcomes, ids: Sequence[str], places: NDArray[np.intp]
) -> list[str]:
    """`before` tells which of the images at `places` used to be right."""
    after, targets = now.correct[places], now.targets[places]
    lost = before & ~after
    if not lost.any():
        return []
    flipped = f"Right before, wrong now: {listing(sorted(ids[at] for at in places[lost]), 5)}"
    if targets.ndim > 1:
        return [flipped]
    sizes, right, still = (np.bincount(targets, weights) for weights in (None, before, after))
    lines, answers = ["Classes that fell most:"], now.columns.get("predicted")  # Saved results lack them.
    for label in np.argsort(still - right, kind="stable")[:3]:
        if right[label] > still[label]:
            mistakes = Counter(
                [] if answers is None else answers[places[lost & (targets == label)]]
            ).most_common(2)
            became = ", ".join(f"{now.class_names[answer]} ({count})" for answer, count in mistakes)
            lines.append(
                f"  {now.class_names[label]}: {right[label]:.0f} -> {still[label]:.0f} of "
                f"{sizes[label]} right{f', taken for {became}' if became else ''}"
            )
    return [*lines, flipped]


def describe_labels(clean: Outcomes, seen: Outcomes) -> list[str]:
    """Where an image can have several."""
    lost = clean.class_hits - seen.class_hits if clean.targets.ndim > 1 else np.zeros(0)
    lines = [
        f"  {clean.class_names[clean.present[at]]}: {clean.class_hits[at]} -> {seen.class_hits[at]} of "
        f"{clean.class_sizes[at]} found"
        for at in np.argsort(-lost, kind="stable")[:3]
        if lost[at] > 0
    ]
    return ["Labels that fell most:", *lines] if lines else []
