"""A run whose figures come from a results file. It runs no model, but checks those that are at hand."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
from torch import nn

from robustcheck.corruptions.treatment import Treatment
from robustcheck.data.decoding import Size
from robustcheck.data.imageset import ImageSet
from robustcheck.data.sources import is_on_disk, name_of
from robustcheck.digests import digest
from robustcheck.errors import RobustcheckError, listing
from robustcheck.evaluation.grid import Grid
from robustcheck.evaluation.run import Run
from robustcheck.evaluation.subject import FACTS, Subject
from robustcheck.evaluation.summary import Summary
from robustcheck.evaluation.workshop import Workshop
from robustcheck.files import portable
from robustcheck.gates.copies import copies_of
from robustcheck.gates.mce import ALEXNET, Reference
from robustcheck.gates.metrics import Metrics, StoredMetrics
from robustcheck.gates.sameness import is_same_corruption
from robustcheck.models.loaded import LoadedModel
from robustcheck.models.preprocessing import Preprocessing, pair
from robustcheck.models.spec import Model, as_model
from robustcheck.reporting.merging import commit_of
from robustcheck.reporting.reading import blaming, read_results, results_file
from robustcheck.reporting.records import current_commit
from robustcheck.reporting.results import Record, right_answers, subjects_of
from robustcheck.settings import Settings
from robustcheck.training.recipe import Recipe, find_recipe


def start_run(settings: Settings) -> Run:
    return Run(settings) if settings.results is None else _Replay(settings)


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
        raise RobustcheckError(f"--robust-results does not load {self.name}. Run this test in another job.")

    def __len__(self) -> int:
        return int(self.length)


class _Replay(Run):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._path = path = settings.path(str(settings.results))
        self._document = document = read_results(path)
        with blaming(path):
            self._records = [*subjects_of(document).values()]
            self.origin = run = document["run"]
            if not document["cells"] and not document["breaking_points"]:
                raise RobustcheckError(
                    f"{results_file(path)} holds no figures. Merge the jobs' results again."
                )
            if errors := document["errors"]:
                raise RobustcheckError(
                    f"{results_file(path)} is of a run that broke. {errors[0]} Mend that, and run it again."
                )
            for key in ("seed", "limit", "precision"):
                if run[key] != getattr(settings, key):
                    advice = "Leave out" if run[key] is None else "Give it the jobs'"
                    raise RobustcheckError(
                        f"{path} was measured with {key} {run[key]}, and this run has "
                        f"{getattr(settings, key)}. {advice} --robust-{key}."
                    )
            commits = commit_of(run), commit_of({"commit": current_commit(settings.root)})
        if all(commits) and commits[0] != commits[1]:
            raise RobustcheckError(
                f"{path} was measured on commit {commits[0]}, and this is {commits[1]}. Run the jobs again."
            )
        # Earlier releases took the digest of weights in other ways.
        self._has_digests = all("code_digest" in each for each in self._records)
        self._stored: dict[str, _StoredSubject] = {}

    def model(self, model: object) -> Any:
        if isinstance(model, _Unloaded | LoadedModel):
            return model
        spec = as_model(model)
        recipe = find_recipe(spec.title, self.settings.root) if spec.scheme == "zoo" else None
        return _Unloaded(spec.name, spec, recipe)

    def trained(self, name: str, title: str, recipe: Recipe) -> Any:
        return _Unloaded(name, recipe=recipe)

    def data(self, source: object) -> Any:
        if isinstance(source, str | PathLike):
            images = super().data(source) if is_on_disk(source, self.settings) else None
            return _Unloaded(name_of(source, self.settings), images=images)
        return source if isinstance(source, _Unloaded) else super().data(source)

    def summary(self, model: object, data: object, grid: Grid) -> Summary:
        model_, images = self.model(model), self.data(data)
        wanted = (model_.name, images.name, grid.masked, grid.archive and grid.archive.suite)
        facts = ("model", "data", "absent_classes_masked", "archive")
        namesakes = [each for each in self._records if tuple(each[key] for key in facts) == wanted]
        found = [each for each in namesakes if _is_of(each, model_, images, self.settings)]
        title = f"{model_.name} on {images.name}"
        if not namesakes:
            held = dict.fromkeys(f"{each['model']} on {each['data']}" for each in self._records)
            raise RobustcheckError(
                f"{title} is not in the results, which have {listing(held, 5)}. Merge in the job that ran it."
            )
        if len(found) != 1:
            raise RobustcheckError(
                f"The results have {title} {len(found)} times. Give each model and data set its own name."
                if found
                else f"The results have {title} with another recipe, checkpoint, details or images."
            )
        if isinstance(model_, _Unloaded):
            self._require_current(model_.spec, found[0]["weights_digest"], found[0].get("code_digest"))
        stored = images.opened if isinstance(images, _Unloaded) else None
        if stored and set(stored.content_keys) != set(found[0]["image_keys"]):
            raise RobustcheckError(
                f"The images of {images.name} have changed since the results were measured. Run the jobs "
                "again, or judge them where those files are absent."
            )
        if (key := found[0]["id"]) not in self._stored:
            with blaming(self._path):
                self._stored[key] = _StoredSubject(found[0], self._document, self.workshop)
        subject = self._stored[key]
        spec = grid.reference
        rival = (
            _StoredRival(subject, spec, digest(spec.declaration(self.settings)), self._require_current)
            if spec
            else None
        )
        return Summary(subject, grid, rival, self.baselines)

    def _require_current(self, spec: Model | None, weights: str | None, code: str | None) -> None:
        if not (spec and self._has_digests and (loaded := self._at_hand(spec))):
            return
        for what, then, now in zip(
            ("weights have", "code or layers have"), (weights, code), loaded.digests(), strict=True
        ):
            if then not in (None, now):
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


def _is_of(record: Record, model: Any, images: Any, settings: Settings) -> bool:
    """As far as that shows without loading them."""
    steps = Preprocessing.from_record(record["preprocessing"])
    if isinstance(images, ImageSet) and set(images.content_keys) != set(record["image_keys"]):
        return False
    if isinstance(model, LoadedModel):
        return model.preprocessing == steps and model.weights_digest() == record["weights_digest"]
    if model.recipe and not model.recipe.is_recorded_as((record["training"] or {}).get("recipe", {})):
        return False
    if model.spec is None:
        return True
    if declared := record.get("declaration_digest"):
        return bool(declared == digest(model.spec.declaration(settings)))
    return steps.with_details(model.spec) == steps


class _StoredSubject(Subject):
    def __init__(self, record: Record, document: Record, workshop: Workshop) -> None:
        self.record, self.workshop = record, workshop
        self.model = LoadedModel(record["model"], nn.Identity())
        labels = np.array(record["labels"])
        whole = ImageSet(record["data"], [""] * record["images_available"], [], labels, None)
        self.data = ImageSet(record["data"], record["image_ids"], [], labels, None, whole)
        self.masked, self.archive = record["absent_classes_masked"], None
        self.id, self.image_keys = record["id"], record["image_keys"]
        self._copies = copies_of(self.image_keys)
        self.refusal, self.diagnosis = record["index_refused"], []
        self.clean = self._metrics(record["clean"])
        self._cells, self._breaking_points = (
            [each for each in document[kind] if each["subject"] == self.id]
            for kind in ("cells", "breaking_points")
        )

    def _metrics(self, figures: Record) -> Metrics:
        assert self.record is not None
        return StoredMetrics(
            figures, right_answers(figures), self.data.labels, self.record["classes"], self._copies
        )

    @property
    def allowance(self) -> None:
        return None

    @property
    def working_size(self) -> Size:
        return pair(self.facts["working_size"])

    @property
    def facts(self) -> Record:
        assert self.record is not None
        return {key: self.record[key] for key in FACTS}

    @property
    def whole_keys(self) -> None:
        return None

    @property
    def is_imagenet(self) -> bool:
        return any(cell["reference"] and cell["reference"]["model"] == ALEXNET for cell in self._cells)

    def forget_if_changed(self) -> None:
        pass

    def cells_under(self, treatment: Treatment) -> list[Record]:
        wanted = (
            treatment.corruption.name,
            digest(portable(treatment.parameters)),
            treatment.corruption.version,
        )
        cells = [
            cell
            for cell in self._cells
            if (cell["corruption"], digest(portable(cell["parameters"])), cell["corruption_version"])
            == wanted
            and cell["jpeg_pass"] == treatment.saved_at
        ]
        if cells and not is_same_corruption(cells[0].get("signature"), self.signature(treatment)):
            raise RobustcheckError(
                f"The results are of another {treatment.corruption.name}: its code, or what it does to "
                "an image, has changed since. Run the jobs again."
            )
        if whole := [cell for cell in cells if not cell.get("estimate")]:
            return whole
        raise RobustcheckError(
            f"The results have only an estimate of {self.model.name} under {treatment}. "
            "Run the jobs without --robust-quick."
            if cells
            else f"The results lack {self.model.name} under {treatment}. Merge in the job that ran it."
        )

    def measure(self, treatment: Treatment | None, images: int | None = None) -> Metrics:
        return self._metrics(self.cells_under(treatment)[0]) if treatment else self.clean

    def known_breaking_point(self, corruption: str, min_index: float, ladder: Sequence[Any]) -> int | None:
        neighbours = list(zip([None, *ladder], [*ladder, None], strict=True))
        for point in self._breaking_points:
            ends = point["holds"], point["breaks"]
            if (point["corruption"], point["min_index"]) == (corruption, min_index) and ends in neighbours:
                return neighbours.index(ends)
        raise RobustcheckError(
            f"The results lack this breaking point of {self.model.name}, and finding one needs the model. "
            "Run this test in one of the jobs."
        )


class _StoredRival(NamedTuple):
    subject: _StoredSubject
    spec: Model
    declaration: str
    require_current: Callable[[Model, str | None, str | None], None]

    @property
    def name(self) -> str:
        return self.spec.name

    def forget_if_changed(self) -> None:
        pass

    def as_reference(self, treatment: Treatment) -> Reference:
        for cell in self.subject.cells_under(treatment):
            if cell["reference"] and cell["reference"]["model"] == self.name:
                if (found := Reference(**cell["reference"])).declaration_digest in (None, self.declaration):
                    self.require_current(self.spec, found.weights_digest, found.code_digest)
                    return found
                raise RobustcheckError(
                    f"The results have the reference {self.name} with another checkpoint or details. "
                    "Run the jobs again."
                )
        raise RobustcheckError(f"The results lack the reference {self.name}. Run the jobs with it.")
