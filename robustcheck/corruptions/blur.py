"""Blur: each pixel is mixed with its neighbours."""

from collections import Counter
from functools import lru_cache
from itertools import product
from typing import Annotated

import numpy as np
import torch
from pydantic import AfterValidator, Field
from torch import Tensor
from torch.nn.functional import embedding_bag

from robustcheck.corruptions.filters import (
    Taps,
    gaussian,
    gaussian_weights,
    mix_rows,
    pad,
    padded_positions,
    stretch_taps,
    zoom_reads,
)
from robustcheck.corruptions.pixels import rounded, truncated
from robustcheck.corruptions.randomness import LEVELS, Randomness, look_up
from robustcheck.corruptions.registry import Amount, Positive, Share, Steps, corruption
from robustcheck.corruptions.streak import streak

# On a CPU these stay in the cache. On a GPU, each round costs dozens of kernel launches.
_CPU_TAPS, _GPU_TAPS = 200_000, 4_000_000
_CPU_BARS, _GPU_BARS = 2_000_000, 50_000_000


def _odd(size: int) -> int:
    if size % 2 == 0:
        raise ValueError("should be odd")
    return size


@corruption("blur")
def gaussian_blur(images: Tensor, sigma: Amount) -> Tensor:
    return truncated(gaussian(images.float(), sigma))


@corruption("blur")
def kernel_blur(images: Tensor, size: Annotated[int, Field(ge=1, le=1001), AfterValidator(_odd)]) -> Tensor:
    return rounded(gaussian(images.float(), 0.15 * size + 0.35, size // 2, "reflect"))


@corruption("blur")
def motion_blur(images: Tensor, random: Randomness, radius: Steps, sigma: Positive) -> Tensor:
    return truncated(streak(images, random, radius, sigma, centre=0))


@corruption("blur")
def defocus_blur(images: Tensor, radius: Annotated[float, Field(ge=0, le=50)], soften: Positive) -> Tensor:
    """A disk is a stack of centred bars, so its sum needs a few taps a row, not one for each pixel."""
    height, width = images.shape[2:]
    halves, taps = _disk_taps(height, radius, soften)
    reach = halves[-1]
    planes = pad(images.flatten(0, 1), 2, reach, reach, "reflect").flatten(1)
    result = torch.empty_like(images)
    # The bars take several times the planes' room, so few planes go at a time.
    budget = _CPU_BARS if images.is_cpu else _GPU_BARS
    step = min(len(planes), max(1, budget // (len(halves) * planes.shape[1])))
    room = planes.new_zeros(step, len(halves), planes.shape[1], dtype=torch.float32)
    for part, target in zip(planes.split(step), result.flatten(0, 1).split(step), strict=True):
        bars = room[: len(part)]
        bar = part.to(torch.int16)
        pairs = bar[:, :-1] + bar[:, 1:]
        for half in range(reach + 1):
            if half:  # Two more pixels on the right. What goes wrong at a row's end is in the margin.
                bar = bar[:, :-2].add_(pairs[:, 2 * half - 1 :])
            if half in halves:
                bars[:, halves.index(half), half : part.shape[1] - half] = bar
        blurred = truncated(mix_rows(bars.view(len(part), -1, width + 2 * reach), taps))
        target.copy_(blurred.narrow(2, reach, width))
    return result


@lru_cache(maxsize=32)
def _disk_taps(height: int, radius: float, soften: float) -> tuple[list[int], Taps]:
    """The half-widths of the bars needed, and the taps into those bars laid one under another."""
    edge, margin = (8, 1) if radius <= 8 else (int(radius), 2)
    offsets = np.arange(-edge, edge + 1)
    disk = offsets[:, None] ** 2 + offsets**2 <= radius**2
    kernel = np.pad(disk / disk.sum(), margin, mode="reflect")
    for axis in (0, 1):
        kernel = np.apply_along_axis(np.convolve, axis, kernel, gaussian_weights(soften, margin), "valid")
    # Ripples a thousandth of the disk's height are levelled: they would double the taps, and move no pixel.
    total, unit = kernel.sum(), kernel.max() / 1000
    steps = -np.diff(kernel[:, edge:], append=0)
    rows, widths = np.nonzero(np.abs(steps) > unit)
    weights = steps[rows, widths] * total / (steps[rows, widths] @ (2 * widths + 1))
    halves, slots = np.unique(widths, return_inverse=True)
    reads = padded_positions(height, edge, "reflect")[np.arange(height)[:, None] + rows]
    return halves.tolist(), Taps(slots * height + reads, weights)


@corruption("blur")
def zoom_blur(images: Tensor, step: Share, count: Steps) -> Tensor:
    """Each pixel is one weighted sum: of itself, and of four neighbours in each zoom."""
    height, width = images.shape[2:]
    rows, row_weights, columns, column_weights = _zoom_taps(height, width, step, count, images.device)
    # With the images innermost, one tap serves them all.
    pixels = images.view(1, -1, height * width).mT.contiguous()[0].float()
    band = max(1, (_CPU_TAPS if images.is_cpu else _GPU_TAPS) // columns.numel())
    result = torch.empty_like(images)
    for top in range(0, height, band):
        positions = (rows[top : top + band, None] + columns).flatten(0, 1)
        weights = (row_weights[top : top + band, None] * column_weights).flatten(0, 1)
        sums = truncated(embedding_bag(positions, pixels, per_sample_weights=weights, mode="sum"))
        result.view(pixels.shape[1], -1)[:, top * width : (top + band) * width] = sums.T
    return result


@lru_cache(maxsize=16)
def _zoom_taps(height: int, width: int, step: float, count: int, device: torch.device) -> list[Tensor]:
    """For rows and then for columns: what each tap reads, and its weight."""
    # The original's step carries this rounding, and it decides some crop sizes.
    zooms = [1, *(1 + k * ((1 + step) - 1) for k in range(count))]
    # On small images several zooms come to the same crop.
    repeats = Counter((tuple(zoom_reads(height, zoom)), tuple(zoom_reads(width, zoom))) for zoom in zooms)
    taps = []
    for (row_reads, column_reads), times in repeats.items():
        down, across = stretch_taps(np.array(row_reads), height), stretch_taps(np.array(column_reads), width)
        for i, j in product((0, 1), repeat=2):
            weights = down.weights[:, i] * (times / len(zooms))
            taps.append((down.positions[:, i] * width, weights, across.positions[:, j], across.weights[:, j]))
    return [torch.stack(part, 1).to(device) for part in zip(*taps, strict=True)]


@corruption("blur")
def glass_blur(images: Tensor, random: Randomness, sigma: Amount, reach: Steps, passes: Steps) -> Tensor:
    count, channels, height, width = images.shape
    own = torch.arange(count * height * width, dtype=torch.int32, device=images.device)
    sources = _shuffle_once(random, own.view(count, height, width), reach)
    for _ in range(passes - 1):
        sources = sources.index_select(0, _shuffle_once(random, own.view(count, height, width), reach))
    planes = gaussian(images.transpose(0, 1).contiguous().float(), sigma)
    planes = truncated(planes).reshape(channels, -1)
    shuffled = torch.stack([plane.index_select(0, sources) for plane in planes])
    return truncated(gaussian(shuffled.view(channels, count, height, width).float(), sigma)).transpose(0, 1)


def _shuffle_once(random: Randomness, own: Tensor, reach: int) -> Tensor:
    """For each pixel, numbered in `own`, the one whose value it ends up with.

    The original walks backwards through the image, copying a neighbour into each pixel. A neighbour
    that lies later has been overwritten by then, so its own source must be followed, and so on.
    """
    height, width = own.shape[1:]
    offsets = look_up(_neighbours(width, reach), random.levels(height, width))
    for dim, length in ((1, height), (2, width)):  # The margins are not visited.
        offsets.transpose(1, dim)[:, : reach + 1] = 0
        offsets.transpose(1, dim)[:, max(0, length - reach + 1) :] = 0
    sources = (offsets + own).view(-1)
    if reach == 1:  # Every neighbour lies earlier.
        return sources
    links = torch.maximum(sources, own.view(-1))
    # Each doubling follows twice as far. Few chains are longer than eight.
    for _ in range(3):
        links = links.index_select(0, links)
    while ((further := links.index_select(0, links)) - links).amax() > 0:
        links = further
    return sources.index_select(0, links)


@lru_cache(maxsize=16)
def _neighbours(width: int, reach: int) -> Tensor:
    """The flat offset that each random level stands for."""
    choice = torch.arange(LEVELS) * (2 * reach) ** 2 // LEVELS
    return ((choice // (2 * reach) - reach) * width + choice % (2 * reach) - reach).int()
