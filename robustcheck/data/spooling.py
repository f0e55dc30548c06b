"""Temporary files for images that need not fit in memory."""

import errno
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from robustcheck.errors import RobustcheckError


@contextmanager
def spool() -> Iterator[IO[bytes]]:
    """A file without a name. It lasts as long as a map of it does, and a killed run leaves nothing behind."""
    try:
        with tempfile.TemporaryFile() as file:
            yield file
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise RobustcheckError(
            f"The images do not fit in {tempfile.gettempdir()}: {error.strerror}. "
            "Set TMPDIR to a folder on a larger disk."
        ) from None
