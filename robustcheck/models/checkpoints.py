"""Loading a user's file of weights: strictly, and without running code."""

import argparse
import pathlib
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from robustcheck.errors import RobustcheckError, listing, unknown

State = dict[str, Tensor]

# What training scripts keep beside the weights. None of these runs the file's code when it is rebuilt.
_HARMLESS: list[Any] = [
    argparse.Namespace,
    pathlib.PosixPath,
    (pathlib.PosixPath, "pathlib._local.PosixPath"),  # as Python 3.13 pickled it
    torch.torch_version.TorchVersion,
    np.ndarray,
    np.dtype,
    *(example.__reduce__()[0] for example in (np.float64(0), np.zeros(1))),
    *(type(np.dtype(kind)) for kind in ("f2", "f4", "f8", "i4", "i8", "u1", "?")),
]
# Attributes that wrappers hold the model under. Their other tensors, such as a loss's, are not the model's.
_HOLDERS = {"model", "net", "network", "module", "model_ema", "ema_model", "ema"}


def load_checkpoint(module: nn.Module, path: Path, name: str, key: str | None) -> None:
    if not path.is_file():
        raise RobustcheckError(f"The checkpoint of {name}, {path}, does not exist.")
    wanted = {_uncompiled(tensor): tensor for tensor in module.state_dict()}
    readings = dict(_readings(_read(path), ""))
    if not readings:
        raise RobustcheckError(
            f"{path} holds no weights. Save them with torch.save(model.state_dict(), path)."
        )
    if key is not None:
        if key not in readings:
            raise unknown(f"checkpoint_key in {path}:", key, filter(None, readings))
        readings = {place: state for place, state in readings.items() if f"{place}.".startswith(f"{key}.")}
    fitting = {place: state for place, state in readings.items() if state.keys() == wanted.keys()}
    state = min(readings.values(), key=lambda reading: len(reading.keys() ^ wanted.keys()))
    others = [other for other in fitting.values() if other is not state]
    if any(not torch.equal(other[tensor], state[tensor]) for other in others for tensor in state):
        raise RobustcheckError(
            f"{path} holds several sets of weights for {name}. Name the one that you deploy with "
            f"checkpoint_key=: {listing(map(repr, fitting))}."
        )
    try:
        module.load_state_dict(
            {wanted.get(tensor, tensor): value for tensor, value in state.items()}, strict=True
        )
    except RuntimeError as error:
        findings = [line.strip()[:300] for line in str(error).splitlines()[1:]]
        raise RobustcheckError(
            f"{path} does not fit {name}: check the architecture and num_classes. {listing(findings, 4)}"
        ) from None


def _read(path: Path) -> object:
    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        with torch.serialization.safe_globals(_HARMLESS):
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # A damaged pickle can raise nearly anything.
        cause = type(error).__name__
        with suppress(Exception), torch.serialization.safe_globals(_HARMLESS):
            cause = listing(torch.serialization.get_unsafe_globals_in_checkpoint(path), 3) or cause
        raise RobustcheckError(
            f"Cannot read {path}: it is damaged, or holds objects that only load by running code, as a whole "
            f"pickled model, TorchScript or .pt2 does ({cause}). "
            "Save the weights alone: torch.save(model.state_dict(), path)."
        ) from None


def _uncompiled(name: str) -> str:
    return re.sub(r"(^|(?<=\.))_orig_mod\.", "", name)


def _readings(content: object, place: str) -> Iterator[tuple[str, State]]:
    """Each set of tensors, with and without each layer of wrapping, by the keys that lead to it."""
    if not isinstance(content, Mapping):
        return
    state = {_uncompiled(str(name)): value for name, value in content.items() if isinstance(value, Tensor)}
    if state:
        yield place, state
    heads = {name.partition(".")[0] for name in state if "." in name}
    inner: dict[object, object] = {name: value for name, value in content.items() if isinstance(name, str)}
    for head in sorted(heads):
        under = {name[len(head) + 1 :]: value for name, value in state.items() if name.startswith(f"{head}.")}
        if head in _HOLDERS or len(under) == len(state):
            inner[head] = under
    for name, value in inner.items():
        yield from _readings(value, f"{place}.{name}".lstrip("."))
