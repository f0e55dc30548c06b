"""What one run shares: its device, its loaded models and its decoded data."""

from dataclasses import replace
from os import PathLike
from typing import Any

from robustcheck.data.archives import Archive
from robustcheck.data.imageset import ImageSet
from robustcheck.data.sources import open_data
from robustcheck.data.store import ImageStore
from robustcheck.digests import digest
from robustcheck.evaluation.changes import Baselines
from robustcheck.evaluation.grid import Grid
from robustcheck.evaluation.subject import Subject
from robustcheck.evaluation.summary import Summary
from robustcheck.evaluation.workshop import Workshop
from robustcheck.models.loaded import LoadedModel
from robustcheck.models.loading import load_model
from robustcheck.models.spec import Model, as_model
from robustcheck.models.weight_files import WeightFiles
from robustcheck.settings import Settings
from robustcheck.training.recipe import Recipe, find_recipe, recipe_files
from robustcheck.training.zoo import Zoo


class Run:
    origin: dict[str, Any] | None = None  # the run that measured its figures, if that was another

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.workshop = Workshop(settings)
        self.zoo = Zoo(settings, self.workshop.cluster)
        self.baselines = Baselines(settings)
        self.origins: dict[int, str] = {}  # by the id of a marker's Model, the first test that has it
        self._models: dict[object, tuple[Model, LoadedModel]] = {}
        self._last_data: tuple[object, ImageSet] | None = None
        self._data: dict[str, ImageSet] = {}
        self._stores: dict[ImageSet, ImageStore] = {}
        self._subjects: dict[object, Subject] = {}

    def model(self, model: object) -> LoadedModel:
        if isinstance(model, LoadedModel):
            return model
        spec = as_model(model)
        # Equal strings are the same model. With the user's code only the very same Model is known to be,
        # and a new one takes the place of its namesake, so that a fixture's many copies do not pile up.
        slot = spec if spec.is_published else (spec.name, spec.input_size)
        first, known = self._models.get(slot, (None, None))
        if not known or not (spec.is_published or first is spec) or (known.files and known.files.rewritten()):
            if spec.scheme == "zoo":
                recipe = find_recipe(spec.title, self.settings.root)
                files = WeightFiles([recipe_files(self.settings.root)[spec.title]])
                loaded = replace(self.trained(spec.name, spec.title, recipe).with_details(spec), files=files)
            else:
                loaded = load_model(spec, self.settings, self.workshop.device)
            declaration = digest(spec.declaration(self.settings))
            origin = declaration if spec.is_published else self.origins.get(id(spec))
            self._models[slot] = spec, replace(loaded, declaration=declaration, origin=origin)
        return self._models[slot][1]

    def trained(self, name: str, title: str, recipe: Recipe) -> LoadedModel:
        return self.zoo.load_or_train(name, title, recipe, self.workshop.device)

    def forget(self, model: LoadedModel, *images: ImageSet) -> None:
        self._subjects = {slot: each for slot, each in self._subjects.items() if each.model is not model}
        self._stores = {data: store for data, store in self._stores.items() if data not in images}

    def data(self, source: object) -> ImageSet:
        if isinstance(source, ImageSet):
            return source
        # A fixture may write its files anew for each test. Only the same object in memory is taken on trust.
        if self._last_data is None or self._last_data[0] is not source or isinstance(source, str | PathLike):
            images = open_data(source, self.settings).sample(self.settings.seed, self.settings.limit)
            self._last_data = source, self._data.setdefault(images.stamp(), images)
        return self._last_data[1]

    def summary(self, model: object, data: object, grid: Grid) -> Summary:
        subject = self.subject(model, data, grid.masked, grid.archive)
        rival = (
            self.subject(grid.reference, subject.data, grid.masked, grid.archive) if grid.reference else None
        )
        return Summary(subject, grid, rival, self.baselines)

    def subject(
        self, model: object, data: object, masked: bool = False, archive: Archive | None = None
    ) -> Subject:
        images = self.data(data)
        loaded = self.model(model)
        slot = (loaded.name, loaded.preprocessing, images, masked, archive)
        known = self._subjects.get(slot)
        if known is None or known.model is not loaded:
            if loaded.training:
                self.zoo.require_unseen(
                    loaded.name, loaded.training["recipe"]["data"], images, self.workshop.noted
                )
            store = self._stores.setdefault(images, ImageStore(images, checked=True))
            self._subjects[slot] = Subject(loaded, store, masked, archive, self.workshop)
        return self._subjects[slot]
