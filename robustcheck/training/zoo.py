"""`zoo:` models: trained on first use, loaded from then on."""

import torch
from filelock import FileLock

from robustcheck.data.sources import open_data
from robustcheck.digests import digest
from robustcheck.errors import RobustcheckError
from robustcheck.models.loaded import LoadedModel
from robustcheck.models.spec import Model
from robustcheck.settings import Settings, cache_error
from robustcheck.training import trainer
from robustcheck.training.recipe import find_recipe
from robustcheck.training.store import load_trained, save_trained


def load_or_train(spec: Model, settings: Settings, device: torch.device) -> LoadedModel:
    title = spec.source.partition(":")[2]
    recipe = find_recipe(title, settings.root)
    data = open_data(recipe.data, settings, "train")
    # Keys left at their defaults stay out, so that a key added to the format retrains nothing.
    key = digest(
        recipe.model_dump(exclude_defaults=True),
        recipe.pollution and recipe.pollution.treatment.key,
        data.fingerprint,
        trainer.VERSION,
    )
    path = settings.cache_folder("checkpoints") / f"{title}-{key}.safetensors"
    if model := load_trained(spec.name, path):
        return model.with_details(spec)
    try:
        with FileLock(path.with_suffix(".lock")):
            # Another process may have trained it while this one waited.
            if not load_trained(spec.name, path):
                with settings.console():
                    save_trained(trainer.train(spec.name, recipe, data, device), path)
    except OSError as error:
        raise cache_error(path.parent, error) from error
    # Reading it back makes the first run judge exactly what later runs will.
    model = load_trained(spec.name, path)
    if model is None:
        raise RobustcheckError(f"{path} was damaged as it was written. Check the disk that holds the cache.")
    return model.with_details(spec)
