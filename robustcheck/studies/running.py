"""Running a study: the `robustness_study` fixture."""

import time
from functools import cached_property

from robustcheck.data.imageset import ImageSet
from robustcheck.digests import digest
from robustcheck.errors import RobustcheckError, listing
from robustcheck.gates.evaluator import Evaluator
from robustcheck.progress import duration
from robustcheck.results.assembling import Results
from robustcheck.results.schema import (
    Entry,
    Member,
    StudyRecord,
)
from robustcheck.studies.design import Design, Training
from robustcheck.studies.measuring import measure_here, measure_on
from robustcheck.studies.sweeps import Dose, Sweep, sweeps


class StudyRun:
    """It trains and evaluates whatever is missing when the first figure is read."""

    def __init__(self, run: Evaluator, design: Design) -> None:
        self.name = design.name
        self.trainings = len(design.trainings)
        self._run = run
        self._design = design
        # Only these records outlive each model, so hundreds of trainings fit in memory.
        self.entries: list[Entry] = []

    def __repr__(self) -> str:
        return f"<study {self.name}>"

    @cached_property
    def _costs(self) -> dict[str, float]:
        """About how many seconds each training that is missing will take."""
        zoo, by_recipe, costs = self._run.zoo, dict[str, float](), {}
        images = self._images
        for title, recipe in {each.title: each.recipe for each in self._design.trainings}.items():
            zoo.checkpoint(title, recipe)
            zoo.require_unseen(title, recipe.data, images, self._run.noted)
        for name, title, recipe, *_ in self._design.trainings:
            if not zoo.checkpoint(title, recipe).exists():
                if title not in by_recipe:
                    by_recipe[title] = zoo.estimate_seconds(name, recipe, self._run.device)
                costs[name] = by_recipe[title]
        cluster = self._run.cluster
        at_once = max(1, min(len(costs), cluster.slots if cluster else 1))
        return {name: seconds / at_once for name, seconds in costs.items()}

    @property
    def plan(self) -> str:
        start = f"Study {self.name} has {self.trainings} training{'s' if self.trainings > 1 else ''}"
        if not self._costs:
            return f"{start}, all in the cache."
        return f"{start}, {len(self._costs)} still to do: about {duration(sum(self._costs.values()))}."

    def finish(self) -> None:
        if not (remaining := self._design.trainings[len(self.entries) :]):
            return
        run, left = self._run, {}
        if run.settings.results is None:
            run.settings.say(self.plan)
            left = {each.name: self._costs[each.name] for each in remaining if each.name in self._costs}
        run.progress.expect_more(sum(1 + len(each.grid.points) + len(each.readings) for each in remaining))
        entries = (
            measure_on(cluster, run, remaining, self._images)
            if (cluster := run.cluster)
            else measure_here(run, remaining, self._images)
        )
        expected, started = 0.0, time.monotonic()
        for training in remaining:
            if training.name in left:
                pace = (time.monotonic() - started) / expected if expected else 1
                if expected:
                    self._run.settings.say(
                        f"{len(left)} to train, about {duration(pace * sum(left.values()))} left."
                    )
                expected += left.pop(training.name)
            self.entries.append(self._as_member(training, next(entries)))

    def _as_member(self, training: Training, entry: Entry) -> Entry:
        study, (subject,) = self._design.study, entry.subjects
        if self.entries:
            subject.images_as = self.entries[0].subjects[0].id
            subject.image_ids, subject.image_keys, subject.labels = [], [], []
        about = study.model_dump(include={"paper", "paper_images", "differences", "published"})
        members = [Member(subject=subject.id, recipe=training.title)]
        identity = digest(self.name, study.model_dump())
        entry.studies = [
            StudyRecord(id=identity, name=self.name, trainings=self.trainings, members=members, **about)
        ]
        return entry

    @cached_property
    def _images(self) -> ImageSet:
        return self._run.data(self._design.study.data)

    @cached_property
    def sweeps(self) -> list[Sweep]:
        """One for each recipe, corruption and severity."""
        self.finish()
        results = Results()
        for entry in self.entries:
            results.add(entry)
        document = results.document()
        for subject in document.subjects:
            # A model that heavy pollution ruined is a finding. A clean one at chance is a broken study.
            if subject.index_refused and not subject.is_polluted:
                raise RobustcheckError(f"{subject.model} has learnt nothing: {subject.index_refused}")
        return sweeps(document, document.studies[0])

    def sweep(self, corruption: str, severity: int | None = None, recipe: str | None = None) -> Sweep:
        """Leave out `severity` or `recipe` where the study has only one."""
        titles = dict.fromkeys(self._design.study.recipes)
        places = [
            (title, point.corruption, point.severity)
            for title in titles
            for point in self._design.grid.points
        ]
        wanted = (recipe, corruption, severity)
        found = [place for place in places if all(a in (None, b) for a, b in zip(wanted, place, strict=True))]
        if len(found) != 1:
            choices = listing(f"{title} {name}-{level}" for title, name, level in found or places)
            raise RobustcheckError(
                f"corruption={corruption!r}, severity={severity!r} and recipe={recipe!r} must match "
                f"one of: {choices}."
            )
        return next(each for each in self.sweeps if (each.recipe, each.corruption, each.severity) == found[0])

    def at(
        self, corruption: str, severity: int | None = None, *, pollution: float = 0, recipe: str | None = None
    ) -> Dose:
        shares = sorted({0, *self._design.study.pollution})
        if pollution not in shares:
            raise RobustcheckError(
                f"pollution must be one of the study's shares, {listing(shares)}, got {pollution!r}."
            )
        return next(
            dose for dose in self.sweep(corruption, severity, recipe).doses if dose.share == pollution
        )
