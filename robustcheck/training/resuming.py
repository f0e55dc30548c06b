"""A training's state on disk, from which it goes on as if it had not stopped."""

import io
from pathlib import Path
from typing import Any

import torch
import xxhash

from robustcheck.files import write_atomically

_HEADER = b"robustcheck training 1\n"


def save_state(path: Path, state: dict[str, Any]) -> None:
    torch.save(state, file := io.BytesIO())
    write_atomically(path, _HEADER + xxhash.xxh3_128_digest(file.getbuffer()) + file.getbuffer())


def load_state(path: Path) -> dict[str, Any] | None:
    """None for a file that is missing or damaged: the training then starts again."""
    if not path.is_file():
        return None
    stored = path.read_bytes()
    content = stored[len(_HEADER) + 16 :]
    if not stored.startswith(_HEADER + xxhash.xxh3_128_digest(content)):
        return None
    state: dict[str, Any] = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    return state
