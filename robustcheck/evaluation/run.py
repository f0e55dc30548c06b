"""What one run shares: its device, cache and cluster, its loaded models and its opened data."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from os import PathLike
from typing import Any

import torch

from robustcheck.data.imageset import ImageSet
from robustcheck.data.sources import open_data
from robustcheck.digests import digest
from robustcheck.evaluation.cache import Cache
from robustcheck.evaluation.grid import Point
from robustcheck.models.devices import choose_device, describe_device
from robustcheck.models.loaded import LoadedModel
from robustcheck.models.loading import load_model
from robustcheck.models.running import Runner
from robustcheck.models.spec import Model, as_model
from robustcheck.models.weight_files import WeightFiles
from robustcheck.parallel.cluster import Cluster
from robustcheck.parallel.training import ClusterZoo
from robustcheck.parallel.worker import Worker
from robustcheck.progress import RunProgress
from robustcheck.scratch import clear_abandoned
from robustcheck.settings import Settings
from robustcheck.stats.sequential import ErrorBudget
from robustcheck.tasks.outcomes import Outcomes
from robustcheck.training.recipe import Recipe, find_recipe, recipe_files
from robustcheck.training.zoo import Zoo

_LABELS: dict[str | None, Any] = {"classification": "one", "multilabel": "several", "consistency": "none"}


class Run:
    def __init__(self, settings: Settings, worker: Worker | None = None) -> None:
        clear_abandoned()
        self.settings, self.worker = settings, worker
        self.cache = Cache(settings) if settings.cache else None
        self.progress = RunProgress(settings.say, at_most=settings.quick)
        self.cluster = Cluster(settings) if settings.ray else None
        self.zoo = ClusterZoo(settings, self.cluster) if self.cluster else Zoo(settings)
        if worker:
            settings.cleanups.enter_context(worker.share_of_cores())
            self.zoo = Zoo(settings, worker.alone_on)
        self.error_budget: ErrorBudget | None = None  # in a quick run
        self.clean_outcomes: dict[str, Outcomes] = {}
        # By a grid's key, the cells that the run will ask for, if that is not all of them.
        self.selected: dict[object, set[Point]] = {}
        self.origins: dict[int, str] = {}  # by the id of a marker's Model, the first test that has it
        self._busy: list[Runner] = []
        self._models: dict[object, tuple[Model, LoadedModel]] = {}
        self._last_data: tuple[object, str | None, ImageSet] | None = None
        self._data: dict[str, ImageSet] = {}

    @cached_property
    def device(self) -> torch.device:
        name, worker = self.settings.device, self.worker
        # With a cluster, this machine only tries the model, and need not have a GPU.
        device = choose_device(
            "auto" if self.cluster and name == "cuda" else name, worker.number if worker else None
        )
        if worker and device.type == "cuda":  # A user's code may say just "cuda".
            self.settings.cleanups.enter_context(torch.cuda.device(device))
        return device

    @property
    def device_type(self) -> str:
        """Of the device that runs the passes."""
        return self.cluster.device_type if self.cluster else self.device.type

    def describe_device(self) -> str:
        if self.cluster and self.cluster.devices:
            return f"Ray: {'; '.join(sorted(self.cluster.devices))}"
        return describe_device(self.device)

    def noted(self, key: str | None, find: Callable[[], Any]) -> Any:
        """A plain value, from the cache if that has it."""
        if self.cache and key and (note := self.cache.read(key)):
            return json.loads(note)
        found = find()
        if self.cache and key:
            self.cache.write(key, json.dumps(found).encode())
        return found

    def plan(self, subjects: int, cells: int) -> None:
        """Say how much the run holds, before it starts."""
        self.progress.passes = -(-(subjects + cells) // (self.worker.size if self.worker else 1))
        # A baseline is of every image.
        if self.settings.quick and self.settings.save_baseline is None:
            self.error_budget = ErrorBudget(cells)

    def turn_to(self, runner: Runner) -> None:
        """Two runners stay ready: a model and its reference take turns."""
        self._busy = [runner, *(other for other in self._busy if other is not runner)]
        while len(self._busy) > 2:
            self._busy.pop().rest()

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
                loaded = load_model(spec, self.settings, self.device)
            declaration = digest(spec.declaration(self.settings))
            origin = declaration if spec.is_published else self.origins.get(id(spec))
            self._models[slot] = spec, replace(loaded, declaration=declaration, origin=origin)
        return self._models[slot][1]

    def trained(self, name: str, title: str, recipe: Recipe) -> LoadedModel:
        return self.zoo.load_or_train(name, title, recipe, self.device)

    def data(self, source: object, task: str | None = None) -> ImageSet:
        if isinstance(source, ImageSet):
            return source
        # A fixture may write its files anew for each test. Only the same object in memory is taken on trust.
        last = self._last_data
        if not last or last[0] is not source or last[1] != task or isinstance(source, str | PathLike):
            whole = open_data(source, self.settings, labels=_LABELS.get(task, "auto"))
            images = whole.sample(self.settings.seed, self.settings.limit)
            last = self._last_data = source, task, self._data.setdefault(images.stamp(), images)
        return last[2]
