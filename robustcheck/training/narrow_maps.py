"""A way around a fault in the CPU's bf16 convolutions."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode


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
