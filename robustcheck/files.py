"""Writing the files that users keep."""

import io
import json
import os
import re
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from robustcheck.errors import RobustcheckError

if TYPE_CHECKING:
    from PIL.Image import Image

# All of an absolute path but its last part. Folders' names may hold a space.
_NAME = r"[^\s/\\'\",;:()]+"
_FOLDERS = re.compile(rf"(?:(?<![\w./~)\]*<-])/|\b[A-Za-z]:[/\\]+)(?:{_NAME}(?: {_NAME})?[/\\]+)+(?={_NAME})")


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


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """For writing in a folder that users keep. While it is held, the lock lies where all writers see it."""
    from filelock import FileLock

    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(path := folder / ".robustcheck.lock"):
        try:
            yield
        finally:
            with suppress(OSError):  # filelock starts again if it wins a file that is gone.
                path.unlink()


def require_target(path: Path) -> None:
    """A link that leads nowhere would pass for a file that was never there."""
    if not path.exists() and path.is_symlink():
        raise RobustcheckError(
            f"{path} is a link to {path.readlink()}, which does not exist. Restore that, or remove the link."
        )


def without_folders(text: str, root: Path | None = None) -> str:
    """For what others read. A path under `root` becomes relative, and any other keeps its last part."""
    if root and root != root.parent:
        text = re.sub(rf"(?<![\w/\\]){re.escape(str(root))}(?:[/\\]|(?![\w-]|\.\w))", _relative, text)
    return _FOLDERS.sub("", text)


def _relative(found: re.Match[str]) -> str:
    return "" if found[0][-1] in "/\\" else "."


def portable(value: Any) -> Any:
    """Plain values, with `without_folders` applied to all their text."""
    if isinstance(value, dict):
        return {key: portable(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [*map(portable, value)]
    return without_folders(value) if isinstance(value, str) else value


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
