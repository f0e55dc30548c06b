"""Models from recipes: trained on first use, loaded from then on."""

from pathlib import Path

import numpy as np
import torch
from filelock import FileLock

from robustcheck.corruptions.treatment import Treatment
from robustcheck.data.imageset import NO_DIGEST, ImageSet
from robustcheck.data.sources import has_test_split, open_data
from robustcheck.data.store import ImageStore
from robustcheck.digests import digest
from robustcheck.errors import RobustcheckError, listing
from robustcheck.models.loaded import LoadedModel
from robustcheck.settings import Settings, cache_error
from robustcheck.training import trainer
from robustcheck.training.recipe import Recipe
from robustcheck.training.store import load_trained, save_trained


class Zoo:
    """Opens and decodes each set of training images once, however many recipes use it."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._stores: dict[str, ImageStore] = {}

    def _store(self, data: str) -> ImageStore:
        if data not in self._stores:
            images = open_data(data, self._settings, "train")
            if has_test_split(data, self._settings):
                # Published sets do hold some images in both splits. CIFAR-100 is one.
                images = images.without(set(open_data(data, self._settings).digests))
            self._stores[data] = ImageStore(images, checked=True)
        return self._stores[data]

    def require_unseen(self, name: str, data: str, images: ImageSet) -> None:
        """`data` is what the model `name` is trained and validated on."""
        if data not in self._stores:  # It was not this zoo that trained or found the model.
            return
        known = set(self._stores[data].data.digests) - {NO_DIGEST}
        if seen := [
            title for title, content in zip(images.ids, images.digests, strict=True) if content in known
        ]:
            raise RobustcheckError(
                f"{len(seen)} of the images of {images.name} are among those that {name} trains on "
                f"({listing(sorted(seen), 3)}), so a gate on them would flatter it. Take them out of {data}."
            )

    def checkpoint(self, title: str, recipe: Recipe) -> Path:
        keys = [_identity(each.treatment) for each in recipe.pollution]
        # Keys left at their defaults stay out, so that a key added to the format retrains nothing.
        key = digest(
            recipe.record(exclude_defaults=True),
            "; ".join(keys) or None,
            self._store(recipe.data).data.fingerprint,
            trainer.VERSION,
        )
        return self._settings.cache_folder("checkpoints") / f"{title}-{key}.safetensors"

    def estimate_seconds(self, name: str, recipe: Recipe, device: torch.device) -> float:
        return trainer.estimate_seconds(name, recipe, self._store(recipe.data), device)

    def load_or_train(self, name: str, title: str, recipe: Recipe, device: torch.device) -> LoadedModel:
        path = self.checkpoint(title, recipe)
        if model := load_trained(name, path):
            return model
        state_file = path.with_suffix(".unfinished")
        try:
            with FileLock(path.with_suffix(".lock")):
                # Another process may have trained it while this one waited.
                if not load_trained(name, path):
                    with self._settings.console():
                        save_trained(
                            trainer.train(name, recipe, self._store(recipe.data), device, state_file), path
                        )
                    for leftover in (state_file, *path.parent.glob(f".*{path.stem[-16:]}.*.tmp")):
                        leftover.unlink(missing_ok=True)
        except OSError as error:
            raise cache_error(path.parent, error) from error
        # Reading it back makes the first run judge exactly what later runs will.
        if not (model := load_trained(name, path)):
            raise RobustcheckError(
                f"{path} was damaged as it was written. Check the disk that holds the cache."
            )
        return model


def _identity(treatment: Treatment) -> str:
    """A user can edit a corruption and leave its version, so theirs is also known by what it does."""
    if treatment.corruption.is_built_in:
        return treatment.key
    images = torch.from_numpy(np.random.default_rng(0).integers(0, 256, (4, 3, 64, 64), np.uint8))
    return f"{treatment.key} {digest(treatment.apply(images, 0).numpy())}"
