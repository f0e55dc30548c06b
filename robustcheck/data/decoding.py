"""From an image file to RGB pixels at the working size."""

from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageOps

Size = tuple[int, int]  # height, width

MAX_PIXELS = 80_000_000
UNREADABLE = (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError)
# Naming the formats keeps Pillow from handing a mislabelled file to a program such as Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "JPEG2000", "AVIF")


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

    def apply(self, image: Image.Image) -> Image.Image:
        height, width = self.resize
        if self.keep_ratio:
            # The longer side rounds down and the crop's corner to even, as in torchvision and timm.
            height, width = (
                max(height, width * image.height // image.width),
                max(width, height * image.width // image.height),
            )
        _check_size(height, width)
        image = image.resize((width, height), Image.Resampling[self.interpolation.upper()])
        top, left = round((height - self.crop[0]) / 2), round((width - self.crop[1]) / 2)
        return image.crop((left, top, left + self.crop[1], top + self.crop[0]))


def read_image(file: Path | IO[bytes]) -> Image.Image:
    with Image.open(file, formats=_FORMATS) as image:
        _check_size(image.height, image.width)
        ImageOps.exif_transpose(image, in_place=True)
        return to_rgb(image)


def to_rgb(image: Image.Image) -> Image.Image:
    """Drop any alpha channel, and scale 16-bit grey, which `convert` would clip to white."""
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    elif image.mode == "F":
        raise ValueError("its pixels are floats, whose range is unknown; save it with 8 or 16 bits")
    elif image.mode == "P":
        image = image.convert("RGBA")  # Pillow warns when a transparent palette goes straight to RGB.
    return image.convert("RGB")


def _check_size(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise ValueError(f"{width}×{height} is over the limit of {MAX_PIXELS:,} pixels; shrink it")
