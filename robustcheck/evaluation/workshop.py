"""What all the passes of one run share."""

from functools import cached_property

import torch

from robustcheck.evaluation.cache import Cache
from robustcheck.gates.early import Allowance
from robustcheck.gates.outcomes import Outcomes
from robustcheck.models.devices import choose_device
from robustcheck.models.running import Runner
from robustcheck.progress import RunProgress
from robustcheck.settings import Settings


class Workshop:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.cache = Cache(settings) if settings.cache else None
        self.progress = RunProgress(settings.say, at_most=settings.quick)
        self.allowance: Allowance | None = None  # in a quick run
        self.clean_outcomes: dict[str, Outcomes] = {}
        self._busy: list[Runner] = []

    @cached_property
    def device(self) -> torch.device:
        return choose_device(self.settings.device)

    def plan(self, subjects: int, cells: int) -> None:
        """Say how much the run holds, before it starts."""
        self.progress.passes = subjects + cells
        # A baseline is of every image.
        if self.settings.quick and self.settings.save_baseline is None:
            self.allowance = Allowance(cells)

    def turn_to(self, runner: Runner) -> None:
        """Two runners stay ready: a model and its reference take turns."""
        self._busy = [runner, *(other for other in self._busy if other is not runner)]
        while len(self._busy) > 2:
            self._busy.pop().rest()
