"""One model on one set of images: what its cells share."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any, Protocol

from robustcheck.corruptions.treatment import Treatment
from robustcheck.data.archives import Archive
from robustcheck.data.decoding import Size
from robustcheck.data.labels import is_synset
from robustcheck.data.store import ImageStore
from robustcheck.digests import digest
from robustcheck.errors import RobustcheckError
from robustcheck.evaluation import preflight
from robustcheck.evaluation.passes import Passes
from robustcheck.evaluation.signature import signature_of
from robustcheck.evaluation.workshop import Workshop
from robustcheck.gates import chance
from robustcheck.gates.early import Allowance
from robustcheck.gates.mce import Reference
from robustcheck.gates.metrics import Metrics
from robustcheck.gates.sameness import Signature, is_same_loss
from robustcheck.models.loaded import Digests, LoadedModel
from robustcheck.models.preprocessing import Preprocessing

# What must be the same for two results of a subject to be compared.
FACTS = ("model", "data", "working_size", "absent_classes_masked", "archive", "precision")


class Rival(Protocol):
    """The model that mCE sets a subject against."""

    def forget_if_changed(self) -> None: ...

    def as_reference(self, treatment: Treatment) -> Reference: ...


class Subject:
    """Nothing is decoded or run until a figure is asked for."""

    record: dict[str, Any] | None = None  # of one that comes from a results file

    def __init__(
        self, model: LoadedModel, store: ImageStore, masked: bool, archive: Archive | None, workshop: Workshop
    ) -> None:
        self.model = model
        self.data = store.data
        self.masked = masked
        self.archive = archive
        self.workshop = workshop
        self._store = store
        self.passes = self._passes_of(model)

    def _passes_of(self, model: LoadedModel) -> Passes:
        return Passes(model, self._store, self.masked, self.archive, self.workshop)

    @property
    def allowance(self) -> Allowance | None:
        """Where its cells may stop early. An archive's are read whole, so each look would cost a pass."""
        return None if self.archive else self.workshop.allowance

    @property
    def working_size(self) -> Size:
        return self.passes.working_size

    @cached_property
    def id(self) -> str:
        framing = self.passes.framing
        return digest(
            self.model.name,
            self.model.preprocessing.input_size,
            self.working_size,
            framing and asdict(framing),
            self.data.name,
            self.data.fingerprint,
            self.masked,
            self.archive and self.archive.folder.name,
        )

    @cached_property
    def clean(self) -> Metrics:
        self.digests  # noqa: B018 - Running may change a module that keeps state.
        metrics = self.measure(None)
        # Reports and baselines know a model by its name, so one name must not cover two models.
        first = self.workshop.clean_outcomes.setdefault(digest(self.facts, self.image_keys), metrics.outcomes)
        if not is_same_loss(first.loss, metrics.outcomes.loss).all():
            raise RobustcheckError(
                f"Two different models are named {self.model.name!r}, or it changed between tests. Give each "
                'its own Model(..., name=...), and a fixture that builds one scope="session".'
            )
        if self._objection:
            raise RobustcheckError(self._objection)
        return metrics

    @cached_property
    def _objection(self) -> str | None:
        """What was assumed of the model, and its clean answers tell against."""
        clean, labels, steps = self.measure(None), self.passes.labels, self.model.preprocessing
        title = f"{self.model.name} on {self.data.name}"
        problem = preflight.wrong_order(clean, labels, steps, self._attempt, title)
        if not problem and self.model.is_normalisation_assumed:
            problem = self.passes.noted(
                ["normalisation", title, digest(labels.targets), self.masked],
                lambda: preflight.wrong_normalisation(clean, steps, self._attempt, title),
            )
        return problem

    def _attempt(self, steps: Preprocessing) -> Metrics:
        return self._passes_of(replace(self.model, preprocessing=steps)).measure(None, preflight.TRIAL_IMAGES)

    @cached_property
    def refusal(self) -> str | None:
        return chance.refusal(self.clean)

    def require_index(self) -> None:
        """And so require that it is above chance, as any bound does."""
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
        return preflight.diagnose(self.clean, self.passes.labels, self.model.preprocessing, self._attempt)

    @cached_property
    def image_keys(self) -> list[str]:
        return self.data.content_keys

    @property
    def whole_keys(self) -> list[str] | None:
        """Of the images that --robust-limit chose from, where those can be read."""
        return self.data.whole.content_keys

    @property
    def whole_classes(self) -> list[str]:
        """The names of those that have images, --robust-limit aside."""
        return [self.clean.class_names[output] for output in self.passes.labels.present]

    @property
    def facts(self) -> dict[str, Any]:
        archive, precision = self.archive and self.archive.suite, self.workshop.settings.precision
        values = self.model.name, self.data.name, self.working_size, self.masked, archive, precision
        return dict(zip(FACTS, values, strict=True))

    @property
    def is_imagenet(self) -> bool:
        """Whether this is the 1,000-way task that AlexNet's published errors are for."""
        names = self.model.classes or self.data.classes or [""]
        return len(self.clean.class_names) == 1000 and not self.masked and all(map(is_synset, names))

    def forget_if_changed(self) -> None:
        if path := self.model.files and self.model.files.rewritten():
            raise RobustcheckError(
                f"{path} was rewritten after {self.model.name} was loaded from it. Write it before the first "
                "gate test, or give the new weights a Model with another name=."
            )
        if self.passes.model_changed():
            self.passes = self._passes_of(self.model)
            for derived in ("clean", "refusal", "diagnosis", "digests", "_objection"):
                vars(self).pop(derived, None)

    def measure(self, treatment: Treatment | None, images: int | None = None) -> Metrics:
        """Of the first `images` of the shuffle, by default all."""
        return self.passes.measure(treatment, images)

    def signature(self, treatment: Treatment) -> Signature | None:
        if treatment.corruption.is_built_in:
            return None
        return signature_of(treatment, self.working_size, self.workshop.device)

    def as_reference(self, treatment: Treatment) -> Reference:
        clean, model = self.clean, self.model
        figures = self.measure(treatment).accuracy, clean.accuracy, clean.loss
        return Reference(model.name, *figures, self.digests.weights, model.declaration, self.digests.code)

    @cached_property
    def digests(self) -> Digests:
        return self.model.digests()

    def known_breaking_point(self, corruption: str, min_index: float, ladder: Sequence[Any]) -> int | None:
        """The first step of `ladder` that breaks the bound, where it need not be looked for."""
        return None
