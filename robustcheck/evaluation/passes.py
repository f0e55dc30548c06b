"""One model's passes over one set of images. No image goes through a pass twice, in any run."""

import json
import time
import uuid
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
import xxhash
from numpy.typing import NDArray
from torch import Tensor

from robustcheck.corruptions.suites import find_suite
from robustcheck.corruptions.treatment import Treatment
from robustcheck.data.archives import Archive
from robustcheck.data.decoding import Size
from robustcheck.data.imageset import content_digest
from robustcheck.data.labels import Labels, map_labels
from robustcheck.data.store import ImageStore, Pixels
from robustcheck.digests import digest
from robustcheck.errors import RobustcheckError
from robustcheck.evaluation.scores import are_probabilities, outcomes_of, to_logits
from robustcheck.evaluation.workshop import Workshop
from robustcheck.gates.metrics import Metrics
from robustcheck.gates.outcomes import Outcomes
from robustcheck.models.loaded import LoadedModel
from robustcheck.models.preprocessing import pair
from robustcheck.models.running import Change, Places, Runner
from robustcheck.models.tracing import surroundings

# `image` stands for an image's content together with its right output.
_ROW = np.dtype(
    [("image", "<u8"), ("predicted", "<i4"), ("loss", "<f4"), ("confidence", "<f4"), ("rank", "<i4")]
)
# How much work a killed run can lose.
SAVING_SECONDS = 5.0


@dataclass
class _Pass:
    rows: NDArray[Any]
    known: NDArray[np.bool_]
    key: str | None  # in the cache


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
        self._passes: dict[object, _Pass] = {}
        self._state: object = None
        self._is_original = True
        self._is_known = False
        self._has_reused = False
        self._last_copies: tuple[Treatment, Pixels] | None = None
        self._labels: Labels | None = None
        self._gives_probabilities = False
        self.framing = archive.framing() if archive else model.preprocessing.framing
        self.name = uuid.uuid4().hex
        self.images_run = 0

    @cached_property
    def working_size(self) -> Size:
        """That the cache knows it also shows that every image could be read."""
        key = digest("size", self._data.fingerprint, self.framing and asdict(self.framing))
        return pair(self._noted(key, lambda: self._store.at_working_size(self.framing).shape[2:]))

    @cached_property
    def runner(self) -> Runner:
        workshop, settings = self._workshop, self._workshop.settings
        return Runner(self._model, self.working_size, workshop.device, settings.seed, settings.precision)

    @property
    def why_not_cached(self) -> str | None:
        return self.runner.opacity if self._workshop.cache and not self._key() else None

    def model_changed(self) -> bool:
        """A test can reach the module and change it. Then what it did before says nothing."""
        return not self._is_original or self._state not in (None, self._current_state())

    def _current_state(self) -> object:
        return self._model.state(), self._is_known and surroundings(self._model.module)

    def _notice_changes(self) -> None:
        """From a change on, nothing is read from the cache or written to it."""
        if self.model_changed():
            self._is_original = False
            vars(self).pop("runner", None)

    def known(self, treatment: Treatment | None) -> int:
        """How many images, from the start of the shuffle, need no more work."""
        known = self._pass(treatment).known
        return len(known) if known.all() else int(known.argmin())

    def measure(self, treatment: Treatment | None, images: int | None = None) -> Metrics:
        """Of the first `images` of the shuffle, by default all."""
        found = self._pass(treatment)
        if len(missing := np.flatnonzero(~found.known[:images])):
            self._extend(found, treatment, missing)
        assert self._labels is not None
        return Metrics(Outcomes(*(found.rows[field][:images] for field in Outcomes._fields)), self._labels)

    def pixels(self, treatment: Treatment | None, places: Places) -> Pixels:
        """Images as the model gets them, before it enlarges and normalises them."""
        pixels, change = self._inputs(treatment)
        images = self._model.preprocessing.before_corruption(torch.tensor(pixels[places]))
        return (change(images) if change else images).numpy()

    def _noted(self, key: str | None, find: Callable[[], Any]) -> Any:
        cache = self._workshop.cache
        if cache and key and (note := cache.read(key)):
            return json.loads(note)
        found = find()
        if cache and key:
            cache.write(key, json.dumps(found).encode())
        return found

    def _key(self, *particulars: object) -> str | None:
        """None where the cache is off, or the model cannot be shown to be the same in another run."""
        if not (self._workshop.cache and self._is_original and (identity := self.runner.identity())):
            return None
        framing = self.framing and asdict(self.framing)
        way = (asdict(self._model.preprocessing), framing, self.working_size, self._workshop.device.type)
        return digest(identity, way, self._workshop.settings.precision, particulars)

    def _start(self) -> None:
        """Only the model's first answers tell how many classes it has, and what its scores are."""
        first: list[Tensor] = []

        def find() -> tuple[int, bool]:
            with closing(self._scores(None, np.arange(len(self._data)))) as batches:
                first.append(next(batches))
                if first[0].shape[1] == 1:  # Whether lone scores are probabilities shows only over many.
                    first.extend(batches)
            return max(2, first[0].shape[1]), are_probabilities(torch.cat(first))

        self._is_known = self._key() is not None
        self._state = self._current_state()
        width, self._gives_probabilities = self._noted(self._key("scores", self._data.fingerprint), find)
        self._require_width(width, self._model.num_classes and max(2, self._model.num_classes))
        self._labels = map_labels(self._data, self._model.name, self._model.class_aliases, width)
        if first:
            scores = torch.cat(first)
            self._enter(clean := self._pass(None), np.arange(len(scores)), scores)
            self._save(clean)

    def _require_width(self, width: int, expected: int | None) -> None:
        if expected not in (None, width):
            raise RobustcheckError(
                f"{self._model.name} gives {width} scores an image, but has {expected} classes."
            )

    def _pass(self, treatment: Treatment | None) -> _Pass:
        if self._labels is None:
            self._start()
        # A user can register another function under the same name.
        slot = treatment and (treatment.key, treatment.corruption.function)
        if slot not in self._passes:
            self._passes[slot] = found = self._open(treatment)
            self._workshop.progress.add_pass(int(found.known.sum()))
        return self._passes[slot]

    def _open(self, treatment: Treatment | None) -> _Pass:
        assert self._labels is not None
        rows, known = np.zeros(len(self._data), _ROW), np.zeros(len(self._data), bool)
        if treatment is None or self._archive:
            # An archive's images go in as they are, so the content of each says all.
            done: object = treatment and f"archive {treatment.key}"
        elif treatment.corruption.is_built_in:
            done = treatment.key, treatment.corruption.is_random and self._workshop.settings.seed
        else:  # Nothing shows that a user's corruption is the one that it was.
            return _Pass(rows, known, None)
        self._notice_changes()
        key = self._key(done, self._gives_probabilities, self._masked and self._labels.present.tolist())
        if key:
            copies = self._copies(treatment) if treatment and self._archive else None
            contents = self._data.digests if copies is None else map(content_digest, copies)
            names = zip(contents, self._labels.targets.tolist(), strict=True)
            rows["image"] = [xxhash.xxh3_64_intdigest(content.encode(), target) for content, target in names]
            stored = self._stored(key)
            if len(stored):
                places = np.searchsorted(stored["image"], rows["image"]).clip(max=len(stored) - 1)
                known = stored["image"][places] == rows["image"]
                rows[known] = stored[places[known]]
                self._has_reused |= bool(known.any())
        return _Pass(rows, known, key)

    def _stored(self, key: str) -> NDArray[Any]:
        assert self._workshop.cache is not None
        return np.frombuffer(self._workshop.cache.read(key) or b"", _ROW)

    def _save(self, found: _Pass) -> None:
        if found.key and self._workshop.cache and self._key():
            # Other runs, and other sets of images, may have added to the entry.
            rows = np.concatenate([found.rows[found.known], self._stored(found.key)])
            self._workshop.cache.write(
                found.key, rows[np.unique(rows["image"], return_index=True)[1]].tobytes()
            )

    def _extend(self, found: _Pass, treatment: Treatment | None, places: Places) -> None:
        saved = time.monotonic()
        try:
            with closing(self._scores(treatment, places)) as batches:
                for scores in batches:
                    self._enter(found, places[: len(scores)], scores)
                    places = places[len(scores) :]
                    if time.monotonic() - saved >= SAVING_SECONDS:
                        self._save(found)
                        saved = time.monotonic()
        finally:
            self._save(found)
        if self._has_reused and self._is_original and not self._key():
            self._is_original = False
            raise RobustcheckError(
                f"{self._model.name} no longer does what it did when it was traced, so its cached outcomes "
                "do not hold. If a test changes it, make a new Model there. Else pass --robust-no-cache."
            )

    def _scores(self, treatment: Treatment | None, places: Places) -> Generator[Tensor]:
        self._notice_changes()
        self.runner.allowed = self._labels.present if self._labels and self._masked else None
        pixels, change = self._inputs(treatment)
        title = f"{self._model.name}, {treatment or 'clean'}"
        self._workshop.turn_to(self.runner)
        self._workshop.progress.resume()
        try:
            with closing(self.runner.scores(pixels, places, change)) as batches:
                for scores in batches:
                    self._require_finite(scores, places, treatment)
                    places = places[len(scores) :]
                    self.images_run += len(scores)
                    self._workshop.progress.advance(title, len(scores), len(self._data))
                    yield scores
        finally:
            self._state = self._current_state()  # Running may have changed it: some modules count calls.

    def _require_finite(self, scores: Tensor, places: Places, treatment: Treatment | None) -> None:
        if len(broken := np.flatnonzero(~np.isfinite(scores.numpy()).all(1))):
            precision = self._workshop.settings.precision
            raise RobustcheckError(
                f"{self._model.name} gave NaN or infinite scores for image "
                f"{self._data.ids[places[broken[0]]]} "
                f"of {self._data.name}, under {treatment or 'no corruption'}. Check its weights and any "
                f"division in its code{', or leave out --robust-precision' * (precision != 'fp32')}."
            )

    def _enter(self, found: _Pass, places: Places, scores: Tensor) -> None:
        labels = self._labels
        assert labels is not None
        logits = to_logits(scores, self._gives_probabilities)
        self._require_width(logits.shape[1], len(labels.names))
        outcomes = outcomes_of(logits, labels.targets[places], labels.present if self._masked else None)
        for field, column in outcomes._asdict().items():
            found.rows[field][places] = column
        found.known[places] = True

    def _inputs(self, treatment: Treatment | None) -> tuple[Pixels, Change | None]:
        if treatment and self._archive:
            return self._copies(treatment), None
        change = partial(treatment.apply, seed=self._workshop.settings.seed) if treatment else None
        return self._store.at_working_size(self.framing), change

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
