"""Whether a model does better than guessing. If it does not, its index is near 1 and means nothing."""

from typing import NamedTuple

import numpy as np
from scipy.special import betainc

from robustcheck.tasks.classification import ClassOutcomes
from robustcheck.wording import Text, keywords

LEVEL = 0.01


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


def refusal(clean: ClassOutcomes) -> Refusal | None:
    if chance_p_value(clean) < LEVEL:
        return None
    count = len(clean.present)
    guessed = np.unique(clean.columns["predicted"])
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
        cause = (
            t"Likely causes: classes in another order than the model's outputs (give "
            t"{keywords(classes='')}), a wrong mean or std, untrained weights, or too few images to tell."
        )
    distinct = round(float(np.sum(1 / clean.copies)))
    images = f"{clean.images} images" + (f", {distinct} of them distinct," if distinct < clean.images else "")
    verdict = f"clean balanced accuracy {clean.recall:.3f} on {images} is not clearly above chance"
    return Refusal(f"{verdict} ({1 / count:.3f}).", cause)
