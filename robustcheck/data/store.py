"""A set's images, decoded once to their working size."""

import math
import os
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import cached_property
from itertools import batched, groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from robustcheck.data.decoding import UNREADABLE, Framing, Size, require_sixteen_bits
from robustcheck.data.imageset import ImageSet, content_digest
from robustcheck.data.spooling import spool
from robustcheck.errors import RobustcheckError, listing
from robustcheck.wording import Message, details

Pixels = NDArray[Any]  # uint8 N×3×H×W or, if their sizes differ, N objects that are each 3×H×W

SIZE_SETTING = details(input_size=224)
_BATCH_BYTES = 2**25
# Up to this share of images, or two, may differ from the size of the rest.
_ODD_SHARE = 0.05
# Shrinking an odd image by more would cost it detail that the model gets in the user's own pipeline.
_MOST_SHRINKING = 1.25


def in_batches(images: Pixels) -> Iterator[Pixels]:
    """In their order, each of one size, and no larger than memory suits."""
    for shape, run in groupby(images, key=lambda image: image.shape):
        yield from map(np.stack, batched(run, max(1, _BATCH_BYTES // math.prod(shape)), strict=False))


def usual_size(images: Pixels) -> Size:
    """The median one by area."""
    sizes = (
        [images.shape[2:]] if images.ndim == 4 else sorted((each.shape[1:] for each in images), key=math.prod)
    )
    return sizes[len(sizes) // 2][0], sizes[len(sizes) // 2][1]


class _Scaling(NamedTuple):
    """To a shorter side, uncropped. With none, images stay as they are."""

    side: int | None

    def apply(self, image: Image.Image) -> Image.Image:
        if self.side is None:
            return image
        size, _ = Framing((self.side,) * 2, True, (1, 1), "bicubic").layout((image.height, image.width))
        return Framing(size, False, size, "bicubic").apply(image)


def levelling(size: Size) -> Framing:
    """For a set of small images, a few of which have another size."""
    return Framing(size, True, size, "bicubic")


class _Read(NamedTuple):
    pixels: Pixels  # 3×H×W
    size: Size  # before any framing
    peak: int | None


class ImageStore:
    """Keeps one decoded copy for each way asked for, in a temporary file mapped into memory."""

    def __init__(self, data: ImageSet, checked: bool = False) -> None:
        self.data = data
        self._checked = checked
        self._decoded: dict[
            tuple[Framing | _Scaling | None, Size | None, int | None], Pixels | Message | None
        ] = {}
        self._decoded_singly = 0

    def at_working_size(self, framing: Framing | None, bit_depth: int | None = 16) -> Pixels:
        """Small images of one size stay as they are; others go through the model's `framing`.

        With no `bit_depth`, 16-bit images must show that they use all 16.
        """
        if framing is None:
            pixels = self._decode_once(None, None, bit_depth)
            if pixels is None:
                raise RobustcheckError(
                    t"The images of {self.data.name} differ in size. Give the model's: {SIZE_SETTING}."
                )
            return pixels
        usual = self._usual_size
        if usual and usual != framing.crop and usual[0] <= framing.crop[0] and usual[1] <= framing.crop[1]:
            pixels = self._decode_once(levelling(usual), usual, bit_depth)
            if pixels is not None:
                return pixels
        pixels = self._decode_once(framing, None, bit_depth)
        assert pixels is not None
        return pixels

    def unframed(self, side: int | None, bit_depth: int | None) -> Pixels:
        """Whole images, at that shorter side or at their own sizes."""
        pixels = self._decode_once(_Scaling(side), None, bit_depth)
        assert pixels is not None
        return pixels

    def few(self, places: Sequence[int], way: Framing | int | None, bit_depth: int | None) -> Pixels | None:
        """Only those images, of a set that is known to be sound. None where it is better to take all.

        `way` is a framing, or the shorter side of whole images.
        """
        self._decoded_singly += len(places)
        if self._decoded or 2 * self._decoded_singly > len(self.data):
            return None
        return self._decode(way if isinstance(way, Framing) else _Scaling(way), None, bit_depth or 16, places)

    @cached_property
    def _usual_size(self) -> Size | None:
        """That of most of the first images."""
        sizes = Counter[Size]()
        for position in range(min(len(self.data), 32)):
            with suppress(*UNREADABLE):  # Decoding reports it, together with any others.
                sizes[self.data.size(position)] += 1
        return next((size for size, count in sizes.items() if 2 * count > sizes.total()), None)

    def _decode_once(
        self, framing: Framing | _Scaling | None, usual: Size | None, bit_depth: int | None
    ) -> Pixels | None:
        if (way := (framing, usual, bit_depth)) not in self._decoded:
            try:
                self._decoded[way] = self._decode(*way, range(len(self.data)))
            except RobustcheckError as error:  # Each test would read all the files again.
                self._decoded[way] = error.message
        if isinstance(found := self._decoded[way], Message):
            raise RobustcheckError(found)
        return found

    def _decode(
        self,
        framing: Framing | _Scaling | None,
        usual: Size | None,
        bit_depth: int | None,
        places: Sequence[int],
    ) -> Pixels | None:
        """Gives None if the images come out at different sizes, or if many are not of the `usual` one."""
        name, count = self.data.name, len(places)
        shapes, problems, peaks, odd = list[tuple[int, ...]](), [], [], dict[str, Size]()
        with spool() as file, closing(self._read_all(framing, bit_depth or 16, places)) as images:
            for title, image in zip((self.data.ids[at] for at in places), images, strict=True):
                if isinstance(image, str):
                    problems.append(f"\n  {title} ({image})")
                    continue
                if usual not in (None, image.size):
                    odd[title] = image.size
                shapes.append(image.pixels.shape)
                is_even = shapes[-1] == shapes[0] or isinstance(framing, _Scaling)
                if not is_even or len(odd) > max(2, _ODD_SHARE * count):
                    return None
                peaks += [] if image.peak is None else [image.peak]
                file.write(image.pixels.data)
            if problems or not shapes:
                raise RobustcheckError(
                    f"Cannot read {len(problems)} of the images in {name}. Replace or remove: "
                    f"{listing(sorted(problems), most=100)}"
                )
            if bit_depth is None:
                require_sixteen_bits(peaks, name)
            if usual:
                _require_near(usual, odd, name)
            file.flush()
            flat = np.asarray(np.memmap(file, np.uint8, "r"))
        if len(set(shapes)) == 1:
            return flat.reshape(count, *shapes[0])
        parts = np.split(flat, np.cumsum([*map(math.prod, shapes[:-1])]))
        return np.fromiter(
            (part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)), object, count
        )

    def _read_all(
        self, framing: Framing | _Scaling | None, bit_depth: int, places: Sequence[int]
    ) -> Generator[_Read | str]:
        """Each image, or why it cannot be read."""

        digests = self.data.digests if self._checked else None

        def read(position: int) -> _Read | str:
            try:
                image, peak = self.data.decoded(position, bit_depth)
                # Outcomes are cached under the digest, so it must be that of what was decoded.
                if digests and digests[position] != content_digest(self.data.sources[position]):
                    raise ValueError("it changed during the run")
                size = image.height, image.width
                if isinstance(framing, _Scaling) or (framing and not size == framing.resize == framing.crop):
                    image = framing.apply(image)
                return _Read(np.asarray(image).transpose(2, 0, 1).copy(), size, peak)
            except UNREADABLE as error:
                return str(error)

        # Pillow releases the interpreter lock while it works, which pays off for photographs only.
        small = self._usual_size is not None and math.prod(self._usual_size) <= 96 * 96
        with ThreadPoolExecutor(min(8, os.process_cpu_count() or 1)) as pool:
            yield from (
                map(read, places)
                if small
                else (each for block in batched(places, 16, strict=False) for each in pool.map(read, block))
            )


def _require_near(usual: Size, odd: dict[str, Size], name: str) -> None:
    large = [
        f"{title} ({width}×{height})"
        for title, (height, width) in sorted(odd.items())
        if min(height / usual[0], width / usual[1]) > _MOST_SHRINKING
    ]
    if large:
        raise RobustcheckError(
            f"The images of {name} are {usual[1]}×{usual[0]}, and are corrupted at that size, but "
            f"{len(large)} of them are far larger. Resize or remove: {listing(large)}."
        )
