"""From a classifier's scores to what it made of each image."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import expit, softmax
from torch import Tensor

from robustcheck.models.outputs import TOLERANCE, near_ties

# Half precision can round a probability to just over 1.
_SLACK = 1e-3


def outside_unit_range(scores: Tensor) -> NDArray[np.bool_]:
    """For each image. NaN says nothing either way."""
    values = scores.numpy()
    outside: NDArray[np.bool_] = ((values < 0) | (values > 1 + _SLACK)).any(1)
    return outside


def are_probabilities(first: Tensor, more: Iterable[Tensor]) -> bool:
    """`first` is of the first clean images. `more` is read only if they leave it open."""
    if outside_unit_range(first).any():
        return False
    if first.shape[1] > 1:
        if ((first.sum(1) - 1).abs() < 1e-2).all():
            return True
        if first.max() < 0.5:  # A sigmoid says yes to some class of some image. These are similarities.
            return False
    return not any(outside_unit_range(scores).any() for scores in more)


@dataclass(frozen=True)
class Reading:
    """How scores become probabilities and answers. A lone one speaks for the second of two classes."""

    are_probabilities: bool = False
    allowed: tuple[int, ...] | None = None  # the outputs that may answer, if not all
    thresholds: tuple[tuple[int, float], ...] = ()  # an output, and the probability from which it answers
    is_multilabel: bool = False

    def _both(self, scores: Any) -> Any:
        if scores.shape[1] > 1 or self.is_multilabel:
            return scores
        return np.concatenate([1 - scores if self.are_probabilities else np.zeros_like(scores), scores], 1)

    def logits(self, scores: Any) -> Any:
        logits = self._both(scores)
        if self.are_probabilities:
            logits = np.log(logits.clip(min=np.finfo(scores.dtype).tiny))
        if self.allowed is None:
            return logits
        return np.where(np.isin(np.arange(logits.shape[1]), self.allowed), logits, -np.inf)

    def probabilities(self, scores: Any) -> Any:
        """In float64, so that high scores stay apart."""
        scores = scores.astype(np.float64)
        if self.are_probabilities:
            return self._both(scores)
        return expit(scores) if self.is_multilabel else softmax(self.logits(scores), 1)

    def doubtful(self, scores: Tensor) -> Tensor:
        """Whether rounding could change each image's answer."""
        found = near_ties(scores, self.allowed and list(self.allowed)) & (not self.is_multilabel)
        if self.thresholds:
            outputs, limits = np.transpose(self.thresholds)
            gaps = np.abs(self.probabilities(scores.numpy())[:, outputs.astype(int)] - limits)
            found |= torch.from_numpy(gaps.min(1) <= TOLERANCE * max(1, float(scores.abs().max())))
        return found


def rows_of(scores: Any, targets: NDArray[np.int64] | None, reading: Reading) -> dict[str, Any]:
    """With no `targets`, each image's own answer is its target. A sigmoid's scores are scaled to sum to 1."""
    # torch would wake its threads for this, and they would spin on the cores that the model needs.
    logits = order = reading.logits(scores)
    shifted = logits - logits.max(1, keepdims=True)
    log_shares = shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
    for output, threshold in reading.thresholds:
        order = order.copy()
        order[:, output] = np.where(reading.probabilities(scores)[:, output] >= threshold, np.inf, -np.inf)
    rows, predicted = np.arange(len(scores)), order.argmax(1)
    targets = predicted if targets is None else targets
    own = order[rows, targets][:, None]
    # A tie goes to the lower output, as it does for the prediction.
    ahead = (order > own) | ((order == own) & (np.arange(order.shape[1]) < targets[:, None]))
    loss, confidence = -log_shares[rows, targets], np.exp(log_shares[rows, predicted])
    return {
        "predicted": predicted,
        "loss": loss,
        "confidence": confidence,
        "rank": ahead.sum(1),
        "outputs": scores,
    }
