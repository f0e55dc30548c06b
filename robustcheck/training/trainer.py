"""The training loop."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.optim import lr_scheduler

from robustcheck.data.store import ImageStore
from robustcheck.errors import RobustcheckError
from robustcheck.models.devices import describe_device
from robustcheck.models.loaded import LoadedModel
from robustcheck.models.loading import make_ready, timm_preprocessing
from robustcheck.models.soundness import require_sound
from robustcheck.progress import progress_bar
from robustcheck.seeding import seeded
from robustcheck.training.accelerating import Forward, accelerated, choose_precision
from robustcheck.training.architectures import build
from robustcheck.training.augmenting import augment
from robustcheck.training.material import Material
from robustcheck.training.recipe import Recipe
from robustcheck.training.resuming import load_state, save_state

# Raise this when the same recipe would train to different weights, so that stored ones are not reused.
VERSION = 1
# How much work a killed training can lose.
SAVING_SECONDS = 30.0


def train(
    name: str, recipe: Recipe, store: ImageStore, device: torch.device, state_file: Path
) -> LoadedModel:
    with _started(name, recipe, store, device) as (training, forward):
        if state := load_state(state_file):
            training.restore(state)
        progress, saved = training.progress, time.monotonic()
        began = saved - progress.seconds
        with progress_bar(f"training {name}", training.steps * recipe.epochs, "step", progress.step) as bar:
            while progress.step < training.steps * recipe.epochs:
                training.step(forward)
                if progress.step % training.steps == 0:
                    training.end_epoch(forward)
                    bar.set_postfix_str(f"loss {progress.curves['loss'][-1]:.3f}", refresh=False)
                bar.update()
                progress.seconds = time.monotonic() - began
                if time.monotonic() - saved >= SAVING_SECONDS:
                    save_state(state_file, training.state())
                    saved = time.monotonic()
        return training.result()


def estimate_seconds(name: str, recipe: Recipe, store: ImageStore, device: torch.device) -> float:
    """From a second or two of its steps. A validation image costs about a third of a training image."""
    with _started(name, recipe, store, device) as (training, forward):
        times = [time.monotonic()]
        while len(times) < 5 or (times[-1] - times[2] < 1 and len(times) < 200):
            training.progress.step = 0
            training.step(forward, is_trial=True)
            training.progress.totals.tolist()  # A GPU must have finished.
            times.append(time.monotonic())
        validating = 1 + len(training.validation) / len(training.images) / 3
        return (times[-1] - times[2]) / (len(times) - 3) * training.steps * recipe.epochs * validating


@contextmanager
def _started(
    name: str, recipe: Recipe, store: ImageStore, device: torch.device
) -> Iterator[tuple[_Training, Forward]]:
    require_sound(device)
    material = Material(name, recipe, store)
    # A CUDA graph is captured on the current device.
    current = torch.cuda.device(device) if device.type == "cuda" else nullcontext()
    with current, seeded(device, recipe.seed), torch.enable_grad(), _repeatable():
        training = _Training(name, recipe, material, device)
        usual_batch = round(len(training.images) / training.steps)
        with accelerated(training.module, device, training.precision, usual_batch) as forward:
            yield training, forward


@contextmanager
def _repeatable() -> Iterator[None]:
    cudnn = torch.backends.cudnn
    before = cudnn.deterministic, cudnn.benchmark
    cudnn.deterministic, cudnn.benchmark = True, False
    try:
        yield
    finally:
        cudnn.deterministic, cudnn.benchmark = before


@dataclass
class _Progress:
    totals: Tensor  # this epoch's loss and right answers
    order: Tensor = field(default_factory=lambda: torch.zeros(0))
    step: int = 0
    seconds: float = 0.0
    curves: dict[str, list[float]] = field(default_factory=dict)
    kept_epoch: int = 0
    kept: dict[str, Tensor] | None = None


class _Training:
    def __init__(self, name: str, recipe: Recipe, material: Material, device: torch.device) -> None:
        self._name, self._recipe, self._device, self._classes = name, recipe, device, material.classes
        module = build(recipe.record(), len(material.classes), material.input_size, recipe.pretrained)
        self._preprocessing = material.preprocessing(
            timm_preprocessing(module) if recipe.pretrained else None
        )
        self.module = make_ready(module.to(device)).train()
        self.precision = choose_precision(recipe, module, device)
        self.images, self.validation = material.parts(device)
        # Batches of nearly equal size leave no last one too small for batch normalisation.
        self.steps = min(math.ceil(len(self.images) / recipe.batch_size), len(self.images) // 2)
        self._optimizer = _optimizer(module, recipe)
        self._schedule = _schedule(self._optimizer, recipe, self.steps * recipe.epochs)
        self.progress = _Progress(torch.zeros(2, device=device))

    def _judge(self, forward: Forward, batch: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The mean loss, and the sums of loss and right answers."""
        scores = forward(self._preprocessing(batch).contiguous(memory_format=torch.channels_last))
        loss = cross_entropy(scores, labels)
        return loss, torch.stack([loss.detach() * len(labels), (scores.argmax(1) == labels).sum()])

    def step(self, forward: Forward, is_trial: bool = False) -> None:
        progress = self.progress
        epoch, within = divmod(progress.step, self.steps)
        if within == 0:
            progress.order = torch.randperm(len(self.images))
        size, longer = divmod(len(self.images), self.steps)
        start = within * size + min(within, longer)
        batch, labels = self.images.batch(progress.order[start : start + size + (within < longer)], epoch)
        loss, totals = self._judge(forward, augment(batch, self._recipe, self._preprocessing.mean), labels)
        loss.backward()
        self._optimizer.step()
        self._optimizer.zero_grad()
        if not is_trial:
            self._schedule.step()
        progress.totals += totals
        progress.step += 1

    def end_epoch(self, forward: Forward) -> None:
        progress, epoch = self.progress, self.progress.step // self.steps
        figures = dict(zip(("loss", "accuracy"), (progress.totals / len(self.images)).tolist(), strict=True))
        progress.totals.zero_()
        if len(self.validation):
            self.module.eval()
            with torch.no_grad():
                parts = torch.arange(len(self.validation)).split(self._recipe.batch_size)
                totals = torch.stack(
                    [self._judge(forward, *self.validation.batch(part, 0))[1] for part in parts]
                )
            self.module.train()
            figures["validation_loss"], figures["validation_accuracy"] = (
                totals.sum(0) / len(self.validation)
            ).tolist()
        if not all(map(math.isfinite, figures.values())):
            raise RobustcheckError(f"Training {self._name} diverged in epoch {epoch}. Lower learning_rate.")
        for name, value in figures.items():
            progress.curves.setdefault(name, []).append(value)
        if self._recipe.keep == "last":
            progress.kept_epoch = epoch
        elif figures["validation_loss"] < min(progress.curves["validation_loss"][:-1], default=math.inf):
            progress.kept_epoch = epoch
            progress.kept = {name: tensor.clone() for name, tensor in self.module.state_dict().items()}

    def _parts(self) -> dict[str, Any]:
        return {"module": self.module, "optimizer": self._optimizer, "schedule": self._schedule}

    def state(self) -> dict[str, Any]:
        on_gpu = torch.cuda.get_rng_state(self._device) if self._device.type == "cuda" else None
        parts = {name: part.state_dict() for name, part in self._parts().items()}
        return {**parts, "progress": vars(self.progress), "random": (torch.get_rng_state(), on_gpu)}

    def restore(self, state: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
        self.progress = _Progress(
            **{**state["progress"], "totals": state["progress"]["totals"].to(self._device)}
        )
        on_cpu, on_gpu = state["random"]
        torch.set_rng_state(on_cpu)
        if on_gpu is not None and self._device.type == "cuda":
            torch.cuda.set_rng_state(on_gpu, self._device)

    def result(self) -> LoadedModel:
        if self.progress.kept:
            self.module.load_state_dict(self.progress.kept)
        record = {
            "recipe": self._recipe.record(),
            "images": len(self.images),
            "validation_images": len(self.validation),
            "curves": self.progress.curves,
            "kept_epoch": self.progress.kept_epoch,
            "device": describe_device(self._device),
            "precision": self.precision,
            "seconds": round(self.progress.seconds, 1),
        }
        classes = [(title,) for title in self._classes]
        return LoadedModel(
            self._name, self.module.cpu().eval(), self._preprocessing, classes, training=record
        )


def _optimizer(module: nn.Module, recipe: Recipe) -> torch.optim.Optimizer:
    weights, rate, decay = module.parameters(), recipe.learning_rate, recipe.weight_decay
    if recipe.optimizer == "adam":
        return torch.optim.Adam(weights, rate, (recipe.momentum, 0.999), weight_decay=decay, fused=True)
    return torch.optim.SGD(weights, rate, recipe.momentum, weight_decay=decay, fused=True)


def _schedule(optimizer: torch.optim.Optimizer, recipe: Recipe, steps: int) -> lr_scheduler.LRScheduler:
    if recipe.schedule == "one-cycle":
        return lr_scheduler.OneCycleLR(optimizer, recipe.learning_rate, steps, cycle_momentum=False)
    factors = {
        "constant": lambda done: 1.0,
        "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
        "step": lambda done: 0.1 ** ((done >= 0.5) + (done >= 0.75)),
    }
    return lr_scheduler.LambdaLR(optimizer, lambda step: factors[recipe.schedule](step / steps))  # type: ignore[no-untyped-call]
