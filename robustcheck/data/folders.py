"""A folder with one folder of images per class, or of images alone."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from robustcheck.data.imageset import ImageSet
from robustcheck.data.labelling import Wanted, labelled, unlabelled
from robustcheck.errors import RobustcheckError, listing
from robustcheck.files import require_target
from robustcheck.wording import data_fields

# The last few cannot be decoded. They are here so that such images are reported, not passed over.
SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .png .webp .bmp .gif .tif .tiff .ppm .pgm .pbm .pnm .jp2 .avif .heic "  # noqa: SIM905
    ".heif .hif .jxl .dcm .dng".split()
)
TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
_SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}


def read_folder(folder: Path, name: str, wanted: Wanted = "auto") -> ImageSet:
    if wanted == "none":
        if not (files := list(image_files(folder))):
            raise RobustcheckError(f"{folder} has no images.")
        return labelled(name, _ids(files, folder), files, None, None, wanted)
    # An empty class folder stays a class: dropping it would shift the labels after it.
    classes = [entry.name for entry in entries(folder) if entry.is_dir()]
    if classes and {label.lower() for label in classes} <= _SPLITS:
        raise RobustcheckError(
            t"{folder} holds splits ({listing(classes)}), not classes. Name the held-out one as the data, or "
            t"with {data_fields(split=...)}.{_tables_in(folder)}"
        )
    found = [(path, label) for label, title in enumerate(classes) for path in image_files(folder / title)]
    if not found:
        cause = f"no images in class folders, such as {folder / 'cat/1.jpg'}"
        if any(image_files(folder)):
            raise unlabelled(folder, f"it has {cause}", f"Sort them into those.{_tables_in(folder)}")
        raise RobustcheckError(f"{folder} has {cause}.{_tables_in(folder)}")
    paths, labels = zip(*found, strict=True)
    images = labelled(name, _ids(paths, folder), paths, labels, classes, wanted)
    return replace(images, has_own_order=False)


def has_ending(name: str) -> bool:
    return name[name.rfind(".") :].lower() in SUFFIXES


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def _ids(paths: Iterable[Path], folder: Path) -> list[str]:
    return ["/".join(path.parts[len(folder.parts) :]) for path in paths]


def _tables_in(folder: Path) -> str:
    tables = [entry.name for entry in entries(folder) if entry.suffix.lower() in TABLE_SUFFIXES]
    return f" If a table holds the labels, name that as the data: {listing(tables, 5)}." if tables else ""


def entries(folder: Path) -> list[Path]:
    try:
        names = sorted(entry.name for entry in folder.iterdir())
    except OSError as error:
        raise RobustcheckError(f"Cannot list {folder}: {error.strerror}.") from error
    found = [folder / name for name in names if not is_hidden(name)]
    for entry in found:
        if entry.suffix.lower() not in SUFFIXES:  # Decoding reports an image, together with any others.
            require_target(entry)
    return found


def image_files(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    real = folder.resolve()
    if real in above:  # a link back up the tree
        return
    for entry in entries(folder):
        if entry.is_dir():
            yield from image_files(entry, above | {real})
        elif entry.suffix.lower() in SUFFIXES:
            yield entry
