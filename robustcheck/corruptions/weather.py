"""Snow and fog."""

from functools import lru_cache
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from robustcheck.corruptions.filters import Taps, separable, stretch_taps, zoom_reads
from robustcheck.corruptions.pixels import truncated
from robustcheck.corruptions.randomness import Randomness
from robustcheck.corruptions.registry import Amount, Positive, Share, Steps, corruption
from robustcheck.corruptions.streak import streak

AtLeastOne = Annotated[float, Field(ge=1, le=100)]


@corruption("weather")
def snow(
    images: Tensor,
    random: Randomness,
    mean: Share,
    spread: Amount,
    zoom: AtLeastOne,
    cut: Amount,
    radius: Steps,
    sigma: Positive,
    keep: Share,
) -> Tensor:
    (rows, down), (columns, across) = (_flake_taps(length, zoom) for length in images.shape[2:])
    layer = separable(random.normal(1, rows, columns).mul_(spread).add_(mean), down, across)
    flakes = streak(truncated(torch.threshold_(layer, cut, 0).mul_(255)), random, radius, sigma, centre=-90)
    levels = images.float()
    red, green, blue = levels.split(1, dim=1)
    glare = (red * 0.299).add_(green * 0.587).add_(blue * 0.114).mul_(1.5).add_(127.5)
    whitened = torch.maximum(levels, glare).mul_(1 - keep)
    return truncated(levels.mul_(keep).add_(whitened).add_(flakes + flakes.flip(2, 3)))


@lru_cache(maxsize=32)
def _flake_taps(length: int, zoom: float) -> tuple[int, Taps]:
    """Only the noise that the zoom keeps is drawn: how many values that is, and their taps."""
    reads = zoom_reads(length, zoom)
    reads = reads - int(reads[0])
    return int(reads[-1]) + 2, stretch_taps(reads, int(reads[-1]) + 2)


@corruption("weather")
def fog(images: Tensor, random: Randomness, amount: Positive, decay: AtLeastOne) -> Tensor:
    height, width = images.shape[2:]
    heights = _diamond_square(random, 1 << (max(height, width) - 1).bit_length(), decay)
    lowest, highest = heights.amin((1, 2), keepdim=True), heights.amax((1, 2), keepdim=True)
    veil = (heights[:, :height, :width] - lowest).mul_(255 * amount / (highest - lowest))
    brightest = images.amax((1, 2, 3), keepdim=True).float()
    return truncated(images.float().add_(veil[:, None]).mul_(brightest / (brightest + 255 * amount)))


def _diamond_square(random: Randomness, side: int, decay: float) -> Tensor:
    """N×side×side height maps that wrap around."""
    # Images go last, so that even the coarsest levels work on long runs of values.
    noise = random.uniform(side * side, low=-1, high=1).T.contiguous()
    corners = noise.new_zeros(1, 1, noise.shape[1])
    amplitude = 1.0
    while (size := len(corners)) < side:
        bumps = noise[size * size : 4 * size * size].view(3, *corners.shape).mul_(amplitude)
        along, below = corners + corners.roll(-1, 1), corners + corners.roll(-1, 0)
        centres = (along + along.roll(-1, 0)).mul_(0.25).add_(bumps[0])
        along.add_(centres).add_(centres.roll(1, 0)).mul_(0.25).add_(bumps[1])
        below.add_(centres).add_(centres.roll(1, 1)).mul_(0.25).add_(bumps[2])
        finer = noise.new_empty(2 * size, 2 * size, noise.shape[1])
        finer[::2, ::2], finer[::2, 1::2], finer[1::2, ::2], finer[1::2, 1::2] = (
            corners,
            along,
            below,
            centres,
        )
        corners = finer
        amplitude /= decay**2
    return corners.permute(2, 0, 1).contiguous()
