"""Finding the class scores in what a model returns, and comparing two sets of them."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from robustcheck.errors import RobustcheckError

# Of an image's largest score. Two orders of summing in float32 differ by about 2e-6.
TOLERANCE = 5e-5
# A GPU picks its algorithms by the batch's size, and those by Winograd or FFT round far more coarsely.
GPU_TOLERANCE = 5e-3


def scores_in(output: Any, count: int, model: str) -> Tensor:
    if isinstance(output, Mapping):
        output = next(iter(output.values())) if len(output) == 1 else output.get("logits", output)
    output = getattr(output, "logits", output)
    if isinstance(output, tuple | list) and output:
        # An export may give the answers first, and then the scores.
        rows = [each for each in output if isinstance(each, Tensor) and each.is_floating_point()]
        is_answers = isinstance(output[0], Tensor) and not output[0].is_floating_point()
        output = next((each for each in rows if is_answers and sum(each.shape[1:]) > 1), output[0])
    # A last convolution or pooling leaves maps of one pixel.
    if isinstance(output, Tensor) and output.ndim > 2 and sum(side > 1 for side in output.shape[1:]) < 2:
        output = output.flatten(1)
    # A lone score an image may come squeezed. Whole numbers there are class labels, not scores.
    if isinstance(output, Tensor) and output.ndim < 2 and output.is_floating_point():
        output = output.reshape(-1, 1) if output.numel() == count else output[None]
    if isinstance(output, Tensor) and output.ndim == 2 and output.shape[0] == count:
        return output.detach().float()
    got = f"shape {tuple(output.shape)}" if isinstance(output, Tensor) else type(output).__name__
    raise RobustcheckError(
        f"{model} must give one row of class scores an image, {count}×classes here, got {got}."
    )


def _size(scores: Tensor) -> Tensor:
    """Scores that happen to be near zero carry the rounding of those of a usual size."""
    largest = scores.abs().amax(1, keepdim=True)
    return largest.clamp(min=1) if scores.shape[1] == 1 else torch.maximum(largest, largest.median())


def agree(scores: Tensor, truth: Tensor, tolerance: float = TOLERANCE) -> bool:
    tolerance = tolerance if truth.is_cpu else max(tolerance, GPU_TOLERANCE)
    tolerance = 0.1 if torch.is_autocast_enabled(truth.device.type) else tolerance
    return scores.shape == truth.shape and bool(((scores - truth).abs() <= tolerance * _size(truth)).all())


def near_ties(scores: Tensor, allowed: Any = None) -> Tensor:
    """Whether each image's answer could change within the tolerance. A lone score turns at 0 or at a half."""
    if scores.shape[1] == 1:
        margins = torch.minimum(scores.abs(), (scores - 0.5).abs())
    else:
        candidates = scores if allowed is None or len(allowed) < 2 else scores[:, allowed]
        margins = -candidates.topk(2).values.diff()
    return ~(margins > 2 * TOLERANCE * _size(scores))[:, 0]
