"""Splitting a pass among the workers that need it."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
from filelock import FileLock

from robustcheck.digests import sealed, unsealed
from robustcheck.files import write_atomically
from robustcheck.models.running import Places
from robustcheck.parallel.worker import Worker
from robustcheck.tasks.task import Table

# Each piece costs about as much as a few images do.
_SMALLEST_PIECE = 64


def fill_together(
    worker: Worker, name: str, table: Table, missing: Places, run: Callable[[Places], bool]
) -> None:
    """Each worker runs the pieces that no other has, and waits only when none is left.

    `run` fills in those places, and tells whether the pass still is what `name` says.
    """
    total = len(table.known)
    count = max(1, min(worker.size, total // _SMALLEST_PIECE))
    pieces = missing * count // total
    placed = np.dtype([("place", "<i8"), ("row", table.rows.dtype)])
    left = np.unique(pieces).tolist()
    for is_waiting in (False, True):
        for piece in list(left):
            path = worker.folder / f"{name}-{piece}"
            lock = FileLock(path.with_suffix(".lock"))
            try:
                lock.acquire(blocking=is_waiting)
            except TimeoutError:
                continue
            try:
                content = unsealed(b"", path.read_bytes()) if path.exists() else None
                done = np.frombuffer(content or b"", placed)
                table.enter(done["place"], done["row"])
                places = missing[(pieces == piece) & ~table.known[missing]]
                if len(places) and run(places):
                    new = np.zeros(len(places), placed)
                    new["place"], new["row"] = places, table.rows[places]
                    with suppress(OSError):  # The others then run these images too.
                        write_atomically(path, sealed(b"", done.tobytes() + new.tobytes()))
            finally:
                lock.release()
            left.remove(piece)
