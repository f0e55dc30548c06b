"""A torch `Dataset` of (image, label) pairs, or of images alone."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from robustcheck.data.arrays import channels_last, content_ids
from robustcheck.data.decoding import require_sixteen_bits, to_rgb
from robustcheck.data.imageset import ImageSet
from robustcheck.data.labelling import Wanted, labelled
from robustcheck.data.spooling import spool
from robustcheck.errors import RobustcheckError
from robustcheck.wording import details

_KEYS = ("image", "img"), ("label", "labels")


def read_dataset(dataset: Any, wanted: Wanted = "auto") -> ImageSet:
    name = type(dataset).__name__
    classes = _classes(dataset)
    if _is_plain_image_folder(dataset):
        # Its files serve as they are: they keep their names, and are decoded once.
        paths = [Path(path) for path, _ in dataset.samples]
        ids = [path.relative_to(dataset.root).as_posix() for path in paths]
        found = labelled(name, ids, paths, [label for _, label in dataset.samples], classes, wanted)
        return replace(found, as_stored=True)
    indexed = hasattr(dataset, "__len__") and not isinstance(dataset, torch.utils.data.IterableDataset)
    items: Iterable[Any] = (dataset[at] for at in range(len(dataset))) if indexed else dataset
    shapes, labels = [], []
    peaks: list[int] = []
    # Photographs at full size would not fit in memory.
    with spool() as file:
        for at, item in enumerate(items):
            image, label = _pair(item, f"{name}[{at}]", peaks)
            file.write(image.tobytes())
            shapes.append(image.shape)
            labels.append(label)
        if not shapes:
            raise RobustcheckError(f"{name} is empty.")
        require_sixteen_bits(peaks, name, "Scale them to 8 bits in the Dataset, as your own pipeline does.")
        file.flush()
        flat = np.split(
            np.memmap(file, np.uint8, "r"), np.cumsum([math.prod(shape) for shape in shapes[:-1]], dtype=int)
        )
    images = [part.reshape(shape) for part, shape in zip(flat, shapes, strict=True)]
    return labelled(name, content_ids(images), images, labels, classes, wanted)


def _classes(dataset: Any) -> list[str] | None:
    """The name of each label. `classes` need not be in the labels' order, so `class_to_idx` comes first."""
    while isinstance(dataset, torch.utils.data.Subset):
        dataset = dataset.dataset
    if getattr(dataset, "target_transform", None) is not None:
        return None
    mapping, classes = (getattr(dataset, key, None) for key in ("class_to_idx", "classes"))
    if isinstance(classes, list) and classes and all(isinstance(each, tuple) for each in classes):
        return [", ".join(map(str, each)) for each in classes]  # ImageNet's have several names each.
    if not (isinstance(mapping, Mapping) and mapping):
        return [*map(str, classes)] if isinstance(classes, list | tuple) else None
    names = {label: str(title) for title, label in mapping.items()}
    # Where classes share a label or leave some out, the labels themselves are what the model learnt.
    is_one_to_one = len(names) == len(mapping) and names.keys() == set(range(len(names)))
    return [names[label] for label in range(len(names))] if is_one_to_one else None


def _is_plain_image_folder(dataset: Any) -> bool:
    if type(dataset).__name__ != "ImageFolder":
        return False
    from torchvision.datasets import folder

    is_unchanged = dataset.transform is None and dataset.target_transform is None
    loaders = folder.default_loader, folder.pil_loader
    return type(dataset) is folder.ImageFolder and is_unchanged and dataset.loader in loaders


def _pair(item: Any, place: str, peaks: list[int]) -> tuple[NDArray[np.uint8], Any]:
    """It adds to `peaks` that of a 16-bit image."""
    given = item
    if isinstance(item, Mapping):
        item = [next((item[key] for key in keys if key in item), None) for keys in _KEYS]
    parts: list[Any] = list(item) if isinstance(item, tuple | list) else [item]
    picture, label, *_ = parts + [None] * 2
    if not (isinstance(picture, Image.Image | list) or getattr(picture, "ndim", 0) > 1):
        raise RobustcheckError(
            f"{place} must be (image, label), or a dict with those keys, got {given!r:.80}."
        )
    try:
        picture, peak = to_rgb(picture) if isinstance(picture, Image.Image) else (picture, None)
    except ValueError as error:
        raise RobustcheckError(f"Cannot use {place}: {error}.") from None
    peaks += [] if peak is None else [peak]
    image = np.asarray(picture)
    if image.dtype.kind == "f":
        # What ToTensor made turns back without loss. Anything else is no longer the picture.
        levels = (image * 255).round()
        if not (image.min() >= 0 and image.max() <= 1 and np.abs(image * 255 - levels).max() < 0.01):
            raise RobustcheckError(
                t"{place} is normalised or resampled already (floats from {image.min():.2f} to "
                t"{image.max():.2f}), and corrupting that would be wrong. Take the transform off the "
                t"Dataset, and give its steps to {details(resize='', crop='', mean='', std='')}."
            )
        image = levels.astype(np.uint8)
    return channels_last(image[None], place)[0], label.tolist() if hasattr(label, "tolist") else label
