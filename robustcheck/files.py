"""Writing the files that users keep."""

import io
import json
import os
import tempfile
import uuid
import zlib
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from PIL.Image import Image


def write_atomically(path: Path, content: bytes) -> None:
    """A reader sees the old file or the new one, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def remove_drafts(folder: Path, pattern: str) -> None:
    """Those that a killed run left of the files that match. Hold their lock."""
    for draft in folder.glob(f".{pattern}.{'[0-9a-f]' * 32}.tmp"):
        draft.unlink(missing_ok=True)


def locked(path: Path) -> AbstractContextManager[object]:
    """For a file or folder that users keep. The lock stays out of their repository."""
    from filelock import FileLock

    user = os.getuid() if hasattr(os, "getuid") else 0  # Another user could not open it.
    return FileLock(
        Path(tempfile.gettempdir(), f"robustcheck-{user}-{zlib.crc32(bytes(path.resolve())):x}.lock")
    )


def opening_of(path: Path) -> bytes:
    """Where a file that robustcheck wrote says so. Empty if there is no file."""
    try:
        with path.open("rb") as file:
            return file.read(200)
    except FileNotFoundError:
        return b""


def signed_png(image: Image, signature: str) -> bytes:
    from PIL.PngImagePlugin import PngInfo

    notes, file = PngInfo(), io.BytesIO()
    notes.add_text("Software", signature)
    image.save(file, "PNG", pnginfo=notes, compress_level=3)
    return file.getvalue()


def json_by_lines(document: Mapping[str, object]) -> str:
    """One record a line: small enough to keep, and a diff shows which cells changed."""

    def part(value: object) -> str:
        if isinstance(value, list) and value:
            return "[\n  " + ",\n  ".join(map(part, value)) + "\n ]"
        return json.dumps(value, separators=(",", ":"), allow_nan=False)

    return "{\n" + ",\n".join(f' "{key}": {part(value)}' for key, value in document.items()) + "\n}\n"
