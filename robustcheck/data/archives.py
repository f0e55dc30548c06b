"""The published CIFAR-10-C, CIFAR-100-C and ImageNet-C archives: corrupted copies of a test set."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path, PurePosixPath

import numpy as np
from numpy.typing import NDArray

from robustcheck.data.decoding import Framing
from robustcheck.data.folders import read_folder
from robustcheck.data.imageset import ImageSet
from robustcheck.data.store import ImageStore, Pixels
from robustcheck.errors import RobustcheckError, listing

_SEVERITIES = 5


@dataclass(frozen=True)
class CifarArchive:
    """NAME.npy holds the whole test set in its original order, once for each severity."""

    folder: Path
    suite = "cifar-c"

    def locate(self, corruption: str, severity: int) -> Path:
        if not (path := self.folder / f"{corruption}.npy").is_file():
            raise RobustcheckError(
                f"The archive has no {path}. Unpack it whole, or name the corruptions to run."
            )
        return path

    def framing(self) -> Framing | None:
        return None

    def pixels(self, corruption: str, severity: int, data: ImageSet) -> Pixels:
        labels = _load(self.folder / "labels.npy")
        images = _load(path := self.locate(corruption, severity))
        if (
            images.dtype != np.uint8
            or images.shape[3:] != (3,)
            or len(images) != len(labels)
            or len(labels) % _SEVERITIES
        ):
            raise RobustcheckError(
                f"{path} must be uint8 N×H×W×3, a row for each of the {len(labels)} labels, "
                f"five severities in all, got {images.dtype} {images.shape}."
            )
        count = len(labels) // _SEVERITIES
        rows = self._rows(data.whole, labels[(severity - 1) * count :][:count])
        chosen = [(severity - 1) * count + rows[name] for name in data.ids]
        return images[chosen].transpose(0, 3, 1, 2).astype(np.uint8, order="C")

    def _rows(self, data: ImageSet, labels: NDArray[np.generic]) -> dict[str, int]:
        """Each image's original place: its row in an array, or the number that names its file."""
        names = [
            source.stem if isinstance(source, Path) else str(at) for at, source in enumerate(data.sources)
        ]
        rows = [int(name) for name in names if name.isdecimal() and int(name) < len(labels)]
        if len(set(rows)) == len(data):
            pairs = set(zip(data.labels.tolist(), labels[rows].tolist(), strict=True))
            if all(len(set(side)) == len(pairs) for side in zip(*pairs, strict=True)):
                return dict(zip(data.ids, rows, strict=True))
        raise RobustcheckError(
            f"{data.name} is not the test set that {self.folder} was made from, in its original order. Use "
            "data='cifar10' or 'cifar100', an .npz in that order, or files named by their place in it."
        )


@dataclass(frozen=True)
class ImageNetArchive:
    """NAME/SEVERITY/SYNSET/FILE.JPEG, each already resized and cropped."""

    folder: Path
    suite = "imagenet-c"

    def locate(self, corruption: str, severity: int) -> Path:
        # Each published tar file holds a group, and people unpack it into a folder of that name.
        place = f"{corruption}/{severity}"
        if found := [*self.folder.glob(place), *sorted(self.folder.glob(f"*/{place}"))]:
            return found[0]
        raise RobustcheckError(
            f"The archive has no {self.folder / place}. Unpack it whole, or name the corruptions to run."
        )

    def framing(self) -> Framing | None:
        """Clean images take the way that the archive's did, whatever the model's own is."""
        cell = next(_cell_folders(self.folder))
        height, width = ImageStore(read_folder(cell, str(cell)).sample(0, 1)).at_working_size(None).shape[2:]
        return Framing.imagenet(height, width)

    def pixels(self, corruption: str, severity: int, data: ImageSet) -> Pixels:
        folder = self.locate(corruption, severity)
        copies = read_folder(folder, str(folder))
        files = dict(zip(map(_without_suffix, copies.ids), copies.sources, strict=True))
        if missing := [name for name in data.ids if _without_suffix(name) not in files]:
            raise RobustcheckError(
                f"{folder} lacks {len(missing)} of the images of {data.name}: {listing(missing, 3)}. "
                "The data must be the clean images that the archive was made from, in class folders."
            )
        sources = [files[_without_suffix(name)] for name in data.ids]
        return ImageStore(replace(data, name=str(folder), sources=sources)).at_working_size(None)


Archive = CifarArchive | ImageNetArchive


def open_archive(folder: Path) -> Archive:
    if (folder / "labels.npy").is_file():
        return CifarArchive(folder)
    if any(_cell_folders(folder)):
        return ImageNetArchive(folder)
    raise RobustcheckError(
        f"{folder} is not an unpacked archive: it has neither CIFAR-C's labels.npy, nor ImageNet-C's folders "
        "such as fog/1/."
    )


def _cell_folders(folder: Path) -> Iterator[Path]:
    return chain(folder.glob("*/[1-5]"), folder.glob("*/*/[1-5]"))


def _without_suffix(name: str) -> str:
    return str(PurePosixPath(name.lower()).with_suffix(""))


def _load(path: Path) -> NDArray[np.generic]:
    try:
        return np.lib.format.open_memmap(path, "r")
    except (OSError, ValueError) as error:
        raise RobustcheckError(f"Cannot read {path}: {error}. Unpack the archive again.") from None
