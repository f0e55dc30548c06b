"""Faster forms of a module for a CPU. One stands in only if it agrees with the module and beats it."""

import tempfile
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from robustcheck.models import winograd
from robustcheck.models.fusing import fused
from robustcheck.models.outputs import agree, scores_in
from robustcheck.models.runtimes import OnnxModel, onnx_runtime
from robustcheck.models.tracing import Trace, twin_of

Forward = Callable[[Tensor], Tensor]

TRACED_IMAGES = 2


@dataclass(frozen=True)
class StandIn:
    """Several threads may call `forward` at once."""

    name: str
    forward: Forward


def best_stand_in(
    module: nn.Module, traced: Trace, inputs: Tensor, truth: Tensor, seconds: float, threads: int
) -> StandIn | None:
    """The module took `seconds` to give `truth` for `inputs`. A lane has `threads`, and is timed alone."""
    best = None
    seconds *= 0.95
    for build in (_fused, _exported):
        # Exporters fail in many ways, and ONNX Runtime is optional. The module can always run.
        with suppress(Exception):
            if stand_in := build(module, traced, inputs, threads):
                if not agree(stand_in.forward(inputs.clone()), truth):
                    continue
                # The allocator needs a few calls to stop asking the system for memory.
                if (taken := min(_seconds(stand_in, inputs) for _ in range(2))) < seconds:
                    best, seconds = stand_in, taken
    return best


def _seconds(stand_in: StandIn, inputs: Tensor) -> float:
    started = time.perf_counter()
    stand_in.forward(inputs.clone())
    return time.perf_counter() - started


def _fused(module: nn.Module, traced: Trace, inputs: Tensor, threads: int) -> StandIn | None:
    # With no convolution for Winograd's algorithm, ONNX Runtime does all that this does, and more.
    if not any(map(winograd.suits, module.parameters())):
        return None
    return StandIn("fused graph", fused(traced.graph, TRACED_IMAGES))


class _Scores(nn.Module):
    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, images: Tensor) -> Tensor:
        return scores_in(self.module(images), images.shape[0], "it")


def _exported(module: nn.Module, traced: Trace, inputs: Tensor, threads: int) -> StandIn:
    onnx_runtime()
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        path = Path(folder) / "model.onnx"
        # The newer exporter takes ten times as long, which a short gate would never win back.
        torch.onnx.export(
            _Scores(twin_of(module)).eval(),
            (inputs[:TRACED_IMAGES].contiguous(),),
            str(path),
            dynamo=False,
            input_names=["images"],
            dynamic_axes={"images": {0: "count"}},
        )
        return StandIn("ONNX Runtime", OnnxModel(path, inputs.device, threads).forward)
