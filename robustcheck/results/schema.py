"""What results.json holds. docs/reports.md says what each key means."""

from collections.abc import Iterable
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, NonNegativeInt, field_serializer

from robustcheck.gates.mce import Reference
from robustcheck.stats.intervals import Interval
from robustcheck.stats.sameness import Signature

FORMAT = 2

type Parameters = dict[str, Any]  # whose names a user chooses
type PerImage[Value] = Annotated[list[Value], BeforeValidator(lambda values: values or [])]


class Record(BaseModel):
    # Keys that this release does not know are kept.
    model_config = ConfigDict(extra="allow", defer_build=True, serialize_by_alias=True)


class Provenance(Record):
    date: str
    seed: int
    limit: int | None
    device: str
    precision: str
    platform: str
    commit: str | None
    versions: dict[str, str]


class CheckRecord(Record):
    bound: str
    limit: float
    figure: str
    value: float
    confidence: float | None = None
    interval: Interval | None = None
    estimated_from: int | None = None
    passed: bool


class ChangeRecord(Record):
    images: int
    drop: float


class Judged(Record):
    """A cell or a grid."""

    id: str
    subject: str = ""
    verdict: str = "measured"
    checks: list[CheckRecord] = []
    baseline: ChangeRecord | None = None
    notes: list[str] = []
    # Of a quick run's grid, which is far narrower than its cells' ranges say.
    mean_range: Interval | None = Field(default=None, exclude_if=lambda value: value is None)


class SliceFigures(Record):
    """Each of the task's metrics is a further key."""

    images: int
    metric: str
    score: float | None
    score_interval: Interval | None
    draws: list[float | None] | None = None
    step: float = 0.0
    confusions: list[Annotated[list[int], Field(min_length=3, max_length=3)]]
    index_refused: str | None = None


class Figures(SliceFigures):
    estimate: bool = False
    score: float
    score_interval: Interval
    bits: str = Field(alias="correct")
    slices: dict[str, dict[str, SliceFigures]] = {}

    @property
    def correct(self) -> NDArray[np.bool_]:
        return np.asarray(np.frombuffer(self.bits.encode(), np.uint8) == ord("1"))

    def value(self, metric: str) -> float:
        return float(self.score if metric == self.metric else getattr(self, metric))


class Place(Record):
    id: str
    corruption: str
    severity: int

    @property
    def name(self) -> str:
        return f"{self.corruption}-{self.severity}"


class CellRecord(Figures, Place, Judged):
    model: str
    data: str
    suite: str
    group: str
    parameters: Parameters
    corruption_version: int
    jpeg_pass: int | None
    signature: Signature | None = None
    clean_score: float
    index: float | None = None
    degradation: float | None = None
    index_interval: Interval | None = None
    reference: Reference | None
    # Of an estimate's images, among the subject's. Without them, it is of the first.
    places: list[NonNegativeInt] | None = Field(default=None, exclude_if=lambda value: value is None)


class GroupMeans(Record):
    mean_score: float
    mean_index: float


class GridFigures(Record):
    """They exist only when every declared cell has figures."""

    complete: bool = False
    estimate: bool = False
    mean_score: float | None = None
    mean_index: float | None = None
    mean_score_interval: Interval | None = None
    mean_index_interval: Interval | None = None
    worst: str | None = None
    groups: dict[str, GroupMeans] | None = None
    mce: float | None = None
    relative_mce: float | None = None
    mce_reference: str | None = None


class GridRecord(GridFigures, Judged):
    model: str
    data: str
    suite: str
    metric: str
    suite_follows_size: bool
    mce_cells: list[str]
    declared: list[Place]


class PollutionRecord(Record):
    corruption: str
    parameters: Parameters
    share: float


class RecipeRecord(Record):
    architecture: str
    seed: int
    pollution: PollutionRecord | list[PollutionRecord] | None


class TrainingRecord(Record):
    recipe: RecipeRecord
    curves: dict[str, list[float]]


class Work(Record):
    """Of one process on one subject, or of them all."""

    id: str
    images_run: int = 0
    ran_as: list[str] = ["module"]
    not_cached: str | None = None
    speed_advice: str | None = None


class SubjectRecord(Work):
    model: str
    data: str
    task: str
    metric: str
    metrics: dict[str, str]  # each one's title
    metric_code: str | None = None
    working_size: tuple[int, int]
    sizes_vary: bool = False
    corrupt_at: str | int = "input"
    absent_classes_masked: bool
    archive: str | None
    precision: str
    images: int
    images_available: int
    preprocessing: Parameters
    index_refused: str | None
    weights_digest: str
    code_digest: str | None = None
    declaration_digest: str | None = None
    data_digest: str
    training: TrainingRecord | None
    readings: dict[str, float] = {}
    clean: Figures
    classes: list[str]
    class_titles: list[str] | None = None
    images_as: str | None = None
    image_ids: PerImage[str]
    image_keys: PerImage[str]
    labels: PerImage[int | list[int]]  # for each image its class, or all those that it has
    slices: dict[str, list[str]] = {}  # by name, each image's value

    @field_serializer("image_ids", "image_keys", "labels")
    def _once(self, values: list[Any]) -> list[Any] | None:
        return None if self.images_as else values

    @property
    def present(self) -> list[int]:
        """The classes that have images."""
        return sorted({row[0] for row in self.clean.confusions})

    @property
    def is_polluted(self) -> bool:
        return bool(self.training and self.training.recipe.pollution)


class BreakingRecord(Record):
    id: str
    subject: str
    corruption: str
    min_index: float
    holds: int | float | None
    breaks: int | float | None
    text: str


class ReadingRecord(Record):
    title: str


class PublishedRecord(Record):
    accuracy: float
    recipe: str | None
    corruption: str | None
    severity: int | None
    pollution: float
    images: str
    label: str | None = None
    readings: list[ReadingRecord] = []


class Member(Record):
    subject: str
    recipe: str


class StudyRecord(Record):
    id: str
    name: str
    trainings: int
    paper: str | None
    paper_images: int | None = None
    differences: list[str]
    published: list[PublishedRecord]
    members: list[Member]


class GateTest(Record):
    name: str
    outcome: str
    message: str | None
    judged: list[str]


class DeclaredTest(Record):
    name: str
    whole_grid: bool
    of: str | None = None


class FlippedImage(Record):
    image: str
    truth: int
    answer: int
    clean: str
    corrupted: str


class Records(Record):
    run: Provenance | None = None
    uncompared: list[str] | None = None
    studies: list[StudyRecord] = []
    grids: list[GridRecord] = []
    cells: list[CellRecord] = []
    breaking_points: list[BreakingRecord] = []
    subjects: list[SubjectRecord] = []


class Entry(Records):
    """What is new after one test. It crosses between processes as JSON."""

    judged: list[Judged] = []
    work: dict[str, Work] = {}  # by the process's passes
    flipped: dict[str, list[FlippedImage]] = {}  # by cell. The document never holds them.


class _Heading(Record):
    format: int = FORMAT
    generator: Literal["robustcheck"] = "robustcheck"
    verdict: str
    partial: bool
    partial_reasons: list[str]
    errors: list[str]
    saved: bool = False
    tests: list[GateTest]
    declared_tests: list[DeclaredTest] = []


class Document(Records, _Heading):
    def model_post_init(self, _: object) -> None:
        share_images(self.subjects)

    @cached_property
    def subject(self) -> dict[str, SubjectRecord]:
        return {each.id: each for each in self.subjects}


def share_images(subjects: Iterable[SubjectRecord]) -> None:
    """A study's later subjects leave their images to the one that their `images_as` names."""
    known = {each.id: each for each in subjects}
    for subject in known.values():
        source = subject
        for _ in known:  # A damaged file's may lead in a circle.
            if not source.images_as:
                break
            source = known[source.images_as]
        subject.image_ids, subject.image_keys, subject.labels = (
            source.image_ids,
            source.image_keys,
            source.labels,
        )
