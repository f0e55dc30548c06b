"""Models from recipes: trained on first use, loaded from then on."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from robustcheck.corruptions.treatment import Treatment
from robustcheck.data.imageset import ImageSet
from robustcheck.data.leaks import seen_in_training
from robustcheck.data.sources import has_test_split, open_data
from robustcheck.data.store import ImageStore
from robustcheck.data.synthetic import synthetic_images
from robustcheck.digests import digest
from robustcheck.errors import RobustcheckError, listing
from robustcheck.files import remove_drafts, write_atomically
from robustcheck.models.loaded import LoadedModel
from robustcheck.settings import Settings, cache_error
from robustcheck.training import trainer
from robustcheck.training.recipe import Recipe
from robustcheck.training.store import checkpoint_of, load_trained
from robustcheck.usercode import code_digest


class Zoo:
    """Opens and decodes each set of training images once, however many recipes use it."""

    def __init__(
        self, settings: Settings, turn: Callable[[torch.device], AbstractContextManager[object]] = nullcontext
    ) -> None:
        """`turn` is entered around each training, for processes that share the device."""
        self._settings, self._turn = settings, turn
        self._stores: dict[str, ImageStore] = {}
        self._leaks: dict[tuple[str, str], list[int]] = {}

    def _store(self, data: str) -> ImageStore:
        if data not in self._stores:
            images = open_data(data, self._settings, "train")
            if has_test_split(data, self._settings):
                # Published sets do hold some images in both splits. CIFAR-100 is one.
                images = images.without(set(open_data(data, self._settings).digests))
            self._stores[data] = ImageStore(images, checked=True)
        return self._stores[data]

    def require_unseen(
        self, name: str, data: str, images: ImageSet, noted: Callable[[str, Callable[[], Any]], Any]
    ) -> None:
        """`data` is what the model `name` is trained and validated on. `noted` caches a value."""
        if data not in self._stores:  # It was not this zoo that trained or found the model.
            return
        if (key := (data, images.fingerprint)) not in self._leaks:
            training = self._stores[data].data
            # Comparing pictures means decoding them all.
            self._leaks[key] = noted(
                digest("leaks", training.fingerprint, images.fingerprint),
                lambda: seen_in_training(images, training),
            )
        if seen := [images.ids[at] for at in self._leaks[key]]:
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
        with self._turn(device):
            return trainer.estimate_seconds(name, recipe, self._store(recipe.data), device)

    def _trained(self, name: str, recipe: Recipe, device: torch.device, state_file: Path) -> bytes:
        with self._turn(device), self._settings.console():
            return checkpoint_of(trainer.train(name, recipe, self._store(recipe.data), device, state_file))

    def keep(self, title: str, recipe: Recipe, content: bytes) -> None:
        path = self.checkpoint(title, recipe)
        try:
            write_atomically(path, content)
        except OSError as error:
            raise cache_error(path.parent, error) from error

    def train(
        self, name: str, title: str, recipe: Recipe, device: torch.device, waiting: bool = True
    ) -> None:
        """Unless it is stored. Without `waiting`, it is left to any process that is at it."""
        path = self.checkpoint(title, recipe)
        state_file, lock = path.with_suffix(".unfinished"), FileLock(path.with_suffix(".lock"))
        try:
            with lock.acquire(blocking=waiting):
                # Another process may have trained it while this one waited.
                if load_trained(name, path):
                    return
                self.keep(title, recipe, self._trained(name, recipe, device, state_file))
                state_file.unlink(missing_ok=True)
                remove_drafts(path.parent, f"*{path.stem[-16:]}.*")
        except Timeout:
            return
        except OSError as error:
            raise cache_error(path.parent, error) from error

    def load_or_train(self, name: str, title: str, recipe: Recipe, device: torch.device) -> LoadedModel:
        path = self.checkpoint(title, recipe)
        if model := load_trained(name, path):
            return model
        self.train(name, title, recipe, device)
        # Reading it back makes the first run judge exactly what later runs will.
        if not (model := load_trained(name, path)):
            raise RobustcheckError(
                f"{path} was damaged as it was written. Check the disk that holds the cache."
            )
        return model


def _identity(treatment: Treatment) -> str:
    """A user can edit a corruption and leave its version, so theirs is also known by its code and effect."""
    if treatment.corruption.is_built_in:
        return treatment.key
    effect = treatment.apply(torch.from_numpy(synthetic_images((64, 64))), 0).numpy()
    return f"{treatment.key} {digest(effect, code_digest(treatment.corruption.written, numbers=True))}"
