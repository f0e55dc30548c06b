"""Whether a model does better than guessing. If it does not, its index is near 1 and means nothing."""

from typing import NamedTuple

import numpy as np
from scipy.special import betainc, ndtri

from robustcheck.stats.ranking import auroc_noise
from robustcheck.tasks.classification import ClassOutcomes
from robustcheck.tasks.consistency import ConsistencyOutcomes
from robustcheck.tasks.outcomes import Outcomes
from robustcheck.wording import Message, Text, keywords

LEVEL = 0.01

_CAUSES = Message(
    t"Likely causes: classes in another order than the model's outputs (give {keywords(classes='')}), "
    t"a wrong mean or std, untrained weights, or too few images to tell."
)


def chance_p_value(clean: ClassOutcomes) -> float:
    """How likely a model that ignores the images is to reach this balanced accuracy.

    With classes of equal size this is the exact binomial test. Otherwise the number of trials is the one
    that gives a guesser's true variance, for even guesses or for this model's habits, whichever is wider.
    """
    count = len(clean.present)
    if count == 1 or clean.hits == 0:
        return 1.0
    chance = 1 / count
    habits = clean.class_guesses / clean.class_guesses.sum()
    sizes = clean.distinct_class_sizes
    variance = max(np.sum(share * (1 - share) / sizes) for share in (chance, habits)) / count**2
    trials = chance * (1 - chance) / variance
    successes = clean.recall * trials
    return float(betainc(successes, trials - successes + 1, chance))


class Refusal(NamedTuple):
    """Why no index can be given."""

    verdict: str
    cause: Text


def refusal(clean: Outcomes) -> Refusal | None:
    """A metric that goes by scores needs no threshold, so there the answers need not be above chance."""
    if np.isnan(clean.score) or not len(clean.present):
        return Refusal(
            f"its {clean.chosen.name} has no value.", "That takes images of a class and of others."
        )
    found = answers_refusal(clean) if isinstance(clean, ClassOutcomes) else _scores_refusal(clean)
    if (
        found
        and isinstance(clean, ClassOutcomes)
        and clean.chosen.needs_outputs
        and not _scores_refusal(clean)
    ):
        found = None
    if not found and clean.score <= 0:
        return Refusal(f"its clean {clean.chosen.name} is {clean.score:.3f}.", "An index needs one over 0.")
    return found


def _scores_refusal(clean: Outcomes) -> Refusal | None:
    """Classes can rise and fall together, so their noise is taken to add up in full."""
    classes = clean.class_sizes < clean.images
    sizes = clean.class_sizes[classes] / clean.copies.mean()
    if not classes.any():
        return Refusal("every image has the same labels.", "Add images that differ in them.")
    if (
        clean.auroc
        > 0.5 - ndtri(LEVEL) * auroc_noise(sizes, clean.images / clean.copies.mean() - sizes).mean()
    ):
        return None
    return Refusal(
        f"clean AUROC {clean.auroc:.3f} on {clean.images} images is not clearly above chance (0.5).", _CAUSES
    )


def answers_refusal(clean: ClassOutcomes) -> Refusal | None:
    if chance_p_value(clean) < LEVEL:
        return None
    count = len(clean.present)
    guessed = np.unique(clean.confusions[:, 1])
    if isinstance(clean, ConsistencyOutcomes):
        commonest = clean.class_names[clean.present[clean.class_sizes.argmax()]]
        return Refusal(
            f"it answers {commonest!r} for {clean.class_sizes.max()} of {clean.images} clean images.",
            "A constant model always agrees with itself. Check its weights, or add images of other classes.",
        )
    if count == 1:
        cause: Text = (
            "The data has one class, so a constant model would look perfect. Add images of another class."
        )
    elif len(guessed) == 1:
        cause = (
            f"The model answers {clean.class_names[guessed[0]]!r} for every image. "
            "Check that its weights are loaded, and its mean and std."
        )
    else:
        cause = _CAUSES
    distinct = round(float(np.sum(1 / clean.copies)))
    images = f"{clean.images} images" + (f", {distinct} of them distinct," if distinct < clean.images else "")
    verdict = f"clean balanced accuracy {clean.recall:.3f} on {images} is not clearly above chance"
    return Refusal(f"{verdict} ({1 / count:.3f}).", cause)
