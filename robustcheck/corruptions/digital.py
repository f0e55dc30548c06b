"""What storing an image in less space does to it."""

import os
import tempfile
from functools import lru_cache
from typing import IO, Annotated, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from pydantic import Field
from torch import Tensor

from robustcheck.corruptions.filters import Taps, mix_rows
from robustcheck.corruptions.pixels import packed, unpacked
from robustcheck.corruptions.registry import corruption

# So many at a time stay in the cache.
_CPU_PIXELS = 210_000


@corruption("digital")
def jpeg_compression(images: Tensor, quality: Annotated[int, Field(ge=1, le=100)]) -> Tensor:
    """Pillow's codec, so it runs on the CPU wherever the images are."""
    planes, size = images.cpu().contiguous().numpy(), (images.shape[3], images.shape[2])
    result = np.empty_like(planes)
    # Pillow reads and writes these words in place. Its own copies are slow, and hold the GIL.
    words = np.empty(size[0] * size[1] + 1, np.uint32)
    pixels = words[:-1]
    picture = Image.frombuffer("RGBX", size, pixels, "raw", "RGBX", 0, 1)
    picture.readonly = 0
    # Read one byte further on, each word starts with the next channel. Casting those is vectorised.
    channels = np.ndarray((3, len(pixels)), "<u4", words, strides=(1, 4))
    with _real_file() as file:
        for source, target in zip(planes, result, strict=True):
            red, green, blue = source.reshape(3, -1)
            np.copyto(pixels, blue)
            for channel in (green, red):
                np.bitwise_or(np.left_shift(pixels, 8, out=pixels), channel, out=pixels)
            file.seek(0)
            picture.save(file, "JPEG", quality=quality)
            length = file.tell()
            file.seek(0)
            picture.frombytes(file.read(length), "jpeg", "RGBX", "")
            np.copyto(target.reshape(3, -1), channels, casting="unsafe")
    return torch.from_numpy(result).to(images.device)


def _real_file() -> IO[bytes]:
    """Pillow lets other threads run while it encodes only if it writes to a file descriptor."""
    if hasattr(os, "memfd_create"):
        return os.fdopen(os.memfd_create("jpeg"), "r+b", buffering=0)
    return tempfile.TemporaryFile(buffering=0)


@corruption("digital")
def pixelate(images: Tensor, scale: Annotated[float, Field(gt=0, le=1)]) -> Tensor:
    """Pillow's box resize down and up again, which rounds after each axis, on a whole batch."""
    down, across = (_boxes(length, scale, images.device) for length in images.shape[2:])
    count, _, height, width = images.shape
    narrow = images.new_empty(count, height, len(across.shares), dtype=torch.float32)
    band = max(1, _CPU_PIXELS // (count * width)) if images.is_cpu else height
    for rows, target in zip(images.split(band, 2), narrow.split(band, 1), strict=True):
        # With the channels packed, one pick of a column serves all three.
        target.copy_(_box_sums(packed(rows), across)).mul_(across.shares).add_(0.501).floor_()
    small = mix_rows(narrow, down.taps).add_(0.501).to(torch.int16).to(torch.uint8).view(torch.int32)
    planes = unpacked(_columns(small, across.owners))
    return planes.flatten(0, 1).index_select(1, down.owners).view(images.shape)


class _Boxes(NamedTuple):
    """Runs of pixels along one axis, whose lengths differ by one at most."""

    taps: Taps
    members: list[Tensor]  # the first pixel of each box, the second, and so on
    has_last: Tensor  # a mask of ones for each of the longer boxes
    shares: Tensor  # of one pixel in its box, for each byte of a packed row
    owners: Tensor  # each pixel's box


@lru_cache(maxsize=32)
def _boxes(length: int, scale: float, device: torch.device) -> _Boxes:
    short = max(1, int(length * scale))
    taps = Taps.from_matrix(_box_weights(length, short))
    return _Boxes(
        taps,
        [each.long().to(device) for each in taps.positions.T],
        -(taps.weights[:, -1] > 0).int().to(device),
        taps.weights[:, 0].repeat_interleave(4).to(device),
        torch.from_numpy(_box_weights(short, length).argmax(1)).to(device),
    )


def _box_sums(rows: Tensor, boxes: _Boxes) -> Tensor:
    """From rows of packed pixels to the sum of each byte in each box."""
    kind = torch.int16 if 255 * len(boxes.members) < 2**15 else torch.int32
    total = _columns(rows, boxes.members[-1]).bitwise_and_(boxes.has_last).view(torch.uint8).to(kind)
    for positions in boxes.members[:-1]:
        total.add_(_columns(rows, positions).view(torch.uint8).to(kind))
    return total


def _columns(rows: Tensor, positions: Tensor) -> Tensor:
    # On a CPU, only floats are picked quickly.
    picked = rows.view(torch.float32).flatten(0, 1).index_select(1, positions)
    return picked.view(torch.int32).view(*rows.shape[:2], -1)


def _box_weights(old: int, new: int) -> NDArray[np.float32]:
    # Resizing the identity matrix gives Pillow's own weights.
    identity = Image.fromarray(np.eye(old, dtype=np.float32))
    return np.asarray(identity.resize((old, new), Image.Resampling.BOX))
