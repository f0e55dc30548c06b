"""Between uint8 images and the float32 grey levels, 0 to 255, that corruptions compute in."""

import torch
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


def packed(images: Tensor) -> Tensor:
    """From N×3×H×W to N×H×W int32 words of red, green, blue and a spare byte, as Pillow holds pixels."""
    # Arithmetic is vectorised on a CPU, and a copy that interleaves bytes is not.
    red, green, blue = images.unbind(1)
    words, upper = (each.to(torch.int32, memory_format=torch.contiguous_format) for each in (blue, green))
    upper.add_(words, alpha=256)
    return words.copy_(red).add_(upper, alpha=256)


def unpacked(words: Tensor) -> Tensor:
    """The reverse, overwriting `words`."""
    images = words.new_empty(len(words), 3, *words.shape[1:], dtype=torch.uint8)
    for channel in range(3):
        images[:, channel].copy_(words.bitwise_right_shift_(8) if channel else words)  # the lowest byte
    return images
