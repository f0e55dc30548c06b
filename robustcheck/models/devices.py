"""Choosing a device, and borrowing a module and torch's settings for a while."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import chain
from typing import Any

import torch
from torch import nn

from robustcheck.errors import RobustcheckError


def choose_device(name: str, worker: int | None = None) -> torch.device:
    """Workers take the GPUs in turn. MPS is untested, so it must be asked for."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cuda" and worker is not None and (count := torch.cuda.device_count()):
        name = f"cuda:{worker % count}"
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).splitlines()[0][:120]
        raise RobustcheckError(
            f"Cannot use the device {name!r} ({reason}). Give auto, cpu, cuda, cuda:N or mps."
        ) from None
    return device


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"cpu, {torch.get_num_threads()} threads" if device.type == "cpu" else str(device)


@contextmanager
def true_fp32(device: torch.device) -> Iterator[None]:
    """Turn off TF32, which cuDNN uses by default, and any bf16 shortcut that the user turned on."""
    backends: Any = torch.backends
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    switches = {
        "cuda": (backends.cuda.matmul, cudnn.conv, cudnn.rnn),
        "cpu": (mkldnn.matmul, mkldnn.conv, mkldnn.rnn),
    }
    before = {switch: switch.fp32_precision for switch in chain(*switches.values())}
    reduced = [switch for switch in switches.get(device.type, ()) if before[switch] not in ("none", "ieee")]
    with ExitStack() as undo:
        undo.callback(_put_back, before)
        # torch's older getters raise where they differ from the switches, so those settings go along.
        if backends.cuda.matmul in reduced or mkldnn.matmul in reduced:
            _hold(undo, torch.get_float32_matmul_precision, torch.set_float32_matmul_precision, "highest")
        if cudnn.conv in reduced:
            _hold(undo, lambda: cudnn.allow_tf32, partial(setattr, cudnn, "allow_tf32"), False)
        for switch in reduced:
            switch.fp32_precision = "ieee"
        yield


def _hold[Value](
    undo: ExitStack, read: Callable[[], Value], write: Callable[[Value], None], value: Value
) -> None:
    with suppress(RuntimeError):  # The user's own use of the newer switches has broken this getter.
        undo.callback(write, read())
        write(value)


def _put_back(precisions: dict[Any, str]) -> None:
    for switch, precision in precisions.items():
        if switch.fp32_precision != precision:  # One that is set no longer follows its parent.
            switch.fp32_precision = precision


@contextmanager
def computing_in(device: torch.device, precision: str) -> Iterator[None]:
    """No gradients, and autocast only if it was asked for. Both hold for the calling thread alone."""
    kind = {"bf16": torch.bfloat16, "fp16": torch.float16}.get(precision)
    with torch.no_grad(), torch.autocast(device.type, kind, enabled=kind is not None, cache_enabled=False):
        yield


@contextmanager
def borrowed(module: nn.Module, device: torch.device, layout: torch.memory_format) -> Iterator[None]:
    """Hold `module` in eval mode and float32 on `device`, then leave it exactly as it was.

    The module itself runs, not a copy: not every module can be copied, and its hooks must fire.
    """
    tensors = [(tensor, tensor.data) for tensor in chain(module.parameters(), module.buffers())]
    with in_eval_mode(module):
        try:
            for tensor, data in tensors:
                tensor.data = data.to(
                    device,
                    torch.float32 if data.is_floating_point() else data.dtype,
                    memory_format=layout if data.ndim == 4 else torch.preserve_format,
                )
            yield
        finally:
            for tensor, data in tensors:
                tensor.data = data


@contextmanager
def brought_along(device: torch.device, *modules: nn.Module) -> Iterator[None]:
    """Hold on `device` whatever the modules still have on the CPU, even as a plain attribute."""
    tensors = [
        (value, value.data)
        for module in modules
        for part in module.modules()
        for value in chain(part.parameters(recurse=False), part.buffers(recurse=False), vars(part).values())
        if isinstance(value, torch.Tensor) and value.is_cpu and value.ndim and not value.is_quantized
    ]
    try:
        for tensor, data in tensors:
            tensor.data = data.to(device)
        yield
    finally:
        for tensor, data in tensors:
            tensor.data = data


@contextmanager
def in_eval_mode(*modules: nn.Module) -> Iterator[None]:
    modes = {part: part.training for module in modules for part in module.modules()}
    try:
        for module in modules:
            _switch(module, training=False)
        yield
    finally:
        for module in modules:
            _switch(module, modes[module])  # An overridden train() may have work to undo.
        for part, training in modes.items():
            part.training = training


def _switch(module: nn.Module, training: bool) -> None:
    # Exported modules keep the mode that they were made in.
    with suppress(NotImplementedError):
        module.train(training)
