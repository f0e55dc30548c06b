"""3×3 convolutions with a quarter of the multiplications: Winograd's F(4×4, 3×3), in float32.

On a processor with AVX2, torch's direct convolution already runs at peak arithmetic, so only doing less
arithmetic helps. cuDNN picks this same algorithm on GPUs. Results differ from the direct sum's by about
one part in a million, two or three times that sum's own rounding error.
"""

from collections.abc import Iterator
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


def untransformed(slopes: Tensor) -> Tensor:
    """From the gradient of a transformed kernel to that of its weight."""
    return (_KERNEL.T @ slopes.view(36, -1)).view(3, 3, *slopes.shape[1:]).permute(3, 2, 1, 0)


def tiles_of(maps: Tensor, weight: Tensor) -> int:
    """In the whole batch; 0 where they would be mostly padding, or one image's too many for the cache."""
    tiles = -(-maps.shape[2] // 4) * -(-maps.shape[3] // 4)
    mostly_image = maps.shape[2] * maps.shape[3] >= 0.7 * 16 * tiles
    return len(maps) * tiles if mostly_image and 36 * tiles * max(weight.shape[:2]) <= 4 * _CHUNK else 0


def convolve(maps: Tensor, weight: Tensor, bias: Tensor | None, kernel: Tensor) -> Tensor:
    """With stride 1 and padding 1. `kernel` is `transformed(weight)`."""
    if tiles_of(maps, weight) < 16:
        return conv2d(maps, weight, bias, padding=1)
    result = maps.new_empty(len(maps), *maps.shape[2:], len(weight)).permute(0, 3, 1, 2)
    convolve_into(result, maps, kernel, bias)
    return result


def convolve_into(result: Tensor, maps: Tensor, kernel: Tensor, bias: Tensor | None = None) -> None:
    for target, part in _parts(kernel, result, maps):
        products = torch.bmm(_spread(part), kernel)
        if bias is not None:
            products[7] += bias  # The value at (1, 1) enters all 16 outputs with a weight of 1.
        outputs = torch.matmul(_OUTPUT, (_OUTPUT @ products.view(6, -1)).view(4, 6, -1))
        whole = _whole_tiles(target, keep=False)
        _by_tile(whole).copy_(outputs.view(_by_tile(whole).shape))
        if whole is not target:
            target.copy_(whole[:, : target.shape[1], : target.shape[2]])


def gradients_into(result: Tensor, maps: Tensor, slopes: Tensor, kernel: Tensor) -> Tensor:
    """From the outputs' gradient: that of `maps` goes into `result`, and that of `kernel` is returned."""
    total = None
    for target, part, slope in _parts(kernel, result, maps, slopes):
        tiles = _by_tile(whole := _whole_tiles(slope)).reshape(4, 4, -1)
        products = (_OUTPUT.T @ torch.matmul(_OUTPUT.T, tiles).view(4, -1)).view(36, -1, kernel.shape[2])
        inputs = _spread(part).mT
        total = torch.bmm(inputs, products) if total is None else total.baddbmm_(inputs, products)
        # The way of _spread, backwards: where tiles overlap, their parts add up.
        count, height, width, _ = whole.shape
        columns = _INPUT.T @ torch.bmm(products, kernel.mT).view(6, -1)
        rows = _overlaid(columns.view(6, -1, width // 4, kernel.shape[1]))
        padded = _overlaid((_INPUT.T @ rows.view(6, -1)).view(6, count, height // 4, -1))
        target.copy_(
            padded.view(count, height + 2, width + 2, -1)[:, 1 : 1 + part.shape[1], 1 : 1 + part.shape[2]]
        )
    return torch.zeros_like(kernel) if total is None else total


def _parts(kernel: Tensor, *batches: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """A few images of each batch at a time, as N×H×W×C."""
    count, _, height, width = batches[0].shape
    # Each part reads the whole kernel, so a large kernel is worth large parts.
    step = max(
        1, max(_CHUNK, kernel.numel() // 2) // (36 * -(-height // 4) * -(-width // 4) * kernel.shape[1])
    )
    for start in range(0, count, step):
        yield tuple(each[start : start + step].permute(0, 2, 3, 1) for each in batches)


def _spread(part: Tensor) -> Tensor:
    """Each 6×6 tile's transform, as 36×tiles×channels."""
    _, height, width, channels = part.shape
    padded = pad(part, (0, 0, 1, 1 + -width % 4, 1, 1 + -height % 4))
    rows = _INPUT @ padded.unfold(1, 6, 4).permute(4, 0, 1, 2, 3).reshape(6, -1)
    columns = rows.view(-1, padded.shape[2], channels).unfold(1, 6, 4).permute(3, 0, 1, 2).reshape(6, -1)
    return (_INPUT @ columns).view(36, -1, channels)


def _overlaid(strips: Tensor) -> Tensor:
    """From 6×N×strips×C to N×length×C, where a strip starts at every fourth place."""
    result = strips.new_empty(strips.shape[1], 4 * strips.shape[2] + 2, strips.shape[3])
    windows = result.unfold(1, 6, 4).permute(3, 0, 1, 2)
    windows[:4] = strips[:4]
    result[:, -2:] = 0
    windows[4:] += strips[4:]
    return result


def _whole_tiles(part: Tensor, keep: bool = True) -> Tensor:
    count, height, width, channels = part.shape
    below, beside = -height % 4, -width % 4
    if not (below or beside):
        return part
    return (
        pad(part, (0, 0, 0, beside, 0, below))
        if keep
        else part.new_empty(count, height + below, width + beside, channels)
    )


def _by_tile(whole: Tensor) -> Tensor:
    """A view by column and row within a tile, image, the tile's row and column, and channel."""
    return torch.unflatten(torch.unflatten(whole, 2, (-1, 4)), 1, (-1, 4)).permute(4, 2, 0, 1, 3, 5)
