"""Linear filters along image axes.

A filter is a banded matrix, applied with `embedding_bag`: each output row is a weighted sum of input
rows, added in a fixed order. A convolution or a matrix product picks its algorithm by batch size and
thread count, and its last bit with it; after rounding down, that bit would be a grey level.
"""

import math
from functools import lru_cache
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import embedding_bag

# NumPy's names: aaa|abcd, dcb|abcd and cba|abcd.
Edge = Literal["edge", "reflect", "symmetric"]


class Taps:
    """For each output position, the input positions that it reads and their weights."""

    def __init__(self, positions: NDArray[np.integer], weights: NDArray[np.floating]) -> None:
        self.positions = torch.tensor(positions, dtype=torch.int32)
        self.weights = torch.tensor(np.broadcast_to(weights, positions.shape), dtype=torch.float32)
        self._last: tuple[object, Tensor, Tensor] = (None, self.positions, self.weights)

    @classmethod
    def from_matrix(cls, matrix: NDArray[np.floating]) -> Taps:
        """Keep each row's entries that are not zero."""
        positions = np.argsort(matrix == 0, axis=1, kind="stable")[
            :, : np.count_nonzero(matrix, axis=1).max()
        ]
        return cls(positions, np.take_along_axis(matrix, positions, axis=1))

    def for_planes(self, count: int, height: int, device: torch.device) -> tuple[Tensor, Tensor]:
        """The taps for `count` planes laid one under another. The next batch will want the same."""
        last = self._last
        if last[0] != (count, height, device):
            starts = torch.arange(count, dtype=torch.int32)[:, None, None] * height
            positions, weights = (starts + self.positions).flatten(0, 1), self.weights.repeat(count, 1)
            self._last = last = ((count, height, device), positions.to(device), weights.to(device))
        return last[1], last[2]


def mix_rows(planes: Tensor, taps: Taps) -> Tensor:
    """Filter float32 ...×H×W down its columns."""
    *outer, height, width = planes.shape
    rows = planes.contiguous().view(-1, width)
    positions, weights = taps.for_planes(len(rows) // height, height, rows.device)
    return embedding_bag(positions, rows, per_sample_weights=weights, mode="sum").view(*outer, -1, width)


def separable(planes: Tensor, down: Taps, across: Taps) -> Tensor:
    return mix_rows(mix_rows(planes.mT, across).mT, down)


def padded_positions(length: int, radius: int, edge: Edge) -> NDArray[np.int64]:
    """The position that each of −radius … length + radius − 1 reads."""
    return np.pad(np.arange(length), radius, mode=edge)


def pad(planes: Tensor, dim: int, before: int, after: int, edge: Edge) -> Tensor:
    """Unlike torch's own, this takes any dtype, and margins wider than the image."""
    positions = torch.from_numpy(np.pad(np.arange(planes.shape[dim]), (before, after), mode=edge)).to(
        planes.device
    )
    margins = [
        planes.index_select(dim, part) for part in (positions[:before], positions[len(positions) - after :])
    ]
    return torch.cat([margins[0], planes, margins[1]], dim)


def stretch_taps(reads: NDArray[np.floating], length: int) -> Taps:
    """Linear interpolation at the positions `reads`, in an axis of `length`."""
    low = np.floor(reads).clip(0, max(0, length - 2)).astype(int)
    share = (reads - low).clip(0, 1)
    return Taps(np.stack([low, np.minimum(low + 1, length - 1)], 1), np.stack([1 - share, share], 1))


def zoom_reads(length: int, zoom: float) -> NDArray[np.float64]:
    """Where each of `length` pixels reads when the centre is enlarged `zoom` times."""
    crop = math.ceil(length / zoom)
    stretched = round(crop * zoom)
    kept = np.arange(length, dtype=np.float64) + (stretched - length) // 2
    return (length - crop) // 2 + kept * (crop - 1) / (stretched - 1)


def gaussian_weights(sigma: float, radius: int) -> NDArray[np.float64]:
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return np.asarray(weights / weights.sum())


@lru_cache(maxsize=64)
def _gaussian_taps(length: int, sigma: float, radius: int, edge: Edge) -> Taps:
    windows = np.lib.stride_tricks.sliding_window_view(padded_positions(length, radius, edge), 2 * radius + 1)
    return Taps(windows, gaussian_weights(sigma, radius))


def gaussian(planes: Tensor, sigma: float, radius: int | None = None, edge: Edge = "edge") -> Tensor:
    """Blur float32 ...×H×W. The radius defaults to four deviations."""
    radius = int(4 * sigma + 0.5) if radius is None else radius
    if radius == 0:
        return planes
    down, across = (_gaussian_taps(length, sigma, radius, edge) for length in planes.shape[-2:])
    return separable(planes, down, across)
