"""Pictures of images that a corruption turned from right to wrong. They are made only on request."""

import base64
import io

import numpy as np

from robustcheck.data.decoding import picture_of
from robustcheck.data.store import Pixels
from robustcheck.evaluation.inputs import Inputs
from robustcheck.gates.cell import Cell
from robustcheck.results.schema import FlippedImage

_PER_CELL = 4
_LONGEST_SIDE = 256


def flipped_images(cell: Cell, inputs: Inputs) -> list[FlippedImage]:
    """Those where the model was surest of its wrong answer."""
    seen = cell.so_far
    if seen.targets.ndim > 1:  # It has no one answer to show.
        return []
    lost = np.flatnonzero(cell.clean.correct[cell.seen] & ~seen.correct)
    rows = lost[np.argsort(-seen.columns["confidence"][lost], kind="stable")[:_PER_CELL]]
    places = cell.seen[rows]
    if not len(places):
        return []
    clean, corrupted = (inputs.pixels(each, places) for each in (None, cell.treatment))
    return [
        FlippedImage(
            image=inputs.data.ids[place],
            truth=int(seen.targets[row]),
            answer=int(seen.columns["predicted"][row]),
            clean=_inline(before),
            corrupted=_inline(after),
        )
        for row, place, before, after in zip(rows, places, clean, corrupted, strict=True)
    ]


def _inline(pixels: Pixels) -> str:
    image, file = picture_of(pixels), io.BytesIO()
    image.thumbnail((_LONGEST_SIDE,) * 2)
    image.save(file, "WEBP", quality=90, lossless=max(image.size) <= 64, method=1)
    return f"data:image/webp;base64,{base64.b64encode(file.getvalue()).decode()}"
