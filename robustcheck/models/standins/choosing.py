"""Faster forms of a module for a CPU. One stands in only if it agrees with the module and beats it."""

import logging
import platform
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Protocol

import torch
from torch import Tensor, nn

from robustcheck.digests import digest
from robustcheck.errors import installing
from robustcheck.models.outputs import agree
from robustcheck.models.runtimes import OnnxModel, onnx_runtime
from robustcheck.models.standins import winograd
from robustcheck.models.standins.fusing import fused, staged
from robustcheck.models.tracing import Trace, exportable
from robustcheck.scratch import scratch_folder

Forward = Callable[[Tensor], Tensor]

TRACED_IMAGES = 2
MODULE, _FUSED = "module", "fused graph"


@dataclass(frozen=True)
class StandIn:
    """Several threads may call `forward` at once."""

    name: str
    forward: Forward
    # How many times the module's batch suits it, and in which layout.
    batch_factor: int = 1
    layout: torch.memory_format | None = None


class Memory(Protocol):
    def read(self, key: str) -> bytes | None: ...

    def write(self, key: str, content: bytes) -> None: ...


def choice_key(module: nn.Module, traced: Trace, size: object, threads: int) -> str:
    """Which form is fastest depends on the layers and the processor, so it holds for retrained weights."""
    shapes = [each.shape for each in module.parameters()]
    machine = platform.machine(), torch.backends.cpu.get_cpu_capability(), threads, missing_library()
    return digest("stand-in", traced.graph.code, shapes, size, machine)


def known_stand_in(
    name: str, module: nn.Module, traced: Trace, inputs: Tensor, truth: Tensor, threads: int
) -> StandIn | None:
    """It need not be timed again, but it must agree with these weights."""
    with suppress(Exception):
        stand_in = (_fused if name == _FUSED else _exported)(module, traced, inputs, threads)
        if stand_in and agree(stand_in.forward(inputs.clone()), truth):
            return stand_in
    return None


def best_stand_in(
    module: nn.Module, traced: Trace, inputs: Tensor, truth: Tensor, seconds: float, threads: int
) -> StandIn | None:
    """The module took `seconds` to give `truth` for `inputs`. A lane has `threads`, and is timed alone."""
    # An export takes seconds. What it gains over a fused graph, it gains on grouped convolutions.
    is_dense = all(getattr(layer, "groups", 1) == 1 for layer in module.modules())
    best, enough = None, 0.85 * seconds if is_dense else 0
    seconds *= 0.95
    for build in (_fused, _exported):
        if seconds < enough:
            break
        # Exporters fail in many ways, and ONNX Runtime is optional. The module can always run.
        with suppress(Exception):
            if stand_in := build(module, traced, inputs, threads):
                if not agree(stand_in.forward(inputs.clone()), truth):
                    continue
                taken = _seconds(stand_in, inputs)
                # A runtime's first calls also set up its memory, which can hide a narrow lead.
                for _ in range(2 * (0.8 * seconds < taken < 2 * seconds)):
                    taken = min(taken, _seconds(stand_in, inputs))
                if taken < seconds:
                    best, seconds = stand_in, taken
    return best


def _seconds(stand_in: StandIn, inputs: Tensor) -> float:
    """For as many images as `inputs`, in the batch that suits it."""
    batch = torch.cat([inputs] * stand_in.batch_factor).contiguous(
        memory_format=stand_in.layout or torch.channels_last
    )
    started = time.perf_counter()
    stand_in.forward(batch)
    return (time.perf_counter() - started) / stand_in.batch_factor


def _fused(module: nn.Module, traced: Trace, inputs: Tensor, threads: int) -> StandIn | None:
    # With no convolution for Winograd's algorithm, ONNX Runtime does all that this does, and more.
    if not any(map(winograd.suits, module.parameters())):
        return None
    # Each batch reads Winograd's large kernels anew.
    return StandIn(_FUSED, staged(fused(traced.graph, TRACED_IMAGES), len(inputs)), batch_factor=4)


def _exported(module: nn.Module, traced: Trace, inputs: Tensor, threads: int) -> StandIn:
    onnx_runtime()
    with scratch_folder() as folder, exportable(module) as scorer, _quiet("torch.onnx"):
        torch.onnx.export(
            scorer,
            (inputs[:TRACED_IMAGES].contiguous(),),
            path := folder / "model.onnx",
            dynamic_shapes=({0: torch.export.Dim.DYNAMIC},),
            verbose=False,
        )
        session = OnnxModel(path, inputs.device, threads)
    return StandIn("ONNX Runtime", session.forward, layout=torch.contiguous_format)


@contextmanager
def _quiet(name: str) -> Iterator[None]:
    level = (logger := logging.getLogger(name)).level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)


def missing_library() -> str | None:
    """What the ONNX Runtime stand-in needs and lacks, with the way to get it."""
    package = next((name for name in ("onnxruntime", "onnxscript") if find_spec(name) is None), None)
    return package and f"With {package}, a run like this one is often faster. {installing(package, 'onnx')}"
