"""Images held in arrays."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from robustcheck.data.imageset import ImageSet, Source, content_digest, numbered
from robustcheck.data.labelling import Wanted, labelled
from robustcheck.errors import RobustcheckError


def from_arrays(
    images: ArrayLike,
    labels: ArrayLike | None,
    name: str,
    classes: Sequence[str] | None = None,
    wanted: Wanted = "auto",
    columns: Mapping[str, Sequence[str]] | None = None,
) -> ImageSet:
    pixels = list(channels_last(np.asarray(images), name))
    return labelled(name, content_ids(pixels), pixels, labels, classes, wanted, columns)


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
