"""Warps: pixels move."""

import math
from functools import lru_cache
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import grid_sample

from robustcheck.corruptions.filters import Taps, gaussian_weights, padded_positions, separable
from robustcheck.corruptions.pixels import rounded, truncated
from robustcheck.corruptions.randomness import Randomness
from robustcheck.corruptions.registry import Amount, corruption


@corruption("digital")
def rotation(images: Tensor, random: Randomness, degrees: Annotated[float, Field(ge=0, le=180)]) -> Tensor:
    grids = _rotation_grids(images.shape[2], images.shape[3], degrees).to(images.device)
    grid = grids.index_select(0, random.levels(1)[:, 0] & 1)
    return rounded(grid_sample(images.float(), grid, padding_mode="zeros", align_corners=False))


@lru_cache(maxsize=4)
def _rotation_grids(height: int, width: int, degrees: float) -> Tensor:
    """Where each pixel reads, for both directions. Turning in pixels keeps oblong images unskewed."""
    y = torch.arange(height, dtype=torch.float64)[:, None] - (height - 1) / 2
    x = torch.arange(width, dtype=torch.float64) - (width - 1) / 2
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    grids = [
        torch.stack([(x * cos - y * turn) * 2 / width, (x * turn + y * cos) * 2 / height], dim=-1)
        for turn in (sin, -sin)
    ]
    return torch.stack(grids).float()


@corruption("digital")
def elastic_transform(
    images: Tensor,
    random: Randomness,
    alpha: Amount,
    sigma: Amount,
    shift: Amount,
    side: Annotated[int, Field(ge=8)] | None = None,
) -> Tensor:
    """Lengths are in pixels. With `side`, they hold for that shorter side and scale with the image's."""
    height, width = images.shape[2:]
    scale = min(height, width) / side if side else 1
    grid = _affine_grid(random.uniform(3, 2, low=-shift * scale, high=shift * scale), height, width)
    warped = grid_sample(images.float(), grid, padding_mode="reflection", align_corners=True)
    if alpha == 0:
        return truncated(warped)
    (rows, down), (columns, across) = (_field_taps(length, sigma * scale) for length in (height, width))
    field = separable(random.uniform(2, rows, columns, low=-alpha * scale, high=alpha * scale), down, across)
    x, y = (torch.arange(length, device=images.device) + 0.5 for length in (width, height))
    field[:, 0].add_(x).mul_(2 / width)
    field[:, 1].add_(y[:, None]).mul_(2 / height)
    grid = field.sub_(1).permute(0, 2, 3, 1)
    return truncated(grid_sample(warped, grid, padding_mode="reflection", align_corners=False))


def _affine_grid(moves: Tensor, height: int, width: int) -> Tensor:
    """Where each pixel reads, once three points have taken the picture along on their N×3×(x, y) moves."""
    half = min(height, width) // 3
    centre = moves.new_tensor([width // 2, height // 2])
    first, corner, last = (centre + half * moves.new_tensor([[1, 1], [1, -1], [-1, -1]]) + moves).unbind(1)
    # From the corner, `left` was 2 half to the left and `down` 2 half below. Undoing that is a 2×2 inverse.
    left, down = last - corner, first - corner
    area = left[:, :1] * down[:, 1:] - left[:, 1:] * down[:, :1]
    area = area.where(area.abs() > 1e-6, 1e-6)
    to_unit = moves.new_tensor([2 / (width - 1), 2 / (height - 1)])
    per_x = torch.stack([-down[:, 1], -left[:, 1]], 1) * (2 * half) / area * to_unit
    per_y = torch.stack([down[:, 0], left[:, 0]], 1) * (2 * half) / area * to_unit
    origin = (centre + moves.new_tensor([half, -half])) * to_unit - 1
    x = torch.arange(width, device=moves.device) - corner[:, :1]
    y = torch.arange(height, device=moves.device) - corner[:, 1:]
    along_rows = per_x[:, :, None] * x[:, None] + origin[:, None]
    return (along_rows[:, :, None] + (per_y[:, :, None] * y[:, None])[..., None]).permute(0, 2, 3, 1)


@lru_cache(maxsize=32)
def _field_taps(length: int, sigma: float) -> tuple[int, Taps]:
    """How many noise values an axis needs, and the taps that smooth them.

    A wide Gaussian cannot tell a few neighbouring pixels apart, so they share one value, scaled to
    keep the variance. That holds the cost per pixel level, however large the image.
    """
    radius = int(3 * sigma + 0.5)
    weights = gaussian_weights(sigma, radius) if radius else np.ones(1)
    cells = np.arange(length) // max(1, int(min(sigma, length / 4) / 4))
    reads = cells[padded_positions(length, radius, "symmetric")]
    sizes = np.bincount(cells)
    rows = [np.bincount(reads[at : at + len(weights)], weights, len(sizes)) for at in range(length)]
    return len(sizes), Taps.from_matrix(np.stack(rows) / np.sqrt(sizes))
