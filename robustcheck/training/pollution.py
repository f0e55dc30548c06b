"""Corrupting a share of the training images."""

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor

from robustcheck.training.recipe import Pollution


class Polluter:
    """Each corruption of a mix has images of its own, the same in every epoch.

    Their noise is the same too, unless it is redrawn. A smaller share's images are among a larger one's.
    """

    def __init__(self, count: int, mix: Sequence[Pollution], seed: int) -> None:
        self.mix = mix
        self._seed = seed
        order = torch.randperm(count, generator=torch.Generator().manual_seed(seed))
        ends = [round(share * count) for share in accumulate(each.share for each in mix)]
        self._kinds = torch.full((count,), -1)
        for kind, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
            self._kinds[order[start:end]] = kind

    def apply(self, images: Tensor, places: Tensor, epoch: int) -> Tensor:
        """`images` are those at `places` of the whole set."""
        for kind, pollution in enumerate(self.mix):
            chosen = (self._kinds[places] == kind).nonzero()[:, 0].to(images.device)
            seed = self._seed + (epoch << 32) * pollution.redraw
            images = images.index_copy(0, chosen, pollution.treatment.apply(images[chosen], seed))
        return images
