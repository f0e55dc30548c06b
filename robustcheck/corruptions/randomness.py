"""Random numbers that depend on an image's own pixels and a label, and on nothing else.

Each image gets a 64-bit key, and its stream is SplitMix64 from that key. That generator is a pure
function of a counter, so a whole batch is drawn in a few integer operations which give the same
bits on every device and in every version of torch.
"""

import math
from functools import cache, cached_property

import numpy as np
import torch
import xxhash
from torch import Tensor

LEVELS = 1 << 16

# SplitMix64's constants, as the signed integers that torch computes in.
_STEP = 0x9E3779B97F4A7C15 - (1 << 64)
_MULTIPLIERS = (0xBF58476D1CE4E5B9 - (1 << 64), 0x94D049BB133111EB - (1 << 64))


class Randomness:
    """One stream per image. Each draw has the shape N×`shape` and continues the streams."""

    def __init__(self, images: Tensor, label: str) -> None:
        self._images = images
        self.label = label
        self._drawn = 0

    @cached_property
    def keys(self) -> Tensor:
        """One int64 per image, for seeding a generator of another kind."""
        salt = xxhash.xxh3_64_intdigest(f"{self.label} {tuple(self._images.shape[1:])}".encode())
        rows = self._images.flatten(1).contiguous().cpu().numpy()
        keys = np.array([xxhash.xxh3_64_intdigest(row, salt) for row in rows], dtype=np.uint64)
        return torch.from_numpy(keys.view(np.int64)).to(self._images.device)

    def levels(self, *shape: int) -> Tensor:
        """Uniform int32 values from 0 to 65,535."""
        count = math.prod(shape)
        words = self._words(-(-count // 4))
        return words.view(torch.uint16)[:, :count].to(torch.int32).reshape(-1, *shape)

    def uniform(self, *shape: int, low: float = 0.0, high: float = 1.0) -> Tensor:
        step = (high - low) / LEVELS
        return self.levels(*shape).float().mul_(step).add_(low + step / 2)

    def normal(self, *shape: int) -> Tensor:
        """Standard normal values, cut at 4.3 deviations."""
        return look_up(normal_quantiles(), self.levels(*shape))

    def _words(self, count: int) -> Tensor:
        counter = torch.arange(self._drawn + 1, self._drawn + count + 1, device=self._images.device)
        self._drawn += count
        state = self.keys[:, None] + counter.mul_(_STEP)
        _fold(state, 30).mul_(_MULTIPLIERS[0])
        _fold(state, 27).mul_(_MULTIPLIERS[1])
        return _fold(state, 31)


def _fold(state: Tensor, shift: int) -> Tensor:
    # The mask makes torch's signed shift an unsigned one.
    return state.bitwise_xor_((state >> shift).bitwise_and_((1 << (64 - shift)) - 1))


@cache
def normal_quantiles() -> Tensor:
    """The standard normal value that each level stands for."""
    quantiles: Tensor = torch.special.ndtri((torch.arange(LEVELS, dtype=torch.float64) + 0.5) / LEVELS)
    return quantiles.float()


def look_up(table: Tensor, positions: Tensor) -> Tensor:
    return table.to(positions.device).index_select(0, positions.reshape(-1)).view(positions.shape)
