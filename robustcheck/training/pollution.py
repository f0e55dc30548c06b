"""Corrupting a share of the training images."""

import torch
from torch import Tensor

from robustcheck.training.recipe import Pollution


def pollute(images: Tensor, pollution: Pollution, seed: int, epoch: int) -> Tensor:
    """The same images are chosen in every epoch. Their noise is the same too, unless it is redrawn."""
    order = torch.randperm(len(images), generator=torch.Generator().manual_seed(seed))
    chosen = order[: round(pollution.share * len(images))].to(images.device)
    noise_seed = seed + (epoch << 32) if pollution.redraw else seed
    return images.index_copy(0, chosen, pollution.treatment.apply(images[chosen], noise_seed))
