"""Short fingerprints that tell whether two things are the same."""

import json
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

import numpy as np
import xxhash


def digest(*parts: object) -> str:
    """Fingerprint arrays by their bytes, and anything else by its JSON form."""
    state = xxhash.xxh3_64()
    for part in parts:
        if isinstance(part, np.ndarray):
            state.update(f"{part.dtype.str}{part.shape}".encode())
            state.update(np.ascontiguousarray(part).reshape(-1).data)
        else:
            state.update(json.dumps(part, sort_keys=True).encode() + b"\n")
    return state.hexdigest()


def software(packages: Iterable[str], libraries: Iterable[str]) -> dict[str, str]:
    """The libraries' versions. For those packages of ours the source counts, not the version."""
    paths = (path for name in packages for path in sorted(Path(__file__).parent.glob(f"{name}/*.py")))
    sources = digest([path.read_text("utf-8") for path in paths])
    return {"robustcheck": sources, **{name: version(name) for name in libraries}}


def sealed(header: bytes, content: bytes, name: str = "") -> bytes:
    """`content` behind a checksum of it and of `name`."""
    return header + xxhash.xxh3_128_digest(name.encode() + content) + content


def unsealed(header: bytes, stored: bytes, name: str = "") -> bytes | None:
    """None if it is damaged, or was sealed with another header or name."""
    content = stored[len(header) + 16 :]
    return content if stored == sealed(header, content, name) else None
