"""From a classifier's scores to what it made of each image."""

from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from robustcheck.tasks.outcomes import Columns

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


def to_logits(scores: Tensor, probabilities: bool) -> Tensor:
    """A lone score speaks for the second of two classes. A sigmoid's scores are scaled to sum to 1."""
    if scores.shape[1] == 1:
        scores = torch.cat([1 - scores if probabilities else torch.zeros_like(scores), scores], dim=1)
    return scores.clamp(min=torch.finfo(scores.dtype).tiny).log() if probabilities else scores


def rows_of(logits: Tensor, targets: NDArray[np.int64], allowed: NDArray[np.int64] | None) -> Columns:
    if allowed is not None:
        columns = torch.from_numpy(allowed)
        logits = torch.full_like(logits, -torch.inf).index_copy(1, columns, logits[:, columns])
    # torch would wake its threads for this, and they would spin on the cores that the model needs.
    scores = logits.numpy()
    shifted = scores - scores.max(1, keepdims=True)
    log_shares = shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
    rows, predicted = np.arange(len(scores)), scores.argmax(1)
    own = scores[rows, targets][:, None]
    # A tie goes to the lower output, as it does for the prediction.
    ahead = (scores > own) | ((scores == own) & (np.arange(scores.shape[1]) < targets[:, None]))
    loss, confidence = -log_shares[rows, targets], np.exp(log_shares[rows, predicted])
    return {"predicted": predicted, "loss": loss, "confidence": confidence, "rank": ahead.sum(1)}
