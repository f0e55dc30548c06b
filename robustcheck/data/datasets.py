"""A torch `Dataset` of (image, label) pairs."""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from robustcheck.data.arrays import channels_last, content_ids, encode_labels
from robustcheck.data.decoding import to_rgb
from robustcheck.data.imageset import ImageSet
from robustcheck.data.spooling import spool
from robustcheck.errors import RobustcheckError


def read_dataset(dataset: Any) -> ImageSet:
    name = type(dataset).__name__
    whole = dataset
    while isinstance(whole, torch.utils.data.Subset):
        whole = whole.dataset
    relabelled = getattr(whole, "target_transform", None) is not None
    classes = None if relabelled else getattr(whole, "classes", None)
    classes = [str(title) for title in classes] if isinstance(classes, list | tuple) else None
    if name == "ImageFolder" and dataset.transform is None and not relabelled:
        # Its files serve as they are: they keep their names, and are decoded once.
        paths = [Path(path) for path, _ in dataset.samples]
        ids = [path.relative_to(dataset.root).as_posix() for path in paths]
        return ImageSet(
            name, ids, paths, *encode_labels([label for _, label in dataset.samples], len(ids), name, classes)
        )
    indexed = hasattr(dataset, "__len__") and not isinstance(dataset, torch.utils.data.IterableDataset)
    items: Iterable[Any] = (dataset[at] for at in range(len(dataset))) if indexed else dataset
    shapes, labels = [], []
    # Photographs at full size would not fit in memory.
    with spool() as file:
        for at, item in enumerate(items):
            image, label = _pair(item, f"{name}[{at}]")
            file.write(image.tobytes())
            shapes.append(image.shape)
            labels.append(label)
        if not shapes:
            raise RobustcheckError(f"{name} is empty.")
        file.flush()
        flat = np.split(
            np.memmap(file, np.uint8, "r"), np.cumsum([math.prod(shape) for shape in shapes[:-1]], dtype=int)
        )
    images = [part.reshape(shape) for part, shape in zip(flat, shapes, strict=True)]
    return ImageSet(name, content_ids(images), images, *encode_labels(labels, len(images), name, classes))


def _pair(item: Any, place: str) -> tuple[NDArray[np.uint8], Any]:
    if isinstance(item, Mapping):
        item = [item[key] for key in ("image", "img", "label", "labels") if key in item]
    if not isinstance(item, tuple | list) or len(item) < 2:
        raise RobustcheckError(
            f"{place} must be (image, label), or a dict with those keys, got {item!r:.80}."
        )
    image = np.asarray(to_rgb(item[0]) if isinstance(item[0], Image.Image) else item[0])
    if image.dtype.kind == "f":
        # What ToTensor made turns back without loss. Anything else is no longer the picture.
        levels = (image * 255).round()
        if not (image.min() >= 0 and image.max() <= 1 and np.abs(image * 255 - levels).max() < 0.01):
            raise RobustcheckError(
                f"{place} is normalised or resampled already (floats from {image.min():.2f} to "
                f"{image.max():.2f}), "
                "and corrupting that would be wrong. Take the transform off the Dataset, and give its steps "
                "to Model(resize=, crop=, mean=, std=)."
            )
        image = levels.astype(np.uint8)
    return channels_last(image[None], place)[0], item[1].tolist() if hasattr(item[1], "tolist") else item[1]
