"""The outcome cache's files. Losing one, or failing to write one, only ever costs time."""

import re
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

from robustcheck.digests import digest, sealed, software, unsealed
from robustcheck.errors import RobustcheckError
from robustcheck.files import write_atomically
from robustcheck.settings import Settings, cache_error

FORMAT = 1
FOLDER = "outcomes"

_HEADER = f"robustcheck outcomes {FORMAT}\n".encode()
# An entry, or the draft of one that a killed run left.
_OURS = re.compile(r"\.?[0-9a-f]{16}\.outcomes(\.[0-9a-f]{32}\.tmp)?")


class Cache:
    """Entries by key. Each is replaced whole and carries a checksum, so runs need no lock."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._limit = settings.cache_limit * 2**20
        self._room = 0  # bytes that can be written before the limit needs looking at
        self._can_write = True

    @cached_property
    def _folder(self) -> Path:
        return self._settings.cache_root / FOLDER

    def _path(self, key: str) -> Path:
        return self._folder / f"{digest(_software(), key)}.outcomes"

    def read(self, key: str) -> bytes | None:
        path = self._path(key)
        try:
            stored = path.read_bytes()
        except OSError:
            return None
        # The name is in the checksum, so that one entry's bytes under another's name are no hit.
        if (content := unsealed(_HEADER, stored, path.name)) is None:
            return None
        with suppress(OSError):
            path.touch()
        return content

    def write(self, key: str, content: bytes) -> None:
        if not self._can_write:
            return
        path = self._path(key)
        try:
            self._settings.cache_folder(FOLDER)
            write_atomically(path, stored := sealed(_HEADER, content, path.name))
            self._room -= len(stored)
            if self._room < 0:
                self._room = self._limit - prune(self._folder, self._limit * 9 // 10)
        except (OSError, RobustcheckError) as error:
            self._can_write = False
            problem = cache_error(self._folder, error) if isinstance(error, OSError) else error
            self._settings.say(t"Going on without saving outcomes. {problem}")


def prune(folder: Path, limit: int) -> int:
    """Remove the entries that were used longest ago, down to `limit` bytes. Gives the bytes that remain."""
    entries = []
    for path in folder.iterdir():
        if _OURS.fullmatch(path.name):
            with suppress(FileNotFoundError):  # Another run may be pruning too.
                status = path.stat()
                entries.append((status.st_mtime_ns, status.st_size, path))
    total = sum(size for _, size, _ in entries)
    for _, size, path in sorted(entries):
        if total <= limit:
            break
        path.unlink(missing_ok=True)
        total -= size
    return total


@cache
def _software() -> dict[str, str]:
    """Everything between an image file and its outcome, but the model."""
    return software(
        [".", "corruptions", "data", "models/**", "tasks", "parallel", "evaluation", "gates", "stats"],
        ["torch", "numpy", "scipy", "pillow"],
    )
