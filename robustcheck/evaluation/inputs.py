"""One set of images as one model gets them."""

from dataclasses import asdict
from functools import cached_property, partial

import torch

from robustcheck.corruptions.suites import find_suite
from robustcheck.corruptions.treatment import Treatment
from robustcheck.data.archives import Archive
from robustcheck.data.decoding import Size
from robustcheck.data.store import ImageStore, Pixels
from robustcheck.digests import digest
from robustcheck.errors import RobustcheckError
from robustcheck.evaluation.run import Run
from robustcheck.models.loaded import LoadedModel
from robustcheck.models.preprocessing import pair
from robustcheck.models.running import Change, Places


class Inputs:
    def __init__(self, model: LoadedModel, store: ImageStore, archive: Archive | None, run: Run) -> None:
        self.data, self.archive = store.data, archive
        self._steps, self._store, self._run = model.preprocessing, store, run
        self._framing = archive.framing() if archive else model.preprocessing.framing
        self.framing = self._framing and asdict(self._framing)
        # A recipe's model was trained on images that were decoded as 16 bits.
        self._bit_depth = model.preprocessing.bit_depth or (16 if model.training else None)
        self._last_archived: tuple[Treatment, Pixels] | None = None

    @cached_property
    def working_size(self) -> Size:
        """That the cache knows it also shows that every image could be read."""
        key = digest("size", self.data.fingerprint, self.data.as_stored, self.framing, self._bit_depth)
        return pair(self._run.noted(key, lambda: self.under(None)[0].shape[2:]))

    @property
    def are_framed(self) -> bool:
        return self._framing is not None and self._framing.crop == self.working_size

    @cached_property
    def key(self) -> object:
        """All that happens to an image besides its corruption and the model."""
        steps, run = (asdict(self._steps), self.data.as_stored), self._run
        return steps, self.framing, self.working_size, run.device_type, run.settings.precision

    def under(self, treatment: Treatment | None) -> tuple[Pixels, Change | None]:
        if treatment and self.archive:
            return self._archived(self.archive, treatment), None
        change = partial(treatment.apply, seed=self._run.settings.seed) if treatment else None
        return self._store.at_working_size(self._framing, self._bit_depth), change

    def pixels(self, treatment: Treatment | None, places: Places) -> Pixels:
        """Before they are enlarged and normalised."""
        pixels, change = self.under(treatment)
        images = self._steps.before_corruption(torch.tensor(pixels[places]))
        return (change(images) if change else images).numpy()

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
