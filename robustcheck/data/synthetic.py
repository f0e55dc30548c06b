"""Images for trying a model or a corruption out, which cover what corruptions make of real ones."""

import numpy as np

from robustcheck.data.decoding import Size
from robustcheck.data.store import Pixels


def synthetic_images(size: Size) -> Pixels:
    """Two of noise, a very dark and a very bright one; then smooth ones: full, dim, faint and bright."""
    # A bit generator's raw output is all that NumPy keeps the same from release to release.
    noise = (np.random.PCG64(0).random_raw((2, 3, *size)) >> 56) / 255
    down, across = np.meshgrid(*(np.linspace(0, 1, side) for side in size), indexing="ij")
    smooth = np.stack([down, across, (1 + np.sin(9 * down) * np.cos(7 * across)) / 2])
    ranges = [(noise[0], 0, 255), (noise[1], 0, 255), (noise[0], 1, 16), (noise[1], 240, 255)]
    ranges += [(smooth, 0, 255), (smooth[::-1], 10, 110), (smooth, 115, 140), (smooth[::-1], 150, 250)]
    return np.stack([low + (high - low) * levels for levels, low, high in ranges]).round().astype(np.uint8)
