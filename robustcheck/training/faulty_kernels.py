"""Ways around faults in the backward passes of the CPU's convolutions."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

_AVX2_FLOATS = 8


class NarrowMapsInFloat32(TorchFunctionMode):
    """Where a map is narrower than the stride, oneDNN reads the weights' gradient from unset memory."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func is torch.conv2d:
            stride = args[3] if len(args) > 3 else (kwargs or {}).get("stride", 1)
            if args[0].shape[-1] < (stride if isinstance(stride, int) else stride[-1]):
                with torch.autocast("cpu", enabled=False):
                    return func(args[0].float(), *args[1:], **(kwargs or {}))
        return func(*args, **(kwargs or {}))


def is_thin_shortcut(layer: nn.Module) -> bool:
    return isinstance(layer, nn.Conv2d) and _is_thin(layer.weight, layer.stride)


def _is_thin(weight: torch.Tensor, stride: Sequence[int]) -> bool:
    return weight.shape[2:] == (1, 1) and weight.shape[1] < _AVX2_FLOATS and max(stride) > 1


class ThinShortcutsUnstrided(TorchFunctionMode):
    """With AVX2, a strided 1×1 convolution of under 8 channels-last inputs overruns its memory going back.

    Taking every nth pixel first gives the same sums with no stride.
    """

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func is torch.conv2d and len(args) == 7 and _is_thin(args[1], args[3]):
            maps, weight, bias, (down, across), (above, beside), *rest = args
            pixels = nn.functional.pad(maps, (beside, beside, above, above))[:, :, ::down, ::across]
            return func(
                pixels.contiguous(memory_format=torch.channels_last), weight, bias, (1, 1), (0, 0), *rest
            )
        return func(*args, **(kwargs or {}))
