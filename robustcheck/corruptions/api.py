"""`robustcheck.corrupt`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from robustcheck.corruptions.registry import find_corruption
from robustcheck.corruptions.suites import default_suite, find_suite
from robustcheck.corruptions.tables import TABLES
from robustcheck.corruptions.treatment import Treatment
from robustcheck.data.decoding import picture_of, to_rgb
from robustcheck.errors import RobustcheckError, listing, whole_number


def corrupt[Images: (Tensor, NDArray[np.uint8], Image.Image)](
    images: Images,
    name: str,
    severity: int | None = None,
    suite: str | Mapping[str, Any] | None = None,
    seed: int = 0,
    **parameters: Any,
) -> Images:
    """Corrupt a uint8 N×3×H×W or 3×H×W tensor, one PIL image, or one uint8 H×W×C array.

    Give either a `severity` of a `suite`, which by default follows the image's size, or the corruption's
    own parameters. The result is of the input's kind, on its device. An image's result depends on its
    pixels and the arguments alone.
    """
    batch = _as_batch(images)
    treatment = _choose(name, severity, suite, parameters, batch)
    result = treatment.apply(batch, whole_number("seed", seed, least=0))
    if isinstance(images, Tensor):
        return result.view(images.shape)
    picture = picture_of(result[0])
    if isinstance(images, Image.Image):
        return picture
    return np.array(picture if images.shape[2:] == (3,) else picture.getchannel("G")).reshape(images.shape)


def _choose(
    name: str, severity: int | None, suite: object, parameters: dict[str, Any], batch: Tensor
) -> Treatment:
    find_corruption(name)
    if severity is None and suite is None:
        return Treatment.of(name, parameters)
    if suite is None:
        # The size decides, unless only one suite has this corruption.
        holders = [suite for suite, table in TABLES.items() if name in table]
        suite = holders[0] if len(holders) == 1 else default_suite(batch.shape[2], batch.shape[3])
    table = find_suite(suite).with_guests([name])
    if name == "frost" and (photographs := parameters.pop("photographs", None)) is not None:
        table = table.with_frost(photographs)
    if parameters:
        raise RobustcheckError(
            f"Give {name} either a suite's severity or parameters, not both: got {listing(parameters)} too."
        )
    return table.treatment(name, severity)


def _as_batch(images: object) -> Tensor:
    if isinstance(images, Image.Image):
        images = np.asarray(to_rgb(images).image)
    if not isinstance(images, Tensor | np.ndarray):
        raise RobustcheckError(
            f"images must be a tensor, a NumPy array or a PIL image, got {type(images).__name__}."
        )
    if images.dtype not in (torch.uint8, np.uint8):
        raise RobustcheckError(
            f"images must be uint8, 0 to 255, got {images.dtype}. Corrupt before scaling or normalising."
        )
    shape = tuple(images.shape)
    if isinstance(images, np.ndarray):
        if len(shape) < 2 or shape[2:] not in ((), (1,), (3,)) or 0 in shape:
            raise RobustcheckError(
                f"An array must be one image, H×W×3, H×W×1 or H×W, got shape {shape}. "
                "Pass a batch as an N×3×H×W tensor."
            )
        return torch.from_numpy(np.atleast_3d(images).copy()).permute(2, 0, 1).expand(1, 3, -1, -1)
    if len(shape) not in (3, 4) or shape[-3] != 3 or 0 in shape[-2:]:
        raise RobustcheckError(
            f"A tensor must be N×3×H×W or 3×H×W, got shape {shape}. "
            "Use images.permute(0, 3, 1, 2) for N×H×W×3."
        )
    return images if len(shape) == 4 else images[None]
