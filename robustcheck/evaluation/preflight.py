"""Holding what was assumed of a model against its clean answers, and finding why those are poor."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from robustcheck.data.labels import Labels
from robustcheck.errors import RobustcheckError
from robustcheck.gates import chance
from robustcheck.gates.intervals import Paired
from robustcheck.gates.metrics import Metrics
from robustcheck.gates.order import better_order, class_list, describe_order
from robustcheck.models.preprocessing import Preprocessing

Attempt = Callable[[Preprocessing], Metrics]  # measures the first clean images under other preprocessing

TRIAL_IMAGES = 128
_CURE = 0.1  # the gain in accuracy that counts as one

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


def diagnose(clean: Metrics, labels: Labels, steps: Preprocessing, attempt: Attempt) -> list[str]:
    found = [*_cures(clean, steps, attempt, _SUSPECTS, level=0.005)]
    if order := better_order(clean, labels):
        advice = f"Give that order: classes={class_list(order.outputs, labels)}"
        found.append((order.accuracy, f"{describe_order(order, labels)} {advice}"))
    found.sort(reverse=True)
    return [finding for accuracy, finding in found if accuracy >= found[0][0] - 0.05]


def wrong_order(
    clean: Metrics, labels: Labels, steps: Preprocessing, attempt: Attempt, title: str
) -> str | None:
    """What to say if the order of the classes was inferred, and the answers tell against it."""
    order = better_order(clean, labels) if labels.is_inferred else None
    # A model that is at chance, and poor in any order, is refused for that.
    if not order or (order.accuracy < 0.75 and chance.refusal(clean)):
        return None
    others = _cures(clean, steps, attempt, _SUSPECTS, level=0.005)
    return "\n".join(
        [
            f"{title}: the model's classes seem to be in another order than was assumed.",
            f"Clean accuracy is {clean.accuracy:.0%} as it stands. {describe_order(order, labels)}",
            f"If so, give the model classes={class_list(order.outputs, labels)}",
            *(f"Or else: {finding}" for accuracy, finding in others if accuracy >= order.accuracy - 0.05),
            "If the assumed order is right, state that one in the same way.",
        ]
    )


def wrong_normalisation(clean: Metrics, steps: Preprocessing, attempt: Attempt, title: str) -> str | None:
    """What to say if a checkpoint does much better with another mean and std than its library's."""
    suspects = dict(list(_SUSPECTS.items())[:3])
    for _, finding in sorted(_cures(clean, steps, attempt, suspects, level=1e-4), reverse=True):
        return (
            f"{title}: the checkpoint seems to be trained with another normalisation than its library's.\n"
            f"Clean accuracy is {clean.accuracy:.0%} as it stands. {finding}\n"
            "State the one that it was trained with: Model(..., mean=, std=)."
        )
    return None


def _cures(
    clean: Metrics, steps: Preprocessing, attempt: Attempt, suspects: dict[str, dict[str, Any]], level: float
) -> Iterator[tuple[float, str]]:
    if clean.correct[:TRIAL_IMAGES].mean() > 1 - _CURE:
        return
    for advice, change in suspects.items():
        other = replace(steps, **change)
        if other == steps or (steps.channels == "grey" and "channels" in change):
            continue
        with suppress(RobustcheckError):  # A wrong scale can overflow the model.
            trial = attempt(other)
            paired = Paired.of(clean.correct[: trial.images], trial.correct)
            if paired.drop <= -_CURE and paired.p_value < level:
                finding = f"Accuracy is {trial.accuracy:.0%} on {trial.images} clean images with {advice}."
                yield trial.accuracy, finding
