"""A one-sided blur along a direction that differs from image to image."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from robustcheck.corruptions.filters import pad
from robustcheck.corruptions.randomness import LEVELS, Randomness

_ANGLES = 1024
# From this many values, a call for each image costs less than copying all the images' runs together.
_LONG_RUN = 40_000


def streak(images: Tensor, random: Randomness, radius: int, sigma: float, centre: float) -> Tensor:
    """Blur uint8 N×C×H×W within 45° of the direction `centre`. The result is float32 and whole."""
    weights, down, across = _taps(radius, sigma, centre)
    top, left = -int(down.min()), -int(across.min())
    count, channels, height, width = images.shape
    # With rows outermost, any shifted copy of an image is one unbroken run of memory.
    padded = pad(images.transpose(1, 2), 3, left, int(across.max()), "edge")
    padded = pad(padded, 1, top, int(down.max()) + 1, "edge").float()
    row = padded.stride(1)
    runs = padded.view(-1).unfold(0, height * row, 1)
    angle = random.levels(1)[:, 0] // (LEVELS // _ANGLES)
    shifts = ((down + top) * row + across + left).to(images.device)[:, angle]
    starts = shifts + torch.arange(count, device=images.device) * padded.stride(0)
    total = padded.new_zeros(count, height * row)
    if images.device.type == "cpu" and height * row > _LONG_RUN:
        for image, own_starts in zip(total, starts.T.tolist(), strict=True):
            for weight, start in zip(weights, own_starts, strict=True):
                image.add_(runs[start], alpha=weight)
    else:
        for weight, tap_starts in zip(weights, starts, strict=True):
            total.add_(runs.index_select(0, tap_starts), alpha=weight)
    return total.floor_().view(count, height, channels, -1)[..., :width].transpose(1, 2)


@lru_cache(maxsize=32)
def _taps(radius: int, sigma: float, centre: float) -> tuple[list[float], Tensor, Tensor]:
    """Each tap's weight, and its row and column offsets at each angle."""
    steps = np.arange(2 * radius + 1)
    shares = np.cumsum(np.exp(-0.5 * (steps / sigma) ** 2))
    # With weights in 65,536ths every float32 sum is exact, however the hardware rounds or orders it.
    weights = np.diff(np.round(shares / shares[-1] * 65536), prepend=0) / 65536
    angles = np.radians(centre - 45 + 90 * (np.arange(_ANGLES) + 0.5) / _ANGLES)
    down, across = (np.ceil(np.outer(steps[weights > 0], f(angles)) - 0.5) for f in (np.sin, np.cos))
    return weights[weights > 0].tolist(), torch.tensor(down).long(), torch.tensor(across).long()
