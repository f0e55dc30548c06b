"""The fastest way to run a training step's forward and backward passes on each device."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from robustcheck.training.recipe import Recipe
from robustcheck.training.small_maps import SmallMapConvolutions
from robustcheck.training.wide_convolutions import wide_convolutions

Forward = Callable[[Tensor], Tensor]


def choose_precision(recipe: Recipe, module: nn.Module, device: torch.device) -> str:
    if recipe.precision != "auto":
        return recipe.precision
    if device.type == "cuda":
        return "bf16" if torch.cuda.get_device_capability(device)[0] >= 8 else "fp32"
    is_native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    # Depthwise convolutions are slower in bf16 on a CPU.
    is_dense = all(part.groups == 1 for part in module.modules() if isinstance(part, nn.Conv2d))
    return "bf16" if is_native and is_dense else "fp32"


@contextmanager
def accelerated(module: nn.Module, device: torch.device, precision: str) -> Iterator[Forward]:
    with ExitStack() as stack:
        modes: list[Any] = [
            torch.autocast(device.type, torch.bfloat16, precision == "bf16", cache_enabled=False)
        ]
        if device.type == "cpu" and precision == "fp32":
            modes += [stack.enter_context(wide_convolutions()), SmallMapConvolutions()]
        graphs: dict[torch.Size, Forward] = {}

        def forward(inputs: Tensor) -> Tensor:
            with ExitStack() as entered:
                for mode in modes:
                    entered.enter_context(mode)
                if not (inputs.is_cuda and module.training):
                    return _Scores(module)(inputs)  # type: ignore[no-any-return]
                if inputs.shape not in graphs:
                    graphs[inputs.shape] = _graphed(module, inputs)
                return graphs[inputs.shape](inputs)

        yield forward


class _Scores(nn.Module):
    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, inputs: Tensor) -> Tensor:
        output = self.module(inputs)
        scores: Tensor = output[0] if isinstance(output, tuple) else output  # Some have a second head.
        return scores.float()


def _graphed(module: nn.Module, inputs: Tensor) -> Forward:
    """Small images leave a GPU waiting for each kernel's launch. A CUDA graph launches them all at once."""
    buffers = [(each, each.clone()) for each in module.buffers()]
    random = torch.cuda.get_rng_state(inputs.device)
    try:
        graph: Any = torch.cuda.make_graphed_callables(
            _Scores(module), (inputs.clone(),), allow_unused_input=True
        )
    except RuntimeError:  # Not every architecture can be captured.
        graph = _Scores(module)
    # Capturing runs a few steps, which must leave no mark: a resumed training captures at other steps.
    for buffer, before in buffers:
        buffer.copy_(before)
    torch.cuda.set_rng_state(random, inputs.device)
    return graph  # type: ignore[no-any-return]
