"""3×3 convolutions with a quarter of the multiplications: Winograd's F(4×4, 3×3), in float32.

On a processor with AVX2, torch's direct convolution already runs at peak arithmetic, so only doing less
arithmetic helps. cuDNN picks this same algorithm on GPUs. Results differ from the direct sum's by about
one part in a million, two or three times that sum's own rounding error.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from torch.overrides import TorchFunctionMode

# Transformed values handled at a time, few enough to stay in the cache.
_CHUNK = 500_000


def _evaluation(terms: int) -> Any:
    """Evaluates a polynomial at 0, 1, −1, 1/2, −2 and infinity: the points that round the least."""
    return np.vstack([np.vander([0, 1, -1, 0.5, -2], terms, increasing=True), np.eye(terms)[-1]])


_INPUT, _KERNEL, _OUTPUT = (
    torch.tensor(np.kron(matrix, matrix), dtype=torch.float32, device="cpu")
    for matrix in (np.linalg.inv(_evaluation(6)).T, _evaluation(3), _evaluation(4).T)
)


# For each weight that qualifies, its transformed kernel, made on first use.
Kernels = dict[Tensor, Tensor | None]


def winograd_kernels(module: nn.Module, device: torch.device) -> Kernels:
    """Empty where there is nothing to gain. Valid for as long as the weights stay the same."""
    if device.type != "cpu" or torch.backends.cpu.get_cpu_capability() != "AVX2":
        return {}
    # With few channels the transforms cost more than they save; with many, the kernels grow too large.
    return {
        weight: None
        for weight in module.parameters()
        if weight.shape[2:] == (3, 3) and all(64 <= channels <= 512 for channels in weight.shape[:2])
    }


class WinogradConvolutions(TorchFunctionMode):
    def __init__(self, kernels: Kernels) -> None:
        super().__init__()
        self._kernels = kernels

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        plain = func is torch.conv2d and tuple(args[3:]) == ((1, 1), (1, 1), (1, 1), 1)
        if not (plain and args[1] in self._kernels and _suits(args[0], args[1])):
            return func(*args, **(kwargs or {}))
        maps, weight, bias = args[:3]
        kernel = self._kernels[weight]
        if kernel is None:
            kernel = (_KERNEL @ weight.permute(2, 3, 1, 0).reshape(9, -1)).view(36, -1, len(weight))
            self._kernels[weight] = kernel
        result = _convolve(maps, kernel)
        return result if bias is None else result.add_(bias[:, None, None])


def _tiles(maps: Tensor) -> tuple[int, int]:
    return -(-maps.shape[2] // 4), -(-maps.shape[3] // 4)


def _suits(maps: Tensor, weight: Tensor) -> bool:
    if not maps.is_contiguous(memory_format=torch.channels_last) or maps.shape[1] != weight.shape[1]:
        return False
    down, across = _tiles(maps)
    mostly_image = maps.shape[2] * maps.shape[3] >= 0.7 * 16 * down * across
    fits = 36 * down * across * max(weight.shape[:2]) <= 4 * _CHUNK
    return mostly_image and fits and len(maps) * down * across >= 16 and maps.dtype == torch.float32


def _convolve(maps: Tensor, kernel: Tensor) -> Tensor:
    count, channels, height, width = maps.shape
    down, across = _tiles(maps)
    result = maps.new_empty(count, down, 4, across, 4, kernel.shape[2])
    step = max(1, _CHUNK // (36 * down * across * channels))
    for part, target in zip(maps.permute(0, 2, 3, 1).split(step), result.split(step), strict=True):
        padded = pad(part, (0, 0, 1, 4 * across + 1 - width, 1, 4 * down + 1 - height))
        tiles = padded.unfold(1, 6, 4).unfold(2, 6, 4).permute(4, 5, 0, 1, 2, 3).reshape(36, -1)
        products = torch.bmm((_INPUT @ tiles).view(36, -1, channels), kernel)
        outputs = (_OUTPUT @ products.view(36, -1)).view(4, 4, len(part), down, across, -1)
        target.copy_(outputs.permute(2, 3, 0, 4, 1, 5))
    return result.view(count, 4 * down, 4 * across, -1)[:, :height, :width].contiguous().permute(0, 3, 1, 2)
