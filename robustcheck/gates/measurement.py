"""The figures of one model under one corruption at one severity."""

from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from robustcheck.corruptions.suites import Suite
from robustcheck.corruptions.treatment import Treatment
from robustcheck.digests import digest
from robustcheck.errors import RobustcheckError
from robustcheck.evaluation.grid import Grid, Point
from robustcheck.files import portable
from robustcheck.gates.live import LiveSubject
from robustcheck.gates.mce import Reference, alexnet
from robustcheck.gates.means import mean_interval
from robustcheck.gates.subject import ReferenceModel, Subject, require_index, signature
from robustcheck.stats.intervals import Interval
from robustcheck.tasks import TASKS
from robustcheck.tasks.classification import ClassOutcomes, classified
from robustcheck.tasks.metrics import recall_at_precision
from robustcheck.tasks.outcomes import Outcomes


class Sample(NamedTuple):
    """The images of a cell whose ranks are under `share`."""

    share: float
    places: NDArray[np.intp]
    outcomes: Outcomes


def figure_from_hits(figure: str, hits: float, clean: Outcomes) -> float:
    """From counts, so that 56 right of a clean 80 is exactly the 0.7 that a bound names."""
    if figure == "score":
        return hits / clean.images
    return hits / clean.hits if figure == "index" else 100 * (clean.hits - hits) / clean.hits


class Measurement:
    """The model runs when the first figure is read. Each metric is one, also as clean_… and …_interval."""

    def __init__(self, subject: Subject, grid: Grid, point: Point, reference: ReferenceModel | None) -> None:
        self.subject, self.grid, self.point, self._reference = subject, grid, point, reference
        self.model, self.data, self.metric = subject.name, subject.data.name, subject.metric
        self.corruption, self.group, self.severity = point
        self._sample: Sample | None = None
        self.scope = ""  # of a slice, such as "site north"

    if TYPE_CHECKING:

        def __getattr__(self, metric: str) -> Any: ...

    @property
    def table(self) -> Suite:
        return self.grid.suite_for(lambda: self.subject.working_size)

    @property
    def suite(self) -> str:
        return self.table.name + (" archive" if self.grid.method.archive else "")

    @property
    def treatment(self) -> Treatment:
        return self.table.treatment(self.corruption, self.severity)

    @cached_property
    def id(self) -> str:
        reference = self.grid.reference and self.grid.reference.name
        return digest(self.subject.id, self.suite, self.severity, self.treatment.key, reference)

    @property
    def parameters(self) -> dict[str, Any]:
        return dict(self.treatment.parameters)

    @cached_property
    def facts(self) -> dict[str, Any]:
        """What was done to the images."""
        return {
            "suite": self.suite,
            "corruption": self.corruption,
            "severity": self.severity,
            "parameters": portable(self.parameters),
            "corruption_version": self.treatment.corruption.version,
            "jpeg_pass": self.treatment.saved_at,
            "signature": signature(self.subject, self.treatment),
        }

    @cached_property
    def clean(self) -> Outcomes:
        """Every figure starts here, so this is where a changed model is noticed."""
        live = [each for each in (self.subject, self._reference) if isinstance(each, LiveSubject)]
        for subject in live:
            subject.forget_if_changed()
        for subject in live if self.subject.run.cluster else []:
            subject.send_ahead(self.grid, self.point, self.table)
        return self.subject.clean

    @cached_property
    def corrupted(self) -> Outcomes:
        # A fault that clean images show too should not be blamed on a corruption.
        self.reference  # noqa: B018
        return self.subject.measure(self.treatment)

    def complete(self) -> None:
        """Run the model on whichever images it has not seen."""
        self.corrupted  # noqa: B018

    @property
    def is_quick(self) -> bool:
        """Whether it may stop early. An archive's cells are read whole, so each look would cost a pass."""
        subject = self.subject
        is_possible = isinstance(subject, LiveSubject) and not self.grid.method.archive
        return bool(subject.run.error_budget and is_possible and self.is_share_right)

    @property
    def is_share_right(self) -> bool:
        """Whether the score is the share of images whose one class is right."""
        return isinstance(self.clean, ClassOutcomes) and self.clean.is_mean

    @cached_property
    def ranks(self) -> NDArray[np.float64]:
        """Each cell has its own, or a group's sample would hold the same few images over and over."""
        seed = digest(self.subject.run.settings.seed, self.severity, self.treatment.key)
        return (np.random.PCG64(int(seed, 16)).random_raw(len(self.subject.data)) >> 11) / 2**53

    def sample(self, share: float) -> Sample:
        """In a quick run: the largest that costs no more than that share of the images does."""
        subject = self.subject
        assert isinstance(subject, LiveSubject)
        is_missing = ~subject.passes.known(self.treatment) & (self.ranks >= share)
        share = float(self.ranks[is_missing].min(initial=1))
        if share == 1 or "corrupted" in vars(self):
            self._sample = Sample(1, self.places, self.corrupted)
        elif not self._sample or self._sample.share != share:
            places = np.flatnonzero(self.ranks < share)
            self._sample = Sample(share, places, subject.measure(self.treatment, places))
        return self._sample

    @property
    def estimate(self) -> Sample | None:
        """What is known of a cell that stopped early."""
        return None if "corrupted" in vars(self) else self._sample

    @property
    def so_far(self) -> Outcomes:
        return self.estimate.outcomes if self.estimate else self.corrupted

    @property
    def seen(self) -> NDArray[np.intp]:
        """The places of `so_far`, among its own images."""
        return self.estimate.places if self.estimate else np.arange(self.clean.images)

    @property
    def was_read(self) -> bool:
        return "clean" in vars(self)

    @property
    def is_measured(self) -> bool:
        return "corrupted" in vars(self) or bool(self._sample and len(self._sample.places))

    @cached_property
    def reference(self) -> Reference | None:
        """What mCE sets this cell against: the model that the user named, or AlexNet on ImageNet."""
        self.clean  # noqa: B018
        if self._reference:
            return self._reference.as_reference(self.treatment)
        on_imagenet = (
            self.suite.startswith("imagenet-c") and self.metric == "accuracy" and self.subject.is_imagenet
        )
        return alexnet(self.corruption, self.severity) if on_imagenet else None

    @property
    def images(self) -> int:
        return self.corrupted.images

    @property
    def correct(self) -> Any:
        return self.corrupted.correct

    @property
    def draws(self) -> Any:
        return self.corrupted.draws

    @property
    def places(self) -> NDArray[np.intp]:
        """Of its images, among the subject's."""
        return np.arange(len(self.subject.data))

    @property
    def image_ids(self) -> list[str]:
        """In the order of `outputs` and `targets`."""
        return [self.subject.data.ids[at] for at in self.places]

    @property
    def outputs(self) -> NDArray[np.float32]:
        """A row for each image, as the model gave it."""
        return self.corrupted.outputs.copy()

    @property
    def targets(self) -> NDArray[np.int64]:
        """For each image, its right output or, with several labels, a 0 or 1 for each output."""
        return self.clean.targets.astype(np.int64)

    def recall_at_precision(self, precision: float, of: str) -> float:
        """The most of the class `of` that any threshold finds with at least that precision."""
        return self.corrupted.value(recall_at_precision(precision, of))

    @property
    def score(self) -> float:
        return self.require_score(self.corrupted)

    def require_score(self, outcomes: Outcomes) -> float:
        if np.isnan(outcomes.score):
            title = f"{self.model} on {self.data} {self.scope}".strip()
            raise RobustcheckError(
                f"The {self.metric} of {title} has no value: it needs images of two classes."
            )
        return outcomes.score

    @property
    def score_interval(self) -> Interval:
        return self.corrupted.interval(self.corrupted.chosen)

    @property
    def clean_score(self) -> float:
        return self.require_score(self.clean)

    @property
    def index(self) -> float:
        """The corrupted score over the clean one."""
        self.require_index()
        return self._against_clean("index")

    @property
    def degradation(self) -> float:
        """The share of the clean score that is lost, in percent."""
        self.require_index()
        return self._against_clean("degradation")

    def _against_clean(self, figure: str) -> float:
        if self.clean.is_mean:
            return figure_from_hits(figure, self.corrupted.hits, self.clean)
        index = self.score / self.clean_score
        return index if figure == "index" else 100 * (1 - index)

    @property
    def index_interval(self) -> Interval:
        self.require_index()
        return mean_interval(self.clean, self.clean.copies, [self], "index")

    @property
    def accuracy_by_class(self) -> dict[str, float]:
        return self.corrupted.accuracy_by_class

    @property
    def classes(self) -> list[str]:
        """The name of each of the model's outputs."""
        return list(self.clean.class_names)

    @property
    def confusion_matrix(self) -> Any:
        return classified(self.corrupted).confusion_matrix

    def require_index(self) -> None:
        self.clean  # noqa: B018
        require_index(self.subject)

    def require_passable(self) -> None:
        self.require_index()


# Not __getattr__, which would hide an AttributeError from the user's model.
for _metric in {name for task in TASKS.values() for name in task.outcomes.metrics}:
    for _name in (_metric, f"{_metric}_interval"):
        setattr(Measurement, _name, property(attrgetter(f"corrupted.{_name}")))
        setattr(Measurement, f"clean_{_name}", property(attrgetter(f"clean.{_name}")))
