"""The images that a recipe trains and validates on."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from robustcheck.data.imageset import ImageSet
from robustcheck.data.store import SIZE_SETTING, ImageStore, Pixels
from robustcheck.errors import RobustcheckError
from robustcheck.models.preprocessing import Preprocessing, pair
from robustcheck.training.pollution import Polluter
from robustcheck.training.recipe import Recipe

# Larger sets stay on disk, and are read and polluted a batch at a time.
HELD_BYTES = 2**29
_CHUNK = 1024


class Part:
    """The training or the validation images, polluted."""

    def __init__(
        self,
        pixels: Pixels,
        labels: NDArray[np.int64],
        places: NDArray[np.intp],
        polluter: Polluter,
        device: torch.device,
    ) -> None:
        self._pixels, self._places, self._polluter, self._device = pixels, places, polluter, device
        self._labels = torch.tensor(labels[places], device=device)
        self._held: tuple[int, Tensor] | None = None
        room = torch.cuda.mem_get_info(device)[0] // 4 if device.type == "cuda" else HELD_BYTES
        self._fits = len(places) * pixels[0].nbytes <= room

    def __len__(self) -> int:
        return len(self._places)

    def batch(self, chosen: Tensor, epoch: int) -> tuple[Tensor, Tensor]:
        """The images and labels at the places `chosen`, which are on the CPU."""
        there = chosen.to(self._device, non_blocking=self._device.type == "cuda")
        if not self._fits:
            return self._read(chosen, epoch), self._labels[there]
        drawn = epoch * any(each.redraw for each in self._polluter.mix)
        if self._held is None or self._held[0] != drawn:
            self._held = None
            self._held = (
                drawn,
                torch.cat([self._read(part, epoch) for part in torch.arange(len(self)).split(_CHUNK)]),
            )
        return self._held[1][there], self._labels[there]

    def _read(self, chosen: Tensor, epoch: int) -> Tensor:
        images = torch.from_numpy(np.asarray(self._pixels[self._places[chosen.numpy()]]))
        return self._polluter.apply(images.to(self._device), chosen, epoch)


class Material:
    def __init__(self, name: str, recipe: Recipe, store: ImageStore) -> None:
        self._recipe = recipe
        self._data = data = store.data
        self._framed = Preprocessing(input_size=pair(recipe.input_size) if recipe.input_size else None)
        self._is_held_out = _validation_mask(data, recipe)
        if (count := int((~self._is_held_out).sum())) < 2:
            beside = f" beside the {len(data) - count} for validation" if recipe.validation else ""
            raise RobustcheckError(
                f"{name} needs at least 2 training images, and {data.name} has {count}{beside}."
            )
        try:
            self._pixels = store.at_working_size(self._framed.framing)
        except RobustcheckError as error:
            problem = f"The images of {data.name} differ in size. Set input_size in the recipe."
            problem = problem if SIZE_SETTING in error.message.parts else str(error)
            raise RobustcheckError(f"Cannot train {name}: {problem}") from None
        self.classes = data.classes or [str(label) for label in range(data.labels.max() + 1)]
        self.input_size = self._framed.input_size or pair(self._pixels.shape[2:])

    def parts(self, device: torch.device) -> tuple[Part, Part]:
        mix = self._recipe.pollution
        # Validation loss must be comparable from epoch to epoch, so its noise is never redrawn.
        steady = [each.model_copy(update={"redraw": False}) for each in mix if each.validation]
        training, validation = (
            Part(
                self._pixels,
                self._data.labels,
                np.flatnonzero(mask),
                Polluter(int(mask.sum()), kinds, self._recipe.seed),
                device,
            )
            for mask, kinds in ((~self._is_held_out, mix), (self._is_held_out, steady))
        )
        return training, validation

    @cached_property
    def _measured(self) -> Preprocessing:
        places = np.flatnonzero(~self._is_held_out)
        sample = self._pixels[places[:: max(1, len(places) * self._pixels[0].size // 30_000_000)]] / 255
        mean, std = sample.mean((0, 2, 3)).round(4), sample.std((0, 2, 3)).round(4).clip(min=0.01)
        return Preprocessing(tuple(mean.tolist()), tuple(std.tolist()))

    def preprocessing(self, published: Preprocessing | None) -> Preprocessing:
        recipe = self._recipe
        given = Preprocessing(tuple(recipe.mean), tuple(recipe.std)) if recipe.mean and recipe.std else None
        source = given or published or self._measured
        return replace(self._framed, mean=source.mean, std=source.std, input_size=self.input_size)


def _validation_mask(data: ImageSet, recipe: Recipe) -> NDArray[np.bool_]:
    if not recipe.validation:
        return np.zeros(len(data), bool)
    count = int(recipe.validation) if recipe.validation >= 1 else max(1, round(recipe.validation * len(data)))
    chosen = set(data.sample(recipe.validation_seed, count).ids)
    return np.array([name in chosen for name in data.ids])
