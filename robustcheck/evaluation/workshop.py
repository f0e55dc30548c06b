"""What all the passes of one run share."""

import json
from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch

from robustcheck.cluster.connection import Cluster
from robustcheck.evaluation.cache import Cache
from robustcheck.gates.bounds import Point
from robustcheck.gates.early import Allowance
from robustcheck.gates.outcomes import Outcomes
from robustcheck.models.devices import choose_device, describe_device
from robustcheck.models.running import Runner
from robustcheck.progress import RunProgress
from robustcheck.scratch import clear_abandoned
from robustcheck.settings import Settings


class Workshop:
    def __init__(self, settings: Settings) -> None:
        clear_abandoned()
        self.settings = settings
        self.cache = Cache(settings) if settings.cache else None
        self.progress = RunProgress(settings.say, at_most=settings.quick)
        self.allowance: Allowance | None = None  # in a quick run
        self.clean_outcomes: dict[str, Outcomes] = {}
        self.cluster = Cluster(settings) if settings.ray else None
        # By a grid's key, the cells that the run will ask for, if that is not all of them.
        self.selected: dict[object, set[Point]] = {}
        self._busy: list[Runner] = []

    @cached_property
    def device(self) -> torch.device:
        name, crew = self.settings.device, self.settings.crew
        # With a cluster, this machine only tries the model, and need not have a GPU.
        device = choose_device(
            "auto" if self.cluster and name == "cuda" else name, crew.number if crew else None
        )
        if crew and device.type == "cuda":  # A user's code may say just "cuda".
            self.settings.cleanups.enter_context(torch.cuda.device(device))
        return device

    @property
    def device_type(self) -> str:
        """Of the device that runs the passes."""
        return self.cluster.device_type if self.cluster else self.device.type

    def describe_device(self) -> str:
        if self.cluster and self.cluster.devices:
            return f"Ray: {'; '.join(sorted(self.cluster.devices))}"
        return describe_device(self.device)

    def noted(self, key: str | None, find: Callable[[], Any]) -> Any:
        """A plain value, from the cache if that has it."""
        if self.cache and key and (note := self.cache.read(key)):
            return json.loads(note)
        found = find()
        if self.cache and key:
            self.cache.write(key, json.dumps(found).encode())
        return found

    def plan(self, subjects: int, cells: int) -> None:
        """Say how much the run holds, before it starts."""
        crew = self.settings.crew
        self.progress.passes = -(-(subjects + cells) // (crew.size if crew else 1))
        # A baseline is of every image.
        if self.settings.quick and self.settings.save_baseline is None:
            self.allowance = Allowance(cells)

    def turn_to(self, runner: Runner) -> None:
        """Two runners stay ready: a model and its reference take turns."""
        self._busy = [runner, *(other for other in self._busy if other is not runner)]
        while len(self._busy) > 2:
            self._busy.pop().rest()
