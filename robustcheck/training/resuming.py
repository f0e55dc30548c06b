"""A training's state on disk, from which it goes on as if it had not stopped."""

import io
from pathlib import Path
from typing import Any

import torch

from robustcheck.digests import sealed, unsealed
from robustcheck.files import write_atomically

_HEADER = b"robustcheck training 1\n"


def save_state(path: Path, state: dict[str, Any]) -> None:
    torch.save(state, file := io.BytesIO())
    write_atomically(path, sealed(_HEADER, file.getvalue()))


def load_state(path: Path) -> dict[str, Any] | None:
    """None for a file that is missing or damaged: the training then starts again."""
    if not path.is_file() or (content := unsealed(_HEADER, path.read_bytes())) is None:
        return None
    state: dict[str, Any] = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    return state
