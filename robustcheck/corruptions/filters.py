"""Linear filters along image axes.

A filter is a banded matrix, applied with `embedding_bag`: each output row is a weighted sum of input
rows, added in a fixed order. A convolution or a matrix product picks its algorithm by batch size and
thread count, and its last bit with it; after rounding down, that bit would be a grey level.
"""

from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import embedding_bag

# NumPy's names: aaa|abcd, dcb|abcd and cba|abcd.
Edge = Literal["edge", "reflect", "symmetric"]


class Taps(NamedTuple):
    """For each output position, the input positions that it reads and their weights."""

    positions: Tensor
    weights: Tensor

    @classmethod
    def of(cls, positions: NDArray[np.integer], weights: NDArray[np.floating]) -> "Taps":
        weights = np.broadcast_to(weights, positions.shape)
        return cls(torch.tensor(positions, dtype=torch.int32), torch.tensor(weights, dtype=torch.float32))


def mix_rows(planes: Tensor, taps: Taps) -> Tensor:
    """Filter float32 ...×H×W down its columns."""
    *outer, height, width = planes.shape
    rows = planes.reshape(-1, width).contiguous()
    starts = torch.arange(0, len(rows), height, dtype=torch.int32, device=rows.device)
    positions = (starts[:, None, None] + taps.positions.to(rows.device)).flatten(0, 1)
    weights = taps.weights.to(rows.device).repeat(len(starts), 1)
    return embedding_bag(positions, rows, per_sample_weights=weights, mode="sum").view(*outer, -1, width)


def separable(planes: Tensor, down: Taps, across: Taps) -> Tensor:
    return mix_rows(mix_rows(planes.mT, across).mT, down)


def padded_positions(length: int, radius: int, edge: Edge) -> NDArray[np.int64]:
    """The position that each of −radius … length + radius − 1 reads."""
    return np.pad(np.arange(length), radius, mode=edge)


def gaussian_weights(sigma: float, radius: int) -> NDArray[np.float64]:
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return np.asarray(weights / weights.sum())


@lru_cache(maxsize=64)
def _gaussian_taps(length: int, sigma: float, radius: int, edge: Edge) -> Taps:
    windows = np.lib.stride_tricks.sliding_window_view(padded_positions(length, radius, edge), 2 * radius + 1)
    return Taps.of(windows, gaussian_weights(sigma, radius))


def gaussian(planes: Tensor, sigma: float, radius: int | None = None, edge: Edge = "edge") -> Tensor:
    """Blur float32 ...×H×W. The radius defaults to four deviations."""
    radius = int(4 * sigma + 0.5) if radius is None else radius
    if radius == 0:
        return planes
    down, across = (_gaussian_taps(length, sigma, radius, edge) for length in planes.shape[-2:])
    return separable(planes, down, across)
