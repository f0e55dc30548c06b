"""The checks of `robustcheck doctor`: each fast way to compute, beside the plainest one on the CPU."""

import copy
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from robustcheck.corruptions.suites import find_suite
from robustcheck.corruptions.treatment import Treatment
from robustcheck.data.synthetic import synthetic_images
from robustcheck.models.devices import computing_in, true_fp32
from robustcheck.models.loaded import LoadedModel
from robustcheck.models.running import Runner
from robustcheck.models.soundness import CPU, PIXELS_LIMIT, SCORES_LIMIT, pixels_apart, values_apart
from robustcheck.models.standins.choosing import TRACED_IMAGES
from robustcheck.models.standins.fusing import fused
from robustcheck.models.tracing import trace
from robustcheck.seeding import seeded
from robustcheck.training.accelerating import accelerated
from robustcheck.training.architectures import cifar_resnet18

PICTURE_SIZE, NETWORK_SIZE = (224, 224), (32, 32)
# Of the gradient's length. Rounding turns a few ReLUs on or off.
_GRADIENT_LIMIT = 0.05


class Finding(NamedTuple):
    gap: float
    limit: float
    speed: float  # images a second


def checks(device: torch.device) -> dict[str, Callable[[], Finding]]:
    # The JPEG pass would spread one level of honest rounding over a whole block.
    treatments = {
        name: replace(row[len(row) // 2], saved_at=None)
        for suite in ("sensor", "distortions", "imagenet-c")
        for name, row in find_suite(suite).rows.items()
    }
    return {name: partial(_corruption, treatments[name], device) for name in sorted(treatments)} | {
        "a model's pass": partial(_pass, device),
        "a stand-in, on the CPU": _stand_in,
        "a training step": partial(_training_step, device),
    }


def _timed(work: Callable[[], Tensor], images: int) -> tuple[Tensor, float]:
    """The first call makes tables and picks kernels. One value's copy waits for the device."""
    work().flatten()[0].item()
    started = time.perf_counter()
    (result := work()).flatten()[0].item()
    return result, images / (time.perf_counter() - started)


def _corruption(treatment: Treatment, device: torch.device) -> Finding:
    images = torch.from_numpy(synthetic_images(PICTURE_SIZE))
    truth = torch.cat([treatment.apply(image[None], 0) for image in images])
    repeats = 1 if device.type == "cpu" else 8
    batch = images.repeat(repeats, 1, 1, 1).to(device)
    result, speed = _timed(lambda: treatment.apply(batch, 0), len(batch))
    return Finding(pixels_apart(result, truth.repeat(repeats, 1, 1, 1)), PIXELS_LIMIT, speed)


def _network() -> tuple[nn.Module, Tensor]:
    """With inputs whose statistics its batch norms hold, so that its scores depend on the image."""
    inputs = torch.from_numpy(synthetic_images(NETWORK_SIZE)) / 255
    with seeded(CPU, 0), torch.no_grad():
        network = cifar_resnet18(8, width=0.5)
        torch.optim.swa_utils.update_bn([inputs], network)
    return network.eval(), inputs


def _pass(device: torch.device) -> Finding:
    """On a GPU, enough images for several batches to overlap."""
    (network, inputs), pixels = _network(), synthetic_images(NETWORK_SIZE)
    with computing_in(CPU, "fp32"):
        truth = network(inputs)
    places = np.random.default_rng(0).integers(len(pixels), size=32 if device.type == "cpu" else 8192)
    runner = Runner(LoadedModel("ResNet", network, thread_safe=True), NETWORK_SIZE, device, 0, "fp32")
    scores, speed = _timed(lambda: torch.cat([*runner.scores(pixels, places)]), len(places))
    return Finding(values_apart(scores, truth[places]), SCORES_LIMIT, speed)


def _stand_in() -> Finding:
    network, inputs = _network()
    inputs = inputs.contiguous(memory_format=torch.channels_last)
    with computing_in(CPU, "fp32"):
        traced = trace(network, inputs[:TRACED_IMAGES], inputs[TRACED_IMAGES:], len(inputs))
        graph = fused(traced.graph, TRACED_IMAGES)
        scores, speed = _timed(lambda: graph(inputs.clone()), len(inputs))
        return Finding(values_apart(scores, network(inputs)), SCORES_LIMIT, speed)


def _training_step(device: torch.device) -> Finding:
    plain, inputs = _network()
    network = copy.deepcopy(plain.train()).to(device).to(memory_format=torch.channels_last)

    def gradient(module: nn.Module, forward: Callable[[Tensor], Tensor], batch: Tensor) -> Tensor:
        module.zero_grad()
        cross_entropy(forward(batch), torch.arange(len(batch), device=batch.device) % len(inputs)).backward()
        return torch.cat([each.grad.flatten() for each in module.parameters() if each.grad is not None])

    # Repeats of a batch leave its statistics and its mean gradient as they are.
    batch = inputs.repeat(2 if device.type == "cpu" else 16, 1, 1, 1).to(device)
    batch = batch.contiguous(memory_format=torch.channels_last)
    with true_fp32(CPU):
        truth = gradient(plain, plain, inputs)
    # A CUDA graph is captured on the current device.
    current = torch.cuda.device(device) if device.type == "cuda" else nullcontext()
    with current, accelerated(network, device, "fp32", len(batch)) as forward:
        found, speed = _timed(lambda: gradient(network, forward, batch), len(batch))
    return Finding(float((found.cpu() - truth).norm() / truth.norm()), _GRADIENT_LIMIT, speed)
