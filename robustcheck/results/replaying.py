"""A run whose figures come from a results file. It runs no model, but checks those that are at hand."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from math import nan
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from robustcheck.corruptions.treatment import Treatment
from robustcheck.data.imageset import ImageSet
from robustcheck.data.sources import is_on_disk, name_of
from robustcheck.digests import digest
from robustcheck.errors import RobustcheckError, listing, unknown
from robustcheck.evaluation.grid import Grid
from robustcheck.evaluation.method import Method
from robustcheck.evaluation.run import Run
from robustcheck.files import portable
from robustcheck.gates.chance import Refusal
from robustcheck.gates.evaluator import Evaluator
from robustcheck.gates.mce import ALEXNET, Reference
from robustcheck.gates.subject import FACTS, places_of, signature
from robustcheck.gates.summary import Summary
from robustcheck.models.loaded import LoadedModel
from robustcheck.models.preprocessing import Preprocessing
from robustcheck.models.spec import Model, as_model
from robustcheck.parallel.worker import Worker
from robustcheck.results.file import read_results, results_file
from robustcheck.results.merging import commit_of
from robustcheck.results.provenance import current_commit
from robustcheck.results.schema import CellRecord, Document, Figures, SliceFigures, SubjectRecord
from robustcheck.settings import Settings
from robustcheck.stats.bootstrap import as_draws
from robustcheck.stats.intervals import copies_of
from robustcheck.stats.sameness import is_same_corruption
from robustcheck.tasks import TASKS
from robustcheck.tasks.metrics import find_metric
from robustcheck.tasks.outcomes import Outcomes
from robustcheck.training.recipe import Recipe, find_recipe
from robustcheck.wording import Message, option


class _Unloaded:
    """What `robust_model` and `robust_data` give."""

    def __init__(
        self,
        name: str,
        spec: Model | None = None,
        recipe: Recipe | None = None,
        images: ImageSet | None = None,
    ) -> None:
        self.name, self.spec, self.recipe, self.opened = name, spec, recipe, images

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_"):
            raise AttributeError(attribute)
        raise RobustcheckError(
            t"{option('results')} does not load {self.name}. Run this test in another job."
        )

    def __len__(self) -> int:
        return int(self.length)


class Replay(Evaluator):
    def __init__(self, settings: Settings, worker: Worker | None = None) -> None:
        super().__init__(settings, worker)
        self.document = document = read_results(path := settings.path(str(settings.results)))
        if not (run := document.run) or not (document.cells or document.breaking_points):
            raise RobustcheckError(f"{results_file(path)} holds no figures. Merge the jobs' results again.")
        if errors := document.errors:
            raise RobustcheckError(
                f"{results_file(path)} is of a run that broke. {errors[0]} Mend that, and run it again."
            )
        for key in ("seed", "limit", "precision"):
            if (theirs := getattr(run, key)) != (ours := getattr(settings, key)):
                advice = "Leave out" if theirs is None else "Give it the jobs'"
                raise RobustcheckError(
                    t"{path} was measured with {key} {theirs}, and this run has {ours}. "
                    t"{advice} {option(key)}."
                )
        commits = commit_of(run.commit), commit_of(current_commit(settings.root))
        if all(commits) and commits[0] != commits[1]:
            raise RobustcheckError(
                f"{path} was measured on commit {commits[0]}, and this is {commits[1]}. Run the jobs again."
            )
        self._stored: dict[str, StoredSubject] = {}

    def model(self, model: object) -> Any:
        if isinstance(model, _Unloaded | LoadedModel):
            return model
        spec = as_model(model)
        recipe = find_recipe(spec.title, self.settings.root) if spec.scheme == "zoo" else None
        return _Unloaded(spec.name, spec, recipe)

    def trained(self, name: str, title: str, recipe: Recipe) -> Any:
        return _Unloaded(name, recipe=recipe)

    def data(self, source: object, task: str | None = None) -> Any:
        if isinstance(source, str | PathLike):
            images = super().data(source, task) if is_on_disk(source, self.settings) else None
            return _Unloaded(name_of(source, self.settings), images=images)
        return source if isinstance(source, _Unloaded) else super().data(source, task)

    def summary(self, model: object, data: object, grid: Grid) -> Summary:
        model_, images = self.model(model), self.data(data, (method := grid.method).task)
        wanted = (model_.name, images.name, method.masked, method.archive and method.archive.suite)
        facts = ("model", "data", "absent_classes_masked", "archive")
        namesakes = [
            each for each in self.document.subjects if tuple(getattr(each, key) for key in facts) == wanted
        ]
        found = [
            each for each in namesakes if _is_of(each, model_, images, self.settings) and _is_by(each, method)
        ]
        title = f"{model_.name} on {images.name}"
        if not namesakes:
            held = dict.fromkeys(f"{each.model} on {each.data}" for each in self.document.subjects)
            raise RobustcheckError(
                f"{title} is not in the results, which have {listing(held, 5)}. Merge in the job that ran it."
            )
        if len(found) != 1:
            raise RobustcheckError(
                f"The results have {title} {len(found)} times. Give each model and data set its own name."
                if found
                else f"The results have {title} with another recipe, checkpoint, details, images, "
                "metric or slices."
            )
        if isinstance(model_, _Unloaded):
            self._require_current(model_.spec, found[0].weights_digest, found[0].code_digest)
        stored = images.opened if isinstance(images, _Unloaded) else None
        if stored and _held(stored.content_keys, method.slices_of(stored)) != _held(
            found[0].image_keys, found[0].slices
        ):
            raise RobustcheckError(
                f"The images of {images.name} have changed since the results were measured. Run the jobs "
                "again, or judge them where those files are absent."
            )
        if (key := found[0].id) not in self._stored:
            self._stored[key] = StoredSubject(found[0], self.document, self, method)
        subject, spec = self._stored[key], grid.reference
        reference = _StoredReference(subject, spec, self._require_current) if spec else None
        return Summary(subject, grid, reference, self.baselines)

    def _require_current(self, spec: Model | None, weights: str | None, code: str | None) -> None:
        # Releases that kept no digest of code took that of weights in other ways.
        if not (spec and code and (loaded := self._at_hand(spec))):
            return
        for what, then, now in zip(
            ("weights have", "code or layers have"), (weights, code), loaded.digests(), strict=True
        ):
            if then != now:
                raise RobustcheckError(
                    f"The results are of another {spec.name}: its {what} changed since. Run the jobs again."
                )

    def _at_hand(self, spec: Model) -> LoadedModel | None:
        """The job that judges need not have the weights, and downloads or trains none."""
        files = spec.files(self.settings)
        if not all(path.exists() for path in files) or (spec.is_published and not files):
            return None
        # The user's code may load files of its own, which this job need not have either.
        with suppress(*() if files else (Exception,)):
            return super().model(spec)
        return None


def _held(keys: Sequence[str], slices: dict[str, list[str]]) -> set[tuple[str, ...]]:
    return set(zip(keys, *(slices[name] for name in sorted(slices)), strict=True))


def _is_of(record: SubjectRecord, model: Any, images: Any, settings: Settings) -> bool:
    """As far as that shows without loading them."""
    steps = Preprocessing.from_record(record.preprocessing)
    if isinstance(images, ImageSet) and set(images.content_keys) != set(record.image_keys):
        return False
    if isinstance(model, LoadedModel):
        return model.preprocessing == steps and model.weights_digest() == record.weights_digest
    if model.recipe and not (
        record.training and model.recipe.is_recorded_as(record.training.recipe.model_dump())
    ):
        return False
    if model.spec is None:
        return True
    if declared := record.declaration_digest:
        return bool(declared == digest(model.spec.declaration(settings)))
    return steps.with_details(model.spec) == steps


def _is_by(record: SubjectRecord, method: Method) -> bool:
    if record.task not in TASKS:
        raise unknown("task in the results:", record.task, TASKS, "Upgrade pytest-robustcheck.")
    if method.task not in (None, record.task) or (record.task == "consistency" != method.task):
        return False
    metric = find_metric(method.metric, TASKS[record.task].outcomes)
    size = method.corrupts_at(bool(record.preprocessing.get("transform")))
    functions = {name: slicer for name, slicer in method.slices if callable(slicer)}
    return (
        (metric.name, metric.code, size) == (record.metric, record.metric_code, record.corrupt_at)
        and record.slices.keys() == dict(method.slices).keys()
        and all(
            [str(f(image)) for image in record.image_ids] == record.slices[n] for n, f in functions.items()
        )
    )


class StoredSubject:
    def __init__(self, record: SubjectRecord, document: Document, run: Run, method: Method) -> None:
        self.record, self.run, self.name, self.metric = record, run, record.model, record.metric
        self._kind, self.slices = TASKS[record.task].outcomes, record.slices
        self._chosen = find_metric(method.metric, self._kind)
        labels: Any
        if record.task == "multilabel":
            labels = np.zeros((len(record.labels), len(record.classes)), bool)
            for row, own in zip(labels, record.labels, strict=True):
                row[own] = True
        else:
            labels = np.array(record.labels)
        whole = ImageSet(record.data, [""] * record.images_available, [], labels, None)
        self.data = ImageSet(record.data, record.image_ids, [], labels, None, whole)
        self._copies = copies_of(record.image_keys)
        self._cells = [each for each in document.cells if each.subject == record.id]
        self._breaking_points = [each for each in document.breaking_points if each.subject == record.id]
        self.id, self.image_keys, self.working_size = record.id, record.image_keys, record.working_size
        self.facts = {key: getattr(record, key) for key in FACTS}
        self.clean = self._outcomes(record.clean)
        self.refusal = Refusal(*record.index_refused.split("\n", 1)) if record.index_refused else None
        self.is_imagenet = any(cell.reference and cell.reference.model == ALEXNET for cell in self._cells)

    def _outcomes(self, figures: Figures) -> Outcomes:
        return self._restored(figures, figures.correct, np.arange(figures.images))

    def _restored(self, figures: SliceFigures, correct: Any, places: Any) -> Outcomes:
        """The file keeps few columns, and counts in place of the answers."""
        columns = {"correct": correct[places], "target": self.data.labels[places]}
        outcomes = self._kind(columns, self.record.classes, self._copies[places], self._chosen)
        values = {name: getattr(figures, name) for name in self.record.metrics} | {self.metric: figures.score}
        outcomes.values = {name: nan if value is None else value for name, value in values.items()}
        outcomes.known_draws = {} if figures.draws is None else {self.metric: as_draws(figures.draws)}
        outcomes.confusions, outcomes.is_saved = np.array(figures.confusions, np.int64).reshape(-1, 3), True
        return outcomes

    def sliced(self, whole: Outcomes, treatment: Treatment | None, name: str, value: str) -> Outcomes:
        figures = self.cells_under(treatment)[0] if treatment else self.record.clean
        return self._restored(figures.slices[name][value], whole.correct, places_of(self, name, value))

    def slice_refusal(self, clean: Outcomes, name: str, value: str) -> str | None:
        return self.record.clean.slices[name][value].index_refused

    def advice(self) -> list[Message]:
        return []

    def cells_under(self, treatment: Treatment) -> list[CellRecord]:
        wanted = (
            treatment.corruption.name,
            digest(portable(treatment.parameters)),
            treatment.corruption.version,
        )
        cells = [
            cell
            for cell in self._cells
            if (cell.corruption, digest(portable(cell.parameters)), cell.corruption_version) == wanted
            and cell.jpeg_pass == treatment.saved_at
        ]
        if cells and not is_same_corruption(cells[0].signature, signature(self, treatment)):
            raise RobustcheckError(
                f"The results are of another {treatment.corruption.name}: its code, or what it does to "
                "an image, has changed since. Run the jobs again."
            )
        if whole := [cell for cell in cells if not cell.estimate]:
            return whole
        raise RobustcheckError(
            (
                t"The results have only an estimate of {self.name} under {treatment}. Run the jobs without "
                t"{option('quick')}."
            )
            if cells
            else f"The results lack {self.name} under {treatment}. Merge in the job that ran it."
        )

    def undisturbed(self) -> AbstractContextManager[None]:
        return nullcontext()

    def measure(self, treatment: Treatment | None) -> Outcomes:
        return self._outcomes(self.cells_under(treatment)[0]) if treatment else self.clean

    def known_breaking_point(self, corruption: str, min_index: float, ladder: Sequence[Any]) -> int | None:
        neighbours = list(zip([None, *ladder], [*ladder, None], strict=True))
        for point in self._breaking_points:
            ends = point.holds, point.breaks
            if (point.corruption, point.min_index) == (corruption, min_index) and ends in neighbours:
                return neighbours.index(ends)
        raise RobustcheckError(
            f"The results lack this breaking point of {self.name}, and finding one needs the model. "
            "Run this test in one of the jobs."
        )


class _StoredReference(NamedTuple):
    subject: StoredSubject
    spec: Model
    require_current: Callable[[Model, str | None, str | None], None]

    def as_reference(self, treatment: Treatment) -> Reference:
        spec = self.spec
        for found in (cell.reference for cell in self.subject.cells_under(treatment)):
            if found and found.model == spec.name:
                if found.declaration_digest in (None, digest(spec.declaration(self.subject.run.settings))):
                    self.require_current(spec, found.weights_digest, found.code_digest)
                    return found
                raise RobustcheckError(
                    f"The results have the reference {spec.name} with another checkpoint or details. "
                    "Run the jobs again."
                )
        raise RobustcheckError(f"The results lack the reference {spec.name}. Run the jobs with it.")
