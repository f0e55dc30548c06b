"""The connection to Ray, which schedules and retries the tasks."""

import logging
import os
import time
import weakref
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NewType

import numpy as np

from robustcheck.data.store import Pixels
from robustcheck.errors import RobustcheckError, require
from robustcheck.parallel import node
from robustcheck.parallel.packing import Packed, pack
from robustcheck.progress import duration
from robustcheck.settings import Settings
from robustcheck.wording import option

Ref = NewType("Ref", object)

# For a task whose process or node died. One that raised would raise again.
RETRIES = 3
# An autoscaler needs minutes to start a node.
PATIENCE_SECONDS = 600.0
_LOOKING_SECONDS = 2.0
_JOIN = "ray start --address=ADDRESS --num-cpus=0 --num-gpus=0"
# The address of each Ray job that we started, and not the user.
_our_jobs: dict[tuple[str, str], str] = {}


class Cluster:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._pending = 0
        self._blocks: dict[int, dict[tuple[int, int], Ref]] = {}
        self.devices: set[str] = set()  # that have run a task
        settings.cleanups.callback(self._abandon)

    @cached_property
    def _ray(self) -> Any:
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        # The first task's error is raised. Ray would print that of every other one.
        os.environ.setdefault("RAY_IGNORE_UNHANDLED_ERRORS", "1")
        # A task that Ray kills for lack of memory has retries of its own, by default without end.
        os.environ.setdefault("RAY_task_oom_retries", str(RETRIES))
        ray, address = require("ray", "ray"), str(self._settings.ray)
        if _our_jobs.get(_job(ray), address) != address:
            ray.shutdown()
        if ray.is_initialized():
            return ray
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
            raise RobustcheckError(
                f"Cannot connect to Ray at {address}: {str(error).strip().splitlines()[0]} "
                f"Check the address. A machine outside the cluster joins it first: {_JOIN}."
            ) from None
        _our_jobs[_job(ray)] = address
        return ray

    def _nodes(self) -> list[dict[str, float]]:
        return [each["Resources"] for each in self._ray.nodes() if each["Alive"]]

    @cached_property
    def needs(self) -> dict[str, float]:
        """What each task asks for. One with a GPU takes that GPU's share of a node's cores."""
        settings = self._settings
        shares = [each.get("CPU", 0) / each["GPU"] for each in self._nodes() if each.get("GPU")]
        gpus = settings.ray_gpus
        if gpus is None:
            gpus = int(settings.device == "cuda" or (settings.device == "auto" and bool(shares)))
        return {"CPU": settings.ray_cpus or max(1, int(gpus * min(shares, default=0))), "GPU": gpus}

    @property
    def device_type(self) -> str:
        return "cuda" if self.needs["GPU"] and self._settings.device != "cpu" else "cpu"

    @property
    def slots(self) -> int:
        """How many tasks can run at once, now."""
        wanted = [(name, amount) for name, amount in self.needs.items() if amount]
        return sum(int(min(each.get(name, 0) / amount for name, amount in wanted)) for each in self._nodes())

    @cached_property
    def _task(self) -> Any:
        # Processes are reused, or each task would import torch. So a task finds its own GPU among all.
        unmasked = {"env_vars": {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}}
        return self._ray.remote(
            num_cpus=self.needs["CPU"],
            num_gpus=self.needs["GPU"],
            max_retries=RETRIES,
            max_calls=0,
            runtime_env=unmasked if self.needs["GPU"] else None,
        )(node.run_task)

    def block(self, pixels: Pixels, start: int, stop: int) -> Ref:
        """Stored once for all models and passes. A node's tasks share it without a copy."""
        if id(pixels) not in self._blocks:
            weakref.finalize(pixels, self._blocks.pop, id(pixels))
        blocks = self._blocks.setdefault(id(pixels), {})
        if (start, stop) not in blocks:
            blocks[start, stop] = self._ray.put(np.asarray(pixels[start:stop]))
        return blocks[start, stop]

    def pack(self, value: object) -> Ref:
        """For what many tasks need. They get a `Packed`."""
        return Ref(self._ray.put(Packed.of(value, self._settings.root)))

    def submit(self, function: Callable[..., Any], shared: Sequence[Ref], *arguments: object) -> Ref:
        """A node calls `function(device, *shared, *arguments)`."""
        call = pack((function, arguments), self._settings.root)
        task = Ref(self._task.remote(node.installed(), self.device_type, self.needs["CPU"], call, *shared))
        self._pending += 1
        return task

    def first_done(self, tasks: Sequence[Ref]) -> Ref:
        stranded = 0.0
        while True:
            started = time.monotonic()
            if done := self._ray.wait(list(tasks), timeout=_LOOKING_SECONDS)[0]:
                return Ref(done[0])
            if self.slots:
                stranded = 0.0
                continue
            lack = f"No node of the Ray cluster has {self.needs['CPU']:g} CPU and {self.needs['GPU']:g} GPU"
            if not stranded:
                self._settings.say(f"{lack}. Waiting {duration(PATIENCE_SECONDS)} for one.")
            if (stranded := stranded + time.monotonic() - started) >= PATIENCE_SECONDS:
                raise RobustcheckError(
                    t"{lack}. Add one, or ask for less with {option('ray_cpus')} and {option('ray_gpus')}."
                )

    def result(self, task: Ref) -> Any:
        errors = self._ray.exceptions
        try:
            device, result = self._ray.get(self.first_done([task]))
        except errors.RayTaskError as error:
            raise error.cause from None
        except errors.RayError as error:
            raise RobustcheckError(
                t"Ray could not finish a task: {str(error).strip().splitlines()[0]} If its nodes ran out of "
                t"memory, run fewer tasks on each with a larger {option('ray_cpus')}."
            ) from None
        self._pending -= 1
        self.devices.add(device)
        return result

    def _abandon(self) -> None:
        """A run that stops early must not keep the cluster busy. Ending its job ends its tasks.

        ray.cancel can abort this process when it meets a task that is just finishing. So under a
        connection of the user's own, the tasks that were sent run to their end.
        """
        if self._pending and _job(self._ray) in _our_jobs:
            self._ray.shutdown()


def _job(ray: Any) -> tuple[str, str]:
    if not ray.is_initialized():
        return "", ""
    context = ray.get_runtime_context()
    return context.get_node_id(), context.get_job_id()
