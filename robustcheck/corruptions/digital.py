"""Digital: what processing and storing do to an image."""

import io
import math
from functools import lru_cache
from typing import Annotated

import torch
from PIL import Image
from pydantic import Field
from torch import Tensor
from torch.nn.functional import grid_sample

from robustcheck.corruptions.pixels import rounded, through_pillow
from robustcheck.corruptions.randomness import Randomness
from robustcheck.corruptions.registry import corruption


@corruption("digital")
def jpeg_compression(images: Tensor, quality: Annotated[int, Field(ge=1, le=100)]) -> Tensor:
    def compress(image: Image.Image) -> Image.Image:
        file = io.BytesIO()
        image.save(file, "JPEG", quality=quality)
        return Image.open(file, formats=["JPEG"])

    return through_pillow(images, compress)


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
