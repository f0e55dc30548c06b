"""Images held in arrays: an `.npz` file, or a pair in memory."""

import shutil
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import ArrayLike, NDArray

from robustcheck.data.imageset import ImageSet, Source, content_digest, numbered
from robustcheck.data.spooling import spool
from robustcheck.errors import RobustcheckError, listing


def read_npz(path: Path, name: str) -> ImageSet:
    try:
        with path.open("rb") as raw, np.lib.npyio.NpzFile(raw, allow_pickle=False) as file:
            keys = {key.lower(): key for key in file.files}
            arrays: dict[str, Any] = {key: file[keys[key]] for key in ("labels", "classes") if key in keys}
            if "images" in keys:
                arrays["images"] = _mapped(file.zip, f"{keys['images']}.npy")
    except RobustcheckError:
        raise
    except (OSError, ValueError, KeyError, EOFError, BadZipFile, zlib.error) as error:
        raise RobustcheckError(
            f"Cannot read {path}: {error}. Write it with numpy.savez(path, images=..., labels=...)."
        ) from error
    if not {"images", "labels"} <= arrays.keys():
        raise RobustcheckError(f"{path} must hold arrays named images and labels, got {listing(keys)}.")
    classes = arrays["classes"].astype(str).tolist() if "classes" in arrays else None
    return from_arrays(arrays["images"], arrays["labels"], name, classes)


def _mapped(archive: Any, name: str) -> NDArray[np.generic]:
    """An array that need not fit in memory."""
    with archive.open(name) as member, spool() as file:
        narrow = np.lib.format.read_magic(member) == (1, 0)
        header = np.lib.format.read_array_header_1_0 if narrow else np.lib.format.read_array_header_2_0
        shape, fortran, kind = header(member)
        if kind.hasobject:
            raise ValueError("its images are pickled objects")
        shutil.copyfileobj(member, file)
        file.flush()
        return (
            np.memmap(file, kind, "r", shape=shape, order="F" if fortran else "C")
            if all(shape)
            else np.empty(shape, kind)
        )


def from_arrays(
    images: ArrayLike, labels: ArrayLike, name: str, classes: Sequence[str] | None = None
) -> ImageSet:
    pixels = list(channels_last(np.asarray(images), name))
    return labelled(name, content_ids(pixels), pixels, labels, classes)


def labelled(
    name: str,
    ids: Sequence[str],
    sources: Sequence[Source],
    labels: ArrayLike,
    classes: Sequence[str] | None = None,
) -> ImageSet:
    """`classes` are the source's own, in its order."""
    positions, names = _encode_labels(labels, len(sources), name, classes)
    return ImageSet(name, ids, sources, positions, names, has_own_order=bool(classes))


def _encode_labels(
    labels: ArrayLike, count: int, name: str, classes: Sequence[str] | None = None
) -> tuple[NDArray[np.int64], Sequence[str] | None]:
    """Numbers or names, as positions and the classes that those are positions in."""
    labels = np.asarray(labels)
    if labels.shape not in ((count,), (count, 1)):
        raise RobustcheckError(
            f"{name} has {count} images, so it needs as many labels, got shape {labels.shape}. "
            "For one-hot labels, store labels.argmax(1)."
        )
    labels = labels.reshape(-1)
    if labels.dtype.kind == "O" and all(isinstance(label, str) for label in labels):
        labels = labels.astype(str)
    if labels.dtype.kind in "US":
        names = labels.astype(str).tolist()
        classes = list(dict.fromkeys([*(classes or []), *sorted(set(names))]))
        positions = {title: position for position, title in enumerate(classes)}
        labels = np.array([positions[title] for title in names])
    top = len(classes) if classes else 2**31
    if labels.dtype.kind not in "biuf":
        raise RobustcheckError(f"The labels of {name} must be whole numbers or text, got {labels.dtype}.")
    wrong = np.flatnonzero(~((labels >= 0) & (labels < top) & (labels == np.floor(labels))))
    if len(wrong):
        rule = f"0 to {top - 1}" if classes else "whole numbers from 0"
        raise RobustcheckError(f"The labels of {name} must be {rule}, got {labels[wrong[0]]} at {wrong[0]}.")
    return labels.astype(np.int64), classes


def channels_last(images: NDArray[np.generic], name: str) -> NDArray[np.uint8]:
    if images.dtype != np.uint8:
        raise RobustcheckError(
            f"The images of {name} must be uint8, 0 to 255, got {images.dtype}. "
            "Store them before scaling or normalising: corruptions work on raw pixels."
        )
    shape = images.shape
    if images.ndim == 4 and shape[3] not in (1, 3) and shape[1] in (1, 3):
        images = images.transpose(0, 2, 3, 1)
    if images.shape[3:] == (1,):
        images = images[..., 0]
    if images.ndim < 3 or images.shape[3:] not in ((), (3,)) or 0 in shape:
        raise RobustcheckError(f"The images of {name} must be N×H×W×3, N×3×H×W or N×H×W, got shape {shape}.")
    return images.view(np.uint8)


def content_ids(sources: Sequence[Source]) -> list[str]:
    """Rows have no names, and their positions shift as a set grows, so their content names them."""
    return numbered(map(content_digest, sources))
