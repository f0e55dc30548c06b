"""Why clean accuracy is low, where trying the usual mistakes shows it."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from robustcheck.errors import RobustcheckError, listing
from robustcheck.gates.intervals import Paired
from robustcheck.gates.metrics import Metrics
from robustcheck.models.preprocessing import Preprocessing

TRIAL_IMAGES = 128

_SUSPECTS: dict[str, dict[str, Any]] = {
    "mean=0, std=1 (the model may normalise by itself, and then it is done twice)": {
        "mean": (0.0,) * 3,
        "std": (1.0,) * 3,
    },
    "ImageNet's mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225) (normalisation may be missing)": {
        "mean": (0.485, 0.456, 0.406),
        "std": (0.229, 0.224, 0.225),
    },
    "mean=0.5, std=0.5 (normalisation may be missing)": {"mean": (0.5,) * 3, "std": (0.5,) * 3},
    "mean=0, std=1/255 (the model may take pixels from 0 to 255)": {
        "mean": (0.0,) * 3,
        "std": (1 / 255,) * 3,
    },
    'channels="bgr" (the colour channels may be swapped)': {"channels": "bgr"},
    'channels="rgb" (the colour channels may be swapped)': {"channels": "rgb"},
}


def diagnose(clean: Metrics, steps: Preprocessing, attempt: Callable[[Preprocessing], Metrics]) -> list[str]:
    """`attempt` measures the first clean images under other preprocessing."""
    found = sorted([*_relabelling(clean), *_other_preprocessing(clean, steps, attempt)], reverse=True)
    return [finding for accuracy, finding in found if accuracy >= found[0][0] - 0.05]


def _is_cure(before: Any, after: Any) -> bool:
    change = Paired.of(before, after)
    return change.drop <= -0.1 and change.p_value < 0.005


def _other_preprocessing(
    clean: Metrics, steps: Preprocessing, attempt: Callable[[Preprocessing], Metrics]
) -> Iterator[tuple[float, str]]:
    for advice, change in _SUSPECTS.items():
        other = replace(steps, **change)
        if other == steps or (steps.channels == "grey" and "channels" in change):
            continue
        with suppress(RobustcheckError):  # A wrong scale can overflow the model.
            trial = attempt(other)
            if _is_cure(clean.correct[: trial.images], trial.correct):
                yield (
                    trial.accuracy,
                    f"Accuracy is {trial.accuracy:.0%} on {trial.images} clean images with {advice}.",
                )


def _relabelling(clean: Metrics) -> Iterator[tuple[float, str]]:
    from scipy.optimize import linear_sum_assignment

    answers, guesses = np.unique(clean.outcomes.predicted, return_inverse=True)
    truths = np.searchsorted(clean.present, clean.targets)

    def best_match(chosen: Any) -> Any:
        """For each answer, the class that it most likely stands for, or −1."""
        counts = np.zeros((len(answers), len(clean.present)))
        np.add.at(counts, (guesses[chosen], truths[chosen]), 1)
        rows, columns = linear_sum_assignment(counts, maximize=True)
        meanings = np.full(len(answers), -1)
        meanings[rows] = np.where(counts[rows, columns] > 0, columns, -1)
        return meanings

    # Any answers can be relabelled to fit, so each image is judged by a match made without it.
    folds = np.arange(clean.images) % 4
    right = np.zeros(clean.images, bool)
    for fold in range(4):
        right[folds == fold] = (best_match(folds != fold)[guesses] == truths)[folds == fold]
    if _is_cure(clean.correct, right):
        names = clean.class_names
        pairs = zip(answers, best_match(slice(None)), strict=True)
        moves = [
            f"output {a} is {names[clean.present[m]]!r}" for a, m in pairs if m >= 0 and clean.present[m] != a
        ]
        yield (
            float(right.mean()),
            f"Accuracy is {right.mean():.0%} with the classes in another order: {listing(moves, 10)}. "
            "Give that order as Model(classes=[...]).",
        )
