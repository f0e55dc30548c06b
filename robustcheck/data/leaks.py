"""Finding training images among those of a gate, in whatever form they were saved again."""

from contextlib import suppress

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from robustcheck.data.decoding import UNREADABLE
from robustcheck.data.imageset import ImageSet
from robustcheck.digests import digest

_THUMBNAIL = 8
# A compressed or resized copy is this many times nearer to its original than to any other picture.
_CLOSER = 5
# Published sets have near-duplicates across their splits. More than this share is a leak.
_USUAL_SHARE = 0.05
_DISTANCES_AT_ONCE = 2**24


def seen_in_training(images: ImageSet, training: ImageSet) -> list[int]:
    """The places of those with a training image's very pixels or, if there are many, with nearly those."""
    ours, theirs = _pictures(images), _pictures(training)
    same = [place for key, (places, _) in ours.items() if key in theirs for place in places]
    if same or not ours or len(theirs) < 2:
        return same
    known = np.array([thumbnail for _, thumbnail in theirs.values()], np.float32) - 128
    lengths, near = np.square(known).sum(1), []
    entries, step = [*ours.values()], max(1, _DISTANCES_AT_ONCE // len(known))
    for start in range(0, len(entries), step):
        part = entries[start : start + step]
        asked = np.array([thumbnail for _, thumbnail in part], np.float32) - 128
        distances = lengths - 2 * asked @ known.T + np.square(asked).sum(1, keepdims=True)
        nearest, second = np.partition(distances, 1)[:, :2].T
        is_copy = _CLOSER**2 * np.maximum(nearest, 1) < second
        near += [place for (places, _), found in zip(part, is_copy, strict=True) if found for place in places]
    return near if len(near) > max(2, _USUAL_SHARE * len(images)) else []


def _pictures(images: ImageSet) -> dict[str, tuple[list[int], NDArray[np.uint8]]]:
    """By a digest of their pixels: the places that have those, and a thumbnail."""
    found: dict[str, tuple[list[int], NDArray[np.uint8]]] = {}
    for place in range(len(images)):
        with suppress(*UNREADABLE):  # Decoding them for the model reports it.
            image = images.image(place)
            thumbnail = np.asarray(image.resize((_THUMBNAIL,) * 2, Image.Resampling.BILINEAR)).ravel()
            found.setdefault(digest(np.asarray(image)), ([], thumbnail))[0].append(place)
    return found
