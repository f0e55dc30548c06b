"""Noise: each pixel is disturbed on its own."""

from functools import lru_cache
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from scipy.special import pdtr
from torch import Tensor

from robustcheck.corruptions.pixels import truncated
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


@corruption("noise")
def impulse_noise(images: Tensor, random: Randomness, density: Share) -> Tensor:
    return _black_or_white(images, random.levels(*images.shape[1:]), density)


def _black_or_white(images: Tensor, levels: Tensor, density: float) -> Tensor:
    each = round(density * LEVELS / 2)
    # Shifting out all but the sign gives a mask of ones where a difference is negative.
    black = levels.sub_(each).bitwise_right_shift(31).to(torch.uint8)
    changed = levels.sub_(each).bitwise_right_shift_(31).to(torch.uint8)
    return (images | changed).bitwise_xor_(black)


@corruption("noise")
def shot_noise(images: Tensor, random: Randomness, photons: Annotated[float, Field(gt=0, le=1e9)]) -> Tensor:
    draws = random.levels(*images.shape[1:]).bitwise_right_shift_(4)
    return look_up(_poisson_quantiles(photons), draws.bitwise_or_(images.int().bitwise_left_shift_(12)))


@lru_cache(maxsize=16)
def _poisson_quantiles(photons: float) -> Tensor:
    """For each of 256 grey levels, 4,096 equally likely results."""
    means = np.arange(256) * photons / 255
    # The chance of falling short of each level from 1 to 255.
    short = pdtr(np.ceil(means[1:] - 1e-9).clip(min=1) - 1, means[:, None])
    shares = (np.arange(4096) + 0.5) / 4096
    return torch.tensor(np.concatenate([np.searchsorted(row, shares) for row in short]), dtype=torch.uint8)


@corruption("noise")
def speckle_noise(images: Tensor, random: Randomness, sigma: Amount) -> Tensor:
    return truncated(random.normal(*images.shape[1:]).mul_(sigma).add_(1).mul_(images.float()))
