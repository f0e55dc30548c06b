"""The figures of one model under one corruption at one severity."""

from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

from robustcheck.corruptions.suites import Suite
from robustcheck.corruptions.treatment import Treatment
from robustcheck.digests import digest
from robustcheck.evaluation.grid import Grid, Point
from robustcheck.files import portable
from robustcheck.gates.balance import tiers
from robustcheck.gates.live import LiveSubject
from robustcheck.gates.mce import Reference, alexnet
from robustcheck.gates.subject import ReferenceModel, Subject, require_index, signature
from robustcheck.stats.intervals import Interval, Paired
from robustcheck.stats.sequential import Range, looks
from robustcheck.tasks import TASKS
from robustcheck.tasks.classification import classified
from robustcheck.tasks.outcomes import Outcomes


class Sample(NamedTuple):
    """A cell's first images, and what they say of its right answers over all `total`."""

    outcomes: Outcomes
    total: int
    hits_range: Range

    @property
    def hits(self) -> float:
        return self.outcomes.hits * self.total / self.outcomes.images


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

    if TYPE_CHECKING:

        def __getattr__(self, metric: str) -> Any: ...

    @property
    def table(self) -> Suite:
        return self.grid.suite_for(lambda: self.subject.working_size)

    @property
    def suite(self) -> str:
        return self.table.name + (" archive" if self.grid.archive else "")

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
        return bool(
            self.subject.run.error_budget and isinstance(self.subject, LiveSubject) and not self.grid.archive
        )

    def sample(self, at_least: int) -> Sample:
        """In a quick run: the largest that costs no more than `at_least` images do."""
        subject, sizes = self.subject, looks(total := self.clean.images)
        assert isinstance(subject, LiveSubject)
        free = max(at_least, subject.passes.known(self.treatment))
        seen = subject.measure(
            self.treatment, max((size for size in sizes if size <= free), default=sizes[0])
        )
        self._sample = Sample(seen, total, self.hits_range(seen.hits, seen.images, total))
        if seen.images == total:
            self.complete()
        return self._sample

    def hits_range(self, found: int, seen: int, among: int) -> Range:
        """Of its right answers, in all or in one tier of classes. These split one share of the error."""
        count = len(tiers(classified(self.clean)))
        parts = 1 if count == 1 else 2 if among == self.clean.images else 2 * count
        return self.count_range("hits", found, seen, among, parts)

    def count_range(self, name: object, found: int, seen: int, among: int, parts: int = 1) -> Range:
        subject = self.subject
        assert isinstance(subject, LiveSubject)
        assert subject.run.error_budget is not None
        holder = subject.passes, self.treatment.key, name
        return subject.run.error_budget.range(holder, found, seen, among, len(subject.data), parts)

    @property
    def estimate(self) -> Sample | None:
        """What is known of a cell that stopped early."""
        return None if "corrupted" in vars(self) else self._sample

    @property
    def so_far(self) -> Outcomes:
        return self.estimate.outcomes if self.estimate else self.corrupted

    @property
    def was_read(self) -> bool:
        return "clean" in vars(self)

    @property
    def is_measured(self) -> bool:
        return "corrupted" in vars(self) or self._sample is not None

    @cached_property
    def reference(self) -> Reference | None:
        """What mCE sets this cell against: the model that the user named, or AlexNet on ImageNet."""
        self.clean  # noqa: B018
        if self._reference:
            return self._reference.as_reference(self.treatment)
        on_imagenet = self.suite.startswith("imagenet-c") and self.subject.is_imagenet
        return alexnet(self.corruption, self.severity) if on_imagenet else None

    @property
    def images(self) -> int:
        return self.corrupted.images

    @property
    def correct(self) -> Any:
        return self.corrupted.correct

    @property
    def score(self) -> float:
        return self.corrupted.score

    @property
    def clean_score(self) -> float:
        return self.clean.score

    @property
    def index(self) -> float:
        """The corrupted score over the clean one."""
        self.require_index()
        return figure_from_hits("index", self.corrupted.hits, self.clean)

    @property
    def degradation(self) -> float:
        """The share of the clean score that is lost, in percent."""
        self.require_index()
        return figure_from_hits("degradation", self.corrupted.hits, self.clean)

    @property
    def index_interval(self) -> Interval:
        self.require_index()
        return Paired.of(self.clean.correct, self.correct).without_copies(self.clean.copies).ratio_interval()

    @property
    def accuracy_by_class(self) -> dict[str, float]:
        return classified(self.corrupted).accuracy_by_class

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


# Not __getattr__, which would hide an AttributeError from the user's model.
for _metric in {name for task in TASKS.values() for name in task.outcomes.metrics}:
    for _name in (_metric, f"{_metric}_interval"):
        setattr(Measurement, _name, property(attrgetter(f"corrupted.{_name}")))
        setattr(Measurement, f"clean_{_name}", property(attrgetter(f"clean.{_name}")))
