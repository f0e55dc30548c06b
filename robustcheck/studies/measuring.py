"""Training and testing a study's models, here or on a cluster."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from robustcheck.cluster.connection import Cluster, Ref
from robustcheck.cluster.packing import Parcel
from robustcheck.data.imageset import ImageSet
from robustcheck.evaluation.run import Run
from robustcheck.models.loaded import LoadedModel
from robustcheck.reporting.records import Journal, provenance
from robustcheck.reporting.results import Record
from robustcheck.scratch import scratch_folder
from robustcheck.settings import Settings
from robustcheck.studies.design import Training
from robustcheck.training.store import load_trained
from robustcheck.training.zoo import train_on_node


def measure_here(run: Run, trainings: Sequence[Training], images: ImageSet) -> Iterator[Record]:
    journal = Journal(run)
    for at, training in enumerate(trainings):
        # While another process has this one, a later one is better than waiting.
        for later in trainings[at:] if run.settings.results is None else []:
            if run.zoo.checkpoint(training.title, training.recipe).exists():
                break
            run.zoo.train(later.name, later.title, later.recipe, run.workshop.device, waiting=False)
        yield _entry(run, journal, run.trained(*training[:3]), images, training)


def _entry(run: Run, journal: Journal, model: LoadedModel, images: ImageSet, training: Training) -> Record:
    summary = run.summary(model, images, training.grid)
    for cell in summary.cells:
        cell.complete()
    entry = journal.entry([(summary, summary)])
    if training.readings and not summary.subject.record:
        data = {False: images}
        if any(is_enlarged for _, _, is_enlarged in training.readings):
            data[True] = _enlarged(images, model)
        entry["subjects"][0]["readings"] = {
            name: run.subject(model, data[is_enlarged]).measure(treatment).accuracy
            for name, treatment, is_enlarged in training.readings
        }
        run.forget(model, *(each for each in data.values() if each is not images))
    run.forget(model)
    return entry


def _enlarged(images: ImageSet, model: LoadedModel) -> ImageSet:
    framing = model.preprocessing.framing
    assert framing is not None  # A trained model has an input size.
    return replace(images, sources=[np.asarray(framing.apply(images.image(at))) for at in range(len(images))])


def measure_on(
    cluster: Cluster, run: Run, trainings: Sequence[Training], images: ImageSet
) -> Iterator[Record]:
    """One task trains and tests a model. Each checkpoint is stored as soon as it is back."""
    settings, zoo = run.settings, run.zoo
    bench = cluster.pack(_Bench(images, {key: getattr(settings, key) for key in _SETTINGS}))
    unsent, tasks, entries = deque(trainings), dict[Ref, Training](), dict[str, Record]()
    for wanted in trainings:
        while wanted.name not in entries:
            # Checkpoints that wait in Ray would fill its memory.
            while unsent and len(tasks) <= 2 * cluster.slots:
                name, title, recipe, *_ = training = unsent.popleft()
                path = zoo.checkpoint(title, recipe)
                stored = path.read_bytes() if load_trained(name, path) else None
                pollution = [each.treatment for each in recipe.pollution]
                shared = [bench, zoo.sent(recipe.data)]
                tasks[cluster.submit(_on_node, shared, pollution, training, stored)] = training
            done = tasks.pop(task := cluster.first_done(list(tasks)))
            trained, entries[done.name] = cluster.result(task)
            if trained:
                zoo.keep(done.title, done.recipe, trained)
        entry = entries.pop(wanted.name)
        yield {**entry, "run": provenance(run) if wanted is trainings[0] else None}


_SETTINGS = ("seed", "limit", "precision", "report_images")


@dataclass(frozen=True, eq=False)
class _Bench:
    images: ImageSet
    settings: dict[str, Any]
    runs: dict[torch.device, Run] = field(default_factory=dict)

    def run(self, device: torch.device) -> Run:
        """Kept from task to task, so that the images are decoded once."""
        if device not in self.runs:
            self.runs[device] = Run(Settings(Path.cwd(), device=str(device), cache=False, **self.settings))
        return self.runs[device]


def _on_node(
    device: torch.device,
    parcel: Parcel,
    material: Parcel,
    pollution: object,
    training: Training,
    stored: bytes | None,
) -> tuple[bytes | None, Record]:
    bench: _Bench = parcel.open()
    content = stored or train_on_node(device, material, pollution, training.name, training.recipe)
    with scratch_folder() as folder:
        (path := Path(folder, "model")).write_bytes(content)
        model = load_trained(training.name, path)
        assert model is not None
    run = bench.run(device)
    return None if stored else content, _entry(run, Journal(run), model, bench.images, training)
