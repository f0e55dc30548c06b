"""Weather and light."""

from torch import Tensor

from robustcheck.corruptions.pixels import rounded
from robustcheck.corruptions.registry import Share, corruption


@corruption("weather")
def dimming(images: Tensor, amount: Share) -> Tensor:
    return rounded(images.float().mul_(1 - amount))
