"""The fastest way to run a training step's forward and backward passes on each device."""

import gc
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from robustcheck.models.devices import true_fp32
from robustcheck.training.faulty_kernels import NarrowMapsInFloat32, ThinShortcutsUnstrided, is_thin_shortcut
from robustcheck.training.recipe import Recipe
from robustcheck.training.small_maps import SmallMapConvolutions
from robustcheck.training.wide_convolutions import wide_convolutions

Forward = Callable[[Tensor], Tensor]


def choose_precision(recipe: Recipe, module: nn.Module, device: torch.device) -> str:
    if recipe.precision != "auto":
        return recipe.precision
    if device.type == "cuda":
        return "bf16" if torch.cuda.get_device_capability(device)[0] >= 8 else "fp32"
    is_native = device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)
    # Depthwise convolutions are slower in bf16 on a CPU.
    is_dense = all(part.groups == 1 for part in module.modules() if isinstance(part, nn.Conv2d))
    return "bf16" if is_native and is_dense else "fp32"


@contextmanager
def accelerated(
    module: nn.Module, device: torch.device, precision: str, usual_batch: int
) -> Iterator[Forward]:
    with ExitStack() as stack:
        modes: list[Any] = [
            torch.autocast(device.type, torch.bfloat16, precision == "bf16", cache_enabled=False)
        ]
        if precision == "fp32":
            stack.enter_context(true_fp32(device))
        if device.type == "cpu" and any(map(is_thin_shortcut, module.modules())):
            modes.append(ThinShortcutsUnstrided())
        if device.type == "cpu" and precision == "fp32":
            modes += [stack.enter_context(wide_convolutions()), SmallMapConvolutions()]
        if device.type == "cpu" and precision == "bf16":
            modes.append(NarrowMapsInFloat32())
        if device.type == "cuda":
            # Gradients are summed on the stream of the capture, which is correct, and torch warns of it.
            stack.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", "The AccumulateGrad node")
        graphs: list[Forward] = []
        stack.callback(graphs.clear)

        def forward(inputs: Tensor) -> Tensor:
            with ExitStack() as entered:
                for mode in modes:
                    entered.enter_context(mode)
                # A module's weights can be in one graph only.
                if not (inputs.is_cuda and module.training and len(inputs) == usual_batch):
                    return _Scores(module).forward(inputs)
                if not graphs:
                    graphs.append(_graphed(module, inputs))
                return graphs[0](inputs)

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
    forward: Any = _Scores(module)
    gc.collect()  # An earlier training's graph must not be freed during the capture.
    if not _waits_for_the_gpu(forward, inputs):
        forward = torch.cuda.make_graphed_callables(forward, (inputs.clone(),), allow_unused_input=True)
    # Those steps must leave no mark: a resumed training captures at another point.
    for buffer, before in buffers:
        buffer.copy_(before)
    torch.cuda.set_rng_state(random, inputs.device)
    return forward  # type: ignore[no-any-return]


def _waits_for_the_gpu(forward: Forward, inputs: Tensor) -> bool:
    """Such a module cannot be captured, and a capture that fails cannot be undone."""
    before = torch.cuda.get_sync_debug_mode()
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            torch.cuda.set_sync_debug_mode("error")
            forward(inputs)
    except RuntimeError:  # Any other fault recurs in the step itself.
        return True
    finally:
        torch.cuda.set_sync_debug_mode(before)
    return False
