"""The training loop."""

import math
import time
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.optim.lr_scheduler import LambdaLR, LRScheduler, OneCycleLR

from robustcheck.data.imageset import ImageSet
from robustcheck.data.store import ImageStore, Pixels
from robustcheck.errors import RobustcheckError
from robustcheck.models.devices import describe_device
from robustcheck.models.loaded import LoadedModel
from robustcheck.models.loading import create_timm, make_ready, timm_preprocessing
from robustcheck.models.preprocessing import Preprocessing, pair
from robustcheck.progress import progress_bar
from robustcheck.seeding import seeded
from robustcheck.training.pollution import pollute
from robustcheck.training.recipe import Recipe
from robustcheck.training.small_maps import SmallMapConvolutions

# Raise this when the same recipe would train to different weights, so that stored ones are not reused.
VERSION = 1


def train(name: str, recipe: Recipe, data: ImageSet, device: torch.device) -> LoadedModel:
    started = time.perf_counter()
    preprocessing = Preprocessing(input_size=pair(recipe.input_size) if recipe.input_size else None)
    if len(data) < 2:
        raise RobustcheckError(f"{name} needs at least 2 training images, and {data.name} has {len(data)}.")
    try:
        pixels = ImageStore(data).at_working_size(preprocessing.framing)
    except RobustcheckError as error:
        raise RobustcheckError(f"Cannot train {name}: {error}") from None
    classes = data.classes or [str(label) for label in range(data.labels.max() + 1)]
    with seeded(device, recipe.seed), torch.enable_grad():
        module = create_timm(recipe.architecture, pretrained=recipe.pretrained, num_classes=len(classes))
        source = timm_preprocessing(module) if recipe.pretrained else _normalisation_of(pixels)
        size = preprocessing.input_size or pair(pixels.shape[2:])
        preprocessing = replace(preprocessing, mean=source.mean, std=source.std, input_size=size)
        images, labels = torch.tensor(pixels, device=device), torch.tensor(data.labels, device=device)
        curves = _fit(name, make_ready(module.to(device)), recipe, preprocessing, images, labels)
    record = {
        "recipe": recipe.model_dump(),
        "images": len(data),
        "curves": curves,
        "device": describe_device(device),
        "seconds": round(time.perf_counter() - started, 1),
    }
    return LoadedModel(name, module.cpu().eval(), preprocessing, [(c,) for c in classes], training=record)


def _normalisation_of(pixels: Pixels) -> Preprocessing:
    sample = pixels[:: max(1, pixels.size // 30_000_000)].astype(np.float64) / 255
    mean, std = sample.mean((0, 2, 3)).round(4), sample.std((0, 2, 3)).round(4).clip(min=0.01)
    return Preprocessing(tuple(mean.tolist()), tuple(std.tolist()))


def _fit(
    name: str, module: nn.Module, recipe: Recipe, preprocessing: Preprocessing, images: Tensor, labels: Tensor
) -> dict[str, list[float]]:
    # Batches of nearly equal size leave no last one too small for batch normalisation.
    steps = min(math.ceil(len(images) / recipe.batch_size), len(images) // 2)
    optimizer, schedule = _optimizer(module, recipe, steps * recipe.epochs)
    shortcut = SmallMapConvolutions() if images.device.type == "cpu" else nullcontext()
    curves: dict[str, list[float]] = {"loss": [], "accuracy": []}
    module.train()
    shown = images
    with progress_bar(f"training {name}", steps * recipe.epochs, "step") as bar:
        for epoch in range(recipe.epochs):
            if recipe.pollution and (epoch == 0 or recipe.pollution.redraw):
                shown = pollute(images, recipe.pollution, recipe.seed, epoch)
            totals = torch.zeros(2, device=images.device)
            for chosen in torch.randperm(len(images)).to(images.device).tensor_split(steps):
                batch = _flip_half(shown[chosen]) if recipe.flip else shown[chosen]
                with shortcut:
                    scores = module(preprocessing(batch).contiguous(memory_format=torch.channels_last))
                loss = cross_entropy(scores, labels[chosen])
                loss.backward()
                optimizer.step()
                optimizer.zero_grad()
                schedule.step()
                totals += torch.stack(
                    [loss.detach() * len(chosen), (scores.argmax(1) == labels[chosen]).sum()]
                )
                bar.update()
            mean_loss, accuracy = (totals / len(images)).tolist()
            if not math.isfinite(mean_loss):
                raise RobustcheckError(f"Training {name} diverged in epoch {epoch + 1}. Lower learning_rate.")
            curves["loss"].append(mean_loss)
            curves["accuracy"].append(accuracy)
            bar.set_postfix_str(f"loss {mean_loss:.3f}", refresh=False)
    return curves


def _flip_half(batch: Tensor) -> Tensor:
    flipped = (torch.rand(len(batch), 1, 1, 1) < 0.5).to(batch.device)
    return torch.where(flipped, batch.flip(3), batch)


def _optimizer(module: nn.Module, recipe: Recipe, steps: int) -> tuple[torch.optim.Optimizer, LRScheduler]:
    weights, rate, decay = module.parameters(), recipe.learning_rate, recipe.weight_decay
    optimizer = (
        torch.optim.Adam(weights, rate, (recipe.momentum, 0.999), weight_decay=decay, fused=True)
        if recipe.optimizer == "adam"
        else torch.optim.SGD(weights, rate, recipe.momentum, weight_decay=decay, fused=True)
    )
    if recipe.schedule == "one-cycle":
        return optimizer, OneCycleLR(optimizer, rate, steps, cycle_momentum=False)
    return optimizer, LambdaLR(optimizer, lambda _: 1.0)
