"""A corruption with its parameters: one exact thing to do to images."""

import json
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from robustcheck.corruptions.digital import jpeg_compression
from robustcheck.corruptions.randomness import Randomness
from robustcheck.corruptions.registry import Corruption, find_corruption
from robustcheck.errors import RobustcheckError, assignments

# Values corrupted at a time. This bounds working memory, and on a CPU keeps it in the cache.
_CPU_CHUNK = 610_000
_GPU_CHUNK = 10_000_000
_LONGEST_SIDE = 8192


@dataclass(frozen=True)
class Treatment:
    corruption: Corruption
    parameters: dict[str, Any]
    # The JPEG quality that the result is saved at, as ImageNet-C's files were.
    saved_at: int | None = None

    @classmethod
    def of(cls, name: object, strength: object) -> Treatment:
        corruption = find_corruption(name)
        return cls(corruption, corruption.parameters(strength))

    def __str__(self) -> str:
        return f"{self.corruption.name}({assignments(self.parameters)})"

    @property
    def key(self) -> str:
        """Equal for treatments that give equal pixels, whichever suites they come from."""
        return f"{self.label} v{self.corruption.version} jpeg {self.saved_at}"

    @property
    def label(self) -> str:
        return f"{self.corruption.name} {json.dumps(self.parameters, sort_keys=True)}"

    def apply(self, images: Tensor, seed: int) -> Tensor:
        """Corrupt uint8 N×3×H×W images into a new tensor on their device."""
        if min(images.shape[2:]) < 8 or max(images.shape[2:]) > _LONGEST_SIDE:
            raise RobustcheckError(
                f"Images to corrupt must be 8 to {_LONGEST_SIDE:,} pixels each way, "
                f"got {images.shape[2]} high and {images.shape[3]} wide. Resize them first."
            )
        if self.corruption.function is jpeg_compression:  # It takes one image at a time as it is.
            return self._apply(images, seed)
        result = torch.empty_like(images, memory_format=torch.contiguous_format)
        chunk = _CPU_CHUNK if images.device.type == "cpu" else _GPU_CHUNK
        step = max(1, chunk // images.shape[1:].numel())
        for start in range(0, len(images), step):
            result[start : start + step] = self._apply(images[start : start + step].contiguous(), seed)
        return result

    def _apply(self, images: Tensor, seed: int) -> Tensor:
        random = {"random": Randomness(images, f"{seed} {self.label}")} if self.corruption.is_random else {}
        result = self.corruption.function(images, **random, **self.parameters)
        return jpeg_compression(result, self.saved_at) if self.saved_at else result
