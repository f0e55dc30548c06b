"""Between uint8 images and the float32 grey levels, 0 to 255, that corruptions compute in."""

from collections.abc import Callable

import numpy as np
import torch
from PIL import Image
from torch import Tensor

# float32 sums land a hair under a whole number as often as on it. Without this allowance a
# blur would darken flat areas by a level.
_ROUNDING_ERROR = 2e-4


def truncated(levels: Tensor) -> Tensor:
    """Clip and round down to uint8, overwriting `levels`."""
    return _to_bytes(levels.add_(_ROUNDING_ERROR))


def rounded(levels: Tensor) -> Tensor:
    """Clip and round to the nearest uint8, overwriting `levels`."""
    return _to_bytes(levels.add_(0.5))


def _to_bytes(levels: Tensor) -> Tensor:
    # Only the way through int16 is vectorised on a CPU: it is three times as fast.
    return levels.clamp_(0, 255).to(torch.int16).to(torch.uint8)


def through_pillow(images: Tensor, change: Callable[[Image.Image], Image.Image]) -> Tensor:
    """Apply a Pillow operation to each image. It runs on the CPU wherever the images are."""
    planes = images.cpu().contiguous().numpy()
    size = (planes.shape[3], planes.shape[2])
    result = np.empty_like(planes)
    for source, target in zip(planes, result, strict=True):
        # Pillow interleaves and splits channels faster than a tensor copy does.
        bands = [Image.frombuffer("L", size, plane, "raw", "L", 0, 1) for plane in source]
        changed = change(Image.merge("RGB", bands))
        for band, plane in zip("RGB", target, strict=True):
            plane.reshape(-1).data[:] = changed.tobytes("raw", band)
    return torch.from_numpy(result).to(images.device)
