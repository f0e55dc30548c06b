"""The files that a model was loaded from, which a test may write again."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import xxhash


class WeightFiles:
    """Make it before the model is loaded."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._seen = {path: (_stamp(path), _content(path)) for path in paths}

    def rewritten(self) -> Path | None:
        """One that now holds something else. A file that is gone takes nothing from the loaded model."""
        for path, (stamp, content) in self._seen.items():
            if (now := _stamp(path)) not in (stamp, None):
                if _content(path) != content:
                    return path
                self._seen[path] = now, content
        return None


def _stamp(path: Path) -> object:
    with suppress(OSError):
        status = path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return None


def _content(path: Path) -> bytes | None:
    with suppress(OSError), path.open("rb") as file:  # Loading it reports that.
        return hashlib.file_digest(file, xxhash.xxh3_64).digest()
    return None
