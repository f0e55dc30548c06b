"""A run that gives cells and summaries to judge."""

from dataclasses import replace

from robustcheck.data.imageset import ImageSet
from robustcheck.data.store import ImageStore
from robustcheck.errors import RobustcheckError
from robustcheck.evaluation.grid import Grid
from robustcheck.evaluation.method import Method
from robustcheck.evaluation.run import Run
from robustcheck.gates.changes import Baselines
from robustcheck.gates.live import LiveSubject
from robustcheck.gates.summary import Summary
from robustcheck.models.loaded import LoadedModel
from robustcheck.parallel.worker import Worker
from robustcheck.settings import Settings
from robustcheck.wording import details


class Evaluator(Run):
    def __init__(self, settings: Settings, worker: Worker | None = None) -> None:
        super().__init__(settings, worker)
        self.baselines = Baselines(settings, worker)
        self._stores: dict[ImageSet, ImageStore] = {}
        self._subjects: dict[object, LiveSubject] = {}
        self._prompted: dict[object, LoadedModel] = {}

    def forget(self, model: LoadedModel, *images: ImageSet) -> None:
        self._subjects = {slot: each for slot, each in self._subjects.items() if each.model is not model}
        self._stores = {data: store for data, store in self._stores.items() if data not in images}

    def summary(self, model: object, data: object, grid: Grid) -> Summary:
        subject = self.subject(model, data, grid.method)
        reference = self.subject(grid.reference, subject.data, grid.method) if grid.reference else None
        return Summary(subject, grid, reference, self.baselines)

    def subject(self, model: object, data: object, method: Method | None = None) -> LiveSubject:
        method = method or Method()
        images = self.data(data, method.task)
        loaded = self._for_classes(self.model(model), images)
        slot = (loaded.name, loaded.preprocessing, images, method)
        known = self._subjects.get(slot)
        if known is None or known.model is not loaded:
            if loaded.training:
                self.zoo.require_unseen(loaded.name, loaded.training["recipe"]["data"], images, self.noted)
            store = self._stores.setdefault(images, ImageStore(images, checked=True))
            subject = LiveSubject(loaded, store, method, self)
            for other in self._subjects.values():  # Another metric, or other slices, need no other passes.
                if other.model is loaded and other.data is images and _way(other) == _way(subject):
                    subject.passes = other.passes
            self._subjects[slot] = subject
        return self._subjects[slot]

    def _for_classes(self, model: LoadedModel, images: ImageSet) -> LoadedModel:
        """A zero-shot model's are the data's, unless it was given some."""
        if not model.prompted:
            return model
        if not (names := model.classes or images.classes):
            raise RobustcheckError(
                t"{images.name} has no names for its classes, and the prompt of {model.name} needs those. "
                t"Give them in the order of the labels: {details(classes=[...])}."
            )
        if (slot := (model, tuple(names))) not in self._prompted:
            aliases = [(name,) for name in names]
            self._prompted[slot] = replace(
                model, module=model.prompted(names), class_aliases=aliases, prompted=None
            )
        return self._prompted[slot]


def _way(subject: LiveSubject) -> object:
    return subject.task, subject.passes.options, subject.method.archive, subject.method.corrupt_at
