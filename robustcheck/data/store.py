"""A set's images, decoded once to their working size."""

import os
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from robustcheck.data.decoding import UNREADABLE, Framing, Size
from robustcheck.data.imageset import ImageSet, content_digest
from robustcheck.data.spooling import spool
from robustcheck.errors import RobustcheckError, listing

Pixels = NDArray[np.uint8]  # N×3×H×W

SIZE_ADVICE = "Give the model's: Model(input_size=224)."
_BLOCK = 64


class ImageStore:
    """Keeps one decoded copy for each framing asked for, in a temporary file mapped into memory."""

    def __init__(self, data: ImageSet, checked: bool = False) -> None:
        self.data = data
        self._checked = checked
        self._decoded: dict[Framing | None, Pixels | None] = {}
        self._first: Image.Image | None = None
        self._problem: str | None = None

    def at_working_size(self, framing: Framing | None) -> Pixels:
        """Small images of one size stay as they are; others go through the model's `framing`."""
        if self._problem:
            raise RobustcheckError(self._problem)
        if framing is None or self._starts_smaller_than(framing.crop):
            pixels = self._decode_once(None)
            if pixels is not None:
                return pixels
        if framing is None:
            raise RobustcheckError(f"The images of {self.data.name} differ in size. {SIZE_ADVICE}")
        pixels = self._decode_once(framing)
        assert pixels is not None
        return pixels

    def _starts_smaller_than(self, size: Size) -> bool:
        try:
            self._first = first = self._first or self.data.image(0)
        except UNREADABLE:
            return False  # Decoding reports it, together with any others.
        return first.height <= size[0] and first.width <= size[1] and (first.height, first.width) != size

    def _decode_once(self, framing: Framing | None) -> Pixels | None:
        if framing not in self._decoded:
            self._decoded[framing] = self._decode(framing)
        return self._decoded[framing]

    def _decode(self, framing: Framing | None) -> Pixels | None:
        """Gives None if the images come out at different sizes."""
        shape, problems = None, []
        with spool() as file, closing(self._read_all(framing)) as images:
            for image in images:
                if isinstance(image, str):
                    problems.append(image)
                elif image.shape == (shape := shape or image.shape):
                    file.write(image.data)
                else:
                    return None
            if problems or shape is None:
                self._problem = (
                    f"Cannot read {len(problems)} of the images in {self.data.name}. Replace or remove: "
                    f"{listing(sorted(problems), most=100)}"
                )
                raise RobustcheckError(self._problem)
            file.flush()
            return np.memmap(file, np.uint8, "r", shape=(len(self.data), *shape))

    def _read_all(self, framing: Framing | None) -> Generator[Pixels | str]:
        """Each image as 3×H×W, or why it cannot be read."""

        digests = self.data.digests if self._checked else None

        def read(position: int) -> Pixels | str:
            try:
                image = self._first if position == 0 and self._first else self.data.image(position)
                # Outcomes are cached under the digest, so it must be that of what was decoded.
                if digests and digests[position] != content_digest(self.data.sources[position]):
                    raise ValueError("it changed during the run")
                return np.asarray(framing.apply(image) if framing else image).transpose(2, 0, 1).copy()
            except UNREADABLE as error:
                return f"\n  {self.data.ids[position]} ({error})"

        # Pillow releases the interpreter lock while it works, which pays off for photographs only.
        small = self._first is not None and self._first.height * self._first.width <= 96 * 96
        with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
            for start in range(0, len(self.data), _BLOCK):
                yield from (map if small else pool.map)(
                    read, range(start, min(start + _BLOCK, len(self.data)))
                )
