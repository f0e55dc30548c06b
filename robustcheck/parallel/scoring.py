"""A model's passes as tasks, each of one block of the images."""

import math
from collections.abc import Callable, Generator, Hashable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from robustcheck.corruptions.treatment import Treatment
from robustcheck.data.decoding import Size
from robustcheck.data.store import Pixels, usual_size
from robustcheck.errors import RobustcheckError
from robustcheck.models.devices import borrowed
from robustcheck.models.loaded import LoadedModel
from robustcheck.models.outputs import GPU_TOLERANCE, agree
from robustcheck.models.running import PROBE_IMAGES, Places, Runner
from robustcheck.parallel.cluster import Cluster, Ref
from robustcheck.parallel.packing import Packed
from robustcheck.settings import Settings

# The model's input in one task: about 900 images at 224×224.
BLOCK_BYTES = 2**27
LARGEST_BLOCK = 8192


@dataclass
class _Job:
    """A model as nodes get it, with some answers that it gave here."""

    model: LoadedModel
    size: Size
    seed: int
    precision: str
    is_unframed: bool
    probe: Pixels
    answers: Tensor | None = None
    runners: dict[torch.device, Runner] = field(default_factory=dict)

    def probed(self, device: torch.device) -> Tensor:
        runner = Runner(self.model, self.size, device, self.seed, "fp32", self.is_unframed)
        return torch.cat([*runner.scores(self.probe, np.arange(len(self.probe)))])

    def runner(self, device: torch.device) -> Runner:
        if device not in self.runners:
            if self.answers is None or not agree(self.probed(device), self.answers, GPU_TOLERANCE):
                raise RobustcheckError(
                    f"{self.model.name} gives other scores on a node of the Ray cluster than it does here. "
                    "It reads something that was not sent with it, or the node has other code installed."
                )
            self.runners = {
                device: Runner(self.model, self.size, device, self.seed, self.precision, self.is_unframed)
            }
        return self.runners[device]


class RemoteRunner:
    """`runner` is the model on this machine. It learns what the nodes' runners find."""

    def __init__(
        self, cluster: Cluster, model: LoadedModel, runner: Runner, clean: Pixels, settings: Settings
    ) -> None:
        self._cluster, self._runner, self._is_cached = cluster, runner, settings.cache
        size = usual_size(clean)
        job = _Job(
            replace(model, files=None, prompted=None),
            size,
            settings.seed,
            settings.precision,
            runner.is_unframed,
            np.array(clean[:PROBE_IMAGES]),
        )
        job.answers = job.probed(runner.device)
        with borrowed(model.module, torch.device("cpu"), torch.preserve_format):
            self._job = cluster.pack(job)
        height, width = max(size, model.preprocessing.input_size or size, key=math.prod)
        self._block = max(1, min(LARGEST_BLOCK, BLOCK_BYTES // (3 * height * width)))
        self._sent: dict[Hashable, Ref] = {}

    def _tasks(
        self, name: Hashable, pixels: Pixels, places: Places, treatment: Treatment | None
    ) -> list[Hashable]:
        names: list[Hashable] = []
        blocks = places // self._block
        for block in np.unique(blocks).tolist():
            start = block * self._block
            own, doubtful = places[blocks == block] - start, self._runner.doubtful
            names.append(task := (name, block, own.tobytes()))
            if task not in self._sent:
                images = self._cluster.block(pixels, start, start + self._block)
                self._sent[task] = self._cluster.submit(
                    _score, [self._job, images], own, treatment, doubtful, self._is_cached
                )
        return names

    def send(self, name: Hashable, pixels: Pixels, places: Places, treatment: Treatment | None) -> None:
        """Start what `scores` will be asked for."""
        self._tasks(name, pixels, places, treatment)

    def scores(
        self, name: Hashable, pixels: Pixels, places: Places, treatment: Treatment | None
    ) -> Generator[Tensor]:
        for task in self._tasks(name, pixels, places, treatment):
            scores, forms, opacity, advice = self._cluster.result(self._sent.pop(task))
            self._runner.forms |= forms
            self._runner.speed_advice = self._runner.speed_advice or advice
            if opacity and self._is_cached and self._runner.identity():
                self._runner.distrust(f"on a node, {opacity}")
            yield torch.tensor(scores)


def _score(
    device: torch.device,
    packed: Packed,
    pixels: Pixels,
    places: Places,
    treatment: Treatment | None,
    doubtful: Callable[[Tensor], Tensor],
    is_cached: bool,
) -> tuple[object, set[str], str | None, str | None]:
    job: _Job = packed.open()
    runner = job.runner(device)
    runner.doubtful = doubtful
    if is_cached:
        runner.identity()  # Each pass is then held against the trace.
    change = partial(treatment.apply, seed=job.seed) if treatment else None
    scores = torch.cat([*runner.scores(pixels, places, change)]).numpy()
    return scores, runner.forms, runner.opacity, runner.speed_advice
