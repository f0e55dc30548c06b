"""Steps from one PIL image to a model's input: the user's own transform, or a resize and crop."""

import re
import sys
import threading
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from enum import Enum
from functools import cached_property
from importlib.metadata import version
from random import Random
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from robustcheck.corruptions.custom import global_generators_kept
from robustcheck.data.decoding import Size, picture_of
from robustcheck.data.synthetic import synthetic_images
from robustcheck.digests import digest
from robustcheck.errors import RobustcheckError
from robustcheck.files import without_folders
from robustcheck.models.preprocessing import Preprocessing, pair
from robustcheck.usercode import code_digest, package_of

# Their steps keep no state while they run.
_THREAD_SAFE = ("torchvision", "timm", "transformers", "torch")
_LIBRARIES = (*_THREAD_SAFE, "albumentations")
_LOCK = threading.Lock()
PROBE_SIZES = ((150, 200), (220, 160))


class _Unknown(Exception):
    pass


class Framed:
    """For images that were corrupted before the model's resize and crop."""

    def __init__(self, steps: Preprocessing) -> None:
        self._steps = steps

    def __call__(self, image: Image.Image) -> Tensor:
        framing = self._steps.framing
        pixels = torch.from_numpy(np.array(framing.apply(image) if framing else image))
        return self._steps(pixels.permute(2, 0, 1)[None])[0]


class Transform:
    def __init__(self, function: Any, model: str) -> None:
        self.function, self._model = function, model
        self._is_checked = False
        self._identities: dict[str, str] = {}  # by its settings, which a test may change
        sizes = [pair(each.shape[1:]) for each in self._probed()]
        # None if it depends on the image.
        self.size: Size | None = sizes[0] if sizes and sizes.count(sizes[0]) == len(PROBE_SIZES) else None

    def _probed(self) -> list[Tensor]:
        results = []
        for size in PROBE_SIZES:
            with suppress(RobustcheckError):  # It may take only the size of the user's images.
                results.append(self._tried(size))
        return results

    def _tried(self, size: Size) -> Tensor:
        with global_generators_kept(torch.device("cpu")):
            return self(picture_of(synthetic_images(size)[0]))

    def size_from(self, size: Size) -> Size:
        return self.size or pair(self._tried(size).shape[1:])

    @property
    def description(self) -> str:
        name = getattr(self.function, "__qualname__", None) or re.sub(r" at 0x\w+", "", repr(self.function))
        return without_folders(" ".join(name.split()))[:400]

    def settings(self) -> str | None:
        """A digest of all that it is made of. None if that holds code which is no library's."""
        try:
            return digest(_plain(self.function, ()))
        except _Unknown:
            return None

    def code(self) -> str:
        """What can be told of it on another machine."""
        return digest(self.description, code_digest(self.function))

    @property
    def identity(self) -> str | None:
        if (settings := self.settings()) and settings not in self._identities:
            versions = version("torchvision"), _version(self.function)
            self._identities[settings] = digest(
                settings, versions, *(each.numpy() for each in self._probed())
            )
        return settings and self._identities[settings]

    @cached_property
    def _is_thread_safe(self) -> bool:
        return self.settings() is not None and package_of(type(self.function)) in _THREAD_SAFE

    def require_repeatable(self, size: Size) -> None:
        """A transform for training would make every figure a matter of luck."""
        if self._is_checked:
            return
        with global_generators_kept(torch.device("cpu")):
            image = picture_of(synthetic_images(size)[0])
            first = self(image)
            if not all(torch.equal(first, self(image)) for _ in range(48)):
                raise RobustcheckError(
                    f"The transform of {self._model} gave one image two different results, as one for "
                    "training does. Give the one for evaluation, with no random step."
                )
        self._is_checked = True

    def __call__(self, image: Image.Image) -> Tensor:
        with nullcontext() if self._is_thread_safe else _LOCK:
            return self._apply(image)

    def _apply(self, image: Image.Image) -> Tensor:
        packages = {*map(package_of, type(self.function).__mro__)}
        try:
            if "albumentations" in packages:
                result = self.function(image=np.array(image))
            elif "transformers" in packages:
                result = self.function(images=image, return_tensors="pt")
            else:
                result = self.function(image.copy())
        except Exception as error:
            raise RobustcheckError(
                f"The transform of {self._model} must take one RGB PIL image. It raised "
                f"{type(error).__name__}: {error}"
            ) from error
        if isinstance(result, Mapping):
            result = next((result[key] for key in ("pixel_values", "image") if key in result), result)
        if isinstance(result, Tensor | np.ndarray):
            pixels = torch.as_tensor(result.copy() if isinstance(result, np.ndarray) else result)
            pixels = pixels.as_subclass(Tensor).detach().cpu().float()
            pixels = pixels[0] if pixels.ndim == 4 and len(pixels) == 1 else pixels
            if pixels.ndim == 3:
                return pixels.permute(2, 0, 1) if len(pixels) > 4 >= pixels.shape[2] else pixels
        got = f"shape {tuple(result.shape)}" if hasattr(result, "shape") else type(result).__name__
        raise RobustcheckError(
            f"The transform of {self._model} must give the model's input for one image, a C×H×W tensor or "
            f"array, got {got}. Does it lack ToTensor?"
        )


def _version(function: object) -> str:
    return str(getattr(sys.modules.get(package_of(type(function))), "__version__", ""))


def _plain(value: Any, above: tuple[int, ...]) -> object:
    if isinstance(
        value, int | float | str | Enum | np.generic | np.dtype | torch.dtype | torch.device | None
    ):
        return repr(value)
    if isinstance(value, Tensor | np.ndarray):
        return digest(np.asarray(value))
    # The check of repeatability covers its generators.
    if id(value) in above or isinstance(value, Random | np.random.Generator):
        return None
    inside = (*above, id(value))
    if type(value) in (list, tuple, set, frozenset):
        items = [_plain(each, inside) for each in value]
        return items if isinstance(value, list | tuple) else sorted(items, key=repr)
    if isinstance(value, dict):
        return [(_plain(key, inside), _plain(each, inside)) for key, each in value.items()]
    if isinstance(value, MethodType):
        return _plain([value.__func__, value.__self__], inside)
    is_named = isinstance(value, type | FunctionType | BuiltinFunctionType)
    named = value if is_named else type(value)
    if package_of(named) not in (*_LIBRARIES, "PIL", "numpy") or "<locals>" in named.__qualname__:
        raise _Unknown
    state = {} if is_named else dict(getattr(value, "__dict__", {}))
    if package_of(named) == "albumentations":
        state.pop("params", None)  # of the last image that it got
    return named.__module__, named.__qualname__, _plain(state, inside)
