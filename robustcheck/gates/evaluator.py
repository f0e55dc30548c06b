"""A run that gives cells and summaries to judge."""

from robustcheck.data.archives import Archive
from robustcheck.data.imageset import ImageSet
from robustcheck.data.store import ImageStore
from robustcheck.evaluation.grid import Grid
from robustcheck.evaluation.run import Run
from robustcheck.gates.changes import Baselines
from robustcheck.gates.live import LiveSubject
from robustcheck.gates.summary import Summary
from robustcheck.models.loaded import LoadedModel
from robustcheck.parallel.worker import Worker
from robustcheck.settings import Settings


class Evaluator(Run):
    def __init__(self, settings: Settings, worker: Worker | None = None) -> None:
        super().__init__(settings, worker)
        self.baselines = Baselines(settings)
        self._stores: dict[ImageSet, ImageStore] = {}
        self._subjects: dict[object, LiveSubject] = {}

    def forget(self, model: LoadedModel, *images: ImageSet) -> None:
        self._subjects = {slot: each for slot, each in self._subjects.items() if each.model is not model}
        self._stores = {data: store for data, store in self._stores.items() if data not in images}

    def summary(self, model: object, data: object, grid: Grid) -> Summary:
        subject = self.subject(model, data, grid.masked, grid.archive)
        reference = (
            self.subject(grid.reference, subject.data, grid.masked, grid.archive) if grid.reference else None
        )
        return Summary(subject, grid, reference, self.baselines)

    def subject(
        self, model: object, data: object, masked: bool = False, archive: Archive | None = None
    ) -> LiveSubject:
        images = self.data(data)
        loaded = self.model(model)
        slot = (loaded.name, loaded.preprocessing, images, masked, archive)
        known = self._subjects.get(slot)
        if known is None or known.model is not loaded:
            if loaded.training:
                self.zoo.require_unseen(loaded.name, loaded.training["recipe"]["data"], images, self.noted)
            store = self._stores.setdefault(images, ImageStore(images, checked=True))
            self._subjects[slot] = LiveSubject(loaded, store, masked, archive, self)
        return self._subjects[slot]
