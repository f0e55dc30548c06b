"""What every task does on its node before its own work."""

import os
import traceback
from functools import cache
from typing import Any

import torch

from robustcheck.digests import software
from robustcheck.errors import RobustcheckError, listing, require
from robustcheck.models.devices import choose_device, describe_device
from robustcheck.parallel.packing import unpack


@cache
def installed() -> dict[str, str]:
    """A machine that only sends tasks may have another build of torch, such as +cpu."""
    found = software(["**"], ["torch", "torchvision", "timm", "numpy", "scipy", "pillow"])
    return {name: version.partition("+")[0] for name, version in found.items()}


def run_task(sender: dict[str, str], kind: str, threads: int, call: bytes, *shared: Any) -> tuple[str, Any]:
    if others := [f"{n} {v}, not {sender.get(n)}" for n, v in installed().items() if sender.get(n) != v]:
        raise RobustcheckError(
            f"A node of the Ray cluster has {listing(others)}, so its figures could differ. "
            "Install the same versions on every node."
        )
    torch.set_num_threads(threads)
    device = choose_device(f"cuda:{_granted_gpu()}" if kind == "cuda" else kind)
    if kind == "cuda":
        torch.cuda.set_device(device)
    try:
        function, arguments = unpack(call)
        return describe_device(device), function(device, *shared, *arguments)
    except Exception as error:
        if not isinstance(error, RobustcheckError):  # Its traceback stays behind, but a note travels.
            error.add_note(f"On a node of the Ray cluster:\n{traceback.format_exc()}")
        raise
    finally:
        if kind == "cuda":  # Another process may be granted this GPU next.
            torch.cuda.empty_cache()


def _granted_gpu() -> int:
    """Ray names it as the machine does, and torch counts only those that are visible."""
    granted = str(require("ray", "ray").get_gpu_ids()[0])
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",").index(granted) if visible else int(granted)
