"""Blur: each pixel is mixed with its neighbours."""

from typing import Annotated

from pydantic import AfterValidator, Field
from torch import Tensor

from robustcheck.corruptions.filters import gaussian
from robustcheck.corruptions.pixels import rounded, truncated
from robustcheck.corruptions.registry import Amount, corruption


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
