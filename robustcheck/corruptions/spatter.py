"""Drops of water or mud on the lens."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad as pad_with

from robustcheck.corruptions.filters import gaussian, pad
from robustcheck.corruptions.pixels import truncated
from robustcheck.corruptions.randomness import Randomness
from robustcheck.corruptions.registry import Amount, Share, corruption

_FARTHEST = 20
_BOX = ((1, 1, 1),) * 3
_SOBEL = ((-1, 0, 1), (-2, 0, 2), (-1, 0, 1))
_RELIEF = ((-2, -1, 0), (-1, 1, 1), (0, 1, 2))


@corruption("weather")
def spatter(
    images: Tensor,
    random: Randomness,
    mean: Share,
    spread: Share,
    sigma: Amount,
    cut: Amount,
    strength: Amount,
    kind: Literal["water", "mud"],
) -> Tensor:
    liquid = torch.threshold_(
        gaussian(random.normal(*images.shape[2:]).mul_(spread).add_(mean), sigma), cut, 0
    )
    levels = images.float()
    if kind == "mud":
        cover = torch.threshold_(gaussian(liquid.sign(), strength), 0.8, 0)[:, None]
        return truncated(levels.mul_(1 - cover).add_(cover * levels.new_tensor([63, 42, 20])[:, None, None]))
    depth = liquid.mul_(255).to(torch.int32).bitwise_and_(255).to(torch.int16)
    shine = depth.float().mul_(_relief(_distance_to(_canny_edges(depth))))
    shine.mul_(strength / shine.amax((1, 2), keepdim=True).clamp_(min=1))
    return truncated(levels.add_(shine[:, None] * levels.new_tensor([175, 238, 238])[:, None, None]))


def _correlate(
    planes: Tensor, kernel: tuple[tuple[int, ...], ...], edge: Literal["edge", "reflect"]
) -> Tensor:
    height, width = planes.shape[1:]
    padded = pad(pad(planes, 2, 1, 1, edge), 1, 1, 1, edge)
    total = torch.zeros_like(planes)
    for (row, column), weight in np.ndenumerate(kernel):
        if weight:
            total.add_(padded[:, row : row + height, column : column + width] * int(weight))
    return total


def _canny_edges(depth: Tensor) -> Tensor:
    from scipy import ndimage  # Slow to import, and nothing else needs it.

    height, width = depth.shape[1:]
    gx, gy = (
        _correlate(depth, _SOBEL, "edge").int(),
        _correlate(depth, tuple(zip(*_SOBEL, strict=True)), "edge").int(),
    )
    steepness = gx.abs() + gy.abs()
    padded = pad_with(steepness, (1, 1, 1, 1))

    def peak(down: int, right: int, ties: int) -> Tensor:
        """Whether a pixel tops both of its neighbours along one direction."""
        before, after = (padded[:, 1 + s * down :, 1 + s * right :][:, :height, :width] for s in (-1, 1))
        return steepness > torch.maximum(before, after - ties)

    # tan 22.5° is 13573 / 32768, and tan 67.5° is 2 more.
    level, upright = (gy.abs() << 15) < gx.abs() * 13573, (gy.abs() << 15) > gx.abs() * (13573 + 65536)
    slanted, falling = ~(level | upright), (gx ^ gy) < 0
    ridge = (level & peak(0, 1, 1)) | (upright & peak(1, 0, 1))
    ridge |= slanted & ((falling & peak(1, -1, 0)) | (~falling & peak(1, 1, 0)))
    # Weak ridges count only where they join a strong one within the same image.
    within = np.zeros((3, 3, 3), dtype=bool)
    within[1] = True
    chains, count = ndimage.label((ridge & (steepness > 50)).cpu().numpy(), within)
    kept = np.zeros(count + 1, dtype=bool)
    kept[chains[(ridge & (steepness > 150)).cpu().numpy()]] = True
    return torch.from_numpy(kept.take(chains)).to(depth.device)


def _distance_to(edges: Tensor) -> Tensor:
    """Euclidean, and at most `_FARTHEST`: squared distances add up axis by axis."""
    squares = (~edges).to(torch.int16).mul_(_FARTHEST**2)
    for _ in range(2):
        length = squares.shape[1]
        padded = pad_with(squares, (0, 0, _FARTHEST, _FARTHEST), value=_FARTHEST**2)
        for step in range(1, min(_FARTHEST, length)):
            either = torch.minimum(*(padded.narrow(1, _FARTHEST + way * step, length) for way in (-1, 1)))
            torch.minimum(squares, either.add_(step**2), out=squares)
        squares = squares.mT.contiguous()
    return squares.float().sqrt_()


def _relief(distances: Tensor) -> Tensor:
    """Distances from the drops' outlines, equalised and lit from one side."""
    steps = _correlate(distances, _BOX, "reflect").div_(9).add_(1e-5).long().flatten(1)
    counts = steps.new_zeros(len(steps), _FARTHEST + 1).scatter_add_(1, steps, torch.ones_like(steps))
    lowest = counts.gather(1, steps.amin(1, keepdim=True))
    table = (255 * (counts.cumsum(1) - lowest) / (steps.shape[1] - lowest).clamp(min=1)).round()
    lit = _correlate(table.gather(1, steps).view_as(distances), _RELIEF, "reflect").clamp_(0, 255)
    return _correlate(lit, _BOX, "reflect").div_(9).round_()
