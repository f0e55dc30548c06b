"""A faster way through the convolutions at the end of a network that is fed small images.

At 32×32, the last stages of an ImageNet architecture see maps of 2×2 or 1×1. Most of each kernel then
lies on padding, and the CPU's backward kernels spend over half of a training step there. The same
sums, written as a matrix product over the taps that touch a pixel, cost a fraction of that.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear, unfold
from torch.overrides import TorchFunctionMode


class SmallMapConvolutions(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func is torch.conv2d and len(args) == 7 and all(isinstance(part, tuple) for part in args[3:6]):
            maps, weight, groups = args[0], args[1], args[6]
            pixels = maps.shape[2] * maps.shape[3]
            depthwise = groups == maps.shape[1] == len(weight)
            if (depthwise and pixels <= 16) or (groups == 1 and pixels <= min(4, weight.shape[2:].numel())):
                return _as_product(*args)
        return func(*args, **(kwargs or {}))


def _as_product(
    maps: Tensor, weight: Tensor, bias: Tensor | None, stride: Any, padding: Any, dilation: Any, groups: int
) -> Tensor:
    reach, used, shape = _reach(maps.shape[2:], weight.shape[2:], stride, padding, dilation)
    pixels = maps.permute(0, 2, 3, 1).flatten(1, 2)  # image, input pixel, channel
    taps = weight.permute(0, 2, 3, 1).flatten(1, 2)  # filter, tap, channel
    if groups > 1:
        mixing = torch.einsum("tpq,ct->cpq", reach, taps[..., 0]).contiguous()
        result = torch.bmm(mixing, pixels.permute(2, 1, 0).contiguous())
        if result.requires_grad:  # Otherwise the backward product copies each channel on its own.
            result.register_hook(Tensor.contiguous)
        result = result.permute(2, 1, 0)
    else:
        patches = torch.einsum("tpq,nqc->nptc", reach[used], pixels)
        result = linear(patches.flatten(2), taps[:, used].flatten(1))
    if bias is not None:
        result = result + bias
    return result.contiguous().view(len(maps), *shape, -1).permute(0, 3, 1, 2)


@cache
def _reach(
    size: torch.Size, kernel: torch.Size, stride: Any, padding: Any, dilation: Any
) -> tuple[Tensor, slice, list[int]]:
    """Whether tap t of output p reads input q; the span of taps that read anything; the output's size."""
    each_input = torch.eye(size.numel()).view(-1, 1, *size)
    reach = unfold(each_input, tuple(kernel), dilation, padding, stride).permute(1, 2, 0).contiguous()
    used = reach.flatten(1).any(1).nonzero()
    shape = torch.conv2d(each_input, torch.zeros(1, 1, *kernel), None, stride, padding, dilation).shape[2:]
    return reach, slice(int(used[0]), int(used[-1]) + 1), list(shape)
