"""One model on one set of images, whether it runs here or comes from saved results: what its cells share."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from robustcheck.corruptions.treatment import Treatment
from robustcheck.data.decoding import Size
from robustcheck.data.imageset import ImageSet
from robustcheck.errors import RobustcheckError
from robustcheck.evaluation.run import Run
from robustcheck.evaluation.signature import signature_of
from robustcheck.gates.chance import Refusal
from robustcheck.gates.mce import Reference
from robustcheck.stats.sameness import Signature
from robustcheck.tasks.outcomes import Outcomes
from robustcheck.wording import Message

# What must be the same for two results of a subject to be compared.
FACTS = (
    *("model", "data", "working_size", "sizes_vary", "corrupt_at"),
    *("absent_classes_masked", "archive", "precision", "metric", "metric_code"),
)


class ReferenceModel(Protocol):
    """The model that mCE sets a subject against."""

    def as_reference(self, treatment: Treatment) -> Reference: ...


class Subject(Protocol):
    name: str  # its model's
    data: ImageSet
    metric: str
    run: Run
    slices: dict[str, list[str]]  # by name, each image's value

    @property
    def id(self) -> str: ...

    @property
    def facts(self) -> dict[str, Any]: ...

    @property
    def working_size(self) -> Size: ...

    @property
    def image_keys(self) -> list[str]: ...

    @property
    def clean(self) -> Outcomes: ...

    @property
    def refusal(self) -> Refusal | None:
        """Why it has no index."""

    @property
    def is_imagenet(self) -> bool:
        """Whether this is the 1,000-way task that AlexNet's published errors are for."""

    def undisturbed(self) -> AbstractContextManager[None]:
        """For work during which no test can change its model."""

    def measure(self, treatment: Treatment | None) -> Outcomes: ...

    def sliced(self, whole: Outcomes, treatment: Treatment | None, name: str, value: str) -> Outcomes:
        """That part of `whole`, which is its pass under `treatment`."""

    def slice_refusal(self, clean: Outcomes, name: str, value: str) -> str | None:
        """Why that slice, whose clean outcomes these are, has no index."""

    def known_breaking_point(self, corruption: str, min_index: float, ladder: Sequence[Any]) -> int | None:
        """The first step of `ladder` that breaks the bound, where it need not be looked for."""

    def advice(self) -> list[Message]:
        """Changes that would raise its clean score by much."""


def places_of(subject: Subject, name: str, value: str) -> NDArray[np.intp]:
    return np.flatnonzero(np.array(subject.slices[name]) == value)


def require_index(subject: Subject) -> None:
    """And so require that it is above chance, as any bound does."""
    if refusal := subject.refusal:
        start = f"{subject.name} on {subject.data.name} has no index: {refusal.verdict}"
        raise RobustcheckError(Message.lines([start, *(subject.advice() or [Message(refusal.cause)])]))


def signature(subject: Subject, treatment: Treatment) -> Signature | None:
    is_own = not treatment.corruption.is_built_in
    return signature_of(treatment, subject.working_size, subject.run.device) if is_own else None
