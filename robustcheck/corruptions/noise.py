"""Noise: each pixel is disturbed on its own."""

from functools import lru_cache

import torch
from torch import Tensor

from robustcheck.corruptions.randomness import LEVELS, Randomness, look_up, normal_quantiles
from robustcheck.corruptions.registry import Amount, Share, corruption


@corruption("noise")
def gaussian_noise(images: Tensor, random: Randomness, sigma: Amount) -> Tensor:
    offsets = look_up(_whole_offsets(sigma), random.levels(*images.shape[1:]))
    return offsets.add_(images.to(torch.int16)).clamp_(0, 255).to(torch.uint8)


@lru_cache(maxsize=32)
def _whole_offsets(sigma: float) -> Tensor:
    # Pixels are whole numbers, so rounding the sum down is rounding the noise down.
    return (normal_quantiles() * (255 * sigma)).floor().clamp(-255, 255).to(torch.int16)


@corruption("noise")
def salt_and_pepper(images: Tensor, random: Randomness, density: Share) -> Tensor:
    return _black_or_white(images, random.levels(1, *images.shape[2:]), density)


def _black_or_white(images: Tensor, levels: Tensor, density: float) -> Tensor:
    each = round(density * LEVELS / 2)
    # Shifting out all but the sign gives a mask of ones where the difference is negative.
    black = ((levels - each) >> 31).to(torch.uint8)
    white = ((LEVELS - 1 - each - levels) >> 31).to(torch.uint8)
    return (images & ~black).bitwise_or_(white)
