"""Between uint8 images and the float32 grey levels, 0 to 255, that corruptions compute in."""

import torch
from torch import Tensor

# float32 sums land a hair under a whole number as often as on it. Without this error_budget a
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
