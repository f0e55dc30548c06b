"""One model on one set of images: the passes that its cells share."""

from contextlib import closing
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from robustcheck.corruptions.suites import find_suite
from robustcheck.corruptions.treatment import Treatment
from robustcheck.data.archives import Archive
from robustcheck.data.decoding import Size
from robustcheck.data.labels import Labels, is_synset, map_labels
from robustcheck.data.store import ImageStore, Pixels
from robustcheck.digests import digest
from robustcheck.errors import RobustcheckError
from robustcheck.evaluation import preflight
from robustcheck.evaluation.scores import are_probabilities, outcomes_of, to_logits
from robustcheck.gates import chance
from robustcheck.gates.metrics import Metrics
from robustcheck.gates.outcomes import Outcomes
from robustcheck.models.loaded import LoadedModel
from robustcheck.models.preprocessing import Preprocessing, pair
from robustcheck.models.running import Change, Runner


class Subject:
    """Nothing is decoded or run until a figure is asked for, and no image goes through a pass twice."""

    def __init__(
        self,
        model: LoadedModel,
        store: ImageStore,
        *,
        masked: bool,
        archive: Archive | None,
        device: torch.device,
        seed: int,
        namesakes: dict[str, Outcomes],
    ) -> None:
        self.model = model
        self.data = store.data
        self.masked = masked
        self.archive = archive
        self._store = store
        self._seed = seed
        self._device = device
        self._runner = Runner(model, device, seed)
        self._namesakes = namesakes
        self._passes: dict[object, Outcomes] = {}
        self._model_state: object = None
        self._labels: Labels | None = None
        self._gives_probabilities: bool | None = None

    @cached_property
    def pixels(self) -> Pixels:
        framing = self.archive.framing() if self.archive else self.model.preprocessing.framing
        return self._store.at_working_size(framing)

    @property
    def working_size(self) -> Size:
        return pair(self.pixels.shape[2:])

    @cached_property
    def data_digest(self) -> str:
        return digest(self.pixels, self.data.labels, self.data.classes)

    @cached_property
    def id(self) -> str:
        input_size = self.model.preprocessing.input_size
        return digest(
            self.model.name,
            input_size,
            self.data.name,
            self.data_digest,
            self.masked,
            self.archive and self.archive.folder.name,
        )

    @cached_property
    def clean(self) -> Metrics:
        metrics = self.measure(None)
        # Reports and baselines know a model by its name, so one name must not cover two models.
        first = self._namesakes.setdefault(digest(self.facts, self.image_keys), metrics.outcomes)
        if not np.allclose(first.loss, metrics.outcomes.loss, rtol=1e-3, atol=1e-4):
            raise RobustcheckError(
                f"Two different models are named {self.model.name!r}, or it changed between tests. Give each "
                'its own Model(..., name=...), and a fixture that builds one scope="session".'
            )
        return metrics

    @cached_property
    def refusal(self) -> str | None:
        return chance.refusal(self.clean)

    def require_index(self) -> None:
        if self.refusal:
            verdict, causes = self.refusal.splitlines()
            lines = [
                f"{self.model.name} on {self.data.name} has no index: {verdict}",
                *(self.diagnosis or [causes]),
            ]
            raise RobustcheckError("\n".join(lines))

    @cached_property
    def diagnosis(self) -> list[str]:
        """Changes that would raise clean accuracy by much. Finding them takes a few short passes."""

        def attempt(steps: Preprocessing) -> Metrics:
            model = replace(self.model, preprocessing=steps)
            trial = Subject(
                model,
                self._store,
                masked=self.masked,
                archive=self.archive,
                device=self._device,
                seed=self._seed,
                namesakes={},
            )
            return trial.measure(None, preflight.TRIAL_IMAGES)

        return preflight.diagnose(self.clean, self.model.preprocessing, attempt)

    @cached_property
    def image_keys(self) -> list[str]:
        return self.data.content_keys()

    @property
    def facts(self) -> dict[str, Any]:
        """What must be the same for two results of it to be compared."""
        return {
            "model": self.model.name,
            "data": self.data.name,
            "working_size": self.working_size,
            "absent_classes_masked": self.masked,
            "archive": self.archive and self.archive.suite,
            "precision": "fp32",
        }

    @property
    def is_imagenet(self) -> bool:
        """Whether this is the 1,000-way task that AlexNet's published errors are for."""
        names = self.model.classes or self.data.classes or [""]
        return len(self.clean.class_names) == 1000 and not self.masked and all(map(is_synset, names))

    def forget_if_changed(self) -> None:
        """A test can reach the module and change it. Then what it did before says nothing."""
        if self._passes and self._model_state != self.model.state():
            self._passes.clear()
            self._labels = self._gives_probabilities = None
            for derived in ("clean", "refusal", "diagnosis"):
                vars(self).pop(derived, None)

    def has_measured(self, treatment: Treatment | None) -> bool:
        return _pass_key(treatment) in self._passes if treatment else "clean" in vars(self)

    def measure(self, treatment: Treatment | None, images: int | None = None) -> Metrics:
        """Extend a pass to at least the first `images` of the shuffle, by default all."""
        key = treatment and _pass_key(treatment)
        parts = [self._passes[key]] if key in self._passes else []
        done = parts[0].images if parts else 0
        if done < min(images or len(self.data), len(self.data)):
            pixels, change = self._inputs(treatment)
            with closing(self._runner.scores(pixels[done:images], change)) as batches:
                for scores in batches:
                    # Whether lone scores are probabilities shows only over many images.
                    if scores.shape[1] == 1:
                        scores = torch.cat([scores, *batches])
                    parts.append(self._outcomes(scores.cpu(), done, str(treatment or "no corruption")))
                    done += len(scores)
            self._passes[key] = Outcomes.join(parts)
            self._model_state = self.model.state()  # Running may have changed it: some modules count calls.
        assert self._labels is not None
        return Metrics(self._passes[key], self._labels)

    def _inputs(self, treatment: Treatment | None) -> tuple[Pixels, Change | None]:
        if treatment is None or self.archive is None:
            return self.pixels, partial(treatment.apply, seed=self._seed) if treatment else None
        name = treatment.corruption.name
        copies = self.archive.pixels(
            name, find_suite(self.archive.suite).row(name).index(treatment) + 1, self.data
        )
        if copies.shape != self.pixels.shape:
            raise RobustcheckError(
                f"The archive's images are {copies.shape[2:]}, but those of {self.data.name} are "
                f"{self.working_size}. The data must be the clean images that the archive was made from."
            )
        return copies, None

    def _labels_for(self, width: int) -> Labels:
        """Only the model's first answer tells for certain how many classes it has."""
        model = self.model
        expected = (
            len(self._labels.names) if self._labels else model.num_classes and max(2, model.num_classes)
        )
        if expected not in (None, width):
            raise RobustcheckError(f"{model.name} gives {width} scores an image, but has {expected} classes.")
        self._labels = self._labels or map_labels(self.data, model.name, model.class_aliases, width)
        return self._labels

    def _outcomes(self, scores: Tensor, start: int, condition: str) -> Outcomes:
        if len(broken := (~scores.isfinite().all(1)).nonzero()):
            image = self.data.ids[start + int(broken[0])]
            raise RobustcheckError(
                f"{self.model.name} gave NaN or infinite scores for image {image} of {self.data.name}, "
                f"under {condition}. Check its weights and any division in its code."
            )
        if self._gives_probabilities is None:
            self._gives_probabilities = are_probabilities(scores)
        logits = to_logits(scores, self._gives_probabilities)
        labels = self._labels_for(logits.shape[1])
        targets = labels.targets[start : start + len(scores)]
        return outcomes_of(logits, targets, labels.present if self.masked else None)


def _pass_key(treatment: Treatment) -> object:
    # A user can register another function under the same name.
    return treatment.key, treatment.corruption.function
