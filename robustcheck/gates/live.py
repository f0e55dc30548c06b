"""A subject whose model runs here."""

from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from robustcheck.corruptions.suites import Suite
from robustcheck.corruptions.treatment import Treatment
from robustcheck.data.decoding import Size
from robustcheck.data.labels import is_synset
from robustcheck.data.store import ImageStore
from robustcheck.digests import digest
from robustcheck.errors import RobustcheckError
from robustcheck.evaluation.grid import Grid, Point
from robustcheck.evaluation.inputs import Inputs
from robustcheck.evaluation.method import Method
from robustcheck.evaluation.passes import Passes
from robustcheck.evaluation.run import Run
from robustcheck.evaluation.scoring import Scorer
from robustcheck.gates import chance, preflight
from robustcheck.gates.mce import Reference
from robustcheck.gates.subject import FACTS, places_of
from robustcheck.models.loaded import Digests, LoadedModel
from robustcheck.models.preprocessing import Preprocessing
from robustcheck.models.running import Places
from robustcheck.stats.sameness import is_same_loss
from robustcheck.tasks import TASKS
from robustcheck.tasks.classification import Classification, ClassOutcomes, classified
from robustcheck.tasks.consistency import Consistency
from robustcheck.tasks.metrics import find_metric
from robustcheck.tasks.outcomes import Outcomes
from robustcheck.tasks.task import Options
from robustcheck.wording import Message, details, keywords


class LiveSubject:
    """Nothing is decoded or run until a figure is asked for."""

    def __init__(self, model: LoadedModel, store: ImageStore, method: Method, run: Run) -> None:
        self.model, self.name, self.data, self.run = model, model.name, store.data, run
        self.method, self._store = method, store
        self.task = TASKS[method.task or ("multilabel" if self.data.is_multilabel else "classification")]
        self._chosen = find_metric(method.metric, self.task.outcomes)
        self.metric, self.slices = self._chosen.name, method.slices_of(self.data)
        self.passes = self.passes_of(model)
        self._cells_read = Counter[object]()  # by passes and grid

    def passes_of(self, model: LoadedModel) -> Passes:
        scorer = Scorer(model, Inputs(model, self._store, self.method, self.run), self.run)
        return Passes(scorer, self.task, Options(self.method.masked, self._chosen.needs_outputs))

    @property
    def working_size(self) -> Size:
        return self.passes.inputs.working_size

    @cached_property
    def id(self) -> str:
        sizes = self.model.preprocessing.input_size, self.working_size, self.passes.inputs.framing
        archive = self.method.archive
        images = self.data.name, self.data.fingerprint, self.method.masked, archive and archive.folder.name
        is_plain = self.metric == "accuracy" and not self.slices
        return digest(self.name, *sizes, *images, *([] if is_plain else [self.facts, self.slices]))

    @cached_property
    def clean(self) -> Outcomes:
        self.digests  # noqa: B018 - Running may change a module that keeps state.
        outcomes = self.measure(None)
        # Reports and baselines know a model by its name, so one name must not cover two models.
        first = self.run.clean_outcomes.setdefault(digest(self.facts, self.image_keys), outcomes)
        if not is_same_loss(first.columns["loss"], outcomes.columns["loss"]).all():
            raise RobustcheckError(
                t"Two different models are named {self.name!r}, or it changed between tests. Give each its "
                t'own {details(name=...)}, and a fixture that builds one scope="session".'
            )
        if self._objection:
            raise RobustcheckError(self._objection)
        return outcomes

    @cached_property
    def _objection(self) -> Message | None:
        """What was assumed of the model, and its clean answers tell against."""
        clean, labels, steps = self.measure(None), self.passes.task.labels, self.model.preprocessing
        title = f"{self.name} on {self.data.name}"
        problem = (
            preflight.wrong_order(clean, labels, steps, self._attempt, title)
            if isinstance(clean, ClassOutcomes)
            else preflight.wrong_label_order(clean, labels, title)
        )
        if self.model.is_normalisation_assumed and self.task is Consistency:
            return Message(
                t"With no labels, nothing shows whether the checkpoint of {self.name} was trained with its "
                t"library's normalisation. State it: {details(mean='', std='')}."
            )
        if not problem and self.model.is_normalisation_assumed:
            cures = self.passes.cache.noted(
                ["normalisation", digest(clean.targets), self.method.masked, self.task.name],
                lambda: preflight.better_normalisations(clean, steps, self._attempt),
            )
            problem = preflight.wrong_normalisation(clean, cures, title)
        return problem

    def _attempt(self, steps: Preprocessing) -> Outcomes:
        places = np.arange(min(len(self.data), preflight.TRIAL_IMAGES))
        return self.passes_of(replace(self.model, preprocessing=steps)).measure(None, places)

    @cached_property
    def refusal(self) -> chance.Refusal | None:
        return chance.refusal(self.clean)

    @cached_property
    def _diagnosis(self) -> list[Message]:
        if self.task is not Classification:
            return []
        clean, labels = classified(self.clean), self.passes.task.labels
        return preflight.diagnose(clean, labels, self.model.preprocessing, self._attempt)

    def advice(self) -> list[Message]:
        """Finding it takes a few short passes."""
        return self._diagnosis

    @property
    def image_keys(self) -> list[str]:
        return self.data.content_keys

    @property
    def facts(self) -> dict[str, Any]:
        inputs, masked, archive = self.passes.inputs, self.method.masked, self.method.archive
        sizes = inputs.working_size, inputs.sizes_vary, inputs.corrupt_at
        way = masked, archive and archive.suite, self.run.settings.precision, self.metric, self._chosen.code
        return dict(zip(FACTS, (self.name, self.data.name, *sizes, *way), strict=True))

    @property
    def is_imagenet(self) -> bool:
        names = self.model.classes or self.data.classes or [""]
        return len(self.clean.class_names) == 1000 and not self.method.masked and all(map(is_synset, names))

    def forget_if_changed(self) -> None:
        if path := self.model.files and self.model.files.rewritten():
            raise RobustcheckError(
                t"{path} was rewritten after {self.name} was loaded from it. Write it before the first gate "
                t"test, or give the new weights a Model with another {keywords(name='')}."
            )
        if self.passes.scorer.model_changed():
            self.passes = self.passes_of(self.model)
            for derived in ("clean", "refusal", "_diagnosis", "digests", "_objection"):
                vars(self).pop(derived, None)

    def send_ahead(self, grid: Grid, point: Point, suite: Suite) -> None:
        """Tests ask for one cell at a time, and a cluster needs them all at once.

        That waits for a second cell, since a fixture may make its model anew for each test.
        """
        self._cells_read[key := (self.passes.name, grid.key)] += 1
        if (count := self._cells_read[key]) <= 2:
            selected = self.run.selected.get(grid.key, grid.points)
            points = [point] if count == 1 else [each for each in grid.points if each in selected]
            self.passes.send_ahead(suite.treatment(each.corruption, each.severity) for each in points)

    def undisturbed(self) -> AbstractContextManager[None]:
        return self.passes.scorer.watching().paused()

    def measure(self, treatment: Treatment | None, places: Places | None = None) -> Outcomes:
        """By default, of all the images."""
        return self.passes.measure(treatment, places, self._chosen)

    def sliced(self, whole: Outcomes, treatment: Treatment | None, name: str, value: str) -> Outcomes:
        return whole.at(places_of(self, name, value))

    def slice_refusal(self, clean: Outcomes, name: str, value: str) -> str | None:
        """A slice of one class has no chance level. The whole set shows that the model is not constant."""
        if isinstance(clean, ClassOutcomes) and len(clean.present) == 1 and clean.score > 0:
            return None
        return found.verdict if (found := chance.refusal(clean)) else None

    def as_reference(self, treatment: Treatment) -> Reference:
        clean, (weights, code) = self.clean, self.digests
        if self.metric != "accuracy" or self.task is not Classification:
            raise RobustcheckError(t"mCE is of a classifier's accuracy. Leave out {keywords(reference='')}.")
        figures = self.measure(treatment).score, clean.score, clean.loss
        return Reference(self.name, *figures, weights, self.model.declaration, code)

    @cached_property
    def digests(self) -> Digests:
        return self.model.digests()

    def known_breaking_point(self, corruption: str, min_index: float, ladder: Sequence[Any]) -> int | None:
        return None
