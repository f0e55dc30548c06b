"""What storing an image in less space does to it."""

import io
from functools import lru_cache
from typing import Annotated

import numpy as np
import torch
from PIL import Image
from pydantic import Field
from torch import Tensor

from robustcheck.corruptions.filters import Taps, mix_rows
from robustcheck.corruptions.registry import corruption


@corruption("digital")
def jpeg_compression(images: Tensor, quality: Annotated[int, Field(ge=1, le=100)]) -> Tensor:
    """Pillow's codec, so it runs on the CPU wherever the images are."""
    planes = images.cpu().contiguous().numpy()
    size = (planes.shape[3], planes.shape[2])
    result = np.empty_like(planes)
    # Pillow interleaves and splits channels faster than a tensor copy does.
    picture = Image.new("RGB", size)
    for source, target in zip(planes, result, strict=True):
        bands = [Image.frombuffer("L", size, plane, "raw", "L", 0, 1) for plane in source]
        file = io.BytesIO()
        Image.merge("RGB", bands).save(file, "JPEG", quality=quality)
        picture.frombytes(file.getvalue(), "jpeg", "RGB", "")
        for band, plane in zip("RGB", target.reshape(3, -1), strict=True):
            plane.data[:] = picture.tobytes("raw", band)
    return torch.from_numpy(result).to(images.device)


@corruption("digital")
def pixelate(images: Tensor, scale: Annotated[float, Field(gt=0, le=1)]) -> Tensor:
    """Pillow's box resize down and up again, which rounds after each axis, on a whole batch."""
    (down, down_again), (across, across_again) = (_box_taps(length, scale) for length in images.shape[2:])
    narrow = mix_rows(images.float().mT, across).add_(0.501).floor_()
    small = mix_rows(narrow.mT, down).add_(0.501).floor_()
    return mix_rows(mix_rows(small.mT, across_again).mT, down_again).to(torch.int16).to(torch.uint8)


@lru_cache(maxsize=32)
def _box_taps(length: int, scale: float) -> tuple[Taps, Taps]:
    def resizing(old: int, new: int) -> Taps:
        # Resizing the identity matrix gives Pillow's own weights.
        identity = Image.fromarray(np.eye(old, dtype=np.float32))
        return Taps.from_matrix(np.asarray(identity.resize((old, new), Image.Resampling.BOX)))

    short = max(1, int(length * scale))
    return resizing(length, short), resizing(short, length)
