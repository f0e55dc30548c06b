"""Changes of light and colour. Those defined in HSV are worked out directly in RGB."""

import torch
from torch import Tensor

from robustcheck.corruptions.pixels import rounded, truncated
from robustcheck.corruptions.registry import Amount, Share, corruption


@corruption("weather")
def dimming(images: Tensor, amount: Share) -> Tensor:
    return rounded(images.float().mul_(1 - amount))


@corruption("weather")
def brightness(images: Tensor, amount: Share) -> Tensor:
    # Black has no hue to keep: counting it as the darkest grey makes it turn grey.
    value = images.amax(1, keepdim=True)
    lifted = value.clamp(min=1)
    gain = value.float().add_(255 * amount).clamp_(max=255).div_(lifted.float())
    return truncated((images + (lifted - value)).float().mul_(gain))


@corruption("digital")
def contrast(images: Tensor, factor: Amount) -> Tensor:
    levels = images.float()
    # Whole-number sums are exact, and so the same in any order.
    mean = levels.sum(3, keepdim=True).long().sum(2, keepdim=True) / images.shape[2:].numel()
    return truncated(levels.mul_(factor).add_(mean * (1 - factor)))


@corruption("digital")
def saturate(images: Tensor, factor: Amount, offset: Share) -> Tensor:
    value = images.amax(1, keepdim=True).float()
    spread = value - images.amin(1, keepdim=True)
    new_spread = torch.minimum((spread * factor).add_(value * offset), value)
    below = value - images.float()
    # Grey has hue 0, which is red: green and blue are the ones to fall.
    below[:, 1:].add_((1 - spread).clamp_(min=0))
    return truncated(below.mul_(new_spread.div_(spread.clamp_(min=1)).neg_()).add_(value))
