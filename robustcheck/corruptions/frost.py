"""Frost: a random crop of an ice texture, blended in."""

import math
from collections.abc import Sequence
from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
from pydantic import BeforeValidator, Field
from torch import Tensor

from robustcheck.corruptions.filters import separable, stretch_taps
from robustcheck.corruptions.ice import ice_textures
from robustcheck.corruptions.pixels import rounded, truncated
from robustcheck.corruptions.randomness import LEVELS, Randomness
from robustcheck.corruptions.registry import Share, corruption
from robustcheck.data.decoding import UNREADABLE, read_image
from robustcheck.data.folders import image_files
from robustcheck.digests import digest

_MOST_PHOTOGRAPHS = 100
PHOTOGRAPHS: dict[str, list[Tensor]] = {}


def _read_photographs(folder: object) -> str | None:
    """Stand a folder's fingerprint in for its path, so that results follow its content, not its place."""
    if folder is None or (isinstance(folder, str) and folder in PHOTOGRAPHS):
        return folder
    paths = list(image_files(Path(folder))) if isinstance(folder, str | PathLike) else []
    if not 0 < len(paths) <= _MOST_PHOTOGRAPHS:
        raise ValueError(f"should be a folder of 1 to {_MOST_PHOTOGRAPHS} images")
    pictures = []
    for path in paths:
        try:
            pictures.append(np.array(read_image(path)))
        except UNREADABLE as error:
            raise ValueError(f"should be readable, but {path.name} is not ({error})") from None
    key = digest(*pictures)
    PHOTOGRAPHS[key] = [torch.from_numpy(picture).permute(2, 0, 1) for picture in pictures]
    return key


@corruption("weather")
def frost(
    images: Tensor,
    random: Randomness,
    keep: Share,
    ice: Share,
    scale: Annotated[float, Field(gt=0, le=1)] = 1.0,
    photographs: Annotated[str | None, BeforeValidator(_read_photographs)] = None,
) -> Tensor:
    height, width = images.shape[2:]
    sheet, places = _sheet(photographs, scale, height, width, images.device)
    draws = random.levels(3).long()
    first_row, rows, columns = places[draws[:, 0] * len(places) // LEVELS].unbind(1)
    top, left = first_row + draws[:, 1] * rows // LEVELS, draws[:, 2] * columns // LEVELS
    # Every row of every crop is a run of `width` values somewhere in the sheet.
    lines = torch.arange(3, device=top.device)[:, None] * sheet.shape[1] + torch.arange(
        height, device=top.device
    )
    starts = (top[:, None, None] + lines) * sheet.shape[2] + left[:, None, None]
    crops = sheet.view(-1).unfold(0, width, 1).index_select(0, starts.view(-1)).view_as(images)
    return truncated(images.float().mul_(keep).add_(crops.float().mul_(ice)))


@lru_cache(maxsize=4)
def _sheet(
    photographs: str | None, scale: float, height: int, width: int, device: torch.device
) -> tuple[Tensor, Tensor]:
    """The textures stacked, and for each its first row and how many rows and columns a crop may start at."""
    textures = [
        _scaled(photographs, at, _covering(texture, scale, height, width))
        for at, texture in enumerate(_textures(photographs))
    ]
    widest = max(texture.shape[2] for texture in textures)
    sheet = torch.cat([torch.nn.functional.pad(t, (0, widest - t.shape[2])) for t in textures], dim=1)
    places, first_row = [], 0
    for texture in textures:
        places.append((first_row, texture.shape[1] - height + 1, texture.shape[2] - width + 1))
        first_row += texture.shape[1]
    return sheet.contiguous().to(device), torch.tensor(places, device=device)


def _textures(photographs: str | None) -> Sequence[Tensor]:
    return PHOTOGRAPHS[photographs] if photographs else ice_textures()


def _covering(texture: Tensor, scale: float, height: int, width: int) -> float:
    cover = max(height / texture.shape[1], width / texture.shape[2])
    # Some room to spare lets crops differ.
    return scale if scale >= cover else 1.1 * cover


@lru_cache(maxsize=16)  # Images of many sizes mostly share a scale.
def _scaled(photographs: str | None, at: int, scale: float) -> Tensor:
    """Bilinear and without antialiasing, as the original does it."""
    texture = _textures(photographs)[at]
    down, across = (
        stretch_taps((np.arange(math.ceil(length * scale - 1e-9)) + 0.5) / scale - 0.5, length)
        for length in texture.shape[1:]
    )
    return rounded(separable(texture.float(), down, across))
