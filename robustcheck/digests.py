"""Short fingerprints that tell whether two things are the same."""

import json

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
