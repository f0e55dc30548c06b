"""One model's passes over one set of images. No image goes through a pass twice, in any run."""

import time
import uuid
from collections.abc import Hashable, Iterable, Iterator
from contextlib import closing
from dataclasses import astuple
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from robustcheck.corruptions.treatment import Treatment
from robustcheck.data.synthetic import synthetic_images
from robustcheck.digests import digest
from robustcheck.evaluation.caching import PassCache
from robustcheck.evaluation.scoring import Scorer, pass_name
from robustcheck.models.running import PROBE_IMAGES, Places
from robustcheck.parallel.sharing import fill_together
from robustcheck.parallel.worker import Worker
from robustcheck.stats.bootstrap import seeds_of
from robustcheck.stats.intervals import copies_of
from robustcheck.tasks.classification import require_width
from robustcheck.tasks.outcomes import Columns, Metric, Outcomes
from robustcheck.tasks.task import Options, Part, Table, Task

# How much work a killed run can lose.
SAVING_SECONDS = 5.0


class _Trial:
    """It keeps the scores of the first clean images, which need not run again."""

    def __init__(self, scorer: Scorer, cache: PassCache) -> None:
        self._scorer, self.noted = scorer, cache.noted
        self._places = np.arange(len(scorer.inputs.data))
        self.scores: list[Tensor] = []

    def first_scores(self) -> Tensor:
        # Each worker gets here, and they share the rest.
        few = PROBE_IMAGES if self._scorer.run.worker or self._scorer.run.cluster else None
        with closing(self._scorer.scores(None, self._places[:few])) as batches:
            self.scores = [next(batches)]
        return self.scores[0]

    def unusual_scores(self) -> Iterator[Tensor]:
        unusual = synthetic_images(self._scorer.runner.trial_size)
        rows = np.arange(max(len(unusual), len(self.scores[0]))) % len(unusual)  # Its batch may be fixed.
        scores = list(self._scorer.runner.scores(unusual, rows))
        self._scorer.ran()
        return iter(scores)

    def all_scores(self) -> Iterator[Tensor]:
        self.scores += self._scorer.scores(None, self._places[len(self.scores[0]) :])
        return iter(self.scores)


class Passes:
    """Holds for the model as it is when the first pass starts. Make another if the model changes."""

    def __init__(self, scorer: Scorer, kind: type[Task], options: Options) -> None:
        self.scorer, self.inputs, self.cache = scorer, scorer.inputs, PassCache(scorer)
        self._kind, self.options = kind, options
        self._tables: dict[Hashable, Table] = {}
        self.name = uuid.uuid4().hex

    @cached_property
    def task(self) -> Task:
        scorer, trial = self.scorer, _Trial(self.scorer, self.cache)
        scorer.watching()
        self.task = task = self._kind(scorer.model, self.inputs.data, self.options, trial)
        scorer.reading = task.reading
        if trial.scores:
            self._enter(clean := self._table(None), np.arange(len(clean.rows)), torch.cat(trial.scores), None)
            self.cache.save(clean)
        return task

    def known(self, treatment: Treatment | None) -> NDArray[np.bool_]:
        """Which images need no more work."""
        return self._table(treatment).known

    def measure(
        self, treatment: Treatment | None, places: Places | None = None, metric: Metric | None = None
    ) -> Outcomes:
        """By default, of all the images."""
        task, part = self.task, slice(None) if places is None else places
        columns = task.completed(self._rows(treatment, part), part, lambda: self._rows(None, part))
        outcomes = task.outcomes(
            {**columns, "seed": self._seeds[part]}, task.labels.names, self._copies[part], metric
        )
        outcomes.reading = task.reading
        again = np.arange(len(self.inputs.data))[part]
        outcomes.run_again = lambda: torch.cat([*self.scorer.scores(treatment, again)]).numpy()
        return outcomes

    @cached_property
    def _seeds(self) -> NDArray[np.uint64]:
        return seeds_of(self.inputs.data.content_keys)

    def _rows(self, treatment: Treatment | None, part: Part) -> Columns:
        table, scorer = self._table(treatment), self.scorer
        if len(missing := table.missing(part)):
            # Asking for the identity also traces the model, which must come before the workers' probe.
            if (worker := scorer.run.worker) and (scorer.identity() or scorer.model.origin):
                self._extend_together(worker, table, treatment, missing)
            else:
                self._extend(table, treatment, missing)
        return table.columns(part)

    @cached_property
    def _copies(self) -> NDArray[np.int64]:
        return copies_of(self.inputs.data.content_keys)

    def send_ahead(self, treatments: Iterable[Treatment]) -> None:
        """Start these passes on the cluster. An archive's would each be decoded twice, so they wait."""
        for treatment in [None, *(() if self.inputs.archive else treatments)]:
            if len(missing := self._table(treatment).missing()):
                self.scorer.send(treatment, missing)

    def _table(self, treatment: Treatment | None) -> Table:
        task = self.task
        if (name := pass_name(treatment)) not in self._tables:
            self.cache.load(table := Table(task, len(self.inputs.data)), task, treatment)
            self._tables[name] = table
            self.scorer.run.progress.add_pass(int(table.known.sum()))
        return self._tables[name]

    def _enter(self, table: Table, places: Places, scores: Tensor, treatment: Treatment | None) -> None:
        places = places[: len(scores)]
        self.scorer.require_readable(scores, places, treatment)
        require_width(self.scorer.model.name, scores.shape[1], self.task.width)
        table.enter(places, self.task.rows(scores, places))

    def _extend(self, table: Table, treatment: Treatment | None, places: Places) -> None:
        saved = time.monotonic()
        try:
            with closing(self.scorer.scores(treatment, places)) as batches:
                for scores in batches:
                    self._enter(table, places, scores, treatment)
                    places = places[len(scores) :]
                    if time.monotonic() - saved >= SAVING_SECONDS:
                        self.cache.save(table)
                        saved = time.monotonic()
        finally:
            self.cache.save(table)
        self.cache.require_traced()

    def _extend_together(
        self, worker: Worker, table: Table, treatment: Treatment | None, places: Places
    ) -> None:
        """Within one run, a model that cannot be traced is known by its origin, weights and first scores."""
        scorer, inputs, task = self.scorer, self.inputs, self.task
        probe = np.arange(min(PROBE_IMAGES, len(inputs.data)))
        scores = torch.cat([*scorer.scores(treatment, probe)]).numpy()
        if identity := scorer.identity():
            known: list[object] = [identity, *inputs.pixels(treatment, probe)]
        else:
            # Scores alone would not do: two good models that answer with a class agree on most images.
            known = [scorer.model.origin or self.name, scorer.model.weights_digest(), inputs.key, scores]
        images = task.labels.targets, inputs.data.fingerprint, treatment and treatment.key

        def run(part: Places) -> bool:
            self._extend(table, treatment, part)
            return scorer.identity() == identity

        fill_together(
            worker, digest(*known, task.name, task.row, astuple(task.reading), *images), table, places, run
        )
        self.cache.save(table)
        self.cache.require_traced()
