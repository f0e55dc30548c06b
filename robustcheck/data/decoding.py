"""From an image file to RGB pixels at the working size."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError
from PIL.ExifTags import Base

from robustcheck.errors import RobustcheckError, require
from robustcheck.wording import Text, details

Size = tuple[int, int]  # height, width

MAX_PIXELS = 80_000_000
UNREADABLE = (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError)
# Naming the formats keeps Pillow from handing a mislabelled file to a program such as Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "JPEG2000", "AVIF")
_HEIC_MARKS = (b"ftypheic", b"ftypheix", b"ftypheim", b"ftypheis", b"ftyphevc", b"ftypmif1", b"ftypmsf1")


@dataclass(frozen=True)
class Framing:
    """Resize to `resize`, or until the image covers it, then keep the centre `crop`."""

    resize: Size
    keep_ratio: bool
    crop: Size
    interpolation: str

    @classmethod
    def imagenet(cls, height: int, width: int) -> Framing:
        return cls((height * 256 // 224, width * 256 // 224), True, (height, width), "bilinear")

    def layout(self, size: Size) -> tuple[Size, Size]:
        """What an image of that size is resized to, and the top and left of its crop."""
        height, width = self.resize
        if self.keep_ratio:
            # The longer side rounds down and the crop's corner to even, as in torchvision and timm.
            height, width = max(height, width * size[0] // size[1]), max(width, height * size[1] // size[0])
        return (height, width), (round((height - self.crop[0]) / 2), round((width - self.crop[1]) / 2))

    def apply(self, image: Image.Image) -> Image.Image:
        (height, width), (top, left) = self.layout((image.height, image.width))
        _check_size(height, width)
        image = image.resize((width, height), Image.Resampling[self.interpolation.upper()])
        return image.crop((left, top, left + self.crop[1], top + self.crop[0]))


class Decoded(NamedTuple):
    image: Image.Image  # RGB
    peak: int | None = None  # its largest value, if it has more than 8 bits


def _open(file: Path | IO[bytes]) -> ImageFile.ImageFile:
    try:
        return Image.open(file, formats=_FORMATS)
    except UnidentifiedImageError:
        with file.open("rb") if isinstance(file, Path) else nullcontext(file) as content:
            content.seek(0)
            if content.read(12)[4:] not in _HEIC_MARKS:
                raise
            content.seek(0)
    # Registering it would change what the user's own Image.open reads.
    image: ImageFile.ImageFile = require("pillow_heif", "heic").HeifImageFile(file)
    return image


def decode(file: Path | IO[bytes], bit_depth: int = 16, as_stored: bool = False) -> Decoded:
    """`as_stored` is torchvision's way, with neither EXIF rotation nor scaling."""
    with _open(file) as image:
        _check_size(image.height, image.width)
        if as_stored:
            return Decoded((image.convert("RGBA") if image.mode == "P" else image).convert("RGB"))
        is_cut = not image.mode.startswith("I") and any(";16" in str(tile.args) for tile in image.tile)
        is_cut &= image.format in ("PNG", "TIFF")  # In a BMP file, that is 16 bits for all three channels.
        ImageOps.exif_transpose(image, in_place=True)
        if not is_cut:
            return to_rgb(image, bit_depth)
        if bit_depth < 16:
            raise ValueError("Pillow reads only the top 8 bits of 16-bit colour; scale it to 8 bits yourself")
        return Decoded(rgb := image.convert("RGB"), _peak(np.asarray(rgb), 255) << 8)


def read_image(file: Path | IO[bytes]) -> Image.Image:
    return decode(file).image


def picture_of(pixels: Any) -> Image.Image:
    """From 3×H×W."""
    return Image.fromarray(np.ascontiguousarray(np.asarray(pixels).transpose(1, 2, 0)))


def size_of(file: Path | IO[bytes], as_stored: bool) -> Size:
    """From its header alone."""
    with _open(file) as image:
        is_turned = not as_stored and "exif" in image.info and image.getexif().get(Base.Orientation, 1) > 4
        return (image.width, image.height) if is_turned else (image.height, image.width)


def to_rgb(image: Image.Image, bit_depth: int = 16) -> Decoded:
    """Drop any alpha channel, and scale 16-bit grey, which `convert` would clip to white."""
    if image.mode.startswith("I"):
        levels = np.asarray(image)
        if levels.min() < 0 or levels.max() >= 2**bit_depth:
            raise ValueError(f"its values run from {levels.min()} to {levels.max()}, beyond {bit_depth} bits")
        grey = Image.fromarray((levels >> (bit_depth - 8)).astype(np.uint8))
        return Decoded(grey.convert("RGB"), _peak(levels, 2**16 - 1))
    if image.mode == "F":
        raise ValueError("its pixels are floats, whose range is unknown; save it with 8 or 16 bits")
    if image.mode == "P":
        image = image.convert("RGBA")  # Pillow warns when a transparent palette goes straight to RGB.
    return Decoded(image.convert("RGB"))


def _peak(levels: NDArray[np.integer], top: int) -> int:
    """The top value itself often marks a missing or hot pixel."""
    return int(levels.max(where=levels < top, initial=0)) or int(levels.max())


def require_sixteen_bits(peaks: Sequence[int], name: str, advice: Text = "") -> None:
    """A 16-bit file often holds a sensor's 10, 12 or 14 bits, and would come out nearly black."""
    if sum(peak >= 2**15 for peak in peaks) < len(peaks) / 20:
        usual = sorted(peaks)[len(peaks) * 19 // 20]
        setting = details(bit_depth=max(8, usual.bit_length()))
        advice = advice or t"Give the one that the model was trained with, such as {setting}."
        raise RobustcheckError(
            t"The 16-bit images of {name} reach only about {usual:,}, so their bit depth is unknown. {advice}"
        )


def _check_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise ValueError(f"{width}×{height} is over the limit of {MAX_PIXELS:,} pixels; shrink it")
