"""One model's passes over one set of images. No image goes through a pass twice, in any run."""

import time
import uuid
from collections import Counter
from collections.abc import Callable, Generator, Hashable, Iterable
from contextlib import closing
from dataclasses import asdict, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from robustcheck.cluster.scoring import RemoteRunner
from robustcheck.corruptions.suites import find_suite
from robustcheck.corruptions.treatment import Treatment
from robustcheck.crew import Crew
from robustcheck.data.archives import Archive
from robustcheck.data.decoding import Size
from robustcheck.data.imageset import content_digest
from robustcheck.data.labels import Labels, map_labels
from robustcheck.data.store import ImageStore, Pixels
from robustcheck.data.synthetic import synthetic_images
from robustcheck.digests import digest
from robustcheck.errors import RobustcheckError
from robustcheck.evaluation.rows import Rows
from robustcheck.evaluation.scores import are_probabilities, outcomes_of, outside_unit_range, to_logits
from robustcheck.evaluation.sharing import fill_together
from robustcheck.evaluation.workshop import Workshop
from robustcheck.gates.copies import copies_of
from robustcheck.gates.metrics import Metrics
from robustcheck.models.loaded import LoadedModel
from robustcheck.models.preprocessing import pair
from robustcheck.models.running import PROBE_IMAGES, Change, Places, Runner
from robustcheck.models.watching import Watch
from robustcheck.usercode import code_digest

# How much work a killed run can lose.
SAVING_SECONDS = 5.0


class Passes:
    """Holds for the model as it is when the first pass starts. Make another if the model changes."""

    def __init__(
        self, model: LoadedModel, store: ImageStore, masked: bool, archive: Archive | None, workshop: Workshop
    ) -> None:
        self._model = model
        self._store = store
        self._data = store.data
        self._masked = masked
        self._archive = archive
        self._workshop = workshop
        self._passes: dict[Hashable, Rows] = {}
        self._watch: Watch | None = None
        self._is_original = True
        self._has_reused = False
        self._last_copies: tuple[Treatment, Pixels] | None = None
        self._allowed: NDArray[np.int64] | None = None  # the outputs that may answer, if not all
        self._gives_probabilities = False
        self.framing = archive.framing() if archive else model.preprocessing.framing
        self.name = uuid.uuid4().hex
        self.images_run = 0
        self.cells_read = Counter[object]()  # by grid

    @cached_property
    def working_size(self) -> Size:
        """That the cache knows it also shows that every image could be read."""
        framing = self.framing and asdict(self.framing)
        key = digest("size", self._data.fingerprint, self._data.as_stored, framing, self._bit_depth)
        return pair(self._workshop.noted(key, lambda: self._inputs(None)[0].shape[2:]))

    @property
    def _bit_depth(self) -> int | None:
        # A recipe's model was trained on images that were decoded as 16 bits.
        return self._model.preprocessing.bit_depth or (16 if self._model.training else None)

    @cached_property
    def _fed(self) -> LoadedModel:
        """The model, with the preprocessing that images at the working size still need."""
        if self.framing is None or self.framing.crop != self.working_size:
            return self._model
        return replace(
            self._model, preprocessing=replace(self._model.preprocessing, frames_small_images=False)
        )

    @cached_property
    def runner(self) -> Runner:
        workshop, settings = self._workshop, self._workshop.settings
        return Runner(self._fed, self.working_size, workshop.device, settings.seed, settings.precision)

    @cached_property
    def _remote(self) -> RemoteRunner:
        cluster, settings = self._workshop.cluster, self._workshop.settings
        assert cluster is not None
        remote = RemoteRunner(cluster, self._fed, self.runner, self._inputs(None)[0], settings)
        self._ran()
        return remote

    @cached_property
    def labels(self) -> Labels:
        """Only the model's first answers tell how many classes it has, and what its scores are."""
        first: list[Tensor] = []
        places = np.arange(len(self._data))

        def more() -> Generator[Tensor]:
            """Logits can lie from 0 to 1 for some images, but hardly for images as unlike as these."""
            unusual = synthetic_images(self.working_size)
            rows = np.arange(max(len(unusual), len(first[0]))) % len(unusual)  # Its batch may be fixed.
            yield from self.runner.scores(unusual, rows)
            self._ran()
            if first[0].shape[1] == 1:  # There, the answers themselves depend on it.
                first.extend(self._scores(None, places[len(first[0]) :]))
                yield from first

        def find() -> tuple[int, bool]:
            # Each worker gets here, and they share the rest.
            few = PROBE_IMAGES if self._workshop.settings.crew or self._workshop.cluster else None
            with closing(self._scores(None, places[:few])) as batches:
                first.append(next(batches))
            with closing(more()) as others:
                is_found = not self._model.scores and are_probabilities(first[0], others)
            return max(2, first[0].shape[1]), is_found or self._model.scores == "probabilities"

        self._watch = self._watch or Watch(self._model)
        width, self._gives_probabilities = self.noted("scores", find)
        self._require_width(width, self._model.num_classes and max(2, self._model.num_classes))
        self.labels = labels = map_labels(self._data, self._model.name, self._model.class_aliases, width)
        if first:
            scores = torch.cat(first)
            self._enter(clean := self._pass(None), places[: len(scores)], scores, None)
            self._save(clean)
        return labels

    @property
    def why_not_cached(self) -> str | None:
        return self.runner.opacity if self._workshop.cache and not self._key() else None

    def model_changed(self) -> bool:
        """A test can reach the module and change it. Then what it did before says nothing."""
        return not self._is_original or bool(self._watch and self._watch.has_changed())

    def _ran(self) -> None:
        if self._watch:
            self._watch.after_running()

    def _notice_changes(self) -> None:
        """From a change on, nothing is read from the cache or written to it."""
        if self.model_changed():
            self._is_original = False
            for derived in ("runner", "_remote"):
                vars(self).pop(derived, None)

    def known(self, treatment: Treatment | None) -> int:
        """How many images, from the start of the shuffle, need no more work."""
        known = self._pass(treatment).known
        return len(known) if known.all() else int(known.argmin())

    def measure(self, treatment: Treatment | None, images: int | None = None) -> Metrics:
        """Of the first `images` of the shuffle, by default all."""
        rows = self._pass(treatment)
        if len(missing := rows.missing(images)):
            # Asking for the identity also traces the model, which must come before the workers' probe.
            if (crew := self._workshop.settings.crew) and (self._identity() or self._model.origin):
                self._extend_together(crew, rows, treatment, missing)
            else:
                self._extend(rows, treatment, missing)
        return Metrics(rows.outcomes(images), self.labels, self._image_copies)

    @cached_property
    def _image_copies(self) -> NDArray[np.int64]:
        return copies_of(self._data.content_keys)

    def send_ahead(self, treatments: Iterable[Treatment]) -> None:
        """Start these passes on the cluster. An archive's would each be decoded twice, so they wait."""
        for treatment in [None, *(() if self._archive else treatments)]:
            if len(missing := self._pass(treatment).missing()):
                self._prepare()
                self._remote.send(_slot(treatment), self._inputs(treatment)[0], missing, treatment)

    def pixels(self, treatment: Treatment | None, places: Places) -> Pixels:
        """Images as the model gets them, before it enlarges and normalises them."""
        pixels, change = self._inputs(treatment)
        images = self._model.preprocessing.before_corruption(torch.tensor(pixels[places]))
        return (change(images) if change else images).numpy()

    def noted(self, name: object, find: Callable[[], Any]) -> Any:
        """A plain value that only the model and the images decide, from the cache if that has it."""
        return self._workshop.noted(self._key(name, self._data.fingerprint, self._model.scores), find)

    def _identity(self) -> str | None:
        """None where the model cannot be shown to be the same in another process."""
        identity = self._is_original and self.runner.identity()
        return digest(identity, self._way) if identity else None

    @cached_property
    def _way(self) -> object:
        framing, workshop = self.framing and asdict(self.framing), self._workshop
        steps = asdict(self._model.preprocessing), self._data.as_stored
        return steps, framing, self.working_size, workshop.device_type, workshop.settings.precision

    def _key(self, *particulars: object) -> str | None:
        """In the cache, if that is on."""
        identity = self._workshop.cache and self._identity()
        return digest(identity, particulars) if identity else None

    def _require_width(self, width: int, expected: int | None) -> None:
        if expected not in (None, width):
            raise RobustcheckError(
                f"{self._model.name} gives {width} scores an image, but has {expected} classes."
            )

    def _pass(self, treatment: Treatment | None) -> Rows:
        present = self.labels.present
        self._allowed = present if self._masked else None
        if (slot := _slot(treatment)) not in self._passes:
            self._passes[slot] = rows = self._open(treatment)
            self._workshop.progress.add_pass(int(rows.known.sum()))
        return self._passes[slot]

    def _open(self, treatment: Treatment | None) -> Rows:
        rows = Rows(len(self._data))
        if treatment is None or self._archive:
            # An archive's images go in as they are, so the content of each says all.
            done: object = treatment and f"archive {treatment.key}"
        elif treatment.corruption.is_built_in:
            done = treatment.key, treatment.corruption.is_random and self._workshop.settings.seed
        else:  # Nothing shows that a user's corruption is the one that it was.
            return rows
        self._notice_changes()
        key = self._key(done, self._gives_probabilities, self._masked and self.labels.present.tolist())
        if key and (cache := self._workshop.cache):
            copies = self._copies(treatment) if treatment and self._archive else None
            contents = self._data.digests if copies is None else map(content_digest, copies)
            rows.load(cache, key, contents, self.labels.targets)
            self._has_reused |= bool(rows.known.any())
        return rows

    def _save(self, rows: Rows) -> None:
        if self._key():
            rows.save()

    def _extend(self, rows: Rows, treatment: Treatment | None, places: Places) -> None:
        saved = time.monotonic()
        try:
            with closing(self._scores(treatment, places)) as batches:
                for scores in batches:
                    self._enter(rows, places[: len(scores)], scores, treatment)
                    places = places[len(scores) :]
                    if time.monotonic() - saved >= SAVING_SECONDS:
                        self._save(rows)
                        saved = time.monotonic()
        finally:
            self._save(rows)
        self._require_traced()

    def _require_traced(self) -> None:
        if self._has_reused and self._is_original and not self._key():
            self._is_original = False
            raise RobustcheckError(
                f"{self._model.name} no longer does what it did when it was traced, so its cached outcomes "
                "do not hold. If a test changes it, make a new Model there. Else pass --robust-no-cache."
            )

    def _extend_together(self, crew: Crew, rows: Rows, treatment: Treatment | None, places: Places) -> None:
        """Within one run, a model that cannot be traced is known by its origin, weights and first scores."""
        probe = np.arange(min(PROBE_IMAGES, len(self._data)))
        scores = torch.cat([*self._scores(treatment, probe)]).numpy()
        if identity := self._identity():
            known: list[object] = [identity, self.pixels(treatment, probe)]
        else:
            # Scores alone would not do: two good models that answer with a class agree on most images.
            origin = self._model.origin or self.name
            known = [origin, self._model.weights_digest(), self._way, scores]
        labels = self.labels.targets, self._masked, self.labels.present, self._gives_probabilities
        name = digest(*known, *labels, self._data.fingerprint, treatment and treatment.key)

        def run(part: Places) -> bool:
            self._extend(rows, treatment, part)
            return self._identity() == identity

        fill_together(crew, name, rows, places, run)
        self._save(rows)
        self._require_traced()

    def _prepare(self) -> None:
        self._notice_changes()
        self.runner.allowed = self._allowed

    def _scores(self, treatment: Treatment | None, places: Places) -> Generator[Tensor]:
        self._prepare()
        pixels, change = self._inputs(treatment)
        title = f"{self._model.name}, {treatment or 'clean'}"
        self._workshop.turn_to(self.runner)
        self._workshop.progress.resume()
        to_come = self._workshop.progress.passes_to_come
        self.runner.images_to_come = None if to_come is None else to_come * len(self._data)
        try:
            with closing(
                self._remote.scores(_slot(treatment), pixels, places, change and treatment)
                if self._workshop.cluster
                else self.runner.scores(pixels, places, change)
            ) as batches:
                for scores in batches:
                    self._require_finite(scores, places, treatment)
                    places = places[len(scores) :]
                    self.images_run += len(scores)
                    self._workshop.progress.advance(title, len(scores), len(self._data))
                    yield scores
        finally:
            self._ran()

    def _require_finite(self, scores: Tensor, places: Places, treatment: Treatment | None) -> None:
        if len(broken := np.flatnonzero(~np.isfinite(scores.numpy()).all(1))):
            precision = self._workshop.settings.precision
            raise RobustcheckError(
                f"{self._model.name} gave NaN or infinite scores for image "
                f"{self._data.ids[places[broken[0]]]} "
                f"of {self._data.name}, under {treatment or 'no corruption'}. Check its weights and any "
                f"division in its code{', or leave out --robust-precision' * (precision != 'fp32')}."
            )

    def _enter(self, rows: Rows, places: Places, scores: Tensor, treatment: Treatment | None) -> None:
        labels = self.labels
        if self._gives_probabilities and len(outside := np.flatnonzero(outside_unit_range(scores))):
            raise RobustcheckError(
                f"The scores of {self._model.name} were taken for probabilities, but those for image "
                f"{self._data.ids[places[outside[0]]]} under {treatment or 'no corruption'} are not "
                'from 0 to 1. If they are logits, give Model(scores="logits").'
            )
        logits = to_logits(scores, self._gives_probabilities)
        self._require_width(logits.shape[1], len(labels.names))
        rows.enter(places, outcomes_of(logits, labels.targets[places], self._allowed))

    def _inputs(self, treatment: Treatment | None) -> tuple[Pixels, Change | None]:
        if treatment and self._archive:
            return self._copies(treatment), None
        change = partial(treatment.apply, seed=self._workshop.settings.seed) if treatment else None
        return self._store.at_working_size(self.framing, self._bit_depth), change

    def _copies(self, treatment: Treatment) -> Pixels:
        assert self._archive is not None
        if not self._last_copies or self._last_copies[0] != treatment:
            name = treatment.corruption.name
            severity = find_suite(self._archive.suite).row(name).index(treatment) + 1
            copies = self._archive.pixels(name, severity, self._data)
            if copies.shape[2:] != self.working_size:
                raise RobustcheckError(
                    f"The archive's images are {copies.shape[2:]}, but those of {self._data.name} are "
                    f"{self.working_size}. The data must be the clean images that the archive was made from."
                )
            self._last_copies = treatment, copies
        return self._last_copies[1]


def _slot(treatment: Treatment | None) -> Hashable:
    """A user can register another function under the same name, or patch one that theirs calls."""
    if treatment is None or treatment.corruption.is_built_in:
        return treatment and treatment.key
    return (
        treatment.key,
        treatment.corruption.function,
        code_digest(treatment.corruption.written, numbers=True),
    )
