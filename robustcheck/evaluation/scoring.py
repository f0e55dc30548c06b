"""One model's scores for one set of images, from this process or a cluster."""

from collections.abc import Generator, Hashable
from contextlib import closing
from dataclasses import replace
from functools import cached_property

import numpy as np
from torch import Tensor

from robustcheck.corruptions.treatment import Treatment
from robustcheck.digests import digest
from robustcheck.errors import RobustcheckError
from robustcheck.evaluation.inputs import Inputs
from robustcheck.evaluation.run import Run
from robustcheck.models.loaded import LoadedModel
from robustcheck.models.running import Places, Runner
from robustcheck.models.watching import Watch
from robustcheck.parallel.scoring import RemoteRunner
from robustcheck.tasks.scores import Reading, outside_unit_range
from robustcheck.usercode import code_digest
from robustcheck.wording import details, option


class Scorer:
    def __init__(self, model: LoadedModel, inputs: Inputs, run: Run) -> None:
        self.model, self.inputs, self.run = model, inputs, run
        self.reading = Reading()
        self.images_run = 0
        self.is_original = True
        self.watch: Watch | None = None

    @cached_property
    def _fed(self) -> LoadedModel:
        """The model, with the preprocessing that images at the working size still need."""
        steps = replace(self.model.preprocessing, frames_small_images=False)
        is_framed = self.inputs.are_framed or self.inputs.need_framing
        return replace(self.model, preprocessing=steps) if is_framed else self.model

    @cached_property
    def runner(self) -> Runner:
        settings = self.run.settings
        return Runner(
            self._fed,
            self.inputs.working_size,
            self.run.device,
            settings.seed,
            settings.precision,
            self.inputs.need_framing,
        )

    @cached_property
    def _remote(self) -> RemoteRunner:
        assert self.run.cluster is not None
        clean = self.inputs.under(None)[0]
        remote = RemoteRunner(self.run.cluster, self._fed, self.runner, clean, self.run.settings)
        self.ran()
        return remote

    def identity(self) -> str | None:
        """None where the model cannot be shown to be the same in another process."""
        identity = self.is_original and self.runner.identity()
        steps = self.model.transform.identity if self.model.transform else "built in"
        return digest(identity, steps, self.inputs.key) if identity and steps else None

    @property
    def opacity(self) -> str | None:
        """Why it has no identity."""
        is_own = self.model.transform and not self.model.transform.identity
        return self.runner.opacity or ("its transform holds code of your own" if is_own else None)

    def watching(self) -> Watch:
        self.watch = self.watch or Watch(self.model)
        return self.watch

    def model_changed(self) -> bool:
        """A test can reach the module and change it. Then what it did before says nothing."""
        return not self.is_original or bool(self.watch and self.watch.has_changed())

    def ran(self) -> None:
        if self.watch:
            self.watch.after_running()

    def notice_changes(self) -> None:
        """From a change on, nothing is read from the cache or written to it."""
        if self.model_changed():
            self.is_original = False
            for derived in ("runner", "_remote"):
                vars(self).pop(derived, None)

    def _prepare(self) -> None:
        self.notice_changes()
        self.runner.doubtful = self.reading.doubtful

    def send(self, treatment: Treatment | None, places: Places) -> None:
        """Start it on the cluster."""
        self._prepare()
        self._remote.send(pass_name(treatment), self.inputs.under(treatment)[0], places, treatment)

    def scores(self, treatment: Treatment | None, places: Places) -> Generator[Tensor]:
        self._prepare()
        progress, total = self.run.progress, len(self.inputs.data)
        if self.run.cluster:
            pixels, change = self.inputs.under(treatment)
            batches = self._remote.scores(pass_name(treatment), pixels, places, change and treatment)
        else:
            batches = self.runner.scores(*self.inputs.needed(treatment, places))
        self.run.turn_to(self.runner)
        progress.resume()
        self.runner.images_to_come = progress.passes_to_come and progress.passes_to_come * total
        # Where the clean images are new, so are all the others.
        self.runner.is_plan_sure = not (treatment or self.run.settings.quick) and 2 * len(places) > total
        self.runner.memory = self.run.cache
        try:
            with closing(batches):
                for scores in batches:
                    self._require_finite(scores, places, treatment)
                    places = places[len(scores) :]
                    self.images_run += len(scores)
                    progress.advance(f"{self.model.name}, {treatment or 'clean'}", len(scores), total)
                    yield scores
        finally:
            self.ran()

    def require_readable(self, scores: Tensor, places: Places, treatment: Treatment | None) -> None:
        if self.reading.are_probabilities and len(outside := np.flatnonzero(outside_unit_range(scores))):
            raise RobustcheckError(
                t"The scores of {self.model.name} were taken for probabilities, but those for image "
                t"{self.inputs.data.ids[places[outside[0]]]} under {treatment or 'no corruption'} are not "
                t"from 0 to 1. If they are logits, give {details(scores='logits')}."
            )

    def _require_finite(self, scores: Tensor, places: Places, treatment: Treatment | None) -> None:
        if len(broken := np.flatnonzero(~np.isfinite(scores.numpy()).all(1))):
            hint = "" if self.run.settings.precision == "fp32" else t", or leave out {option('precision')}"
            raise RobustcheckError(
                t"{self.model.name} gave NaN or infinite scores for image "
                t"{self.inputs.data.ids[places[broken[0]]]} of {self.inputs.data.name}, under "
                t"{treatment or 'no corruption'}. Check its weights and any division in its code{hint}."
            )


def pass_name(treatment: Treatment | None) -> Hashable:
    """A user can register another function under the same name, or patch one that theirs calls."""
    if treatment is None or treatment.corruption.is_built_in:
        return treatment and treatment.key
    return (
        treatment.key,
        treatment.corruption.function,
        code_digest(treatment.corruption.written, numbers=True),
    )
