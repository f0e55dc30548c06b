"""`robustcheck.register_corruption`: a user's function, made as repeatable as a built-in one."""

import inspect
import random as python_random
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from robustcheck.corruptions.randomness import Randomness
from robustcheck.corruptions.registry import CORRUPTIONS, describe
from robustcheck.data.decoding import picture_of
from robustcheck.errors import RobustcheckError, unknown, whole_number
from robustcheck.seeding import seed_torch, seeded

# How each form is made from a 1×3×H×W tensor.
_FORMS: dict[str, Callable[[Tensor], Any]] = {
    "tensor": Tensor.clone,
    "array": lambda image: image[0].permute(1, 2, 0).numpy().copy(),
    "pil": lambda image: picture_of(image[0]),
}
# Users' code, and the global generators that it draws from, serve one thread at a time.
_LOCK = threading.RLock()
_ORIGINS: dict[str, tuple[str, str]] = {}


def register_corruption(
    function: Any = None,
    /,
    *,
    name: str | None = None,
    severities: Sequence[object] = (),
    group: str = "custom",
    version: int = 1,
    takes: Literal["tensor", "array", "pil"] = "tensor",
) -> Any:
    """Register `function(image, **parameters)` as a corruption. It may be used with or without arguments.

    It gets one image at a time, as a uint8 1×3×H×W tensor on the CPU, an H×W×3 array or a PIL image, and
    gives one of that kind back. The global generators of torch, NumPy and Python are seeded for that image,
    and an argument named `seed` gets that seed. With an argument named `random` it gets whole batches
    instead, on the run's device.
    With `severities`, any built-in suite runs it when `corruptions` names it.
    """

    def register[Function: Callable[..., Any]](function: Function) -> Function:
        title = name or getattr(function, "__name__", "")
        origin = (getattr(function, "__module__", ""), getattr(function, "__qualname__", title))
        for label in (title, group):
            if not re.fullmatch(r"[^\W\d]\w*", label):
                raise RobustcheckError(
                    f"A corruption's name= and group= must be like my_haze, got {label!r}."
                )
        if title in CORRUPTIONS and _ORIGINS.get(title) != origin:
            raise RobustcheckError(
                f"There is a corruption named {title!r} already. Give yours another name=."
            )
        if takes not in _FORMS:
            raise unknown("value for takes:", takes, _FORMS)
        entry = describe(function, title, group, whole_number("version", version, least=1))
        if entry.is_random and takes != "tensor":
            raise RobustcheckError(f'{title} takes `random`, so it gets batches and needs takes="tensor".')
        strengths = tuple(entry.parameters(strength) for strength in severities)
        guarded = _Guarded(title, function, takes)
        CORRUPTIONS[title] = replace(
            entry, function=guarded, is_random=True, severities=strengths, written=function
        )
        _ORIGINS[title] = origin
        return function

    return register if function is None else register(function)


class _Guarded:
    def __init__(self, name: str, function: Callable[..., Any], takes: str) -> None:
        self._name = name
        self._function = function
        self._takes = takes
        self._arguments = inspect.signature(function).parameters
        self._trusted: set[str] = set()

    def __call__(self, images: Tensor, random: Randomness, **parameters: Any) -> Tensor:
        with _LOCK:
            result = self._run(images, random, parameters)
            if random.label not in self._trusted:
                # Once for each strength, a few images again, alone and in another order.
                for at in reversed(range(min(3, len(images)))):
                    image = images[at : at + 1]
                    again = self._run(image, Randomness(image, random.label), parameters)
                    if (again.short() - result[at].short()).abs().max() > 1:
                        raise RobustcheckError(
                            f"{self._name} gave the same image two different results, so no gate on it would "
                            "repeat. Give it an argument named seed, and seed its own generator with that."
                        )
                self._trusted.add(random.label)
        return result

    def _run(self, images: Tensor, random: Randomness, parameters: dict[str, Any]) -> Tensor:
        if "random" in self._arguments:
            return self._checked(self._function(images.clone(), random=random, **parameters), images)
        results = []
        with global_generators_kept(images.device):
            # A GPU's generator draws other numbers from the same seed.
            for image, key in zip(images.cpu().split(1), random.keys.tolist(), strict=True):
                seed = key % 2**32
                python_random.seed(seed)
                np.random.seed(seed)
                seed_torch(images.device, seed)
                extra = {"seed": seed} if "seed" in self._arguments else {}
                results.append(
                    self._checked(self._function(_FORMS[self._takes](image), **extra, **parameters), image)
                )
        return torch.cat(results).to(images.device)

    def _checked(self, result: Any, given: Tensor) -> Tensor:
        if isinstance(result, Image.Image):
            result = np.asarray(result.convert("RGB"))
        got = f"{result.dtype} {tuple(result.shape)}" if hasattr(result, "dtype") else type(result).__name__
        if isinstance(result, np.ndarray) and result.ndim == 3:
            result = torch.from_numpy(result.copy()).permute(2, 0, 1)[None]
        if not isinstance(result, Tensor) or result.dtype != torch.uint8 or result.shape != given.shape:
            shape = tuple(given.shape) if self._takes == "tensor" else (*given.shape[2:], 3)
            raise RobustcheckError(f"{self._name} must give back what it got, uint8 {shape}, got {got}.")
        return result.to(given.device)


@contextmanager
def global_generators_kept(device: torch.device) -> Iterator[None]:
    states = python_random.getstate(), np.random.get_state()
    try:
        with seeded(device, 0):
            yield
    finally:
        python_random.setstate(states[0])
        np.random.set_state(states[1])
