"""What the cache holds of one model on one set of images, and under which keys."""

from collections.abc import Callable
from dataclasses import astuple
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from robustcheck.corruptions.treatment import Treatment
from robustcheck.data.imageset import content_digest
from robustcheck.digests import digest
from robustcheck.errors import RobustcheckError
from robustcheck.evaluation.scoring import Scorer
from robustcheck.tasks.task import Table, Task
from robustcheck.wording import option


class PassCache:
    def __init__(self, scorer: Scorer) -> None:
        self._scorer, self._run, self._inputs = scorer, scorer.run, scorer.inputs
        self._keys: dict[Table, str] = {}
        self._has_reused = False
        self._doubt: str | None = None  # the key of a note that the model once left its trace

    @property
    def why_not(self) -> str | None:
        return self._scorer.opacity if self._run.cache and not self._key() else None

    def _key(self, *particulars: object) -> str | None:
        identity = self._run.cache and self._scorer.identity()
        if self._run.cache and identity and not self._doubt:
            self._doubt = digest(identity, "left its trace")
            if self._run.cache.read(self._doubt):
                self._scorer.runner.distrust("it did not repeat its trace in an earlier run")
                return None
        return digest(identity, particulars) if identity else None

    def noted(self, name: object, find: Callable[[], Any]) -> Any:
        """A plain value that only the model and the images decide, from the cache if that has it."""
        return self._run.noted(
            self._key(name, self._inputs.data.fingerprint, self._scorer.model.scores), find
        )

    def load(self, table: Table, task: Task, treatment: Treatment | None) -> None:
        inputs = self._inputs
        if treatment is None or inputs.archive:
            # An archive's images go in as they are, so the content of each says all.
            done: object = treatment and f"archive {treatment.key}"
        elif treatment.corruption.is_built_in:
            done = treatment.key, treatment.corruption.is_random and self._run.settings.seed
        else:  # Nothing shows that a user's corruption is the one that it was.
            return
        self._scorer.notice_changes()
        if not (key := self._key(done, task.name, task.row, astuple(task.reading))):
            return
        self._keys[table], images = key, table.rows["image"]
        is_archived = treatment and inputs.archive
        contents = map(content_digest, inputs.under(treatment)[0]) if is_archived else inputs.data.digests
        names = zip(contents, task.labels.targets.tolist(), strict=True)
        images[:] = [xxhash.xxh3_64_intdigest(content.encode(), target) for content, target in names]
        if len(stored := self._stored(table)):
            places = np.searchsorted(stored["image"], images).clip(max=len(stored) - 1)
            table.known = stored["image"][places] == images
            table.rows[table.known] = stored[places[table.known]]
            self._has_reused |= bool(table.known.any())

    def _stored(self, table: Table) -> NDArray[Any]:
        content = self._run.cache and self._run.cache.read(self._keys[table])
        return np.frombuffer(content or b"", table.rows.dtype)

    def save(self, table: Table) -> None:
        if self._run.cache and self._key() and table in self._keys:
            # Other runs, and other sets of images, may have added to the entry.
            rows = np.concatenate([table.rows[table.known], self._stored(table)])
            distinct = rows[np.unique(rows["image"], return_index=True)[1]]
            self._run.cache.write(self._keys[table], distinct.tobytes())

    def require_traced(self) -> None:
        if self._has_reused and self._scorer.is_original and not self._key():
            self._scorer.is_original = False
            if self._run.cache and self._doubt:  # Or each later run would fail in the same way.
                self._run.cache.write(self._doubt, b"true")
            raise RobustcheckError(
                t"{self._scorer.model.name} no longer does what it did when it was traced, so its cached "
                t"outcomes do not hold. If a test changes it, make a new Model there. Else run again: "
                t"it will run in full, as with {option('no_cache')}."
            )
