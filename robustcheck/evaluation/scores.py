"""From what a model gives to what it made of each image."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from robustcheck.gates.outcomes import Outcomes


def are_probabilities(scores: Tensor) -> bool:
    within = bool(((scores >= 0) & (scores <= 1)).all())
    return within and (scores.shape[1] == 1 or bool(((scores.sum(1) - 1).abs() < 1e-2).all()))


def to_logits(scores: Tensor, probabilities: bool) -> Tensor:
    """A lone score speaks for the second of two classes."""
    if scores.shape[1] == 1:
        scores = torch.cat([1 - scores if probabilities else torch.zeros_like(scores), scores], dim=1)
    return scores.clamp(min=torch.finfo(scores.dtype).tiny).log() if probabilities else scores


def outcomes_of(logits: Tensor, targets: NDArray[np.int64], allowed: NDArray[np.int64] | None) -> Outcomes:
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
    return Outcomes(predicted, -log_shares[rows, targets], np.exp(log_shares[rows, predicted]), ahead.sum(1))
