"""Training and testing a study's models, here or on a cluster."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from robustcheck.data.imageset import ImageSet
from robustcheck.gates.evaluator import Evaluator
from robustcheck.gates.live import LiveSubject
from robustcheck.models.loaded import LoadedModel
from robustcheck.parallel.cluster import Cluster, Ref
from robustcheck.parallel.packing import Packed
from robustcheck.parallel.training import ClusterZoo, train_on_node
from robustcheck.results.journal import Journal
from robustcheck.results.provenance import provenance
from robustcheck.results.schema import Entry
from robustcheck.scratch import scratch_folder
from robustcheck.settings import Settings
from robustcheck.studies.design import Training
from robustcheck.training.store import load_trained


def measure_here(run: Evaluator, trainings: Sequence[Training], images: ImageSet) -> Iterator[Entry]:
    journal = Journal(run)
    for at, training in enumerate(trainings):
        # While another process has this one, a later one is better than waiting.
        for later in trainings[at:] if run.settings.results is None else []:
            if run.zoo.checkpoint(training.title, training.recipe).exists():
                break
            run.zoo.train(later.name, later.title, later.recipe, run.device, waiting=False)
        yield _entry(run, journal, run.trained(*training[:3]), images, training)


def _entry(
    run: Evaluator, journal: Journal, model: LoadedModel, images: ImageSet, training: Training
) -> Entry:
    summary = run.summary(model, images, training.grid)
    for cell in summary.cells:
        cell.complete()
    entry = journal.entry([(summary, summary)])
    if training.readings and isinstance(summary.subject, LiveSubject):
        data = {False: images}
        if any(is_enlarged for _, _, is_enlarged in training.readings):
            data[True] = _enlarged(images, model)
        entry.subjects[0].readings = {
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
    cluster: Cluster, run: Evaluator, trainings: Sequence[Training], images: ImageSet
) -> Iterator[Entry]:
    """One task trains and tests a model. Each checkpoint is stored as soon as it is back."""
    settings, zoo = run.settings, run.zoo
    assert isinstance(zoo, ClusterZoo)
    test_set = cluster.pack(_TestSet(images, {key: getattr(settings, key) for key in _SETTINGS}))
    unsent, tasks, entries = deque(trainings), dict[Ref, Training](), dict[str, Entry]()
    for wanted in trainings:
        while wanted.name not in entries:
            # Checkpoints that wait in Ray would fill its memory.
            while unsent and len(tasks) <= 2 * cluster.slots:
                name, title, recipe, *_ = training = unsent.popleft()
                path = zoo.checkpoint(title, recipe)
                stored = path.read_bytes() if load_trained(name, path) else None
                pollution = [each.treatment for each in recipe.pollution]
                shared = [test_set, zoo.sent(recipe.data)]
                tasks[cluster.submit(_on_node, shared, pollution, training, stored)] = training
            done = tasks.pop(task := cluster.first_done(list(tasks)))
            trained, entries[done.name] = cluster.result(task)
            if trained:
                zoo.keep(done.title, done.recipe, trained)
        yield entries.pop(wanted.name).model_copy(
            update={"run": provenance(run) if wanted is trainings[0] else None}
        )


_SETTINGS = ("seed", "limit", "precision", "report_images")


@dataclass(frozen=True, eq=False)
class _TestSet:
    images: ImageSet
    settings: dict[str, Any]
    runs: dict[torch.device, Evaluator] = field(default_factory=dict)

    def run(self, device: torch.device) -> Evaluator:
        """Kept from task to task, so that the images are decoded once."""
        if device not in self.runs:
            self.runs[device] = Evaluator(
                Settings(Path.cwd(), device=str(device), cache=False, **self.settings)
            )
        return self.runs[device]


def _on_node(
    device: torch.device,
    packed: Packed,
    material: Packed,
    pollution: object,
    training: Training,
    stored: bytes | None,
) -> tuple[bytes | None, Entry]:
    test_set: _TestSet = packed.open()
    content = stored or train_on_node(device, material, pollution, training.name, training.recipe)
    with scratch_folder() as folder:
        (path := Path(folder, "model")).write_bytes(content)
        model = load_trained(training.name, path)
        assert model is not None
    run = test_set.run(device)
    return None if stored else content, _entry(run, Journal(run), model, test_set.images, training)
