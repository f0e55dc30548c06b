"""Turning models, corruptions and images into bytes for nodes that see none of this machine's files."""

import io
import os
import pickle
import sys
import sysconfig
import uuid
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from robustcheck.corruptions.frost import PHOTOGRAPHS
from robustcheck.corruptions.registry import CORRUPTIONS, Corruption, find_corruption
from robustcheck.corruptions.treatment import Treatment
from robustcheck.data.imageset import ImageSet
from robustcheck.errors import RobustcheckError, require
from robustcheck.models.runtimes import OnnxModel
from robustcheck.scratch import scratch_folder
from robustcheck.wording import option

# Each task's process holds the images that it trains on.
LARGEST_IMAGE_SET = 4 * 2**30
# In a node's process: the parcels opened last. A model and its reference take turns.
_opened: dict[object, Any] = {}


@dataclass(frozen=True)
class Packed:
    """A process opens it once, however many of its tasks get it."""

    name: str
    content: NDArray[np.uint8]  # Ray hands over an array without a copy.

    @classmethod
    def of(cls, value: object, root: Path) -> Packed:
        return cls(uuid.uuid4().hex, np.frombuffer(pack(value, root), np.uint8))

    def open(self) -> Any:
        key = self.name, _device()
        _opened[key] = _opened.pop(key, None) or unpack(self.content.data)
        for name in list(_opened)[:-2]:
            del _opened[name]
        return _opened[key]


def pack(value: object, root: Path) -> bytes:
    """The classes and functions that it uses go with it, if they are from files under `root`."""
    cloudpickle = require("ray.cloudpickle", "ray")

    class Packer(cloudpickle.Pickler):  # type: ignore[name-defined, misc]
        def reducer_override(self, item: object) -> Any:
            if isinstance(item, ModuleType) and item in own:
                # cloudpickle's own way never ends where two modules refer to each other.
                names = {name: each for name, each in vars(item).items() if not name.startswith("__")}
                return _module, (item.__name__,), names
            return _reduced(item) or super().reducer_override(item)

    own = _own_modules(root)
    for module in own:
        cloudpickle.register_pickle_by_value(module)
    try:
        Packer(file := io.BytesIO()).dump(value)
    except (pickle.PicklingError, TypeError, AttributeError, RuntimeError) as error:
        raise RobustcheckError(
            t"Cannot send the model or corruption to Ray: {error}. Keep files, locks and connections out of "
            t"it and of the globals that it reads, or leave out {option('ray')}."
        ) from error
    finally:
        for module in own:
            cloudpickle.unregister_pickle_by_value(module)
    return file.getvalue()


def unpack(content: bytes | memoryview) -> Any:
    try:
        return pickle.loads(content)
    except ImportError as error:
        raise RobustcheckError(
            f"A node of the Ray cluster cannot load what it was sent: {error}. Install that on every node."
        ) from None


def _own_modules(root: Path) -> list[ModuleType]:
    inside, standard = str(root).rstrip(os.sep) + os.sep, sysconfig.get_path("stdlib")

    def is_own(module: ModuleType) -> bool:
        # A folder with no __init__.py has only a path.
        place = str(vars(module).get("__file__") or [*vars(module).get("__path__", ()), ""][0])
        is_library = place.startswith(standard) or "site-packages" in place or "dist-packages" in place
        return place.startswith(inside) and not is_library and Path(place).suffix in ("", ".py")

    return [
        module
        for name, module in list(sys.modules.items())
        if type(module) is ModuleType
        and name == module.__name__
        and name.partition(".")[0] != "robustcheck"
        and is_own(module)
    ]


def _reduced(item: object) -> Any:
    """How a node makes again what pickle cannot carry."""
    if isinstance(item, Corruption):
        return (find_corruption, (item.name,)) if item.is_built_in else (_corruption, (vars(item),))
    if isinstance(item, Treatment) and item.corruption.is_built_in and "photographs" in item.parameters:
        return _frost, (vars(item), PHOTOGRAPHS[item.parameters["photographs"]])
    if isinstance(item, OnnxModel):
        return _onnx, ({name: path.read_bytes() for name, path in item.files.items()},)
    if isinstance(item, ImageSet):
        return _images, (_fields_with_content(item),)
    return None


def _module(name: str) -> ModuleType:
    return ModuleType(name)


def _corruption(fields: dict[str, Any]) -> Corruption:
    made = CORRUPTIONS[fields["name"]] = Corruption(**fields)  # A recipe asks for it by name.
    return made


def _frost(fields: dict[str, Any], photographs: list[torch.Tensor]) -> Treatment:
    PHOTOGRAPHS[fields["parameters"]["photographs"]] = photographs
    return Treatment(**fields)


def _device() -> torch.device:
    """That of the task under way."""
    return (
        torch.device("cuda", torch.cuda.current_device())
        if torch.cuda.is_initialized()
        else torch.device("cpu")
    )


def _onnx(files: dict[str, bytes]) -> OnnxModel:
    with scratch_folder() as folder:
        for name, content in files.items():
            (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        return OnnxModel(Path(folder, next(iter(files))), _device(), torch.get_num_threads())


def _fields_with_content(images: ImageSet) -> dict[str, Any]:
    size = sum(each.stat().st_size if isinstance(each, Path) else each.nbytes for each in images.sources)
    if size > LARGEST_IMAGE_SET:
        raise RobustcheckError(
            t"{images.name} is {size / 2**30:.1f} GB, and a training on Ray takes up to "
            t"{LARGEST_IMAGE_SET / 2**30:g} GB of images. Store them smaller, or leave out "
            t"{option('ray')}."
        )
    sources = [
        each.read_bytes() if isinstance(each, Path) else bytes(each) if isinstance(each, memoryview) else each
        for each in images.sources
    ]
    return {
        **{
            name: getattr(images, name)
            for name in ("name", "ids", "labels", "classes", "has_own_order", "as_stored")
        },
        "sources": sources,
        "parent": images.parent and replace(images.parent, sources=[]),
    }


def _images(fields: dict[str, Any]) -> ImageSet:
    sources = [memoryview(each) if isinstance(each, bytes) else each for each in fields.pop("sources")]
    return ImageSet(sources=sources, **fields)
