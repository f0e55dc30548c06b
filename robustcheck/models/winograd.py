"""3×3 convolutions with a quarter of the multiplications: Winograd's F(4×4, 3×3), in float32.

On a processor with AVX2, torch's direct convolution already runs at peak arithmetic, so only doing less
arithmetic helps. cuDNN picks this same algorithm on GPUs. Results differ from the direct sum's by about
one part in a million, two or three times that sum's own rounding error.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import conv2d, pad

# Transformed values handled at a time, few enough to stay in the cache.
_CHUNK = 500_000


def _evaluation(terms: int) -> Any:
    """Evaluates a polynomial at 0, 1, −1, 1/2, −2 and infinity: the points that round the least."""
    return np.vstack([np.vander([0, 1, -1, 0.5, -2], terms, increasing=True), np.eye(terms)[-1]])


_INPUT, _KERNEL, _OUTPUT = (
    torch.tensor(matrix, dtype=torch.float32, device="cpu")
    for matrix in (np.linalg.inv(_evaluation(6)).T, np.kron(_evaluation(3), _evaluation(3)), _evaluation(4).T)
)


def suits(weight: Tensor) -> bool:
    """With few channels the transforms cost more than they save; with many, the kernels grow too large."""
    return weight.shape[2:] == (3, 3) and all(64 <= channels <= 512 for channels in weight.shape[:2])


def transformed(weight: Tensor) -> Tensor:
    return (_KERNEL @ weight.permute(3, 2, 1, 0).reshape(9, -1)).view(36, -1, len(weight))


def convolve(maps: Tensor, weight: Tensor, bias: Tensor | None, kernel: Tensor) -> Tensor:
    """With stride 1 and padding 1. `kernel` is `transformed(weight)`."""
    count, channels, height, width = maps.shape
    down, across = -(-height // 4), -(-width // 4)
    mostly_image = height * width >= 0.7 * 16 * down * across
    fits = 36 * down * across * max(weight.shape[:2]) <= 4 * _CHUNK
    if not (mostly_image and fits and count * down * across >= 16):
        return conv2d(maps, weight, bias, padding=1)
    result = maps.new_empty(count, down, 4, across, 4, len(weight))
    # Each part reads the whole kernel, so a large kernel is worth large parts.
    step = max(1, max(_CHUNK, kernel.numel() // 2) // (36 * down * across * channels))
    for part, target in zip(maps.permute(0, 2, 3, 1).split(step), result.split(step), strict=True):
        padded = pad(part, (0, 0, 1, 4 * across + 1 - width, 1, 4 * down + 1 - height))
        rows = _INPUT @ padded.unfold(1, 6, 4).permute(4, 0, 1, 2, 3).reshape(6, -1)
        columns = rows.view(-1, 4 * across + 2, channels).unfold(1, 6, 4).permute(3, 0, 1, 2).reshape(6, -1)
        products = torch.bmm((_INPUT @ columns).view(36, -1, channels), kernel)
        if bias is not None:
            products[7] += bias  # The value at (1, 1) enters all 16 outputs with a weight of 1.
        outputs = torch.matmul(_OUTPUT, (_OUTPUT @ products.view(6, -1)).view(4, 6, -1))
        target.copy_(outputs.view(4, 4, len(part), down, across, -1).permute(2, 3, 1, 4, 0, 5))
    cut = result.view(count, 4 * down, 4 * across, -1)[:, :height, :width]
    return cut.contiguous().permute(0, 3, 1, 2)
