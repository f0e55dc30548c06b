"""Loading a user's file of weights: strictly, and without running code."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from robustcheck.errors import RobustcheckError, listing

_WRAPPERS = ("state_dict", "model_state_dict", "model", "net")
_PREFIXES = ("module.", "_orig_mod.", "model.", "net.")


def load_checkpoint(module: nn.Module, path: Path, name: str) -> None:
    if not path.is_file():
        raise RobustcheckError(f"The checkpoint of {name}, {path}, does not exist.")
    wanted = module.state_dict().keys()
    state = min(_readings(_read(path)), key=lambda reading: len(reading.keys() ^ wanted))
    try:
        module.load_state_dict(state, strict=True)
    except RuntimeError as error:
        findings = [line.strip()[:300] for line in str(error).splitlines()[1:]]
        raise RobustcheckError(
            f"{path} does not fit {name}: check the architecture and num_classes. {listing(findings, 4)}"
        ) from None


def _read(path: Path) -> Mapping[str, Any]:
    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise RobustcheckError(
            f"Cannot read {path}: it is damaged, or holds objects that only load by running code "
            f"({type(error).__name__}). Save the weights alone: torch.save(model.state_dict(), path)."
        ) from None
    if not isinstance(content, Mapping):
        raise RobustcheckError(f"{path} must hold a state dict, got {type(content).__name__}.")
    return content


def _readings(content: Mapping[str, Any]) -> Iterator[Mapping[str, Tensor]]:
    """The file as it is, and with each layer of wrapping taken off."""
    yield content
    for key in _WRAPPERS:
        if isinstance(content.get(key), Mapping):
            yield from _readings(content[key])
    for prefix in _PREFIXES:
        if content and all(str(key).startswith(prefix) for key in content):
            yield from _readings({key.removeprefix(prefix): value for key, value in content.items()})
