"""Holding what was assumed of a model against its clean answers, and finding why those are poor."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from numbers import Real
from typing import Any

from robustcheck.data.labels import Labels
from robustcheck.errors import RobustcheckError, assignments
from robustcheck.gates import chance
from robustcheck.gates.order import better_label_order, better_order, class_list, describe_order
from robustcheck.models.preprocessing import Preprocessing
from robustcheck.stats.intervals import Paired
from robustcheck.tasks.classification import ClassOutcomes
from robustcheck.tasks.outcomes import Outcomes
from robustcheck.wording import Message, details, keywords

Attempt = Callable[[Preprocessing], Outcomes]  # measures the first clean images under other preprocessing

TRIAL_IMAGES = 128
_CURE = 0.1  # the gain in accuracy that counts as one

_NORMALISATIONS = 3
# Each change to the preprocessing, with what it would mend.
_SUSPECTS: list[tuple[dict[str, Any], str]] = [
    ({"mean": 0, "std": 1}, "the model may normalise by itself, and then it is done twice"),
    (
        {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)},
        "ImageNet's normalisation may be missing",
    ),
    ({"mean": 0.5, "std": 0.5}, "normalisation may be missing"),
    ({"mean": 0, "std": Fraction(1, 255)}, "the model may take pixels from 0 to 255"),
    ({"channels": "bgr"}, "the colour channels may be swapped"),
    ({"channels": "rgb"}, "the colour channels may be swapped"),
]
type Cure = tuple[float, int, int]  # the accuracy, on that many images, with that suspect


def _finding(accuracy: float, images: int, suspect: int) -> Message:
    change, reason = _SUSPECTS[suspect]
    steps = keywords(**change) if "channels" in change else assignments(change)
    return Message(t"Accuracy is {accuracy:.0%} on {images} clean images with {steps} ({reason}).")


def diagnose(clean: ClassOutcomes, labels: Labels, steps: Preprocessing, attempt: Attempt) -> list[Message]:
    found = [(cure[0], _finding(*cure)) for cure in _cures(clean, steps, attempt)]
    if order := better_order(clean, labels):
        classes = keywords(classes=class_list(order.outputs, labels))
        found.append((order.accuracy, Message(t"{describe_order(order, labels)} Give that order: {classes}")))
    found.sort(key=lambda each: -each[0])
    return [finding for accuracy, finding in found if accuracy >= found[0][0] - 0.05]


def wrong_order(
    clean: ClassOutcomes, labels: Labels, steps: Preprocessing, attempt: Attempt, title: str
) -> Message | None:
    """What to say if the order of the classes was inferred, and the answers tell against it."""
    order = better_order(clean, labels) if labels.is_inferred else None
    # A model that is at chance, and poor in any order, is refused for that.
    if not order or (order.accuracy < 0.75 and chance.answers_refusal(clean)):
        return None
    others = [cure for cure in _cures(clean, steps, attempt) if cure[0] >= order.accuracy - 0.05]
    return Message.lines(
        [
            f"{title}: the model's classes seem to be in another order than was assumed.",
            f"Clean accuracy is {clean.accuracy:.0%} as it stands. {describe_order(order, labels)}",
            t"If so, give the model {keywords(classes=class_list(order.outputs, labels))}",
            *(t"Or else: {_finding(*cure)}" for cure in others),
            "If the assumed order is right, state that one in the same way.",
        ]
    )


def wrong_label_order(clean: Outcomes, labels: Labels, title: str) -> Message | None:
    """The same for several labels an image."""
    if not (labels.is_inferred and (outputs := better_label_order(clean, labels)) is not None):
        return None
    return Message(
        t"{title}: the model's classes seem to be in another order than was assumed.\n"
        t"If so, give the model {keywords(classes=class_list(outputs, labels))}\n"
        t"If the assumed order is right, state that one in the same way."
    )


def better_normalisations(clean: Outcomes, steps: Preprocessing, attempt: Attempt) -> list[Cure]:
    return [*_cures(clean, steps, attempt, _NORMALISATIONS, level=1e-4)]


def wrong_normalisation(clean: Outcomes, cures: list[Cure], title: str) -> Message | None:
    """What to say if a checkpoint does much better with another mean and std than its library's."""
    if not cures:
        return None
    return Message(
        t"{title}: the checkpoint seems to be trained with another normalisation than its library's.\n"
        t"Clean accuracy is {clean.accuracy:.0%} as it stands. {_finding(*max(cures))}\n"
        t"State the one that it was trained with: {details(mean='', std='')}."
    )


def _cures(
    clean: Outcomes, steps: Preprocessing, attempt: Attempt, first: int | None = None, level: float = 0.005
) -> Iterator[Cure]:
    if steps.transform or clean.correct[:TRIAL_IMAGES].mean() > 1 - _CURE:
        return
    for suspect, (change, _) in enumerate(_SUSPECTS[:first]):
        values: dict[str, Any] = {k: (float(v),) * 3 if isinstance(v, Real) else v for k, v in change.items()}
        other = replace(steps, **values)
        if other == steps or (steps.channels == "grey" and "channels" in change):
            continue
        with suppress(RobustcheckError):  # A wrong scale can overflow the model.
            trial = attempt(other)
            paired = Paired.of(clean.correct[: trial.images], trial.correct)
            if paired.drop <= -_CURE and paired.p_value < level:
                yield trial.hits / trial.images, trial.images, suspect
