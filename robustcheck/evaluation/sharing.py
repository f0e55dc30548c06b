"""Splitting a pass among the workers that need it."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
from filelock import FileLock

from robustcheck.crew import Crew
from robustcheck.digests import sealed, unsealed
from robustcheck.evaluation.rows import ROW, Rows
from robustcheck.files import write_atomically
from robustcheck.gates.outcomes import Outcomes
from robustcheck.models.running import Places

# Each piece costs about as much as a few images do.
_SMALLEST_PIECE = 64
_PLACED = np.dtype([("place", "<i8"), ("row", ROW)])


def fill_together(crew: Crew, name: str, rows: Rows, missing: Places, run: Callable[[Places], bool]) -> None:
    """Each worker runs the pieces that no other has, and waits only when none is left.

    `run` fills in those places, and tells whether the pass still is what `name` says.
    """
    total = len(rows.known)
    count = max(1, min(crew.size, total // _SMALLEST_PIECE))
    pieces = missing * count // total
    left = np.unique(pieces).tolist()
    for is_waiting in (False, True):
        for piece in list(left):
            path = crew.folder / f"{name}-{piece}"
            lock = FileLock(path.with_suffix(".lock"))
            try:
                lock.acquire(blocking=is_waiting)
            except TimeoutError:
                continue
            try:
                content = unsealed(b"", path.read_bytes()) if path.exists() else None
                done = np.frombuffer(content or b"", _PLACED)
                rows.enter(done["place"], Outcomes(*(done["row"][field] for field in Outcomes._fields)))
                places = missing[(pieces == piece) & ~rows.known[missing]]
                if len(places) and run(places):
                    new = np.zeros(len(places), _PLACED)
                    new["place"], new["row"] = places, rows.table[places]
                    with suppress(OSError):  # The others then run these images too.
                        write_atomically(path, sealed(b"", done.tobytes() + new.tobytes()))
            finally:
                lock.release()
            left.remove(piece)
