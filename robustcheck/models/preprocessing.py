"""How images are prepared for a model: framed before corruption, enlarged and normalised after."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from robustcheck.data.decoding import Framing, Size
from robustcheck.errors import RobustcheckError
from robustcheck.models.spec import Model


@dataclass(frozen=True)
class Preprocessing:
    """A number for `resize` is the shorter side. With no `input_size`, images go in as they are."""

    mean: Sequence[float] = (0.0, 0.0, 0.0)
    std: Sequence[float] = (1.0, 1.0, 1.0)
    input_size: Size | None = None
    resize: int | Size | None = None
    interpolation: str = "bilinear"
    channels: str = "rgb"
    bit_depth: int | None = None  # of files with more than 8 bits
    # Whether small images, which are corrupted as they are, get the resize and crop, or are stretched.
    frames_small_images: bool = False
    transform: str | None = None  # in words, if the user's own takes the place of all these steps

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Preprocessing:
        """JSON has lists for its tuples."""
        fields: dict[str, Any] = {key: tuple(v) if isinstance(v, list) else v for key, v in record.items()}
        return cls(**fields)

    def record(self) -> dict[str, Any]:
        """Later fields stay out unless they are set, so that stored files keep their format."""
        later = ("bit_depth", "frames_small_images", "transform")
        return {key: value for key, value in asdict(self).items() if value or key not in later}

    @property
    def framing(self) -> Framing | None:
        if self.input_size is None:
            return None
        resize = pair(self.resize or self.input_size)
        return Framing(resize, not isinstance(self.resize, tuple), self.input_size, self.interpolation)

    def with_details(self, spec: Model) -> Preprocessing:
        """Lay what the user gave over what the model's source says."""
        if spec.crop and spec.input_size and pair(spec.crop) != pair(spec.input_size):
            raise RobustcheckError(
                f"{spec.name} has crop={spec.crop} but input_size={spec.input_size}. "
                "The crop is what the model gets: give one of them."
            )
        wanted = spec.crop or spec.input_size or self.input_size or spec.resize
        size = pair(wanted) if wanted else None
        resize: Any = spec.resize or self._resize_for(size)
        if size and resize and any(side < cut for side, cut in zip(pair(resize), size, strict=True)):
            raise RobustcheckError(
                f"{spec.name} cannot crop {size} from resize={resize}. Give a smaller crop=."
            )
        given: dict[str, Any] = {
            field: getattr(spec, field) for field in ("mean", "std", "interpolation", "channels", "bit_depth")
        }
        given["frames_small_images"] = bool(spec.resize or spec.crop)
        return replace(self, input_size=size, resize=resize, **{k: v for k, v in given.items() if v})

    def _resize_for(self, size: Size | None) -> int | Size | None:
        """The source's own margin around the crop, at another input size."""
        if not (size and self.resize and self.input_size):
            return None
        height, width = (
            side * new // old for side, new, old in zip(pair(self.resize), size, self.input_size, strict=True)
        )
        return (height, width) if isinstance(self.resize, tuple) else max(height, width)

    def before_corruption(self, images: Tensor) -> Tensor:
        if self.channels != "grey":
            return images
        red, green, blue = images.int().split(1, dim=1)  # Pillow's weights
        grey: Tensor = (red * 19595 + green * 38470 + blue * 7471 + 32768) >> 16
        return grey.to(torch.uint8).expand_as(images)

    def __call__(self, images: Tensor) -> Tensor:
        """From uint8 N×3×H×W at the working size to the model's float32 input."""
        # One channel of a corrupted grey image has the noise's full strength. A mean of three would not.
        batch = (
            images[:, 1:2]
            if self.channels == "grey"
            else images.flip(1)
            if self.channels == "bgr"
            else images
        ).float()
        if self.frames_small_images and (framing := self.framing):
            size, (top, left) = framing.layout(pair(images.shape[2:]))
            batch = self._resized(batch, size)[
                ..., top : top + framing.crop[0], left : left + framing.crop[1]
            ]
        elif self.input_size:
            batch = self._resized(batch, self.input_size)
        mean, std = _on_device(tuple(self.mean), tuple(self.std), batch.device)
        return batch.div_(255).sub_(mean[: batch.shape[1]]).div_(std[: batch.shape[1]])

    def _resized(self, batch: Tensor, size: Size) -> Tensor:
        if batch.shape[2:] == size:
            return batch
        if self.interpolation == "nearest":
            return interpolate(batch, size, mode="nearest-exact")
        # antialias=True selects Pillow's kernels, which models are trained with.
        return interpolate(batch, size, mode=self.interpolation, antialias=True).clamp_(0, 255)


@lru_cache(maxsize=64)
def _on_device(mean: tuple[float, ...], std: tuple[float, ...], device: torch.device) -> Tensor:
    """Copying them for each batch would make the host wait for a GPU."""
    return torch.tensor([mean, std], dtype=torch.float32, device=device)[..., None, None]


def pair(size: int | Sequence[int]) -> Size:
    return (size, size) if isinstance(size, int) else (size[0], size[1])
