"""Random changes to a whole uint8 batch, on its device. The draws are the CPU generator's, on any device."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from robustcheck.training.recipe import PatchGaussian, Recipe


def augment(batch: Tensor, recipe: Recipe, mean: Sequence[float]) -> Tensor:
    if recipe.augmix:
        batch = _augmix(batch)
    if recipe.crop:
        batch = _shifted(batch, recipe.crop)
    if recipe.flip:
        batch = torch.where(_moved(torch.rand(len(batch), 1, 1, 1) < 0.5, batch), batch.flip(3), batch)
    if recipe.cutout:
        # The mean colour is what normalisation turns into the zeros of DeVries and Taylor's method.
        colour = torch.tensor([round(255 * level) for level in mean], dtype=torch.uint8)[:, None, None]
        batch = torch.where(_squares(batch, recipe.cutout), _moved(colour, batch), batch)
    if recipe.patch_gaussian:
        batch = _noisy_patches(batch, recipe.patch_gaussian)
    return batch


def _moved(draws: Tensor, batch: Tensor) -> Tensor:
    return draws.to(batch.device, non_blocking=batch.is_cuda)


def _augmix(batch: Tensor) -> Tensor:
    from torchvision.transforms.v2 import AugMix

    # It draws once a call, so each image needs its own.
    return _moved(torch.stack([*map(AugMix(), batch.cpu())]), batch)


def _shifted(batch: Tensor, margin: int) -> Tensor:
    """A crop of each image's own size from the image with a black margin."""
    count, _, height, width = batch.shape
    windows = pad(batch, (margin,) * 4).unfold(2, height, 1).unfold(3, width, 1)
    tops, lefts = _moved(torch.randint(2 * margin + 1, (2, count)), batch)
    return windows[torch.arange(count, device=batch.device), :, tops, lefts]


def _squares(batch: Tensor, size: int) -> Tensor:
    """A mask with a square around a random pixel of each image, cut off at the edges."""

    def span(length: int) -> Tensor:
        offsets = torch.arange(length) - torch.randint(length, (len(batch), 1)) + size // 2
        return _moved((offsets >= 0) & (offsets < size), batch)

    return span(batch.shape[2])[:, None, :, None] & span(batch.shape[3])[:, None, None, :]


def _noisy_patches(batch: Tensor, patch: PatchGaussian) -> Tensor:
    """Lopes and others' Patch Gaussian: each image's deviation is drawn evenly, up to `sigma`."""
    levels = _moved(torch.rand(len(batch), 1, 1, 1) * 255 * patch.sigma, batch)
    noisy = (batch + levels * torch.randn(batch.shape, device=batch.device)).round().clamp(0, 255)
    return torch.where(_squares(batch, patch.size), noisy.to(torch.uint8), batch)
