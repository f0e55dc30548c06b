"""A folder with one folder of images per class."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from robustcheck.data.imageset import ImageSet
from robustcheck.errors import RobustcheckError, listing
from robustcheck.files import require_target

# The last few cannot be decoded. They are here so that such images are reported, not passed over.
SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .png .webp .bmp .gif .tif .tiff .ppm .pgm .pbm .pnm .jp2 .avif "  # noqa: SIM905
    ".heic .heif .jxl .dcm .dng".split()
)
_SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}


def read_folder(folder: Path, name: str) -> ImageSet:
    # An empty class folder stays a class: dropping it would shift the labels after it.
    classes = [entry.name for entry in _entries(folder) if entry.is_dir()]
    if classes and {label.lower() for label in classes} <= _SPLITS:
        raise RobustcheckError(
            f"{folder} holds splits ({listing(classes)}), not classes. Name the held-out one as the data."
        )
    found = [(path, label) for label, title in enumerate(classes) for path in image_files(folder / title)]
    if not found:
        raise RobustcheckError(f"{folder} has no images in class folders, such as {folder / 'cat/1.jpg'}.")
    paths, labels = zip(*found, strict=True)
    ids = ["/".join(path.parts[len(folder.parts) :]) for path in paths]
    return ImageSet(name, ids, paths, np.array(labels, dtype=np.int64), classes)


def _entries(folder: Path) -> list[Path]:
    try:
        names = sorted(entry.name for entry in folder.iterdir())
    except OSError as error:
        raise RobustcheckError(f"Cannot list {folder}: {error.strerror}.") from error
    entries = [
        folder / name for name in names if not name.startswith(".") and name not in ("__MACOSX", "@eaDir")
    ]
    for entry in entries:
        if entry.suffix.lower() not in SUFFIXES:  # Decoding reports an image, together with any others.
            require_target(entry)
    return entries


def image_files(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    real = folder.resolve()
    if real in above:  # a link back up the tree
        return
    for entry in _entries(folder):
        if entry.is_dir():
            yield from image_files(entry, above | {real})
        elif entry.suffix.lower() in SUFFIXES:
            yield entry
