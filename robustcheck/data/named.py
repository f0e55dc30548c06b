"""The data sets known by name, each with a training and a held-out split."""

from contextlib import suppress
from http.client import HTTPException
from pathlib import Path

import numpy as np
from filelock import FileLock
from PIL import Image

from robustcheck.data.arrays import from_arrays
from robustcheck.data.imageset import ImageSet
from robustcheck.data.splits import Split
from robustcheck.errors import RobustcheckError
from robustcheck.settings import cache_error
from robustcheck.wording import option

# Each archive's folder, once unpacked.
CIFAR_FOLDERS = {"cifar10": "cifar-10-batches-py", "cifar100": "cifar-100-python"}
NAMES = ("digits", *CIFAR_FOLDERS)


def read_digits(split: Split) -> ImageSet:
    """scikit-learn's 8×8 handwritten digits at 32×32. Every fifth image of each class is held out."""
    from sklearn.datasets import load_digits

    small, labels = load_digits(return_X_y=True)
    held_out = np.zeros(len(labels), dtype=bool)
    for digit in range(10):
        held_out[np.flatnonzero(labels == digit)[::5]] = True
    keep = held_out if split == "test" else ~held_out
    levels = (small[keep].reshape(-1, 8, 8) * 255 / 16).round().astype(np.uint8)
    images = np.array(
        [Image.fromarray(image).resize((32, 32), Image.Resampling.BILINEAR) for image in levels]
    )
    return from_arrays(images, labels[keep], "digits", [str(digit) for digit in range(10)])


def read_cifar(name: str, split: Split, folder: Path, download: bool = False) -> ImageSet:
    """Read the publisher's archive in `folder`. torchvision checks its checksums before unpickling it."""
    from torchvision.datasets import CIFAR10, CIFAR100

    try:
        data = (CIFAR10 if name == "cifar10" else CIFAR100)(folder, split == "train", download=download)
    except (OSError, RuntimeError, HTTPException) as error:
        raise RobustcheckError(
            t"Cannot {'download' if download else 'read'} {name}: {error}. Name a copy with "
            t"{option('data_path', f'{name}=PATH')}: a folder that holds {CIFAR_FOLDERS[name]}, or train/ "
            t"and test/ class folders."
        ) from error
    return from_arrays(data.data, data.targets, name, data.classes)


def download_cifar(name: str, split: Split, folder: Path) -> ImageSet:
    with suppress(RobustcheckError):  # A cache that has it may be read-only.
        return read_cifar(name, split, folder)
    try:
        with FileLock(folder / f"{name}.lock"):
            return read_cifar(name, split, folder, download=True)
    except OSError as error:
        raise cache_error(folder, error) from error
