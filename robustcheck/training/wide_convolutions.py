"""Winograd's algorithm for a CPU's training steps: forwards, and for both gradients."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from robustcheck.models.feeding import lane_pool
from robustcheck.models.standins import winograd


@contextmanager
def wide_convolutions() -> Iterator[TorchFunctionMode]:
    # Its steps are too small to share among cores, so each core takes a part of the batch.
    with lane_pool(lanes := torch.get_num_threads()) as pool:
        yield _Mode(pool, lanes)


class _Mode(TorchFunctionMode):
    def __init__(self, pool: ThreadPoolExecutor, lanes: int) -> None:
        super().__init__()
        self.pool, self.lanes = pool, lanes

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func is torch.conv2d and tuple(args[2:]) == (None, (1, 1), (1, 1), (1, 1), 1):
            maps, weight = args[:2]
            # The kernels are transformed anew in each step, which only many tiles pay for.
            if winograd.suits(weight) and winograd.tiles_of(maps, weight) >= max(128, 32 * self.lanes):
                return _Convolution.apply(maps, weight, self)
        return func(*args, **(kwargs or {}))


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, maps: Tensor, weight: Tensor, mode: _Mode) -> Tensor:
        maps, kernel = maps.detach(), winograd.transformed(weight)
        context.save_for_backward(maps)
        context.kernel, context.mode = kernel, mode
        result = maps.new_empty(len(maps), *maps.shape[2:], len(weight)).permute(0, 3, 1, 2)
        parts = (each.tensor_split(mode.lanes) for each in (result, maps))
        list(mode.pool.map(partial(winograd.convolve_into, kernel=kernel), *parts))
        return result.detach()

    @staticmethod
    def backward(context: Any, *slopes: Tensor) -> tuple[Tensor, Tensor, None]:
        (maps,), mode = context.saved_tensors, context.mode
        result = torch.empty_like(maps, memory_format=torch.channels_last)
        parts = (each.tensor_split(mode.lanes) for each in (result, maps, slopes[0]))
        first, *others = mode.pool.map(partial(winograd.gradients_into, kernel=context.kernel), *parts)
        for other in others:
            first += other
        return result, winograd.untransformed(first), None
