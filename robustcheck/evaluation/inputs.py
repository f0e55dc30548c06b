"""One set of images as one model gets them."""

from dataclasses import asdict
from functools import cached_property, partial

import numpy as np
import torch

from robustcheck.corruptions.suites import find_suite
from robustcheck.corruptions.treatment import Treatment
from robustcheck.data.archives import Archive
from robustcheck.data.decoding import Framing, Size
from robustcheck.data.store import SIZE_SETTING, ImageStore, Pixels, in_batches, levelling, usual_size
from robustcheck.digests import digest
from robustcheck.errors import RobustcheckError
from robustcheck.evaluation.method import Method
from robustcheck.evaluation.run import Run
from robustcheck.models.loaded import LoadedModel
from robustcheck.models.preprocessing import pair
from robustcheck.models.running import Change, Places


class Inputs:
    def __init__(self, model: LoadedModel, store: ImageStore, method: Method, run: Run) -> None:
        self.data, self.archive = store.data, method.archive
        self._steps, self._store, self._run = model.preprocessing, store, run
        self._framing = self.archive.framing() if self.archive else model.preprocessing.framing
        self.corrupt_at = method.corrupts_at(bool(model.transform))
        # A transform cannot be taken apart, so it gets whole images at any size.
        self._is_whole = self.corrupt_at != "input" or bool(model.transform and not self.archive)
        self._side = None if isinstance(self.corrupt_at, str) else self.corrupt_at
        if model.transform and model.transform.size and self.corrupt_at == "input":
            self._side = min(model.transform.size)
        self.framing: object = (
            ["whole", self._side] if self._is_whole else self._framing and asdict(self._framing)
        )
        # A recipe's model was trained on images that were decoded as 16 bits.
        self._bit_depth = model.preprocessing.bit_depth or (16 if model.training else None)
        self._last_archived: tuple[Treatment, Pixels] | None = None

    @cached_property
    def _sizes(self) -> tuple[Size, bool]:
        """That the cache knows them also shows that every image could be read."""
        key = digest("size", self.data.fingerprint, self.data.as_stored, self.framing, self._bit_depth)
        size, varies = self._run.noted(
            key, lambda: (usual_size(clean := self.under(None)[0]), clean.ndim == 1)
        )
        if varies and self._steps.input_size is None and not self._steps.transform:
            raise RobustcheckError(
                t"The images of {self.data.name} differ in size. Give the model's: {SIZE_SETTING}."
            )
        return pair(size), varies

    @property
    def working_size(self) -> Size:
        """That at which they are corrupted, or their median one."""
        return self._sizes[0]

    @property
    def sizes_vary(self) -> bool:
        return self._sizes[1]

    @property
    def are_framed(self) -> bool:
        return not self._is_whole and self._framing is not None and self._framing.crop == self.working_size

    @property
    def need_framing(self) -> bool:
        """After their corruption. Small ones of one size are enlarged, as under corrupt_at="input"."""
        if not (self._is_whole and self._framing):
            return False
        (height, width), crop = self.working_size, self._framing.crop
        is_small = not self.sizes_vary and (height, width) != crop and height <= crop[0] and width <= crop[1]
        return not (is_small and self._side is None)

    @cached_property
    def key(self) -> object:
        """All that happens to an image besides its corruption and the model."""
        steps, run = (asdict(self._steps), self.data.as_stored), self._run
        return steps, self.framing, self.working_size, run.device_type, run.settings.precision

    def under(self, treatment: Treatment | None) -> tuple[Pixels, Change | None]:
        if treatment and self.archive:
            return self._archived(self.archive, treatment), None
        change = self._change(treatment)
        if self._is_whole:
            return self._store.unframed(self._side, self._bit_depth), change
        return self._store.at_working_size(self._framing, self._bit_depth), change

    def needed(self, treatment: Treatment | None, places: Places) -> tuple[Pixels, Places, Change | None]:
        """Where the cache has the rest, only those images are decoded. Gives their places in the pixels."""
        size, way = self.working_size, self._side if self._is_whole else self._framing
        if isinstance(way, Framing) and way.crop != size:
            way = levelling(size)
        few = None if self.archive else self._store.few(places.tolist(), way, self._bit_depth)
        if few is not None:
            return few, np.arange(len(few)), self._change(treatment)
        pixels, change = self.under(treatment)
        return pixels, places, change

    def _change(self, treatment: Treatment | None) -> Change | None:
        return partial(treatment.apply, seed=self._run.settings.seed) if treatment else None

    def pixels(self, treatment: Treatment | None, places: Places) -> list[Pixels]:
        """Before they are enlarged and normalised."""
        pixels, places, change = self.needed(treatment, places)
        batches = (self._steps.before_corruption(torch.tensor(each)) for each in in_batches(pixels[places]))
        return [image for batch in batches for image in (change(batch) if change else batch).numpy()]

    def _archived(self, archive: Archive, treatment: Treatment) -> Pixels:
        if not self._last_archived or self._last_archived[0] != treatment:
            name = treatment.corruption.name
            pixels = archive.pixels(name, find_suite(archive.suite).row(name).index(treatment) + 1, self.data)
            if pixels.shape[2:] != self.working_size:
                raise RobustcheckError(
                    f"The archive's images are {pixels.shape[2:]}, but those of {self.data.name} are "
                    f"{self.working_size}. The data must be the clean images that the archive was made from."
                )
            self._last_archived = treatment, pixels
        return self._last_archived[1]
