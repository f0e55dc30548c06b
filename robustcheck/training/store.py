"""A trained model as one safetensors file, with its preprocessing, classes and recipe in the header."""

import json
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from robustcheck.digests import digest
from robustcheck.errors import newer_format
from robustcheck.models.loaded import LoadedModel
from robustcheck.models.loading import make_ready
from robustcheck.models.preprocessing import Preprocessing
from robustcheck.training.architectures import build

FORMAT = 1


def checkpoint_of(model: LoadedModel) -> bytes:
    state = {key: tensor.contiguous() for key, tensor in model.module.state_dict().items()}
    details = json.dumps(
        {"classes": model.classes, "preprocessing": model.preprocessing.record(), "training": model.training}
    )
    header = {"robustcheck_format": str(FORMAT), "details": details, "digest": _digest(state, details)}
    return save(state, header)


def is_checkpoint(path: Path) -> bool:
    """Also one that was cut short, which safetensors would not open."""
    with path.open("rb") as file:
        return b'"robustcheck_format"' in file.read(min(int.from_bytes(file.read(8), "little"), 2**27))


def load_trained(name: str, path: Path) -> LoadedModel | None:
    """Gives None for a file that is missing or damaged."""
    try:
        with safe_open(path, "pt") as file:
            header = file.metadata() or {}
            state = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118 - not a dict
        version = int(header["robustcheck_format"])
    except OSError, SafetensorError, KeyError, ValueError:
        return None
    if version > FORMAT:
        raise newer_format(path, version, FORMAT)
    if header.get("digest") != _digest(state, header.get("details")):
        return None
    details = json.loads(header["details"])
    steps = Preprocessing.from_record(details["preprocessing"])
    with torch.random.fork_rng(devices=[]):
        module = build(details["training"]["recipe"], len(details["classes"]), steps.input_size)
    module.load_state_dict(state, strict=True)
    classes = [(title,) for title in details["classes"]]
    return LoadedModel(
        name,
        make_ready(module),
        steps,
        classes,
        thread_safe=True,
        training=details["training"],
    )


def _digest(state: dict[str, Tensor], details: str | None) -> str:
    return digest(details, *(state[key].numpy() for key in sorted(state)))
