"""Temporary folders. The next run clears away those of a run that was killed."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX = "robustcheck-scratch-"
_LOCK, _READY = "owner.lock", "owned"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    from filelock import FileLock

    with (
        tempfile.TemporaryDirectory(prefix=_PREFIX) as name,
        FileLock(Path(name, _LOCK), thread_local=False),
    ):
        Path(name, _READY).touch()  # Until it is locked, no one may take it for abandoned.
        yield Path(name)


def clear_abandoned() -> None:
    """The system lets go of a process's locks however that ends."""
    for marker in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/{_READY}"):
        from filelock import FileLock

        with suppress(OSError), FileLock(marker.with_name(_LOCK), blocking=False):
            shutil.rmtree(marker.parent)
